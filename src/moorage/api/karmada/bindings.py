"""Karmada's two kinds of binding: what an object asks of a fleet, and the clusters that it has."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorage.api.core.pod import DEFAULT_SCHEDULER
from moorage.api.core.pod_spec import Int32
from moorage.api.core.workloads import ABSENT, Count
from moorage.api.errors import FieldError
from moorage.api.karmada.failover import DIRECTLY, ClusterFailover, parse_failover
from moorage.api.karmada.policies import Placement, Strategy, claimed_by, parse_placement
from moorage.api.karmada.replicas import Component, parse_components, parse_replica
from moorage.api.karmada.unknown_fields import field_name, why_unsupported
from moorage.api.meta.objects import Json, Key, Kind, Metadata, Object
from moorage.api.meta.quantity import Resources
from moorage.api.meta.times import format_time, parse_time, parse_time_or_zero
from moorage.api.meta.wire import EMPTY_OBJECT, Wire, decode, shown


class BoundResource(Wire, frozen=True):
    api_version: str
    kind: str
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class TargetComponent(Wire, frozen=True):
    name: str
    replicas: Count


class TargetCluster(Wire, frozen=True):
    name: str
    replicas: Count = 0
    components: tuple[TargetComponent, ...] = ()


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


class SuspendedClusters(Wire, frozen=True):
    cluster_names: tuple[str, ...] = ()


class Suspension(Wire, frozen=True):
    scheduling: bool = False
    dispatching: bool = False
    dispatching_on_clusters: SuspendedClusters = SuspendedClusters()

    def holds_back(self, cluster: str) -> bool:
        """Whether changes are kept from the copy in this cluster."""
        return self.dispatching or cluster in self.dispatching_on_clusters.cluster_names


class WorkloadAffinityGroups(Wire, frozen=True):
    affinity_group: str = ""
    anti_affinity_group: str = ""


_NO_GROUPS = WorkloadAffinityGroups()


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
    components: Raw = ABSENT
    failover: Raw = ABSENT
    workload_affinity_groups: Raw = ABSENT


# Karmada's controllers act on the four that `BindingSpec` does not declare.
_SPEC_FIELDS = frozenset(BindingSpec.__struct_encode_fields__).union(
    ("conflictResolution", "preserveResourcesOnDeletion", "propagateDeps", "requiredBy")
)
_STATE_FIELDS = ("clusters", "replicas", "resource", "schedulerName", "suspension")


class _SpecFields(Wire, frozen=True):
    spec: dict[str, Raw]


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
_GROUP = "work.karmada.io"

# This maps clusters to replicas. An object that has no replicas is listed with 0.
Assignment = Mapping[str, int]


class ResourceBinding(Object, frozen=True, kw_only=True):
    """Holds a binding. All the components of a workload together count as its one replica."""

    kind = Kind(_GROUP, "v1alpha2", "ResourceBinding", "resourcebindings", namespaced=True)

    resource: BoundResource
    replicas: int
    has_replicas: bool  # It is a workload, and not something like a ConfigMap.
    pod_spec: Json  # This is as much of a replica's pod spec as the binding tells.
    requests: Resources  # These are one replica's requests, without zeros.
    components: tuple[Component, ...]
    recorded_components: tuple[TargetComponent, ...]  # These are the sizes in `spec.clusters`.
    placement: Placement | None
    groups: WorkloadAffinityGroups
    failover: ClusterFailover
    unsupported: str  # This names a field that cannot be honoured, and so refuses the binding.
    unknown_fields: tuple[str, ...]  # These stand in its spec, outside the rules of scheduling.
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
    # The label of which a gang's nodes need one value. The scheduler sets it, to measure room.
    topology_key: str = ""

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

    @property
    def warnings(self) -> list[str]:
        """The fields that are set to no effect, each in a sentence."""
        placement = self.placement
        found = [f"spec.{name} is not known to Moorage." for name in self.unknown_fields]
        found += placement.warnings if placement else ()
        if placement and placement.group_keys and self.has_replicas and self.groups == _NO_GROUPS:
            found.append(
                "spec.placement.workloadAffinity has no effect, since the workload is in no group. "
                "It needs the label in groupByLabelKey, and Karmada's gate WorkloadAffinity."
            )
        if self.failover.rules and self.failover.purge_mode != DIRECTLY and not self.unsupported:
            found.append(
                "spec.failover.cluster.statePreservation has no effect, since Karmada hands the "
                "state to the new copy only with purgeMode Directly."
            )
        return found

    def keeps_copy_in(self, cluster: str) -> bool:
        """Whether the cluster is assigned, or keeps its copy until an eviction is over."""
        return cluster in self.clusters or any(
            task.from_cluster == cluster and task.purge_mode != DIRECTLY for task in self.evictions
        )


class ClusterResourceBinding(ResourceBinding, frozen=True):
    kind = Kind(_GROUP, "v1alpha2", "ClusterResourceBinding", "clusterresourcebindings")


BINDING_TYPES = ClusterResourceBinding, ResourceBinding


def binding_type(namespace: str) -> type[ResourceBinding]:
    """Return the kind of binding that an object in this namespace, or in none, gets."""
    return ResourceBinding if namespace else ClusterResourceBinding


def parse_binding(into: type[ResourceBinding], raw: Raw, namespace: str) -> ResourceBinding:
    wire = decode(raw, BindingObject)
    metadata, spec, status = wire.metadata, wire.spec, wire.status
    annotations = metadata.annotations
    for index, task in enumerate(spec.graceful_eviction_tasks):
        field = f"spec.gracefulEvictionTasks[{index}].creationTimestamp"
        parse_time_or_zero(task.creation_timestamp, field)
    parse_time_or_zero(status.last_scheduled_time, "status.lastScheduledTime")
    placement = parse_placement(text) if (text := _given(spec.placement)) else None
    requirements, clusters = _given(spec.replica_requirements), _assignment(spec.clusters)
    has_replicas = bool(spec.replicas or requirements)
    components, whole_set = parse_components(_given(spec.components) or b"[]")
    if len(components) > has_replicas:  # Beside `replicas`, a single component only repeats them.
        replica, clusters = whole_set, dict.fromkeys(clusters, 1)
    else:
        replica, components = parse_replica(requirements or b"{}", "spec.replicaRequirements"), ()
    failover = parse_failover(_given(spec.failover) or b"{}")
    groups, unknown_group = _groups(_given(spec.workload_affinity_groups))
    unsupported = placement and (placement.unsupported or _why_indivisible(components, placement))
    spec_fields = decode(raw, _SpecFields).spec
    return into(
        **metadata.identity(namespace if into.kind.namespaced else ""),
        resource=spec.resource,
        replicas=1 if components else spec.replicas,
        has_replicas=has_replicas or bool(components),
        pod_spec=replica.pod_spec,
        requests=replica.requests,
        components=components,
        recorded_components=spec.clusters[0].components if clusters else (),
        placement=placement,
        groups=groups,
        failover=failover,
        unsupported=unsupported or replica.unsupported or failover.unsupported or unknown_group,
        unknown_fields=tuple(map(field_name, sorted(spec_fields.keys() - _SPEC_FIELDS))),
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


def unreadable_binding(into: type[ResourceBinding], raw: Raw, problem: str) -> ResourceBinding:
    """Return as much of an invalid binding as it takes to say in its status why it is refused."""
    document = decode(raw, Json)
    spec = {name: document.get("spec", {}).get(name) for name in _STATE_FIELDS}
    spec["placement"] = {}
    bare = document | {"metadata": document["metadata"] | {"annotations": {}}, "spec": spec}
    binding = parse_binding(into, Raw(msgspec.json.encode(bare)), "default")
    return replace(binding, unsupported=problem)


def _assignment(targets: tuple[TargetCluster, ...]) -> Assignment:
    clusters: dict[str, int] = {}
    for index, target in enumerate(targets):
        if target.name in clusters:
            problem = f"{shown(target.name)} is listed twice; keep one"
            raise FieldError(f"spec.clusters[{index}].name", problem)
        clusters[target.name] = target.replicas
    return clusters


def _groups(raw: bytes) -> tuple[WorkloadAffinityGroups, str]:
    """Return the binding's groups, and the name of any field among them that is not known."""
    if not raw:
        return _NO_GROUPS, ""
    field, known = "spec.workloadAffinityGroups", WorkloadAffinityGroups
    return decode(raw, known, field), why_unsupported(raw, known, field)


def _why_indivisible(components: tuple[Component, ...], placement: Placement) -> str:
    if not components or placement.strategy is Strategy.DUPLICATED or placement.picks_one_by_room:
        return ""
    return (
        "spec.components cannot be divided among clusters; use Aggregated or a dynamicWeight, "
        "and spread by cluster with maxGroups 1"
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
