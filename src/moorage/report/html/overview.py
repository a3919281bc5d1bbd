"""Gather what the page's sections show, from the plans of all clusters."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from moorage.api.meta.quantity import CPU
from moorage.api.wording import lower_first, resource_order, rounded
from moorage.questions.plan.bill import Bill
from moorage.questions.plan.result import (
    Preempted,
    Propagation,
    ReservationUse,
    SetUse,
    Summary,
    WorkloadUse,
)
from moorage.questions.plan.totals import Totals, totals_of
from moorage.report.html.pending import PendingRow
from moorage.report.html.quota_tables import QuotaTable, quota_tables
from moorage.report.screen import VERDICT_STYLES, Screen, TerminalPage
from moorage.report.sections.devices import DeviceRow, by_node, in_all
from moorage.report.sections.fleet import ranked_workloads
from moorage.report.sections.reservations import urgency
from moorage.report.terminal import parts_of

T = TypeVar("T")

Summaries = dict[str, Summary]  # The keys are member names, and "" for the hub or only cluster.


class Overview(NamedTuple):
    clusters: Summaries
    style: str
    headline: str
    details: list[str]
    totals: Totals
    device_totals: list[DeviceRow]
    bills: list[tuple[str, Bill]]
    quotas: list[QuotaTable]
    propagated: list[Propagation]
    reasons: list[PendingRow]
    # In these lists, each entry is paired with the name of its cluster.
    preempted: list[tuple[str, Preempted]]
    reservations: list[tuple[str, ReservationUse]]
    sets: list[tuple[str, SetUse]]
    devices: list[tuple[str, DeviceRow]]
    workloads: list[tuple[str, WorkloadUse]]


def make_overview(summary: Summary, pending: list[PendingRow]) -> Overview:
    clusters, totals = summary.clusters, totals_of(summary)
    fleet = summary.fleet

    def gathered(part: Callable[[Summary], Iterable[T]]) -> list[tuple[str, T]]:
        return [(name, entry) for name, plan in clusters.items() for entry in part(plan)]

    bills = [(name, plan.bill) for name, plan in clusters.items() if plan.bill]
    bills = [(name, bill) for name, bill in bills if not bill.is_empty]
    reservations = gathered(lambda plan: plan.reservations)
    workloads = gathered(lambda plan: plan.workloads)
    workloads.sort(key=lambda row: (-row[1].pending, -row[1].requests.get(CPU, 0)))
    return Overview(
        clusters,
        *_verdict(summary),
        totals=totals,
        device_totals=in_all(use for plan in clusters.values() for use in plan.devices),
        devices=gathered(by_node),
        bills=bills,
        quotas=[table for name, plan in clusters.items() for table in quota_tables(name, plan)],
        propagated=ranked_workloads(fleet, totals.without_node_by_workload) if fleet else [],
        sets=gathered(lambda plan: plan.sets),
        reasons=pending,
        preempted=gathered(lambda plan: plan.preempted),
        reservations=sorted(reservations, key=lambda row: urgency(row[1])),
        workloads=workloads,
    )


def reserved_shares(use: ReservationUse) -> Iterator[tuple[str, tuple[int, int], str]]:
    """Yield each resource that a reservation holds, with its bar's two parts and their words."""
    for resource in sorted(use.held, key=resource_order):
        held, used, idle = (part.get(resource, 0) for part in (use.held, use.used, use.idle))
        text = f"{rounded(resource, used)} of {rounded(resource, held)} used"
        if used and idle:
            text += f", {rounded(resource, idle)} idle"
        standing = min(-(-100 * idle // max(held, 1)), 100 - bool(used))
        yield resource, (100 - standing if used else 0, standing), text


def _verdict(summary: Summary) -> tuple[str, str, list[str]]:
    """Return the verdict's style, the headline and the details, in the terminal's own words."""
    lines: list[str] = []
    parts = parts_of(summary)
    for number, (draw_verdict, _) in enumerate(parts, 1):
        page = TerminalPage(Screen())
        draw_verdict(page, summary)
        own = [line.lstrip("✓✗? ") for line in str(page).splitlines() if line]
        if number == len(parts) > 1:  # The terminal has a heading here.
            when = "In all, afterwards" if summary.outage else "With none of them lost"
            own[0] = f"{when}, {lower_first(own[0])}"
        lines += own
    return VERDICT_STYLES[summary.verdict], lines[0], lines[1:]
