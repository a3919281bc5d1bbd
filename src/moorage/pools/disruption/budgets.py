"""How many of a pool's nodes may be given up at once."""

import math
from collections import Counter
from collections.abc import Iterable

from moorage.api.karpenter.nodepool import NodePool
from moorage.pools.state import Inventory, Machine


class NodeBudgets:
    """Where drains take no time, a budget that allows one node allows them all."""

    def __init__(self, inventory: Inventory, now: float, *, instant: bool) -> None:
        self._pools, self._now, self._instant = inventory.pools, now, instant
        self.next_change = math.inf
        self._nodes: Counter[str] = Counter()
        self._out: Counter[str] = Counter()
        for machine in inventory.machines:
            if node := machine.node:
                self._nodes[machine.pool] += 1
                self._out[machine.pool] += bool(
                    machine.draining or machine.terminating or node.not_ready
                )

    def within(self, machines: Iterable[Machine], reason: str) -> list[Machine]:
        """The first of each pool's."""
        left: dict[str, float] = {}
        chosen = []
        for machine in machines:
            if machine.pool not in left:
                left[machine.pool] = self._allowed(self._pools[machine.pool], reason)
            if left[machine.pool] > 0:
                left[machine.pool] -= 1
                chosen.append(machine)
        return chosen

    def _allowed(self, pool: NodePool, reason: str) -> float:
        allowed = math.inf
        for budget in pool.budgets:
            if budget.reasons and reason not in budget.reasons:
                continue
            if budget.schedule:
                opens = budget.schedule.next_after(self._now - budget.duration)
                is_active = opens <= self._now
                self.next_change = min(self.next_change, opens + budget.duration * is_active)
                if not is_active:
                    continue
            share = math.ceil(budget.amount * self._nodes[pool.name] / 100)
            allowed = min(allowed, share if budget.is_percentage else budget.amount)
        allowed -= self._out[pool.name]
        return math.inf if self._instant and allowed > 0 else allowed
