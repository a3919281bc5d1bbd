"""Room as Karmada estimates it from summaries, less what has been given out since."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from moorage.api.karmada.clusters import MemberCluster
from moorage.api.meta.quantity import PODS, Resources
from moorage.ledger.arrays import Amounts, Points, Rows

MOST_ROOM = 2**31 - 1
_PODS_PER_MODEL_NODE = 110


class Estimates:
    """Amounts are floats, which are exact up to 8Pi and cannot wrap around beyond."""

    def __init__(self, size: int) -> None:
        self._lines = {PODS: 0}  # The matrices have a line for each resource that was asked for.
        self._reported: Points = np.zeros((1, size))
        self._taken: Points = np.zeros((1, size))
        self._least, self._most = np.zeros(size), np.zeros(size)
        self._clusters: Sequence[MemberCluster] = ()
        self._grades: _Grades | None = None
        self._demand = lru_cache(maxsize=256)(self._new_demand)

    def report(self, clusters: Sequence[MemberCluster]) -> None:
        """Start from these summaries, one for each row."""
        self._clusters = clusters
        free = [[each.free.get(name, 0) for each in clusters] for name in self._lines]
        self._reported = np.array(free, dtype=np.float64)
        self._most = np.array([MOST_ROOM * each.profile.is_ready for each in clusters], np.float64)
        are_graded = any(each.grades is not None for each in clusters)
        self._grades = _Grades(clusters) if are_graded else None

    def take(self, requests: Resources, replicas: Amounts) -> None:
        """Negative replicas give room back."""
        amounts, _ = self._demand(*requests.items())
        self._taken += amounts * replicas

    def room(self, requests: Resources) -> Amounts:
        """A cluster that is not Ready has none."""
        amounts, asked = self._demand(*requests.items())
        free = self._reported - self._taken
        room = np.minimum.reduce(free[asked] / amounts[asked])
        if requests and (grades := self._grades):
            # Nobody knows which nodes the newcomers land on, so they displace their size.
            displaced = (self._taken[asked] / amounts[asked])[1:].max(axis=0, initial=0)
            graded = np.minimum(free[0], grades.room(requests) - np.ceil(displaced))
            room = np.where(grades.apply, graded, room)
        whole: Amounts = np.minimum(np.maximum(room, self._least), self._most).astype(np.int64)
        return whole

    def _new_demand(self, *requests: tuple[str, int]) -> tuple[Points, Rows | slice]:
        """What a replica takes on each line, and the lines on which that is anything."""
        demand = dict(requests) | {PODS: 1}
        if new := [name for name in demand if name not in self._lines]:
            self._lines = {name: line for line, name in enumerate((*self._lines, *new))}
            self._taken = np.pad(self._taken, ((0, len(new)), (0, 0)))
            self._demand.cache_clear()
            self.report(self._clusters)
        amounts = np.array([[demand.get(name, 0)] for name in self._lines], dtype=np.float64)
        asked = slice(None) if amounts.all() else np.flatnonzero(amounts)
        return amounts.repeat(len(self._most), axis=1), asked


class _Grades:
    """The nodes of all clusters that count theirs by resource model."""

    def __init__(self, clusters: Sequence[MemberCluster]) -> None:
        self.apply = np.array([each.grades is not None for each in clusters])
        grades = [(row, grade) for row, each in enumerate(clusters) for grade in each.grades or ()]
        self._rows = np.array([row for row, _ in grades], dtype=np.intp)
        self._nodes = np.array([grade.nodes for _, grade in grades], dtype=np.float64)
        self._least = {
            name: np.array([grade.least.get(name, 0) for _, grade in grades], dtype=np.float64)
            for name in {name for _, grade in grades for name in grade.least}
        }

    def room(self, requests: Resources) -> Points:
        each = np.full(len(self._rows), float(_PODS_PER_MODEL_NODE))
        for name, amount in requests.items():
            each = np.minimum(each, self._least.get(name, 0) // float(amount))
        return np.bincount(self._rows, each * self._nodes, len(self.apply)).astype(np.float64)
