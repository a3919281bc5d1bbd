"""Draw how many devices are allocated. The page's table has the same rows and words."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from moorage.questions.plan.result import DeviceUse, Summary, Usage, total_devices
from moorage.report.screen import Span, TerminalPage
from moorage.report.sections.capacity import bar
from moorage.report.table import cell, draw_not_shown, draw_table, number_cell

DEVICES = "devices"
_MOST_ROWS = 20


class DeviceRow(NamedTuple):
    place: str
    use: DeviceUse

    @property
    def usage(self) -> Usage:
        """The figures as those of a resource named `DEVICES`, for a bar."""
        return Usage({DEVICES: self.use.total}, {DEVICES: self.use.allocated}, {})

    @property
    def title(self) -> str:
        return self.use.name if self.use.is_class else f"{self.use.name} (driver)"

    @property
    def remarks(self) -> str:
        use = self.use
        parts = (
            (use.as_resource, f"as {use.resource or 'an extended resource'}"),
            (use.shared, "in shares"),
            (use.overlapping, "overlapping"),
            (use.tainted, "tainted"),
            (use.unusable, "in an incomplete or invalid pool"),
        )
        return ", ".join(f"{count:,} {words}" for count, words in parts if count)


def by_node(summary: Summary) -> list[DeviceRow]:
    return [DeviceRow(use.node or "several nodes", use) for use in summary.devices]


def in_all(uses: Iterable[DeviceUse]) -> list[DeviceRow]:
    return [DeviceRow("in all", use) for use in total_devices(uses)]


def _by_group(summary: Summary) -> list[DeviceRow]:
    group_of = {node.name: node.group for node in summary.nodes}
    members: defaultdict[str, list[DeviceUse]] = defaultdict(list)
    for use in summary.devices:
        members[group_of.get(use.node, "")].append(use)
    rows: list[DeviceRow] = []
    for group, uses in sorted(members.items(), key=lambda pair: (-len(pair[1]), pair[0])):
        place = f"{len({use.node for use in uses}):,} x {group}" if group else "several nodes"
        rows += (DeviceRow(place, use) for use in total_devices(uses))
    return rows


def draw_devices(page: TerminalPage, summary: Summary) -> None:
    rows = by_node(summary) if len(summary.devices) <= _MOST_ROWS else _by_group(summary)
    totals = in_all(summary.devices)
    shown = rows[:_MOST_ROWS] + (totals[:_MOST_ROWS] if len(totals) < len(rows) else [])
    cells = []
    for row in shown:
        share = Span(f" {row.use.allocated:,}/{row.use.total:,}")
        gauge = [[*bar(page.screen, row.usage, DEVICES, width), share] for width in (10, 5)]
        remarks = cell(row.remarks, style="faint")
        cells.append([cell(row.place), cell(row.title), gauge, number_cell(row.use.free), remarks])
    page.heading("Devices")
    draw_table(page, ["NODE", "CLASS", "ALLOCATED", ">FREE", ""], cells)
    draw_not_shown(page, len(rows) - _MOST_ROWS, "row")
