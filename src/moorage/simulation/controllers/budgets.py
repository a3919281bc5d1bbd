"""The disruption controller: a budget's status follows from the pods that it selects."""

from collections import Counter
from itertools import chain

from msgspec import Struct, field

from moorage.api.core.pod import Pod, Shape
from moorage.api.core.selecting import SYNC_FAILED, PodDisruptionBudget
from moorage.api.core.workloads import WORKLOADS, DaemonSet, Job
from moorage.api.errors import FieldError
from moorage.api.meta.objects import Condition, Json, Key
from moorage.api.meta.quantity import scaled
from moorage.api.meta.selectors import Selector, SelectorIndex
from moorage.api.meta.times import format_time
from moorage.api.meta.wire import Wire, decode
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject, presumed_workload
from moorage.simulation.controllers.changes import EventBatch
from moorage.simulation.kinds import Reference

_SCALABLE = [workload for workload in WORKLOADS if workload not in (DaemonSet, Job)]
_BUILT_IN = ("", "apps", "batch")  # The API groups of Kubernetes' own controllers of pods.


class _Spec(Wire, frozen=True):
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _Metadata(Wire, frozen=True):
    generation: int = 0


class _Status(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _Budget(Wire, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()


class _Tally(Struct):
    healthy: int = 0
    # Pods are counted by what sets their number, or under None if they have no controller.
    pods: Counter[Reference | None] = field(default_factory=Counter)
    live: Counter[Reference | None] = field(default_factory=Counter)  # Not finished or terminating.


class Budgets:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._selectors: dict[Key, Selector] = {}
        self._index: SelectorIndex[Key] = SelectorIndex()
        self._selecting: dict[Shape, list[Key]] = {}
        self._scalers: dict[Shape, Reference | None] = {}
        self._tallies: dict[Key, _Tally] = {}
        self._counted: dict[str, Pod] = {}  # By uid.
        self._stale: set[Key] = set()
        self._above: set[Key] = set()  # These are, or may become, controllers of selected pods.

    def react(self, changes: EventBatch) -> None:
        budgets = self._cluster.table(PodDisruptionBudget)
        written = changes.written(PodDisruptionBudget)
        if changes.deleted(PodDisruptionBudget) or any(
            self._selectors.get(budget.key) != budget.selector for budget in written
        ):
            self._recount()
        elif budgets:
            self._follow_workloads(changes)
            for pod in changes.pods:
                self._count(pod, present=True)
            for pod in changes.deleted(Pod):
                self._count(pod, present=False)
        self._stale.update(budget.key for budget in written)
        for key in sorted(self._stale & budgets.keys()):
            try:
                self._write_status(budgets[key], self._tallies[key])
            except FieldError as error:
                raise budgets[key].refuse(error) from None
        self._stale.clear()

    def _recount(self) -> None:
        budgets = self._cluster.objects(PodDisruptionBudget)
        self._selectors = {budget.key: budget.selector for budget in budgets}
        self._tallies = {budget.key: _Tally() for budget in budgets}
        self._index, self._selecting, self._scalers, self._counted = SelectorIndex(), {}, {}, {}
        self._above = set()
        for budget in budgets:
            self._index.add(budget.key, budget.selector)
        for pod in self._cluster.objects(Pod):
            self._count(pod, present=True)
        self._stale.update(self._tallies)

    def _follow_workloads(self, changes: EventBatch) -> None:
        """Count again if a workload that may set the number of some selected pods has changed."""
        changed = chain(*map(changes.written, _SCALABLE), *map(changes.deleted, _SCALABLE))
        if any((workload.namespace, workload.name) in self._above for workload in changed):
            self._recount()

    def _count(self, pod: Pod, *, present: bool) -> None:
        if before := self._counted.pop(pod.uid, None):
            self._add(before, -1)
        shape = pod.shape
        if shape.controller and shape.controller.kind == "CapacityBuffer":
            return  # Its chunks have the labels of real pods, but no API server holds them.
        if shape not in self._selecting:
            self._selecting[shape] = [
                key
                for key in self._index.candidates(shape.labels)
                if key[0] == shape.namespace and self._selectors[key].matches(shape.labels)
            ]
            if self._selecting[shape]:
                self._scalers[shape] = self._scaler_of(pod)
        if present and self._selecting[shape]:
            self._counted[pod.uid] = pod
            self._add(pod, 1)

    def _scaler_of(self, pod: Pod) -> Reference | None:
        """Return the workload that sets the number of such pods, or else their own controller."""
        owners = self._cluster.controllers_of(pod)
        for owner in owners:
            # A Deployment that comes later is taken to own a missing ReplicaSet named after it.
            names = owner.name, presumed_workload(owner, pod.shape).name
            self._above.update((owner.namespace, name) for name in names)
        scalable = (owner for owner in reversed(owners) if owner.is_a(*_SCALABLE))
        return next(filter(self._cluster.find, scalable), next(iter(owners), None))

    def _wanted(self, scaler: Reference, live: int) -> int:
        stored = self._cluster.find(scaler) if scaler.is_a(*_SCALABLE) else None
        return stored.workload.spec.replicas if stored and stored.workload else live

    def _add(self, pod: Pod, step: int) -> None:
        scaler, is_live = self._scalers[pod.shape], not (pod.finished or pod.terminating)
        for key in self._selecting[pod.shape]:
            tally = self._tallies[key]
            tally.pods[scaler] += step
            tally.live[scaler] += step * is_live
            if is_live and pod.node and not pod.not_ready:
                tally.healthy += step
            self._stale.add(key)

    def _write_status(self, stored: StoredObject, tally: _Tally) -> None:
        budget = decode(stored.json, _Budget)
        spec, expected = budget.spec, tally.live.total()
        if spec.min_available is not None and spec.max_unavailable is not None:
            raise FieldError("spec", "has both minAvailable and maxUnavailable; keep one")
        had_failed = any(condition.reason == SYNC_FAILED for condition in budget.status.conditions)
        scalers: list[Reference] = []
        if spec != _Spec() and not isinstance(spec.min_available, int):
            # A pod with no controller adds nothing to the number that is expected.
            scalers = list(filter(None, +tally.pods))
            expected = sum(self._wanted(scaler, tally.live[scaler]) for scaler in scalers)
        if spec.max_unavailable is None:
            desired = scaled(spec.min_available or 0, expected, "spec.minAvailable")
        else:
            unavailable = scaled(spec.max_unavailable, expected, "spec.maxUnavailable")
            desired = max(0, expected - unavailable)
        # Upstream counts no pods for a budget that sets neither, and so allows no disruption.
        allowed = max(0, tally.healthy - desired) if expected and spec != _Spec() else 0
        status: Json = {
            "currentHealthy": tally.healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": allowed,
            "expectedPods": expected,
            "disruptedPods": None,
        }
        if unscalable := [scaler for scaler in scalers if _lacks_scale(scaler, had_failed)]:
            status = {"disruptionsAllowed": 0}
            if not had_failed:
                status["conditions"] = [self._sync_failed(min(unscalable))]
        else:
            status |= {"conditions": None} if had_failed else {}
            if budget.metadata.generation:
                status["observedGeneration"] = budget.metadata.generation
        self._cluster.patch(stored, {"status": status})

    def _sync_failed(self, scaler: Reference) -> Json:
        return {
            "type": "DisruptionAllowed",
            "status": "False",
            "reason": SYNC_FAILED,
            "message": f"{scaler} does not implement the scale subresource",
            "lastTransitionTime": format_time(self._cluster.now),
        }


def _lacks_scale(controller: Reference, had_failed: bool) -> bool:
    """Say whether the disruption controller cannot ask a controller how many pods it wants.

    A custom kind is taken to answer, unless the budget's status shows that a cluster could not.
    """
    return not controller.is_a(*_SCALABLE) and (had_failed or controller.group in _BUILT_IN)
