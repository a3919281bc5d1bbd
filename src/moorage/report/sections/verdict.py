"""Draw a plan's first lines, which say whether everything fits."""

from moorage.api.koordinator.reservation import PENDING
from moorage.api.wording import counted, listed, some
from moorage.questions.plan.result import Summary, add_up
from moorage.report.screen import Span, TerminalPage


def draw(page: TerminalPage, summary: Summary) -> None:
    placed = sum(workload.placed for workload in summary.workloads)
    pending = sum(workload.pending for workload in summary.workloads)
    unplaced = sum(reservation.phase == PENDING for reservation in summary.reservations)
    where = f" on {counted(sum(node.is_in_service for node in summary.nodes), 'node')}"
    if not summary.nodes:
        where = ", and no pool has a node"
    if not summary.has_nodes_or_pools:
        headline(page, "There are no nodes in the input.", good=False)
        if requests := add_up(workload.requests for workload in summary.workloads):
            page.text(f"Total requests of {counted(placed + pending, 'pod')}: {listed(requests)}.")
        return
    if pending or unplaced:
        parts = [f"{pending:,} of {counted(placed + pending, 'pod')}"] if pending else []
        if unplaced:
            parts.append(f"{unplaced:,} of {counted(len(summary.reservations), 'reservation')}")
        verb = "stays" if pending + unplaced == 1 else "stay"
        headline(page, f"{some(parts)} {verb} pending{where}.", good=False)
    elif summary.outage:  # The outage section has drawn the headline already.
        page.text(f"Nothing stays pending: {counted(placed, 'pod')}{where}.")
    elif placed:
        headline(page, f"Everything fits: {counted(placed, 'pod')}{where}.", good=True)
    else:
        headline(page, f"There are no pods to place{where}.", good=True)
    _draw_changes(page, summary, placed)


def headline(page: TerminalPage, text: str, *, good: bool) -> None:
    marks = ("✗", "✓") if page.screen.can_show("✗✓") else ("!", "*")
    page.text(text, "strong", indent=0, lead=Span(marks[good], "good" if good else "bad"))


def _draw_changes(page: TerminalPage, summary: Summary, placed: int) -> None:
    new = summary.newly_placed
    preempted = sum(victims.count for victims in summary.preempted)
    if placed == new and not preempted:
        return
    parts = [f"{new:,} newly placed"]
    if placed > new:
        parts.append(f"{placed - new:,} already running")
    if preempted:
        parts.append(f"{preempted:,} preempted")
    page.text(f"{', '.join(parts)}.")
