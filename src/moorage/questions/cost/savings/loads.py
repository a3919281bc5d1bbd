"""Estimate what a pool's pods would cost on each offering, without packing them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.api.meta.quantity import PODS
from moorage.questions.cost.savings.hardware import Market, Mask
from moorage.questions.plan.bill import PricedNode
from moorage.questions.plan.usage import PodIndex

_MOST_SAMPLES = 12


class _Load(NamedTuple):
    pods: Counter[str]  # The requests of the pods that could move.
    largest: Counter[str]  # The most of each resource that one of them requests.
    daemons: Counter[str]


class NodeLoads:
    """Holds what runs on each node."""

    def __init__(self, index: PodIndex) -> None:
        self._loads = defaultdict[str, _Load](lambda: _Load(Counter(), Counter(), Counter()))
        for pod_set in index.pod_sets:
            requests = {**pod_set.shape.needs.requests, PODS: 1}
            for name, count in Counter(pod_set.nodes).items():
                pods, largest, daemons = self._loads[name]
                for resource, amount in requests.items():
                    if pod_set.shape.is_daemon_or_static:
                        daemons[resource] += amount * count
                    else:
                        pods[resource] += amount * count
                        largest[resource] = max(largest[resource], amount)

    def costs(self, nodes: Sequence[PricedNode], market: Market) -> "Costs":
        """Price the pods of all these nodes together, and those of some of the nodes alone."""
        loads = [load for node in nodes if (load := self._loads[node.name]).pods]
        whole = _Load(Counter(), Counter(), Counter())
        for pods, largest, daemons in loads:
            whole.pods.update(pods)
            whole = _Load(whole.pods, whole.largest | largest, whole.daemons | daemons)
        samples = loads[:: -(-len(loads) // _MOST_SAMPLES) or 1]
        alone = (load._replace(largest=load.pods) for load in samples)
        return Costs(np.array([_nodes_needed(load, market) for load in (whole, *alone)]))


class Costs(NamedTuple):
    """Holds how many nodes of each offering a load needs. The first load is the sum of all."""

    nodes: NDArray[np.float64]

    def share_saved(self, prices: NDArray[np.float64], today: Mask) -> NDArray[np.float64]:
        """Return for each offering the most that it saves of a load's lowest price today."""
        fits = np.isfinite(self.nodes)
        costs = np.where(fits, np.where(fits, self.nodes, 0) * prices, np.inf)
        lowest = costs[:, today].min(axis=1, initial=np.inf)
        known = np.isfinite(lowest) & (lowest > 0)
        shares: NDArray[np.float64] = 1 - costs[known] / lowest[known, None]
        most: NDArray[np.float64] = shares.max(axis=0, initial=0)
        return most


def _nodes_needed(load: _Load, market: Market) -> NDArray[np.float64]:
    needed = np.ones(len(market.offerings))
    for resource, amount in (+load.pods).items():
        # A resource that no type lists is one that devices or a later agent provide.
        if (sizes := market.allocatable(resource)).any():
            room = sizes - load.daemons[resource]
            nodes = np.ceil(amount / np.maximum(room, 1))
            needed = np.maximum(needed, np.where(room >= load.largest[resource], nodes, np.inf))
    return needed
