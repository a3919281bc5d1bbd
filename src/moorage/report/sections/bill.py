"""What is launched and given up, and what the nodes cost before and after."""

from collections.abc import Callable, Iterable, Sequence

from moorage.questions.summary import HOURS_A_MONTH, Bill, Cost, PricedNode, Summary
from moorage.questions.totals import total_cost
from moorage.questions.wording import counted, money, some
from moorage.report.page import Page
from moorage.report.table import Cell, Column, cell, draw_table

_MOST_ROWS = 12
_PERIODS = (1, HOURS_A_MONTH)
_SAVINGS = {"empty": "emptiness", "consolidated": "consolidation", "expired": "expiry"}


def draw_launched(page: Page, summary: Summary) -> None:
    bill = summary.bill
    if not (bill and bill.bought):
        return
    page.heading("Launched")
    _draw_nodes(page, bill.bought, _why_cheaper)
    if (above := bill.above_bound) is not None:
        bound = f"the lower bound of {money(bill.lower_bound)} an hour"
        if above < 0.0005:
            page.text(f"At list prices they meet {bound}.")
        else:
            page.text(f"At list prices they cost {above:.1%} more than {bound}.")
    page.text("Karpenter packs without prices, so nodes that it picks may cost more.", "faint")


def draw_given_up(page: Page, summary: Summary) -> None:
    if summary.bill and summary.bill.given_up:
        page.heading("Given up")
        _draw_nodes(page, summary.bill.given_up, lambda node: node.reason or "")


def draw_bill(page: Page, summary: Summary) -> None:
    bill = summary.bill
    if not (bill and (bill.today.nodes or bill.after.nodes)):
        return
    savings = [noun for why, noun in _SAVINGS.items() if why in {n.reason for n in bill.given_up}]
    rows = [_stage("today", bill.today)] if bill.today.nodes else []
    if savings and bill.before_savings != bill.today:
        rows.append(_stage("with --keep-nodes", bill.before_savings))
    if savings:
        rows.append(_saving(f"from {some(savings)}", bill))
    if bill.bought or bill.given_up:
        rows.append(_stage("after this plan", bill.after))
    columns = [Column(title, right=True) for title in ("NODES", "PER HOUR", "PER MONTH")]
    page.heading("Bill")
    draw_table(page, [Column(""), *columns], rows)
    if unpriced := {n.name: n for n in (*bill.nodes, *bill.given_up) if n.price is None}:
        types = sorted({node.instance_type or "no instance type" for node in unpriced.values()})
        page.text(f"No catalog prices {counted(len(unpriced), 'node')} ({some(types)}).", "doubt")
    if bill.prices:
        page.text(f"At {some(bill.prices)}.", "faint")
    if any(pool.is_prepaid for pool in summary.pools):
        page.text("Prepaid quota is paid for already, and is not in these figures.", "faint")


def priced(cost: Cost, hours: float = 1) -> str:
    """Unknown is never shown as nothing."""
    if cost.unpriced and cost.unpriced == cost.nodes:
        return "unknown"
    return money(cost.hourly * hours) + " + unknown" * bool(cost.unpriced)


def _stage(name: str, cost: Cost) -> list[Cell]:
    return [cell(name), cell(f"{cost.nodes:,}"), *(cell(priced(cost, h)) for h in _PERIODS)]


def _saving(name: str, bill: Bill) -> list[Cell]:
    before, after = bill.before_savings, bill.after
    is_partial = any(node.price is None for node in bill.given_up)
    figures = [f"{after.nodes - before.nodes:+,}"]
    for hours in _PERIODS:
        known = "+" * (bill.saved < 0) + money(-bill.saved * hours)
        figures.append(
            known if not is_partial else f"{known} - unknown" if bill.saved else "unknown"
        )
    return [cell(name), *(cell(text, style="good" if bill.saved > 0 else "") for text in figures)]


def _draw_nodes(page: Page, nodes: Iterable[PricedNode], note: Callable[[PricedNode], str]) -> None:
    alike: dict[tuple[str, ...], list[PricedNode]] = {}
    for node in nodes:
        key = (node.pool, node.instance_type, node.capacity_type, note(node))
        alike.setdefault(key, []).append(node)
    groups = sorted(alike.values(), key=lambda group: (-total_cost(group).hourly, -len(group)))
    shown = groups if len(groups) <= _MOST_ROWS else groups[: _MOST_ROWS - 1]
    digits = len(f"{max(map(len, shown)):,}")
    rows = [
        [
            cell(f"{len(group):{digits},} x {group[0].instance_type or 'unknown type'}"),
            cell(group[0].pool),
            cell(group[0].capacity_type),
            _zones(group),
            cell(priced(total_cost(group))),
            cell(note(group[0]), style="faint"),
        ]
        for group in shown
    ]
    columns = [Column(title) for title in ("NODES", "POOL", "CAPACITY", "ZONE")]
    draw_table(page, [*columns, Column("PER HOUR", right=True), Column("")], rows)
    if others := [node for group in groups[len(shown) :] for node in group]:
        more, price = counted(len(others), "more node"), priced(total_cost(others))
        page.text(f"Not shown: {more} at {price} an hour. -o yaml has them all.", "faint")


def _zones(nodes: Sequence[PricedNode]) -> Cell:
    zones = sorted({node.zone or "-" for node in nodes})
    return cell(zones[0]) if len(zones) == 1 else cell(", ".join(zones), f"{len(zones)} zones")


def _why_cheaper(node: PricedNode) -> str:
    if node.lenders:
        return f"on loan from {some(node.lenders)}"
    return "prepaid" if node.price != node.list_price else ""
