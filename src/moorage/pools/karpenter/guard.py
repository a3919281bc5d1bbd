"""Keep Karpenter off the nodes that it would misjudge, or that are Moorage's to consolidate.

A guard is `karpenter.sh/do-not-disrupt` with `moorage.dev/guarded` beside it. Karpenter's expiry
and interruptions ignore it. Its drift does not, so most guards are lifted once the claim drifts.
"""

import math
from collections.abc import Callable, Iterable
from itertools import compress
from operator import ne

from moorage.api.actions import Patch
from moorage.api.core.node import AWAITING_PODS_TAINT, taints_without
from moorage.api.karpenter.labels import DO_NOT_DISRUPT, GUARD, GUARDED, POOL
from moorage.api.meta.objects import Object
from moorage.api.meta.selectors import Labels
from moorage.ledger.nominations import Cause
from moorage.pools.devices import has_claims
from moorage.pools.disruption.candidates import DisruptionCandidate
from moorage.pools.disruption.consolidation import Rescheduler
from moorage.pools.karpenter.reserved_room import without_reservations
from moorage.pools.machine import IN_FLIGHT, Machine
from moorage.pools.state import PoolState, Task, TaskQueue

# Karpenter checks a consolidation again after 15 seconds, so a guard that is this late is in time.
_SURVEY_SECONDS = 4
_SURVEYED_PODS_PER_STEP = 300
_SURVEY_STEP_SECONDS = 0.05  # The pause between two steps of one survey.


class NodeGuards:
    """Sets and lifts the guards. `serves` says whether a scheduler's name is one of Moorage's."""

    def __init__(self, state: PoolState, tasks: TaskQueue, serves: Callable[[str], bool]) -> None:
        self._state, self._ledger, self._tasks, self._serves = state, state.ledger, tasks, serves
        self._misjudged: set[str] = set()  # By the names of their machines, at the last survey.
        self._next_survey = -math.inf
        self._to_survey: list[str] = []  # The machines that the present survey has yet to look at.
        self._survey_began: object = None  # The cluster's version at that time.
        # A run looks only at the machines that have changed since the last, or were left unsettled.
        self._seen_revisions = -1, -1
        self._seen_rows: list[int] = []
        self._unsettled: set[str] = set()

    def run(self, now: float) -> None:
        """Guard the nodes that need it, and lift the other guards.

        Beside Karpenter, Moorage's claims are created guarded, and stay so until their pods come.
        A taint that waits for those pods is lifted then too.
        """
        is_current = self._survey(now)
        for machine in self._to_look_at():
            claim, node = machine.claim, machine.node
            is_wanted = self._state.beside_karpenter and self._wants_guard(machine)
            if machine.is_deleted or not (is_wanted or _is_guarded_or_tainted(machine)):
                continue
            if is_new := self._awaits_pods(machine):
                self._unsettled.add(machine.name)
            elif claim:
                self._set(machine, claim, claim.annotations, wanted=False)
            if node and AWAITING_PODS_TAINT in node.taints and not is_new:
                patch = {"spec": {"taints": taints_without(node, AWAITING_PODS_TAINT)}}
                self._tasks.send(Task.DO_NOT_DISRUPT, Patch(node, patch))
                self._unsettled.add(machine.name)
            elif not (is_wanted or is_current):
                self._unsettled.add(machine.name)
            elif node and node.pool_info and (is_wanted or not is_new):
                self._set(machine, node, node.pool_info.annotations, wanted=is_wanted)

    def is_led(self, candidate: DisruptionCandidate) -> bool:
        """Say whether the node is Moorage's to consolidate, and Karpenter has been told so."""
        machine = candidate.machine
        return machine.is_node_guarded and self._may_consolidate(machine) and self._leads(candidate)

    def _to_look_at(self) -> Iterable[Machine]:
        state, ledger = self._state, self._ledger
        names, self._unsettled = self._unsettled, set()
        if not state.beside_karpenter:
            return state.guarded
        before, self._seen_rows = self._seen_rows, ledger.row_generations.copy()
        revisions = state.revision, ledger.gangs.revision
        if self._seen_revisions != revisions or len(before) != len(self._seen_rows):
            self._seen_revisions = revisions
            return state.machines
        changed = compress(ledger.nodes.names, map(ne, before, self._seen_rows))
        names.update(machine.name for machine in map(state.by_node.get, changed) if machine)
        return filter(None, map(state.by_name.get, sorted(names)))

    def _wants_guard(self, machine: Machine) -> bool:
        state, ledger, node = self._state, self._ledger, machine.node
        if machine.name in state.kept or (node and ledger.row_of(node.name) in ledger.holds_on):
            return True
        if self._is_for_a_gang(machine):
            return True
        is_misjudged = machine.name in self._misjudged or self._runs_claims(machine)
        may_matter = is_misjudged or state.mode == "lead" or state.loans.hardware
        if not (may_matter and self._may_consolidate(machine)):
            return False
        candidate = DisruptionCandidate(ledger, machine)
        return not candidate.is_empty and (
            is_misjudged or self._leads(candidate) or self._would_lose_prepaid_quota(candidate)
        )

    def _runs_claims(self, machine: Machine) -> bool:
        """Say whether a pod there has devices, which Karpenter would move it without."""
        if not (self._ledger.devices and machine.claim and machine.node):
            return False
        return any(map(has_claims, DisruptionCandidate(self._ledger, machine).pods))

    def _is_for_a_gang(self, machine: Machine) -> bool:
        """Say whether a gang waits on the node, or would be broken if its pods were moved."""
        if not (
            machine.claim and machine.node and (machine.awaited_by or self._ledger.gangs.by_key)
        ):
            return False
        candidate = DisruptionCandidate(self._ledger, machine)
        waiting = self._ledger.nominations.by_cause[Cause.LAUNCH]
        return candidate.holds_a_gang or any(pod.uid in waiting for pod in candidate.pods)

    def _may_consolidate(self, machine: Machine) -> bool:
        """Say whether Karpenter could consolidate the node, and has no other cause to act on it."""
        claim, pool = machine.claim, self._state.pools.get(machine.pool)
        if not (claim and machine.node and pool and pool.consolidates):
            return False
        return not (claim.is_drifted or machine.is_deleted or machine.is_disrupted_by_karpenter)

    def _leads(self, candidate: DisruptionCandidate) -> bool:
        """Say whether the node runs a pod that names Moorage, and the catalog has its price."""
        state = self._state
        if state.mode != "lead" or state.catalog.price_of(candidate.machine.labels) is None:
            return False
        return any(self._serves(pod.shape.needs.scheduler) for pod in candidate.pods)

    def _would_lose_prepaid_quota(self, candidate: DisruptionCandidate) -> bool:
        """Say whether Karpenter, which knows only list prices, could swap it for a paid node."""
        state, machine = self._state, candidate.machine
        if not state.loans.prepaid_share(machine):
            return False
        if state.loans.lenders_of(machine):
            return True  # Karpenter's replacement would name no lender.
        offerings = state.offerings(())
        elsewhere = ~offerings.having(POOL, machine.pool)
        return any(offerings.suiting((pod.shape for pod in candidate.pods), elsewhere))

    def _survey(self, now: float) -> bool:
        """Look for misjudged nodes, a few in each step. Say whether the findings are current."""
        state, ledger, before = self._state, self._ledger, set(self._misjudged)
        holds_on = ledger.holds_on.items() if state.beside_karpenter else ()
        rows = [
            row
            for row, holds in holds_on
            if any(any(hold.idle().values()) for hold in holds.values())
        ]
        version = ledger.generation, state.revision
        if not rows:
            self._misjudged, self._to_survey = set(), []
        elif not self._to_survey:
            if not self._tasks.has_come(Task.DO_NOT_DISRUPT, self._next_survey, now):
                return False
            self._to_survey = [old.name for old in state.machines if self._may_consolidate(old)]
            self._misjudged.intersection_update(self._to_survey)
            self._survey_began = version
        if rows:
            self._survey_some(rows)
            self._next_survey = now + _SURVEY_SECONDS
        self._unsettled |= before ^ self._misjudged
        if self._to_survey:
            self._tasks.add_at(Task.DO_NOT_DISRUPT, now + _SURVEY_STEP_SECONDS)
        elif rows and self._survey_began != version:
            self._tasks.add_at(Task.DO_NOT_DISRUPT, self._next_survey)
        return not self._to_survey

    def _survey_some(self, reserved_rows: list[int]) -> None:
        """Find the machines whose pods Karpenter would move into reserved room that looks free.

        One whose pods all have room elsewhere in truth is left to Karpenter to remove.
        """
        state, candidates, pods = self._state, [], 0
        while self._to_survey and pods < _SURVEYED_PODS_PER_STEP:
            self._misjudged.discard(name := self._to_survey.pop())
            if (machine := state.by_name.get(name)) and self._may_consolidate(machine):
                candidates.append(DisruptionCandidate(self._ledger, machine))
                pods += len(candidates[-1].reschedulable)
        candidates = [node for node in candidates if not node.holds_a_reservation]
        with without_reservations(state, reserved_rows) as seems_to_fit:
            at_risk = [
                candidate.machine
                for candidate in candidates
                if any(seems_to_fit(pod.shape) for pod in candidate.pods)
            ]
        rescheduler = Rescheduler(state, ())
        self._misjudged.update(old.name for old in at_risk if not rescheduler.delete([old]))

    def _awaits_pods(self, machine: Machine) -> bool:
        """Say whether the node is new, and the pods that it was launched for have yet to come."""
        is_new, ledger = machine.phase in IN_FLIGHT or bool(machine.awaited_by), self._ledger
        if machine.node and _is_guarded_or_tainted(machine):
            for uid, pod_info in ledger.pods_on[ledger.row_of(machine.node.name)].items():
                if not pod_info.pod.node:
                    is_new = True
                    self._tasks.add_when_written(Task.DO_NOT_DISRUPT, uid)
        drains = (old.drain for old in self._state.draining if old.drain)
        return is_new or any(machine.name in drain.replacements for drain in drains)

    def _set(self, machine: Machine, target: Object, annotations: Labels, *, wanted: bool) -> None:
        if annotations.get(DO_NOT_DISRUPT) != "true" if wanted else GUARDED in annotations:
            changes = GUARD if wanted else dict.fromkeys(GUARD)
            patch = Patch(target, {"metadata": {"annotations": changes}})
            self._tasks.send(Task.DO_NOT_DISRUPT, patch)
            self._unsettled.add(machine.name)


def _is_guarded_or_tainted(machine: Machine) -> bool:
    is_tainted = machine.node is not None and AWAITING_PODS_TAINT in machine.node.taints
    return is_tainted or GUARDED in machine.annotations
