"""Price a demand as if pods and nodes could be divided at will, which gives a lower bound."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from moorage.api.core.pod import Shape
from moorage.api.meta.quantity import PODS, Resources
from moorage.ledger.arrays import Mask, Points, Rows
from moorage.ledger.holds import share
from moorage.pools.offerings import Offerings
from moorage.pools.offerings.columns import combined

if TYPE_CHECKING:
    from highspy import Highs


Need = tuple[Mask, Points]  # Some offerings, and a demand that only they can meet.


class ParetoFrontier:
    """Finds the offerings that no other equals in every resource at the same price or less.

    For speed, a set of offerings is held as the bits of an integer, with the cheapest in the lowest
    bit.
    """

    def __init__(self, free: Points, prices: Points) -> None:
        self._order = np.lexsort((*(-free.T), prices))
        self._columns = free[self._order].T.copy()
        self._larger: dict[int, int] = {}  # For each, those with more of some resource.
        self._found: dict[bytes, Rows] = {}

    def among(self, mask: Mask) -> Rows:
        key = mask.tobytes()
        if key not in self._found:
            kept, left = [], _bits(mask[self._order])
            while left:
                kept.append(first := (left & -left).bit_length() - 1)
                if first not in self._larger:
                    is_larger = self._columns > self._columns[:, first, None]
                    self._larger[first] = _bits(np.logical_or.reduce(is_larger))
                left &= self._larger[first]
            self._found[key] = self._order[kept]
        return self._found[key]


def _bits(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


class ShadowPrices:
    """A linear program over some offerings, whose duals say what each resource is worth."""

    def __init__(self, free: Points, prices: Points) -> None:
        count, resources = free.shape
        self._scale = np.maximum(free.max(axis=0), 1)
        self._unit = float(prices.max()) or 1.0
        self._sold = free.max(axis=0) > 0
        self._solver = solver = _program(prices / self._unit, np.full(count, np.inf))
        columns = np.arange(count, dtype=np.int32)
        for index in range(resources):
            supply = np.maximum(free[:, index], 0) / self._scale[index]
            solver.addRow(0, np.inf, count, columns, supply)

    def unit_prices(self, demand: Points) -> Points:
        """Return a price for each resource, at which the demand adds up to its least cost."""
        scaled = demand * self._sold / self._scale
        for index, amount in enumerate((scaled / (scaled.max() or 1)).tolist()):
            self._solver.changeRowBounds(index, amount, np.inf)
        self._solver.run()
        duals = np.maximum(self._solver.getSolution().row_dual, 0)
        prices: Points = duals * self._unit / self._scale
        return prices


def least_cost(free: Points, prices: Points, stock: Points, needs: Sequence[Need]) -> float:
    """Return the least cost of meeting all the needs, or 0 if they cannot be met.

    Needs may share nodes, but each requires at least one whole node among its offerings.
    """
    masks = np.array([mask for mask, _ in needs])
    signatures = combined([mask.astype(np.intp) for mask in masks], len(prices))
    is_useful, is_endless = masks.any(axis=0), np.isinf(stock)
    frontier, kept = ParetoFrontier(free, prices), [np.flatnonzero(is_useful & ~is_endless)]
    for signature in np.unique(signatures[is_useful]):
        kept.append(frontier.among(is_endless & (signatures == signature)))
    rows = np.concatenate(kept)
    unit = float(prices[rows].max(initial=0)) or 1.0
    solver = _program(prices[rows] / unit, stock[rows])
    for mask, demand in needs:
        columns = np.flatnonzero(mask[rows]).astype(np.int32)
        solver.addRow(1, np.inf, len(columns), columns, np.ones(len(columns)))
        for index in np.flatnonzero(demand):
            supply = np.maximum(free[rows[columns], index], 0)
            scale = supply.max(initial=1)
            solver.addRow(demand[index] / scale, np.inf, len(columns), columns, supply / scale)
    solver.run()
    is_solved = solver.getModelStatus().name == "kOptimal"
    return float(solver.getObjectiveValue()) * unit if is_solved else 0


def _program(costs: Points, most: Points) -> "Highs":
    """Set up a linear program that runs serially with no time limit, so that plans repeat.

    The number of threads is left alone, since HiGHS refuses to change it within a process.
    """
    import highspy  # Only a plan that launches nodes pays for loading it.

    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.silent()
    for option, value in (("presolve", "off"), ("solver", "simplex"), ("parallel", "off")):
        solver.setOptionValue(option, value)
    solver.addVars(len(costs), np.zeros(len(costs)), most)
    solver.changeColsCost(len(costs), np.arange(len(costs), dtype=np.int32), costs)
    return solver


# Leaving a need out only lowers the bound, and keeps the linear program small.
_MOST_NEEDS = 12


def lower_bound(offerings: Offerings, pods: Mapping[Shape, int], reserved: Resources) -> float:
    """Return an hourly list price that no nodes for these pods and `reserved` room can beat."""
    each = {shape: offerings.demand_of_each(shape) for shape in pods}
    names = sorted({PODS, *reserved, *(name for demand in each.values() for name in demand)})
    # These two are by the `id` of a mask.
    found: dict[int, Mask] = {}
    kinds: dict[int, Points] = {}
    wanted = [
        (offerings.compatible(shape), [count * share(each[shape], key) for key in names])
        for shape, count in pods.items()
    ]
    if reserved:
        anywhere = np.ones(len(offerings.items), np.bool_)
        wanted.append((anywhere, [reserved.get(name, 0) for name in names]))
    for mask, demand in wanted:
        if id(mask) in found or mask.any():
            found[id(mask)] = mask
            kinds[id(mask)] = kinds.get(id(mask), 0) + np.array(demand, np.float64)
    if not (kinds and offerings.items):
        return 0
    # Each mask is held as bits, since there may be hundreds of long ones.
    masks = np.array([np.packbits(mask) for mask in found.values()])
    demands = np.array(list(kinds.values()))
    weights = (demands / np.maximum(demands.sum(axis=0), 1)).sum(axis=1)
    heaviest = masks[np.argsort(-weights, kind="stable")[:_MOST_NEEDS]]
    needs = [
        (
            np.unpackbits(mask, count=len(offerings.items)).astype(np.bool_),
            demands[~(masks & ~mask).any(axis=1)].sum(axis=0),
        )
        for mask in np.vstack((np.bitwise_or.reduce(masks), heaviest))
    ]
    return least_cost(offerings.free_matrix(names), offerings.prices, offerings.stock, needs)
