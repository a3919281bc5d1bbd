"""The member clusters as the rows of a table, in order of name."""

from collections.abc import Iterable

import numpy as np

from moorage.api.karmada.bindings import Assignment
from moorage.api.karmada.clusters import MemberCluster
from moorage.ledger.arrays import Amounts, Mask, Rows


class ClusterTable:
    """Turns cluster names into rows and back. It is valid until a cluster's profile changes.

    A cluster that joins or leaves also calls for a new table.
    """

    def __init__(self, clusters: Iterable[MemberCluster]) -> None:
        self.clusters = sorted(clusters, key=lambda cluster: cluster.name)
        self.row_of = {cluster.name: row for row, cluster in enumerate(self.clusters)}
        self._names = np.array(list(self.row_of), dtype=np.object_)
        self.ready = self.mask(cluster.profile.is_ready for cluster in self.clusters)
        staying = (cluster.name for cluster in self.clusters if not cluster.profile.terminating)
        self.staying = frozenset(staying)  # The clusters that are not being deleted.
        self._last: tuple[Assignment, Amounts] | None = None
        self.regions = ["".join(cluster.profile.fields["region"]) for cluster in self.clusters]

    def __len__(self) -> int:
        return len(self.clusters)

    def mask(self, values: Iterable[bool]) -> Mask:
        return np.fromiter(values, dtype=np.bool_, count=len(self))

    def among(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self), dtype=np.bool_)
        mask[[self.row_of[name] for name in names if name in self.row_of]] = True
        return mask

    def column(self, assignment: Assignment) -> Amounts:
        """Return an assignment's replicas by row, leaving out unknown clusters."""
        if self._last and self._last[0] is assignment:
            return self._last[1]
        column = np.zeros(len(self.clusters), dtype=np.int64)
        cells, row_of = column.data, self.row_of
        for name, count in assignment.items():
            if name in row_of:
                cells[row_of[name]] = count
        return column

    def names(self, rows: Rows) -> list[str]:
        names: list[str] = self._names[rows].tolist()
        return names

    def assignment(self, column: Amounts) -> dict[str, int]:
        (rows,) = column.nonzero()
        assignment = dict(zip(self.names(rows), column[rows].tolist(), strict=True))
        self._last = assignment, column  # `column` is about to be asked for it.
        return assignment
