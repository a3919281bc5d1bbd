"""What the pools would launch for more pods of one shape, tried out in the ledger."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np
from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.meta.quantity import PODS
from moorage.ledger.arrays import Mask
from moorage.pools.cohort.admission import Purse
from moorage.pools.offerings.offerings import Showroom
from moorage.pools.provisioning.solver import Order, Shopping
from moorage.pools.store import Store


class Prospects:
    """Use one within one trial of the ledger. What it launches is paid for only here."""

    def __init__(self, store: Store, showroom: Showroom) -> None:
        self._store, self._ledger, self._showroom = store, store.ledger, showroom
        self._paid: list[int] = []
        self._names = map("prospect/{}".format, count())

    def bound(self, pod: Pod, *, limited: bool | None) -> float:
        """Roughly the most such pods that are worth shopping for at once; 0 if none is."""
        showroom, purse = self._showroom, self._purse(limited)
        possible = showroom.suiting(pod.shape) & purse.within_means(borrowing=True)
        demand = {**pod.shape.needs.requests, PODS: 1}
        copies = np.min([showroom.room(name) // each for name, each in demand.items()], axis=0)
        total = 0.0
        for source in purse.sources:
            rows = source.rows[possible[source.rows]]
            nodes = np.full(len(rows), np.inf)
            for resource in source.account.nominal:
                sizes, left = (
                    showroom.size(resource)[rows],
                    purse.room(source, resource, borrowing=True),
                )
                nodes = np.where(sizes > 0, np.minimum(nodes, left / np.maximum(sizes, 1)), nodes)
            total += float(np.max(np.maximum(np.floor(nodes), 1) * copies[rows], initial=0))
        return total

    def launch(self, pods: Sequence[Pod], *, limited: bool | None) -> Iterator[tuple[Pod, int]]:
        """Add nodes for some of the pods, and give those their rows in the order to seat them.

        Only offers that can run out are used if `limited`, only the others if not, and any if None.
        """
        order = self._order(pods, limited)
        ledger, showroom, rows = self._ledger, self._showroom, dict(order.seats)
        for purchase in order.purchases:
            node = showroom.offers[purchase.offer].as_node(next(self._names))
            ledger.set_node(node.name, replace(node, allocatable=showroom.room_on(purchase.offer)))
            rows.update((pod.uid, ledger.row_of(node.name)) for pod in purchase.pods)
            self._paid.append(purchase.offer)
        return ((pod, rows[pod.uid]) for pod in order.pods)

    def _order(self, pods: Sequence[Pod], limited: bool | None) -> Order:
        new_purse, usable = partial(self._purse, limited), self._ledger.nodes.rows
        order = Shopping(self._ledger, new_purse, usable, borrowing=False).for_all(pods)
        if order.purchases or not self._store.loans.cohort_of:
            return order
        return Shopping(self._ledger, new_purse, usable, borrowing=True).for_all(pods)

    def _purse(self, limited: bool | None) -> Purse:
        purse = self._store.purse(self._showroom)
        for offer in self._paid:
            purse.pay(offer)
        if limited is not None:
            purse.in_stock &= _can_run_out(purse) == limited
        return purse


def _can_run_out(purse: Purse) -> Mask:
    """A limit on GPUs is none on the nodes that have no GPU."""
    showroom = purse.showroom
    limited = np.array([each.product.offering.count is not None for each in showroom.offers])
    for account, _, rows in purse.sources:
        for resource in account.nominal:
            limited[rows] |= showroom.size(resource)[rows] > 0
    return limited
