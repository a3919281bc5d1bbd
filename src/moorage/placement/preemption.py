"""Choose whom to evict so that a more important pod fits."""

from collections import Counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from moorage.api.meta.objects import Key
from moorage.api.reasons import FilterReason, FilterRule
from moorage.ledger.arrays import as_rows
from moorage.ledger.holds import Hold, PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.framework import Diagnosis
from moorage.placement.select import NodeSelection

# As in kube-scheduler, the search ends at this many nodes once one of them breaks no budget.
_ENOUGH_CANDIDATES = 100
_NO_VICTIMS = FilterReason(FilterRule.NO_VICTIMS)
_NOT_HELPFUL = FilterReason(FilterRule.PREEMPTION_USELESS)


class PreemptionCandidate(NamedTuple):
    """A node, and the pods to evict from it. Candidates sort as tuples, with the best first."""

    budget_violations: int
    top_priority: int
    priority_sum: int
    negated_start: float  # This is of the oldest victim that has the top priority.
    node: str
    victims: list[PodInfo]
    hold: Hold | None  # The preemptor would join this reservation.


_Outcome = PreemptionCandidate | tuple[FilterReason, ...]  # The reasons say why there is none.


class _Trial(NamedTuple):
    """The last outcome on a node, with what must stay the same for it to hold."""

    generation: int
    budget_revision: int
    violating: set[PodInfo]
    outcome: _Outcome


class Preemptor:
    """Finds the node and victims that kube-scheduler's DefaultPreemption would choose."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # Equal pods in a row ask about the same nodes, of which each preemption changes one.
        self._trials: WeakKeyDictionary[NodeSelection, dict[int, _Trial]] = WeakKeyDictionary()

    def could_help(self, selection: NodeSelection) -> bool:
        """Say whether the pod may preempt, and any pod has a lower priority."""
        needs = selection.fit.incoming.shape.needs
        lowest = min(self._ledger.priorities, default=needs.priority)
        return lowest < needs.priority and needs.spec.preemption_policy != "Never"

    def choose(
        self, selection: NodeSelection, diagnosis: Diagnosis, now: float
    ) -> PreemptionCandidate | None:
        best: PreemptionCandidate | None = None
        compared = 0
        is_cached = selection.fit.needs_only_room
        for row in diagnosis.preemptible.tolist():
            if best and not is_cached and self._cannot_beat(best, selection, row, now):
                compared += 1
            elif isinstance(outcome := self._outcome(selection, row, now), PreemptionCandidate):
                compared += 1
                best = min(best, outcome) if best else outcome
            if compared >= _ENOUGH_CANDIDATES and best and not best.budget_violations:
                break
        return best

    def explain(self, selection: NodeSelection, diagnosis: Diagnosis, now: float) -> str:
        """Return the part of a waiting pod's message that says why it does not preempt."""
        if selection.fit.incoming.shape.needs.spec.preemption_policy == "Never":
            return "preemption: not eligible due to preemptionPolicy=Never."
        node_count, preemptible = self._ledger.nodes.count, diagnosis.preemptible.tolist()
        reasons = Counter({_NOT_HELPFUL: node_count - len(preemptible)})
        if self.could_help(selection):
            for row in preemptible:
                outcome = self._outcome(selection, row, now)
                reasons.update(() if isinstance(outcome, PreemptionCandidate) else outcome)
        else:
            reasons[_NO_VICTIMS] = len(preemptible)
        return f"preemption: {Diagnosis(reasons).message(node_count)}"

    def _outcome(self, selection: NodeSelection, row: int, now: float) -> _Outcome:
        trials = self._trials.setdefault(selection, {}) if selection.fit.needs_only_room else {}
        generation = self._ledger.row_generations[row]
        budgets = self._ledger.selectors.budget_revision
        last = trials.get(row)
        if last and last.generation == generation and last.budget_revision == budgets:
            return last.outcome
        evictable = self._evictable(selection, row)
        evictable.sort(key=lambda info: (-info.pod.priority, info.pod.started or now, info.pod.key))
        violating = self._violating(evictable)
        if last and last.generation == generation and last.violating == violating:
            outcome = last.outcome
        else:
            outcome = self._try_node(selection, row, evictable, violating, now)
        trials[row] = _Trial(generation, budgets, violating, outcome)
        return outcome

    def _evictable(self, selection: NodeSelection, row: int) -> list[PodInfo]:
        priority = selection.fit.incoming.shape.needs.priority
        pod_infos = self._ledger.pods_on[row].values()
        return [info for info in pod_infos if info.pod.priority < priority]

    def _cannot_beat(
        self, best: PreemptionCandidate, selection: NodeSelection, row: int, now: float
    ) -> bool:
        """Say whether a node is not worth a trial.

        No set of victims there ranks better than its lowest and youngest pod would alone.
        """
        if not (evictable := self._evictable(selection, row)):
            return False
        least = min(evictable, key=lambda info: (info.pod.priority, -(info.pod.started or now)))
        return best < self._candidate(row, [least], 0, None, now)

    def _try_node(
        self,
        selection: NodeSelection,
        row: int,
        evictable: list[PodInfo],
        violating: set[PodInfo],
        now: float,
    ) -> _Outcome:
        """Remove every pod of lower priority, then put back each that leaves room for the pod."""
        if not evictable:
            return (_NO_VICTIMS,)
        ledger = self._ledger
        victims = []
        with ledger.trial():
            for pod_info in evictable:
                ledger.remove(pod_info)
            if not (placement := selection.placement_on(row)):
                return tuple(selection.fit.diagnose(as_rows([row])).reasons) or (_NOT_HELPFUL,)
            for pod_info in sorted(evictable, key=lambda info: info not in violating):
                ledger.add(pod_info)
                if beside_it := selection.placement_on(row):
                    placement = beside_it
                else:
                    ledger.remove(pod_info)
                    victims.append(pod_info)
        if not victims:
            return (_NO_VICTIMS,)
        violations = len(violating.intersection(victims))
        return self._candidate(row, victims, violations, placement.hold, now)

    def _candidate(
        self, row: int, victims: list[PodInfo], violations: int, hold: Hold | None, now: float
    ) -> PreemptionCandidate:
        top = max(victim.pod.priority for victim in victims)
        priority_sum = sum(victim.pod.priority + 2**31 for victim in victims)
        start = min(victim.pod.started or now for victim in victims if victim.pod.priority == top)
        node = self._ledger.nodes.names[row]
        return PreemptionCandidate(violations, top, priority_sum, -start, node, victims, hold)

    def _violating(self, pod_infos: list[PodInfo]) -> set[PodInfo]:
        """Return the pods whose eviction would exceed a budget, if all were evicted in order."""
        taken: Counter[Key] = Counter()
        violating = set()
        for pod_info in pod_infos:
            for budget in self._ledger.selectors.budgets(pod_info.shape):
                # kube-scheduler passes over empty selectors, though the eviction API does not.
                if budget.selector.requirements and pod_info.pod.name not in budget.disrupted:
                    taken[budget.key] += 1
                    if taken[budget.key] > budget.allowed:
                        violating.add(pod_info)
        return violating
