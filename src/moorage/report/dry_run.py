"""Draw the summary that `moorage run --dry-run` ends in."""

import shlex
from collections.abc import Mapping, Sequence

from moorage.api.wording import counted, money, some
from moorage.kube.dry_run_summary import Decision, DryRunSummary, NodeGroup, PendingGroup
from moorage.report.screen import INDENT, Screen, TerminalPage
from moorage.report.table import Cell, cell, draw_table, number_cell

_MOST_ROWS = 20
_PLACES: dict[Decision, str] = {
    "bind": "on present nodes",
    "preempt": "after preemption",
    "launch": "on new nodes",
    "arrive": "on nodes that are already launching",
}


def draw_dry_run(summary: DryRunSummary, screen: Screen) -> str:
    page = TerminalPage(screen)
    if summary.unsynced:
        page.headline(f"There is no summary: {some(summary.unsynced)} not read.", "notCounted")
        page.text("The log says why. Nothing was written.")
        return str(page)
    if summary.is_fleet:
        _draw_fleet(page, summary)
    else:
        _draw_cluster(page, summary)
    if summary.other_schedulers:
        page.heading("Waiting for other schedulers")
        for name, count in sorted(summary.other_schedulers.items())[:_MOST_ROWS]:
            flag = f"--scheduler-name {shlex.quote(name)}"
            page.text(f"{count:,} for {name}. To try Moorage on them, add {flag}")
    page.gap()
    logged = ", ".join(f"{count:,} {action}" for action, count in sorted(summary.logged.items()))
    page.text(f"Nothing was written. Logged during the run: {logged or 'nothing'}.", indent=0)
    return str(page)


def _draw_cluster(page: TerminalPage, summary: DryRunSummary) -> None:
    groups = [*summary.pods, *summary.reservations]
    placed = [group for group in groups if group.decision != "wait"]
    refused = [group for group in groups if group.decision == "wait"]
    shares = _share(summary.pods, "pod"), _share(summary.reservations, "reservation")
    headline = "Nothing waits for Moorage."
    if groups:
        headline = f"Switched on now, Moorage would place {' and '.join(filter(None, shares))}."
    page.headline(headline, "doesNotFit" if refused else "fits")
    if rescued := sum(group.unschedulable for group in placed if group.decision != "arrive"):
        page.text(f"Of those that it would place, {rescued:,} cannot be scheduled today.")
    for verb, nodes in (("launch", summary.launched), ("drain", summary.drained)):
        if nodes:
            page.text(f"It would {verb} {_priced(nodes)}.")
    evicted = sum(group.count for group in summary.evicted)
    page.text(f"It would evict {counted(evicted, 'pod') if evicted else 'no pod'}.")

    rows = [
        [
            cell(group.subject),
            number_cell(group.count),
            number_cell(group.unschedulable),
            cell(_PLACES[group.decision]),
        ]
        for group in placed
    ]
    _draw_section(page, "Would place", ["NAME", ">COUNT", ">UNSCHEDULABLE TODAY", "WHERE"], rows)
    _draw_nodes(page, "Would launch", "BORROWED FROM", summary.launched)
    _draw_nodes(page, "Would drain", "REASON", summary.drained)
    rows = [[cell(row.subject), number_cell(row.count), cell(row.why)] for row in summary.evicted]
    _draw_section(page, "Would evict", ["NAME", ">PODS", "WHY"], rows)
    _draw_reasons(page, [(f"{row.subject} ({row.count:,})", row.why) for row in refused])
    if summary.other_writes:
        page.heading("Other writes")
        for action, objects in summary.other_writes.items():
            page.text(f"{action} {some(objects)}")


def _draw_fleet(page: TerminalPage, summary: DryRunSummary) -> None:
    changed = [binding for binding in summary.bindings if binding.after != binding.before]
    short = [
        (binding, missing)
        for binding in summary.bindings
        if (missing := binding.replicas - sum(binding.after.values())) > 0 or not binding.after
    ]
    headline = f"Switched on now, Moorage would assign {counted(len(changed), 'binding')} anew"
    left = f", and leave {len(short):,} short." if short else "."
    page.headline(headline + left, "doesNotFit" if short else "fits")
    rows = [
        [cell(row.subject), number_cell(row.replicas), _clusters(row.before), _clusters(row.after)]
        for row in changed
    ]
    _draw_section(page, "Would assign", ["NAME", ">REPLICAS", "TODAY", "THEN"], rows)
    no_room = "The clusters have no room for more."
    _draw_reasons(page, [(f"{row.subject} ({n:,})", row.why or no_room) for row, n in short])


def _share(groups: Sequence[PendingGroup], noun: str) -> str:
    placed = sum(group.count for group in groups if group.decision != "wait")
    total = sum(group.count for group in groups)
    return f"{placed:,} of {counted(total, f'pending {noun}')}" if total else ""


def _priced(nodes: Sequence[NodeGroup]) -> str:
    text = counted(sum(group.count for group in nodes), "node")
    price = money(sum(group.hourly_price or 0 for group in nodes))
    at_least = "at least " if any(group.hourly_price is None for group in nodes) else ""
    return f"{text}, at {at_least}{price} an hour"


def _clusters(assignment: Mapping[str, int]) -> Cell:
    return cell(some([f"{name} {count:,}" for name, count in sorted(assignment.items())], 5) or "-")


def _draw_nodes(page: TerminalPage, title: str, why: str, nodes: Sequence[NodeGroup]) -> None:
    rows = [
        [
            cell(group.pool),
            cell(group.offering),
            number_cell(group.count),
            cell("unknown" if group.hourly_price is None else money(group.hourly_price)),
            cell(group.why or "-"),
        ]
        for group in nodes
    ]
    _draw_section(page, title, ["POOL", "OFFERING", ">NODES", ">AN HOUR", why], rows)


def _draw_section(
    page: TerminalPage, title: str, columns: Sequence[str], rows: Sequence[Sequence[Cell]]
) -> None:
    if rows:
        page.heading(title)
        draw_table(page, columns, rows[:_MOST_ROWS])
        _draw_left_out(page, len(rows))


def _draw_reasons(page: TerminalPage, reasons: Sequence[tuple[str, str]]) -> None:
    if reasons:
        page.heading("Could not place")
        for subject, why in reasons[:_MOST_ROWS]:
            page.text(subject)
            page.text(why, indent=2 * INDENT)
        _draw_left_out(page, len(reasons))


def _draw_left_out(page: TerminalPage, rows: int) -> None:
    if rows > _MOST_ROWS:
        page.text(f"Not shown: {rows - _MOST_ROWS:,} more. --log-format json has all.", "faint")
