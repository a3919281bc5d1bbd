"""Draw the nodes that are launched and given up, and what all nodes cost before and after."""

from collections.abc import Sequence

from moorage.questions.plan.result import Summary, total_cost
from moorage.report import prices
from moorage.report.prices import NodeBatch, priced
from moorage.report.screen import TerminalPage
from moorage.report.table import (
    Cell,
    cell,
    draw_not_shown,
    draw_table,
)

_MOST_ROWS = 12


def draw_launched(page: TerminalPage, summary: Summary) -> None:
    if (bill := summary.bill) and bill.bought:
        page.heading("Launched")
        _draw_batches(page, prices.launched(bill))
        for remark in prices.launch_remarks(bill):
            page.text(*remark)


def draw_given_up(page: TerminalPage, summary: Summary) -> None:
    if summary.bill and summary.bill.given_up:
        page.heading("Given up")
        _draw_batches(page, prices.given_up(summary.bill))


def draw_bill(page: TerminalPage, summary: Summary) -> None:
    bill = summary.bill
    if not (bill and (bill.today.nodes or bill.after.nodes)):
        return
    rows = [
        [cell(name), *(cell(text, style=style) for text in figures)]
        for name, figures, style in prices.bill_rows(bill)
    ]
    page.heading("Bill")
    draw_table(page, ["", ">NODES", ">PER HOUR", ">PER MONTH"], rows)
    for remark in prices.bill_remarks(bill, summary):
        page.text(*remark)


def _draw_batches(page: TerminalPage, batches: Sequence[NodeBatch]) -> None:
    shown = batches if len(batches) <= _MOST_ROWS else batches[: _MOST_ROWS - 1]
    digits = len(f"{max(batch.cost.nodes for batch in shown):,}")
    rows = [
        [
            cell(f"{cost.nodes:{digits},} x {first.instance_type or 'unknown type'}"),
            cell(first.pool),
            cell(first.capacity_type),
            _zones(zones),
            cell(priced(cost)),
            cell(note, style="faint"),
        ]
        for (first, *_), cost, zones, note in shown
    ]
    draw_table(page, ["NODES", "POOL", "CAPACITY", "ZONE", ">PER HOUR", ""], rows)
    others = [node for batch in batches[len(shown) :] for node in batch.nodes]
    draw_not_shown(page, len(others), "node", f" at {priced(total_cost(others))} an hour")


def _zones(zones: Sequence[str]) -> Cell:
    return cell(zones[0]) if len(zones) == 1 else cell(", ".join(zones), f"{len(zones)} zones")
