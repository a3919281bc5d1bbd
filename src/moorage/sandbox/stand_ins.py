"""Play the parts of a cluster that need machines."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from moorage.api.documents import Json
from moorage.api.errors import FieldError
from moorage.sandbox import cloud, kubelets, provisioner
from moorage.sandbox.client import Client
from moorage.sandbox.errors import RequestError, SandboxError

log = logging.getLogger(__name__)

# Is shown an object whenever it changes, and again every so often.
Tend = Callable[[Client, Json], None]
Part = tuple[str, Tend]  # A collection, and who tends it.

MACHINES: tuple[Part, ...] = (
    ("/api/v1/nodes", kubelets.tend_node),
    ("/api/v1/pods", kubelets.tend_pod),
    ("/api/v1/persistentvolumeclaims", provisioner.tend_claim),
    (provisioner.VOLUMES, provisioner.tend_volume),
)
CLOUD: tuple[Part, ...] = ((cloud.CLAIMS, cloud.tend_claim), ("/api/v1/nodes", cloud.tend_node))
_OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
_RECONNECT_SECONDS = 0.2


@contextmanager
def stand_ins(client: Client, parts: Iterable[Part] = MACHINES + CLOUD) -> Iterator[None]:
    """Run them in the background for as long as the block lasts."""
    over = threading.Event()
    for collection, tend in parts:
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
                except (RequestError, FieldError) as error:
                    if not (isinstance(error, RequestError) and error.status in _OVERTAKEN):
                        log.warning("%s/%s: %s", seen["kind"], seen["metadata"]["name"], error)
        over.wait(_RECONNECT_SECONDS)
