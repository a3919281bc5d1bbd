"""How much of each resource every node has, and has left."""

import numpy as np

from moorage.api.quantity import CPU, MEMORY, PODS, Resources
from moorage.api.requests import MAX_REQUEST
from moorage.ledger.arrays import Amounts
from moorage.ledger.nodes import NodeTable

# Some virtual nodes claim exbibytes. This is above any request, and exact as a float.
_MAX_ALLOCATABLE = 4 * MAX_REQUEST


class Stock:
    """One resource on every node. Free room is negative where a node is overcommitted."""

    def __init__(self, allocatable: list[int]) -> None:
        self.allocatable: Amounts = np.array(allocatable, dtype=np.int64)
        self.free: Amounts = self.allocatable.copy()
        self.reserved: Amounts = np.zeros_like(self.allocatable)  # Held, and not used by owners.
        self.scored: Amounts = np.zeros_like(self.allocatable)  # Use, as scoring counts it.
        self._view()

    def grow(self, size: int) -> None:
        more = (0, size - len(self.free))
        self.allocatable, self.free, self.reserved, self.scored = (
            np.pad(each, more) for each in (self.allocatable, self.free, self.reserved, self.scored)
        )
        self._view()

    def _view(self) -> None:
        # One cell is several times faster to reach through a memoryview than through NumPy.
        self.free_at = self.free.data
        self.reserved_at = self.reserved.data
        self.scored_at = self.scored.data


class Room(dict[str, Stock]):
    """A resource gets its stock when something first asks for it."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self.cpu, self.memory, self.slots = self[CPU], self[MEMORY], self[PODS]

    def __missing__(self, resource: str) -> Stock:
        amounts = [self._allocatable(resource, row) for row in range(len(self._nodes.nodes))]
        stock = self[resource] = Stock(amounts)
        return stock

    def demand(self, requests: Resources) -> list[tuple[str, Stock, int]]:
        """What a pod takes: one slot, and its requests."""
        asked = [(name, self[name], amount) for name, amount in requests.items() if name != PODS]
        return [(PODS, self.slots, 1), *asked]

    def grow(self) -> None:
        for stock in self.values():
            stock.grow(len(self._nodes.nodes))

    def restock(self, row: int) -> None:
        """Follow a change to a node's allocatable."""
        for resource, stock in self.items():
            allocatable = self._allocatable(resource, row)
            stock.free[row] += allocatable - stock.allocatable[row]
            stock.allocatable[row] = allocatable

    def _allocatable(self, resource: str, row: int) -> int:
        node = self._nodes.nodes[row]
        return min(node.allocatable.get(resource, 0), _MAX_ALLOCATABLE) if node else 0
