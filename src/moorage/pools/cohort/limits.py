"""Move the pools' `spec.limits` with their loans, since limits are all that Karpenter obeys.

A limit is lowered at once, and raised only by what others have been seen to give up. So in whatever
order the writes land, and wherever they stop, the limits sum to no more than the nominal quotas.
Nothing is remembered but the writes in flight: each pass derives what the limits should be.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from moorage.api.actions import Patch
from moorage.api.karpenter.labels import QUOTA
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.quantity import Quantities, Resources, format_amount
from moorage.ledger.writes import Writes
from moorage.pools.cohort import quota
from moorage.pools.cohort.loans import Loans
from moorage.pools.cohort.quota import Account
from moorage.pools.state import RECLAIMED, Machine
from moorage.pools.store import Store


class Limits:
    def __init__(self, store: Store, writes: Writes, *, movable: bool) -> None:
        self._store, self._inventory, self._writes = store, store.inventory, writes
        self._movable = movable
        self._sent: dict[str, tuple[Patch, Resources]] = {}  # The latest, by the pool's uid.

    def make_room_for(self, pools: Iterable[str], more: Sequence[Machine] = ()) -> bool:
        """Whether every debit in these pools' cohorts has been seen, given `more` machines."""
        if not self._movable:
            return True
        cohorts = self._store.loans.cohort_members
        cohort_members = {each.member.pool for pool in pools for each in cohorts.get(pool, ())}
        return all(
            self._ceiling(self._inventory.pools[pool], resource) <= amount
            for pool, wanted in self._wanted(more).items()
            if pool in cohort_members
            for resource, amount in wanted.items()
        )

    def move(self) -> None:
        if not self._movable:
            return
        writes, pools = self._writes, self._inventory.pools
        self._sent = {
            uid: each for uid, each in self._sent.items() if writes.in_flight(uid) is each[0]
        }
        loans, wanted = self._store.loans_without(()), self._wanted()
        for name in (each for each in wanted if writes.can_write(pools[each].uid)):
            pool, step = pools[name], dict(wanted[name])
            # One that has left its cohort may be owed by any other pool, or owe it.
            circles = [[loans.accounts[each] for each in wanted]]
            if name in loans.cohort_of:
                circles.append(
                    [each for each in loans.cohort_members[name] if each.member.pool in wanted]
                )
            for resource, amount in wanted[name].items():
                if amount > (current := pool.limits.get(resource, amount)):
                    spare = min(self._given_up(loans, each, name, resource) for each in circles)
                    step[resource] = int(min(amount, current + max(0, spare)))
            self._write(pool, step, loans.accounts[name].nominal)

    def _given_up(self, loans: Loans, accounts: list[Account], to: str, resource: str) -> float:
        """How much of these quotas neither a limit nor another pool's loan lays claim to."""
        leaving = Counter[str]()
        for machine in self._inventory.machines:
            if not machine.takes_quota:
                leaving[machine.pool] += machine.size.get(resource, 0)
        total = 0.0
        for account in (each for each in accounts if resource in each.nominal):
            pool = account.member.pool
            ceiling = self._ceiling(self._inventory.pools[pool], resource)
            if pool != to:  # It may have been debited for a claim, and not credited yet.
                due = account.nominal[resource] - account.lent[resource]
                due += loans.backed[pool][resource]
                ceiling = max(ceiling, min(due, account.usage[resource]))
            # A loan is over only once its machine is gone.
            overhang = min(leaving[pool], max(0, account.usage[resource] + leaving[pool] - ceiling))
            total += account.nominal[resource] - ceiling - overhang
        return total

    def _wanted(self, more: Sequence[Machine] = ()) -> dict[str, Resources]:
        """Limits that are safe whether the drains under way are finished or called off."""
        finished = self._limits_for(self._store.loans_without((), more))
        if not any(each.may_yet_stay for each in self._inventory.machines):
            return finished
        called_off = self._limits_for(self._store.commitments(more=more))
        return {
            pool: {name: min(amount, called_off[pool][name]) for name, amount in limits.items()}
            for pool, limits in finished.items()
        }

    def _limits_for(self, planned: Loans) -> dict[str, Resources]:
        """Debits count from the intent to borrow, and credits from the launch."""
        launched = [each for each in self._store.loans.machines if _earns_credit(each)]
        is_settled = len(launched) == len(planned.machines)
        settled = planned if is_settled else Loans(self._inventory, launched)
        _debit_overdrafts(planned)
        wanted: dict[str, Resources] = {}
        for name, pool in sorted(self._inventory.pools.items()):
            is_moved = QUOTA in pool.annotations or pool.uid in self._sent
            # A static pool ignores pods, and its schema refuses most limits.
            if (is_moved or name in planned.cohort_of) and pool.spec.replicas is None:
                account = planned.accounts[name]
                credit = planned.backed[name] & settled.backed[name]
                wanted[name] = {
                    resource: amount - account.lent[resource] + credit[resource]
                    for resource, amount in account.nominal.items()
                }
        return wanted

    def _ceiling(self, pool: NodePool, resource: str) -> float:
        """The most that its limit may be by now."""
        seen = pool.limits.get(resource, math.inf)
        patch, sent = self._sent.get(pool.uid, (None, {}))
        if patch is None or self._writes.in_flight(pool.uid) is not patch:
            return seen
        return max(seen, sent.get(resource, 0))

    def _write(self, pool: NodePool, limits: Resources, nominal: Resources) -> None:
        is_moved = limits != nominal
        if (limits, nominal, is_moved) == (pool.limits, pool.nominal, QUOTA in pool.annotations):
            return
        written = _spelt(limits, pool)
        record = {"nominal": _spelt(nominal, pool), "written": written}
        annotations = {QUOTA: json.dumps(record, separators=(",", ":")) if is_moved else None}
        spec = {"limits": dict.fromkeys(pool.limits) | written}
        patch = Patch(pool, {"metadata": {"annotations": annotations}, "spec": spec})
        self._sent[pool.uid] = patch, limits
        self._writes.send(patch)


def _debit_overdrafts(loans: Loans) -> None:
    """Usage that prepaid quota cannot back, for its hardware, still counts against the total."""
    for pool in loans.accounts:
        for resource, amount in loans.unbacked(pool).items():
            quota.draw(loans.cohort_members[pool], resource, amount)


def _earns_credit(machine: Machine) -> bool:
    is_launched = machine.node is not None or bool(machine.claim and machine.claim.provider_id)
    return is_launched and machine.draining != RECLAIMED


def _spelt(resources: Resources, pool: NodePool) -> Quantities:
    """As its owner wrote it where that is possible, so that GitOps sees no difference."""
    return {
        name: pool.nominal_as_written[name]
        if pool.nominal.get(name) == amount
        else format_amount(name, amount)
        for name, amount in sorted(resources.items())
    }
