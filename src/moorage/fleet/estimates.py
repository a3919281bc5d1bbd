"""Room as Karmada estimates it from summaries, less what has been given out since."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from moorage.api.karmada.clusters import MemberCluster
from moorage.api.quantity import PODS, Resources
from moorage.ledger.arrays import Amounts, Points

MOST_ROOM = 2**31 - 1
_PODS_PER_MODEL_NODE = 110


class Estimates:
    """Amounts are floats, which are exact up to 8Pi and cannot wrap around beyond."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._free: defaultdict[str, Points] = defaultdict(self._zeros)
        self._taken: defaultdict[str, Points] = defaultdict(self._zeros)
        self._grades: _Grades | None = None

    def report(self, clusters: Sequence[MemberCluster]) -> None:
        """Start from these summaries, one for each row."""
        self._free.clear()
        for row, cluster in enumerate(clusters):
            for name, amount in cluster.free.items():
                self._free[name][row] = amount
        for name, taken in self._taken.items():
            self._free[name] -= taken
        are_graded = any(each.grades is not None for each in clusters)
        self._grades = _Grades(clusters) if are_graded else None

    def take(self, requests: Resources, replicas: Amounts) -> None:
        """Negative replicas give room back."""
        counts = replicas.astype(np.float64)
        for name, amount in {**requests, PODS: 1}.items():
            amounts = counts * float(amount)
            self._free[name] -= amounts
            self._taken[name] += amounts

    def room(self, requests: Resources) -> Amounts:
        slots = room = self._free[PODS]
        for name, amount in requests.items():
            room = np.minimum(room, self._free[name] / float(amount))
        if requests and (grades := self._grades):
            # Nobody knows which nodes the newcomers land on, so they displace their size.
            displaced = [self._taken[name] / float(amount) for name, amount in requests.items()]
            graded = grades.room(requests) - np.ceil(np.max(displaced, axis=0))
            room = np.where(grades.apply, np.minimum(slots, graded), room)
        return np.minimum(np.maximum(room, 0), MOST_ROOM).astype(np.int64)

    def _zeros(self) -> Points:
        return np.zeros(self._size)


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
