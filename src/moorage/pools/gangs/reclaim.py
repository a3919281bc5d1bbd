"""Choose the borrowed nodes to drain, so that a lender's own gang reaches its minimum."""

from collections.abc import Sequence
from functools import cached_property

from moorage.pools.gangs.packing import GangPacker, Terms
from moorage.pools.gangs.pending import PendingGang
from moorage.pools.machine import Machine
from moorage.pools.provisioning.reclaim import Reclaim
from moorage.pools.state import PoolState


class GangReclaim(Reclaim):
    """Reclaims for the members that the gang lacks. Any further ones reclaim once it runs."""

    def __init__(self, state: PoolState, packer: GangPacker, gang: PendingGang, pool: str) -> None:
        lowest = min(gang.pods, key=lambda pod: pod.priority)
        super().__init__(state, packer.offerings, lowest, pool, packer.suiting(gang))
        self._packer, self._gang = packer, gang._replace(pods=gang.needed_of(gang.pods))

    def if_owed(self) -> "GangReclaim | None":
        """Return this if the gang lacks nothing but the quota that the pool has lent."""
        return self if self._wanted and not self._fits_without(()) else None

    @cached_property
    def _wanted(self) -> list[int]:
        """The offerings that the gang would get if the pool had lent nothing. They may be none."""
        loans = self._state.loans_if()
        others = {member.member.pool for member in loans.cohort_members[self.pool]} - {self.pool}
        borrowers = {pool for pool in others if any(loans.accounts[pool].borrowed.values())}
        rows = self._rows_without([old for old in loans.machines if old.pool in borrowers])
        return (
            rows if any(self._offerings.items[row].pool.name == self.pool for row in rows) else []
        )

    def _fits_without(self, victims: Sequence[Machine]) -> bool:
        quotas = self._packer.quotas(Terms(without=victims))
        for row in self._wanted:
            if not quotas.within_quota(borrowing=False)[row]:
                return False
            quotas.debit(row)
        return True

    def _is_served_without(self, victims: Sequence[Machine]) -> bool:
        return bool(self._rows_without(victims))

    def _rows_without(self, machines: Sequence[Machine]) -> list[int]:
        plan = self._packer.best(self._gang, Terms(without=machines))
        return [] if plan.left else [claim.offering_row for claim in plan.claims]
