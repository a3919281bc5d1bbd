"""Make room: a higher quota for a pool, or more nodes."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from typing import TYPE_CHECKING

import msgspec

from moorage.api.core.node import Node
from moorage.api.core.pod import Shape
from moorage.api.core.pod_affinity import AffinityTerm, SpreadConstraint
from moorage.api.karpenter.labels import POOL
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.documents import Json
from moorage.api.meta.quantity import CPU, MEMORY, PODS, Resources, format_resources, is_bytes
from moorage.api.meta.selectors import HOSTNAME, ZONE
from moorage.api.wording import counted, listed, rounded, some
from moorage.questions.explain.fixes.changes import (
    Case,
    Change,
    Ladder,
    Remedy,
    part_of,
    rungs,
    whole_of,
)

if TYPE_CHECKING:
    from moorage.api.moorage.cohort import Cohort

_MOST_POOLS = 2
_MOST_NODES = 5000
_POD_SLOTS = 110


def raise_quota(case: Case) -> Iterator[Ladder]:
    pools, shape = case.inspector.pools, case.work.shape
    if pools is None or shape.is_daemon_or_static:
        return
    needs = pools.quota_needs(shape, case.waiting, one_per_node=_is_solitary(shape))
    for pool, cohort, nominal, needed, remaining in needs[:_MOST_POOLS]:
        raised = (
            {
                name: quota + int(max(0, times * needed[name] - remaining[name]))
                for name, quota in nominal.items()
            }
            for times in (1, 2, 3, 6)
        )
        yield rungs(
            _with_quota(case, pool, cohort, nominal, after) for after in raised if after != nominal
        )


def _with_quota(
    case: Case, pool: str, set_by: "Cohort | None", before: Resources, after: Resources
) -> Remedy:
    cluster = case.cluster
    figures = some(
        [
            f"{k} {rounded(k, before[k])} to {rounded(k, n)}"
            for k, n in after.items()
            if n != before[k]
        ]
    )
    if set_by is None:
        part = part_of(
            cluster.table(NodePool)["", pool], {"spec": {"limits": format_resources(after)}}
        )
        return Remedy(
            f"Raise the limit of NodePool/{pool} from {figures}.", [Change(case.member, part)]
        )
    cohort = cluster.stored(set_by)
    members = [
        each | {"quota": format_resources(after)} if each["nodePool"] == pool else each
        for each in cohort.document()["spec"]["members"]
    ]
    step = f"Raise the quota of {pool} in {cohort.record} from {figures}."
    return Remedy(step, [Change(case.member, whole_of(cohort, {"members": members}))])


def add_nodes(case: Case) -> Iterator[Ladder]:
    shape = case.work.shape
    if (
        shape.is_daemon_or_static
        or case.diagnosis.is_unplaceable
        or shape.reservation_options.affinity
    ):
        return
    models = _models(case)
    if case.inspector.pools and not any(model.name and not model.pool_info for model in models):
        return  # Where pools make the nodes, nobody adds one by hand.
    sizes = [_size(case, model) for model in models]
    least = math.ceil(case.waiting / (1 if _is_solitary(shape) else sizes[0][1]))
    taken = case.cluster.table(Node)

    def remedy(count: int) -> Remedy:
        names = (
            name
            for n in range(1, len(taken) + count + 1)
            if ("", name := f"added-{n}") not in taken
        )
        chosen = list(islice(cycle(zip(models, sizes, strict=True)), count))
        nodes = [_node(next(names), model, size, shape) for model, (size, _) in chosen]
        like = [m.name for m, (size, _) in chosen[: len(models)] if size == m.allocatable]
        size = listed(
            {k: n for k, n in sizes[0][0].items() if k in (CPU, MEMORY, *shape.needs.requests)}
        )
        kind = (
            f"like {some(like)} ({size})"
            if len(like) == len(chosen[: len(models)])
            else f"with {size}"
        )
        return Remedy(
            f"Add {counted(count, 'node')} {kind}.", [Change(case.member, n) for n in nodes]
        )

    counts = (least, least + 1, least + 2, max(2 * least, least + len(models), 4))
    yield rungs(remedy(count) for count in sorted(set(counts)) if count <= _MOST_NODES)


def _models(case: Case) -> list[Node]:
    """The largest node that suits the pods in each domain that they tell apart."""
    inspector, shape = case.inspector, case.work.shape
    rules: list[SpreadConstraint | AffinityTerm] = [*shape.spreads, *shape.terms]
    keys = {each.topology_key for each in rules if each.required}
    keys = (keys | ({ZONE} if shape.claims else set())) - {HOSTNAME}
    short_of_room = {node.name for node in inspector.allowed_nodes(case.work, every_rule=True)}

    def rank(node: Node) -> tuple[object, ...]:
        holds = all(node.allocatable.get(k, 0) >= n for k, n in shape.needs.requests.items())
        breaks_rule = node.name not in short_of_room
        return breaks_rule, not holds, bool(node.pool_info), -node.allocatable.get(CPU, 0)

    models: dict[tuple[str | None, ...], Node] = {}
    for node in sorted(inspector.allowed_nodes(case.work), key=rank):
        models.setdefault(tuple(node.labels.get(key) for key in sorted(keys)), node)
    return list(models.values()) or [Node("", labels={}, allocatable={PODS: _POD_SLOTS})]


def _size(case: Case, model: Node) -> tuple[Resources, int]:
    """The model's, or as much more as one pod needs beside the daemons, and how many it holds."""
    demand = _demand(case.work.shape)
    daemons: Counter[str] = Counter()
    for pod in case.inspector.pods_on(model.name):
        if pod.shape.is_daemon_or_static:
            daemons.update(_demand(pod.shape))
    size = dict(model.allocatable)
    for name, amount in demand.items():
        unit = 1000 if name == CPU else 2**30 if is_bytes(name) else 1
        if size.get(name, 0) < (least := amount + daemons[name]):
            size[name] = math.ceil(least / unit) * unit
    return size, min((size[name] - daemons[name]) // amount for name, amount in demand.items())


def _node(name: str, model: Node, size: Resources, shape: Shape) -> Json:
    choice = shape.needs.nodes
    wanted = choice.selector.requirements + (
        choice.terms[0].match_expressions if choice.terms else ()
    )
    labels = {key: value for key, value in model.labels.items() if key != POOL}
    if not model.name:
        labels = {each.key: each.values[0] for each in wanted if each.operator == "In"}
    return {
        "apiVersion": Node.kind.api_version,
        "kind": Node.kind.name,
        "metadata": {"name": name, "labels": labels | {HOSTNAME: name}},
        "spec": {"taints": msgspec.to_builtins(list(model.taints))} if model.taints else {},
        "status": {"allocatable": format_resources(size)},
    }


def _demand(shape: Shape) -> dict[str, int]:
    return {**shape.needs.requests, PODS: 1}


def _is_solitary(shape: Shape) -> bool:
    """Whether two such pods never share a node."""
    avoided = (each.pods.labels for each in shape.terms if each.is_required_anti_affinity)
    return bool(shape.needs.ports) or any(each.matches(shape.labels) for each in avoided)
