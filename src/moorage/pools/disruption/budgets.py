"""Count drains against the pools' disruption budgets."""

import math
from collections import Counter
from collections.abc import Iterable

from moorage.api.karpenter.nodepool import NodePool
from moorage.pools.machine import Machine
from moorage.pools.state import PoolState


class NodeBudgets:
    """The pools' disruption budgets, which say how many nodes may be drained at once."""

    def __init__(self, state: PoolState, now: float) -> None:
        self._pools, self._now, self._policy = state.pools, now, state.policy
        self.next_change = math.inf  # When a budget with a schedule next starts or ends.
        self._nodes: Counter[str] = Counter()
        self._out: Counter[str] = Counter()
        for machine in state.machines:
            if node := machine.node:
                self._nodes[machine.pool] += 1
                is_out = machine.drain or machine.is_deleted or node.not_ready
                self._out[machine.pool] += bool(is_out or machine.is_disrupted_by_karpenter)

    def within(self, machines: Iterable[Machine], reason: str) -> list[Machine]:
        """Return the first machines of each pool, as many as its budgets allow."""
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
        return self._policy.nodes_at_once(allowed - self._out[pool.name])
