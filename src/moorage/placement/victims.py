"""The pods that may be evicted from a node, in the order in which they are spared."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from moorage.api.meta.objects import Key
from moorage.api.meta.quantity import PODS
from moorage.api.reasons import FilterReason
from moorage.ledger.holds import Hold, PodInfo
from moorage.ledger.ledger import Ledger


class PreemptionCandidate(NamedTuple):
    """A node, and the pods to evict from it. Candidates sort as tuples, with the best first."""

    budget_violations: int
    top_priority: int
    priority_sum: int
    negated_start: float  # This is of the oldest victim that has the top priority.
    node: str
    victims: list[PodInfo]
    hold: Hold | None  # The preemptor would join this reservation.


NodeOutcome = PreemptionCandidate | tuple[FilterReason, ...]  # The reasons say why there is none.


class PotentialVictims:
    """Holds one node's pods below some priority, for all preemptors that have that priority."""

    def __init__(self, ledger: Ledger, row: int, priority: int, now: float) -> None:
        self._selectors, self._node = ledger.selectors, ledger.nodes.names[row]
        self._on_node, self._priority, self._now = list(ledger.pods_on[row].values()), priority, now
        self.pods = [info for info in self._on_node if info.shape.needs.priority < priority]
        self.pods.sort(key=lambda info: (*self._importance(info), info.pod.key))
        self._ledger, self._gangs_revision = ledger, ledger.gangs.revision
        # Whether evicting one of them would take its whole gang along.
        self.has_whole_gangs = bool(ledger.gangs) and any(map(ledger.gangs.going_with, self.pods))
        self.requests: dict[str, int] = {}  # This is what they take together.
        for info in self.pods:
            for name, amount in info.shape.needs.requests.items():
                self.requests[name] = self.requests.get(name, 0) + amount
        self.requests[PODS] = len(self.pods)
        self._have_started = all(info.pod.started for info in self.pods)
        # No set of victims ranks better than the lowest and youngest pod would alone.
        self.best_case = self.candidate(self.pods[-1:], set(), None) if self.pods else None
        self.last_trial: tuple[object, NodeOutcome] | None = None  # It is kept with its inputs.
        self._covered: list[tuple[PodInfo, Key]] = []
        self._violating: set[PodInfo] = set()
        self._budget_revision = self._coverage_revision = -1

    def is_current(self, on_node: dict[str, PodInfo], priority: int, now: float) -> bool:
        is_timely = self._have_started or now == self._now
        is_timely &= self._gangs_revision == self._ledger.gangs.revision
        return is_timely and priority == self._priority and [*on_node.values()] == self._on_node

    def violating(self) -> set[PodInfo]:
        """Return the pods whose eviction would exceed a budget, if all were evicted in order."""
        selectors = self._selectors
        if self._coverage_revision != selectors.coverage_revision:
            self._coverage_revision = selectors.coverage_revision
            self._covered = [
                (info, budget.key)
                for info in self.pods
                for budget in selectors.budgets(info.shape)
                # kube-scheduler passes over empty selectors, though the eviction API does not.
                if budget.selector.requirements
            ]
        if self._covered and self._budget_revision != selectors.budget_revision:
            self._budget_revision, self._violating = selectors.budget_revision, set()
            taken: dict[Key, int] = {}
            for info, key in self._covered:
                budget = selectors.budget_by_key[key]
                if info.pod.name not in budget.disrupted:
                    taken[key] = count = taken.get(key, 0) + 1
                    if count > budget.allowed:
                        self._violating.add(info)
        return self._violating if self._covered else set()

    def in_reprieve_order(self, violating: set[PodInfo]) -> list[PodInfo]:
        return sorted(self.pods, key=lambda info: info not in violating) if violating else self.pods

    def units_in_reprieve_order(self, violating: set[PodInfo]) -> list[list[PodInfo]]:
        """Group the pods that go together. A gang is spared before a lone pod of its priority."""
        pods = self.in_reprieve_order(violating)
        if not self.has_whole_gangs:
            return [[info] for info in pods]
        units = as_units(self._ledger, pods)
        return sorted(units, key=lambda unit: reprieve_rank(self._ledger, unit, violating))

    def whole_candidate(
        self, victims: list[PodInfo], violating: set[PodInfo], hold: Hold | None
    ) -> PreemptionCandidate:
        """Return a candidate that also counts the victims' gang members on other nodes."""
        if self.has_whole_gangs:
            victims = with_their_gangs(self._ledger, victims, self._priority)
            violating = violating | budget_violators(self._ledger, victims)
        return self.candidate(victims, violating, hold)

    def candidate(
        self, victims: list[PodInfo], violating: set[PodInfo], hold: Hold | None
    ) -> PreemptionCandidate:
        negated_top, start = min(map(self._importance, victims))
        priority_sum = sum([victim.shape.needs.priority + 2**31 for victim in victims])
        violations = len(violating.intersection(victims))
        return PreemptionCandidate(
            violations, -negated_top, priority_sum, -start, self._node, victims, hold
        )

    def _importance(self, info: PodInfo) -> tuple[int, float]:
        """Return a key that sorts the more important pod first."""
        return -info.shape.needs.priority, info.pod.started or self._now


def with_their_gangs(ledger: Ledger, victims: list[PodInfo], priority: int) -> list[PodInfo]:
    """Add the members below this priority of each victim's gang, if that must go as a whole."""
    everyone = dict.fromkeys(victims)
    for gang in filter(None, dict.fromkeys(map(ledger.gangs.going_with, victims))):
        members = (info for info in gang.placed.values() if info.pod.priority < priority)
        everyone |= dict.fromkeys(members)
    return list(everyone)


def as_units(ledger: Ledger, pods: Iterable[PodInfo]) -> list[list[PodInfo]]:
    """Group the pods that can only be evicted together."""
    units: dict[object, list[PodInfo]] = {}
    for info in pods:
        units.setdefault(ledger.gangs.going_with(info) or info, []).append(info)
    return list(units.values())


def reprieve_rank(
    ledger: Ledger, unit: list[PodInfo], violating: set[PodInfo]
) -> tuple[bool, int, bool]:
    """Sort first what a budget protects, then by priority, and then gangs before lone pods."""
    return violating.isdisjoint(unit), -unit[0].pod.priority, not ledger.gangs.going_with(unit[0])


def budget_violators(ledger: Ledger, victims: Iterable[PodInfo]) -> set[PodInfo]:
    """Return the pods whose eviction would exceed a budget, if all were evicted in order."""
    taken, violators = Counter[Key](), set()
    for info in victims:
        for budget in ledger.selectors.budgets(info.shape):
            if budget.selector.requirements and info.pod.name not in budget.disrupted:
                taken[budget.key] += 1
                if taken[budget.key] > budget.allowed:
                    violators.add(info)
    return violators
