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


class Candidate(NamedTuple):
    """Compared as a tuple, the best comes first."""

    budget_violations: int
    top_priority: int
    priority_sum: int
    negated_start: float  # Of the longest-running victim of the top priority.
    node: str
    victims: list[PodInfo]
    hold: Hold | None  # The reservation that the preemptor would join.


Verdict = Candidate | tuple[FilterReason, ...]  # Or why evictions on a node do not help.


class _Trial(NamedTuple):
    generation: int
    budget_revision: int
    violating: set[PodInfo]
    verdict: Verdict


class Preemptor:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # Equal pods in a row ask about the same nodes, of which each preemption changes one.
        self._trials: WeakKeyDictionary[NodeSelection, dict[int, _Trial]] = WeakKeyDictionary()

    def could_help(self, selection: NodeSelection) -> bool:
        needs = selection.fit.incoming.shape.needs
        lowest = min(self._ledger.priorities, default=needs.priority)
        return lowest < needs.priority and needs.spec.preemption_policy != "Never"

    def choose(
        self, selection: NodeSelection, diagnosis: Diagnosis, now: float
    ) -> Candidate | None:
        best: Candidate | None = None
        compared = 0
        is_remembered = selection.fit.needs_only_room
        for row in diagnosis.curable.tolist():
            if best and not is_remembered and self._cannot_beat(best, selection, row, now):
                compared += 1
            elif isinstance(verdict := self._verdict(selection, row, now), Candidate):
                compared += 1
                best = min(best, verdict) if best else verdict
            if compared >= _ENOUGH_CANDIDATES and best and not best.budget_violations:
                break
        return best

    def explain(self, selection: NodeSelection, diagnosis: Diagnosis, now: float) -> str:
        """The end of a waiting pod's message."""
        if selection.fit.incoming.shape.needs.spec.preemption_policy == "Never":
            return "preemption: not eligible due to preemptionPolicy=Never."
        node_count, curable = self._ledger.nodes.count, diagnosis.curable.tolist()
        reasons = Counter({_NOT_HELPFUL: node_count - len(curable)})
        if self.could_help(selection):
            for row in curable:
                verdict = self._verdict(selection, row, now)
                reasons.update(() if isinstance(verdict, Candidate) else verdict)
        else:
            reasons[_NO_VICTIMS] = len(curable)
        return f"preemption: {Diagnosis(reasons).message(node_count)}"

    def _verdict(self, selection: NodeSelection, row: int, now: float) -> Verdict:
        trials = self._trials.setdefault(selection, {}) if selection.fit.needs_only_room else {}
        generation, budgets = (
            self._ledger.row_generations[row],
            self._ledger.selectors.budget_revision,
        )
        last = trials.get(row)
        if last and last.generation == generation and last.budget_revision == budgets:
            return last.verdict
        lesser = self._lesser(selection, row)
        lesser.sort(key=lambda each: (-each.pod.priority, each.pod.started or now, each.pod.key))
        violating = self._violating(lesser)
        if last and last.generation == generation and last.violating == violating:
            verdict = last.verdict
        else:
            verdict = self._try_node(selection, row, lesser, violating, now)
        trials[row] = _Trial(generation, budgets, violating, verdict)
        return verdict

    def _lesser(self, selection: NodeSelection, row: int) -> list[PodInfo]:
        priority = selection.fit.incoming.shape.needs.priority
        occupants = self._ledger.pods_on[row].values()
        return [each for each in occupants if each.pod.priority < priority]

    def _cannot_beat(self, best: Candidate, selection: NodeSelection, row: int, now: float) -> bool:
        """No victims on a node rank better than its least and youngest pod would alone."""
        lesser = self._lesser(selection, row)
        least = min(lesser, key=lambda o: (o.pod.priority, -(o.pod.started or now)), default=None)
        return least is not None and best < self._candidate(row, [least], 0, None, now)

    def _try_node(
        self,
        selection: NodeSelection,
        row: int,
        lesser: list[PodInfo],
        violating: set[PodInfo],
        now: float,
    ) -> Verdict:
        if not lesser:
            return (_NO_VICTIMS,)
        ledger = self._ledger
        victims = []
        with ledger.trial():
            for pod_info in lesser:
                ledger.remove(pod_info)
            if not (placement := selection.placement_on(row)):
                return tuple(selection.fit.diagnose(as_rows([row])).reasons) or (_NOT_HELPFUL,)
            for pod_info in sorted(lesser, key=lambda each: each not in violating):
                ledger.add(pod_info)
                if beside_it := selection.placement_on(row):
                    placement = beside_it
                else:
                    ledger.remove(pod_info)
                    victims.append(pod_info)
        if not victims:
            return (_NO_VICTIMS,)
        return self._candidate(
            row, victims, len(violating.intersection(victims)), placement.hold, now
        )

    def _candidate(
        self, row: int, victims: list[PodInfo], violations: int, hold: Hold | None, now: float
    ) -> Candidate:
        top = max(victim.pod.priority for victim in victims)
        return Candidate(
            budget_violations=violations,
            top_priority=top,
            priority_sum=sum(victim.pod.priority + 2**31 for victim in victims),
            negated_start=-min(v.pod.started or now for v in victims if v.pod.priority == top),
            node=self._ledger.nodes.names[row],
            victims=victims,
            hold=hold,
        )

    def _violating(self, occupants: list[PodInfo]) -> set[PodInfo]:
        """Those that find a budget used up, when each in turn takes one from all of its own."""
        taken: Counter[Key] = Counter()
        violating = set()
        for pod_info in occupants:
            for budget in self._ledger.selectors.budgets(pod_info.shape):
                # kube-scheduler passes over empty selectors, though the eviction API does not.
                if budget.selector.requirements and pod_info.pod.name not in budget.disrupted:
                    taken[budget.key] += 1
                    if taken[budget.key] > budget.allowed:
                        violating.add(pod_info)
        return violating
