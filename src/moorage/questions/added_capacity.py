"""Add what `--nodes`, `--pool` and `--eks-daemons` ask for to the input, as ordinary objects.

What the input already holds is not added again, so a plan's output can be planned once more, with
the same flags or without them.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice

from moorage.api.core.node import Node
from moorage.api.core.storage import CSINode
from moorage.api.core.workloads import DaemonSet
from moorage.api.errors import InputError
from moorage.api.karpenter.labels import INSTANCE_TYPE
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.objects import Json, Note
from moorage.api.meta.quantity import format_resources
from moorage.api.meta.selectors import HOSTNAME, ZONE
from moorage.api.meta.wire import shown
from moorage.api.moorage.instance_catalog import InstanceCatalog
from moorage.api.wording import counted, some
from moorage.catalogs import example
from moorage.catalogs.ec2 import hint
from moorage.catalogs.ec2_types import PRICES, listed_types
from moorage.engine.inspect.pools import Catalog, InstanceOffering
from moorage.questions.request import PlanRequest, as_documents
from moorage.simulation import Cluster, Reference, add_documents
from moorage.simulation.controllers.cloud import declare_features, slices_of
from moorage.simulation.controllers.csi_drivers import registration

_MAX_NODES = 5_000  # The largest cluster that Kubernetes supports.
_COUNT_AND_TYPE = re.compile(r"(?:(\d+)x)?(.+)", re.ASCII)
_NAMES_HARDWARE = re.compile(rb"(?:k8s\.aws|amazonaws\.com|kubernetes\.io)\\?/instance-").search
_CAPACITY_TYPES = ("on-demand", "reserved", "spot")


def add_capacity(cluster: Cluster, request: PlanRequest) -> None:
    wanted = _parse_node_counts(request.nodes)
    # New nodes go in the input's zones, since its volumes and spread constraints refer to those.
    zones = sorted({node.labels.get(ZONE, "") for node in cluster.objects(Node)} - {""})
    if request.pool is not None:
        _add_pool(cluster, request.pool, zones, request.spot_discount)
    if wanted:
        _add_nodes(cluster, wanted, zones)
    if request.eks_daemons:
        _add(cluster, "--eks-daemons", list(map(example.eks_daemon, missing_eks_daemons(cluster))))


def missing_eks_daemons(cluster: Cluster) -> list[str]:
    """Return the daemons of EKS of which the input has neither the DaemonSet nor a pod."""
    kind = DaemonSet.kind
    named = (Reference(kind.group, kind.name, "kube-system", name) for name in example.EKS_DAEMONS)
    return [
        daemon.name
        for daemon in named
        if not (cluster.find(daemon) or cluster.ownership.dependents(daemon))
    ]


def _parse_node_counts(options: Sequence[str]) -> Counter[str]:
    """Parse values such as `3xm5.large,c5.xlarge` into a node count for each instance type."""
    wanted: Counter[str] = Counter()
    for entry in (part.strip() for option in options for part in option.split(",")):
        found = _COUNT_AND_TYPE.fullmatch(entry)
        digits = (found[1] or "1").lstrip("0") if found else ""
        if not (found and digits):
            raise InputError(f"--nodes: {shown(entry)} names no nodes; write it like 3xm5.large.")
        wanted[found[2]] += int(digits[:9])
    if wanted.total() > _MAX_NODES:
        raise InputError(f"--nodes: the limit is {_MAX_NODES:,} nodes in all; ask for fewer.")
    return wanted


def _add_pool(cluster: Cluster, name: str, zones: Sequence[str], spot_discount: float) -> None:
    if name != example.NAME:
        advice = "To plan with a pool of your own, give its file as a PATH."
        raise InputError(f"--pool: {shown(name)} is not known; use {example.NAME}. {advice}")
    source = "the input's catalogs"
    products = Catalog(cluster.objects(InstanceCatalog)).offerings.values()
    if all(product.offering.count == 0 for product in products):
        _add(cluster, "--pool", [_built_in_catalog(cluster, zones, spot_discount)])
        source = f"the built-in catalog, at {PRICES}"
    if cluster.get(NodePool, ("", name)):
        text = f"NodePool/{name} is in the input, and launches from {source}."
    else:
        _add(cluster, "--pool", [example.pool()])
        text = f"NodePool/{name} launches amd64 on-demand nodes from {source}."
    cluster.note(Note("assumed", text))


def _built_in_catalog(cluster: Cluster, zones: Sequence[str], spot_discount: float) -> Json:
    """Return as much of the built-in catalog as the input could use, since the whole is slower."""
    pools = cluster.objects(NodePool)
    rules = (rule for pool in pools for rule in pool.requirements.requirements)
    named = [rule.values for rule in rules if (rule.key, rule.operator) == (ZONE, "In")]
    zones = sorted({*zones, *chain.from_iterable(named)}) or example.ZONES
    others = (stored for stored in cluster if not isinstance(stored.record, Node | InstanceCatalog))
    if pools or any(_NAMES_HARDWARE(memoryview(stored.json)) for stored in others):
        return example.catalog(listed_types().values(), zones, spot_discount if pools else None)
    return example.catalog(example.cheapest_types(), zones)


def _add_nodes(cluster: Cluster, wanted: Counter[str], zones: Sequence[str]) -> None:
    products = _find_offerings(cluster, list(wanted), zones)
    nodes = {node.name: node.labels for node in cluster.objects(Node)}
    per_zone = Counter(labels.get(ZONE) for labels in nodes.values())
    added, drivers = [], list[Json]()
    for type_name, number in wanted.items():
        choices = _preferred(products[type_name], zones)
        taken = {name for name, labels in nodes.items() if labels.get(INSTANCE_TYPE) != type_name}
        names = (name for name in _node_names(type_name) if name not in taken)
        for name in islice(names, number):
            if name not in nodes:
                product = min(choices, key=lambda choice: per_zone[choice.offering.zone])
                per_zone[product.offering.zone] += 1
                nodes[name] = product.labels
                added.append(_node(name, product))
                declare_features(added[-1], cluster)
                drivers += slices_of(added[-1], product.type)
                if not cluster.get(CSINode, ("", name)):
                    drivers += registration({"name": name}, {}, cluster.objects)
    _add(cluster, "--nodes", [*added, *drivers])
    if kept := wanted.total() - len(added):
        text = f"The input already has {counted(kept, 'node')} of --nodes, from an earlier plan."
        cluster.note(Note("assumed", text))


def _find_offerings(
    cluster: Cluster, type_names: Sequence[str], zones: Sequence[str]
) -> dict[str, list[InstanceOffering]]:
    """Return each type's offerings, adding the example's entry for a type that no catalog has."""
    given = _by_type(cluster.objects(InstanceCatalog))
    if not (missing := [type_name for type_name in type_names if type_name not in given]):
        return given
    known = listed_types()
    for name in missing:
        if name not in known:
            raise InputError(
                f"--nodes: no catalog offers the instance type {shown(name)}. "
                f"{hint(name, [*given, *known], '3xm5.large')}\n`moorage catalog example` lists "
                "the types that Moorage knows, and `moorage catalog aws` builds a catalog of all."
            )
    catalogs = [example.price_only_catalog(name, zones or example.ZONES) for name in missing]
    _add(cluster, "--nodes", catalogs)
    cluster.note(Note("assumed", f"--nodes takes {some(missing)} at {PRICES}."))
    return _by_type(cluster.objects(InstanceCatalog))


def _by_type(catalogs: Sequence[InstanceCatalog]) -> dict[str, list[InstanceOffering]]:
    found: dict[str, list[InstanceOffering]] = {}
    for product in Catalog(catalogs).offerings.values():
        found.setdefault(product.type.name, []).append(product)
    return found


def _preferred(products: list[InstanceOffering], zones: Sequence[str]) -> list[InstanceOffering]:
    """Keep the offerings in `zones`, if any, and of those the least interruptible capacity type."""
    near = [product for product in products if product.offering.zone in zones] or products
    safest = min((product.offering.capacity_type for product in near), key=_CAPACITY_TYPES.index)
    kept = [product for product in near if product.offering.capacity_type == safest]
    return sorted(kept, key=lambda product: product.key)


def _node_names(type_name: str) -> Iterator[str]:
    stem = "-".join(re.findall("[a-z0-9]+", type_name.lower()[:50])) or "node"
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
    add_documents(cluster, as_documents(objects, flag))
