"""Make room: a higher quota for a pool, or more nodes."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice

import msgspec
import numpy as np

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

_MOST_POOLS = 2
_MOST_NODES = 5000
_POD_SLOTS = 110


def raise_quota(case: Case) -> Iterator[Ladder]:
    if case.view.pools is None or case.pod.shape.is_daemon_or_static:
        return
    store, shape = case.view.pools.store, case.pod.shape
    offerings = store.offerings([shape])
    quotas, compatible = store.quotas(offerings), offerings.compatible(shape)
    sources = {s.account.member.pool: s for s in quotas.sources if compatible[s.rows].any()}
    limited = [(name, each) for name, each in sources.items() if each.account.nominal]
    for name, source in limited[:_MOST_POOLS]:
        rows, nominal = source.rows[compatible[source.rows]], source.account.nominal
        copies = np.min([offerings.free(k)[rows] // n for k, n in _demand(shape).items()], axis=0)
        nodes = -(-case.waiting // (1 if _is_solitary(shape) else np.maximum(copies, 1)))
        best = int((nodes * offerings.size(CPU)[rows]).argmin())
        needed = {k: int((nodes * offerings.size(k)[rows])[best]) for k in nominal}
        room = {k: quotas.remaining(source, k, borrowing=True) for k in nominal}
        raised = (
            {k: n + int(max(0, times * needed[k] - room[k])) for k, n in nominal.items()}
            for times in (1, 2, 3, 6)
        )
        yield rungs(_with_quota(case, name, nominal, each) for each in raised if each != nominal)


def _with_quota(case: Case, pool: str, before: Resources, after: Resources) -> Remedy:
    assert case.view.pools
    cluster, loans = case.cluster, case.view.pools.store.loans
    figures = some(
        [
            f"{k} {rounded(k, before[k])} to {rounded(k, n)}"
            for k, n in after.items()
            if n != before[k]
        ]
    )
    if loans.accounts[pool].member.quota is None:
        part = part_of(
            cluster.table(NodePool)["", pool], {"spec": {"limits": format_resources(after)}}
        )
        return Remedy(
            f"Raise the limit of NodePool/{pool} from {figures}.", [Change(case.member, part)]
        )
    cohort = cluster.stored(loans.cohort_of[pool])
    members = [
        each | {"quota": format_resources(after)} if each["nodePool"] == pool else each
        for each in cohort.document()["spec"]["members"]
    ]
    step = f"Raise the quota of {pool} in {cohort.record} from {figures}."
    return Remedy(step, [Change(case.member, whole_of(cohort, {"members": members}))])


def add_nodes(case: Case) -> Iterator[Ladder]:
    shape = case.pod.shape
    if (
        shape.is_daemon_or_static
        or case.selection.fit.blocker
        or shape.reservation_options.affinity
    ):
        return
    models = _models(case)
    if case.view.pools and not any(model.name and not model.pool_info for model in models):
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
    ledger, fit, shape = case.view.ledger, case.selection.fit, case.pod.shape
    rules: list[SpreadConstraint | AffinityTerm] = [*shape.spreads, *shape.terms]
    keys = {each.topology_key for each in rules if each.required}
    keys = (keys | ({ZONE} if shape.claims else set())) - {HOSTNAME}
    short_of_room = set(fit.feasible_given_room(fit.allowed.rows).tolist())

    def rank(row: int) -> tuple[object, ...]:
        node = ledger.nodes[row]
        holds = all(node.allocatable.get(k, 0) >= n for k, n in shape.needs.requests.items())
        return (
            row not in short_of_room,
            not holds,
            bool(node.pool_info),
            -node.allocatable.get(CPU, 0),
        )

    models: dict[tuple[str | None, ...], Node] = {}
    for node in (ledger.nodes[row] for row in sorted(fit.allowed.rows.tolist(), key=rank)):
        models.setdefault(tuple(node.labels.get(key) for key in sorted(keys)), node)
    return list(models.values()) or [Node("", labels={}, allocatable={PODS: _POD_SLOTS})]


def _size(case: Case, model: Node) -> tuple[Resources, int]:
    """The model's, or as much more as one pod needs beside the daemons, and how many it holds."""
    ledger, demand = case.view.ledger, _demand(case.pod.shape)
    daemons: Counter[str] = Counter()
    for pod_info in ledger.pods_on[ledger.row_of(model.name)].values() if model.name else ():
        if pod_info.shape.is_daemon_or_static:
            daemons.update(_demand(pod_info.shape))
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
