"""The fields of a pod that scheduling reads, in the API's own form.

To read a new field, declare it here, use it in `pod.py` or `pod_parser.py`, and allow it in
`api/snapshot_fields.py`.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from moorage.api.core.node import Toleration
from moorage.api.meta.objects import Condition, Metadata
from moorage.api.meta.quantity import Quantity
from moorage.api.meta.selectors import LabelSelector, NodeSelector, NodeTerm
from moorage.api.meta.wire import OpenWire, Wire

Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Positive = Annotated[int, Meta(ge=1, lt=2**31)]
Port = Annotated[int, Meta(ge=0, le=65535)]
Weight = Annotated[int, Meta(ge=1, le=100)]
NonEmpty = Annotated[str, Meta(min_length=1)]
PreemptionPolicy = Literal["", "PreemptLowerPriority", "Never"]

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
PROTOCOLS = "", "SCTP", "TCP", "UDP"
RESTART_POLICIES = "", "Always", "Never", "OnFailure"


class ResourceRequirements(Wire, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class ContainerPort(Wire, frozen=True):
    container_port: Port = 0
    host_port: Port = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class RestartRule(Wire, frozen=True):
    action: str = ""


class Container(Wire, frozen=True):
    name: str = ""
    image: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()

    @property
    def restarts(self) -> bool:
        """Whether an init container is a sidecar. One with an unknown policy may be, so counts."""
        return self.restart_policy == "Always" or self.restart_policy not in RESTART_POLICIES


class NodePreference(Wire, frozen=True):
    weight: Weight
    preference: NodeTerm = NodeTerm()


class NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[NodePreference, ...] = field(default=(), name=PREFERRED)


class PodAffinityTerm(Wire, frozen=True):
    topology_key: NonEmpty
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedTerm(Wire, frozen=True):
    weight: Weight
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Wire, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[WeightedTerm, ...] = field(default=(), name=PREFERRED)


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class TopologySpreadConstraint(Wire, frozen=True):
    max_skew: Positive
    topology_key: NonEmpty
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: Positive = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"


class ClaimSource(Wire, frozen=True):
    claim_name: NonEmpty


class DiskSource(Wire, frozen=True):
    """Holds the fields of all in-tree volume sources that name a disk. Each source uses a few."""

    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = field(default="", name="diskURI")
    volume_path: str = ""
    iqn: str = ""
    pool: str = ""
    image: str = ""
    read_only: bool = False

    @property
    def handle(self) -> str:
        named = self.volume_id or self.pd_name or self.disk_uri or self.volume_path or self.iqn
        return named or f"{self.pool or 'rbd'}/{self.image}"


class DiskSources(Wire, frozen=True):
    aws_elastic_block_store: DiskSource | None = None
    gce_persistent_disk: DiskSource | None = None
    azure_disk: DiskSource | None = None
    cinder: DiskSource | None = None
    vsphere_volume: DiskSource | None = None
    portworx_volume: DiskSource | None = None
    iscsi: DiskSource | None = None
    rbd: DiskSource | None = None


class Present(Wire, frozen=True):
    """Stands for a mapping whose contents are not read, since only its presence matters."""


class PodVolume(DiskSources, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None


class Named(Wire, frozen=True):
    name: str = ""


class SchedulingGroup(Wire, frozen=True):
    pod_group_name: str = ""


class WorkloadPodGroup(Wire, frozen=True):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodResourceClaim(Wire, frozen=True):
    """Names a device claim, or a template from which each pod gets a claim of its own."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(OpenWire, frozen=True):
    OPEN_FIELDS = "affinity", "tolerations", "topologySpreadConstraints", "preemptionPolicy"

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    host_network: bool = False
    host_users: bool = True
    volumes: tuple[PodVolume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadPodGroup | None = None  # Kubernetes 1.35 names a pod's group here.
    scheduler_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: PreemptionPolicy = ""
    runtime_class_name: str = ""
    active_deadline_seconds: int | None = None  # Only the scopes of a ResourceQuota read this.


class PodTemplate(Wire, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()


class ContainerStatus(Wire, frozen=True):
    name: str = ""
    resources: ResourceRequirements | None = None
    allocated_resources: dict[str, Quantity] = {}


class PodStatus(Wire, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    start_time: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim_status: PodResourceClaim | None = None
    resources: ResourceRequirements | None = None
    allocated_resources: dict[str, Quantity] = {}
