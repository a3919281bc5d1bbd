"""What places that fail or are drained do to the work in them."""

from moorage.api.wording import counted, located, some
from moorage.questions.plan.result import BlockedPods, Displaced, Outage
from moorage.report.prices import rate
from moorage.report.screen import Span, Style, TerminalPage
from moorage.report.sections.verdict import headline
from moorage.report.table import Cell, TableColumn, cell, draw_table

_MOST_ROWS = 15
_MOST_BLOCKED = 10
_TITLES = ("DISPLACED", "ON PRESENT NODES", "ON NEW NODES", "PENDING", "LOST")


def draw(page: TerminalPage, outage: Outage) -> None:
    draw_verdict(page, outage)
    _draw_displaced(page, ranked(outage))
    if outage.blocked:
        page.heading("Blocked")
        for each in outage.blocked[:_MOST_BLOCKED]:
            page.text(why_blocked(each), lead=Span(located(each.subject, each.cluster), "bad"))
        if others := outage.blocked[_MOST_BLOCKED:]:
            page.text(f"Not shown: {counted(len(others), 'more workload')}.", "faint")
    page.heading("Afterwards")


def draw_verdict(page: TerminalPage, outage: Outage) -> None:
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
        "pending": sum(each.pending for each in outage.displaced),
        "lost": sum(each.lost for each in outage.displaced),
        "blocked": sum(each.count for each in outage.blocked),
    }
    harm = some([f"{count:,} {state}" for state, count in harms.items() if count])
    return f"{event[0].upper()}{event[1:]} leaves {harm}."


def ranked(outage: Outage) -> list[Displaced]:
    """The worst hit come first."""
    return sorted(outage.displaced, key=lambda each: (-each.lost - each.pending, -each.count))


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
    rows = [[cell(located(each.subject, each.cluster)), *_figures([each])] for each in shown]
    if others:
        rows.append([cell(counted(len(others), "other"), style="faint"), *_figures(others)])
    page.gap()
    draw_table(
        page, [TableColumn("WORKLOAD"), *(TableColumn(each, right=True) for each in _TITLES)], rows
    )
    if any(each.lost for each in displaced):
        page.text("Nothing makes again what is lost, such as a pod with no controller.", "faint")
    if any(each.unreplaced > each.lost for each in displaced):
        page.text("A duplicated workload carries on with its copies in other clusters.", "faint")


def _figures(alike: list[Displaced]) -> list[Cell]:
    rows = [(e.count, e.on_present_nodes, e.on_new_nodes, e.pending, e.lost) for e in alike]
    styles: tuple[Style, ...] = ("", "", "doubt", "bad", "bad")
    return [
        cell(f"{total:,}", style=style) if total else cell("-", style="faint")
        for total, style in zip(map(sum, zip(*rows, strict=True)), styles, strict=True)
    ]
