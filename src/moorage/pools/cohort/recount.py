"""Withdraw the newest loan if Karpenter spent the same quota, in a pass begun before the debit."""

import math
from collections import Counter

from moorage.api.actions import Delete
from moorage.ledger.writes import Writes
from moorage.pools.cohort.limits import Limits
from moorage.pools.cohort.loans import Loans
from moorage.pools.disruption.candidates import DisruptionCandidate, PdbLimits, in_service
from moorage.pools.disruption.drain import Drains
from moorage.pools.nodeclaim.template import is_ours
from moorage.pools.state import RECLAIMED, Machine
from moorage.pools.store import Store

# An overdraft with no launch as recent as this comes of a cut in quota, which removes nothing.
_RACE_SECONDS = 5 * 60
# One that is gone sooner than this was only two watches out of step.
_PATIENCE_SECONDS = 10


class OverQuotaRepair:
    def __init__(self, store: Store, writes: Writes, limits: Limits, drains: Drains) -> None:
        self._store, self._writes, self._limits, self._drains = store, writes, limits, drains
        self.next_wake = math.inf
        self._overdrawn_since: dict[str, float] = {}

    def run(self, now: float) -> None:
        store, self.next_wake = self._store, math.inf
        if not any(_overdraft(store.loans, name) for name in store.inventory.cohorts):
            self._overdrawn_since.clear()
            return
        going = [each for each in store.loans.machines if self._is_going(each)]
        loans = Loans(store.inventory, (m for m in store.loans.machines if m not in going))
        self._overdrawn_since = {
            name: self._overdrawn_since.get(name, now)
            for name in sorted(store.inventory.cohorts)
            if _overdraft(loans, name)
        }
        for name, since in self._overdrawn_since.items():
            if now < since + _PATIENCE_SECONDS:
                self.next_wake = min(self.next_wake, since + _PATIENCE_SECONDS)
            else:
                self._withdraw(name, loans, now)

    def _is_going(self, machine: Machine) -> bool:
        action = machine.claim and self._writes.in_flight(machine.claim.uid)
        return machine.draining == RECLAIMED or isinstance(action, Delete)

    def _withdraw(self, cohort: str, loans: Loans, now: float) -> None:
        pools = loans.members_of(cohort)
        recent = [m for m in loans.machines if m.pool in pools and now < m.created + _RACE_SECONDS]
        if all(each.claim is None or is_ours(each.claim) for each in recent):
            return
        overdraft = _overdraft(loans, cohort)
        for machine in reversed(recent):
            # Never a lender's own node, which Karpenter would only launch again.
            if machine.claim and any(loans.accounts[machine.pool].borrowed.values()):
                rest = Loans(self._store.inventory, (m for m in loans.machines if m is not machine))
                if overdraft - _overdraft(rest, cohort) and self._give_up(machine, now):
                    return

    def _give_up(self, machine: Machine, now: float) -> bool:
        """False if its pods must stay. True if it goes, now or when its writes have settled."""
        claim, ledger = machine.claim, self._store.ledger
        assert claim
        if machine.node is None:
            if self._writes.can_write(claim.uid) and self._limits.make_room_for([machine.pool]):
                self._writes.send(Delete(claim))
        elif in_service(machine):
            candidate = DisruptionCandidate(ledger, machine)
            pods = (each.pod for each in candidate.movable)
            if candidate.protected_until(now) > now or not PdbLimits(ledger).take(pods):
                return False
            if self._drains.may_start(machine):
                self._drains.start([machine], RECLAIMED, now)
        return True


def _overdraft(loans: Loans, cohort: str) -> Counter[str]:
    return sum(map(loans.unbacked, loans.members_of(cohort)), Counter[str]())
