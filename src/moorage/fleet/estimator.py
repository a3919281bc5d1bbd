"""Work out how many more replicas fit in each member, so that no room is given out twice.

A member's summary lags behind what was assigned to it. Until it catches up, those replicas are
called unreported: the binding records them in an annotation, and they are subtracted here.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from moorage.api.errors import FieldError
from moorage.api.karmada.bindings import NOTHING_UNREPORTED, Assignment, ResourceBinding, Unreported
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.replicas import Component
from moorage.api.meta.objects import Condition
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.meta.wire import Wire, decode
from moorage.fleet.filters import ClusterTable
from moorage.ledger.arrays import Amounts, Mask, Points, Rows

MAX_REPLICAS = 2**31 - 1
_PODS_PER_MODEL_NODE = 110
_SUMMARY_SECONDS = 12  # By default, Karmada takes a new summary every 10 seconds.


class GeneralEstimator:
    """Estimates room from the clusters' summaries as Karmada does, less unreported replicas.

    Amounts are floats, which are exact up to 8Pi and cannot wrap around beyond that.
    """

    def __init__(self, size: int) -> None:
        self._lines = {PODS: 0}  # The matrices have a line for each resource that was asked for.
        self._reported: Points = np.zeros((1, size))
        self._taken: Points = np.zeros((1, size))
        self._least, self._most = np.zeros(size), np.zeros(size)
        self._clusters: Sequence[MemberCluster] = ()
        self._grades: _Grades | None = None
        self._demand = lru_cache(maxsize=256)(self._new_demand)

    def report(self, clusters: Sequence[MemberCluster]) -> None:
        """Take in the clusters' summaries. The clusters come in the order of their rows."""
        self._clusters = clusters
        free = [[cluster.free.get(name, 0) for cluster in clusters] for name in self._lines]
        self._reported = np.array(free, dtype=np.float64)
        ready = np.array([cluster.profile.is_ready for cluster in clusters], np.float64)
        self._most = ready * MAX_REPLICAS
        are_graded = any(cluster.grades is not None for cluster in clusters)
        self._grades = _Grades(clusters) if are_graded else None

    def take(self, requests: Resources, replicas: Amounts) -> None:
        """Subtract these replicas from each cluster's room. A negative number gives room back."""
        amounts, _ = self._demand(*requests.items())
        self._taken += amounts * replicas

    def room(self, requests: Resources, components: Sequence[Component] = ()) -> Amounts:
        """Return how many replicas fit in each cluster, which is 0 if it is not Ready."""
        amounts, asked = self._demand(*requests.items())
        free = self._reported - self._taken
        room = np.minimum.reduce(free[asked] / amounts[asked])
        if requests and (grades := self._grades):
            # It is unknown which nodes the unreported replicas land on, so they are taken to
            # displace as many replicas as their total size would hold.
            displaced = (self._taken[asked] / amounts[asked])[1:].max(axis=0, initial=0)
            on_nodes = grades.sets(components) if components else grades.room(requests)
            # The grades leave out pods that are not bound yet, so the totals limit the room too.
            room = np.where(grades.apply, np.minimum(room, on_nodes - np.ceil(displaced)), room)
        whole: Amounts = np.minimum(np.maximum(room, self._least), self._most).astype(np.int64)
        return whole

    def _new_demand(self, *requests: tuple[str, int]) -> tuple[Points, Rows | slice]:
        """Return what one replica takes of each resource, and the lines where that is not 0."""
        demand = {PODS: 1} | dict(requests)
        if new := [name for name in demand if name not in self._lines]:
            self._lines = {name: line for line, name in enumerate((*self._lines, *new))}
            self._taken = np.pad(self._taken, ((0, len(new)), (0, 0)))
            self._demand.cache_clear()
            self.report(self._clusters)
        amounts = np.array([[demand.get(name, 0)] for name in self._lines], dtype=np.float64)
        asked = slice(None) if amounts.all() else np.flatnonzero(amounts)
        return amounts.repeat(len(self._most), axis=1), asked


class _Grades:
    """The nodes of the clusters whose summary counts nodes by the grades of a resource model."""

    def __init__(self, clusters: Sequence[MemberCluster]) -> None:
        self.apply = np.array([cluster.grades is not None for cluster in clusters])
        grades = [(row, grade) for row, item in enumerate(clusters) for grade in item.grades or ()]
        self._rows = np.array([row for row, _ in grades], dtype=np.intp)
        self._nodes = np.array([grade.nodes for _, grade in grades], dtype=np.float64)
        self._least = {
            name: np.array([grade.least.get(name, 0) for _, grade in grades], dtype=np.float64)
            for name in {name for _, grade in grades for name in grade.least}
        }

    def room(self, requests: Resources) -> Points:
        per_node = np.full(len(self._rows), float(_PODS_PER_MODEL_NODE))
        for name, amount in requests.items():
            per_node = np.minimum(per_node, self._least.get(name, 0) // float(amount))
        return np.bincount(self._rows, per_node * self._nodes, len(self.apply)).astype(np.float64)

    def sets(self, components: Sequence[Component]) -> Points:
        """Return how many whole sets fit, if each component takes its share of all the nodes."""
        shares = np.full(len(self.apply), 1 / MAX_REPLICAS)
        for part in components:
            shares += part.replicas / np.maximum(self.room(part.needs.requests), 0.5)
        sets: Points = np.floor(1.000001 / shares)  # The margin keeps an exact fit whole.
        return sets


_STEADY_KINDS = ("Deployment", "ReplicaSet", "StatefulSet")


class ReplicaEstimator(Protocol):
    """Measures the exact room of one member."""

    def expect(self, binding: ResourceBinding, replicas: int, *, awaited: bool = True) -> bool:
        """Record how many of the binding's replicas are assigned here, and say if room came free.

        If they are `awaited`, the replicas that have no pod yet take room too.
        """

    def max_available_replicas(self, binding: ResourceBinding) -> int:
        """Return how many more of the binding's replicas fit."""

    def ample_replicas(self, binding: ResourceBinding) -> int | None:
        """Estimate that number quickly, if all the replicas surely fit and far more would too."""


class _Entry(NamedTuple):
    requests: Resources
    unreported: Assignment
    column: Amounts


class _Reported(Wire, frozen=True):
    replicas: int = 0
    active: int = 0  # A Job's.
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()

    @property
    def has_ended(self) -> bool:
        met = (condition.type for condition in self.conditions if condition.status == "True")
        return not {"Complete", "Failed"}.isdisjoint(met)


class _Sighting(NamedTuple):
    """Notes when a member was first seen to report the replicas of one record."""

    since: float  # This is the record's own time, which tells it from the next.
    mark: str  # The member's summary had this mark, and may have been taken before the replicas.
    trusted_at: float


class AvailableReplicas:
    """Keeps account of every member's room, exactly if it has an estimator, else by summary.

    With no timeout, as in a plan, a summary that changes is taken to show all that was assigned.
    """

    def __init__(
        self,
        table: ClusterTable,
        estimators: Mapping[str, ReplicaEstimator],
        timeout_seconds: float | None,
    ) -> None:
        self._table, self._timeout = table, timeout_seconds
        # Members that have left keep their estimators, since they may come back.
        self._estimators = dict(estimators)
        self._estimates = GeneralEstimator(len(table))
        self._marks: dict[str, str] = {}  # By cluster, a fingerprint of its summary.
        self.entries: dict[str, _Entry] = {}  # By uid, the bindings with unreported replicas.
        self._sightings: dict[str, dict[str, _Sighting]] = {}  # By uid, and then by cluster.
        self.report(table.clusters)

    def report(self, clusters: Iterable[MemberCluster]) -> None:
        """Take in new summaries. The caller must then `count` each binding that has an entry."""
        ordered = sorted(clusters, key=lambda cluster: cluster.name)
        self._marks = {cluster.name: cluster.mark for cluster in ordered}
        self._estimates.report(ordered)

    def measure(self, binding: ResourceBinding, among: Mask, *, shown: bool = False) -> Amounts:
        """Return how many more replicas fit in each row. Only those in `among` can be exact.

        Ample room serves only as a weight, so it is estimated unless it will be `shown`.
        """
        table = self._table
        if not binding.replicas:
            return np.full(len(table), MAX_REPLICAS, dtype=np.int64)
        room = self._estimates.room(binding.requests, binding.components)
        for name, estimator in self._estimators.items():
            row = table.row_of.get(name)
            if row is not None and among[row] and table.ready[row]:
                ample = None if shown else estimator.ample_replicas(binding)
                room[row] = min(ample or estimator.max_available_replicas(binding), MAX_REPLICAS)
        return room

    def count(
        self, binding: ResourceBinding, now: float, *, decided: ResourceBinding | None = None
    ) -> bool:
        """Count a binding's replicas against the members' room, and say whether room came free.

        While a write is in flight, each cluster is charged the larger of the observed and the
        `decided` assignment.
        """
        assigned, unreported = binding.clusters, self.outstanding(binding, now).replicas
        if decided:
            assigned = _larger(assigned, decided.clusters)
            unreported = _larger(unreported, self.outstanding(decided, now).replicas)
        has_freed = self._set_entry(binding.uid, binding.requests, unreported)
        for name, estimator in self._estimators.items():
            awaited = name in unreported or self._shows_as_pods(binding)
            has_freed |= estimator.expect(binding, assigned.get(name, 0), awaited=awaited)
        return has_freed

    def forget(self, binding: ResourceBinding) -> None:
        for estimator in self._estimators.values():
            estimator.expect(binding, 0)
        self._set_entry(binding.uid, {}, {})
        self._sightings.pop(binding.uid, None)

    def outstanding(self, binding: ResourceBinding, now: float) -> Unreported:
        """Return the binding's unreported replicas, less those reported or timed out since."""
        record, marks = binding.unreported, self._marks
        if not record.replicas:
            return record
        if now >= self._expiry(record):
            return NOTHING_UNREPORTED
        if record.marks is marks and not binding.status.aggregated_status:
            return record
        replicas = {
            name: min(count, binding.clusters[name])
            for name, count in record.replicas.items()
            if name in marks
            and binding.clusters.get(name)
            and self._is_unreported(binding, name, now)
        }
        return record if replicas == record.replicas else record._replace(replicas=replicas)

    def next_look(self, binding: ResourceBinding, now: float) -> float:
        """Return when time alone may next end a part of the binding's record."""
        if not binding.unreported.replicas:
            self._sightings.pop(binding.uid, None)
        sightings = self._sightings.get(binding.uid, {}).values()
        times = self._expiry(binding.unreported), *(seen.trusted_at for seen in sightings)
        return min((time for time in times if time > now), default=math.inf)

    def _expiry(self, record: Unreported) -> float:
        """Return when these replicas stop counting, even if no summary has shown them."""
        is_timed = record.replicas and self._timeout is not None
        return record.since + (self._timeout or 0) if is_timed else math.inf

    def record(self, binding: ResourceBinding, assignment: Assignment, now: float) -> Unreported:
        """Return what will be unreported once the binding has this assignment."""
        before, record = binding.clusters, self.outstanding(binding, now)
        if assignment is before or assignment == before:
            return record
        if not binding.replicas:
            return NOTHING_UNREPORTED
        # Live, a watched member needs a record too: it may become unreachable, leaving its summary.
        exempt = self._estimators if self._timeout is None else {}
        if not (before or exempt):
            return Unreported(now, assignment, self._marks)
        added = {name: count - before.get(name, 0) for name, count in assignment.items()}
        replicas = {
            name: count
            for name in assignment
            if name not in exempt and (count := record.replicas.get(name, 0) + added[name]) > 0
        }
        grown = {name for name in replicas if added[name] > 0}
        marks = {name: (self._marks if name in grown else record.marks)[name] for name in replicas}
        return Unreported(now if grown else record.since, replicas, marks)

    def _shows_as_pods(self, binding: ResourceBinding) -> bool:
        """Say whether a replica that has no pod in the member is still to get one.

        That is not so for a Job, whose pods end, nor for a custom kind, whose pods may have any
        owner. But a plan makes no pods for a custom kind, so there its replicas stand in for them.
        """
        kind = binding.resource.kind
        is_job = kind == "Job" and not binding.components
        return kind in _STEADY_KINDS or (self._timeout is None and not is_job)

    def _is_unreported(self, binding: ResourceBinding, cluster: str, now: float) -> bool:
        """Say whether the cluster's summary may still lack replicas that are to take room there."""
        is_new_summary = binding.unreported.marks[cluster] != self._marks[cluster]
        if self._timeout is None:
            return not is_new_summary
        for item in binding.status.aggregated_status:
            if item.cluster_name == cluster:
                try:
                    seen = decode(item.status, _Reported)
                except FieldError:  # The status of a custom kind may mean anything.
                    return True
                # A Job that starts and ends between two summaries changes neither.
                if binding.resource.api_version == "batch/v1" and seen.has_ended:
                    return False
                if seen.replicas + seen.active + seen.succeeded < binding.clusters[cluster]:
                    return True
                return not (self._is_summary_current(binding, cluster, now) and is_new_summary)
        return True

    def _is_summary_current(self, binding: ResourceBinding, cluster: str, now: float) -> bool:
        """Say whether the summary was taken after the member reported all the binding's replicas.

        One that was taken while their pods were being made shows only some of them.
        """
        if cluster in self._estimators:  # Its pods are watched, and count from the start.
            return True
        since, mark = binding.unreported.since, self._marks[cluster]
        sightings = self._sightings.setdefault(binding.uid, {})
        if cluster not in sightings or sightings[cluster].since < since:
            sightings[cluster] = _Sighting(since, mark, now + _SUMMARY_SECONDS)
        return mark != sightings[cluster].mark or now >= sightings[cluster].trusted_at

    def _set_entry(self, uid: str, requests: Resources, unreported: Assignment) -> bool:
        before = self.entries.get(uid)
        if before and before[:2] == (requests, unreported):
            return False
        if before:
            self._estimates.take(before.requests, -before.column)
            del self.entries[uid]
        if unreported:
            entry = self.entries[uid] = _Entry(requests, unreported, self._table.column(unreported))
            self._estimates.take(requests, entry.column)
        return before is not None


def _larger(first: Assignment, second: Assignment) -> Assignment:
    if not first:
        return second
    return {name: max(first.get(name, 0), second.get(name, 0)) for name in {**first, **second}}
