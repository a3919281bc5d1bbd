"""Take a snapshot of each cohort, reconcile it, and send the writes that come of that."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from moorage.api.actions import Action, Delete, Notice, Patch
from moorage.api.core.pod import Shape
from moorage.api.karpenter.labels import QUOTA
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.quantity import Quantities, Resources, format_amount, parse_resources
from moorage.api.reasons import RECLAIMED
from moorage.pools.cohort.called_off import CalledOffReplacements
from moorage.pools.cohort.loans import CohortQuotas
from moorage.pools.cohort.reconcile import (
    OVERDRAFT_SECONDS,
    RACE_SECONDS,
    CohortPlan,
    CohortSnapshot,
    PoolLimits,
    reconcile,
)
from moorage.pools.cohort.replacements import Replacements
from moorage.pools.disruption.candidates import DisruptionCandidate, PdbLimits
from moorage.pools.disruption.drain import Drains
from moorage.pools.gangs.disruption import with_gang_mates
from moorage.pools.machine import Machine, Phase, in_phase
from moorage.pools.nodeclaim.deletion import delete_claim
from moorage.pools.nodeclaim.lifecycle import NodeClaimLifecycle, Trigger
from moorage.pools.state import PoolState, Task, TaskQueue

_OVERDRAWN = "more is in use than the quotas allow, and this is the newest claim that can go"


class CohortController:
    def __init__(
        self, state: PoolState, tasks: TaskQueue, claims: NodeClaimLifecycle, drains: Drains
    ) -> None:
        self._state, self._tasks, self._claims, self._drains = state, tasks, claims, drains
        self._replacements = Replacements(state, tasks, drains)
        self._called_off = CalledOffReplacements(state)
        # The uids of the claims that were seen within their cohort's quota, and so won no race.
        self._seen_to_fit: set[str] = set()
        self._overdrawn_since: dict[str, float] = {}  # By the name of a cohort's first pool.
        self.reclaimable: set[str] = set()  # Reclaimed machines whose pools' limits are lowered.

    @property
    def has_reclaim_to_debit(self) -> bool:
        """Whether a pool whose node is reclaimed may still have room in its limit for another."""
        reclaimed = in_phase(self._state.draining, Phase.RECLAIMING)
        return any(machine.name not in self.reclaimable for machine in reclaimed)

    def follow_pods(self, now: float) -> None:
        """Note that pods have changed, which matters only to an overdraft or a replacement."""
        if self._overdrawn_since or self._replacements.is_due(now):
            self._tasks.add(Task.COHORTS)

    def run(self, waiting: Callable[[], Sequence[Shape]], now: float) -> None:
        reclaimable, overdrawn_since = set(), {}
        beside_karpenter = self._state.beside_karpenter
        replacements = self._replacements.needing_loans(waiting, now) if beside_karpenter else []
        self._seen_to_fit &= {
            machine.claim.uid
            for machine in self._state.machines
            if machine.claim and not machine.is_replacement
        }
        self._called_off.follow()
        debited: list[Machine] = []
        for snapshot in self._snapshots(replacements, now):
            plan = reconcile(snapshot)
            debited += plan.create
            self._carry_out(snapshot, plan, now)
            if plan.is_debited:
                reclaimable |= {old.name for old in in_phase(snapshot.machines, Phase.RECLAIMING)}
            if plan.is_overdrawn:
                since = overdrawn_since[_key(snapshot)] = min(snapshot.overdrawn_since, now)
                self._tasks.has_come(Task.COHORTS, since + OVERDRAFT_SECONDS, now)
            elif not snapshot.deleting:  # A deletion may yet fail, and then the race still counts.
                self._called_off.forget(snapshot.machines)
                self._seen_to_fit.update(
                    machine.claim.uid
                    for machine in in_phase(snapshot.machines, Phase.LAUNCHED, Phase.READY)
                    if machine.claim and not machine.is_replacement
                )
        self._claims.create(debited, now)  # A gang's claims may be in several cohorts.
        if reclaimable - self.reclaimable:
            self._tasks.add(Task.DRAINS)
        self.reclaimable, self._overdrawn_since = reclaimable, overdrawn_since

    def _snapshots(self, replacements: list[Machine], now: float) -> list[CohortSnapshot]:
        state = self._state
        claimed = [machine for machine in state.machines if machine.phase is not Phase.PLANNED]
        cohort_of = {
            share.member.pool: index
            for index, quotas in enumerate(state.cohort_quotas)
            for share in quotas.members
        }
        machines: defaultdict[int | None, list[Machine]] = defaultdict(list)
        for machine in (*claimed, *state.delegated, *self._claims.planned()):
            machines[cohort_of.get(machine.pool)].append(machine)
        snapshots = [
            CohortSnapshot(quotas, self._movable_limits(quotas), machines[index], now)
            for index, quotas in enumerate(state.cohort_quotas)
        ]
        excesses = list(map(_limits_above_quotas, snapshots))
        return [
            self._with_overdraft(snapshot)._replace(
                held_elsewhere=sum(excesses[:index] + excesses[index + 1 :], Counter[str]()),
                replacements=[new for new in replacements if cohort_of.get(new.pool) == index],
            )
            for index, snapshot in enumerate(snapshots)
            # A pool in no cohort needs reconciling only while Moorage changes something there.
            if snapshot.limits or any(self._is_changing(one, now) for one in snapshot.machines)
        ]

    def _is_changing(self, machine: Machine, now: float) -> bool:
        """Say whether Moorage may yet withdraw a machine of its own, or is reclaiming it."""
        is_new = machine.is_ours and self._may_be_withdrawn(machine, now)
        return is_new or machine.phase is Phase.RECLAIMING

    def _may_be_withdrawn(self, machine: Machine, now: float) -> bool:
        return now < machine.created + RACE_SECONDS or machine.name in self._called_off.names

    def _movable_limits(self, quotas: CohortQuotas) -> dict[str, PoolLimits]:
        """Return the limits of a cohort's pools, or of a lone pool whose limits are moved."""
        limits = {}
        for share in quotas.members:
            pool = self._state.pools[share.member.pool]
            sent = _limits_sent(self._tasks.writes.in_flight(pool.uid))
            if quotas.cohort or sent or QUOTA in pool.annotations:
                is_writable = self._tasks.can_write(Task.COHORTS, pool.uid)
                limits[pool.name] = PoolLimits(pool.limits, sent, is_writable)
        return limits

    def _with_overdraft(self, snapshot: CohortSnapshot) -> CohortSnapshot:
        """Add what it takes to choose a loan to withdraw, if the cohort was found overdrawn."""
        if _key(snapshot) not in self._overdrawn_since:
            return snapshot
        in_flight, now = self._tasks.writes.in_flight, snapshot.now
        return snapshot._replace(
            overdrawn_since=self._overdrawn_since[_key(snapshot)],
            unforeseen={
                machine.name
                for machine in filter(self._claims.was_unforeseen, snapshot.machines)
                if machine.claim and machine.claim.uid not in self._seen_to_fit
            },
            called_off=self._called_off.names,
            deleting={
                machine.name
                for machine in snapshot.machines
                if machine.claim and isinstance(in_flight(machine.claim.uid), Delete)
            },
            protected={
                machine.name
                for machine in snapshot.machines
                if machine.in_service and self._may_be_withdrawn(machine, now)
                if not self._may_evict_all(machine, now)
            },
        )

    def _may_evict_all(self, machine: Machine, now: float) -> bool:
        ledger, drains = self._state.ledger, self._drains
        candidate = DisruptionCandidate(ledger, machine)
        pods = with_gang_mates(ledger, candidate.pods, {candidate.row}) + candidate.evicted_daemons
        is_free = drains.is_unprotected(Task.COHORTS, candidate, now)
        return (
            is_free and drains.may_evict(Task.COHORTS, pods, now) and PdbLimits(ledger).take(pods)
        )

    def _carry_out(self, snapshot: CohortSnapshot, plan: CohortPlan, now: float) -> None:
        for share in snapshot.quotas.members:
            pool = self._state.pools[share.member.pool]
            limits = plan.limits.get(pool.name)
            if limits is not None and (patch := limits_patch(pool, limits, share.nominal)):
                self._tasks.send(Task.COHORTS, patch)
        for denied in plan.cancel:
            self._claims.fire(denied, Trigger.DENIED, now)
        if (machine := plan.withdraw) and machine.claim:
            if plan.is_debited and not machine.is_registered:
                delete_claim(self._tasks, Task.COHORTS, machine.claim, _OVERDRAWN)
            elif machine.in_service and self._drains.may_start(Task.COHORTS, machine):
                self._drains.start([machine], RECLAIMED, now)
                note = f"Its node is drained, since {_OVERDRAWN}"
                self._tasks.writes.notify(Notice(machine.claim, "Overdrawn", note))


def limits_patch(pool: NodePool, limits: Resources, nominal: Resources) -> Patch | None:
    """Return the write that sets a pool's limits and records its quota, or None if it has both."""
    is_moved = limits != nominal
    if (limits, nominal, is_moved) == (pool.limits, pool.nominal, QUOTA in pool.annotations):
        return None
    written = _spelled(limits, pool)
    record = {"nominal": _spelled(nominal, pool), "written": written}
    annotations = {QUOTA: json.dumps(record, separators=(",", ":")) if is_moved else None}
    spec = {"limits": dict.fromkeys(pool.limits) | written}
    return Patch(pool, {"metadata": {"annotations": annotations}, "spec": spec})


def _key(snapshot: CohortSnapshot) -> str:
    return snapshot.quotas.members[0].member.pool


def _spelled(resources: Resources, pool: NodePool) -> Quantities:
    """Spell amounts as the pool's owner did where possible, so that GitOps sees no difference."""
    return {
        name: pool.nominal_as_written[name]
        if pool.nominal.get(name) == amount
        else format_amount(name, amount)
        for name, amount in sorted(resources.items())
    }


def _limits_sent(action: Action | None) -> Resources:
    limits = action.patch.get("spec", {}).get("limits", {}) if isinstance(action, Patch) else {}
    return parse_resources({name: n for name, n in limits.items() if n is not None}, "spec.limits")


def _limits_above_quotas(snapshot: CohortSnapshot) -> Counter[str]:
    excess = Counter[str]()
    for share in snapshot.quotas.members:
        if limits := snapshot.limits.get(share.member.pool):
            for resource, nominal in share.nominal.items():
                # A member that has no limit yet holds nothing of another cohort's.
                if (ceiling := limits.ceiling(resource)) < math.inf:
                    excess[resource] += int(ceiling) - nominal
    return +excess
