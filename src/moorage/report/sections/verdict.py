"""Draw a plan's first lines: whether everything fits, and what an outage does to the work."""

from moorage.api.koordinator.reservation import PENDING
from moorage.api.wording import counted, listed, located, some
from moorage.questions.plan.result import BlockedPods, Displaced, Outage, Summary, add_up
from moorage.report.prices import rate
from moorage.report.screen import Span, TerminalPage
from moorage.report.table import (
    Cell,
    cell,
    draw_table,
    number_cell,
)


def draw_verdict(page: TerminalPage, summary: Summary) -> None:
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


_MOST_ROWS = 15
_MOST_BLOCKED = 10
_COLUMNS = ("WORKLOAD", ">DISPLACED", ">ON PRESENT NODES", ">ON NEW NODES", ">PENDING", ">LOST")


def draw_outage(page: TerminalPage, outage: Outage) -> None:
    draw_outage_verdict(page, outage)
    _draw_displaced(page, ranked(outage))
    if outage.blocked:
        page.heading("Blocked")
        for blocked in outage.blocked[:_MOST_BLOCKED]:
            name = located(blocked.subject, blocked.cluster)
            page.text(why_blocked(blocked), lead=Span(name, "bad"))
        if others := outage.blocked[_MOST_BLOCKED:]:
            page.text(f"Not shown: {counted(len(others), 'more workload')}.", "faint")
    page.heading("Afterwards")


def draw_outage_verdict(page: TerminalPage, outage: Outage) -> None:
    headline(page, _verdict(outage), good=outage.is_survived)
    if outage.nodes:
        page.text(f"{counted(outage.nodes, 'node')} out of service.")
    if outage.bought.nodes:
        page.text(f"It takes {counted(outage.bought.nodes, 'new node')}, at {rate(outage.bought)}.")


def _verdict(outage: Outage) -> str:
    events = [f"losing {some(outage.lost)}"] if outage.lost else []
    events += [f"draining {some(outage.drained)}"] if outage.drained else []
    event = " and ".join(events)
    if outage.is_survived:
        return f"The work survives {event}."
    harms = {
        "pending": sum(work.pending for work in outage.displaced),
        "lost": sum(work.lost for work in outage.displaced),
        "blocked": sum(blocked.count for blocked in outage.blocked),
    }
    harm = some([f"{count:,} {state}" for state, count in harms.items() if count])
    return f"{event[0].upper()}{event[1:]} leaves {harm}."


def ranked(outage: Outage) -> list[Displaced]:
    """Sort the displaced work so that the most lost and pending comes first."""
    return sorted(outage.displaced, key=lambda work: (-work.lost - work.pending, -work.count))


def why_blocked(blocked: BlockedPods) -> str:
    budgets = some(list(map(str, blocked.budgets)))
    stays = f"keeps {counted(blocked.count, 'pod')} on {some(blocked.nodes)}"
    if len(blocked.budgets) > 1:
        return f"{stays}: {budgets} select them, and a pod under several cannot be evicted."
    return f"{stays}: {budgets} needs {blocked.needed:,} healthy, and has {blocked.healthy:,}."


def _draw_displaced(page: TerminalPage, displaced: list[Displaced]) -> None:
    if not displaced:
        return
    shown, others = displaced[:_MOST_ROWS], displaced[_MOST_ROWS:]
    rows = [[cell(located(work.subject, work.cluster)), *_figures([work])] for work in shown]
    if others:
        rows.append([cell(counted(len(others), "other"), style="faint"), *_figures(others)])
    page.gap()
    draw_table(page, _COLUMNS, rows)
    if any(work.lost for work in displaced):
        page.text("Nothing makes again what is lost, such as a pod with no controller.", "faint")
    if any(work.unreplaced > work.lost for work in displaced):
        page.text("A duplicated workload carries on with its copies in other clusters.", "faint")


def _figures(alike: list[Displaced]) -> list[Cell]:
    return [
        number_cell(sum(work.count for work in alike)),
        number_cell(sum(work.on_present_nodes for work in alike)),
        number_cell(sum(work.on_new_nodes for work in alike), "doubt"),
        number_cell(sum(work.pending for work in alike), "bad"),
        number_cell(sum(work.lost for work in alike), "bad"),
    ]
