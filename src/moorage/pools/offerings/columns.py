"""Hold the pools' offerings as columns, without an object for each pool and offering.

Pools with the same hardware share their instance offerings. So a column is read once from the
distinct instances and once from the pools, and NumPy spreads those values over the rows.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage.api.core.requests import MAX_REQUEST
from moorage.api.karpenter.labels import READY_LABELS
from moorage.api.meta.selectors import HOSTNAME
from moorage.ledger.arrays import Rows, as_rows
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import ABSENT, Column, LabelColumn, NodeTable
from moorage.ledger.resources import NodeResources, ResourceColumn
from moorage.ledger.topology import TopologyCounts
from moorage.pools.offerings.daemons import LateLabels
from moorage.pools.offerings.instance import InstanceOffering
from moorage.pools.offerings.labels import OfferingGroup, PoolOffering

LARGEST_AMOUNT = 4 * MAX_REQUEST
_SAME_ON_ALL = {**READY_LABELS, HOSTNAME: "offer"}


class OfferingRows:
    """Numbers the offerings of some groups. Indexing it by a row gives that offering."""

    def __init__(self, groups: Iterable[OfferingGroup]) -> None:
        self.groups = [group for group in groups if group.instances]
        lists = {id(group.instances): group.instances for group in self.groups}
        distinct = {id(instance): instance for listed in lists.values() for instance in listed}
        self.instances = list(distinct.values())
        numbers = {key: number for number, key in enumerate(distinct)}
        parts = {key: as_rows([numbers[id(item)] for item in lists[key]]) for key in lists}
        by_group = [parts[id(group.instances)] for group in self.groups]
        self.instance_of: Rows = np.concatenate([as_rows([]), *by_group])
        self.group_of: Rows = np.repeat(np.arange(len(by_group)), as_rows([*map(len, by_group)]))

    def __len__(self) -> int:
        return len(self.instance_of)

    def __getitem__(self, row: int) -> PoolOffering:
        pool, own_labels, _ = self.groups[self.group_of[row]]
        return PoolOffering(pool, self.instances[self.instance_of[row]], own_labels)

    def column(self, read: Callable[[InstanceOffering], float], of_type: type) -> NDArray[Any]:
        """Return a value of each row's instance offering."""
        return np.fromiter(map(read, self.instances), of_type)[self.instance_of]


class OfferingLedger(Ledger):
    """A ledger with a row for each offering. It serves the filters of labels, taints and room.

    It holds no `Node` objects, and no pod can be added to it.
    """

    def __init__(self, cluster: Ledger, rows: OfferingRows, late_labels: LateLabels) -> None:
        super().__init__(beside=cluster)
        self.nodes = _OfferingNodes(rows, late_labels)
        self.resources = _OfferingResources(self.nodes, rows)
        self.topology = TopologyCounts(self.nodes, self.resources, self.selectors)


class _OfferingNodes(NodeTable):
    def __init__(self, offerings: OfferingRows, late_labels: LateLabels) -> None:
        super().__init__()
        self._offerings, self._late_labels = offerings, late_labels
        self.count = count = len(offerings)
        self.names, self.nodes = [""] * count, [None] * count
        self.cordoned = self.draining = np.zeros(count, dtype=np.bool_)
        self.taints = Column([group.pool.spec.template.spec.taints for group in offerings.groups])
        self.taints.codes = self.taints.codes[offerings.group_of]

    @property
    def rows(self) -> Rows:
        return self.cached("rows", lambda: np.arange(self.count))

    def label(self, key: str) -> LabelColumn:
        if key not in self._labels:
            self._labels[key] = self._read_label(key)
        return self._labels[key]

    def _read_label(self, key: str) -> LabelColumn:
        """Take each value from the instance, else from the pool, else from the late labels."""
        offerings, fixed = self._offerings, _SAME_ON_ALL.get(key)
        instances, groups = offerings.instances, offerings.groups
        late = {pair: labels[key] for pair, labels in self._late_labels.items() if key in labels}
        values = [fixed or instance.labels.get(key) for instance in instances]
        values += [group.own_labels.get(key) for group in groups]
        column = LabelColumn([*values, *late.values()])
        of_instances, of_groups, of_late = np.split(column.codes, [len(instances), len(values)])
        codes = of_instances[offerings.instance_of]
        column.codes = codes = np.where(codes == ABSENT, of_groups[offerings.group_of], codes)
        late_codes = dict(zip(late, of_late.tolist(), strict=True))
        pools = {pool for pool, _ in late}
        for number, (pool, _, listed) in enumerate(groups):
            if pool.name in pools:
                rows = offerings.group_of == number
                later = [late_codes.get((pool.name, item.type.name), ABSENT) for item in listed]
                codes[rows] = np.where(codes[rows] == ABSENT, later, codes[rows])
        return column


class _OfferingResources(NodeResources):
    def __init__(self, nodes: NodeTable, offerings: OfferingRows) -> None:
        self._offerings = offerings
        super().__init__(nodes)

    def __missing__(self, resource: str) -> ResourceColumn:
        column = self[resource] = ResourceColumn()
        self.grow()
        column.allocatable[:] = column.free[:] = self._offerings.column(
            lambda item: min(item.type.allocatable.get(resource, 0), LARGEST_AMOUNT), np.int64
        )
        return column


def combined(columns: Sequence[Rows], count: int) -> Rows:
    """Number the distinct combinations of some columns of codes, in the order of the codes."""
    numbers = np.zeros(count, dtype=np.intp)
    for codes in columns:
        pairs = numbers * (codes.max(initial=0) + 2) + codes + 1
        numbers = np.cumsum(np.bincount(pairs) > 0)[pairs] - 1
    return numbers
