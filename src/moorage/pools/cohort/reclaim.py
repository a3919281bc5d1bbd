"""Take lent quota back for a pod that is within its pool's own."""

from collections.abc import Iterator, Sequence

import numpy as np

from moorage.api.core.pod import Pod, Shape
from moorage.ledger.arrays import Mask
from moorage.pools.cohort import quota
from moorage.pools.cohort.admission import Purse
from moorage.pools.disruption.candidates import Allowance, Tenants, in_service
from moorage.pools.offerings.offerings import Showroom
from moorage.pools.state import RECLAIMED, Machine
from moorage.pools.store import Store


def owed_to(shape: Shape, purse: Purse) -> Iterator[tuple[str, Mask]]:
    """The pools whose own quota would cover a node for the pod, but is lent, and those nodes."""
    suiting = purse.showroom.suiting(shape) & purse.in_stock
    if not (suiting & purse.within_means(borrowing=False)).any():
        for source in purse.sources:
            account, offers = source.account, np.zeros_like(suiting)
            offers[source.rows] = suiting[source.rows]
            for name in account.nominal:
                own = quota.entitlement(account, name, borrowing=False) + account.pinned[name]
                offers &= purse.showroom.size(name) <= own
            if offers.any() and account.member.pool in purse.loans.cohort_of:
                yield account.member.pool, offers


class Reclaim:
    """For one pod, in one pool."""

    def __init__(self, store: Store, showroom: Showroom, pod: Pod, pool: str, offers: Mask) -> None:
        self._store, self._showroom, self._pod = store, showroom, pod
        self._pool, self._offers = pool, offers
        self._going = [each for each in store.inventory.machines if each.draining == RECLAIMED]

    @property
    def is_under_way(self) -> bool:
        return bool(self._going) and self._fits(self._going)

    def choose_victims(self, now: float) -> list[Machine]:
        """None, unless the pod then gets its node."""
        store, victims = self._store, list(self._going)
        allowance = Allowance(store.ledger)
        for tenants in self._candidates(now):
            machine, loans = tenants.machine, store.loans_without(victims)
            is_borrowing = any(loans.accounts[machine.pool].borrowed.values())
            # Its pods may find no other node, so their budgets must spare them all at once.
            if is_borrowing and allowance.take(each.pod for each in tenants.movable):
                victims.append(machine)
                if self._fits(victims):
                    return self._without_needless(victims)
        return []

    def _candidates(self, now: float) -> list[Tenants]:
        store, loans = self._store, self._store.loans
        others = {each.member.pool for each in loans.fellows[self._pool]} - {self._pool}
        spares_equals = loans.cohort_of[self._pool].reclaim == "LowerPriority"
        machines = (each for each in reversed(loans.machines) if each.pool in others)
        candidates = [
            tenants
            for tenants in (Tenants(store.ledger, each) for each in machines if in_service(each))
            if tenants.protected_until(now) <= now
            if not (spares_equals and tenants.rank >= self._pod.priority)
        ]
        return sorted(candidates, key=lambda each: each.rank)

    def _without_needless(self, victims: list[Machine]) -> list[Machine]:
        for spared in reversed(victims[len(self._going) : -1]):
            if self._fits(rest := [each for each in victims if each is not spared]):
                victims = rest
        no_nodes = self._store.ledger.nodes.rows[:0]
        shopping = self._store.shopping(self._showroom, no_nodes, borrowing=False, without=victims)
        is_served = shopping.one_node([self._pod], self._offers).purchases
        return victims[len(self._going) :] if is_served else []

    def _fits(self, victims: Sequence[Machine]) -> bool:
        purse = self._store.purse(self._showroom, victims)
        return bool((purse.within_means(borrowing=False) & self._offers).any())
