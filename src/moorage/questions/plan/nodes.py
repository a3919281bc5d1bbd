"""Measure how full each node is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from moorage.api.core.node import CORDON, OUT_OF_SERVICE, Node
from moorage.api.karpenter.labels import INSTANCE_TYPE
from moorage.api.meta.quantity import CPU, MEMORY, PODS, Resources
from moorage.api.meta.selectors import ZONE
from moorage.api.wording import rounded
from moorage.questions.plan.pods import PodSet
from moorage.questions.plan.result import NodeUse, ReservationUse, Usage, add_up

_POOL_LABELS = (
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
)


def measure_nodes(
    nodes: Sequence[Node], pod_sets: Iterable[PodSet], reservations: Iterable[ReservationUse]
) -> list[NodeUse]:
    requested = _requested({node.name: row for row, node in enumerate(nodes)}, pod_sets)
    idle: defaultdict[str, list[Resources]] = defaultdict(list)
    for reservation in reservations:
        idle[reservation.node].append(reservation.idle)
    uses = [
        NodeUse(
            name=node.name,
            group=_group(node),
            zone=node.labels.get(ZONE, ""),
            states=_states(node),
            usage=Usage(node.allocatable, requests, add_up(idle.get(node.name, ()))),
        )
        for node, requests in zip(nodes, requested, strict=True)
    ]
    return sorted(uses, key=lambda use: use.name)


def _requested(rows: Mapping[str, int], pod_sets: Iterable[PodSet]) -> list[dict[str, int]]:
    """Sum the requests of the running pods on each node. `rows` gives each node's position."""
    nowhere = len(rows)  # A spare row takes the pods whose node is not in the input.
    columns: defaultdict[str, list[tuple[NDArray[np.intp], int]]] = defaultdict(list)
    for pod_set in pod_sets:
        pod_rows = np.fromiter(map(rows.get, pod_set.nodes, repeat(nowhere)), np.intp)
        for resource, amount in {**pod_set.shape.needs.requests, PODS: 1}.items():
            columns[resource].append((pod_rows, amount))
    requested: list[dict[str, int]] = [{} for _ in rows]
    for resource, parts in columns.items():
        where, amounts = zip(*parts, strict=True)
        sums = np.zeros(nowhere + 1, np.int64)
        np.add.at(sums, np.concatenate(where), np.repeat(amounts, list(map(len, where))))
        used = np.flatnonzero(sums[:nowhere])
        for row, amount in zip(used.tolist(), sums[used].tolist(), strict=True):
            requested[row][resource] = amount
    return requested


def _group(node: Node) -> str:
    """Name a node's group by its pool and instance type, or by its size if it has neither label."""
    labels, allocatable = node.labels, node.allocatable
    pool = next(filter(None, map(labels.get, _POOL_LABELS)), "")
    if named := " ".join(filter(None, (pool, labels.get(INSTANCE_TYPE)))):
        return named
    size = [f"{rounded(CPU, allocatable.get(CPU, 0))} cpu"]
    size.append(rounded(MEMORY, allocatable.get(MEMORY, 0)))
    size += (
        f"{count} {name.rpartition('/')[2]}"
        for name, count in allocatable.items()
        if count and "/" in name
    )
    return ", ".join(size)


def _states(node: Node) -> tuple[str, ...]:
    if out := tuple(taint.value for taint in node.taints if taint.key == OUT_OF_SERVICE):
        return out
    states = {
        "not Ready": node.not_ready,
        "cordoned": node.cordoned,
        "tainted": any(taint.is_hard and taint != CORDON for taint in node.taints),
    }
    return tuple(state for state, holds in states.items() if holds)
