"""The account of every member's room, which is given out once."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from moorage.api.errors import FieldError
from moorage.api.karmada.bindings import Assignment, Binding
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.unreported import NOTHING_UNREPORTED, Unreported
from moorage.api.meta.quantity import Resources
from moorage.api.meta.wire import Wire, decode
from moorage.fleet.estimates import MOST_ROOM, Estimates
from moorage.fleet.roster import Roster
from moorage.ledger.arrays import Amounts, Mask

_STEADY_KINDS = ("Deployment", "ReplicaSet", "StatefulSet")


class Gauge(Protocol):
    """Measures the exact room of one member."""

    def expect(self, binding: Binding, replicas: int, *, awaited: bool = True) -> bool:
        """So many are assigned there. If `awaited`, those with no pod take room too.

        True if room came free.
        """

    def room(self, binding: Binding) -> int:
        """How many more fit."""


class _Entry(NamedTuple):
    requests: Resources
    unreported: Assignment
    column: Amounts


class _Reported(Wire, frozen=True):
    replicas: int = 0
    active: int = 0  # A Job's.
    succeeded: int = 0


class Rooms:
    def __init__(
        self, roster: Roster, gauges: Mapping[str, Gauge], patience_seconds: float | None
    ) -> None:
        """With no patience, a summary that changes is taken to show all that was assigned."""
        self._roster, self._patience = roster, patience_seconds
        self._gauges = dict(gauges)  # Also of members that have left, since they may come back.
        self._estimates = Estimates(len(roster))
        self._marks: dict[str, str] = {}
        self.entries: dict[str, _Entry] = {}  # By uid, the bindings with unreported replicas.
        self.report(roster.clusters)

    def report(self, clusters: Iterable[MemberCluster]) -> None:
        """Take in new summaries. Then count again each binding that has an entry."""
        ordered = sorted(clusters, key=lambda each: each.name)
        self._marks = {each.name: each.mark for each in ordered}
        self._estimates.report(ordered)

    def measure(self, binding: Binding, among: Mask) -> Amounts:
        """How many more replicas fit in each row. Only those in `among` are exact."""
        roster = self._roster
        if not binding.replicas:
            return np.full(len(roster), MOST_ROOM, dtype=np.int64)
        room = self._estimates.room(binding.requests)
        for name, gauge in self._gauges.items():
            row = roster.row_of.get(name)
            if row is not None and among[row] and roster.ready[row]:
                room[row] = min(gauge.room(binding), MOST_ROOM)
        return room

    def count(self, binding: Binding, now: float, *, decided: Binding | None = None) -> bool:
        """Enter a binding, and what is `decided` beyond that. True if room came free."""
        assigned, unreported = binding.clusters, self.outstanding(binding, now).replicas
        if decided:
            assigned = _larger(assigned, decided.clusters)
            unreported = _larger(unreported, self.outstanding(decided, now).replicas)
        has_freed = self._enter(binding.uid, binding.requests, unreported)
        for name, gauge in self._gauges.items():
            awaited = name in unreported or self._shows_as_pods(binding)
            has_freed |= gauge.expect(binding, assigned.get(name, 0), awaited=awaited)
        return has_freed

    def forget(self, binding: Binding) -> None:
        for gauge in self._gauges.values():
            gauge.expect(binding, 0)
        self._enter(binding.uid, {}, {})

    def outstanding(self, binding: Binding, now: float) -> Unreported:
        """The part of a binding's record that has not ended."""
        record, marks = binding.unreported, self._marks
        if not record.replicas:
            return record
        if now >= self.expiry(record):
            return NOTHING_UNREPORTED
        if record.marks is marks:
            return record
        replicas = {
            name: min(count, binding.clusters[name])
            for name, count in record.replicas.items()
            if name in marks
            and binding.clusters.get(name)
            and (record.marks[name] == marks[name] or self._awaits_report(binding, name))
        }
        return record if replicas == record.replicas else record._replace(replicas=replicas)

    def expiry(self, record: Unreported) -> float:
        is_timed = record.replicas and self._patience is not None
        return record.since + (self._patience or 0) if is_timed else math.inf

    def record(self, binding: Binding, assignment: Assignment, now: float) -> Unreported:
        """What will be unreported once the binding has this assignment."""
        before, record = binding.clusters, self.outstanding(binding, now)
        if assignment is before or assignment == before:
            return record
        if not binding.replicas:
            return NOTHING_UNREPORTED
        # A member that is watched may become unreachable, and is then left with its summary.
        exempt = self._gauges if self._patience is None else {}
        if not (before or exempt):
            return Unreported(now, assignment, self._marks)
        added = {name: count - before.get(name, 0) for name, count in assignment.items()}
        replicas = {
            name: count
            for name in assignment
            if name not in exempt and (count := record.replicas.get(name, 0) + added[name]) > 0
        }
        marks = {
            name: (self._marks if added[name] > 0 else record.marks)[name] for name in replicas
        }
        has_grown = any(added[name] > 0 for name in replicas)
        return Unreported(now if has_grown else record.since, replicas, marks)

    def _shows_as_pods(self, binding: Binding) -> bool:
        """Whether a replica with no pod is one that is still to come.

        A Job's pods end, and those of a custom kind may have any owner. A plan makes none for
        a custom kind, so there its replicas stand for them.
        """
        kind = binding.resource.kind
        return kind in _STEADY_KINDS or (self._patience is None and kind != "Job")

    def _awaits_report(self, binding: Binding, cluster: str) -> bool:
        if self._patience is None:
            return False
        for each in binding.status.aggregated_status:
            if each.cluster_name == cluster:
                try:
                    seen = decode(each.status, _Reported)
                except FieldError:  # The status of a custom kind may mean anything.
                    return True
                return seen.replicas + seen.active + seen.succeeded < binding.clusters[cluster]
        return True

    def _enter(self, uid: str, requests: Resources, unreported: Assignment) -> bool:
        before = self.entries.get(uid)
        if before and before[:2] == (requests, unreported):
            return False
        if before:
            self._estimates.take(before.requests, -before.column)
            del self.entries[uid]
        if unreported:
            entry = self.entries[uid] = _Entry(
                requests, unreported, self._roster.column(unreported)
            )
            self._estimates.take(requests, entry.column)
        return before is not None


def _larger(first: Assignment, second: Assignment) -> Assignment:
    if not first:
        return second
    return {name: max(first.get(name, 0), second.get(name, 0)) for name in {**first, **second}}
