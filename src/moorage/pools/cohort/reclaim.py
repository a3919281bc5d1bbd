"""Take lent quota back for a pod that is within its pool's own."""

from collections.abc import Iterator, Sequence

import numpy as np

from moorage.api.core.pod import Pod, Shape
from moorage.ledger.arrays import Mask
from moorage.pools.cohort import quota
from moorage.pools.cohort.admission import QuotaSnapshot
from moorage.pools.disruption.candidates import DisruptionCandidate, PdbLimits, in_service
from moorage.pools.offerings.offerings import Offerings
from moorage.pools.state import RECLAIMED, Machine
from moorage.pools.store import Store


def owed_to(shape: Shape, quotas: QuotaSnapshot) -> Iterator[tuple[str, Mask]]:
    """The pools whose own quota would cover a node for the pod, but is lent, and those nodes."""
    compatible = quotas.offerings.compatible(shape) & quotas.in_stock
    if not (compatible & quotas.within_quota(borrowing=False)).any():
        for source in quotas.sources:
            account, offers = source.account, np.zeros_like(compatible)
            offers[source.rows] = compatible[source.rows]
            for name in account.nominal:
                own = quota.entitlement(account, name, borrowing=False) + account.pinned[name]
                offers &= quotas.offerings.size(name) <= own
            if offers.any() and account.member.pool in quotas.loans.cohort_of:
                yield account.member.pool, offers


class Reclaim:
    """For one pod, in one pool."""

    def __init__(
        self, store: Store, offerings: Offerings, pod: Pod, pool: str, offers: Mask
    ) -> None:
        self._store, self._offerings, self._pod = store, offerings, pod
        self._pool, self._offers = pool, offers
        self._going = [each for each in store.inventory.machines if each.draining == RECLAIMED]

    @property
    def is_under_way(self) -> bool:
        return bool(self._going) and self._fits(self._going)

    def choose_victims(self, now: float) -> list[Machine]:
        """None, unless the pod then gets its node."""
        store, victims = self._store, list(self._going)
        allowance = PdbLimits(store.ledger)
        for candidate in self._candidates(now):
            machine, loans = candidate.machine, store.loans_without(victims)
            is_borrowing = any(loans.accounts[machine.pool].borrowed.values())
            # Its pods may find no other node, so their budgets must spare them all at once.
            if is_borrowing and allowance.take(each.pod for each in candidate.movable):
                victims.append(machine)
                if self._fits(victims):
                    return self._without_needless(victims)
        return []

    def _candidates(self, now: float) -> list[DisruptionCandidate]:
        store, loans = self._store, self._store.loans
        others = {each.member.pool for each in loans.cohort_members[self._pool]} - {self._pool}
        spares_equals = loans.cohort_of[self._pool].reclaim == "LowerPriority"
        machines = (each for each in reversed(loans.machines) if each.pool in others)
        candidates = [
            candidate
            for candidate in (
                DisruptionCandidate(store.ledger, each) for each in machines if in_service(each)
            )
            if candidate.protected_until(now) <= now
            if not (spares_equals and candidate.rank >= self._pod.priority)
        ]
        return sorted(candidates, key=lambda each: each.rank)

    def _without_needless(self, victims: list[Machine]) -> list[Machine]:
        for spared in reversed(victims[len(self._going) : -1]):
            if self._fits(rest := [each for each in victims if each is not spared]):
                victims = rest
        no_nodes = self._store.ledger.nodes.rows[:0]
        shopping = self._store.shopping(self._offerings, no_nodes, borrowing=False, without=victims)
        is_served = shopping.solve_on_one_node([self._pod], self._offers).new_claims
        return victims[len(self._going) :] if is_served else []

    def _fits(self, victims: Sequence[Machine]) -> bool:
        quotas = self._store.quotas(self._offerings, victims)
        return bool((quotas.within_quota(borrowing=False) & self._offers).any())
