"""Draw the nodes that are launched and given up, and the bill. The HTML page shares the rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage.api.wording import counted, money, some
from moorage.questions.plan.bill import (
    HOURS_A_MONTH,
    Bill,
    Commitment,
    Cost,
    PricedNode,
    total_cost,
)
from moorage.questions.plan.result import Summary
from moorage.questions.plan.totals import pools_with_unpriced_quota, totals_of
from moorage.report.screen import Span, Style, TerminalPage
from moorage.report.table import Cell, cell, draw_not_shown, draw_table, number_cell

_MOST_ROWS = 12
# Nodes come whole, so a few of them are far from the lower bound however well they are packed.
_FEWEST_FOR_BOUND = 20
_PERIODS = (1, HOURS_A_MONTH)
_SAVINGS = {"empty": "emptiness", "consolidated": "consolidation", "expired": "expiry"}


class BillRow(NamedTuple):
    name: str
    figures: list[str]  # The node count, the price per hour and the price per month.
    style: Style = ""


class NodeBatch(NamedTuple):
    """Groups the nodes that have the same pool, instance type, capacity type and note."""

    nodes: list[PricedNode]
    cost: Cost
    zones: list[str]
    note: str

    @property
    def pods_moved(self) -> int:
        return sum(node.pods_moved for node in self.nodes)


def rate(cost: Cost) -> str:
    if cost.is_unknown or not (cost.nodes or cost.hourly):
        return "an unknown price"
    if not (cost.hourly or cost.unpriced):
        return "no extra cost"
    return f"{priced(cost)} an hour, or {priced(cost, HOURS_A_MONTH)} a month"


def priced(cost: Cost, hours: float = 1) -> str:
    """Write the cost of so many hours. An unknown price is shown as unknown, never as zero."""
    if cost.is_unknown:
        return "unknown"
    return money(cost.hourly * hours) + " + unknown" * bool(cost.unpriced)


def bill_rows(bill: Bill) -> list[BillRow]:
    reasons = {node.reason for node in bill.given_up}
    savings = [noun for why, noun in _SAVINGS.items() if why in reasons]
    rows = [_cost_row("today", bill.today)] if bill.today.nodes or bill.today.hourly else []
    if savings and bill.before_savings != bill.today:
        rows.append(_cost_row("with --keep-nodes", bill.before_savings))
    if savings:
        rows.append(_saving_row(f"from {some(savings)}", bill))
    if bill.bought or bill.given_up:
        rows.append(_cost_row("after this plan", bill.after))
    return rows


def has_figures(bill: Bill) -> bool:
    """Say whether the bill's rows would hold more than `unknown`."""
    return bool(bill.bought or bill.given_up) or not bill.after.is_unknown


def launched(bill: Bill) -> list[NodeBatch]:
    return _batches(bill.bought, why_cheaper)


def given_up(bill: Bill) -> list[NodeBatch]:
    return _batches(bill.given_up, lambda node: node.reason or "")


def why_cheaper(node: PricedNode) -> str:
    if node.lenders:
        return f"on loan from {some(node.lenders)}"
    return "prepaid" if node.price != node.list_price else ""


def launch_remarks(bill: Bill, summary: Summary) -> Iterator[Span]:
    """Say how much a better packing could save at most, where the lower bound can tell."""
    above = bill.above_bound
    if above and len(bill.bought) >= _FEWEST_FOR_BOUND and not out_of_service(summary):
        bound = f"{money(bill.lower_bound)} an hour"
        text = f"At list prices they cost {above:.1%} more than the lower bound of {bound}."
        if above >= 0.0005:
            yield Span(text, "faint")


def out_of_service(summary: Summary) -> dict[str, list[PricedNode]]:
    """Return the bill's nodes that are lost, and those that are drained, by that state."""
    states = {node.name: node.states[0] for node in summary.nodes if not node.is_in_service}
    found: dict[str, list[PricedNode]] = {}
    for node in summary.bill.nodes if summary.bill and states else ():
        if node.name in states:
            found.setdefault(states[node.name], []).append(node)
    return dict(sorted(found.items(), reverse=True))


def karpenter_remarks(summary: Summary) -> Iterator[Span]:
    """Say once, for a cluster or a whole fleet, that Karpenter would not pay this bill."""
    bills = ((name, plan.bill) for name, plan in summary.clusters.items() if plan.bill)
    names = [name for name, bill in bills if bill.is_karpenters and (bill.bought or bill.given_up)]
    if names:
        where = f" in {some([name or 'the hub' for name in names])}" if summary.fleet else ""
        mode = "what `moorage run --provisioner lead` would pay"
        yield Span(f"Karpenter chose today's nodes{where}. The bill after this plan is {mode}.")


def bill_remarks(bill: Bill, summary: Summary) -> Iterator[Span]:
    for state, gone in out_of_service(summary).items():
        cost = total_cost(gone)
        price = f", at {rate(cost)}" if cost.hourly else ""
        yield Span(f"The bill includes {counted(len(gone), f'{state} node')}{price}.", "doubt")
    nodes = (*bill.nodes, *bill.given_up)
    if unpriced := {node.name: node for node in nodes if node.price is None}:
        types = sorted({node.instance_type or "no instance type" for node in unpriced.values()})
        yield Span(f"No catalog prices {counted(len(unpriced), 'node')} ({some(types)}).", "doubt")
    if bill.pods_moved:
        yield Span(f"Consolidation moves {counted(bill.pods_moved, 'pod')}{_saving_per_pod(bill)}.")
    if bill.prices:
        yield Span(f"At {some(bill.prices)}.", "faint")
    yield from _commitment_remarks(bill.commitments)


def _commitment_remarks(commitments: Sequence[Commitment]) -> Iterator[Span]:
    known = [one for one in commitments if one.price is not None]
    if hourly := total_cost([], known).hourly:
        idle = sum((one.price or 0) * (1 - one.used) for one in known)
        what = (
            f"{money(hourly)} an hour for the prepaid quota of {some([one.pool for one in known])}"
        )
        waste = f", of which {money(idle)} is idle" if idle else ""
        yield Span(f"This includes {what}{waste}.")
    if unknown := [one.pool for one in commitments if one.price is None]:
        quota = f"The prepaid quota of {some(unknown)}" if known else "Prepaid quota"
        yield Span(f"{quota} is paid for already, and is not in these figures.", "faint")


def _saving_per_pod(bill: Bill) -> str:
    old, new = (
        total_cost([node for node in nodes if node.reason == "consolidated"])
        for nodes in (bill.given_up, bill.bought)
    )
    monthly = round((old.monthly - new.monthly) / bill.pods_moved, 2)
    is_known = monthly > 0 and not old.unpriced
    return f", and saves {money(monthly)} a month for each" if is_known else ""


def _cost_row(name: str, cost: Cost) -> BillRow:
    return BillRow(name, [f"{cost.nodes:,}", *(priced(cost, hours) for hours in _PERIODS)])


def _saving_row(name: str, bill: Bill) -> BillRow:
    before, after = bill.before_savings, bill.after
    is_partial = any(node.price is None for node in bill.given_up)
    figures = [f"{after.nodes - before.nodes:+,}"]
    for hours in _PERIODS:
        known = "+" * (bill.saved < 0) + money(-bill.saved * hours)
        partial = f"{known} - unknown" if bill.saved else "unknown"
        figures.append(partial if is_partial else known)
    return BillRow(name, figures, "good" if bill.saved > 0 else "")


def _batches(nodes: Iterable[PricedNode], note: Callable[[PricedNode], str]) -> list[NodeBatch]:
    """Group the nodes into batches, with the dearest batch first."""
    alike: dict[tuple[str, ...], list[PricedNode]] = {}
    for node in nodes:
        key = (node.pool, node.instance_type, node.capacity_type, note(node))
        alike.setdefault(key, []).append(node)
    batches = [
        NodeBatch(group, total_cost(group), sorted({node.zone or "-" for node in group}), key[-1])
        for key, group in sorted(alike.items())
    ]
    return sorted(batches, key=lambda batch: (-batch.cost.hourly, -batch.cost.nodes))


def draw_launched(page: TerminalPage, summary: Summary) -> None:
    if (bill := summary.bill) and bill.bought:
        page.heading("Launched")
        _draw_batches(page, launched(bill))
        for remark in launch_remarks(bill, summary):
            page.text(*remark)


def draw_given_up(page: TerminalPage, summary: Summary) -> None:
    if summary.bill and summary.bill.given_up:
        page.heading("Given up")
        _draw_batches(page, given_up(summary.bill))


def draw_bill(page: TerminalPage, summary: Summary) -> None:
    bill = summary.bill
    if bill is None or bill.is_empty:
        return
    rows = [
        [cell(name), *(cell(text, style=style) for text in figures)]
        for name, figures, style in bill_rows(bill)
    ]
    page.heading("Bill")
    if has_figures(bill):
        draw_table(page, ["", ">NODES", ">PER HOUR", ">PER MONTH"], rows)
    for remark in bill_remarks(bill, summary):
        page.text(*remark)


def draw_bill_of_fleet(page: TerminalPage, hub: Summary) -> None:
    """Add up the bills, if the members have several."""
    if sum(bool(plan.bill and not plan.bill.is_empty) for plan in hub.clusters.values()) > 1:
        page.heading("Bill of the fleet")
        cost = totals_of(hub).cost
        page.text(f"{counted(cost.nodes, 'node')}, at {rate(cost)}.")
        for caveat in total_caveats(hub):
            page.text(f"It {caveat}.", "faint")


def total_caveats(summary: Summary) -> Iterator[str]:
    """Say what the bill of all clusters includes or lacks, in words that follow "it"."""
    gone: Counter[str] = Counter()
    for plan in summary.clusters.values():
        gone.update({state: len(nodes) for state, nodes in out_of_service(plan).items()})
    if gone:
        yield f"includes {some([counted(n, f'{state} node') for state, n in gone.items()])}"
    members = summary.fleet.members if summary.fleet else []
    if estimated := sum(not member.plan for member in members):
        yield f"leaves out {counted(estimated, 'cluster')} whose nodes are not in the input"
    if pools := pools_with_unpriced_quota(summary):
        yield f"leaves out the prepaid quota of {some(pools)}, which has no known price"
    nodes = (node for plan in summary.clusters.values() if plan.bill for node in plan.bill.nodes)
    if free := sum(node.is_reserved_at_no_price for node in nodes):
        yield f"counts {counted(free, 'reserved node')} at the catalog's price of 0"


def draw_karpenter_remarks(page: TerminalPage, summary: Summary) -> None:
    for remark in karpenter_remarks(summary):
        if summary.fleet:
            page.gap()
        page.text(*remark)


def _draw_batches(page: TerminalPage, batches: Sequence[NodeBatch]) -> None:
    shown = batches if len(batches) <= _MOST_ROWS else batches[: _MOST_ROWS - 1]
    digits = len(f"{max(batch.cost.nodes for batch in shown):,}")
    columns = ["NODES", "POOL", "CAPACITY", "ZONE", ">PER HOUR"]
    has_moves = any(batch.pods_moved for batch in shown)
    rows = []
    for batch in shown:
        first = batch.nodes[0]
        row = [
            cell(f"{batch.cost.nodes:{digits},} x {first.instance_type or 'unknown type'}"),
            cell(first.pool),
            cell(first.capacity_type),
            _zones(batch.zones),
            cell(priced(batch.cost)),
        ]
        moves = [number_cell(batch.pods_moved)] * has_moves
        rows.append([*row, *moves, cell(batch.note, style="faint")])
    draw_table(page, [*columns, *[">PODS MOVED"] * has_moves, ""], rows)
    others = [node for batch in batches[len(shown) :] for node in batch.nodes]
    draw_not_shown(page, len(others), "node", f" at {priced(total_cost(others))} an hour")


def _zones(zones: Sequence[str]) -> Cell:
    return cell(zones[0]) if len(zones) == 1 else cell(", ".join(zones), f"{len(zones)} zones")
