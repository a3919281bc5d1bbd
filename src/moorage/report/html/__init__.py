"""Render a plan as one self-contained HTML page. All text is escaped, so none acts as markup."""

from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple, TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from moorage.api.meta.objects import Json, Note
from moorage.api.meta.quantity import CPU, MEMORY, PODS
from moorage.api.meta.times import format_time
from moorage.api.wording import counted, listed, money, resource_order, rounded, some
from moorage.questions.plan.result import (
    HOURS_A_MONTH,
    Bill,
    CohortUse,
    Cost,
    NodeUse,
    PoolUse,
    Preempted,
    Propagation,
    ReservationUse,
    SetUse,
    Summary,
    Usage,
    Waiting,
    WorkloadUse,
    total_cost,
    total_usage,
)
from moorage.report import prices
from moorage.report.prices import why_cheaper
from moorage.report.screen import VERDICT_STYLES, Screen, TerminalPage
from moorage.report.sections.capacity import percent, resources_to_show
from moorage.report.sections.devices import DeviceRow, by_node, in_all
from moorage.report.sections.outage import ranked, why_blocked
from moorage.report.sections.work import by_reason, causes, describe_requests, urgency
from moorage.report.table import resource_title
from moorage.report.terminal import parts_of

T = TypeVar("T")

Summaries = dict[str, Summary]  # The keys are member names, and "" for the hub or only cluster.

_MOST_RESOURCES = 8
_MOST_NAMED, _MOST_MEDIUM = 36, 600
_TITLES = {MEMORY: "Memory", PODS: "Pods"}


def render_page(summary: Summary, notes: Sequence[Note], now: float) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    wording = (counted, listed, money, rounded, some)
    helpers = (*wording, causes, describe_requests, percent, ranked, shares, why_blocked)
    environment.globals |= {helper.__name__: helper for helper in helpers}
    environment.globals |= {"prices": prices, "hours_a_month": HOURS_A_MONTH}
    overview, script = make_overview(summary), _asset("page.js")
    return environment.get_template("page.html").render(
        overview=overview,
        fleet=summary.fleet,
        outage=summary.outage,
        losses=summary.losses,
        uncounted=summary.all_uncounted,
        map=map_nodes(overview.clusters),
        notes=notes,
        now=format_time(now),
        style=_asset("page.css"),
        script=script,
        script_hash=Markup(b64encode(sha256(script.encode()).digest()).decode()),
    )


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / name).read_text("utf-8"))


def _printable(value: object) -> object:
    is_text = isinstance(value, str | tuple) and not isinstance(value, Markup)
    return Screen().safe(str(value)) if is_text else value


class QuotaRow(NamedTuple):
    pool: PoolUse
    resource: str
    # The bar's own, borrowed, lent and full lengths, in percent of the resource's longest bar.
    lengths: tuple[int, ...]


class QuotaTable(NamedTuple):
    cluster: str
    cohort: CohortUse | None  # None for the pools that have limits, and are in no cohort.
    rows: list[QuotaRow]


class Overview(NamedTuple):
    clusters: Summaries
    style: str
    headline: str
    details: list[str]
    nodes: int  # This counts the nodes in service, which are those that `total` sums.
    total: Usage
    cost: Cost | None  # None if no node has a price.
    device_totals: list[DeviceRow]
    bills: list[tuple[str, Bill]]
    quotas: list[QuotaTable]
    replicas: Counter[str]  # How many replicas each member cluster is assigned.
    propagated: list[Propagation]
    # In these lists, each entry is paired with the name of its cluster.
    reasons: list[tuple[str, tuple[str, list[Waiting]]]]
    preempted: list[tuple[str, Preempted]]
    reservations: list[tuple[str, ReservationUse]]
    sets: list[tuple[str, SetUse]]
    devices: list[tuple[str, DeviceRow]]
    workloads: list[tuple[str, WorkloadUse]]


def make_overview(summary: Summary) -> Overview:
    clusters = summary.clusters
    propagated = summary.fleet.workloads if summary.fleet else []
    replicas: Counter[str] = Counter()
    for workload in propagated:
        replicas.update(workload.clusters)

    def gathered(part: Callable[[Summary], Iterable[T]]) -> list[tuple[str, T]]:
        return [(name, entry) for name, plan in clusters.items() for entry in part(plan)]

    serving = [node for plan in clusters.values() for node in plan.nodes if node.is_in_service]
    bills = [(name, plan.bill) for name, plan in clusters.items() if plan.bill]
    bills = [(name, bill) for name, bill in bills if bill.nodes or bill.given_up]
    cost = total_cost([node for _, bill in bills for node in bill.nodes])
    reservations = gathered(lambda plan: plan.reservations)
    workloads = gathered(lambda plan: plan.workloads)
    workloads.sort(key=lambda row: (-row[1].pending, -row[1].requests.get(CPU, 0)))
    return Overview(
        clusters,
        *_verdict(summary),
        nodes=len(serving),
        total=total_usage(serving),
        cost=cost if cost.nodes > cost.unpriced else None,
        device_totals=in_all(use for plan in clusters.values() for use in plan.devices),
        devices=gathered(by_node),
        bills=bills,
        quotas=[table for name, plan in clusters.items() for table in _quota_tables(name, plan)],
        replicas=replicas,
        propagated=sorted(propagated, key=lambda workload: (not workload.why, -workload.assigned)),
        sets=gathered(lambda plan: plan.sets),
        reasons=gathered(lambda plan: by_reason(plan.waiting).items()),
        preempted=gathered(lambda plan: plan.preempted),
        reservations=sorted(reservations, key=lambda row: urgency(row[1])),
        workloads=workloads,
    )


def _verdict(summary: Summary) -> tuple[str, str, list[str]]:
    """Return the verdict's style, the headline and the details, in the terminal's own words."""
    page = TerminalPage(Screen())
    for draw_verdict, _ in parts_of(summary):
        draw_verdict(page, summary)
    first, *details = (line.lstrip("✓✗? ") for line in str(page).splitlines() if line)
    return VERDICT_STYLES[summary.verdict], first, details


def _quota_tables(name: str, summary: Summary) -> Iterator[QuotaTable]:
    for cohort in summary.cohorts:
        if cohort.members:
            yield QuotaTable(name, cohort, _rows(cohort.members))
    if limited := [pool for pool in summary.pools if pool.quota and not pool.cohort]:
        yield QuotaTable(name, None, _rows(limited))


def _rows(pools: Sequence[PoolUse]) -> list[QuotaRow]:
    rows = [
        QuotaRow(pool, resource, _amounts(pool, resource))
        for pool in pools
        for resource in sorted(pool.quota, key=resource_order) or [CPU]
    ]
    longest: dict[str, int] = {}
    for _, resource, amounts in rows:
        longest[resource] = max(longest.get(resource, 1), amounts[-1])
    return [
        QuotaRow(pool, resource, tuple(-(-100 * part // longest[resource]) for part in amounts))
        for pool, resource, amounts in rows
    ]


def _amounts(pool: PoolUse, resource: str) -> tuple[int, ...]:
    parts = pool.quota, pool.usage, pool.borrowed, pool.lent
    quota, usage, borrowed, lent = (part.get(resource, 0) for part in parts)
    return usage - borrowed, borrowed, lent, max(quota + borrowed, usage + lent)


class TileGroup(NamedTuple):
    cluster: str
    name: str
    nodes: list[NodeUse]
    usage: Usage


class NodeMap(NamedTuple):
    groups: list[TileGroup]
    size: int
    scale: str  # The size of the tiles: "named", "medium" or "small".
    resources: dict[str, str]  # The title of each resource that the map can be coloured by.
    facts: Json  # The data for page.js. Its nodes are in the same order as the tiles.


def map_nodes(clusters: Summaries) -> NodeMap:
    members: defaultdict[tuple[str, str], list[NodeUse]] = defaultdict(list)
    for name, summary in clusters.items():
        for node in summary.nodes:
            members[name, node.group].append(node)
    groups = [TileGroup(*key, nodes, total_usage(nodes)) for key, nodes in members.items()]
    groups.sort(key=lambda group: (group.cluster, -len(group.nodes), group.name))
    nodes = [node for group in groups for node in group.nodes]
    scale = "medium" if len(nodes) <= _MOST_MEDIUM else "small"
    if len(nodes) <= _MOST_NAMED:
        scale = "named"
    else:
        for group in groups:
            group.nodes.sort(key=_prominence, reverse=True)
    names = resources_to_show(total_usage(nodes))[:_MOST_RESOURCES]
    resources = {name: _TITLES.get(name) or resource_title(name, names) for name in names}
    return NodeMap(groups, len(nodes), scale, resources, _facts(clusters, groups, resources))


def shares(usage: Usage, resource: str) -> tuple[int, int]:
    """Return the percentages that are requested and reserved but idle. A tiny amount gives 1."""
    requested, idle = usage.requested.get(resource, 0), usage.idle.get(resource, 0)
    whole = max(usage.allocatable.get(resource, 0), requested + idle, 1)
    used, held = (max(round(100 * part / whole), int(part > 0)) for part in (requested, idle))
    return min(used, 100 - held), held


def _prominence(node: NodeUse) -> tuple[bool, bool, int]:
    """Return a sort key that puts alike nodes together, so that unnamed tiles show a pattern."""
    used, idle = shares(node.usage, CPU)
    return node.is_in_service, idle > 0, used + idle


def _facts(clusters: Summaries, groups: list[TileGroup], resources: dict[str, str]) -> Json:
    safe = Screen().safe
    names: list[str] = []
    # For each node, a flat list of pairs: an index into `names`, then a count of pods.
    occupants: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for name, summary in clusters.items():
        held = [use for use in summary.reservations if use.held]
        reserved = [(f"Reservation/{use.name}", {use.node: 1}) for use in held]
        running = [(str(workload.subject), workload.nodes) for workload in summary.workloads]
        for subject, counts in (*reserved, *running):
            for node, count in counts.items():
                occupants[name, node] += len(names), count
            names.append(safe(subject))
    prices = {name: _prices(summary) for name, summary in clusters.items()}
    nodes = [
        {
            "name": node.name,
            "about": safe(" · ".join(_about(group, node, prices[group.cluster]))),
            "use": [_use(node.usage, resource) for resource in resources],
            "occupants": occupants[group.cluster, node.name],
        }
        for group in groups
        for node in group.nodes
    ]
    return {"resources": list(map(safe, resources.values())), "names": names, "nodes": nodes}


def _about(group: TileGroup, node: NodeUse, prices: dict[str, tuple[str, ...]]) -> Iterator[str]:
    zone = node.zone and f"zone {node.zone}"
    return filter(None, (group.cluster, node.group, zone, *prices.get(node.name, ()), *node.states))


def _prices(summary: Summary) -> dict[str, tuple[str, ...]]:
    if not summary.bill:
        return {}
    bought = {node.name for node in summary.bill.bought}
    return {
        node.name: (
            "launched" * (node.name in bought),
            "" if node.price is None else f"{money(node.price)} an hour",
            why_cheaper(node),
        )
        for node in summary.bill.nodes
    }


def _use(usage: Usage, resource: str) -> tuple[int, int, str] | None:
    parts = usage.allocatable, usage.requested, usage.idle
    whole, requested, idle = (part.get(resource, 0) for part in parts)
    if not (whole or requested):
        return None
    text = f"{rounded(resource, requested)} of {rounded(resource, whole)}"
    return *shares(usage, resource), f"{text}, {rounded(resource, idle)} idle" if idle else text
