"""Play the parts of a cluster that need machines."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from moorage.api.meta.documents import Json
from moorage.sandbox import cloud, kubelets, volumes
from moorage.sandbox.client import BlockingClient
from moorage.sandbox.errors import SandboxError, carrying_on

# Is shown an object whenever it changes, and again every so often.
Reconciler = Callable[[BlockingClient, Json], None]

_PARTS: tuple[tuple[str, Reconciler], ...] = (
    ("/api/v1/nodes", kubelets.reconcile_node),
    ("/api/v1/pods", kubelets.reconcile_pod),
    ("/api/v1/persistentvolumeclaims", volumes.reconcile_claim),
    (volumes.VOLUMES, volumes.reconcile_volume),
    (cloud.CLAIMS, cloud.reconcile_claim),
    ("/api/v1/nodes", cloud.reconcile_node),
)
_RECONNECT_SECONDS = 0.2
_BETWEEN_PASSES_SECONDS = 0.2
_LONGEST_REST_SECONDS = 3


@contextmanager
def stand_ins(client: BlockingClient) -> Iterator[None]:
    """Run them in the background for as long as the block lasts."""

    def show(reconcile: Reconciler, change: str, seen: Json) -> None:
        if change != "DELETED":
            with carrying_on(f"{seen['kind']}/{seen['metadata']['name']}"):
                reconcile(client, seen)

    with _in_background(
        partial(_watch, client, each, partial(show, reconcile)) for each, reconcile in _PARTS
    ):
        yield


@contextmanager
def repeating(
    work: Callable[[], None], causes: Iterable[tuple[BlockingClient, str]]
) -> Iterator[None]:
    """Do `work` soon after a change in any of these collections, and every so often besides."""
    news = threading.Event()

    def repeat(over: threading.Event) -> None:
        while not over.is_set():
            news.clear()
            with suppress(SandboxError), carrying_on("Karmada's stand-in"):
                work()
            over.wait(_BETWEEN_PASSES_SECONDS)
            news.wait(_LONGEST_REST_SECONDS)

    watches = (partial(_watch, client, each, lambda *_: news.set()) for client, each in causes)
    with _in_background((repeat, *watches)):
        yield


@contextmanager
def _in_background(loops: Iterable[Callable[[threading.Event], None]]) -> Iterator[None]:
    over = threading.Event()
    for loop in loops:
        threading.Thread(target=loop, args=(over,), daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _watch(
    client: BlockingClient,
    collection: str,
    show: Callable[[str, Json], None],
    over: threading.Event,
) -> None:
    while not over.is_set():
        with suppress(SandboxError):  # The server is away. The next watch shows everything again.
            for change, seen in client.watch(collection):
                if over.is_set():
                    return
                show(change, seen)
        over.wait(_RECONNECT_SECONDS)
