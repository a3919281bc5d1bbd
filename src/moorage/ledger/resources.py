"""How much of each resource every node has, and has left."""

import numpy as np

from moorage.api.core.requests import MAX_REQUEST
from moorage.api.meta.quantity import CPU, MEMORY, PODS, Resources
from moorage.ledger.arrays import Amounts, Points, Rows
from moorage.ledger.nodes import NodeTable

# Some virtual nodes claim exbibytes. This is above any request, and exact as a float.
_MAX_ALLOCATABLE = 4 * MAX_REQUEST


class ResourceColumn:
    """One resource on every node. Free room is negative where a node is overcommitted."""

    def look_at(self, table: Amounts) -> None:
        self.allocatable: Amounts = table[0]
        self.free: Amounts = table[1]
        self.scored: Amounts = table[2]  # Use, as scoring counts it.
        self.reserved: Amounts = table[3]  # Held, and not used by owners.
        # One cell is several times faster to reach through a memoryview than through NumPy.
        self.free_at = self.free.data
        self.scored_at = self.scored.data
        self.reserved_at = self.reserved.data


class NodeResources(dict[str, ResourceColumn]):
    """A resource gets its stock when something first asks for it."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._table: Amounts = np.zeros((0, 4, len(nodes.nodes)), dtype=np.int64)
        self.cpu, self.memory, self.slots = self[CPU], self[MEMORY], self[PODS]

    def __missing__(self, resource: str) -> ResourceColumn:
        stock = self[resource] = ResourceColumn()
        self.grow()
        amounts = [self._allocatable(resource, row) for row in range(len(self._nodes.nodes))]
        stock.allocatable[:] = stock.free[:] = amounts
        return stock

    def cpu_and_memory(self, rows: Rows) -> tuple[Points, Points, Points]:
        """Allocatable, free and scored, each with a row for CPU and one for memory."""
        block = self._table[:2].take(rows, axis=2).transpose(1, 0, 2).astype(np.float64, order="C")
        return block[0], block[1], block[2]

    def demand(self, requests: Resources) -> list[tuple[str, ResourceColumn, int]]:
        """What a pod takes: one slot, and its requests."""
        asked = [(name, self[name], amount) for name, amount in requests.items() if name != PODS]
        return [(PODS, self.slots, 1), *asked]

    def grow(self) -> None:
        resources, columns, rows = self._table.shape
        table = np.zeros((len(self), columns, len(self._nodes.nodes)), dtype=np.int64)
        table[:resources, :, :rows] = self._table
        self._table = table
        for stock, part in zip(self.values(), table, strict=True):
            stock.look_at(part)

    def update_allocatable(self, row: int) -> None:
        """Follow a change to a node's allocatable."""
        for resource, stock in self.items():
            allocatable = self._allocatable(resource, row)
            stock.free[row] += allocatable - stock.allocatable[row]
            stock.allocatable[row] = allocatable

    def _allocatable(self, resource: str, row: int) -> int:
        node = self._nodes.nodes[row]
        return min(node.allocatable.get(resource, 0), _MAX_ALLOCATABLE) if node else 0
