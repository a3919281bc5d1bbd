"""The nodes of a page in groups, and what its script shows of each."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from moorage.api.meta.documents import Json
from moorage.api.meta.quantity import CPU, MEMORY, PODS
from moorage.api.wording import money, rounded
from moorage.questions.plan.result import NodeUse, Summary, Usage, total_usage
from moorage.report.html.overview import Summaries
from moorage.report.prices import why_cheaper
from moorage.report.screen import Screen
from moorage.report.sections.nodes import resources_to_show
from moorage.report.table import resource_title

_MOST_RESOURCES = 8
_MOST_NAMED, _MOST_MEDIUM = 36, 600
_TITLES = {MEMORY: "Memory", PODS: "Pods"}


class TileGroup(NamedTuple):
    place: str
    name: str
    nodes: list[NodeUse]
    usage: Usage


class NodeMap(NamedTuple):
    groups: list[TileGroup]
    size: int
    scale: str  # Of the tiles.
    resources: dict[str, str]  # With their titles.
    facts: Json  # For the script. Its nodes are in the order of the groups.


def map_nodes(clusters: Summaries) -> NodeMap:
    members: defaultdict[tuple[str, str], list[NodeUse]] = defaultdict(list)
    for name, place in clusters.items():
        for node in place.nodes:
            members[name, node.group].append(node)
    groups = [TileGroup(*key, nodes, total_usage(nodes)) for key, nodes in members.items()]
    groups.sort(key=lambda group: (group.place, -len(group.nodes), group.name))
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
    """How many hundredths are requested, and how many reserved but idle. Any at all shows."""
    requested, idle = usage.requested.get(resource, 0), usage.idle.get(resource, 0)
    whole = max(usage.allocatable.get(resource, 0), requested + idle, 1)
    used, held = (max(round(100 * each / whole), int(each > 0)) for each in (requested, idle))
    return min(used, 100 - held), held


def _prominence(node: NodeUse) -> tuple[bool, bool, int]:
    """Tiles with no names show a pattern only if like stands beside like."""
    used, idle = shares(node.usage, CPU)
    return node.is_in_service, idle > 0, used + idle


def _facts(clusters: Summaries, groups: list[TileGroup], resources: dict[str, str]) -> Json:
    safe = Screen().safe
    names: list[str] = []
    candidate: defaultdict[tuple[str, str], list[int]] = defaultdict(
        list
    )  # Name and count, in turn.
    for name, place in clusters.items():
        held = [(f"Reservation/{r.name}", {r.node: 1}) for r in place.reservations if r.held]
        for subject, counts in [*held, *((str(w.subject), w.nodes) for w in place.workloads)]:
            for node, count in counts.items():
                candidate[name, node] += len(names), count
            names.append(safe(subject))
    prices = {name: _prices(place) for name, place in clusters.items()}
    nodes = [
        {
            "name": node.name,
            "about": safe(" · ".join(_about(group, node, prices[group.place]))),
            "use": [_use(node.usage, resource) for resource in resources],
            "tenants": candidate[group.place, node.name],
        }
        for group in groups
        for node in group.nodes
    ]
    return {"resources": list(map(safe, resources.values())), "names": names, "nodes": nodes}


def _about(group: TileGroup, node: NodeUse, prices: dict[str, tuple[str, ...]]) -> Iterator[str]:
    zone = node.zone and f"zone {node.zone}"
    return filter(None, (group.place, node.group, zone, *prices.get(node.name, ()), *node.states))


def _prices(place: Summary) -> dict[str, tuple[str, ...]]:
    if not place.bill:
        return {}
    bought = {node.name for node in place.bill.bought}
    return {
        node.name: (
            "launched" * (node.name in bought),
            "" if node.price is None else f"{money(node.price)} an hour",
            why_cheaper(node),
        )
        for node in place.bill.nodes
    }


def _use(usage: Usage, resource: str) -> tuple[int, int, str] | None:
    whole, requested, idle = (
        each.get(resource, 0) for each in (usage.allocatable, usage.requested, usage.idle)
    )
    if not (whole or requested):
        return None
    text = f"{rounded(resource, requested)} of {rounded(resource, whole)}"
    return *shares(usage, resource), f"{text}, {rounded(resource, idle)} idle" if idle else text
