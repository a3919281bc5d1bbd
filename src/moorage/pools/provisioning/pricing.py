"""What a demand would cost if pods and nodes could be cut up at will, which nothing can beat."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage.api.core.pod import Shape
from moorage.api.meta.quantity import PODS, Resources
from moorage.ledger.arrays import Mask, Points, Rows
from moorage.ledger.holds import share
from moorage.pools.offerings.offerings import Offerings

if TYPE_CHECKING:
    from highspy import Highs


class Need(NamedTuple):
    """Demand that only some offers can meet."""

    offers: Mask
    demand: Points


class ParetoFrontier:
    """Finds the offers that no other matches in every resource at the same price or less.

    Sets of offers are the bits of an integer, the cheapest lowest, since it is asked often.
    """

    def __init__(self, room: Points, prices: Points) -> None:
        self._order = np.lexsort((*(-room.T), prices))
        self._columns = room[self._order].T.copy()
        self._larger: dict[int, int] = {}  # Those with more of some resource than one offer.
        self._found: dict[bytes, Rows] = {}

    def among(self, offers: Mask) -> Rows:
        key = offers.tobytes()
        if key not in self._found:
            kept, left = [], _bits(offers[self._order])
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
    """A linear program over some offers, whose duals say what each resource is worth."""

    def __init__(self, room: Points, prices: Points) -> None:
        offers, resources = room.shape
        self._scale = np.maximum(room.max(axis=0), 1)
        self._unit = float(prices.max()) or 1.0
        self._sold = room.max(axis=0) > 0
        self._solver = solver = _program(prices / self._unit, np.full(offers, np.inf))
        columns = np.arange(offers, dtype=np.int32)
        for index in range(resources):
            supply = np.maximum(room[:, index], 0) / self._scale[index]
            solver.addRow(0, np.inf, offers, columns, supply)

    def unit_prices(self, demand: Points) -> Points:
        """Their product with the demand is its least cost."""
        scaled = demand * self._sold / self._scale
        for index, amount in enumerate((scaled / (scaled.max() or 1)).tolist()):
            self._solver.changeRowBounds(index, amount, np.inf)
        self._solver.run()
        duals = np.maximum(self._solver.getSolution().row_dual, 0)
        prices: Points = duals * self._unit / self._scale
        return prices


def least_cost(room: Points, prices: Points, stock: Points, needs: Sequence[Need]) -> float:
    """Needs may share nodes, and each takes at least one whole. 0 if they cannot be met."""
    masks = np.array([need.offers for need in needs])
    signatures = np.unique(masks, axis=1, return_inverse=True)[1].ravel()
    is_useful, is_endless = masks.any(axis=0), np.isinf(stock)
    frontier, kept = ParetoFrontier(room, prices), [np.flatnonzero(is_useful & ~is_endless)]
    for signature in np.unique(signatures[is_useful]):
        kept.append(frontier.among(is_endless & (signatures == signature)))
    rows = np.concatenate(kept)
    unit = float(prices[rows].max(initial=0)) or 1.0
    solver = _program(prices[rows] / unit, stock[rows])
    for offers, demand in needs:
        columns = np.flatnonzero(offers[rows]).astype(np.int32)
        solver.addRow(1, np.inf, len(columns), columns, np.ones(len(columns)))
        for index in np.flatnonzero(demand):
            supply = np.maximum(room[rows[columns], index], 0)
            scale = supply.max(initial=1)
            solver.addRow(demand[index] / scale, np.inf, len(columns), columns, supply / scale)
    solver.run()
    is_solved = solver.getModelStatus().name == "kOptimal"
    return float(solver.getObjectiveValue()) * unit if is_solved else 0


def _program(costs: Points, most: Points) -> "Highs":
    """Serial and with no time limit, so that a plan repeats.

    The number of threads is left alone: HiGHS refuses to run with another than the process began.
    """
    import highspy  # Only a plan that buys something pays for loading it.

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
    """Per hour at list prices, for the pods and for room that is `reserved` beside them."""
    names = sorted({PODS, *reserved, *(name for each in pods for name in each.needs.requests)})
    kinds: dict[bytes, Points] = {}
    for shape, count in pods.items():
        if (offers := offerings.compatible(shape)).any():
            demand = np.array([share(shape.needs.requests, name) for name in names], np.float64)
            kinds[offers.tobytes()] = kinds.get(offers.tobytes(), 0) + count * demand
    if reserved:
        anywhere = np.ones(len(offerings.items), np.bool_).tobytes()
        demand = np.array([reserved.get(name, 0) for name in names], np.float64)
        kinds[anywhere] = kinds.get(anywhere, 0) + demand
    if not (kinds and offerings.items):
        return 0
    masks = np.array([np.frombuffer(each, np.bool_) for each in kinds])
    demands = np.array(list(kinds.values()))
    weights = (demands / np.maximum(demands.sum(axis=0), 1)).sum(axis=1)
    heaviest = masks[np.argsort(-weights, kind="stable")[:_MOST_NEEDS]]
    needs = [
        Need(offers, demands[~(masks & ~offers).any(axis=1)].sum(axis=0))
        for offers in np.vstack((masks.any(axis=0), heaviest))
    ]
    counts = (each.instance.offering.count for each in offerings.items)
    stock = np.array([np.inf if count is None else count for count in counts], np.float64)
    return least_cost(offerings.free_matrix(names), offerings.prices, stock, needs)
