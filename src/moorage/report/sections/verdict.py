"""Whether it fits, in a line or two."""

from moorage.api.koordinator.reservation import PENDING
from moorage.api.wording import counted, listed, some
from moorage.questions.plan.result import Summary, add_up
from moorage.report.screen import Span, TerminalPage


def draw(page: TerminalPage, summary: Summary) -> None:
    placed = sum(each.placed for each in summary.workloads)
    pending = sum(each.pending for each in summary.workloads)
    unplaced = sum(each.phase == PENDING for each in summary.reservations)
    where = f" on {counted(sum(each.is_in_service for each in summary.nodes), 'node')}"
    if not summary.nodes:
        where = ", and no pool has a node"
    if not summary.has_nodes_or_pools:
        headline(page, "There are no nodes in the input.", good=False)
        if requests := add_up(each.requests for each in summary.workloads):
            page.text(f"Total requests of {counted(placed + pending, 'pod')}: {listed(requests)}.")
        return
    if pending or unplaced:
        parts = [f"{pending:,} of {counted(placed + pending, 'pod')}"] if pending else []
        if unplaced:
            parts.append(f"{unplaced:,} of {counted(len(summary.reservations), 'reservation')}")
        verb = "stays" if pending + unplaced == 1 else "stay"
        headline(page, f"{some(parts)} {verb} pending{where}.", good=False)
    elif summary.outage:  # It has the verdict.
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
    preempted = sum(each.count for each in summary.preempted)
    if placed == new and not preempted:
        return
    parts = [f"{new:,} newly placed"]
    if placed > new:
        parts.append(f"{placed - new:,} already running")
    if preempted:
        parts.append(f"{preempted:,} preempted")
    page.text(f"{', '.join(parts)}.")
