"""Runs the stand-ins, which replace the parts of a cluster that need real machines."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from moorage.api.meta.objects import Json
from moorage.sandbox import cloud, kubelets, volumes
from moorage.sandbox.client import BlockingClient
from moorage.sandbox.errors import SandboxError, carrying_on

# A reconciler is called with an object whenever it changes, and again when the watch restarts.
Reconciler = Callable[[BlockingClient, Json], None]

_RECONCILERS: tuple[tuple[str, Reconciler], ...] = (
    ("/api/v1/nodes", kubelets.reconcile_node),
    ("/api/v1/pods", kubelets.reconcile_pod),
    ("/api/v1/persistentvolumeclaims", volumes.reconcile_claim),
    (volumes.VOLUMES, volumes.reconcile_volume),
    (cloud.CLAIMS, cloud.reconcile_claim),
    ("/api/v1/nodes", cloud.reconcile_node),
)
_RECONNECT_SECONDS = 0.2
_BETWEEN_PASSES_SECONDS = 0.2
_RESYNC_SECONDS = 3


@contextmanager
def stand_ins(client: BlockingClient) -> Iterator[None]:
    """Run the stand-ins in background threads for as long as the block lasts."""

    def handle(reconcile: Reconciler, change: str, document: Json) -> None:
        if change != "DELETED":
            with carrying_on(f"{document['kind']}/{document['metadata']['name']}"):
                reconcile(client, document)

    with _in_background(
        partial(_watch, client, path, partial(handle, reconcile))
        for path, reconcile in _RECONCILERS
    ):
        yield


@contextmanager
def run_on_change(
    work: Callable[[], None], collections: Iterable[tuple[BlockingClient, str]]
) -> Iterator[None]:
    """Call `work` soon after any of the collections changes, and also every few seconds."""
    changed = threading.Event()

    def repeat(stopped: threading.Event) -> None:
        while not stopped.is_set():
            changed.clear()
            with suppress(SandboxError), carrying_on("Karmada's stand-in"):
                work()
            stopped.wait(_BETWEEN_PASSES_SECONDS)
            changed.wait(_RESYNC_SECONDS)

    watches = (
        partial(_watch, client, path, lambda *_: changed.set()) for client, path in collections
    )
    with _in_background((repeat, *watches)):
        yield


@contextmanager
def _in_background(loops: Iterable[Callable[[threading.Event], None]]) -> Iterator[None]:
    stopped = threading.Event()
    for loop in loops:
        threading.Thread(target=loop, args=(stopped,), daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _watch(
    client: BlockingClient,
    collection: str,
    handle: Callable[[str, Json], None],
    stopped: threading.Event,
) -> None:
    while not stopped.is_set():
        # The server may be down. The next watch starts with every object again.
        with suppress(SandboxError):
            for change, document in client.watch(collection):
                if stopped.is_set():
                    return
                handle(change, document)
        stopped.wait(_RECONNECT_SECONDS)
