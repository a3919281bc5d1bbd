"""Where the pods of some nodes would go without them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.pods import Pod
from moorage.api.pool_marks import BORROWED_FROM, CAPACITY_TYPE
from moorage.api.quantity import CPU, MEMORY
from moorage.ledger.arrays import Rows
from moorage.ledger.holds import Occupant
from moorage.placement.searches import Searches
from moorage.pools.inventory import Machine
from moorage.pools.shopping import NOTHING, Order
from moorage.pools.showroom import Showroom
from moorage.pools.store import Store
from moorage.pools.tenants import Tenants


class Relocation(NamedTuple):
    machines: Sequence[Machine]
    seats: list[tuple[Pod, str]]  # On nodes that are there.
    order: Order = NOTHING
    showroom: Showroom | None = None


class Relocator:
    def __init__(self, store: Store, searches: Searches) -> None:
        self._store, self._searches, self._ledger = store, searches, store.ledger

    def for_less(self, machines: Sequence[Machine]) -> Relocation | None:
        """With no new node, or with one that makes the bill strictly smaller."""
        return self._relocate(machines, must_save=True)

    def at_any_price(self, machines: Sequence[Machine]) -> Relocation | None:
        return self._relocate(machines, must_save=False)

    def _relocate(self, machines: Sequence[Machine], *, must_save: bool) -> Relocation | None:
        ledger = self._ledger
        tenants = [Tenants(ledger, each) for each in machines]
        occupants = [occupant for each in tenants for occupant in each.movable]
        is_staying = np.ones(len(ledger.nodes.nodes), dtype=np.bool_)
        is_staying[[each.row for each in tenants]] = False
        seats, homeless = [], []
        with ledger.trial():
            for occupant in occupants:
                ledger.remove(occupant)
            for pod in sorted((o.pod for o in occupants if o.shape.controller), key=_largest_first):
                fit = self._searches.ordinary(pod.shape).fit
                rows = fit.feasible(fit.allowed.rows)
                if len(rows := rows[is_staying[rows]]):
                    row = self._fullest(rows)
                    ledger.add(Occupant(pod, pod.shape, row))
                    seats.append((pod, ledger.nodes.names[row]))
                else:
                    homeless.append(pod)
            if not homeless:
                return Relocation(machines, seats)
            showroom = self._store.showroom(pod.shape for pod in homeless)
            order = self._shop(machines, homeless, showroom, must_save)
        return Relocation(machines, seats, order, showroom) if order.purchases else None

    def _fullest(self, rows: Rows) -> int:
        return int(rows[self._ledger.room.cpu.free[rows].argmin()])

    def _shop(
        self, machines: Sequence[Machine], pods: list[Pod], showroom: Showroom, must_save: bool
    ) -> Order:
        store, no_nodes = self._store, self._ledger.nodes.rows[:0]
        among = showroom.holding(pods)
        if must_save:
            prices = [store.loans.price_of(each) for each in machines]
            if None in prices:
                return NOTHING
            if not any(account.member.prepaid for account in store.loans.accounts.values()):
                among &= showroom.prices < sum(filter(None, prices)) - 1e-9
            # Chasing the cheapest spot price leads to the machines most often taken back.
            if len(machines) == 1 and machines[0].labels.get(CAPACITY_TYPE) == "spot":
                among &= ~showroom.having(CAPACITY_TYPE, "spot")
            if not among.any():
                return NOTHING
        may_borrow = any(map(store.loans.lenders_of, machines))
        for borrowing in (False, True) if may_borrow else (False,):
            shopping = store.shopping(showroom, no_nodes, borrowing=borrowing, without=machines)
            order = shopping.one_node(pods, among) if must_save else shopping.for_all(pods)
            if len(order.pods) == len(pods) and (
                not must_save or self._saves(machines, order, showroom)
            ):
                return order
        return NOTHING

    def _saves(self, machines: Sequence[Machine], order: Order, showroom: Showroom) -> bool:
        (purchase,) = order.purchases
        offer, marks = showroom.offers[purchase.offer], {BORROWED_FROM: ",".join(purchase.lenders)}
        new = Machine("", offer.labels, offer.size, {}, np.inf, marks)
        return self._store.loans_without(machines, [new]).bill() < self._store.loans.bill() - 1e-9


def _largest_first(pod: Pod) -> tuple[int, int, str, str]:
    requests = pod.shape.needs.requests
    return -requests.get(CPU, 0), -requests.get(MEMORY, 0), *pod.key
