"""A price that no choice of nodes for some pods can beat."""

from collections.abc import Mapping

import numpy as np

from moorage.api.pods import Shape
from moorage.api.quantity import PODS, Resources
from moorage.ledger.arrays import Points
from moorage.ledger.holds import share
from moorage.pools.pricing import Need, least_cost
from moorage.pools.showroom import Showroom

# Leaving a need out only lowers the bound, and keeps the linear program small.
_MOST_NEEDS = 12


def lower_bound(showroom: Showroom, pods: Mapping[Shape, int], reserved: Resources) -> float:
    """Per hour at list prices, for the pods and for room that is `reserved` beside them."""
    names = sorted({PODS, *reserved, *(name for each in pods for name in each.needs.requests)})
    kinds: dict[bytes, Points] = {}
    for shape, count in pods.items():
        if (offers := showroom.suiting(shape)).any():
            demand = np.array([share(shape.needs.requests, name) for name in names], np.float64)
            kinds[offers.tobytes()] = kinds.get(offers.tobytes(), 0) + count * demand
    if reserved:
        anywhere = np.ones(len(showroom.offers), np.bool_).tobytes()
        demand = np.array([reserved.get(name, 0) for name in names], np.float64)
        kinds[anywhere] = kinds.get(anywhere, 0) + demand
    if not (kinds and showroom.offers):
        return 0
    masks = np.array([np.frombuffer(each, np.bool_) for each in kinds])
    demands = np.array(list(kinds.values()))
    weights = (demands / np.maximum(demands.sum(axis=0), 1)).sum(axis=1)
    heaviest = masks[np.argsort(-weights, kind="stable")[:_MOST_NEEDS]]
    needs = [
        Need(offers, demands[~(masks & ~offers).any(axis=1)].sum(axis=0))
        for offers in np.vstack((masks.any(axis=0), heaviest))
    ]
    counts = (each.product.offering.count for each in showroom.offers)
    stock = np.array([np.inf if count is None else count for count in counts], np.float64)
    return least_cost(showroom.rooms(names), showroom.prices, stock, needs)
