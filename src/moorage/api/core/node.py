"""Nodes, their taints, and the tolerations that let pods past those."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from msgspec import Raw, Struct, field

from moorage.api.errors import FieldError, UnknownValueError
from moorage.api.karpenter.labels import DRAINING, NODE_ANNOTATIONS, POOL
from moorage.api.koordinator.node_reservation import schedulable
from moorage.api.meta.objects import Condition, Json, Kind, Object, WireObject, find_condition
from moorage.api.meta.quantity import Quantity, Resources, parse_resources
from moorage.api.meta.selectors import Labels
from moorage.api.meta.wire import Wire, decode

if TYPE_CHECKING:
    from moorage.api.core.pod import Shape
    from moorage.api.resource.slices import SliceSpec

NOT_READY = "node.kubernetes.io/not-ready"
UNREACHABLE = "node.kubernetes.io/unreachable"
# A plan puts this taint on a node that it takes as lost or drained. No toleration covers it.
OUT_OF_SERVICE = "moorage.dev/out-of-service"
# A taint is compared as a number only if it has no plus sign or leading zero, and fits 64 bits.
_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")

TaintEffect = Literal["NoExecute", "NoSchedule", "PreferNoSchedule"]
TAINT_EFFECTS: tuple[str, ...] = get_args(TaintEffect)


class Taint(Wire, frozen=True):
    key: str
    effect: str  # One that only a newer Kubernetes knows keeps new pods off, like NoSchedule.
    value: str = ""

    @property
    def is_hard(self) -> bool:
        return self.effect != "PreferNoSchedule"

    def is_tolerated(self, tolerations: Iterable["Toleration"]) -> bool:
        return self.key != OUT_OF_SERVICE and any(given.covers(self) for given in tolerations)


CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Toleration(Wire, frozen=True):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    def covers(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator not in ("Gt", "Lt"):
            return self.operator == "Exists" or self.value == taint.value
        if not (_is_number(taint.value) and _is_number(self.value)):
            return False
        value, bound = int(taint.value), int(self.value)
        return value > bound if self.operator == "Gt" else value < bound

    def validate(self, field: str) -> None:
        if self.operator == "Exists" and self.value:
            raise FieldError(f"{field}.value", "Exists takes no value; drop it, or use Equal")
        if self.operator != "Exists" and not self.key:
            # One that seems empty may say what it tolerates in a field of a newer Kubernetes.
            error = FieldError if self.operator or self.value else UnknownValueError
            raise error(f"{field}.operator", "must be Exists when there is no key")


def _is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None and -(2**63) <= int(text) < 2**63


# Karpenter's own taint would not do, since it strips that from nodes that it is not disrupting.
DRAIN_TAINT = Taint(DRAINING, "NoSchedule")
# Karpenter takes even this soft taint as a bar, so it counts on no room there. Daemons still start.
AWAITING_PODS_TAINT = Taint("moorage.dev/awaiting-pods", "PreferNoSchedule")


class PoolNodeInfo(Struct, frozen=True, gc=False):
    """Holds the fields that are parsed only for a node that belongs to a pool."""

    capacity: Resources
    provider_id: str
    annotations: Labels  # The annotations that pools read.
    terminating: bool
    claim: str  # The name of the NodeClaim that owns it, if one does.
    # This keeps every field of each taint, since a patch replaces the whole list.
    taints_as_stored: tuple[Json, ...]


class ExpectedNode(NamedTuple):
    """Holds what a node that is yet to come will have, and a real one shows in other objects."""

    daemons: tuple["Shape", ...] = ()  # Their requests are already left out of its allocatable.
    attach_limits: Mapping[str, int] = {}
    slices: tuple["SliceSpec", ...] = ()  # It will publish these, in pools of its own.


class Node(Object, frozen=True, kw_only=True):
    kind = Kind("", "v1", "Node", "nodes")

    labels: Labels
    allocatable: Resources
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    images: Mapping[str, int] = {}  # This is the size in bytes, under each of an image's names.
    features: frozenset[str] = frozenset()  # These are the features that its kubelet declares.
    not_ready: bool = False  # Only reports read this, since it is taints that keep pods off a node.
    pool_info: PoolNodeInfo | None = None
    in_flight: bool = False  # This is a placeholder for a claim whose node is not ready yet.
    expected: ExpectedNode | None = None  # Only a node that does not exist yet has this.

    @property
    def is_draining(self) -> bool:
        return self.pool_info is not None and DRAINING in self.pool_info.annotations


def features_by_pool(nodes: Iterable[Node]) -> dict[str, frozenset[str]]:
    """Return the features that any node of a pool declares, for each pool that has nodes."""
    by_pool: dict[str, frozenset[str]] = {}
    for node in nodes:
        if pool := node.labels.get(POOL):
            by_pool[pool] = by_pool.get(pool, frozenset()) | node.features
    return by_pool


class _Spec(Wire, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    provider_id: str = field(default="", name="providerID")


class _Image(Wire, frozen=True):
    names: tuple[str, ...] = ()
    size_bytes: int = 0


class _Status(Wire, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    images: tuple[_Image, ...] = ()
    declared_features: frozenset[str] = frozenset()


class _Node(WireObject, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class _StoredTaints(Wire, frozen=True):
    taints: tuple[Json, ...]


class _TaintedNode(Wire, frozen=True):
    spec: _StoredTaints


def parse_node(raw: Raw, _namespace: str) -> Node:
    node = decode(raw, _Node)
    status = node.status
    ready = find_condition(status.conditions, "Ready")
    allocatable = parse_resources(status.allocatable, "status.allocatable")
    allocatable = allocatable or parse_resources(status.capacity, "status.capacity")
    return Node(
        **node.metadata.identity(),
        labels=node.metadata.labels,
        allocatable=schedulable(allocatable, node.metadata.annotations),
        taints=node.spec.taints,
        cordoned=node.spec.unschedulable,
        images={name: image.size_bytes for image in status.images for name in image.names},
        features=status.declared_features,
        not_ready=ready is not None and ready.status != "True",
        pool_info=_pool_info(node, raw) if POOL in node.metadata.labels else None,
    )


def _pool_info(node: _Node, raw: Raw) -> PoolNodeInfo:
    status, annotations = node.status, node.metadata.annotations
    owners = node.metadata.owner_references
    return PoolNodeInfo(
        parse_resources(status.capacity or status.allocatable, "status.capacity"),
        node.spec.provider_id,
        {key: annotations[key] for key in NODE_ANNOTATIONS if key in annotations},
        bool(node.metadata.deletion_timestamp),
        next((owner.name for owner in owners if owner.kind == "NodeClaim"), ""),
        decode(raw, _TaintedNode).spec.taints if node.spec.taints else (),
    )


def taints_without(node: Node, *lifted: Taint) -> list[Json] | None:
    """Return the value for a patch of `spec.taints` that lifts these from a pool's node."""
    assert node.pool_info
    keys = {taint.key for taint in lifted}
    return [taint for taint in node.pool_info.taints_as_stored if taint["key"] not in keys] or None
