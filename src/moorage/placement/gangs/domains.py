"""Rank the topology domains for a gang, by an upper bound on the members that each has room for."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.core.pod import Pod, PodRequirements
from moorage.ledger.arrays import Amounts, Rows, as_rows
from moorage.ledger.ledger import Ledger
from moorage.ledger.resources import ResourceColumn
from moorage.placement.select import NodeSelection


class Confinement(NamedTuple):
    """Keeps some members, by uid, to some nodes."""

    uids: frozenset[str] = frozenset()
    rows: Rows | None = None

    def rows_for(self, pod: Pod) -> Rows | None:
        return self.rows if pod.uid in self.uids else None


class GangDomains:
    """The domains of one label, for the members that must share one of them."""

    def __init__(
        self,
        ledger: Ledger,
        key: str,
        confined: Sequence[Pod],
        selection_for: Callable[[Pod], NodeSelection],
    ) -> None:
        self._ledger, self._key, self._domains = ledger, key, ledger.nodes.domains(key)
        self._uids = frozenset(pod.uid for pod in confined)
        self._counts = Counter(pod.shape.needs for pod in confined)
        samples = {pod.shape.needs: pod for pod in confined}
        self._allowed: dict[PodRequirements, Rows] = {
            needs: selection_for(pod).fit.allowed.rows for needs, pod in samples.items()
        }

    def room(self, *, if_emptied: bool = False) -> Amounts:
        """Return for each domain the most members that it may have the resources for."""

        def available(column: ResourceColumn, rows: Rows) -> Amounts:
            if if_emptied:
                return column.allocatable[rows]
            return column.free[rows] + column.reserved[rows]

        size = self._domains.size
        total = np.zeros(size, dtype=np.int64)
        for needs, rows in self._allowed.items():
            demand = self._ledger.resources.demand(needs.requests)
            by_resource = [available(column, rows) // amount for _, column, amount in demand]
            copies = np.maximum(np.min(by_resource, axis=0), 0)
            by_domain = np.bincount(self._domains.of_row[rows], copies, size + 1)[:size]
            total += np.minimum(by_domain, self._counts[needs]).astype(np.int64)
        return total

    def of_row(self, row: int) -> int:
        return int(self._domains.of_row[row])

    def rows_in(self, domains: Rows) -> Rows:
        rows = self._ledger.nodes.rows
        return rows[np.isin(self._domains.of_row[rows], domains)]

    def confinement(self, domain: int) -> Confinement:
        rows = self._ledger.nodes.rows
        return Confinement(self._uids, rows[self._domains.of_row[rows] == domain])

    def roomiest_first(self, room: Amounts) -> list[int]:
        """Order the domains. Equal ones keep the order of their nodes, so that plans repeat."""
        met = self._ledger.nodes.cached(("domains in order", self._key), self._in_order_of_nodes)
        order: list[int] = met[np.argsort(-room[met], kind="stable")].tolist()
        return order

    def _in_order_of_nodes(self) -> Rows:
        met = dict.fromkeys(self._domains.of_row[self._ledger.nodes.rows].tolist())
        met.pop(self._domains.size, None)
        return as_rows(list(met))
