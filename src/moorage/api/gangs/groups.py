"""The objects that declare gangs. Every form is parsed into the same rules."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from moorage.api.core.pod_spec import Int32, NonEmpty, Positive, PreemptionPolicy, Present
from moorage.api.errors import FieldError
from moorage.api.gangs.jobs import DisruptionMode, SchedulingConstraints
from moorage.api.gangs.membership import koordinator_extras
from moorage.api.meta.objects import Json, Kind, Object, WireObject
from moorage.api.meta.quantity import Quantity, Resources, parse_resources
from moorage.api.meta.wire import Wire, decode

_Count = Annotated[int, Meta(ge=0, lt=2**31)]


class GangRules(Struct, frozen=True, gc=False):
    """Holds what a gang asks for. A group that sets no minimum has a minimum of 1."""

    minimum: int = 1
    role_minimums: dict[str, int] = {}
    priority: int | None = None  # If it is set, every member must have it.
    priority_class: str = ""
    may_preempt: bool = True
    is_disrupted_whole: bool = False  # Its `disruptionMode` is `all`.
    topology_key: str = ""
    min_resources: Resources = {}
    problem: str = ""  # If set, this says what cannot be honoured, and the gang stays pending.
    unheeded: tuple[str, ...] = ()  # These have no effect, which users are told.


class PodGroup(Object, frozen=True, kw_only=True):
    """Declares gangs. `rules` has one entry, under "", in every kind but a Workload."""

    rules: dict[str, GangRules]


class KubernetesPodGroup(PodGroup, frozen=True, kw_only=True):
    kind = Kind(
        "scheduling.k8s.io", "v1beta1", "PodGroup", "podgroups", True, ("v1alpha3", "v1alpha2")
    )

    is_current_version: bool  # Only then is its status written.
    conditions: tuple[Json, ...]  # They are kept whole, since a patch replaces them all.
    generation: int


class KubernetesWorkload(PodGroup, frozen=True):
    """Declares gangs in Kubernetes 1.35. In later versions it has only templates, and no rules."""

    kind = Kind(
        "scheduling.k8s.io", "v1alpha1", "Workload", "workloads", True,
        ("v1alpha2", "v1alpha3", "v1beta1"),
    )  # fmt: skip


class SchedulerPluginsPodGroup(PodGroup, frozen=True):
    kind = Kind("scheduling.x-k8s.io", "v1alpha1", "PodGroup", "podgroups", namespaced=True)


class KoordinatorPodGroup(PodGroup, frozen=True):
    kind = Kind("scheduling.sigs.k8s.io", "v1alpha1", "PodGroup", "podgroups", namespaced=True)


class VolcanoPodGroup(PodGroup, frozen=True):
    kind = Kind("scheduling.volcano.sh", "v1beta1", "PodGroup", "podgroups", namespaced=True)


class _Gang(Wire, frozen=True):
    min_count: Positive


class _Policy(Wire, frozen=True):
    basic: Present | None = None
    gang: _Gang | None = None

    def minimum(self, field: str) -> int:
        if (self.basic is None) == (self.gang is None):
            raise FieldError(field, "needs exactly one of basic and gang")
        return self.gang.min_count if self.gang else 1


class _KubernetesSpec(Wire, frozen=True):
    scheduling_policy: _Policy
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    disruption_mode: DisruptionMode | Literal["Pod", "PodGroup"] = "Pod"
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: PreemptionPolicy = ""
    parent_composite_pod_group_name: str = ""
    resource_claims: tuple[Present, ...] = ()


class _Status(Wire, frozen=True):
    conditions: tuple[Json, ...] = ()


class _Generation(Wire, frozen=True):
    generation: int = 0


class _Versions(Wire, frozen=True):
    api_version: str = KubernetesPodGroup.kind.api_version
    metadata: _Generation = _Generation()


class _KubernetesPodGroup(WireObject, frozen=True):
    spec: _KubernetesSpec
    status: _Status = _Status()


def parse_kubernetes_group(raw: Raw, namespace: str) -> KubernetesPodGroup:
    wire, versions = decode(raw, _KubernetesPodGroup), decode(raw, _Versions)
    spec, mode, problem = wire.spec, wire.spec.disruption_mode, ""
    if isinstance(mode, DisruptionMode) and (mode.single is None) == (mode.all is None):
        raise FieldError("spec.disruptionMode", "needs exactly one of single and all")
    if spec.parent_composite_pod_group_name:
        problem = "Moorage does not bind several gangs together (spec.parentCompositePodGroupName)"
    elif spec.resource_claims:
        problem = "Moorage does not allocate devices to a whole group (spec.resourceClaims)"
    # In Kubernetes 1.36, a group may have no priority of its own.
    default_priority = None if versions.api_version.endswith("/v1alpha2") else 0
    rules = GangRules(
        minimum=spec.scheduling_policy.minimum("spec.schedulingPolicy"),
        priority=default_priority if spec.priority is None else spec.priority,
        priority_class=spec.priority_class_name,
        may_preempt=spec.preemption_policy != "Never",
        is_disrupted_whole=mode == "PodGroup" if isinstance(mode, str) else mode.all is not None,
        topology_key=spec.scheduling_constraints.topology_key,
        problem=problem,
    )
    return KubernetesPodGroup(
        **wire.metadata.identity(namespace),
        rules={"": rules},
        is_current_version=versions.api_version == KubernetesPodGroup.kind.api_version,
        conditions=wire.status.conditions,
        generation=versions.metadata.generation,
    )


class _WorkloadEntry(Wire, frozen=True):
    name: NonEmpty
    policy: _Policy


class _WorkloadSpec(Wire, frozen=True):
    pod_groups: tuple[_WorkloadEntry, ...] = ()


class _Workload(WireObject, frozen=True):
    spec: _WorkloadSpec = _WorkloadSpec()


def parse_workload_groups(raw: Raw, namespace: str) -> KubernetesWorkload:
    wire = decode(raw, _Workload)
    rules = {
        entry.name: GangRules(entry.policy.minimum(f"spec.podGroups[{index}].policy"))
        for index, entry in enumerate(wire.spec.pod_groups)
    }
    return KubernetesWorkload(**wire.metadata.identity(namespace), rules=rules)


class _NetworkTopology(Wire, frozen=True):
    mode: str = "hard"


class _CustomSpec(Wire, frozen=True):
    """Holds the fields of the three custom kinds. Only Volcano's has more than the first two."""

    min_member: _Count = 0
    min_resources: dict[str, Quantity] = {}
    min_task_member: dict[str, _Count] = {}
    priority_class_name: str = ""
    queue: str = ""
    sub_group_policy: tuple[Present, ...] = ()
    network_topology: _NetworkTopology | None = None


class _CustomPodGroup(WireObject, frozen=True):
    spec: _CustomSpec = _CustomSpec()


def parse_custom_group(into: type[PodGroup], raw: Raw, namespace: str) -> PodGroup:
    wire = decode(raw, _CustomPodGroup)
    spec, identity = wire.spec, wire.metadata.identity(namespace)
    problem, unheeded = koordinator_extras(
        wire.metadata.annotations, identity["namespace"], identity["name"]
    )
    if spec.sub_group_policy:
        problem = "Moorage does not place subgroups (spec.subGroupPolicy)"
    elif spec.network_topology and spec.network_topology.mode != "soft":
        problem = "Moorage does not read network topologies (spec.networkTopology)"
    elif spec.network_topology:
        unheeded += ("spec.networkTopology",)
    if spec.queue not in ("", "default"):
        unheeded += ("spec.queue",)
    # As in Volcano, the tasks' minimums count only if the group's minimum covers them all.
    counts_roles = sum(spec.min_task_member.values()) <= spec.min_member
    rules = GangRules(
        minimum=max(spec.min_member, 1),
        role_minimums=spec.min_task_member if counts_roles else {},
        priority_class=spec.priority_class_name,
        min_resources=parse_resources(spec.min_resources, "spec.minResources"),
        problem=problem,
        unheeded=unheeded,
    )
    return into(**identity, rules={"": rules})
