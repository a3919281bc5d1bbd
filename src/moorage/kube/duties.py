"""What a leader is there to do: schedule one cluster or, in `kube.fleet`, a fleet."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from moorage.api.actions import Action
from moorage.api.core.pod import Pod
from moorage.api.events import Event, Outcome
from moorage.api.kinds import KINDS, POOL_KINDS
from moorage.api.koordinator.reservation import AVAILABLE, FAILED, PENDING, SUCCEEDED
from moorage.engine import Engine, Settings
from moorage.kube import metrics
from moorage.kube.client import Client
from moorage.kube.lenient import LenientParser, Report
from moorage.kube.watch import Deliver, Watch

_FIELD_SELECTORS = {Pod.kind: "status.phase!=Succeeded,status.phase!=Failed"}


class Decider(Protocol):
    busy: bool

    @property
    def next_wake(self) -> float: ...

    def observe(self, events: Iterable[Event]) -> None: ...

    def learn(self, outcomes: Iterable[Outcome], now: float) -> None: ...

    def decide(self, now: float, limit: int) -> list[Action]: ...


class Duty(Protocol):
    """Each serves one term. Until that begins it knows nothing, and its gauges are 0."""

    @property
    def decider(self) -> Decider: ...

    @property
    def awaited(self) -> list[str]:
        """What must come before the first decision, besides its watches."""

    def watches(self, client: Client, report: Report, deliver: Deliver) -> list[Watch]: ...

    async def run(self, wake: Callable[[], None]) -> None:
        """Its work on the side, which calls `wake` when there may be something to decide."""

    def refresh_metrics(self) -> None: ...


class ClusterDuty:
    def __init__(self, settings: Settings) -> None:
        self.decider = Engine(settings)
        self.awaited: list[str] = []
        self._has_pools = bool(settings.provisioner)

    def watches(self, client: Client, report: Report, deliver: Deliver) -> list[Watch]:
        return cluster_watches(client, LenientParser(report), deliver, of_pools=self._has_pools)

    async def run(self, wake: Callable[[], None]) -> None:
        """It has none."""

    def refresh_metrics(self) -> None:
        counts = self.decider.counts()
        metrics.NODES.set(counts.nodes)
        metrics.PENDING_PODS.set(counts.pending_pods)
        metrics.UNSCHEDULABLE_PODS.set(counts.unschedulable_pods)
        metrics.WRITES_IN_FLIGHT.set(counts.writes_in_flight)
        for phase in (PENDING, AVAILABLE, SUCCEEDED, FAILED):
            metrics.RESERVATIONS.labels(phase).set(counts.reservations[phase])
        if self._has_pools:
            from moorage.kube import pool_metrics

            pool_metrics.refresh(self.decider.view.pools)


def cluster_watches(
    client: Client, parser: LenientParser, deliver: Deliver, *, of_pools: bool
) -> list[Watch]:
    """Of everything that an engine reads."""
    return [
        Watch(client, kind, partial(parser.parse, kind), deliver, _FIELD_SELECTORS.get(kind, ""))
        for kind in (*KINDS, *(POOL_KINDS if of_pools else ()))
    ]
