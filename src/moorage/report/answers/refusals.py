"""Draw the rules, pools and clusters that stand in the way."""

from collections.abc import Mapping, Sequence

from moorage.api.wording import counted, resource_order
from moorage.questions.answers import ClusterRoom, Refusal
from moorage.report.screen import INDENT, Span, TerminalPage
from moorage.report.sections.pending import without_preemption
from moorage.report.table import Cell, cell, draw_table

_MOST_CLUSTERS = 20


def amounts(quantities: Mapping[str, str]) -> str:
    return ", ".join(
        f"{name} {quantities[name]}" for name in sorted(quantities, key=resource_order)
    )


def draw_refusal(page: TerminalPage, refusal: Refusal) -> None:
    if not refusal.rules:
        page.text(without_preemption(refusal.message).partition(" launch: ")[0])
    for rule in refusal.rules:
        share = f"({rule.nodes:,} of {counted(refusal.nodes, 'node')})"
        page.text(share, "faint", lead=Span(rule.reason.removeprefix("node(s) "), "bad"))
        if rule.detail:
            page.text(rule.detail, indent=2 * INDENT)
    for title, lines in (
        ("No room in its reservations", refusal.reservations),
        ("No new node", refusal.pools),
    ):
        if lines:
            page.text(title, "bad")
        for line in lines:
            page.text(f"{line}.", indent=2 * INDENT)


def draw_clusters(page: TerminalPage, clusters: Sequence[ClusterRoom]) -> None:
    if not clusters:
        return
    ranked = sorted(clusters, key=lambda member: (bool(member.refused), -member.assigned))
    columns = ["CLUSTER", ">ASSIGNED", ">ROOM", ""]
    page.gap()
    draw_table(page, columns, list(map(_row, ranked[:_MOST_CLUSTERS])))
    if others := ranked[_MOST_CLUSTERS:]:
        page.text(f"Not shown: {counted(len(others), 'more cluster')}.", "faint")


def _row(member: ClusterRoom) -> list[Cell]:
    start = [cell(member.name), cell(f"{member.assigned:,}" if member.assigned else "-")]
    if member.refused:
        return [*start, cell("-"), cell(member.refused, style="bad")]
    room = cell("unlimited" if member.room is None else f"{member.room:,}")
    if member.free:
        note = f"estimated, with {amounts(member.free)} free"
        return [*start, room, cell(note, "estimated", style="faint")]
    return [*start, room, cell("")]
