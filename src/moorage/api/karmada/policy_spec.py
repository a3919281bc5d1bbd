"""Karmada's propagation policies and their placement, in the API's own form."""

from typing import Annotated, Literal

from msgspec import Meta, Raw

from moorage.api.core.pod_spec import Int32
from moorage.api.core.taints import Toleration
from moorage.api.core.workloads import Count
from moorage.api.meta.objects import Metadata
from moorage.api.meta.selectors import LabelSelector, Requirement
from moorage.api.meta.wire import EMPTY_OBJECT, Wire


class FieldSelector(Wire, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()


class ClusterAffinity(Wire, frozen=True):
    label_selector: LabelSelector | None = None
    field_selector: FieldSelector | None = None
    cluster_names: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class NamedAffinity(ClusterAffinity, frozen=True, kw_only=True):
    affinity_name: Annotated[str, Meta(min_length=1)]


class ClusterAffinityTerm(NamedAffinity, frozen=True, kw_only=True):
    overflow_affinities: tuple[NamedAffinity, ...] = ()


class ClusterToleration(Toleration, frozen=True):
    toleration_seconds: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None


class ClusterSpreadConstraint(Wire, frozen=True):
    spread_by_field: Literal["cluster", "region", "zone", "provider"] | None = None
    spread_by_label: str = ""
    min_groups: Count = 0
    max_groups: Count = 0


class StaticWeight(Wire, frozen=True):
    target_cluster: ClusterAffinity
    weight: Annotated[int, Meta(ge=1, le=2**63 - 1)]


class WeightPreference(Wire, frozen=True):
    static_weight_list: tuple[StaticWeight, ...] = ()
    dynamic_weight: Literal["AvailableReplicas"] | None = None


class ReplicaScheduling(Wire, frozen=True):
    replica_scheduling_type: Literal["Duplicated", "Divided"] = "Divided"
    replica_division_preference: Literal["Aggregated", "Weighted"] | None = None
    weight_preference: WeightPreference | None = None


class PlacementSpec(Wire, frozen=True):
    cluster_affinity: ClusterAffinity | None = None
    cluster_affinities: tuple[ClusterAffinityTerm, ...] = ()
    cluster_tolerations: tuple[ClusterToleration, ...] = ()
    spread_constraints: tuple[ClusterSpreadConstraint, ...] = ()
    replica_scheduling: ReplicaScheduling | None = None


class ResourceSelector(Wire, frozen=True):
    api_version: str
    kind: str
    namespace: str = ""
    name: str = ""
    label_selector: LabelSelector | None = None


class PrioritySource(Wire, frozen=True):
    priority_class_source: Literal["KubePriorityClass"]
    priority_class_name: str


class PolicySpec(Wire, frozen=True):
    resource_selectors: Annotated[tuple[ResourceSelector, ...], Meta(min_length=1)]
    # This `PlacementSpec` stays raw, so that equal ones are parsed once.
    placement: Raw = EMPTY_OBJECT
    priority: Int32 = 0
    scheduler_name: str = "default-scheduler"
    schedule_priority: PrioritySource | None = None
    propagate_deps: bool = False
    suspension: dict[str, object] = {}


class PolicyObject(Wire, frozen=True):
    metadata: Metadata
    spec: PolicySpec
