"""Forecast roughly what Karpenter will launch for more pods than one step can pack."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.core.pod import Pod, Shape
from moorage.api.meta.quantity import PODS
from moorage.ledger.arrays import Mask
from moorage.pools.cohort.admission import QuotaSnapshot
from moorage.pools.offerings import PoolOffering


class Forecast(NamedTuple):
    offering: PoolOffering
    nodes: int  # It is 0 if nothing limits the offering, so that there is nothing to set aside.
    shapes: list[Shape]


def forecast(pods: Sequence[Pod], quotas: QuotaSnapshot) -> Iterator[Forecast]:
    """Yield the nodes that the pods' requests add up to within nominal quota, and debit them.

    Rules about other pods are ignored.
    """
    groups: dict[int, tuple[Mask, Counter[Shape]]] = {}
    for shape, count in Counter(pod.shape for pod in pods).items():
        mask = quotas.offerings.compatible(shape)
        if id(mask) not in groups:
            groups[id(mask)] = mask, Counter()
        groups[id(mask)][1][shape] = count
    offerings, unlimited = quotas.offerings, quotas.unlimited()
    tiers = [tier for tier in quotas.tiers(borrowing=False) if not tier.prepaid]
    for mask, counts in groups.values():
        demand, shapes = Counter({PODS: counts.total()}), list(counts)
        for shape, count in counts.items():
            for name, amount in shape.needs.requests.items():
                demand[name] += count * amount
        left = 1.0  # The share of the demand that has no node yet.
        for tier in tiers:
            while left > 0 and len(rows := np.flatnonzero(mask & quotas.available(tier))):
                room = np.maximum(offerings.free_matrix(list(demand), rows), 1)
                needed = (np.array(list(demand.values()), np.float64) / room).max(axis=1)
                best = int((np.ceil(needed * left) * offerings.prices[rows]).argmin())
                row, wanted, nodes = int(rows[best]), math.ceil(needed[best] * left), 0
                while nodes < wanted and not unlimited[row] and quotas.available(tier)[row]:
                    quotas.debit(row)
                    nodes += 1
                first = int((1 - left) * len(shapes))
                left = 0 if unlimited[row] or nodes == wanted else left - nodes / needed[best]
                served = shapes[first : math.ceil((1 - left) * len(shapes))]
                yield Forecast(offerings.items[row], nodes, served)
