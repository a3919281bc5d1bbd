"""Keep the objects' prices, lenders and statuses in step with usage."""

from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from moorage.api.actions import Patch
from moorage.api.karpenter.labels import AWAITED_DRIVERS, BORROWED_FROM, NODES, PRICE
from moorage.api.meta.objects import Object
from moorage.api.meta.quantity import CPU, MEMORY, PODS, Resources, format_resources
from moorage.api.meta.selectors import Labels
from moorage.api.moorage.cohort import Cohort, CohortStatus
from moorage.pools.cohort.loans import Loans
from moorage.pools.cohort.quota import Account
from moorage.pools.machine import Machine, Phase
from moorage.pools.nodeclaim.template import format_price
from moorage.pools.state import PoolState

_ALWAYS_REPORTED = dict.fromkeys((CPU, MEMORY, NODES, PODS), 0)


def status_patches(state: PoolState, *, of_pools: bool) -> Iterator[Patch]:
    loans = state.loans
    for machine in loans.machines:
        yield from _machine_patches(machine, loans)
    for cohort in state.cohorts.values():
        yield from _cohort_patches(cohort, loans)
    for pool in state.pools.values() if of_pools else ():
        usage = _ALWAYS_REPORTED | dict.fromkeys(pool.reported, 0) | loans.accounts[pool.name].usage
        if usage != pool.reported:
            yield Patch(pool, {"status": {"resources": format_resources(usage)}}, status=True)


def idle_prepaid(account: Account) -> Resources:
    names = account.nominal if account.member.prepaid else ()
    return {name: n for name in names if (n := account.idle(name))}


def _machine_patches(machine: Machine, loans: Loans) -> Iterator[Patch]:
    price = loans.price_of(machine)
    wanted = {
        PRICE: None if price is None else format_price(price),
        BORROWED_FROM: ",".join(loans.lenders_of(machine)) or None,
    }
    bearers: list[tuple[Object, Labels]] = []
    if machine.claim:
        bearers.append((machine.claim, machine.claim.annotations))
    if machine.node and machine.node.pool_info:
        bearers.append((machine.node, machine.node.pool_info.annotations))
    for target, annotations in bearers:
        changes = {key: text for key, text in wanted.items() if annotations.get(key) != text}
        # A driver that restarts later on must not make the node look new again.
        if AWAITED_DRIVERS in annotations and machine.phase is Phase.READY:
            changes[AWAITED_DRIVERS] = None
        if changes:
            yield Patch(target, {"metadata": {"annotations": changes}})


def _cohort_patches(cohort: Cohort, loans: Loans) -> Iterator[Patch]:
    accounts = [loans.accounts[pool] for pool in loans.members_of(cohort.name)]
    members = [
        {
            "nodePool": account.member.pool,
            "usage": format_resources(_usage_under_quota(account)),
            "borrowed": format_resources(+account.borrowed),
            "lent": format_resources(+account.lent),
        }
        for account in accounts
    ]
    status = {
        "members": members,
        "usage": _total(map(_usage_under_quota, accounts)),
        "borrowed": _total(account.borrowed for account in accounts),
        "lent": _total(account.lent for account in accounts),
        "idlePrepaid": _total(map(idle_prepaid, accounts)),
    }
    if msgspec.convert(status, CohortStatus) != cohort.status:
        yield Patch(cohort, {"status": status}, status=True)


def _usage_under_quota(account: Account) -> Resources:
    return {name: amount for name in account.nominal if (amount := account.usage[name])}


def _total(parts: Iterable[Resources]) -> str:
    total = sum(map(Counter, parts), Counter[str]())
    return ",".join(f"{name}={amount}" for name, amount in format_resources(total).items()) or "0"
