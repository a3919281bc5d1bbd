"""Count by arithmetic about how many pods of one shape the pools' limits still allow.

Packing a whole pool takes the solver a thousand times as long.
"""

import numpy as np

from moorage.api.core.pod import Shape
from moorage.api.karpenter.labels import CAPACITY_TYPE
from moorage.api.meta.quantity import PODS
from moorage.api.meta.selectors import HOSTNAME, ZONE
from moorage.ledger.arrays import Amounts, Mask, Points, Rows
from moorage.ledger.ledger import Ledger
from moorage.placement.plugins.pod_topology_spread import counts_itself
from moorage.pools.cohort.admission import QuotaSnapshot, QuotaSource
from moorage.pools.offerings import Offerings


def copies_per_node(offerings: Offerings, shape: Shape) -> Amounts:
    """Return how many such pods each offering has the resources for."""
    demand = {**offerings.demand_of_each(shape), PODS: 1}
    copies: Amounts = np.min([offerings.free(name) // n for name, n in demand.items()], axis=0)
    return copies


def count_headroom(ledger: Ledger, quotas: QuotaSnapshot, shape: Shape, wanted: int) -> list[int]:
    """Return about how many copies new nodes would hold, in each zone if they spread over zones.

    The list is empty if only the solver can tell, or if `wanted` copies might not all get a node.
    Every offering that suits the pod must take some quota, and none may have a stock.
    """
    offerings = quotas.offerings
    possible = offerings.compatible(shape) & quotas.within_quota(borrowing=False)
    if not (_has_simple_rules(ledger, shape) and _goes_by_price(quotas, shape, possible)):
        return []
    copies, cost = _copies_and_cost(ledger, offerings, shape)
    zones = _zones(ledger, offerings, shape, possible)
    filled, is_sure = np.zeros(len(zones)), False
    for source in quotas.sources:
        by_zone = [source.rows[zone[source.rows]] for zone in zones]
        if not any(map(len, by_zone)):
            continue
        if not all(map(len, by_zone)):
            return []
        limit = _Limit(quotas, source, copies, cost)
        is_sure |= limit.allows_a_node_each(by_zone, wanted)
        filled += [limit.fill(rows, 1 / len(zones)) for rows in by_zone]
    if not (is_sure and filled.all()):
        return []
    # The zones end up with equal numbers of pods, so one that holds fewer takes more of the quota.
    return [round(len(zones) / float((1 / filled).sum()))] * len(zones)


class _Limit:
    """What is left of one pool's limit, and what each offering would take of it."""

    def __init__(
        self, quotas: QuotaSnapshot, source: QuotaSource, copies: Amounts, cost: Points
    ) -> None:
        self._prices, self._copies, self._cost = quotas.offerings.prices, copies, cost
        self._sizes = {name: quotas.offerings.size(name) for name in source.account.nominal}
        self._left = {name: quotas.remaining(source, name, borrowing=False) for name in self._sizes}

    def allows_a_node_each(self, by_zone: list[Rows], pods: int) -> bool:
        """Say whether the limit covers whatever could be bought for the price of a node a pod.

        The solver spends no more than that, so it serves these pods whichever nodes it chooses.
        """
        rows = np.concatenate(by_zone)
        prices = self._prices[rows]
        spent = pods * max(self._prices[of_zone].min() for of_zone in by_zone)
        return bool(prices.all()) and all(
            spent * (size[rows] / prices).max() <= self._left[name]
            for name, size in self._sizes.items()
        )

    def fill(self, rows: Rows, share: float) -> int:
        """Spend a share of the limit on the best offerings that fit, and return their pods."""
        left, pods = {name: amount * share for name, amount in self._left.items()}, 0
        while True:
            for name, size in self._sizes.items():
                rows = rows[size[rows] <= max(0, left[name])]
            if not len(rows):
                return pods
            best = rows[self._cost[rows].argmin()]
            taken = {name: int(size[best]) for name, size in self._sizes.items() if size[best]}
            nodes = int(min(left[name] // amount for name, amount in taken.items()))
            pods += nodes * int(self._copies[best])
            for name, amount in taken.items():
                left[name] -= nodes * amount


def _has_simple_rules(ledger: Ledger, shape: Shape) -> bool:
    """Say whether the pod at most repels others from its node, and spreads itself over zones."""
    of_others = (term for term in ledger.topology.terms_about(shape) if term.required)
    if shape.device_claims or (ledger.devices and ledger.devices.backed_resources(shape)):
        return False  # Several nodes may reach one device, or several pods share one claim.
    return (
        not (shape.claims or shape.needs.disks or shape.needs.ports or shape.is_daemon_or_static)
        and all(term.topology_key == HOSTNAME and term.weight < 0 for term in shape.terms)
        and all(term.topology_key == HOSTNAME or term.weight > 0 for term in of_others)
        and all(rule.topology_key == ZONE and counts_itself(shape, rule) for rule in shape.spreads)
    )


def _goes_by_price(quotas: QuotaSnapshot, shape: Shape, possible: Mask) -> bool:
    """Say whether nothing but the price chooses among a pool's offerings."""
    offerings = quotas.offerings
    rules = (pool.spec.template.spec.requirements for pool in offerings.pools.values())
    return not (
        quotas.loans.cohort_of
        or any(rule.min_values for of_pool in rules for rule in of_pool)
        or (possible & offerings.having(CAPACITY_TYPE, "reserved")).any()
        or offerings.preferred(shape, possible) is not possible
    )


def _copies_and_cost(ledger: Ledger, offerings: Offerings, shape: Shape) -> tuple[Amounts, Points]:
    """Return how many copies each offering holds, and the cost by which the solver ranks it."""
    copies = copies_per_node(offerings, shape)
    own = [term for term in shape.terms if ledger.selectors.selects(term.pods, shape)]
    if any(term.required for term in own):
        copies = np.minimum(copies, 1)
    # Pods that would rather be apart get a node each, and only then fill those nodes.
    return copies, offerings.prices / (1 if own else np.maximum(copies, 1))


def _zones(ledger: Ledger, offerings: Offerings, shape: Shape, possible: Mask) -> list[Mask]:
    """Split the offerings by the zones that must all get pods. A zone may have no offering."""
    if not shape.spreads:
        return [possible]
    codes = offerings.label(ZONE)
    firsts = np.unique(codes[possible], return_index=True)[1]
    offered = {offerings.items[row].labels[ZONE] for row in np.flatnonzero(possible)[firsts]}
    names = offered | {node.labels.get(ZONE, "") for node in ledger.nodes.nodes if node}
    if any(spread.min_domains > len(offered) for spread in shape.spreads):
        return []
    return [possible & offerings.having(ZONE, name) for name in sorted(names - {""})]
