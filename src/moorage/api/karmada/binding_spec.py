"""Karmada's ResourceBinding, as the API spells it."""

from msgspec import Raw

from moorage.api.core.pod_spec import Int32
from moorage.api.core.workloads import ABSENT, Count
from moorage.api.meta.objects import Metadata
from moorage.api.meta.wire import EMPTY_OBJECT, Wire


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
    """It has every field, since a patch that adds a task must repeat the others."""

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
    placement: Raw = ABSENT  # A `PlacementSpec`. Equal ones are parsed once.
    clusters: tuple[TargetCluster, ...] = ()
    graceful_eviction_tasks: tuple[EvictionTask, ...] = ()
    reschedule_triggered_at: str = ""
    schedule_priority: SchedulePriority = SchedulePriority()
    scheduler_name: str = ""
    suspension: Suspension = Suspension()


class BindingCondition(Wire, frozen=True):
    """It has every field, since a patch of one condition must repeat the others."""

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
