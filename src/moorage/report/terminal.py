"""Draw a plan for a terminal or a pipe."""

import shlex
from collections.abc import Sequence

from moorage.questions.plan.result import FleetSummary, Summary
from moorage.report import prices
from moorage.report.screen import Screen, Span, TerminalPage
from moorage.report.sections import capacity, verdict, work

_SECTIONS = (
    verdict.draw_verdict,
    work.draw_pending,
    work.draw_preempted,
    work.draw_workloads,
    work.draw_reservations,
    capacity.draw_nodes,
    capacity.draw_total,
    prices.draw_launched,
    prices.draw_given_up,
    capacity.draw_quotas,
    prices.draw_bill,
)


def draw_plan(summary: Summary, screen: Screen, arguments: Sequence[str]) -> str:
    """Return the plan's text. `arguments` are the command's own, used to suggest the next one."""
    page = TerminalPage(screen)
    if summary.outage:
        verdict.draw_outage(page, summary.outage)
    if summary.fleet:
        _draw_fleet(page, summary, summary.fleet)
        return str(page)
    _draw_cluster(page, summary)
    if not summary.has_nodes_or_pools:
        page.heading("Next")
        page.text("Add nodes to see what lands where. To use those of your cluster:")
        page.line([Span("    kubectl get nodes -o yaml > nodes.yaml")])
        page.line([Span(f"    moorage plan nodes.yaml {shlex.join(arguments)}")])
        page.text("Or, for a price, let a pool buy them or name them yourself:")
        for flag in ("--pool example", "--nodes 3xm5.large"):
            page.line([Span(f"    moorage plan {shlex.join(arguments)} {flag}")])
    return str(page)


def _draw_cluster(page: TerminalPage, summary: Summary) -> None:
    for draw in _SECTIONS:
        draw(page, summary)


def _draw_fleet(page: TerminalPage, hub: Summary, fleet: FleetSummary) -> None:
    from moorage.report.sections.fleet import draw  # Most plans have no fleet.

    draw(page, fleet)
    if hub.workloads or hub.reservations:
        page.heading("On the hub, selected by no policy")
        _draw_cluster(page, hub)
    for member in fleet.members:
        if member.plan:
            page.heading(f"In Cluster/{member.name}")
            _draw_cluster(page, member.plan)
