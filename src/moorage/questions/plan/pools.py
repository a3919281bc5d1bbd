"""Summarise the pools: their quotas and loans, and what nodes cost before and after a plan."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.pod import Shape
from moorage.api.karpenter.labels import DRAINING, PACKED_FOR
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.reasons import DRIFTED, EMPTY, EXPIRED, GANG_TIMED_OUT, RECLAIMED, UNDERUTILIZED
from moorage.engine.inspect.pools import PoolInspector, PoolQuota
from moorage.questions.plan import result
from moorage.questions.plan.bill import Bill, Commitment, DisruptionReason, PricedNode, total_cost
from moorage.questions.plan.result import Summary
from moorage.questions.plan.usage import PodIndex
from moorage.simulation import Cluster

if TYPE_CHECKING:
    from moorage.questions.plan.list_prices import ListPrices

_REASONS: dict[str, DisruptionReason] = {
    EMPTY: "empty",
    GANG_TIMED_OUT: "empty",
    UNDERUTILIZED: "consolidated",
    DRIFTED: "drifted",
    EXPIRED: "expired",
    RECLAIMED: "reclaimed",
}
_SAVINGS = ("empty", "consolidated", "expired")


def with_pools(
    summary: Summary,
    cluster: Cluster,
    pools: PoolInspector,
    pod_index: PodIndex,
    list_prices: "ListPrices | None",
) -> Summary:
    quotas = pools.quotas()
    prices = (member.price for cohort in pools.cohorts() for member in cohort.members)
    if not (quotas or pools.catalog().offerings or any(prices)):
        return summary
    bill = _make_bill(cluster, pools, pod_index, summary, list_prices)
    uses = [_pool_use(quota, bill) for quota in quotas]
    loans = [result.Loan(**loan._asdict()) for loan in pools.loans()]
    cohort_of = {use.name: use.cohort for use in uses}
    cohorts = [
        result.CohortUse(
            name=cohort.name,
            order="PrepaidFirst" if cohort.prepaid_first else "OwnQuotaFirst",
            reclaim=cohort.reclaim,
            members=[use for use in uses if use.cohort == cohort.name],
            loans=[loan for loan in loans if cohort_of[loan.lender] == cohort.name],
        )
        for cohort in pools.cohorts()
    ]
    by_name = sorted(uses, key=lambda use: use.name)
    return replace(summary, bill=bill, pools=by_name, cohorts=cohorts)


def _pool_use(quota: PoolQuota, bill: Bill) -> result.PoolUse:
    nodes = [node for node in bill.nodes if node.pool == quota.pool]
    return result.PoolUse(
        name=quota.pool,
        cohort=quota.cohort,
        is_prepaid=quota.is_prepaid,
        cost=total_cost(nodes, (own for own in bill.commitments if own.pool == quota.pool)),
        quota=quota.nominal,
        usage=dict(+quota.usage),
        borrowed=dict(+quota.borrowed),
        lent=dict(+quota.lent),
        idle_prepaid=quota.idle_prepaid,
    )


def _make_bill(
    cluster: Cluster,
    pools: PoolInspector,
    index: PodIndex,
    summary: Summary,
    list_prices: "ListPrices | None",
) -> Bill:
    price = partial(_price_nodes, pools, list_prices)
    history = _History(cluster)
    ever, gone, bought = history.first_seen, history.given_up, history.bought
    evictions = Counter(item.stored.pod.node for item in cluster.removed if item.cause == "evicted")
    final = price(index.nodes)
    today = price((ever[name] for name in ever if name not in bought), as_given=True)
    kept = final
    if any(gone.get(name) in _SAVINGS for name in today):
        unsaved = (name for name in ever if bought.get(name) not in _SAVINGS)
        names = [name for name in unsaved if name not in gone or gone[name] in _SAVINGS]
        kept = price((ever[name] for name in names), as_given=True)
    new = [replace(node, reason=bought[name]) for name, node in final.items() if name in bought]
    used = {node.instance_type for node in (*today.values(), *final.values())}
    types = (product.type for product in pools.catalog().offerings.values())
    sources = {item.prices for item in types if item.prices and item.name in used}
    commitments = _commitments(pools, final.values())
    return Bill(
        prices=list_prices.sources(sources) if list_prices else sorted(sources),
        today=total_cost(today.values(), commitments),
        before_savings=total_cost(kept.values(), commitments),
        after=total_cost(final.values(), commitments),
        nodes=list(final.values()),
        bought=new,
        given_up=[
            replace(node, reason=gone[name], pods_moved=evictions[name])
            for name, node in today.items()
            if name in gone
        ],
        pods_moved=sum(evictions[name] for name in gone if gone[name] == "consolidated"),
        lower_bound=_bound(pools, index, summary, bought) if new else 0,
        is_karpenters=_has_karpenters_nodes(cluster, today.values()),
        commitments=commitments,
    )


def _commitments(pools: PoolInspector, nodes: Collection[PricedNode]) -> list[Commitment]:
    """List the prepaid quotas. One that has a price is paid for even if its pool is gone."""
    quotas = {quota.pool: quota.nominal for quota in pools.quotas()}
    return [
        Commitment(
            pool=member.pool,
            cohort=cohort.name,
            price=member.price,
            quota=quotas.get(member.pool, member.quota or {}),
            used=min(1, round(sum(node.prepaid_by.get(member.pool, 0) for node in nodes), 12)),
        )
        for cohort in pools.cohorts()
        for member in cohort.members
        if member.prepaid and (member.price or member.pool in quotas)
    ]


def _has_karpenters_nodes(cluster: Cluster, nodes: Iterable[PricedNode]) -> bool:
    """Say whether pools have more of these nodes than the input has claims of Moorage's."""
    stored = (*(removal.stored for removal in cluster.removed), *cluster.table(NodeClaim).values())
    given = (item.record for item in stored if item.source)
    ours = sum(isinstance(item, NodeClaim) and PACKED_FOR in item.annotations for item in given)
    return sum(bool(node.pool) for node in nodes) > ours


class _History:
    """Records which nodes a plan launched and removed, and why. It ignores those of `--delete`."""

    def __init__(self, cluster: Cluster) -> None:
        removed = [removal.stored for removal in cluster.removed]
        self.given_up: dict[str, DisruptionReason] = {
            stored.record.name: _REASONS[drain[0]]
            for stored in removed
            if isinstance(stored.record, Node) and (drain := _drain(stored.record))
            if drain[0] in _REASONS
        }
        ordered = {
            stored.record.name
            for stored in (*removed, *cluster.table(NodeClaim).values())
            if isinstance(stored.record, NodeClaim) and stored.source is None
        }
        self.first_seen: dict[str, Node] = {}
        # The reason is why the replaced nodes went.
        self.bought: dict[str, DisruptionReason | None] = {}
        latest: Sequence[str] = ()
        for node in (event for event in cluster.events if type(event) is Node):
            name = node.name
            latest = _drain(node) or latest
            is_known = name in self.given_up or cluster.get(Node, node.key)
            if is_known and name not in self.first_seen:
                self.first_seen[name] = node
                if name in ordered:
                    # An expired node is drained before its replacement exists, so cannot name it.
                    is_successor = latest and (latest[0] == EXPIRED or name in latest)
                    self.bought[name] = _REASONS.get(latest[0]) if is_successor else None


def _drain(node: Node) -> Sequence[str]:
    """Return the reason, start time and replacement claims of a node's drain, if it has one."""
    return node.pool_info.annotations.get(DRAINING, "").split() if node.pool_info else ()


def _price_nodes(
    pools: PoolInspector,
    list_prices: "ListPrices | None",
    nodes: Iterable[Node],
    *,
    as_given: bool = False,
) -> dict[str, PricedNode]:
    by_name = {node.name: node for node in nodes}
    prices = pools.prices(by_name.values(), as_given=as_given)
    priced = [PricedNode(**price._asdict()) for price in prices]
    if list_prices:
        priced = [list_prices.complete(node, by_name[node.name]) for node in priced]
    return {node.name: node for node in priced}


def _bound(pools: PoolInspector, index: PodIndex, summary: Summary, nodes: Container[str]) -> float:
    """Return a lower bound on the list price of any nodes that could hold what `nodes` hold."""
    pods: Counter[Shape] = Counter()
    for pod_set in index.pod_sets:
        if not pod_set.shape.is_daemon_or_static:
            pods[pod_set.shape] += sum(name in nodes for name in pod_set.nodes)
    reserved = result.add_up(use.idle for use in summary.reservations if use.node in nodes)
    return pools.lowest_price(+pods, reserved)
