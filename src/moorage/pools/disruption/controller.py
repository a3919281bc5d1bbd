"""Choose nodes to drain: the expired, the empty, the drifted, and those that cost too much."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, islice

from moorage.api.actions import Patch
from moorage.api.core.pod import Shape
from moorage.api.karpenter.drift import has_drifted
from moorage.api.karpenter.labels import LAST_POD_EVENT, PACKED_FROM
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.reasons import DRIFTED, EMPTY, EXPIRED, UNDERUTILIZED
from moorage.ledger.nominations import Cause, workload_key
from moorage.pools.disruption.budgets import NodeBudgets
from moorage.pools.disruption.candidates import DisruptionCandidate
from moorage.pools.disruption.consolidation import DisruptionCommand, Rescheduler
from moorage.pools.disruption.drain import Drains
from moorage.pools.machine import Machine
from moorage.pools.nodeclaim.in_flight import in_flight_nodes
from moorage.pools.nodeclaim.lifecycle import NodeClaimLifecycle
from moorage.pools.state import PoolState, Task, TaskQueue

_MOST_AT_ONCE = 100
_MULTI_NODE_SIZES = (8, 16, 32)
_TRIALS_PER_STEP = 200
_MEMORY_SECONDS = 5 * 60


class DisruptionController:
    """Chooses nodes to drain, in sweeps that try every node once and may take several steps."""

    def __init__(
        self,
        state: PoolState,
        tasks: TaskQueue,
        claims: NodeClaimLifecycle,
        drains: Drains,
        is_led: Callable[[DisruptionCandidate], bool],
    ) -> None:
        """Beside Karpenter, it only consolidates, and only the nodes for which `is_led` holds."""
        self._is_led = is_led
        self._state, self._ledger, self._tasks = state, state.ledger, tasks
        self._claims, self._drains, self._policy = claims, drains, state.policy
        self._paused_until = -math.inf
        self._tried: set[str] = set()  # The machines that this sweep has tried.
        self._sweep_began: object = None  # The cluster's version when this sweep began.
        # The (node count, pod count, bill) before each recent consolidation, and when to forget it.
        self._visited: dict[object, float] = {}

    def run(self, waiting: Sequence[Shape], now: float) -> None:
        """Take one step, and queue the task again if there is more to do."""
        if not self._has_come(self._paused_until, now):
            return
        state, ledger = self._state, self._ledger
        version = ledger.generation, ledger.selectors.budget_revision, state.revision
        if not self._tried:
            self._sweep_began = version
        budgets = NodeBudgets(state, now)
        has_more = self._step(Rescheduler(state, waiting), budgets, now)
        self._has_come(budgets.next_change, now)
        if not has_more:
            self._tried.clear()
            self._paused_until = now + self._policy.pause_seconds
        # The nodes that were tried before the cluster changed need another sweep.
        if has_more or self._sweep_began != version:
            self._tasks.add(Task.DISRUPTION)

    def _step(self, rescheduler: Rescheduler, budgets: NodeBudgets, now: float) -> bool:
        state, retires = self._state, self._policy.retires_nodes()
        candidates = [
            DisruptionCandidate(self._ledger, machine)
            for machine in state.machines
            if machine.in_service and self._drains.may_start(Task.DISRUPTION, machine)
        ]
        if state.beside_karpenter:
            candidates = list(filter(self._is_led, candidates))
        elif retires and self._expire(candidates, now):
            return True
        candidates = [node for node in candidates if node.machine.pool in state.pools]
        quiet = [node for node in candidates if retires and self._is_quiet(node, now)]
        if any(map(_moves_pods, state.machines)):
            return False  # The next drain would count on room that those pods need.
        empty = [node.machine for node in quiet if node.is_empty and self._may_drain(node, now)]
        if empty := budgets.within(empty, EMPTY):
            self._drains.start(empty, EMPTY, now)
            return True
        for candidate in () if state.beside_karpenter else candidates:
            if self._is_to_be_replaced(candidate) and self._may_drain(candidate, now):
                allowed = budgets.within([candidate.machine], DRIFTED)
                if allowed and (command := rescheduler.replace_at_any_price(allowed)):
                    return self._execute(command, DRIFTED, now)
        underutilized = [
            candidate
            for candidate in quiet
            if self._pool_of(candidate).consolidates
            if candidate.machine.name not in self._tried
        ]
        underutilized.sort(key=self._price_per_pod, reverse=True)
        return self._consolidate(underutilized, rescheduler, budgets, now)

    def _expire(self, candidates: list[DisruptionCandidate], now: float) -> bool:
        has_any = False
        for candidate in candidates:
            # A node that would expire as it starts is given a second, or a plan would never end.
            end = candidate.claim.created + max(candidate.claim.lifetime, 1)
            if self._has_come(end, now) and not candidate.holds_a_reservation:
                self._drains.start([candidate.machine], EXPIRED, self._policy.drain_start(end, now))
                has_any = True
        return has_any

    def _consolidate(
        self,
        candidates: list[DisruptionCandidate],
        rescheduler: Rescheduler,
        budgets: NodeBudgets,
        now: float,
    ) -> bool:
        """Drain nodes whose pods fit elsewhere for less. Return whether another step is needed.

        Each command makes the bill smaller, unless pods land elsewhere than was planned. That could
        go round in a circle, so on a second visit to a state the new nodes are left alone. They are
        also left while the cluster still grows, since the next pods will need their room. So is a
        workload that a node is being launched for, since that node will change where its pods fit.
        """
        if not candidates:
            return False
        visit = self._ledger.nodes.count, len(self._ledger.pods), self._state.loans.bill()
        self._visited = {seen: until for seen, until in self._visited.items() if now < until}
        growing = self._claims.workloads_in_flight()
        eligible = (
            candidate
            for candidate in candidates
            if budgets.within([candidate.machine], UNDERUTILIZED)
            if candidate.can_reschedule and self._may_drain(candidate, now)
            if not (growing and growing.intersection(map(workload_key, candidate.pods)))
            if not ((growing or visit in self._visited) and self._is_fresh(candidate, now))
        )
        first = list(islice(eligible, _MOST_AT_ONCE))
        machines = budgets.within((candidate.machine for candidate in first), UNDERUTILIZED)
        command, trials = _consolidate_several(machines, rescheduler), 0
        for candidate in chain(first, eligible):
            if command or trials >= _TRIALS_PER_STEP:
                break
            self._tried.add(candidate.machine.name)
            if self._is_fresh(candidate, now):
                command = rescheduler.delete([candidate.machine])
            else:
                command, trials = rescheduler.replace_for_less([candidate.machine]), trials + 1
        if command:
            self._visited[visit] = now + _MEMORY_SECONDS
            return self._execute(command, UNDERUTILIZED, now)
        return trials >= _TRIALS_PER_STEP

    def _execute(self, command: DisruptionCommand, reason: str, now: float) -> bool:
        """Plan the replacements, start the drains, and nominate the pods that will be remade."""
        machines, placements, results, offerings = command
        replacements = {}
        if offerings:
            old = [machine.name for machine in machines]
            replacements = self._claims.plan(results.new_claims, offerings, now, old)
            node_of = in_flight_nodes(replacements)
            placements = placements + [(pod, node_of[pod.uid]) for pod in results.pods]
        self._drains.start(machines, reason, now, replacements)
        nominations = self._ledger.nominations
        nominations.clear(Cause.EXPECTED)
        nominations.expect(((workload_key(pod), node) for pod, node in placements), now)
        return True

    def _is_fresh(self, candidate: DisruptionCandidate, now: float) -> bool:
        return not self._has_come(candidate.fresh_until(self._state.digest), now)

    def _price_per_pod(self, candidate: DisruptionCandidate) -> float:
        return (self._state.loans.price_of(candidate.machine) or 0) / (1 + candidate.pod_count)

    def _pool_of(self, candidate: DisruptionCandidate) -> NodePool:
        return self._state.pools[candidate.machine.pool]

    def _is_to_be_replaced(self, candidate: DisruptionCandidate) -> bool:
        pool = self._pool_of(candidate)
        # If a node came drifted, one that is planned on the same terms would come drifted too.
        has_new_terms = candidate.claim.annotations.get(PACKED_FROM) != self._state.digest
        drifted = has_new_terms and has_drifted(candidate.claim, candidate.machine.labels, pool)
        return pool.launches and self._policy.replaces(candidate.claim, pool, has_drifted=drifted)

    def _is_quiet(self, candidate: DisruptionCandidate, now: float) -> bool:
        """Say whether the pool's `consolidateAfter` has passed since a pod came or went."""
        pool = self._pool_of(candidate)
        if pool.consolidate_after == math.inf or pool.spec.replicas is not None:
            return False
        if not pool.consolidate_after:
            return True
        since, record = candidate.last_pod_event(now)
        if candidate.claim.annotations.get(LAST_POD_EVENT) != record:
            patch = {"metadata": {"annotations": {LAST_POD_EVENT: record}}}
            self._tasks.send(Task.DISRUPTION, Patch(candidate.claim, patch))
        return self._has_come(since + pool.consolidate_after, now)

    def _may_drain(self, candidate: DisruptionCandidate, now: float) -> bool:
        is_unprotected = self._drains.is_unprotected(Task.DISRUPTION, candidate, now)
        return is_unprotected and candidate.budgets_allow_each_pod()

    def _has_come(self, time: float, now: float) -> bool:
        return self._tasks.has_come(Task.DISRUPTION, time, now)


def _moves_pods(machine: Machine) -> bool:
    """Say whether Moorage or Karpenter has planned other nodes for the machine's pods."""
    if machine.drain:
        return machine.drain.reason in (DRIFTED, UNDERUTILIZED)
    return machine.is_disrupted_by_karpenter and not machine.is_deleted


def _consolidate_several(
    machines: list[Machine], rescheduler: Rescheduler
) -> DisruptionCommand | None:
    """Find the longest prefix of the machines, at least two, that can be consolidated together."""
    best, least, most = None, 2, len(machines)
    while least <= most:
        count = min((least + most) // 2, 2 * least)
        if command := rescheduler.replace_for_less(machines[:count]):
            best, least = command, count + 1
        else:
            most = count - 1
    # The search can miss a saving: one large node may be cheaper only than many small ones.
    counts = sorted({min(size, len(machines)) for size in _MULTI_NODE_SIZES} - {0, 1, 2})
    longer = (rescheduler.replace_for_less(machines[:count]) for count in counts)
    return best or next(filter(None, longer), None)
