"""Choose nodes to give up: the expired, the empty, the drifted, and those that cost too much."""

import math
from itertools import chain, islice

from moorage.api.actions import Patch
from moorage.api.karpenter.labels import LAST_POD_EVENT
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.pool_policy import PoolPolicy
from moorage.ledger.writes import Writes
from moorage.placement.select import NodeSelections
from moorage.pools.disruption import candidates
from moorage.pools.disruption.budgets import NodeBudgets
from moorage.pools.disruption.candidates import DisruptionCandidate, in_service
from moorage.pools.disruption.consolidation import Relocation, Relocator
from moorage.pools.disruption.drain import DRIFTED, EMPTY, UNDERUTILIZED, Drains
from moorage.pools.nodeclaim.lifecycle import NodeClaimLifecycle, expected_name
from moorage.pools.nodeclaim.template import seat_key
from moorage.pools.state import EXPIRED, Machine
from moorage.pools.store import Store
from moorage.pools.usher import Usher

_MOST_AT_ONCE = 100
_MERGER_SIZES = (8, 16, 32)
_TRIALS_PER_PASS = 200
_MEMORY_SECONDS = 5 * 60


class DisruptionController:
    def __init__(
        self,
        store: Store,
        selections: NodeSelections,
        writes: Writes,
        launches: NodeClaimLifecycle,
        drains: Drains,
        usher: Usher,
        policy: PoolPolicy,
    ) -> None:
        self._store, self._inventory, self._writes = store, store.inventory, writes
        self._launches, self._drains, self._usher, self._policy = launches, drains, usher, policy
        self._relocator = Relocator(store, selections, usher.waiting)
        self.next_wake = math.inf
        self._seen: object = None
        self._rests_until = -math.inf
        # A sweep tries each node once. Another follows if anything changed meanwhile.
        self._tried: set[str] = set()
        self._sweep_began: object = None
        self._saw_writes = False
        self._left_at: dict[object, float] = {}  # When consolidation moved on from each state.

    def run(self, now: float) -> bool:
        """Whether another pass has more to do."""
        ledger = self._store.ledger
        state = ledger.generation, ledger.selectors.budget_revision, self._inventory.revision
        # A node is passed over while writes to it or its pods are in flight.
        have_writes_landed = self._saw_writes and not len(self._writes)
        if state == self._seen and now < self.next_wake and not have_writes_landed:
            return False
        if now < self._rests_until:
            self.next_wake = self._rests_until
            return False
        if not self._tried:
            self._sweep_began, self.next_wake, self._saw_writes = state, math.inf, False
        self._saw_writes |= bool(len(self._writes))
        budgets = NodeBudgets(self._inventory, now, instant=self._policy.instant)
        has_more = self._act(budgets, now)
        self._wake_at(budgets.next_change, now)
        if has_more:
            self._seen = None
            return True
        self._tried.clear()
        self._seen, self._rests_until = self._sweep_began, now + self._policy.pause_seconds
        return self._seen != state

    def _act(self, budgets: NodeBudgets, now: float) -> bool:
        machines = [
            m for m in self._inventory.machines if in_service(m) and self._drains.may_start(m)
        ]
        everyone = [DisruptionCandidate(self._store.ledger, machine) for machine in machines]
        pools, policy = self._inventory.pools, self._policy
        if not policy.keep_nodes and self._expire(everyone, now):
            return True
        with_pools = [(t, pools[t.machine.pool]) for t in everyone if t.machine.pool in pools]
        quiet = [
            (t, pool)
            for t, pool in with_pools
            if not policy.keep_nodes and self._is_quiet(t, pool, now)
        ]
        # The pods of one drain are not yet on the nodes that the next would count on.
        if any(each.draining in (DRIFTED, UNDERUTILIZED) for each in self._drains.under_way):
            return False
        empty = [t.machine for t, _ in quiet if t.are_all_fixed and self._may_go(t, now)]
        if empty := budgets.within(empty, EMPTY):
            self._drains.start(empty, EMPTY, now)
            return True
        drifted = [
            t.machine for t, p in with_pools if self._has_drifted(t, p) and self._may_go(t, now)
        ]
        for machine in drifted:
            if budgets.within([machine], DRIFTED) and (
                plan := self._relocator.at_any_price([machine])
            ):
                return self._carry_out(plan, DRIFTED, now)
        candidates = [
            candidate
            for candidate, pool in quiet
            if pool.spec.disruption.consolidation_policy != "WhenEmpty"
            if candidate.machine.name not in self._tried
        ]
        return self._consolidate(sorted(candidates, key=self._promise, reverse=True), budgets, now)

    def _expire(self, everyone: list[DisruptionCandidate], now: float) -> bool:
        has_any = False
        for candidate in everyone:
            claim = candidate.machine.claim
            assert claim
            # One that would expire as it starts is given a second, or a plan would never end.
            end = claim.created + max(claim.lifetime, 1)
            if self._wake_at(end, now) and not candidate.hold_a_reservation:
                # A plan leaps over the time in which the grace period would have run.
                self._drains.start(
                    [candidate.machine], EXPIRED, end if self._policy.instant else now
                )
                has_any = True
        return has_any

    def _consolidate(
        self, candidates: list[DisruptionCandidate], budgets: NodeBudgets, now: float
    ) -> bool:
        """Each step makes the bill smaller, unless pods land elsewhere than was planned.

        That could go round in a circle. So on a second visit to a state, new nodes are left alone.
        """
        if not candidates:
            return False
        ledger = self._store.ledger
        state = ledger.nodes.count, len(ledger.pods), self._store.loans.bill()
        self._left_at = {k: t for k, t in self._left_at.items() if now < t + _MEMORY_SECONDS}
        willing = (
            candidate
            for candidate in candidates
            if budgets.within([candidate.machine], UNDERUTILIZED) and self._may_move(candidate, now)
            if not (state in self._left_at and self._is_fresh(candidate, now))
        )
        first = list(islice(willing, _MOST_AT_ONCE))
        plan = self._longest_run(budgets.within((t.machine for t in first), UNDERUTILIZED))
        relocator, trials = self._relocator, 0
        for candidate in chain(first, willing):
            if plan or trials >= _TRIALS_PER_PASS:
                break
            self._tried.add(candidate.machine.name)
            if self._is_fresh(candidate, now):
                plan = relocator.for_nothing([candidate.machine])
            else:
                plan, trials = relocator.for_less([candidate.machine]), trials + 1
        if plan:
            self._left_at[state] = now
            return self._carry_out(plan, UNDERUTILIZED, now)
        return trials >= _TRIALS_PER_PASS

    def _longest_run(self, machines: list[Machine]) -> Relocation | None:
        """Of two or more, from the first."""
        best, least, most = None, 2, len(machines)
        while least <= most:
            count = min((least + most) // 2, 2 * least)
            if plan := self._relocator.for_less(machines[:count]):
                best, least = plan, count + 1
            else:
                most = count - 1
        # A few small nodes may cost less than a large one, and yet some more of them cost more.
        counts = sorted({min(each, len(machines)) for each in _MERGER_SIZES} - {0, 1, 2})
        longer = (self._relocator.for_less(machines[:count]) for count in counts)
        return best or next(filter(None, longer), None)

    def _carry_out(self, plan: Relocation, reason: str, now: float) -> bool:
        named = self._launches.name(plan.order, plan.offerings) if plan.offerings else {}
        self._drains.start(plan.machines, reason, now, named)
        seats = list(plan.seats)
        if plan.offerings:
            self._launches.buy(named, plan.offerings, now)
            nodes = {pod.uid: expected_name(name) for name in named for pod in named[name].pods}
            seats += [(pod, nodes[pod.uid]) for pod in plan.order.pods]
        self._usher.save_seats(((seat_key(pod), node) for pod, node in seats), afresh=True)
        return True

    def _may_move(self, candidate: DisruptionCandidate, now: float) -> bool:
        """A pod with no controller would be lost."""
        controllers = [each.shape.controller for each in candidate.movable]
        return bool(controllers) and all(controllers) and self._may_go(candidate, now)

    def _is_fresh(self, candidate: DisruptionCandidate, now: float) -> bool:
        claim = candidate.machine.claim
        assert claim
        return not self._wake_at(
            candidates.trusted_until(claim, candidate, self._inventory.digest), now
        )

    def _promise(self, candidate: DisruptionCandidate) -> float:
        return (self._store.loans.price_of(candidate.machine) or 0) / (1 + candidate.count)

    def _has_drifted(self, candidate: DisruptionCandidate, pool: NodePool) -> bool:
        machine, drifting = candidate.machine, self._policy.drifting_pools
        if not (machine.claim and pool.launches):
            return False
        if (drifted := self._policy.drifted_claims) is not None:
            return machine.claim.uid in drifted
        if drifting is not None and pool.name not in drifting:
            return False
        return candidates.has_drifted(machine.claim, machine.labels, pool)

    def _is_quiet(self, candidate: DisruptionCandidate, pool: NodePool, now: float) -> bool:
        claim = candidate.machine.claim
        if not claim or pool.consolidate_after == math.inf or pool.spec.replicas is not None:
            return False
        if not pool.consolidate_after:
            return True
        since, record = candidates.quiet_since(claim, candidate, now)
        if claim.annotations.get(LAST_POD_EVENT) != record and self._writes.can_write(claim.uid):
            self._writes.send(Patch(claim, {"metadata": {"annotations": {LAST_POD_EVENT: record}}}))
        return self._wake_at(since + pool.consolidate_after, now)

    def _may_go(self, candidate: DisruptionCandidate, now: float) -> bool:
        return self._wake_at(candidate.protected_until(now), now) and candidate.may_all_go(now)

    def _wake_at(self, time: float, now: float) -> bool:
        """Whether that time has come."""
        if time > now:
            self.next_wake = min(self.next_wake, time)
        return time <= now
