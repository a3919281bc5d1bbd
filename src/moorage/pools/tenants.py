"""The pods on a node, and what stops them from being moved."""

import math
from collections import Counter
from collections.abc import Iterable

from moorage.api.objects import Key
from moorage.api.pods import Pod
from moorage.api.pool_marks import DO_NOT_DISRUPT
from moorage.ledger.holds import Occupant
from moorage.ledger.ledger import Ledger
from moorage.pools.inventory import Machine


class Tenants:
    def __init__(self, ledger: Ledger, machine: Machine) -> None:
        assert machine.node
        self.machine, self._ledger = machine, ledger
        self.row = ledger.row_of(machine.node.name)
        self._all = [
            each for each in ledger.occupants_on[self.row].values() if not each.pod.terminating
        ]
        self.movable: list[Occupant] = [
            each for each in self._all if not each.shape.stays_with_node
        ]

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
        return max((protected_until(each.pod, now) for each in self._all), default=0)

    def may_all_go(self, now: float) -> bool:
        """One at a time, if need be."""
        return self.protected_until(now) <= now and all(
            Allowance(self._ledger).take([each.pod]) for each in self.movable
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


def protected_until(pod: Pod, now: float) -> float:
    seconds = pod.shape.protected_for
    return (pod.started or now) + seconds if seconds else 0


def in_service(machine: Machine) -> bool:
    """Whether it is a pool's to give up, and is not already going."""
    claim = machine.claim
    is_up = claim is not None and claim.initialized is not None and machine.node is not None
    return is_up and not (machine.draining or machine.terminating)
