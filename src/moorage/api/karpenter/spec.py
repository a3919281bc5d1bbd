"""Karpenter's NodePool and NodeClaim in the API's own form. The CRDs are generated from these."""

from typing import Annotated, Literal

from msgspec import Meta, field

from moorage.api.core.taints import Taint
from moorage.api.meta.objects import Metadata
from moorage.api.meta.quantity import Quantities
from moorage.api.meta.wire import Wire

Name = Annotated[str, Meta(min_length=1)]
Reason = Literal["Underutilized", "Empty", "Drifted"]


class PoolRequirement(Wire, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    values: tuple[str, ...] = ()
    min_values: Annotated[int, Meta(ge=1, le=50)] | None = None


class NodeClassReference(Wire, frozen=True):
    group: str
    kind: str
    name: str


class MachineSpec(Wire, frozen=True):
    """Holds the fields that a NodeClaim's spec shares with a NodePool's template."""

    node_class_ref: NodeClassReference
    requirements: Annotated[tuple[PoolRequirement, ...], Meta(max_length=100)]
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    expire_after: str = "720h"
    termination_grace_period: str = ""


class TemplateMetadata(Wire, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class NodeClaimTemplate(Wire, frozen=True):
    spec: MachineSpec
    metadata: TemplateMetadata = TemplateMetadata()


class BudgetSpec(Wire, frozen=True):
    nodes: str = "10%"
    reasons: tuple[Reason, ...] = ()
    schedule: str = ""
    duration: str = ""


class DisruptionSpec(Wire, frozen=True):
    consolidate_after: str = "0s"
    consolidation_policy: Literal["WhenEmpty", "WhenEmptyOrUnderutilized", "Balanced"] = (
        "WhenEmptyOrUnderutilized"
    )
    budgets: Annotated[tuple[BudgetSpec, ...], Meta(max_length=50)] = (BudgetSpec(),)


class NodePoolSpec(Wire, frozen=True):
    template: NodeClaimTemplate
    disruption: DisruptionSpec = DisruptionSpec()
    limits: Quantities = {}
    weight: Annotated[int, Meta(ge=1, le=100)] | None = None
    replicas: Annotated[int, Meta(ge=0)] | None = None


class StatusCondition(Wire, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""
    observed_generation: int = 0


class NodePoolStatus(Wire, frozen=True):
    conditions: tuple[StatusCondition, ...] = ()
    resources: Quantities = {}


class NodePoolObject(Wire, frozen=True):
    metadata: Metadata
    spec: NodePoolSpec
    status: NodePoolStatus = NodePoolStatus()


class ClaimResources(Wire, frozen=True):
    requests: Quantities = {}


class NodeClaimSpec(MachineSpec, frozen=True):
    resources: ClaimResources = ClaimResources()


class NodeClaimStatus(Wire, frozen=True):
    provider_id: str = field(default="", name="providerID")
    node_name: str = ""
    capacity: Quantities = {}
    allocatable: Quantities = {}
    last_pod_event_time: str = ""
    conditions: tuple[StatusCondition, ...] = ()


class NodeClaimObject(Wire, frozen=True):
    metadata: Metadata
    spec: NodeClaimSpec
    status: NodeClaimStatus = NodeClaimStatus()
