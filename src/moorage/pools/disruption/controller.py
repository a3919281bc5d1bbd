"""Choose nodes to drain: the expired, the empty, the drifted, and those that cost too much."""

import math
from collections.abc import Callable, Sequence

from moorage.api.actions import Notice, Patch
from moorage.api.core.pod import Shape
from moorage.api.karpenter.drift import has_drifted
from moorage.api.karpenter.labels import LAST_POD_EVENT, PACKED_FROM
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.reasons import DRIFTED, EMPTY, EXPIRED, UNDERUTILIZED
from moorage.ledger.nominations import Cause, workload_key
from moorage.pools.disruption.budgets import NodeBudgets
from moorage.pools.disruption.candidates import DisruptionCandidate
from moorage.pools.disruption.consolidation import DisruptionCommand, Rescheduler
from moorage.pools.disruption.consolidator import Consolidator, announcement, cluster_version
from moorage.pools.disruption.drain import Drains
from moorage.pools.machine import Machine
from moorage.pools.nodeclaim.in_flight import in_flight_nodes
from moorage.pools.nodeclaim.lifecycle import NodeClaimLifecycle
from moorage.pools.state import PoolState, Task, TaskQueue


class DisruptionController:
    """Chooses nodes to drain, one command in each step."""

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
        self._consolidator = Consolidator(state, tasks, drains)
        # The drifted machines that this run of steps found no replacement for, each with the
        # cluster's version at that time.
        self._not_replaced: dict[str, object] = {}

    def run(self, waiting: Sequence[Shape], now: float) -> None:
        """Take one step, and queue the task again if there is more to do."""
        if not self._has_come(self._paused_until, now):
            return
        budgets = NodeBudgets(self._state, now)
        if self._step(waiting, budgets, now):
            self._tasks.add(Task.DISRUPTION)
        else:
            self._paused_until = now + self._policy.pause_seconds
            if set(self._not_replaced.values()) - {cluster_version(self._state)}:
                self._tasks.add(Task.DISRUPTION)
            self._not_replaced = {}
        self._has_come(budgets.next_change, now)

    def _step(self, waiting: Sequence[Shape], budgets: NodeBudgets, now: float) -> bool:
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
        if not state.beside_karpenter and self._replace_drifted(candidates, waiting, budgets, now):
            return True
        nodes = [node for node in quiet if self._pool_of(node).consolidates]
        growing = self._claims.workloads_in_flight()
        if command := self._consolidator.step(nodes, budgets, waiting, growing, now):
            note = announcement(state, command)
            for pool in dict.fromkeys(machine.pool for machine in command.machines):
                notice = Notice(state.pools[pool], "Consolidating", note, is_warning=False)
                self._tasks.writes.notify(notice)
            return self._execute(command, UNDERUTILIZED, now)
        return self._consolidator.has_more

    def _replace_drifted(
        self,
        candidates: list[DisruptionCandidate],
        waiting: Sequence[Shape],
        budgets: NodeBudgets,
        now: float,
    ) -> bool:
        """Replace one drifted node. Return True if a drain began, or some are left to be tried."""
        rescheduler = Rescheduler(self._state, waiting)
        for candidate in candidates:
            machine = candidate.machine
            if machine.name in self._not_replaced or not self._is_to_be_replaced(candidate):
                continue
            if self._may_drain(candidate, now) and budgets.within([machine], DRIFTED):
                if rescheduler.work >= self._policy.pods_per_repack:
                    return True
                if command := rescheduler.replace_at_any_price([machine]):
                    return self._execute(command, DRIFTED, now)
                self._not_replaced[machine.name] = cluster_version(self._state)
        return False

    def _expire(self, candidates: list[DisruptionCandidate], now: float) -> bool:
        has_any = False
        for candidate in candidates:
            # A node that would expire as it starts is given a second, or a plan would never end.
            end = candidate.claim.created + max(candidate.claim.lifetime, 1)
            if self._has_come(end, now) and not candidate.holds_a_reservation:
                self._drains.start([candidate.machine], EXPIRED, self._policy.drain_start(end, now))
                has_any = True
        return has_any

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
