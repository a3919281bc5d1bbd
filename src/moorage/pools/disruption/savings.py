"""Say which savings are worth evicting pods for, and estimate where there may be one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.core.pod import Pod
from moorage.api.karpenter.labels import CAPACITY_TYPE, POOL
from moorage.api.meta.quantity import PODS, Resources
from moorage.ledger.arrays import Mask
from moorage.ledger.resources import UNLIMITED
from moorage.pools.disruption.candidates import DisruptionCandidate
from moorage.pools.offerings import Offerings
from moorage.pools.provisioning.pricing import ParetoFrontier, ShadowPrices
from moorage.pools.state import PoolState

# A consolidation must save this share of the price of the nodes that it drains, and for each pod
# that it moves this much an hour, which is 50 cents a month.
_LEAST_SHARE = 0.05
_LEAST_PER_POD = 0.5 / 730
# Undoing Moorage's own packing must save a larger share, which grows with each pod that is moved.
# Otherwise a cluster that was bought in batches would move most of its pods for a few percent.
_SHARE_PER_PACKED_POD = 0.01
_MOST_SHARE = 0.2
# New nodes are not packed perfectly either, so a node may waste this share when full, and stay.
_TOLERATED_SHARE = 0.1
# Nodes that agree in these labels are held to the prices of the offerings that agree with them.
_COMPARABLE_BY = (POOL, CAPACITY_TYPE, "kubernetes.io/arch")


def least_saving(state: PoolState, nodes: Sequence[DisruptionCandidate], price: float) -> float:
    """Return the hourly saving that justifies draining these nodes, which cost `price` together."""
    pods = sum(len(node.reschedulable) for node in nodes)
    packed = sum(len(node.reschedulable) for node in nodes if node.is_as_packed(state.digest))
    share = min(max(_LEAST_SHARE, _SHARE_PER_PACKED_POD * packed), _MOST_SHARE)
    return max(share * price, _LEAST_PER_POD * pods) * (1 - 1e-9)


def total_requests(offerings: Offerings, pods: Iterable[Pod]) -> Resources:
    total: defaultdict[str, int] = defaultdict(int)
    for pod in pods:
        total[PODS] += 1
        for name, amount in offerings.demand_of_each(pod.shape).items():
            total[name] += amount * (name != PODS)
    return total


class ResourcePrices:
    """Prices resources by the packer's linear program. No nodes hold pods for less than that."""

    def __init__(self) -> None:
        self._programs: dict[tuple[Offerings, bytes, tuple[str, ...]], ShadowPrices] = {}

    def for_demand(self, offerings: Offerings, among: Mask, demand: Resources) -> dict[str, float]:
        """Return each resource's hourly price, if the demand is met from these offerings."""
        names = tuple(sorted(demand))
        if not among.any():
            return {}
        if (key := (offerings, among.tobytes(), names)) not in self._programs:
            free, prices = (
                offerings.free_matrix(names, np.flatnonzero(among)),
                offerings.prices[among],
            )
            rows = ParetoFrontier(free, prices).among(np.ones(len(prices), dtype=np.bool_))
            self._programs[key] = ShadowPrices(free[rows], prices[rows])
        amounts = np.array([demand[name] for name in names], dtype=np.float64)
        return dict(zip(names, self._programs[key].unit_prices(amounts).tolist(), strict=True))


def worth(amounts: Resources, unit_prices: dict[str, float]) -> float:
    return sum(price * amounts.get(name, 0) for name, price in unit_prices.items())


class NodeWaste(NamedTuple):
    """How a node's price compares with what its pods are worth."""

    candidate: DisruptionCandidate
    per_pod: float  # The most that moving its pods to new nodes could save, for each of them.
    is_wasteful: bool  # That saving would be worth it.
    is_overpriced: bool  # It would be wasteful even if it were full.


def rank_by_waste(
    state: PoolState, candidates: Sequence[DisruptionCandidate], prices: ResourcePrices
) -> list[NodeWaste]:
    """Return the nodes, none of which may be empty, with the most waste for each pod first."""
    alike = defaultdict[tuple[str, ...], list[DisruptionCandidate]](list)
    for candidate in candidates:
        labels = candidate.machine.labels
        alike[tuple(labels.get(key, "") for key in _COMPARABLE_BY)].append(candidate)
    offerings, resources, ranked = state.offerings(()), state.ledger.resources, []
    devices = offerings.devices
    for values, nodes in alike.items():
        among = np.ones(len(offerings.items), dtype=np.bool_)
        for key, value in zip(_COMPARABLE_BY, values, strict=True):
            among &= offerings.having(key, value) if value else True
        loads, demand = [total_requests(offerings, node.pods) for node in nodes], Counter[str]()
        for load in loads:
            demand.update(load)
        unit_prices = prices.for_demand(offerings, among, demand)
        for node, load in zip(nodes, loads, strict=True):
            price = state.loans.price_of(node.machine) or 0
            # Free devices are not counted, so a node with them is never taken to be overpriced.
            spare = {
                name: UNLIMITED
                if devices and devices.backs(name)
                else int(resources[name].free[node.row])
                for name in unit_prices
            }
            waste = round(price - worth(load, unit_prices), 7)
            is_wasteful = waste >= least_saving(state, [node], price)
            is_overpriced = waste - worth(spare, unit_prices) > _TOLERATED_SHARE * price
            ranked.append(NodeWaste(node, waste / load[PODS], is_wasteful, is_overpriced))
    return sorted(ranked, key=lambda node: (-node.per_pod, node.candidate.machine.name))
