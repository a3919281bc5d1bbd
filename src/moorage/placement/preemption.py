"""Choose whom to evict so that a more important pod fits."""

from collections import Counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from moorage.api.meta.objects import Key
from moorage.ledger.arrays import as_rows
from moorage.ledger.holds import Hold, Occupant
from moorage.ledger.ledger import Ledger
from moorage.placement.framework import Diagnosis
from moorage.placement.select import Search

# As in kube-scheduler, the search ends at this many nodes once one of them breaks no budget.
_ENOUGH_CANDIDATES = 100
_NO_VICTIMS = "No preemption victims found for incoming pod"
_NOT_HELPFUL = "Preemption is not helpful for scheduling"


class Candidate(NamedTuple):
    """Compared as a tuple, the best comes first."""

    budget_violations: int
    top_priority: int
    priority_sum: int
    negated_start: float  # Of the longest-running victim of the top priority.
    node: str
    victims: list[Occupant]
    hold: Hold | None  # The reservation that the preemptor would join.


Verdict = Candidate | tuple[str, ...]  # Or the reasons why evictions on a node do not help.


class _Trial(NamedTuple):
    stamp: int
    budget_revision: int
    violating: set[Occupant]
    verdict: Verdict


class Preemptor:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # Equal pods in a row ask about the same nodes, of which each preemption changes one.
        self._trials: WeakKeyDictionary[Search, dict[int, _Trial]] = WeakKeyDictionary()

    def could_help(self, search: Search) -> bool:
        needs = search.fit.newcomer.shape.needs
        lowest = min(self._ledger.priorities, default=needs.priority)
        return lowest < needs.priority and needs.spec.preemption_policy != "Never"

    def choose(self, search: Search, diagnosis: Diagnosis, now: float) -> Candidate | None:
        best: Candidate | None = None
        compared = 0
        is_remembered = search.fit.needs_only_room
        for row in diagnosis.curable.tolist():
            if best and not is_remembered and self._cannot_beat(best, search, row, now):
                compared += 1
            elif isinstance(verdict := self._verdict(search, row, now), Candidate):
                compared += 1
                best = min(best, verdict) if best else verdict
            if compared >= _ENOUGH_CANDIDATES and best and not best.budget_violations:
                break
        return best

    def explain(self, search: Search, diagnosis: Diagnosis, now: float) -> str:
        """The end of a waiting pod's message."""
        if search.fit.newcomer.shape.needs.spec.preemption_policy == "Never":
            return "preemption: not eligible due to preemptionPolicy=Never."
        node_count, curable = self._ledger.nodes.count, diagnosis.curable.tolist()
        reasons = Counter({_NOT_HELPFUL: node_count - len(curable)})
        if self.could_help(search):
            for row in curable:
                verdict = self._verdict(search, row, now)
                reasons.update(() if isinstance(verdict, Candidate) else verdict)
        else:
            reasons[_NO_VICTIMS] = len(curable)
        return f"preemption: {Diagnosis(reasons).message(node_count)}"

    def _verdict(self, search: Search, row: int, now: float) -> Verdict:
        trials = self._trials.setdefault(search, {}) if search.fit.needs_only_room else {}
        stamp, budgets = self._ledger.row_stamps[row], self._ledger.groups.budget_revision
        last = trials.get(row)
        if last and last.stamp == stamp and last.budget_revision == budgets:
            return last.verdict
        lesser = self._lesser(search, row)
        lesser.sort(key=lambda each: (-each.pod.priority, each.pod.started or now, each.pod.key))
        violating = self._violating(lesser)
        if last and last.stamp == stamp and last.violating == violating:
            verdict = last.verdict
        else:
            verdict = self._try_node(search, row, lesser, violating, now)
        trials[row] = _Trial(stamp, budgets, violating, verdict)
        return verdict

    def _lesser(self, search: Search, row: int) -> list[Occupant]:
        priority = search.fit.newcomer.shape.needs.priority
        occupants = self._ledger.occupants_on[row].values()
        return [each for each in occupants if each.pod.priority < priority]

    def _cannot_beat(self, best: Candidate, search: Search, row: int, now: float) -> bool:
        """No victims on a node rank better than its least and youngest pod would alone."""
        lesser = self._lesser(search, row)
        least = min(lesser, key=lambda o: (o.pod.priority, -(o.pod.started or now)), default=None)
        return least is not None and best < self._candidate(row, [least], 0, None, now)

    def _try_node(
        self, search: Search, row: int, lesser: list[Occupant], violating: set[Occupant], now: float
    ) -> Verdict:
        if not lesser:
            return (_NO_VICTIMS,)
        ledger = self._ledger
        victims = []
        with ledger.trial():
            for occupant in lesser:
                ledger.remove(occupant)
            if not (spot := search.spot_on(row)):
                return tuple(search.fit.diagnose(as_rows([row])).reasons) or (_NOT_HELPFUL,)
            for occupant in sorted(lesser, key=lambda each: each not in violating):
                ledger.add(occupant)
                if beside_it := search.spot_on(row):
                    spot = beside_it
                else:
                    ledger.remove(occupant)
                    victims.append(occupant)
        if not victims:
            return (_NO_VICTIMS,)
        return self._candidate(row, victims, len(violating.intersection(victims)), spot.hold, now)

    def _candidate(
        self, row: int, victims: list[Occupant], violations: int, hold: Hold | None, now: float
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

    def _violating(self, occupants: list[Occupant]) -> set[Occupant]:
        """Those that find a budget used up, when each in turn takes one from all of its own."""
        taken: Counter[Key] = Counter()
        violating = set()
        for occupant in occupants:
            for budget in self._ledger.groups.budgets(occupant.shape):
                # kube-scheduler passes over empty selectors, though the eviction API does not.
                if budget.selector.requirements and occupant.pod.name not in budget.disrupted:
                    taken[budget.key] += 1
                    if taken[budget.key] > budget.allowed:
                        violating.add(occupant)
        return violating
