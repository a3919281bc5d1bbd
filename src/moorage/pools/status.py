"""Keep the objects' prices, lenders and statuses in step with usage."""

from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from moorage.api.actions import Patch
from moorage.api.karpenter.labels import BORROWED_FROM, NODES, PRICE
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.objects import Object
from moorage.api.meta.quantity import CPU, MEMORY, PODS, Quantities, Resources, format_resources
from moorage.api.meta.selectors import Labels
from moorage.api.moorage.cohort import Cohort, CohortMemberStatus, CohortStatus
from moorage.pools.cohort.loans import Loans
from moorage.pools.cohort.quota import Account
from moorage.pools.nodeclaim.template import format_price
from moorage.pools.state import Inventory, Machine

_ALWAYS_REPORTED = dict.fromkeys((CPU, MEMORY, NODES, PODS), 0)


def corrections(inventory: Inventory, loans: Loans, *, of_pools: bool) -> Iterator[Patch]:
    for machine in loans.machines:
        yield from _machine_patches(machine, loans)
    for cohort in inventory.cohorts.values():
        if (status := _cohort_status(cohort, loans)) != cohort.status:
            blank = dict.fromkeys(CohortStatus.__struct_encode_fields__)
            yield Patch(cohort, {"status": blank | _as_json(status)}, status=True)
    for pool in inventory.pools.values() if of_pools else ():
        yield from _pool_patches(pool, loans.accounts[pool.name])


def accounts_of(cohort: Cohort, loans: Loans) -> list[Account]:
    return [loans.accounts[pool] for pool in loans.members_of(cohort.name)]


def counted_usage(account: Account) -> Resources:
    """Of the resources that have a quota."""
    return {name: n for name in account.nominal if (n := account.usage[name])}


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
        if changes := {key: text for key, text in wanted.items() if annotations.get(key) != text}:
            yield Patch(target, {"metadata": {"annotations": changes}})


def _pool_patches(pool: NodePool, account: Account) -> Iterator[Patch]:
    usage = _ALWAYS_REPORTED | dict.fromkeys(pool.reported, 0) | account.usage
    if usage != pool.reported:
        yield Patch(pool, {"status": {"resources": format_resources(usage)}}, status=True)


def _cohort_status(cohort: Cohort, loans: Loans) -> CohortStatus:
    accounts = accounts_of(cohort, loans)
    members = (
        CohortMemberStatus(
            a.member.pool, *map(_quantities, (counted_usage(a), +a.borrowed, +a.lent))
        )
        for a in accounts
    )
    return CohortStatus(
        tuple(members),
        usage=_total(map(counted_usage, accounts)),
        borrowed=_total(each.borrowed for each in accounts),
        lent=_total(each.lent for each in accounts),
        idle_prepaid=_total(map(idle_prepaid, accounts)),
    )


def _as_json(status: CohortStatus) -> dict[str, object]:
    written = msgspec.json.decode(msgspec.json.encode(status), type=dict[str, object])
    members = [
        {
            "nodePool": each.node_pool,
            "usage": each.usage,
            "borrowed": each.borrowed,
            "lent": each.lent,
        }
        for each in status.members
    ]
    return written | {"members": members}


def _quantities(resources: Resources) -> Quantities:
    return dict(format_resources(resources))


def _total(parts: Iterable[Resources]) -> str:
    total = sum(map(Counter, parts), Counter[str]())
    return ",".join(f"{name}={amount}" for name, amount in format_resources(total).items()) or "0"
