"""Fill the lists of nodes, workloads and reservations, for the script to sort and search."""

from collections.abc import Mapping
from typing import NamedTuple

from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import PODS
from moorage.api.wording import counted, listed, money, rounded
from moorage.questions.plan.bill import PricedNode
from moorage.questions.plan.result import NodeUse, Usage, WorkloadUse
from moorage.report.html.listing import Cell, ListColumn, Listing, Row, Scope, as_data, pack_nodes
from moorage.report.html.node_map import NodeMap, shares
from moorage.report.html.overview import Overview, Summaries
from moorage.report.prices import why_cheaper
from moorage.report.sections.capacity import percent

_Positions = Mapping[tuple[str, str], int]  # Each node's place on the map, by cluster and name.
_MOST_NODES_NAMED = 2
_ZERO = Cell(amount=0)  # It is shown as a dash, but sorts as a number.


class Lists(NamedTuple):
    nodes: Listing  # Its rows are in the order of the map's tiles.
    workloads: Listing
    reservations: Listing

    @property
    def data(self) -> Json:
        return {name: as_data(listing) for name, listing in self._asdict().items()}


def make_lists(overview: Overview, node_map: NodeMap) -> Lists:
    keys = ((group.cluster, node.name) for group in node_map.groups for node in group.nodes)
    positions = {key: position for position, key in enumerate(keys)}
    return Lists(
        _nodes(overview.clusters, node_map),
        _workloads(overview, node_map, positions),
        _reservations(overview, positions),
    )


def _nodes(clusters: Summaries, node_map: NodeMap) -> Listing:
    bills = [(name, plan.bill) for name, plan in clusters.items() if plan.bill]
    priced = {(name, node.name): node for name, bill in bills for node in bill.nodes}
    launched = {(name, node.name) for name, bill in bills for node in bill.bought}
    has_zones = any(node.zone for group in node_map.groups for node in group.nodes)
    has_prices = any(node.price is not None for node in priced.values())
    columns = [
        ListColumn("Pool and type", is_filter=True),
        *[ListColumn("Zone", is_filter=True)] * has_zones,
        *(ListColumn(title, is_number=True) for title in node_map.gauges.values()),
        *[ListColumn("Per hour", is_number=True)] * has_prices,
        ListColumn("State", is_filter=True),
    ]
    rows = []
    for group in node_map.groups:
        scope = Scope(group.cluster, "Node", start=group.start, end=group.end)
        for node in group.nodes:
            key = group.cluster, node.name
            cells = (
                Cell(node.group),
                *[Cell(node.zone)] * has_zones,
                *(_gauge(node.usage, resource) for resource in node_map.gauges),
                *[_price(priced.get(key))] * has_prices,
                _state(node, is_launched=key in launched),
            )
            rows.append(Row(scope, group.middle(node), cells))
    return Listing(columns, rows)


def _gauge(usage: Usage, resource: str) -> Cell:
    parts = usage.allocatable, usage.requested, usage.idle
    whole, requested, idle = (part.get(resource, 0) for part in parts)
    if not (whole or requested):
        return Cell()
    note = f"{rounded(resource, requested)} of {rounded(resource, whole)}"
    note += f", {rounded(resource, idle)} idle" if idle else ""
    if resource == PODS:
        return Cell(f"{requested:,}", requested, note=note, bar=shares(usage, resource))
    share, style = round(requested / (whole or 1), 3), "bad" if requested > whole else ""
    return Cell(percent(usage, resource), share, style, note, shares(usage, resource))


def _price(node: PricedNode | None) -> Cell:
    if node is None or node.price is None:
        return Cell("unknown", style="faint")
    loan = why_cheaper(node) if node.lenders else ""
    if node.prepaid and not node.price:  # It is not free, so it must not sort as the cheapest.
        return Cell("prepaid", note=loan)
    return Cell(money(node.price) + " + prepaid" * bool(node.prepaid), node.price, note=loan)


def _state(node: NodeUse, *, is_launched: bool) -> Cell:
    states = ", ".join(["launched"] * is_launched + list(node.states))
    if not node.is_in_service:
        return Cell(states, style="bad")
    # A taint is a choice, and no cause for alarm.
    style = "doubt" if set(node.states) - {"tainted"} else ""
    return Cell(states, style=style) if states else Cell("ready", style="faint")


def _workloads(overview: Overview, node_map: NodeMap, positions: _Positions) -> Listing:
    resources = {name: title for name, title in node_map.resources.items() if name != PODS}
    titles = "Placed", "Pending", *resources.values()
    rows = []
    for cluster, use in overview.workloads:
        kind, namespace, name = use.subject
        requests = ((resource, use.requests.get(resource, 0)) for resource in resources)
        cells = (
            Cell(f"{use.placed:,}", use.placed) if use.placed else _ZERO,
            Cell(f"{use.pending:,}", use.pending, "bad") if use.pending else _ZERO,
            *(Cell(rounded(of, amount), amount) if amount else _ZERO for of, amount in requests),
            _where(use),
        )
        nodes = _packed(positions, cluster, use.nodes)
        rows.append(Row(Scope(cluster, kind, namespace), name, cells, nodes))
    return Listing(
        [*(ListColumn(title, is_number=True) for title in titles), ListColumn("On")], rows
    )


def _where(use: WorkloadUse) -> Cell:
    count = len(use.nodes)
    text = counted(count, "node") if count > _MOST_NODES_NAMED else ", ".join(sorted(use.nodes))
    return Cell(text, count)


def _reservations(overview: Overview, positions: _Positions) -> Listing:
    rows = [
        Row(
            Scope(cluster, "Reservation"),
            use.name,
            (Cell(use.phase), Cell(listed(use.held)), Cell(listed(use.idle))),
            _packed(positions, cluster, {use.node: 1} if use.held else {}),
        )
        for cluster, use in overview.reservations
    ]
    return Listing([ListColumn("Phase"), ListColumn("Held"), ListColumn("Idle")], rows)


def _packed(positions: _Positions, cluster: str, pods: Mapping[str, int]) -> tuple[int, ...]:
    # A dump can hold pods whose node it lacks.
    known = (node for node in pods if (cluster, node) in positions)
    return pack_nodes({positions[cluster, node]: pods[node] for node in known})
