"""The pods on a node, and what stops them from being moved."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from moorage.api.objects import Key
from moorage.api.pods import Pod
from moorage.api.pool_marks import DO_NOT_DISRUPT
from moorage.ledger.holds import Occupant
from moorage.ledger.ledger import Ledger
from moorage.pools.inventory import Machine


class Tenants:
    """Use one before the ledger changes."""

    def __init__(self, ledger: Ledger, machine: Machine) -> None:
        assert machine.node
        self.machine, self._ledger = machine, ledger
        self.row = ledger.row_of(machine.node.name)
        self._occupants = ledger.occupants_on[self.row].values()

    @property
    def count(self) -> int:
        return len(self._occupants)

    @cached_property
    def movable(self) -> list[Occupant]:
        return list(filter(_is_movable, self._occupants))

    @property
    def are_all_fixed(self) -> bool:
        """Whether the node is empty, but for pods that go with it."""
        return not any(map(_is_movable, self._occupants))

    @property
    def rank(self) -> float:
        return max((each.pod.priority for each in self.movable), default=-math.inf)

    @property
    def hold_a_reservation(self) -> bool:
        return self.row in self._ledger.holds_on

    def protected_until(self, now: float) -> float:
        """Until when do-not-disrupt, or a promise that Moorage has made, keeps the node."""
        is_marked = self.machine.marks.get(DO_NOT_DISRUPT) == "true"
        if is_marked or self.hold_a_reservation or not all(each.pod.node for each in self.movable):
            return math.inf
        staying = (each.pod for each in self._occupants if not each.pod.terminating)
        return max((protected_until(pod, now) for pod in staying), default=0)

    def may_all_go(self, now: float) -> bool:
        """One at a time, if need be."""
        guarded = (each.pod for each in self.movable if self._ledger.groups.budgets(each.shape))
        return self.protected_until(now) <= now and all(
            Allowance(self._ledger).take([pod]) for pod in guarded
        )


class Allowance:
    """What the pods' disruption budgets have left."""

    def __init__(self, ledger: Ledger) -> None:
        self._groups = ledger.groups
        self._taken: Counter[Key] = Counter()

    def take(self, pods: Iterable[Pod]) -> bool:
        """For all the pods, or for none."""
        taken = self._taken.copy()
        for pod in pods:
            budgets = self._groups.budgets(pod.shape)
            if len(budgets) > 1:  # The eviction API refuses such a pod.
                return False
            for budget in budgets:
                if pod.name not in budget.disrupted and not pod.not_ready:
                    taken[budget.key] += 1
                    if taken[budget.key] > budget.allowed:
                        return False
        self._taken = taken
        return True


def _is_movable(occupant: Occupant) -> bool:
    return not (occupant.pod.terminating or occupant.shape.stays_with_node)


def protected_until(pod: Pod, now: float) -> float:
    seconds = pod.shape.protected_for
    return (pod.started or now) + seconds if seconds else 0


def in_service(machine: Machine) -> bool:
    """Whether it is a pool's to give up, and is not already going."""
    claim = machine.claim
    is_up = claim is not None and claim.initialized is not None and machine.node is not None
    return is_up and not (machine.draining or machine.terminating)
