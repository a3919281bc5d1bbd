"""The nodes' names, labels, taints and images, held as columns with a row for each node."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, Generic, TypeVar

import numpy as np

from moorage.api.core.node import Node, Taint
from moorage.api.meta.selectors import ZONE, NodeTerm, Requirement, Selector
from moorage.ledger.arrays import Amounts, Mask, Rows, as_rows

T = TypeVar("T")
V = TypeVar("V", bound=Hashable)

ABSENT = -1
_MEMO_BYTES = 32 * 2**20


class Column(Generic[V]):
    """One property of every node, such as a label, held as small integers."""

    def __init__(self, values: list[V | None]) -> None:
        self._codes: dict[V, int] = {}
        self.codes: Rows = np.array([self._code(value) for value in values], dtype=np.intp)

    @property
    def is_bloated(self) -> bool:
        """Whether most of its codes are for values that no node has any more."""
        return len(self._codes) > 2 * len(self.codes)

    def set(self, row: int, value: V | None) -> None:
        self.codes[row] = self._code(value)

    def map(self, rows: Rows, function: Callable[[V | None], int]) -> Amounts:
        """Apply a function to these nodes' values, calling it once for each distinct value."""
        results = np.array([*map(function, self._codes), function(None)], dtype=np.int64)
        return results[self.codes[rows]]

    def _code(self, value: V | None) -> int:
        return ABSENT if value is None else self._codes.setdefault(value, len(self._codes))


class LabelColumn(Column[str]):
    def meets(self, requirement: Requirement, rows: Rows) -> Mask:
        if requirement.operator in ("Gt", "Lt"):
            return self.map(rows, requirement.allows) > 0
        listed = np.zeros(len(self._codes) + 1, dtype=np.bool_)
        if requirement.operator in ("In", "NotIn"):
            listed[[self._codes[name] for name in requirement.values if name in self._codes]] = True
        else:
            listed[:ABSENT] = True
        found = listed[self.codes[rows]]
        return found if requirement.operator in ("In", "Exists") else ~found


class Domains:
    """Groups nodes by a label's value. Nodes in no group share an extra domain, numbered `size`."""

    def __init__(self, codes: Rows, members: Rows) -> None:
        labelled = codes[members] != ABSENT
        self.leaves_some_out = not labelled.all()
        members = members[labelled]
        values, numbers = np.unique(codes[members], return_inverse=True)
        self.size = len(values)
        self.are_single_nodes = self.size == len(labelled)  # Each node is a domain of its own.
        self.of_row: Rows = np.full(len(codes), self.size, dtype=np.intp)
        self.of_row[members] = numbers


class NodeTable:
    """Gives each node a row. A row may have only a name, since pods can be seen without nodes."""

    def __init__(self, nodes: Sequence[Node] = ()) -> None:
        self.names = [node.name for node in nodes]
        self.row_of = {name: row for row, name in enumerate(self.names)}
        self.nodes: list[Node | None] = list(nodes)
        self.count = len(nodes)
        self.revision = 0
        self.taints: Column[tuple[Taint, ...]] = Column([node.taints for node in nodes])
        self.cordoned: Mask = np.array([node.cordoned for node in nodes], dtype=np.bool_)
        # The nodes whose claims are being deleted. They count as draining.
        self.terminating: frozenset[str] = frozenset()
        self.draining: Mask = np.array([node.is_draining for node in nodes], dtype=np.bool_)
        self._spare_rows: list[int] = []
        self._labels: dict[str, LabelColumn] = {}
        self._memo: dict[Hashable, Any] = {}

    def __getitem__(self, row: int) -> Node:
        node = self.nodes[row]
        assert node is not None
        return node

    def get(self, name: str) -> Node | None:
        row = self.row_of.get(name)
        return None if row is None else self.nodes[row]

    def real(self) -> Iterator[Node]:
        """Yield the nodes that exist, and not those that are yet to come."""
        return (node for node in self.nodes if node and not node.expected)

    def add_row(self, name: str) -> int:
        if not self._spare_rows:
            self._grow()
        row = self.row_of[name] = self._spare_rows.pop()
        self.names[row] = name
        return row

    def drop_row(self, row: int) -> None:
        del self.row_of[self.names[row]]
        self._spare_rows.append(row)

    def set(self, row: int, node: Node | None) -> None:
        self.count += (node is not None) - (self.nodes[row] is not None)
        self.nodes[row] = node
        self.cordoned[row] = node is not None and node.cordoned
        self.draining[row] = node is not None and (
            node.is_draining or node.name in self.terminating
        )
        self.taints.set(row, node.taints if node else None)
        for key, column in self._labels.items():
            column.set(row, node.labels.get(key) if node else None)
        if self.taints.is_bloated or any(column.is_bloated for column in self._labels.values()):
            self._rebuild_columns()
        self._changed()

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a value once until any node changes. It should be about the size of a column."""
        if key not in self._memo:
            value = compute()
            if len(self._memo) * 16 * (len(self.nodes) + 64) > _MEMO_BYTES:
                self._memo.clear()
            self._memo[key] = value
        found: T = self._memo[key]
        return found

    @property
    def rows(self) -> Rows:
        """Every node's row, with the zones interleaved so that any stretch is a fair sample."""
        return self.cached("rows", self._interleave_zones)

    def label(self, key: str) -> LabelColumn:
        if key not in self._labels:
            values = [node.labels.get(key) if node else None for node in self.nodes]
            self._labels[key] = LabelColumn(values)
        return self._labels[key]

    def domains(self, key: str, among: Mask | None = None) -> Domains:
        """Group nodes by a label, counting only those in `among`, which is a mask over `rows`."""
        codes = self.label(key).codes
        if among is None or among.all():
            return self.cached(("domains", key), lambda: Domains(codes, self.rows))
        cache_key = "domains", key, among.tobytes()
        return self.cached(cache_key, lambda: Domains(codes, self.rows[among]))

    def domain_per_node(self) -> Domains:
        return self.cached("alone", lambda: Domains(np.arange(len(self.nodes)), self.rows))

    def selected_by(self, selector: Selector, rows: Rows) -> Mask:
        return self._meeting(selector.requirements, rows)

    def matching_any(self, terms: tuple[NodeTerm, ...], rows: Rows) -> Mask:
        """Return which of these nodes match any of the terms. With no terms, all do."""
        matches = np.full(len(rows), not terms)
        for term in terms:
            if term.match_expressions or term.match_fields:
                meets = self._meeting(term.match_expressions, rows)
                for requirement in term.match_fields:
                    names = (self.names[row] for row in rows.tolist())
                    meets &= np.fromiter(map(requirement.allows, names), dtype=np.bool_)
                matches |= meets
        return matches

    def with_image(self, image: str) -> list[int]:
        return self.cached("images", self._index_images).get(image, [])

    def _meeting(self, requirements: tuple[Requirement, ...], rows: Rows) -> Mask:
        meets = np.ones(len(rows), dtype=np.bool_)
        for requirement in requirements:
            meets &= self.label(requirement.key).meets(requirement, rows)
        return meets

    def _interleave_zones(self) -> Rows:
        zones: defaultdict[str, list[int]] = defaultdict(list)
        for _, row in sorted(self.row_of.items()):
            if node := self.nodes[row]:
                zones[node.labels.get(ZONE, "")].append(row)
        turns = chain.from_iterable(zip_longest(*zones.values()))
        return as_rows([row for row in turns if row is not None])

    def _index_images(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, node in enumerate(self.nodes):
            for image in node.images if node else ():
                rows.setdefault(image, []).append(row)
        return rows

    def _grow(self) -> None:
        size, more = len(self.nodes), max(8, len(self.nodes) // 2)
        self._spare_rows = list(reversed(range(size, size + more)))
        self.names += [""] * more
        self.nodes += [None] * more
        self.cordoned = np.pad(self.cordoned, (0, more))
        self.draining = np.pad(self.draining, (0, more))
        self._rebuild_columns()
        self._changed()

    def _rebuild_columns(self) -> None:
        self._labels.clear()
        self.taints = Column([node.taints if node else None for node in self.nodes])

    def _changed(self) -> None:
        self.revision += 1
        self._memo.clear()
