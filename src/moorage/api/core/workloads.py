"""The workloads that make pods, and the limits on their rolling updates."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from moorage.api.core.selecting import ReplicaSet, ReplicationController, StatefulSet, parse_group
from moorage.api.errors import FieldError
from moorage.api.gangs.jobs import JobScheduling
from moorage.api.meta.objects import Condition, Json, Kind, Object, WireObject, read_metadata
from moorage.api.meta.quantity import scaled
from moorage.api.meta.selectors import LabelSelector, Selector, parse_selector
from moorage.api.meta.wire import EMPTY_OBJECT, Wire, decode


class RolloutLimits(NamedTuple):
    """Holds `maxSurge` and `maxUnavailable` as numbers of pods."""

    surge: int
    unavailable: int
    keeps_old: bool = False  # If set, no old pod is removed until all the new ones run.


class _Bounds(Wire, frozen=True):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None


class _Canary(_Bounds, frozen=True):
    traffic_routing: Json | None = None
    dynamic_stable_scale: bool = False


class _Strategy(Wire, frozen=True):
    type: Literal["", "RollingUpdate", "Recreate", "OnDelete"] = ""
    rolling_update: _Bounds = _Bounds()
    canary: _Canary = _Canary()
    blue_green: Json | None = None


class _Spec(Wire, frozen=True):
    strategy: _Strategy = _Strategy()
    update_strategy: _Strategy = _Strategy()


class _RollingWorkload(Wire, frozen=True):
    spec: _Spec = _Spec()


def parse_rollout_limits(object_type: type[Object], raw: Raw, wanted: int) -> RolloutLimits | None:
    """Return the limits for `wanted` replicas, or None if old pods go before new ones come."""
    spec = decode(raw, _RollingWorkload).spec
    strategy, canary = spec.strategy, spec.strategy.canary
    if object_type is Deployment and strategy.type != "Recreate":
        return _limits(strategy.rolling_update, wanted, "spec.strategy.rollingUpdate")
    if object_type is Rollout:
        is_routed = canary.traffic_routing is not None and not canary.dynamic_stable_scale
        if is_routed or strategy.blue_green is not None:
            return RolloutLimits(wanted, 0, keeps_old=True)
        return _limits(canary, wanted, "spec.strategy.canary")
    if object_type is DaemonSet:
        amount = spec.update_strategy.rolling_update.max_surge or 0
        if surge := scaled(amount, wanted, "spec.updateStrategy.rollingUpdate.maxSurge"):
            return RolloutLimits(surge, 0)
    return None


def _limits(bounds: _Bounds, wanted: int, field: str) -> RolloutLimits:
    over = "25%" if bounds.max_surge is None else bounds.max_surge
    under = "25%" if bounds.max_unavailable is None else bounds.max_unavailable
    surge = scaled(over, wanted, f"{field}.maxSurge", may_exceed=True)
    unavailable = scaled(under, wanted, f"{field}.maxUnavailable", round_up=False)
    # As in the Deployment controller, one pod may be unavailable if both limits round to zero.
    return RolloutLimits(min(surge, wanted), min(unavailable or int(not surge), wanted))


Count = Annotated[int, Meta(ge=0, lt=2**31)]
ABSENT = Raw()
TEMPLATE_HASH = "moorage.dev/template-hash"  # A plan puts this on the pods that it makes.
_JOB_ENDINGS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


class Deployment(Object, frozen=True):
    kind = Kind("apps", "v1", "Deployment", "deployments", namespaced=True)

    spec: bytes = b"{}"  # As JSON, for the ReservationSets that are for this workload.


class DaemonSet(Object, frozen=True):
    kind = Kind("apps", "v1", "DaemonSet", "daemonsets", namespaced=True)

    template: Raw = ABSENT  # Pools leave room for this pod on each new node.


class Job(Object, frozen=True):
    kind = Kind("batch", "v1", "Job", "jobs", namespaced=True)

    spec: bytes = b"{}"  # As for a Deployment.


class Rollout(Object, frozen=True):
    kind = Kind("argoproj.io", "v1alpha1", "Rollout", "rollouts", namespaced=True)


WORKLOADS: tuple[type[Object], ...] = (
    Deployment, Rollout, ReplicaSet, ReplicationController, StatefulSet, DaemonSet, Job,
)  # fmt: skip
# These workloads run their pods through ReplicaSets, and tell those apart by this label.
HASH_LABELS: dict[type[Object], str] = {
    Deployment: "pod-template-hash",
    Rollout: "rollouts-pod-template-hash",
}


class _RollingUpdate(Wire, frozen=True):
    partition: Count = 0


class UpdateStrategy(Wire, frozen=True):
    type: Literal["", "RollingUpdate", "OnDelete", "Recreate"] = ""
    rolling_update: _RollingUpdate = _RollingUpdate()


class _Ordinals(Wire, frozen=True):
    start: Count = 0


class _Retention(Wire, frozen=True):
    when_deleted: Literal["Retain", "Delete"] = "Retain"
    when_scaled: Literal["Retain", "Delete"] = "Retain"


class WorkloadReference(Wire, frozen=True):
    name: str
    kind: str = "Deployment"
    scale_down: str = "never"


class WorkloadSpec(Wire, frozen=True):
    """Holds the spec fields of all workload kinds. Each kind uses some of them."""

    replicas: Count = 1
    selector: Raw = ABSENT
    template: Raw = ABSENT
    paused: bool = False
    update_strategy: UpdateStrategy = UpdateStrategy()
    workload_ref: WorkloadReference | None = None

    service_name: str = ""
    ordinals: _Ordinals = _Ordinals()
    pod_management_policy: str = "OrderedReady"
    volume_claim_templates: tuple[Raw, ...] = ()
    persistent_volume_claim_retention_policy: _Retention = _Retention()

    parallelism: Count | None = None
    completions: Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    suspend: bool = False
    manual_selector: bool = False
    managed_by: str = ""
    pod_failure_policy: Raw = ABSENT
    pod_replacement_policy: Literal["", "TerminatingOrFailed", "Failed"] = ""
    scheduling: JobScheduling | None = None


class WorkloadStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    succeeded: Count = 0
    failed: Count = 0
    completed_indexes: str = ""
    failed_indexes: str = ""
    current_pod_hash: str = ""


class Workload(Struct, frozen=True, gc=False):
    """Holds what the simulated controllers read of a workload of any kind."""

    spec: WorkloadSpec
    status: WorkloadStatus
    selector: Selector
    labels: dict[str, str]
    terminating: bool

    @property
    def job_ended(self) -> bool:
        met = (condition for condition in self.status.conditions if condition.status == "True")
        return any(condition.type in _JOB_ENDINGS for condition in met)

    @property
    def is_managed_elsewhere(self) -> bool:
        """Whether a controller other than Kubernetes' own runs this Job, as in another cluster."""
        return self.spec.managed_by not in ("", "kubernetes.io/job-controller")

    @property
    def awaits_terminating_pods(self) -> bool:
        """Whether a Job replaces a pod only once it has ended. A failure policy implies that."""
        has_policy = bytes(self.spec.pod_failure_policy) not in (b"", b"null")
        return self.spec.pod_replacement_policy == "Failed" or has_policy

    @property
    def parallelism(self) -> int:
        """The most pods that a Job runs at once."""
        most = 1 if self.spec.parallelism is None else self.spec.parallelism
        return most if self.spec.completions is None else min(most, self.spec.completions)


class _Workload(WireObject, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()


def parse_workload(object_type: type[Object], raw: Raw) -> Workload:
    wire = decode(raw, _Workload)
    spec, metadata = wire.spec, wire.metadata
    if object_type is Job and spec.completion_mode == "Indexed" and spec.completions is None:
        raise FieldError("spec.completions", "is required when completionMode is Indexed")
    is_by_reference = object_type is Rollout and spec.workload_ref
    selector = Selector() if is_by_reference else _selector(object_type, spec)
    return Workload(spec, wire.status, selector, metadata.labels, bool(metadata.deletion_timestamp))


class _WithSpec(WireObject, frozen=True):
    spec: Raw = EMPTY_OBJECT


def parse_with_spec(into: type[Deployment | Job], raw: Raw, namespace: str) -> Object:
    wire = decode(raw, _WithSpec)
    return into(**wire.metadata.identity(namespace), spec=bytes(wire.spec))


def parse_stateful_set(raw: Raw, namespace: str) -> Object:
    stateful_set = parse_group(StatefulSet, raw, namespace)
    return replace(stateful_set, spec=bytes(decode(raw, _WithSpec).spec))


def parse_daemon_set(raw: Raw, namespace: str) -> DaemonSet:
    wire = decode(raw, _Workload)
    template = ABSENT if wire.metadata.deletion_timestamp else wire.spec.template.copy()
    return DaemonSet(**wire.metadata.identity(namespace), template=template)


def _selector(object_type: type[Object], spec: WorkloadSpec) -> Selector:
    if not spec.template:
        raise FieldError("spec.template", "is required, unless an earlier object supplies it")
    labels = read_metadata(spec.template, "spec.template").labels
    given = spec.selector or b"{}"
    if object_type is ReplicationController:
        selector = Selector.of(decode(given, dict[str, str], "spec.selector") or labels)
    else:
        selector = parse_selector(decode(given, LabelSelector, "spec.selector"), "spec.selector")
    if object_type is Job:  # The API server generates a Job's selector and matching labels.
        return selector
    if not selector.requirements:
        raise FieldError("spec.selector", "is required; give it the labels of spec.template")
    if not selector.matches(labels):
        problem = "do not match spec.selector; add the labels that it selects"
        raise FieldError("spec.template.metadata.labels", problem)
    return selector
