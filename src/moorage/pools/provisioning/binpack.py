"""Pack by price: fill each promising offering with pods, and take the one that wastes least.

A pod's worth is its requests at the shadow prices of the linear program. So a node whose pods are
worth its own price is as good as any packing can be.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from moorage.ledger.arrays import Amounts, Mask, Points, Rows
from moorage.pools.offerings import Offerings
from moorage.pools.provisioning.pricing import ParetoFrontier, ShadowPrices

UNCAPPED = 2**40

# One fill looks at no more offerings times batches than this, which bounds its cost.
_MOST_CELLS = 3000
_MOST_BATCHES = 64
_SAMPLE_OFFERINGS = 12  # With so many batches, some of them fill any node well.
_STALE_SHARE = 0.95  # Unit prices are solved again when demand falls below this share.
_LEAST_REACH = 0.5  # An offering must suit this share of the demand to affect unit prices.
_GOOD_ENOUGH = 0.99  # A fill that is worth this share of the node's price is not improved.
_MOST_SWAPS = 6
_SWAP_SIZES = np.array([1, 2, 3, 4, 6])


class PodBatch(NamedTuple):
    """Pods that have the same requests and may use the same offerings."""

    demand: Sequence[int]
    pods: int
    mask: Mask
    cap: int = UNCAPPED  # At most this many pods of its family fit on one node.
    family: int = 0


NodeFill = dict[int, int]  # How many pods of each batch go on one node.


class Packer:
    """Proposes one node's pods at a time. The caller subtracts those that it uses from `left`.

    It works on only those offerings that some batch may use, and numbers them afresh.
    """

    def __init__(
        self, offerings: Offerings, resources: Sequence[str], batches: Sequence[PodBatch]
    ) -> None:
        masks = {id(batch.mask): batch.mask for batch in batches}
        self._is_used: Mask = reduce(np.logical_or, masks.values())
        self._rows = np.flatnonzero(self._is_used)
        room, prices = offerings.free_matrix(resources, self._rows), offerings.prices[self._rows]
        self.left: Amounts = np.array([batch.pods for batch in batches], dtype=np.int64)
        self._room, self._columns = room, room.T.copy()
        # A tiny charge for size makes the smaller of two equally priced offerings win.
        self._prices = prices + 1e-9 * (room / np.maximum(room.max(axis=0), 1)).clip(0).sum(axis=1)
        self._demand = np.array([batch.demand for batch in batches], dtype=np.float64)
        self._caps = np.array([batch.cap for batch in batches], dtype=np.int64)
        self._families = np.array([batch.family for batch in batches], dtype=np.intp)
        mask_ids: dict[bytes, int] = {}
        numbers = {
            key: mask_ids.setdefault(mask[self._rows].tobytes(), len(mask_ids))
            for key, mask in masks.items()
        }
        self._mask_of = np.array([numbers[id(batch.mask)] for batch in batches], dtype=np.intp)
        self._masks = np.array([np.frombuffer(key, dtype=np.bool_) for key in mask_ids])
        self._least_prices = np.array([prices[mask].min(initial=np.inf) for mask in self._masks])
        self._frontier = ParetoFrontier(room, self._prices)
        self._programs: dict[bytes, ShadowPrices] = {}
        self._available = b""
        self._choices: Amounts = np.zeros(len(mask_ids), dtype=np.int64)
        self._last_prices: tuple[Points, Points] | None = None  # A demand, and its unit prices.
        self._turn = 0

    def holders(self, fill: NodeFill) -> Mask:
        """Return the offerings that would take all of these pods."""
        batches = list(fill)
        total = np.array(list(fill.values())) @ self._demand[batches]
        holders: Mask = np.logical_and.reduce(self._columns >= total[:, None])
        for mask_id in set(self._mask_of[batches].tolist()):
            holders &= self._masks[mask_id]
        by_row = np.zeros_like(self._is_used)
        by_row[self._rows] = holders
        return by_row

    def cheapest(self, among: Mask) -> Rows:
        rows = np.flatnonzero(among[self._rows])
        prices = self._prices[rows]
        cheapest: Rows = self._rows[rows[prices == prices.min()]]
        return cheapest

    def next_fill(self, available: Mask) -> NodeFill:
        """Return the pods for the best next node, hardest first, or none if no pod can have one."""
        available = available[self._rows]
        if available.tobytes() != self._available:
            self._available = available.tobytes()
            self._choices = np.array([np.count_nonzero(mask & available) for mask in self._masks])
            self._last_prices = None
        has_offerings = self._choices[self._mask_of] > 0
        batches = np.flatnonzero((self.left > 0) & (self._caps > 0) & has_offerings)
        if not len(batches):
            return {}
        unit_prices = self._unit_prices(available, batches)
        worth = self._demand @ unit_prices
        # The pod with the fewest offerings, or else the largest pod, must be on the node.
        batches = batches[np.lexsort((-worth[batches], self._choices[self._mask_of[batches]]))]
        offerings = self._frontier.among(available & self._masks[self._mask_of[batches[0]]])
        is_everything = len(batches) <= _MOST_BATCHES
        batches = batches if is_everything else self._sample(batches, offerings)
        most = _MOST_CELLS // len(batches) if is_everything else _SAMPLE_OFFERINGS
        offerings = self._shortlist(offerings, batches, unit_prices, most)
        taken = self._fill_all(offerings, batches, unit_prices)
        if (taken @ worth[batches] < _GOOD_ENOUGH * self._prices[offerings]).all():
            self._improve(offerings, batches, taken, worth[batches])
        best = self._best(offerings, batches, taken, worth[batches], is_everything)
        counts = zip(batches.tolist(), taken[best].tolist(), strict=True)
        return {batch: count for batch, count in counts if count}

    def copies_of(self, fill: NodeFill) -> int:
        """Return how many nodes to launch with this fill.

        With few batches left it is half of what is possible, so that the rest can still be mixed.
        """
        copies = min(int(self.left[batch]) // count for batch, count in fill.items())
        return copies if np.count_nonzero(self.left) > _MOST_BATCHES else max(1, copies // 2)

    def _unit_prices(self, available: Mask, batches: Rows) -> Points:
        """Return each resource's price, reusing the last prices while demand is much the same."""
        wanted = self.left[batches, None] * self._demand[batches]
        total = wanted.sum(axis=0)
        if self._last_prices is None or (total < _STALE_SHARE * self._last_prices[0]).any():
            self._last_prices = total, self._solve_prices(available, batches, wanted)
        return self._last_prices[1]

    def _solve_prices(self, available: Mask, batches: Rows, wanted: Points) -> Points:
        mask_ids = self._mask_of[batches]
        rows = self._frontier.among(available & self._masks[np.unique(mask_ids)].any(axis=0))
        # A tiny node's cheap CPUs say nothing of the worth of pods that it could not hold.
        reach = self._masks[mask_ids, rows[:, None]] @ wanted
        reach = (reach / np.maximum(reach.max(axis=0), 1e-9))[:, wanted.any(axis=0)]
        rows = rows[(reach >= _LEAST_REACH).all(axis=1) | (reach > 0.99).any(axis=1)]
        room, prices = self._room[rows], self._prices[rows]
        if (key := rows.tobytes()) not in self._programs:
            self._programs[key] = ShadowPrices(room, prices)
        duals = self._programs[key].unit_prices(wanted.sum(axis=0))
        # A resource that is in surplus is worth nothing, but a pod must be worth something.
        floor: Points = 1e-3 * (prices[:, None] / np.maximum(room, 1e-9)).min(axis=0)
        unit_prices: Points = duals + floor * (room.max(axis=0) > 0)
        return unit_prices

    def _sample(self, batches: Rows, offerings: Rows) -> Rows:
        """Return the first batch, and an even sample of the others that may use these offerings.

        The sample differs with each call.
        """
        self._turn += 1
        suitable = np.count_nonzero(self._masks[:, offerings], axis=1)
        batches = batches[suitable[self._mask_of[batches]] > 0]
        stride = -(-len(batches) // _MOST_BATCHES)
        return np.concatenate((batches[:1], batches[1 + self._turn % stride :: stride]))

    def _shortlist(self, offerings: Rows, batches: Rows, unit_prices: Points, most: int) -> Rows:
        if len(offerings) <= most:
            return offerings
        wanted = np.minimum(self.left[batches], self._caps[batches]) @ self._demand[batches]
        promise = np.minimum(self._room[offerings], wanted) @ unit_prices / self._prices[offerings]
        return offerings[np.argsort(-promise, kind="stable")[:most]]

    def _fill_all(self, offerings: Rows, batches: Rows, unit_prices: Points) -> Amounts:
        """Fill all the offerings at once, each with the pods that best match its remaining room."""
        room, demand = self._room[offerings], self._demand[batches]
        takeable = self._takeable(offerings, batches)
        caps, families = self._caps[batches], self._families[batches]
        is_capped = caps < UNCAPPED
        # Pods that need many nodes, or particular ones, must not be left until last.
        urgency = np.where(is_capped, 1000.0, 1.0)
        urgency *= np.where(self._is_constrained(batches), 30.0, 1.0)
        scale = np.maximum(room, 1)
        shares = unit_prices * scale
        weights = (shares / shares.sum(axis=1, keepdims=True) + 0.25) / scale**2
        columns = demand.T.copy()
        appeal, thirds = columns * urgency, 1 / np.maximum(3 * demand, 1e-30)
        asks_none = np.where(demand > 0, 0, np.inf)
        has_families = len(set(families[is_capped].tolist())) < np.count_nonzero(is_capped)
        taken: Amounts = np.zeros_like(takeable)
        spare, free, nodes = np.minimum(takeable, caps), room.copy(), np.arange(len(offerings))
        chosen, counts = np.zeros_like(nodes), np.ones(len(nodes), dtype=np.int64)
        while np.count_nonzero(counts):
            taken[nodes, chosen] += counts
            spare[nodes, chosen] -= counts
            free -= counts[:, None] * demand[chosen]
            if has_families:
                is_family = families == families[chosen, None]
                of_family = (taken * is_family).sum(axis=1, keepdims=True)
                spare = np.minimum(spare, caps - of_family * is_family)
            fits = spare > 0
            for resource, column in enumerate(columns):
                fits &= column <= free[:, resource, None]
            chosen = ((free * weights) @ appeal * fits).argmax(axis=1)
            # Only a third of what fits is taken, so that the next choice can restore the balance.
            most = np.minimum.reduce(free * thirds[chosen] + asks_none[chosen], axis=1)
            counts = np.minimum(np.maximum(most, 1), spare[nodes, chosen]).astype(np.int64)
            counts *= fits[nodes, chosen]
        return taken

    def _takeable(self, offerings: Rows, batches: Rows) -> Amounts:
        """Return how many pods of each batch each offering could take if it had the room."""
        allowed = self._masks[self._mask_of[batches], offerings[:, None]]
        takeable: Amounts = self.left[batches] * allowed
        return takeable

    def _improve(self, offerings: Rows, batches: Rows, taken: Amounts, worth: Points) -> None:
        """Swap a few pods of one batch for as many as fit of another, while that adds worth."""
        demand, is_free = self._demand[batches], self._caps[batches] == UNCAPPED
        takeable = self._takeable(offerings, batches) * is_free
        promise = taken @ worth / self._prices[offerings]
        rows = np.argsort(-promise, kind="stable")[: _MOST_CELLS // 8 // len(batches) + 1]
        for _ in range(_MOST_SWAPS):
            movable = taken[rows] * is_free
            movable[:, 0] -= 1
            row, batch, count = np.nonzero(movable[:, :, None] >= _SWAP_SIZES)
            row, count = rows[row], _SWAP_SIZES[count]
            free = self._room[offerings[row]] - taken[row] @ demand + count[:, None] * demand[batch]
            fitting = (takeable[row] - taken[row]).astype(np.float64)
            for resource in range(demand.shape[1]):
                most = (free[:, resource, None] + 1e-6) / np.maximum(demand[:, resource], 1e-30)
                np.minimum(fitting, np.floor(most), out=fitting)
            gains = fitting * worth - (count * worth[batch])[:, None]
            gain, other = gains.max(axis=1), gains.argmax(axis=1)
            swaps = np.argsort(-gain, kind="stable")[: np.count_nonzero(gain > 1e-9)]
            rows, firsts = np.unique(row[swaps], return_index=True)
            if not len(swaps := swaps[firsts]):
                return
            taken[rows, batch[swaps]] -= count[swaps]
            taken[rows, other[swaps]] += fitting[swaps, other[swaps]].astype(np.int64)

    def _is_constrained(self, batches: Rows) -> Mask:
        """Return which batches have about as few offerings to choose from as the first."""
        choices = self._choices[self._mask_of[batches]]
        is_constrained: Mask = choices <= 1.5 * choices[0]
        return is_constrained

    def _stranding(self, batches: Rows, taken: Amounts, worth: Points) -> Points:
        """Estimate, per fill, the later waste on nodes that capped pods need but cannot fill."""
        rest = self.left[batches] - taken
        nodes = np.ceil(rest / self._caps[batches]) * (self._caps[batches] < UNCAPPED)
        least = (nodes * self._least_prices[self._mask_of[batches]]).max(axis=1)
        stranding: Points = np.maximum(least - rest @ worth, 0)
        return stranding

    def _best(
        self, offerings: Rows, batches: Rows, taken: Amounts, worth: Points, is_everything: bool
    ) -> int:
        """Return the index of the fill that wastes least, or of one that ends the job for less."""
        prices, values = self._prices[offerings], taken @ worth
        # Waste is measured against the constrained pods alone. The others only fill gaps, and are
        # no reason to launch a larger node of an expensive type.
        waste = prices - values + (self._stranding(batches, taken, worth) if is_everything else 0)
        waste /= taken @ (worth * self._is_constrained(batches))
        best = int(np.lexsort((-values, waste.round(4)))[0])
        whole = np.flatnonzero((taken == self.left[batches]).all(axis=1))
        if is_everything and len(whole) and best not in whole:
            rest = self.left[batches] - taken[best]
            hardest = self._masks[self._mask_of[batches[rest > 0][0]]]
            least = max(rest @ worth, self._prices[hardest].min())
            cheapest = int(whole[prices[whole].argmin()])
            return cheapest if prices[cheapest] <= (prices[best] + least) * (1 + 1e-6) else best
        return best
