"""What the page says, gathered from a hub and all its members."""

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

Summaries = dict[str, Summary]  # By member cluster. The hub, or the only cluster, has no name.


class QuotaRow(NamedTuple):
    pool: PoolUse
    resource: str
    # Own use, borrowed, lent and the whole bar, in hundredths of the table's longest.
    lengths: tuple[int, ...]


class QuotaTable(NamedTuple):
    place: str
    cohort: CohortUse | None  # None for the pools that have limits, and are in no cohort.
    rows: list[QuotaRow]


class Overview(NamedTuple):
    clusters: Summaries
    is_good: bool
    headline: str
    details: list[str]
    nodes: int  # Those in service, which make up the total.
    total: Usage
    cost: Cost | None  # None if no node has a price.
    bills: list[tuple[str, Bill]]
    quotas: list[QuotaTable]
    replicas: Counter[str]  # By member cluster.
    propagated: list[Propagation]
    # Each of these comes with the name of its place, and those of most concern come first.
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
        return [(name, each) for name, place in clusters.items() for each in part(place)]

    serving = [node for place in clusters.values() for node in place.nodes if node.is_in_service]
    bills = [(name, b) for name, p in clusters.items() if (b := p.bill) and (b.nodes or b.given_up)]
    cost = total_cost([node for _, bill in bills for node in bill.nodes])
    return Overview(
        clusters,
        *_verdict(summary),
        nodes=len(serving),
        total=total_usage(serving),
        cost=cost if cost.nodes > cost.unpriced else None,
        bills=bills,
        quotas=[each for name, place in clusters.items() for each in _quota_tables(name, place)],
        replicas=replicas,
        propagated=sorted(propagated, key=lambda each: (not each.why, -each.assigned)),
        reasons=gathered(lambda place: by_reason(place.waiting).items()),
        preempted=gathered(lambda place: place.preempted),
        reservations=sorted(gathered(lambda p: p.reservations), key=lambda r: urgency(r[1])),
        workloads=sorted(
            gathered(lambda place: place.workloads),
            key=lambda each: (-each[1].pending, -each[1].requests.get(CPU, 0)),
        ),
    )


def _verdict(summary: Summary) -> tuple[bool, str, list[str]]:
    """In the terminal's words, so that the two cannot disagree."""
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


def _quota_tables(name: str, place: Summary) -> Iterator[QuotaTable]:
    for cohort in place.cohorts:
        if cohort.members:
            yield QuotaTable(name, cohort, _rows(cohort.members))
    if limited := [each for each in place.pools if each.quota and not each.cohort]:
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
        QuotaRow(pool, resource, tuple(-(-100 * each // longest[resource]) for each in amounts))
        for pool, resource, amounts in rows
    ]


def _amounts(pool: PoolUse, resource: str) -> tuple[int, ...]:
    quota, usage, borrowed, lent = (
        each.get(resource, 0) for each in (pool.quota, pool.usage, pool.borrowed, pool.lent)
    )
    return usage - borrowed, borrowed, lent, max(quota + borrowed, usage + lent)
