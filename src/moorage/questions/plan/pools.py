"""Summarise each pool's and cohort's quota, usage and loans."""

from msgspec.structs import replace

from moorage.engine.inspect.pools import PoolInspector, PoolQuota
from moorage.questions.plan.cost import make_bill
from moorage.questions.plan.pods import PodIndex
from moorage.questions.plan.result import Bill, CohortUse, PoolUse, Summary, total_cost
from moorage.simulation import Cluster


def with_pools(
    summary: Summary, cluster: Cluster, pools: PoolInspector, pod_index: PodIndex
) -> Summary:
    quotas = pools.quotas()
    if not (quotas or pools.catalog().offerings):
        return summary
    bill = make_bill(cluster, pools, pod_index, summary.reservations)
    uses = [_pool_use(quota, bill) for quota in quotas]
    cohorts = [
        CohortUse(
            name=cohort.name,
            order="PrepaidFirst" if cohort.prepaid_first else "OwnQuotaFirst",
            reclaim=cohort.reclaim,
            members=[use for use in uses if use.cohort == cohort.name],
        )
        for cohort in pools.cohorts()
    ]
    by_name = sorted(uses, key=lambda use: use.name)
    return replace(summary, bill=bill, pools=by_name, cohorts=cohorts)


def _pool_use(quota: PoolQuota, bill: Bill) -> PoolUse:
    return PoolUse(
        name=quota.pool,
        cohort=quota.cohort,
        is_prepaid=quota.is_prepaid,
        cost=total_cost([node for node in bill.nodes if node.pool == quota.pool]),
        quota=quota.nominal,
        usage=dict(+quota.usage),
        borrowed=dict(+quota.borrowed),
        lent=dict(+quota.lent),
        idle_prepaid=quota.idle_prepaid,
    )
