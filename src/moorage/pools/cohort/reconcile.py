"""Reconcile one cohort: from a snapshot of it to its limits, its new claims and its drains.

Karpenter obeys only a pool's `spec.limits`, so a loan is made by moving limits. The lender is
debited, then the claim is created, and once that has launched the borrower is credited. A limit is
lowered at once, and raised only by what the others have been seen to give up. So in whatever order
the writes land, and wherever they stop, none takes the limits' sum above the nominal quotas.

Everything here is a pure function, and no step is remembered, so a crash between steps heals.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from moorage.api.meta.quantity import Resources
from moorage.pools.cohort import quota
from moorage.pools.cohort.loans import CohortQuotas, Loans, if_called_off
from moorage.pools.machine import TAKES_QUOTA, Machine, Phase, in_phase

# An overdraft counts as a race only if a claim is this recent. Otherwise a quota was cut.
RACE_SECONDS = 5 * 60
# An overdraft that is gone sooner than this was only two watches out of step.
OVERDRAFT_SECONDS = 10

_UNCLAIMED = {Phase.DELEGATED, Phase.PLANNED}
# While a pool has such a machine, Karpenter might spend room in its limit on that machine's pods.
_UNSETTLED = {Phase.PLANNED, Phase.CREATING, Phase.ABANDONED, Phase.CREATED, Phase.RECLAIMING}


class PoolLimits(NamedTuple):
    seen: Resources  # `spec.limits`, as the watch last showed it.
    sent: Resources = {}  # What a write in flight sets it to.
    is_writable: bool = True

    def ceiling(self, resource: str) -> float:
        """Return the most that the limit may be by now."""
        return max(self.seen.get(resource, math.inf), self.sent.get(resource, 0))


class CohortSnapshot(NamedTuple):
    quotas: CohortQuotas
    limits: Mapping[str, PoolLimits]  # Of the pools whose limits Moorage moves.
    machines: Sequence[Machine]  # Oldest first, and the planned ones in the order of their pods.
    now: float = 0
    # By how much other cohorts' limits exceed their quotas. A pool that has left this cohort may
    # still have in its limit what it borrowed here.
    held_elsewhere: Mapping[str, float] = {}
    # What Karpenter would launch in place of drifted or deleted machines, if the limits let it.
    replacements: Sequence[Machine] = ()
    overdrawn_since: float = math.inf
    # The machines that Moorage could not count before they were made, such as Karpenter's, and
    # that it has not since seen to fit.
    unforeseen: Container[str] = ()
    called_off: Container[str] = ()  # The replacements of drains that were called off.
    deleting: Container[str] = ()  # The machines whose claims' deletion has been sent.
    protected: Container[str] = ()  # The machines whose pods may not be evicted now.


class CohortPlan(NamedTuple):
    limits: dict[str, Resources]  # What each writable pool's limits are to be now.
    create: list[Machine]  # The planned claims whose loans have been debited.
    cancel: list[Machine]  # The planned claims that the quotas do not allow.
    withdraw: Machine | None  # The claim to give up, since its quota was spent twice.
    # No limit is above its target, so Karpenter cannot refill what a reclaimed node gives back.
    is_debited: bool
    is_overdrawn: bool


def reconcile(snapshot: CohortSnapshot) -> CohortPlan:
    """Return the limits to write, and the claims to create, cancel or withdraw."""
    planned = in_phase(snapshot.machines, Phase.PLANNED)
    delegated = in_phase(snapshot.machines, Phase.DELEGATED)
    claimed = [machine for machine in snapshot.machines if machine.phase not in _UNCLAIMED]
    allowed = _within_quota(snapshot, claimed, planned)
    running = [*claimed, *allowed, *if_called_off(claimed)]
    expected = _within_quota(snapshot, running, delegated)
    others = [*claimed, *expected, *_credited_ahead(snapshot, [*running, *expected])]
    machines = [*others, *allowed]
    targets = _target_limits(snapshot, machines)
    is_debited = _is_debited(snapshot, targets)

    def awaits_debit(count: int) -> bool:
        return not _is_debited(snapshot, _target_limits(snapshot, [*others, *allowed[:count]]))

    # Pods that keep arriving must not keep the first ones waiting for an ever larger debit.
    counts = range(1, len(allowed))
    ready = len(allowed) if is_debited else bisect_left(counts, True, key=awaits_debit)
    staying = [
        machine
        for machine in claimed
        if machine.phase is not Phase.RECLAIMING and machine.name not in snapshot.deleting
    ]
    overdraft, allowed_names = _overdraft(snapshot, staying), {machine.name for machine in allowed}
    return CohortPlan(
        limits=_step_towards(snapshot, machines, targets),
        create=allowed[:ready],
        cancel=[machine for machine in planned if machine.name not in allowed_names],
        withdraw=_claim_to_withdraw(snapshot, staying, overdraft) if overdraft else None,
        is_debited=is_debited,
        is_overdrawn=bool(overdraft),
    )


def _within_quota(
    snapshot: CohortSnapshot, present: list[Machine], new: list[Machine]
) -> list[Machine]:
    """Return the new machines that take nobody further past a limit. Earlier ones go first."""
    if not new:
        return []
    before, allowed = _overdraft(snapshot, present), list[Machine]()

    def is_too_many(count: int) -> bool:
        return bool(_overdraft(snapshot, [*present, *allowed, *new[:count]]) - before)

    while new and is_too_many(len(new)):
        count = bisect_left(range(1, len(new)), True, key=is_too_many)
        allowed += new[:count]
        # One that does not fit blocks nobody. Others just like it need not be tried.
        denied = new[count].labels, new[count].size
        new = [machine for machine in new[count:] if (machine.labels, machine.size) != denied]
    return [*allowed, *new]


def _credited_ahead(snapshot: CohortSnapshot, present: list[Machine]) -> list[Machine]:
    """Return the replacements that quota is left over for, as if they had launched.

    Karpenter launches these itself, and only within its limits, so their credit cannot wait.
    """
    unsettled = {machine.pool for machine in present if machine.phase in _UNSETTLED}
    wanted = (new for new in snapshot.replacements if new.pool not in unsettled)
    return _within_quota(snapshot, present, [new._replace(phase=Phase.LAUNCHED) for new in wanted])


def _overdraft(snapshot: CohortSnapshot, machines: Iterable[Machine]) -> Counter[tuple[str, str]]:
    """Return, by pool and resource, the usage past a borrowing limit or that no lender covers."""
    loans, excess = Loans([snapshot.quotas], machines), Counter[tuple[str, str]]()
    for pool, account in loans.accounts.items():
        for resource, nominal in account.nominal.items():
            excess["", resource] += loans.unbacked(pool)[resource]
            most = account.member.borrowing_limit.get(resource) if loans.cohort_of else 0
            if most is not None:
                excess[pool, resource] = max(0, account.usage[resource] - nominal - most)
    return +excess


def _target_limits(
    snapshot: CohortSnapshot, machines: Sequence[Machine]
) -> Mapping[str, Resources]:
    """Return each pool's quota, less what it is debited and plus what it is credited.

    A lender is debited from the moment that a machine is planned, and a borrower is credited only
    once it has launched. The result is safe whether drains are finished or called off.
    """
    credited = Loans([snapshot.quotas], in_phase(machines, Phase.LAUNCHED, Phase.READY))
    outcomes = [machines]
    if staying := if_called_off(machines):
        outcomes.append([*machines, *staying])
    targets: dict[str, dict[str, int]] = {pool: {} for pool in snapshot.limits}
    for outcome in outcomes:
        debited = Loans([snapshot.quotas], outcome)
        # Usage on hardware that a prepaid lender does not cover still counts against the total.
        for pool in debited.accounts:
            for resource, amount in debited.unbacked(pool).items():
                quota.draw(debited.accounts.values(), resource, amount)
        if short := _short_of_limit(snapshot, debited):
            deleted = in_phase(machines, Phase.TERMINATING)
            _debit_for_deleted(debited, (old for old in deleted if old.pool not in short))
        for pool in snapshot.limits:
            account, credit = debited.accounts[pool], debited.backed[pool] & credited.backed[pool]
            for resource, nominal in account.nominal.items():
                limit = nominal - account.lent[resource] + credit[resource]
                targets[pool][resource] = min(limit, targets[pool].get(resource, limit))
    return targets


def _short_of_limit(snapshot: CohortSnapshot, loans: Loans) -> set[str]:
    """Return the pools whose limits are too low for what Karpenter is expected to launch there."""
    expecting = {machine.pool for machine in in_phase(loans.machines, Phase.DELEGATED)}
    return {
        pool
        for pool in expecting & snapshot.limits.keys()
        for resource, limit in snapshot.limits[pool].seen.items()
        if loans.accounts[pool].usage[resource] > limit
    }


def _debit_for_deleted(loans: Loans, deleted: Iterable[Machine]) -> None:
    """Charge to idle lenders what deleted machines hold beyond their own pools' idle quota.

    Their first lender gets that back only once they are gone, which a budget can put off for good.
    Meanwhile Karpenter could not launch for that lender's pods, however much of the cohort idled.
    """
    borrowed = Counter[str]()
    for machine in deleted:
        account = loans.accounts[machine.pool]
        for resource in account.nominal:
            amount = machine.size.get(resource, 0)
            own = min(amount, account.idle(resource))
            account.set_aside[resource] += own
            borrowed[resource] += amount - own
    for resource, amount in borrowed.items():
        quota.draw(loans.accounts.values(), resource, amount)


def _is_debited(snapshot: CohortSnapshot, targets: Mapping[str, Resources]) -> bool:
    return all(
        snapshot.limits[pool].ceiling(resource) <= amount
        for pool, target in targets.items()
        for resource, amount in target.items()
    )


def _step_towards(
    snapshot: CohortSnapshot, machines: Sequence[Machine], targets: Mapping[str, Resources]
) -> dict[str, Resources]:
    """Lower each limit to its target, and raise it as far as the others have made room."""
    limits, steps = dict(snapshot.limits), dict[str, Resources]()
    for pool, target in sorted(targets.items()):
        if limits[pool].is_writable:
            step = dict(target)
            for resource, amount in target.items():
                if amount > (seen := limits[pool].seen.get(resource, amount)):
                    spare = _spare(snapshot._replace(limits=limits), machines, pool, resource)
                    step[resource] = int(min(amount, seen + max(0, spare)))
            steps[pool], limits[pool] = step, limits[pool]._replace(sent=step)
    return steps


def _spare(
    snapshot: CohortSnapshot, machines: Sequence[Machine], raised: str, resource: str
) -> float:
    """Return how much quota is in no pool's limit, and is owed to no pool but `raised`."""
    loans, leaving = Loans([snapshot.quotas], machines), Counter[str]()
    for machine in machines:
        if machine.phase not in TAKES_QUOTA:
            leaving[machine.pool] += machine.size.get(resource, 0)
    spare = -snapshot.held_elsewhere.get(resource, 0)
    for pool, limits in snapshot.limits.items():
        account = loans.accounts[pool]
        if resource in account.nominal:
            nominal, usage = account.nominal[resource], account.usage[resource]
            held = limits.ceiling(resource)
            if pool != raised:
                # Its lender may have been debited, and it not credited yet.
                owed = nominal - account.lent[resource] + loans.backed[pool][resource]
                held = max(held, min(owed, usage))
                # Its loan is over only once the machine is gone.
                held += min(leaving[pool], max(0, usage + leaving[pool] - held))
            spare += nominal - held
    return spare


def _claim_to_withdraw(
    snapshot: CohortSnapshot, machines: Sequence[Machine], overdraft: Counter[tuple[str, str]]
) -> Machine | None:
    """Choose the newest claim whose end lessens a lasting overdraft.

    A pass of Karpenter's that began before a debit can still launch on the old limit. After such a
    race any recent loan may go. Otherwise a quota was cut, and only a claim with no node yet may.
    A replacement that Karpenter is waiting for never goes, since it would only be launched again.
    One of Moorage's may, once the node whose quota it took is staying after all.
    """
    if snapshot.now < snapshot.overdrawn_since + OVERDRAFT_SECONDS:
        return None
    loans, is_cohort = Loans([snapshot.quotas], machines), snapshot.quotas.cohort is not None
    since = snapshot.now - RACE_SECONDS
    recent = [machine for machine in loans.machines if machine.claim and machine.created > since]
    # A pool in no cohort is Karpenter's own business, unless Moorage has launched there too.
    was_race = any(machine.name in snapshot.unforeseen for machine in recent) and (
        is_cohort or any(machine.is_ours for machine in recent)
    )
    unwanted = [machine for machine in loans.machines if machine.name in snapshot.called_off]
    for machine in (*reversed(unwanted), *reversed(recent)):
        # A lender's own node is never chosen, since Karpenter would only launch it again.
        is_lender = is_cohort and not any(loans.accounts[machine.pool].borrowed.values())
        may_go = was_race or machine in unwanted or (machine.is_ours and not machine.is_registered)
        is_spared = is_lender or machine.is_replacement or machine.name in snapshot.protected
        if may_go and not is_spared:
            others = (other for other in machines if other is not machine)
            if overdraft - _overdraft(snapshot, others):
                return machine
    return None
