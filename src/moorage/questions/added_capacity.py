"""The nodes of `--nodes` and the pool of `--pool`, for input that brings no machines.

They become ordinary objects. What the input already holds is not added again, so a plan's output
can be planned once more, with the same flags or without them.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from moorage.api.core.node import Node
from moorage.api.errors import InputError
from moorage.api.karpenter.labels import INSTANCE_TYPE
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.documents import Document, Json, Note
from moorage.api.meta.quantity import format_resources
from moorage.api.meta.selectors import HOSTNAME, ZONE
from moorage.api.meta.wire import shown
from moorage.api.moorage.instance_catalog import InstanceCatalog
from moorage.api.wording import counted, some
from moorage.catalogs import example
from moorage.catalogs.spelling import hint
from moorage.pools.offerings.catalog import Catalog, InstanceOffering
from moorage.simulation import Cluster, add_documents
from moorage.simulation.json_values import to_raw

_MAX_NODES = 5_000  # The largest cluster that Kubernetes supports.
_WISH = re.compile(r"(?:(\d+)x)?(.+)", re.ASCII)
_CAPACITY_TYPES = ("on-demand", "reserved", "spot")


def add_capacity(cluster: Cluster, pool: str | None, nodes: Sequence[str]) -> None:
    wanted = _read_wishes(nodes)
    # Volumes and spread constraints know the zones that the input's nodes are in.
    zones = sorted({each.labels.get(ZONE, "") for each in cluster.objects(Node)} - {""})
    if pool is not None:
        _add_pool(cluster, pool, zones)
    if wanted:
        _add_nodes(cluster, wanted, zones)


def _read_wishes(options: Sequence[str]) -> Counter[str]:
    wanted: Counter[str] = Counter()
    for wish in (each.strip() for option in options for each in option.split(",")):
        found = _WISH.fullmatch(wish)
        digits = (found[1] or "1").lstrip("0") if found else ""
        if not (found and digits):
            raise InputError(f"--nodes: {shown(wish)} names no nodes; write it like 3xm5.large.")
        wanted[found[2]] += int(digits[:9])
    if wanted.total() > _MAX_NODES:
        raise InputError(f"--nodes: the limit is {_MAX_NODES:,} nodes in all; ask for fewer.")
    return wanted


def _add_pool(cluster: Cluster, name: str, zones: Sequence[str]) -> None:
    if name != example.NAME:
        raise InputError(
            f"--pool: {shown(name)} is not known; use {example.NAME}. To plan with a pool of your "
            "own, give its file as a PATH."
        )
    source = "the input's catalogs"
    products = Catalog(cluster.objects(InstanceCatalog)).offerings.values()
    if all(each.offering.count == 0 for each in products):
        _add(cluster, "--pool", [example.catalog(zones or example.ZONES)])
        source = f"a few common types, at {example.PRICES}"
    if cluster.get(NodePool, ("", name)):
        text = f"NodePool/{name} is in the input, and launches from {source}."
    else:
        _add(cluster, "--pool", [example.pool()])
        text = f"NodePool/{name} launches amd64 on-demand nodes from {source}."
    cluster.note(Note("assumed", text))


def _add_nodes(cluster: Cluster, wanted: Counter[str], zones: Sequence[str]) -> None:
    products = _find_products(cluster, list(wanted), zones)
    nodes = {each.name: each.labels for each in cluster.objects(Node)}
    crowding = Counter(labels.get(ZONE) for labels in nodes.values())
    added = []
    for kind, number in wanted.items():
        choices = _placeable(products[kind], zones)
        names = (
            name
            for name in _node_names(kind)
            if name not in nodes or nodes[name].get(INSTANCE_TYPE) == kind
        )
        for name in [next(names) for _ in range(number)]:
            if name not in nodes:
                product = min(choices, key=lambda each: crowding[each.offering.zone])
                crowding[product.offering.zone] += 1
                nodes[name] = product.labels
                added.append(_node(name, product))
    _add(cluster, "--nodes", added)
    if kept := wanted.total() - len(added):
        text = f"The input already has {counted(kept, 'node')} of --nodes, from an earlier plan."
        cluster.note(Note("assumed", text))


def _find_products(
    cluster: Cluster, kinds: Sequence[str], zones: Sequence[str]
) -> dict[str, list[InstanceOffering]]:
    """From the input's catalogs, or else from the example, which then joins them to price it."""
    given = _by_type(cluster.objects(InstanceCatalog))
    if not (missing := [kind for kind in kinds if kind not in given]):
        return given
    known = example.type_names()
    for kind in missing:
        if kind not in known:
            raise _unknown_type(kind, [*given, *known])
    _add(
        cluster,
        "--nodes",
        [example.price_only_catalog(kind, zones or example.ZONES) for kind in missing],
    )
    cluster.note(Note("assumed", f"--nodes takes {some(missing)} at {example.PRICES}."))
    return _by_type(cluster.objects(InstanceCatalog))


def _by_type(catalogs: Sequence[InstanceCatalog]) -> dict[str, list[InstanceOffering]]:
    found: dict[str, list[InstanceOffering]] = {}
    for product in Catalog(catalogs).offerings.values():
        found.setdefault(product.type.name, []).append(product)
    return found


def _unknown_type(kind: str, known: Sequence[str]) -> InputError:
    fix = hint(kind, known, "3xm5.large")
    return InputError(
        f"--nodes: no catalog offers the instance type {shown(kind)}. {fix}\n"
        "`moorage catalog example` lists the types that Moorage knows, and `moorage catalog aws` "
        "builds a catalog of all."
    )


def _placeable(
    products: Sequence[InstanceOffering], zones: Sequence[str]
) -> list[InstanceOffering]:
    """On the steadiest terms, and beside the input's nodes if the type is offered there."""
    near = [each for each in products if each.offering.zone in zones] or products
    terms = min((each.offering.capacity_type for each in near), key=_CAPACITY_TYPES.index)
    return sorted(
        (each for each in near if each.offering.capacity_type == terms), key=lambda each: each.key
    )


def _node_names(kind: str) -> Iterator[str]:
    stem = "-".join(re.findall("[a-z0-9]+", kind.lower()[:50])) or "node"
    return (f"{stem}-{number}" for number in count(1))


def _node(name: str, product: InstanceOffering) -> Json:
    return {
        "apiVersion": Node.kind.api_version,
        "kind": Node.kind.name,
        "metadata": {"name": name, "labels": {**product.labels, HOSTNAME: name}},
        "status": {
            "capacity": format_resources(product.type.capacity),
            "allocatable": format_resources(product.type.allocatable),
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def _add(cluster: Cluster, flag: str, objects: Sequence[Json]) -> None:
    documents = [Document(each["apiVersion"], each["kind"], to_raw(each), flag) for each in objects]
    add_documents(cluster, documents)
