"""Gather what the HTML page shows, from one cluster or from a hub and all its members."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from moorage.api.meta.quantity import CPU
from moorage.api.wording import resource_order
from moorage.questions.plan.result import (
    Bill,
    CohortUse,
    Cost,
    PoolUse,
    Preempted,
    Propagation,
    ReservationUse,
    Summary,
    Usage,
    Waiting,
    WorkloadUse,
    total_cost,
    total_usage,
)
from moorage.report.screen import Screen, TerminalPage
from moorage.report.sections import fleet, outage, verdict
from moorage.report.sections.pending import by_reason
from moorage.report.sections.reservations import urgency

T = TypeVar("T")

Summaries = dict[str, Summary]  # The keys are member names, and "" for the hub or only cluster.


class QuotaRow(NamedTuple):
    pool: PoolUse
    resource: str
    # The bar's own, borrowed, lent and full lengths, in percent of the resource's longest bar.
    lengths: tuple[int, ...]


class QuotaTable(NamedTuple):
    cluster: str
    cohort: CohortUse | None  # None for the pools that have limits, and are in no cohort.
    rows: list[QuotaRow]


class Overview(NamedTuple):
    clusters: Summaries
    is_good: bool
    headline: str
    details: list[str]
    nodes: int  # This counts the nodes in service, which are those that `total` sums.
    total: Usage
    cost: Cost | None  # None if no node has a price.
    bills: list[tuple[str, Bill]]
    quotas: list[QuotaTable]
    replicas: Counter[str]  # How many replicas each member cluster is assigned.
    propagated: list[Propagation]
    # In these lists, each entry is paired with the name of its cluster.
    reasons: list[tuple[str, tuple[str, list[Waiting]]]]
    preempted: list[tuple[str, Preempted]]
    reservations: list[tuple[str, ReservationUse]]
    workloads: list[tuple[str, WorkloadUse]]


def make_overview(summary: Summary) -> Overview:
    clusters = summary.clusters
    propagated = summary.fleet.workloads if summary.fleet else []
    replicas: Counter[str] = Counter()
    for workload in propagated:
        replicas.update(workload.clusters)

    def gathered(part: Callable[[Summary], Iterable[T]]) -> list[tuple[str, T]]:
        return [(name, entry) for name, plan in clusters.items() for entry in part(plan)]

    serving = [node for plan in clusters.values() for node in plan.nodes if node.is_in_service]
    bills = [(name, plan.bill) for name, plan in clusters.items() if plan.bill]
    bills = [(name, bill) for name, bill in bills if bill.nodes or bill.given_up]
    cost = total_cost([node for _, bill in bills for node in bill.nodes])
    return Overview(
        clusters,
        *_verdict(summary),
        nodes=len(serving),
        total=total_usage(serving),
        cost=cost if cost.nodes > cost.unpriced else None,
        bills=bills,
        quotas=[table for name, plan in clusters.items() for table in _quota_tables(name, plan)],
        replicas=replicas,
        propagated=sorted(propagated, key=lambda workload: (not workload.why, -workload.assigned)),
        reasons=gathered(lambda plan: by_reason(plan.waiting).items()),
        preempted=gathered(lambda plan: plan.preempted),
        reservations=sorted(
            gathered(lambda plan: plan.reservations), key=lambda row: urgency(row[1])
        ),
        workloads=sorted(
            gathered(lambda plan: plan.workloads),
            key=lambda row: (-row[1].pending, -row[1].requests.get(CPU, 0)),
        ),
    )


def _verdict(summary: Summary) -> tuple[bool, str, list[str]]:
    """Return whether it fits, the headline and the details, in the terminal's own words."""
    page = TerminalPage(Screen())
    if summary.outage:
        outage.draw_verdict(page, summary.outage)
    if summary.fleet:
        fleet.draw_verdict(page, summary.fleet)
        if summary.waiting:
            page.text("On the hub, work that no policy selects stays pending.")
    else:
        verdict.draw(page, summary)
    first, *details = (line.lstrip("✓✗ ") for line in str(page).splitlines() if line)
    return summary.fits, first, details


def _quota_tables(name: str, summary: Summary) -> Iterator[QuotaTable]:
    for cohort in summary.cohorts:
        if cohort.members:
            yield QuotaTable(name, cohort, _rows(cohort.members))
    if limited := [pool for pool in summary.pools if pool.quota and not pool.cohort]:
        yield QuotaTable(name, None, _rows(limited))


def _rows(pools: Sequence[PoolUse]) -> list[QuotaRow]:
    rows = [
        QuotaRow(pool, resource, _amounts(pool, resource))
        for pool in pools
        for resource in sorted(pool.quota, key=resource_order) or [CPU]
    ]
    longest: dict[str, int] = {}
    for _, resource, amounts in rows:
        longest[resource] = max(longest.get(resource, 1), amounts[-1])
    return [
        QuotaRow(pool, resource, tuple(-(-100 * part // longest[resource]) for part in amounts))
        for pool, resource, amounts in rows
    ]


def _amounts(pool: PoolUse, resource: str) -> tuple[int, ...]:
    quota, usage, borrowed, lent = (
        part.get(resource, 0) for part in (pool.quota, pool.usage, pool.borrowed, pool.lent)
    )
    return usage - borrowed, borrowed, lent, max(quota + borrowed, usage + lent)
