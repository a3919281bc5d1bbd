"""Pack by price: fill each promising offer with pods, and take the one that wastes least.

A pod is worth its requests at the prices of the linear program, so a node that is worth its own
price is as good as any packing can be.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.ledger.arrays import Amounts, Mask, Points, Rows
from moorage.pools.provisioning.pricing import ParetoFrontier, ShadowPrices

UNCAPPED = 2**40

# Offers times lots that one fill looks at, which keeps its cost the same however many there are.
_MOST_CELLS = 3000
_MOST_LOTS = 64
_SAMPLE_OFFERS = 12  # With more lots than that, some fill any node well.
_STALE_SHARE = 0.95  # Of the demand that unit prices were asked for.
_LEAST_REACH = 0.5  # Of the demand, that an offer must suit to have a say in unit prices.
_GOOD_ENOUGH = 0.99  # Of a node's price, in worth.
_MOST_SWAPS = 6
_SWAP_SIZES = np.array([1, 2, 3, 4, 6])


class PodBatch(NamedTuple):
    """Pods that are alike to the packer."""

    demand: Sequence[int]
    pods: int
    offers: Mask
    cap: int = UNCAPPED  # The most on one node, together with the rest of its family.
    family: int = 0


NodeFill = dict[int, int]  # How many pods of each lot.


class Packer:
    def __init__(self, room: Points, prices: Points, lots: Sequence[PodBatch]) -> None:
        self.left: Amounts = np.array([lot.pods for lot in lots], dtype=np.int64)
        self._room, self._columns = room, room.T.copy()
        # What costs nothing is still not to be wasted.
        self._prices = prices + 1e-9 * (room / np.maximum(room.max(axis=0), 1)).clip(0).sum(axis=1)
        self._demand = np.array([lot.demand for lot in lots], dtype=np.float64)
        self._caps = np.array([lot.cap for lot in lots], dtype=np.int64)
        self._families = np.array([lot.family for lot in lots], dtype=np.intp)
        kinds: dict[bytes, int] = {}
        numbers = [kinds.setdefault(lot.offers.tobytes(), len(kinds)) for lot in lots]
        self._kind_of = np.array(numbers, dtype=np.intp)
        self._masks = np.array([np.frombuffer(each, dtype=np.bool_) for each in kinds])
        self._least_prices = np.where(self._masks, prices, prices.max()).min(axis=1)
        self._frontier = ParetoFrontier(room, self._prices)
        self._markets: dict[bytes, ShadowPrices] = {}
        self._affordable = b""
        self._choices: Amounts = np.zeros(len(kinds), dtype=np.int64)
        self._quote: tuple[Points, Points] | None = None  # A demand, and its unit prices.
        self._turn = 0

    def holders(self, load: NodeFill) -> Mask:
        """The offers that would take all of these pods."""
        lots = list(load)
        total = np.array(list(load.values())) @ self._demand[lots]
        holders: Mask = np.logical_and.reduce(self._columns >= total[:, None])
        for kind in set(self._kind_of[lots].tolist()):
            holders &= self._masks[kind]
        return holders

    def cheapest(self, among: Mask) -> Rows:
        rows = np.flatnonzero(among)
        prices = self._prices[rows]
        cheapest: Rows = rows[prices == prices.min()]
        return cheapest

    def next_load(self, affordable: Mask) -> NodeFill:
        """The best node's pods, the hardest to place first. Empty if no pod can have a node."""
        if affordable.tobytes() != self._affordable:
            self._affordable = affordable.tobytes()
            self._choices = (self._masks & affordable).sum(axis=1)
            self._quote = None
        lots = np.flatnonzero(
            (self.left > 0) & (self._caps > 0) & (self._choices[self._kind_of] > 0)
        )
        if not len(lots):
            return {}
        unit_prices = self._unit_prices(affordable, lots)
        worth = self._demand @ unit_prices
        # The pod with the fewest offers to choose from, or else the largest, must be on the node.
        lots = lots[np.lexsort((-worth[lots], self._choices[self._kind_of[lots]]))]
        offers = self._frontier.among(affordable & self._masks[self._kind_of[lots[0]]])
        is_everything = len(lots) <= _MOST_LOTS
        lots = lots if is_everything else self._sample(lots)
        most = _MOST_CELLS // len(lots) if is_everything else _SAMPLE_OFFERS
        offers = self._shortlist(offers, lots, unit_prices, most)
        taken = self._fill(offers, lots, unit_prices)
        if (taken @ worth[lots] < _GOOD_ENOUGH * self._prices[offers]).all():
            self._improve(offers, lots, taken, worth[lots])
        best = self._best(offers, lots, taken, worth[lots], is_everything)
        return {lot: n for lot, n in zip(lots.tolist(), taken[best].tolist(), strict=True) if n}

    def copies_of(self, load: NodeFill) -> int:
        """Of few lots half are kept back, so that what is left can still be mixed."""
        copies = min(int(self.left[lot]) // count for lot, count in load.items())
        return copies if np.count_nonzero(self.left) > _MOST_LOTS else max(1, copies // 2)

    def _unit_prices(self, affordable: Mask, lots: Rows) -> Points:
        """The last ones stand while they are for much the same demand."""
        wanted = self.left[lots, None] * self._demand[lots]
        total = wanted.sum(axis=0)
        if self._quote is None or (total < _STALE_SHARE * self._quote[0]).any():
            self._quote = total, self._ask_market(affordable, lots, wanted)
        return self._quote[1]

    def _ask_market(self, affordable: Mask, lots: Rows, wanted: Points) -> Points:
        kinds = self._kind_of[lots]
        rows = self._frontier.among(affordable & self._masks[np.unique(kinds)].any(axis=0))
        # A tiny node's cheap CPUs say nothing of the worth of pods that it could not hold.
        reach = self._masks[kinds, rows[:, None]] @ wanted
        reach = (reach / np.maximum(reach.max(axis=0), 1e-9))[:, wanted.any(axis=0)]
        rows = rows[(reach >= _LEAST_REACH).all(axis=1) | (reach > 0.99).any(axis=1)]
        room, prices = self._room[rows], self._prices[rows]
        if (key := rows.tobytes()) not in self._markets:
            self._markets[key] = ShadowPrices(room, prices)
        duals = self._markets[key].unit_prices(wanted.sum(axis=0))
        # A resource that is in surplus is worth nothing, but a pod must be worth something.
        floor: Points = 1e-3 * (prices[:, None] / np.maximum(room, 1e-9)).min(axis=0)
        unit_prices: Points = duals + floor * (room.max(axis=0) > 0)
        return unit_prices

    def _sample(self, lots: Rows) -> Rows:
        """The first, and others of every size, in turn."""
        self._turn += 1
        stride = -(-len(lots) // _MOST_LOTS)
        return np.concatenate((lots[:1], lots[1 + self._turn % stride :: stride]))

    def _shortlist(self, offers: Rows, lots: Rows, unit_prices: Points, most: int) -> Rows:
        if len(offers) <= most:
            return offers
        wanted = np.minimum(self.left[lots], self._caps[lots]) @ self._demand[lots]
        promise = np.minimum(self._room[offers], wanted) @ unit_prices / self._prices[offers]
        return offers[np.argsort(-promise, kind="stable")[:most]]

    def _fill(self, offers: Rows, lots: Rows, unit_prices: Points) -> Amounts:
        """Fill all the offers at once, each with the pods that best match the room it has left."""
        room, demand = self._room[offers], self._demand[lots]
        stock = self._stock(offers, lots)
        caps, families = self._caps[lots], self._families[lots]
        is_capped = caps < UNCAPPED
        # Pods that need many nodes, or particular ones, must not be left until last.
        urgency = np.where(is_capped, 1000.0, 1.0) * np.where(self._is_picky(lots), 30.0, 1.0)
        scale = np.maximum(room, 1)
        shares = unit_prices * scale
        weights = (shares / shares.sum(axis=1, keepdims=True) + 0.25) / scale**2
        columns = demand.T.copy()
        appeal, thirds = columns * urgency, 1 / np.maximum(3 * demand, 1e-30)
        asks_none = np.where(demand > 0, 0, np.inf)
        has_families = len(set(families[is_capped].tolist())) < np.count_nonzero(is_capped)
        taken: Amounts = np.zeros_like(stock)
        spare, free, each = np.minimum(stock, caps), room.copy(), np.arange(len(offers))
        chosen, counts = np.zeros(len(offers), dtype=np.intp), np.ones(len(offers), dtype=np.int64)
        while np.count_nonzero(counts):
            taken[each, chosen] += counts
            spare[each, chosen] -= counts
            free -= counts[:, None] * demand[chosen]
            if has_families:
                is_kin = families == families[chosen, None]
                kin = (taken * is_kin).sum(axis=1, keepdims=True)
                spare = np.minimum(spare, caps - kin * is_kin)
            fits = spare > 0
            for resource, column in enumerate(columns):
                fits &= column <= free[:, resource, None]
            chosen = ((free * weights) @ appeal * fits).argmax(axis=1)
            # A third of what fits, so that the next choice can restore the balance.
            most = np.minimum.reduce(free * thirds[chosen] + asks_none[chosen], axis=1)
            counts = np.minimum(np.maximum(most, 1), spare[each, chosen]).astype(np.int64)
            counts *= fits[each, chosen]
        return taken

    def _stock(self, offers: Rows, lots: Rows) -> Amounts:
        """How many pods of each lot each offer could take, were there room."""
        stock: Amounts = self.left[lots] * self._masks[self._kind_of[lots], offers[:, None]]
        return stock

    def _improve(self, offers: Rows, lots: Rows, taken: Amounts, worth: Points) -> None:
        """Swap a few pods of one lot for as many as fit of another, while that adds worth."""
        demand, is_free = self._demand[lots], self._caps[lots] == UNCAPPED
        stock = self._stock(offers, lots) * is_free
        promise = taken @ worth / self._prices[offers]
        rows = np.argsort(-promise, kind="stable")[: _MOST_CELLS // 8 // len(lots) + 1]
        for _ in range(_MOST_SWAPS):
            movable = taken[rows] * is_free
            movable[:, 0] -= 1
            row, lot, count = np.nonzero(movable[:, :, None] >= _SWAP_SIZES)
            row, count = rows[row], _SWAP_SIZES[count]
            free = self._room[offers[row]] - taken[row] @ demand + count[:, None] * demand[lot]
            fitting = (stock[row] - taken[row]).astype(np.float64)
            for resource in range(demand.shape[1]):
                most = (free[:, resource, None] + 1e-6) / np.maximum(demand[:, resource], 1e-30)
                np.minimum(fitting, np.floor(most), out=fitting)
            gains = fitting * worth - (count * worth[lot])[:, None]
            gain, other = gains.max(axis=1), gains.argmax(axis=1)
            swaps = np.argsort(-gain, kind="stable")[: np.count_nonzero(gain > 1e-9)]
            rows, firsts = np.unique(row[swaps], return_index=True)
            if not len(swaps := swaps[firsts]):
                return
            taken[rows, lot[swaps]] -= count[swaps]
            taken[rows, other[swaps]] += fitting[swaps, other[swaps]].astype(np.int64)

    def _is_picky(self, lots: Rows) -> Mask:
        """Whether each is about as short of offers as the first."""
        choices = self._choices[self._kind_of[lots]]
        is_picky: Mask = choices <= 1.5 * choices[0]
        return is_picky

    def _stranding(self, lots: Rows, taken: Amounts, worth: Points) -> Points:
        """What the nodes that capped pods still need will waste, for want of pods to fill them."""
        rest = self.left[lots] - taken
        nodes = np.ceil(rest / self._caps[lots]) * (self._caps[lots] < UNCAPPED)
        least = (nodes * self._least_prices[self._kind_of[lots]]).max(axis=1)
        stranding: Points = np.maximum(least - rest @ worth, 0)
        return stranding

    def _best(
        self, offers: Rows, lots: Rows, taken: Amounts, worth: Points, is_everything: bool
    ) -> int:
        prices, values = self._prices[offers], taken @ worth
        # Easy pods only fill gaps: they are no reason for a larger node of a dear kind.
        waste = prices - values + (self._stranding(lots, taken, worth) if is_everything else 0)
        waste /= taken @ (worth * self._is_picky(lots))
        best = int(np.lexsort((-values, waste.round(4)))[0])
        whole = np.flatnonzero((taken == self.left[lots]).all(axis=1))
        if is_everything and len(whole) and best not in whole:
            rest = self.left[lots] - taken[best]
            hardest = self._masks[self._kind_of[lots[rest > 0][0]]]
            least = max(rest @ worth, self._prices[hardest].min())
            cheapest = int(whole[prices[whole].argmin()])
            return cheapest if prices[cheapest] <= (prices[best] + least) * (1 + 1e-6) else best
        return best
