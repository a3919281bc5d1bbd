"""Karmada's ResourceBinding: what a workload asks of a fleet, and the clusters that it has got."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Raw

from moorage.api.core.pod import DEFAULT_SCHEDULER
from moorage.api.core.pod_parser import PodParser
from moorage.api.core.pod_spec import REQUIRED, Int32
from moorage.api.core.workloads import ABSENT, Count
from moorage.api.errors import FieldError
from moorage.api.karmada.policies import Placement, Strategy, claimed_by, parse_placement
from moorage.api.meta.objects import Json, Key, Kind, Metadata, Object
from moorage.api.meta.quantity import Quantity, Resources, parse_resources
from moorage.api.meta.times import format_time, parse_time, parse_time_or_zero
from moorage.api.meta.wire import EMPTY_OBJECT, Wire, decode, shown


class BoundResource(Wire, frozen=True):
    api_version: str
    kind: str
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class TargetCluster(Wire, frozen=True):
    name: str
    replicas: Count = 0


class EvictionTask(Wire, frozen=True):
    """Declares every field of a graceful eviction, since a patch must repeat the whole list."""

    from_cluster: str
    reason: str = ""
    producer: str = ""
    message: str = ""
    purge_mode: str = ""
    replicas: Count | None = None
    creation_timestamp: str = ""
    grace_period_seconds: Int32 | None = None
    suppress_deletion: bool | None = None
    preserved_label_state: dict[str, str] = {}
    clusters_before_failover: tuple[str, ...] = ()


class SchedulePriority(Wire, frozen=True):
    priority: Int32 = 0


class Suspension(Wire, frozen=True):
    scheduling: bool = False
    dispatching: bool = False


class BindingSpec(Wire, frozen=True):
    resource: BoundResource
    replicas: Count = 0
    replica_requirements: Raw = ABSENT
    placement: Raw = ABSENT  # This `PlacementSpec` stays raw, so that equal ones are parsed once.
    clusters: tuple[TargetCluster, ...] = ()
    graceful_eviction_tasks: tuple[EvictionTask, ...] = ()
    reschedule_triggered_at: str = ""
    schedule_priority: SchedulePriority = SchedulePriority()
    scheduler_name: str = ""
    suspension: Suspension = Suspension()


class BindingCondition(Wire, frozen=True):
    """Declares every field of a condition, since a patch must repeat the whole list."""

    type: str
    status: str
    reason: str | None = None
    message: str | None = None
    last_transition_time: str | None = None
    observed_generation: int | None = None


class MemberStatus(Wire, frozen=True):
    cluster_name: str
    applied: bool = False
    health: str = ""
    status: Raw = EMPTY_OBJECT


class BindingStatus(Wire, frozen=True):
    conditions: tuple[BindingCondition, ...] = ()
    scheduler_observing_affinity_name: str = ""
    scheduler_observed_generation: int = 0
    last_scheduled_time: str = ""
    aggregated_status: tuple[MemberStatus, ...] = ()


class BindingMetadata(Metadata, frozen=True):
    generation: int = 0


class BindingObject(Wire, frozen=True):
    metadata: BindingMetadata
    spec: BindingSpec
    status: BindingStatus = BindingStatus()


_FIELD = "spec.replicaRequirements"
# An error in the made-up pod spec is reported at the field of the binding that it came from.
_ORIGINS = {
    "spec.containers": "resourceRequest",
    "spec.nodeSelector": "nodeClaim.nodeSelector",
    "spec.tolerations": "nodeClaim.tolerations",
    f"spec.affinity.nodeAffinity.{REQUIRED}": "nodeClaim.hardNodeAffinity",
}


class _Requirements(Wire, frozen=True):
    resource_request: dict[str, Quantity] = {}
    node_claim: Json = {}


class ReplicaRequirements(NamedTuple):
    """Holds what one replica of a binding needs."""

    requests: Resources  # Amounts of zero are left out.
    # This is a valid pod spec with those requests and the replica's node constraints.
    pod_spec: Json


@lru_cache(maxsize=4096)
def parse_replica(requirements: bytes) -> ReplicaRequirements:
    given = decode(requirements, _Requirements, _FIELD)
    requests = parse_resources(given.resource_request, f"{_FIELD}.resourceRequest")
    spec = {
        "containers": [{"name": "replica", "resources": {"requests": given.resource_request}}],
        "nodeSelector": given.node_claim.get("nodeSelector"),
        "tolerations": given.node_claim.get("tolerations"),
        "affinity": {"nodeAffinity": {REQUIRED: given.node_claim.get("hardNodeAffinity")}},
    }
    try:
        PodParser().parse(Raw(msgspec.json.encode({"metadata": {}, "spec": spec})), "default")
    except FieldError as error:
        field = error.field
        for part, origin in _ORIGINS.items():
            field = field.replace(part, origin)
        field = "resourceRequest" if field.startswith("resourceRequest") else field
        raise FieldError(field, error.problem).under(_FIELD) from None
    return ReplicaRequirements({name: amount for name, amount in requests.items() if amount}, spec)


UNREPORTED = "moorage.dev/unreported"


class _Annotation(Wire, frozen=True):
    since: str
    replicas: Mapping[str, Count]
    summaries: str  # This has the `mark` of each of those clusters, in order of name.


class Unreported(NamedTuple):
    """Records assigned replicas that a member's resource summary may not show yet."""

    since: float  # When replicas were last added.
    replicas: Mapping[str, int]
    # This has each cluster's `mark` at that time, and may name other clusters too.
    marks: Mapping[str, str]

    def text(self) -> str | None:
        """Return the value of the annotation, or None if there is nothing to record."""
        if not self.replicas:
            return None
        marks = " ".join(map(self.marks.__getitem__, sorted(self.replicas)))
        annotation = _Annotation(format_time(self.since), self.replicas, marks)
        return msgspec.json.encode(annotation).decode()


NOTHING_UNREPORTED = Unreported(0, {}, {})


def parse_unreported(text: str) -> Unreported:
    if not text:
        return NOTHING_UNREPORTED
    try:
        given = decode(text, _Annotation)
        marks = dict(zip(sorted(given.replicas), given.summaries.split(), strict=True))
        return Unreported(parse_time(given.since, ""), given.replicas, marks)
    except (FieldError, ValueError):
        problem = "is not what Moorage wrote; remove the annotation"
        raise FieldError(f"metadata.annotations.{UNREPORTED}", problem) from None


APPLIED_PLACEMENT = "policy.karmada.io/applied-placement"
PENDING_REPLICAS = "moorage.dev/pending-replicas"
SCHEDULED = "Scheduled"

# This maps clusters to replicas. An object that has no replicas is listed with 0.
Assignment = Mapping[str, int]


class ResourceBinding(Object, frozen=True, kw_only=True):
    kind = Kind(
        "work.karmada.io", "v1alpha2", "ResourceBinding", "resourcebindings", namespaced=True
    )

    resource: BoundResource
    replicas: int
    has_replicas: bool  # It is a workload, and not something like a ConfigMap.
    pod_spec: Json  # This is as much of a replica's pod spec as the binding tells.
    requests: Resources  # These are one replica's requests, without zeros.
    placement: Placement | None
    policy: Key | None  # A ClusterPropagationPolicy's key has an empty namespace.
    priority: int
    scheduler: str
    suspension: Suspension
    terminating: bool
    generation: int
    triggered: float  # This is `rescheduleTriggeredAt`, or 0.
    clusters: Assignment
    evictions: tuple[EvictionTask, ...]
    applied: Placement | None
    pending: str | None  # This is the text of the annotation `PENDING_REPLICAS`.
    unreported: Unreported
    status: BindingStatus

    @property
    def is_duplicated(self) -> bool:
        """Whether every selected cluster gets all the replicas, and not a share of them."""
        strategy = self.placement.strategy if self.placement else None
        return strategy is Strategy.DUPLICATED or not self.has_replicas

    @property
    def is_fresh(self) -> bool:
        """Whether a reschedule was asked for after the binding was last scheduled."""
        last = self.status.last_scheduled_time
        return bool(self.triggered and last and self.triggered > parse_time(last, ""))

    @property
    def scheduled(self) -> BindingCondition | None:
        conditions = self.status.conditions
        return next((condition for condition in conditions if condition.type == SCHEDULED), None)

    @property
    def is_scheduled(self) -> bool:
        condition = self.scheduled
        return condition is not None and condition.status == "True"


def parse_binding(raw: Raw, namespace: str) -> ResourceBinding:
    wire = decode(raw, BindingObject)
    metadata, spec, status = wire.metadata, wire.spec, wire.status
    annotations = metadata.annotations
    clusters: dict[str, int] = {}
    for index, target in enumerate(spec.clusters):
        if target.name in clusters:
            problem = f"{shown(target.name)} is listed twice; keep one"
            raise FieldError(f"spec.clusters[{index}].name", problem)
        clusters[target.name] = target.replicas
    for index, task in enumerate(spec.graceful_eviction_tasks):
        field = f"spec.gracefulEvictionTasks[{index}].creationTimestamp"
        parse_time_or_zero(task.creation_timestamp, field)
    parse_time_or_zero(status.last_scheduled_time, "status.lastScheduledTime")
    placement, requirements = _given(spec.placement), _given(spec.replica_requirements)
    replica = parse_replica(requirements or b"{}")
    return ResourceBinding(
        **metadata.identity(namespace),
        resource=spec.resource,
        replicas=spec.replicas,
        has_replicas=bool(spec.replicas or requirements),
        pod_spec=replica.pod_spec,
        requests=replica.requests,
        placement=parse_placement(placement) if placement else None,
        policy=claimed_by(annotations),
        priority=spec.schedule_priority.priority,
        scheduler=spec.scheduler_name or DEFAULT_SCHEDULER,
        suspension=spec.suspension,
        terminating=bool(metadata.deletion_timestamp),
        generation=metadata.generation,
        triggered=parse_time_or_zero(spec.reschedule_triggered_at, "spec.rescheduleTriggeredAt"),
        clusters=clusters,
        evictions=spec.graceful_eviction_tasks,
        applied=_applied(annotations.get(APPLIED_PLACEMENT)),
        pending=annotations.get(PENDING_REPLICAS),
        unreported=parse_unreported(annotations.get(UNREPORTED, "")),
        status=status,
    )


def _given(raw: Raw) -> bytes:
    text = bytes(raw)
    return b"" if text == b"null" else text


def _applied(text: str | None) -> Placement | None:
    """Parse the last applied placement. An invalid one counts as missing, and is written again."""
    if text:
        with suppress(FieldError):
            return parse_placement(text.encode())
    return None
