"""Summarise each pool's and cohort's quota, usage and loans."""

from msgspec.structs import replace

from moorage.pools.cohort.loans import Loans
from moorage.pools.status import accounts_of, idle_prepaid
from moorage.pools.store import Store
from moorage.questions.plan.cost import make_bill
from moorage.questions.plan.pods import PodIndex
from moorage.questions.plan.result import Bill, CohortUse, PoolUse, Summary, total_cost
from moorage.simulation import Cluster


def with_pools(summary: Summary, cluster: Cluster, store: Store, pod_index: PodIndex) -> Summary:
    inventory, loans = store.inventory, store.loans
    if not (inventory.pools or inventory.catalog.offerings):
        return summary
    bill = make_bill(cluster, store, pod_index, summary.reservations)
    pools = {name: _pool_use(name, loans, bill) for name in sorted(inventory.pools)}
    cohorts = [
        CohortUse(
            name=name,
            order="PrepaidFirst" if cohort.prepaid_first else "OwnQuotaFirst",
            reclaim=cohort.reclaim,
            members=[pools[account.member.pool] for account in accounts_of(cohort, loans)],
        )
        for name, cohort in sorted(inventory.cohorts.items())
    ]
    return replace(summary, bill=bill, pools=list(pools.values()), cohorts=cohorts)


def _pool_use(name: str, loans: Loans, bill: Bill) -> PoolUse:
    account, cohort = loans.accounts[name], loans.cohort_of.get(name)
    return PoolUse(
        name=name,
        cohort=cohort.name if cohort else "",
        is_prepaid=account.member.prepaid,
        cost=total_cost([node for node in bill.nodes if node.pool == name]),
        quota=account.nominal,
        usage=dict(+account.usage),
        borrowed=dict(+account.borrowed),
        lent=dict(+account.lent),
        idle_prepaid=idle_prepaid(account),
    )
