"""Find why no pool launches a node for a pod."""

from moorage.api.core.pod import Shape
from moorage.api.karpenter.labels import CAPACITY_TYPE, POOL
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.quantity import format_amount
from moorage.api.reasons import LaunchReason, LaunchRule, QuotaShortage
from moorage.ledger.arrays import Mask
from moorage.pools.cohort import quota
from moorage.pools.cohort.admission import QuotaSnapshot, QuotaSource
from moorage.pools.offerings import Catalog, offerings_of
from moorage.pools.offerings.labels import given_labels
from moorage.pools.state import PoolState

MOST_POOLS = 5
_CAPACITY_TYPES = ("on-demand", "reserved", "spot")


def why_no_node(shape: Shape, state: PoolState, quotas: QuotaSnapshot) -> list[LaunchReason]:
    """Return the reasons of the first few pools. Pools whose nodes suit the pod come first."""
    compatible = quotas.offerings.compatible(shape)
    of_pool = {name: quotas.offerings.having(POOL, name) for name in state.pools}
    names = sorted(of_pool, key=lambda name: (not (compatible & of_pool[name]).any(), name))
    reasons = [
        _reason(shape, state.pools[name], of_pool[name], state.catalog, quotas)._replace(pool=name)
        for name in names[:MOST_POOLS]
    ]
    if others := names[MOST_POOLS:]:
        reasons.append(LaunchReason(LaunchRule.MORE_POOLS, str(len(others))))
    return reasons


def why_no_offerings(pool: NodePool, catalog: Catalog) -> LaunchReason:
    """Return why a pool's requirements match nothing in the catalog."""
    if not catalog.offerings:
        return LaunchReason(LaunchRule.NO_CATALOG)
    priced = {capacity_type for _, _, capacity_type in catalog.offerings}
    rules = [rule for rule in pool.requirements.requirements if rule.key == CAPACITY_TYPE]
    allowed = [name for name in _CAPACITY_TYPES if all(rule.allows(name) for rule in rules)]
    if allowed and priced.isdisjoint(allowed):
        return LaunchReason(LaunchRule.NO_PRICES, " or ".join(allowed))
    hardware = catalog.hardware(pool.requirements)
    node_class = pool.spec.template.spec.node_class_ref
    listed = [instance.labels for instance in catalog.offerings.values()]
    launched = catalog.for_pool(node_class, given_labels(pool)).values()
    if any(map(hardware.matches, listed)):
        return LaunchReason(LaunchRule.NODE_CLASS, f"{node_class.kind}/{node_class.name}")
    keys = set().union(*listed, *(instance.labels for of_type in launched for instance in of_type))
    for rule in hardware.requirements:
        if not (rule.key in keys or rule.allows(None)):
            return LaunchReason(LaunchRule.UNKNOWN_LABEL, rule.key)
    return LaunchReason(LaunchRule.NO_OFFERINGS)


def _reason(
    shape: Shape, pool: NodePool, of_pool: Mask, catalog: Catalog, quotas: QuotaSnapshot
) -> LaunchReason:
    if not pool.launches:
        return LaunchReason(LaunchRule.NOT_LAUNCHING)
    if not of_pool.any():
        if any(offerings_of(pool, catalog)):
            return LaunchReason(LaunchRule.OUT_OF_SERVICE)
        return why_no_offerings(pool, catalog)
    compatible = quotas.offerings.compatible(shape) & of_pool
    if not compatible.any():
        if rejections := list(quotas.offerings.rejections(shape, of_pool)):
            # The last rule that any offering got as far as is the one in the way.
            return LaunchReason(LaunchRule.INCOMPATIBLE, mismatch=rejections[-1])
        return LaunchReason(LaunchRule.MIN_VALUES)
    if not (compatible := compatible & quotas.in_stock).any():
        return LaunchReason(LaunchRule.SOLD_OUT)
    if (compatible & quotas.within_quota(borrowing=True)).any():
        if (compatible & quotas.within_quota(borrowing=False)).any() or not quotas.loans.cohort_of:
            return LaunchReason(LaunchRule.TOPOLOGY)
        return LaunchReason(LaunchRule.WITHHELD)
    source = next(source for source in quotas.sources if compatible[source.rows].any())
    shortage = _shortage(quotas, source, compatible)
    return LaunchReason(*_why_no_loan(quotas, source, shortage), shortage=shortage)


def _shortage(quotas: QuotaSnapshot, source: QuotaSource, compatible: Mask) -> QuotaShortage:
    """Find the resource whose quota rules out most of the pool's compatible offerings."""
    account, rows = source.account, source.rows[compatible[source.rows]]
    too_large = {}
    for name in sorted(account.nominal):
        sizes = quotas.offerings.size(name)[rows]
        too_large[name] = sizes[sizes > max(0, quotas.remaining(source, name, borrowing=True))]
    resource = max(too_large, key=lambda name: len(too_large[name]))
    usage, nominal = account.usage[resource], account.nominal[resource]
    needed = int(too_large[resource].min())
    return QuotaShortage(resource, usage, nominal, account.lent[resource], needed)


def _why_no_loan(
    quotas: QuotaSnapshot, source: QuotaSource, shortage: QuotaShortage
) -> tuple[LaunchRule, str]:
    """Return the rule that keeps a pool from borrowing what it lacks, and what that rule names."""
    account, loans, resource = source.account, quotas.loans, shortage.resource
    cohort = loans.cohort_of.get(account.member.pool)
    if cohort is None:
        return LaunchRule.LIMIT, ""
    if shortage.needed > quota.entitlement(account, resource, borrowing=True):
        limit = account.member.borrowing_limit[resource]
        return LaunchRule.BORROWING_LIMIT, format_amount(resource, limit)
    for other in loans.cohort_members[account.member.pool]:
        if other is not account and resource in other.nominal and other.idle(resource):
            is_stranded = shortage.needed > loans.growth_allowed(account, resource)
            if other not in source.lenders or (is_stranded and other.member.prepaid):
                return LaunchRule.OTHER_HARDWARE, other.member.pool
            if other.lendable(resource) < other.idle(resource):
                return LaunchRule.LENDING_LIMIT, other.member.pool
    return LaunchRule.COHORT_FULL, str(cohort)
