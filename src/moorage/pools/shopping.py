"""Decide what to buy for some pods. Nothing is changed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.pods import Pod, Shape
from moorage.ledger.arrays import Mask, Points, Rows
from moorage.ledger.ledger import Ledger
from moorage.pools.cart import Cart, Purchase
from moorage.pools.purse import Purse
from moorage.pools.wishes import insisting
from moorage.pools.zoning import Want, Zoning


class Order(NamedTuple):
    purchases: list[Purchase]
    seats: dict[str, int]  # By uid, the pods that go to nodes which are already there.
    pods: list[Pod]  # All that it places, in an order that their rules allow.
    ran_out: bool = False  # Some pod went without, for want of quota or stock.


NOTHING = Order([], {}, [])


class Shopping:
    """`new_purse` gives the quotas as they stand, afresh for each attempt."""

    def __init__(
        self, ledger: Ledger, new_purse: Callable[[], Purse], usable: Rows, *, borrowing: bool
    ) -> None:
        self._ledger, self._new_purse, self._usable = ledger, new_purse, usable
        self._borrowing = borrowing
        purse = new_purse()
        self._showroom, self._unlimited = purse.showroom, purse.unlimited()
        self._tiers = list(purse.tiers(borrowing=borrowing))
        self._affordable: Mask = np.zeros_like(self._unlimited)
        self._ranks: Points = self._showroom.prices / (1 + self._showroom.prices)
        for rank, tier in enumerate(self._tiers):
            more = purse.affordable(tier) & ~self._affordable
            self._ranks[more] += rank
            self._affordable |= more

    def for_all(self, pods: Sequence[Pod]) -> Order:
        """When there is not enough for all, the first pods are served."""
        for wants in self._wants(pods, self._affordable):
            hopeful = [pod for pod in pods if pod.shape in wants]
            order = self._attempt(hopeful, wants)
            if order.ran_out:
                order = self._ration(hopeful, wants, order.pods)
            if order.purchases:
                return order
        return NOTHING

    def one_node(self, pods: Sequence[Pod], among: Mask) -> Order:
        """A single node that takes all the pods, if there is one."""
        for wants in self._wants(pods, self._affordable & among):
            if all(pod.shape in wants for pod in pods):
                order = self._attempt(pods, wants, single=True)
                if len(order.pods) == len(pods):
                    return order
        return NOTHING

    def _wants(self, pods: Sequence[Pod], among: Mask) -> list[dict[Shape, Want]]:
        """Preferences start out as requirements, and are dropped if that gets nothing."""
        strict, relaxed = {}, {}
        for shape in dict.fromkeys(pod.shape for pod in pods):
            if (offers := self._showroom.suiting(shape) & among).any():
                relaxed[shape] = Want(shape, offers)
                strict[shape] = Want(insisting(shape), self._showroom.preferred(shape, offers))
        differ = any(
            want.shape is not shape or (want.offers != relaxed[shape].offers).any()
            for shape, want in strict.items()
        )
        return [strict, relaxed] if differ else [strict] if strict else []

    def _ration(self, pods: list[Pod], wants: dict[Shape, Want], served: list[Pod]) -> Order:
        """Find about the longest run of pods, from the first, that all get a node.

        The search starts from the number that were `served` with no thought for order.
        """
        safe = {shape for shape, want in wants.items() if (want.offers & self._unlimited).any()}
        certain = [pod for pod in pods if pod.shape in safe]
        rivals = [pod for pod in pods if pod.shape not in safe]
        enough, too_many, best = 0, len(rivals), NOTHING
        count = sum(pod.shape not in safe for pod in served)
        step = 1 + count // 16
        while too_many - enough > 1 + enough // 15:
            count = count if enough < count < too_many else (enough + too_many) // 2
            order = self._attempt(rivals[:count], wants)
            if order.ran_out:
                too_many, count = count, count - step
            else:
                enough, best, count = count, order, count + step
            step *= 2
        if best.purchases:
            return best
        return self._attempt(rivals[:too_many] + certain, wants)

    def _attempt(
        self, pods: Sequence[Pod], wants: dict[Shape, Want], *, single: bool = False
    ) -> Order:
        zoning = Zoning(self._ledger, self._showroom, self._ranks, self._usable)
        zoning.settle(pods, {pod.shape: wants[pod.shape] for pod in pods})
        if not zoning.batches:
            return NOTHING
        purse = self._new_purse()
        cart = Cart(self._ledger, purse, list(zoning.batches.values()))
        for tier in self._tiers:
            if not single:
                cart.fill(tier)
            elif cart.fill_one_node(tier):
                break
        means = purse.within_means(borrowing=self._borrowing)
        ran_out = any(not (batch.want.offers & means).any() for batch in cart.unserved())
        packed = {pod.uid: pod for each in cart.purchases for pod in each.pods}
        zoned = [
            pod for pod in zoning.order if packed.pop(pod.uid, None) or pod.uid in zoning.seats
        ]
        return Order(cart.purchases, zoning.seats, zoned + list(packed.values()), ran_out)
