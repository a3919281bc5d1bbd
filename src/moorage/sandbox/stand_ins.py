"""Play the parts of a cluster that need machines."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus

from moorage.api.documents import Json
from moorage.sandbox import kubelets, provisioner
from moorage.sandbox.client import Client
from moorage.sandbox.errors import RequestError, SandboxError

log = logging.getLogger(__name__)

# Is shown an object whenever it changes, and again every so often.
Tend = Callable[[Client, Json], None]

_STAND_INS: Mapping[str, Tend] = {
    "/api/v1/nodes": kubelets.tend_node,
    "/api/v1/pods": kubelets.tend_pod,
    "/api/v1/persistentvolumeclaims": provisioner.tend_claim,
    provisioner.VOLUMES: provisioner.tend_volume,
}
_OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
_RECONNECT_SECONDS = 0.2


@contextmanager
def stand_ins(client: Client) -> Iterator[None]:
    """Run them in the background for as long as the block lasts."""
    over = threading.Event()
    for collection, tend in _STAND_INS.items():
        threading.Thread(target=_play, args=(client, collection, tend, over), daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _play(client: Client, collection: str, tend: Tend, over: threading.Event) -> None:
    while not over.is_set():
        with suppress(SandboxError):  # The server is away. The next watch shows everything again.
            for seen in client.watch(collection):
                if over.is_set():
                    return
                try:
                    tend(client, seen)
                except RequestError as error:
                    if error.status not in _OVERTAKEN:
                        log.warning("%s/%s: %s", seen["kind"], seen["metadata"]["name"], error)
        over.wait(_RECONNECT_SECONDS)
