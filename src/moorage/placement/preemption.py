"""Choose whom to evict so that a more important pod fits."""

from collections import Counter
from collections.abc import Container

from moorage.api.meta.quantity import PODS
from moorage.api.reasons import FilterReason, FilterRule
from moorage.ledger.arrays import Rows, as_rows
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.framework import Diagnosis
from moorage.placement.select import NodeSelection
from moorage.placement.victims import NodeOutcome, PotentialVictims, PreemptionCandidate

# As in kube-scheduler, the search ends at this many nodes once one of them breaks no budget.
_ENOUGH_CANDIDATES = 100
# A trial in the ledger takes about this many times as long as one that only adds up requests.
_LEDGER_TRIAL_WORK = 20
# One step of the scheduler stops trying pods, or explaining why they wait, after this much work.
WORK_PER_STEP = 5000
_NO_VICTIMS = FilterReason(FilterRule.NO_VICTIMS)
_NOT_HELPFUL = FilterReason(FilterRule.PREEMPTION_USELESS)


class Preemptor:
    """Finds the node and victims that kube-scheduler's DefaultPreemption would choose."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._potential: dict[int, PotentialVictims] = {}  # By row.
        self.work = 0  # This counts the nodes tried so far, so that a caller can bound its step.

    def could_help(self, selection: NodeSelection) -> bool:
        """Say whether the pod may preempt, and any pod has a lower priority."""
        needs = selection.fit.incoming.shape.needs
        lowest = min(self._ledger.priorities, default=needs.priority)
        return lowest < needs.priority and needs.spec.preemption_policy != "Never"

    def choose(
        self, selection: NodeSelection, diagnosis: Diagnosis, now: float
    ) -> PreemptionCandidate | None:
        search = _VictimSearch(selection, diagnosis.preemptible, self._potential, now)
        best: PreemptionCandidate | None = None
        compared, may_skip = 0, not selection.fit.needs_only_room
        for row in diagnosis.preemptible.tolist():
            potential = search.potential_victims(row)
            if best and may_skip and potential.best_case and best < potential.best_case:
                compared += 1
            elif isinstance(outcome := search.outcome(row, potential), PreemptionCandidate):
                compared += 1
                best = min(best, outcome) if best else outcome
            if compared >= _ENOUGH_CANDIDATES and best and not best.budget_violations:
                break
        self.work += search.work
        return best

    def explain(self, selection: NodeSelection, diagnosis: Diagnosis, now: float) -> str:
        """Return the part of a waiting pod's message that says why it does not preempt."""
        if selection.fit.incoming.shape.needs.spec.preemption_policy == "Never":
            return "preemption: not eligible due to preemptionPolicy=Never."
        node_count, preemptible = self._ledger.nodes.count, diagnosis.preemptible
        reasons = Counter({_NOT_HELPFUL: node_count - len(preemptible)})
        if self.could_help(selection):
            search = _VictimSearch(selection, preemptible, self._potential, now)
            outcomes = (
                search.outcome(row, search.potential_victims(row)) for row in preemptible.data
            )
            refusals = (found for found in outcomes if not isinstance(found, PreemptionCandidate))
            reasons.update(reason for refusal in refusals for reason in refusal)
            self.work += search.work
        else:
            reasons[_NO_VICTIMS] = len(preemptible)
        return f"preemption: {Diagnosis(reasons).message(node_count)}"


class _VictimSearch:
    """Finds one pod's victims on some nodes, while the ledger does not change.

    On most nodes an eviction changes nothing for the pod but the free room, so requests are only
    added up. On the others, the pods are really taken out of the ledger and put back.
    """

    def __init__(
        self, selection: NodeSelection, rows: Rows, known: dict[int, PotentialVictims], now: float
    ) -> None:
        fit = selection.fit
        self._selection, self._ledger = selection, selection.ledger
        self._known, self._now = known, now
        gang = self._ledger.gangs.of(fit.incoming.shape)  # Its members never evict each other.
        self._priority = gang.priority if gang else fit.incoming.shape.needs.priority
        self._needing_ledger = self._rows_needing_ledger()
        refused = () if fit.needs_only_room else fit.diagnose(rows, given_room=True).refused
        self._refusals: dict[int, NodeOutcome] = {}
        for check, refused_rows in refused:
            self._refusals |= dict.fromkeys(refused_rows.tolist(), (FilterReason(check.rule),))
        self.work = 0

    def potential_victims(self, row: int) -> PotentialVictims:
        self.work += 1
        known = self._known.get(row)
        if not (known and known.is_current(self._ledger.pods_on[row], self._priority, self._now)):
            known = self._known[row] = PotentialVictims(
                self._ledger, row, self._priority, self._now
            )
            self.work += 2
        return known

    def outcome(self, row: int, potential: PotentialVictims) -> NodeOutcome:
        if not potential.pods:
            return (_NO_VICTIMS,)
        needs_ledger = row in self._needing_ledger or potential.has_whole_gangs
        if row in self._refusals and not needs_ledger:
            return self._shortages(self._spare_without(row, potential)) or self._refusals[row]
        violating = potential.violating()
        try_node = self._try_in_ledger if needs_ledger else self._try_by_requests
        if potential.has_whole_gangs or (needs_ledger and not self._selection.fit.needs_only_room):
            return try_node(row, potential, violating)  # Pods on other nodes may count too.
        # Equal pods in a row ask about the same nodes, of which each preemption changes one.
        inputs = self._selection, self._ledger.row_generations[row], violating
        if not (potential.last_trial and potential.last_trial[0] == inputs):
            potential.last_trial = inputs, try_node(row, potential, violating)
        return potential.last_trial[1]

    def _rows_needing_ledger(self) -> Container[int]:
        """Return the nodes on which an eviction may change more for the pod than the free room."""
        ledger, fit = self._ledger, self._selection.fit
        counted = fit.counted_pods()
        if counted is None or fit.incoming.shape.reservation_options.affinity:
            return range(len(ledger.pods_on))
        evictable = (pods for pods in counted if pods.shape.needs.priority < self._priority)
        return set(ledger.holds_on).union(*(pods.rows for pods in evictable))

    def _try_by_requests(
        self, row: int, potential: PotentialVictims, violating: set[PodInfo]
    ) -> NodeOutcome:
        spare = self._spare_without(row, potential)
        if shortages := self._shortages(spare):
            return shortages
        slots, victims = spare.pop(PODS), []
        for pod_info in potential.in_reprieve_order(violating):
            requests = pod_info.shape.needs.requests
            left = {name: amount - requests.get(name, 0) for name, amount in spare.items()}
            if slots and min(left.values(), default=0) >= 0:
                spare, slots = left, slots - 1
            else:
                victims.append(pod_info)
        return potential.candidate(victims, violating, None) if victims else (_NO_VICTIMS,)

    def _spare_without(self, row: int, potential: PotentialVictims) -> dict[str, int]:
        """Return what the node would have left with the pod on it and these pods gone."""
        spare = self._selection.fit.demand.spare_on(row)
        return {name: amount + potential.requests.get(name, 0) for name, amount in spare.items()}

    @staticmethod
    def _shortages(spare: dict[str, int]) -> tuple[FilterReason, ...]:
        rule = FilterRule.RESOURCES
        return tuple([FilterReason(rule, name) for name, amount in spare.items() if amount < 0])

    def _try_in_ledger(
        self, row: int, potential: PotentialVictims, violating: set[PodInfo]
    ) -> NodeOutcome:
        """Remove every pod of lower priority, then put back each that leaves room for the pod."""
        ledger, selection = self._ledger, self._selection
        self.work += _LEDGER_TRIAL_WORK
        units, victims = potential.units_in_reprieve_order(violating), []
        with ledger.trial():
            for pod_info in potential.pods:
                ledger.remove(pod_info)
            if not (placement := selection.placement_on(row)):
                return tuple(selection.fit.diagnose(as_rows([row])).reasons) or (_NOT_HELPFUL,)
            for unit in units:
                for pod_info in unit:
                    ledger.add(pod_info)
                if beside_it := selection.placement_on(row):
                    placement = beside_it
                else:
                    for pod_info in unit:
                        ledger.remove(pod_info)
                    victims += unit
        if not victims:
            return (_NO_VICTIMS,)
        return potential.whole_candidate(victims, violating, placement.hold)
