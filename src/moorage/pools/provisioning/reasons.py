"""Why no pool launches a node for a pod."""

from collections import Counter

import numpy as np

from moorage.api.core.pod import Shape
from moorage.api.karpenter.labels import CAPACITY_TYPE, POOL
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.quantity import format_amount
from moorage.ledger.arrays import Mask
from moorage.pools.cohort import quota
from moorage.pools.cohort.admission import QuotaSnapshot, QuotaSource
from moorage.pools.offerings.catalog import Catalog
from moorage.pools.offerings.offerings import offerings_of
from moorage.pools.state import Inventory

_MOST_POOLS = 5


def why_no_node(shape: Shape, inventory: Inventory, quotas: QuotaSnapshot) -> str:
    """The pools that would suit it come first."""
    compatible = quotas.offerings.compatible(shape)
    offers = {name: quotas.offerings.having(POOL, name) for name in inventory.pools}
    names = sorted(offers, key=lambda name: (not (compatible & offers[name]).any(), name))
    reasons = [
        f"NodePool/{name} {_reason(shape, inventory.pools[name], offers[name], inventory, quotas)}"
        for name in names[:_MOST_POOLS]
    ]
    if len(names) > _MOST_POOLS:
        reasons.append(f"and {len(names) - _MOST_POOLS} more")
    return f"launch: {'; '.join(reasons)}." if reasons else ""


def why_no_offers(pool: NodePool, catalog: Catalog) -> str:
    if not catalog.offerings:
        return "has no InstanceCatalog to buy from"
    listed = {terms for _, _, terms in catalog.offerings}
    rules = [each for each in pool.requirements.requirements if each.key == CAPACITY_TYPE]
    wanted = [t for t in ("on-demand", "reserved", "spot") if all(r.allows(t) for r in rules)]
    if wanted and listed.isdisjoint(wanted):
        terms = " or ".join(wanted)
        return f"allows only {terms} capacity, and the catalog has no {terms} prices"
    return "allows nothing that the catalog offers"


def _reason(
    shape: Shape, pool: NodePool, offers: Mask, inventory: Inventory, quotas: QuotaSnapshot
) -> str:
    if not pool.launches:
        return "is static, not ready or being deleted"
    if not offers.any():
        if any(offerings_of(pool, inventory.catalog, {})):
            return "has offers only in places that are out of service"
        return why_no_offers(pool, inventory.catalog)
    compatible = quotas.offerings.compatible(shape) & offers
    if not compatible.any():
        return _mismatch(quotas.offerings.rejections(shape, offers))
    if not (compatible := compatible & quotas.in_stock).any():
        return "has only sold-out offerings that suit the pod"
    if (compatible & quotas.within_quota(borrowing=True)).any():
        if (compatible & quotas.within_quota(borrowing=False)).any() or not quotas.loans.cohort_of:
            return "cannot meet the pod's rules about other pods or volumes"
        return "cannot borrow quota that its owner is waiting for, or meet the pod's other rules"
    limits = (
        _limit(quotas, each, compatible) for each in quotas.sources if compatible[each.rows].any()
    )
    return next(limits)


def _mismatch(objections: Counter[str]) -> str:
    if not objections:
        return "has too few kinds of node that suit the pod, for its minValues"
    # The last rule that any offer got as far as is the one in the way.
    return f"has no node that suits the pod ({list(objections)[-1].removeprefix('node(s) ')})"


def _limit(quotas: QuotaSnapshot, source: QuotaSource, compatible: Mask) -> str:
    account, rows = source.account, source.rows[compatible[source.rows]]
    rooms = {
        name: quotas.remaining(source, name, borrowing=True) for name in sorted(account.nominal)
    }
    sizes = {name: quotas.offerings.size(name)[rows] for name in rooms}
    resource = max(rooms, key=lambda name: np.count_nonzero(sizes[name] > max(0, rooms[name])))
    needed = int(sizes[resource][sizes[resource] > max(0, rooms[resource])].min())

    def shown(amount: int) -> str:
        return format_amount(resource, amount)

    state = f"{shown(account.usage[resource])} of {shown(account.nominal[resource])} in use"
    if account.lent[resource]:
        state += f", {shown(account.lent[resource])} lent"
    at_limit = f"is at its {resource} limit ({state}, {shown(needed)} more needed)"
    cohort = quotas.loans.cohort_of.get(account.member.pool)
    if cohort is None:
        return at_limit
    if needed > quota.entitlement(account, resource, borrowing=True):
        limit = shown(account.member.borrowing_limit[resource])
        return f"{at_limit} and its borrowingLimit of {limit}"
    for fellow in quotas.loans.cohort_members[account.member.pool]:
        if fellow is not account and resource in fellow.nominal and fellow.idle(resource):
            is_stranded = needed > quotas.loans.growth_allowed(account, resource)
            if fellow not in source.lenders or (is_stranded and fellow.member.prepaid):
                return (
                    f"{at_limit}, and the idle quota of {fellow.member.pool} is for other hardware"
                )
            if fellow.lendable(resource) < fellow.idle(resource):
                return f"{at_limit}, and {fellow.member.pool} is held to its lendingLimit"
    return f"{at_limit}, and {cohort} has too little left to lend"
