"""The metrics of node pools. This is imported only with `--provisioner`."""

from collections import Counter
from collections.abc import Callable, Mapping

from prometheus_client import Gauge

from moorage.api.meta.quantity import CPU, Resources
from moorage.kube.metrics import gauge
from moorage.pools.cohort.quota import Account
from moorage.pools.controller import PoolController
from moorage.pools.status import idle_prepaid

_BY_RESOURCE = ["pool", "resource"]
_QUOTAS: Mapping[Gauge, Callable[[Account], Resources]] = {
    gauge("pool_quota", "A pool's nominal quota.", _BY_RESOURCE): lambda account: account.nominal,
    gauge("pool_usage", "The capacity of its nodes.", _BY_RESOURCE): lambda account: account.usage,
    gauge("pool_borrowed", "Usage that is on loan.", _BY_RESOURCE): lambda account: (
        account.borrowed
    ),
    gauge("pool_lent", "Quota that other pools use.", _BY_RESOURCE): lambda account: account.lent,
    gauge("pool_idle_prepaid", "Quota that is paid for and unused.", _BY_RESOURCE): idle_prepaid,
}
_PRICE = gauge("pool_hourly_price", "What a pool's nodes cost, as far as it is known.", ["pool"])
_LAUNCHING = gauge("launching_nodes", "NodeClaims whose nodes are not ready yet.")
_DRAINING = gauge("draining_nodes", "Nodes that Moorage is draining, by reason.", ["reason"])


def refresh(pools: PoolController | None) -> None:
    for labelled in (*_QUOTAS, _PRICE, _DRAINING):
        labelled.clear()
    _LAUNCHING.set(len(pools.launches.expected) if pools else 0)
    if pools is None:
        return
    loans = pools.store.loans
    for pool, account in loans.accounts.items():
        _PRICE.labels(pool).set(0)
        for metric, amounts_of in _QUOTAS.items():
            amounts = dict.fromkeys(account.nominal, 0) | dict(amounts_of(account))
            for resource, amount in amounts.items():
                metric.labels(pool, resource).set(amount / 1000 if resource == CPU else amount)
    for machine in loans.machines:
        _PRICE.labels(machine.pool).inc(loans.price_of(machine) or 0)
    reasons = Counter(machine.draining for machine in pools.inventory.machines if machine.draining)
    for reason, count in reasons.items():
        _DRAINING.labels(reason).set(count)
