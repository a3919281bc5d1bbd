"""Resource bindings: what a workload wants of a fleet, and what it has been assigned."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Raw

from moorage.api.core.pod import DEFAULT_SCHEDULER
from moorage.api.errors import FieldError
from moorage.api.karmada.binding_spec import (
    BindingCondition,
    BindingObject,
    BindingStatus,
    BoundResource,
    EvictionTask,
    Suspension,
)
from moorage.api.karmada.placements import Placement, Strategy, parse_placement
from moorage.api.karmada.policies import claimed_by
from moorage.api.karmada.replicas import parse_replica
from moorage.api.karmada.unreported import UNREPORTED, Unreported, parse_unreported
from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Key, Kind, Object
from moorage.api.meta.quantity import Resources
from moorage.api.meta.times import parse_time
from moorage.api.meta.wire import decode, shown

APPLIED_PLACEMENT = "policy.karmada.io/applied-placement"
PENDING_REPLICAS = "moorage.dev/pending-replicas"
SCHEDULED = "Scheduled"

Assignment = Mapping[str, int]  # Replicas by cluster. What has no replicas is listed with 0.


class Binding(Object, frozen=True, kw_only=True):
    kind = Kind(
        "work.karmada.io", "v1alpha2", "ResourceBinding", "resourcebindings", namespaced=True
    )

    resource: BoundResource
    replicas: int
    has_replicas: bool  # It is a workload, and not something like a ConfigMap.
    pod_spec: Json  # As much of a replica's as the binding tells.
    requests: Resources  # Of one replica, without zeros.
    placement: Placement | None
    policy: Key | None  # A cluster-wide one has no namespace.
    priority: int
    scheduler: str
    suspension: Suspension
    terminating: bool
    generation: int
    triggered: float  # When a fresh division was asked for, or 0.
    clusters: Assignment
    evictions: tuple[EvictionTask, ...]
    applied: Placement | None
    pending: str | None  # As annotated.
    unreported: Unreported
    status: BindingStatus

    @property
    def is_duplicated(self) -> bool:
        """Whether every selected cluster gets all of it."""
        strategy = self.placement.strategy if self.placement else None
        return strategy is Strategy.DUPLICATED or not self.has_replicas

    @property
    def is_fresh(self) -> bool:
        last = self.status.last_scheduled_time
        return bool(self.triggered and last and self.triggered > parse_time(last, ""))

    @property
    def scheduled(self) -> BindingCondition | None:
        for condition in self.status.conditions:
            if condition.type == SCHEDULED:
                return condition
        return None

    @property
    def is_scheduled(self) -> bool:
        condition = self.scheduled
        return condition is not None and condition.status == "True"


def parse_binding(raw: Raw, namespace: str) -> Binding:
    wire = decode(raw, BindingObject)
    metadata, spec, status = wire.metadata, wire.spec, wire.status
    annotations = metadata.annotations
    clusters: dict[str, int] = {}
    for index, each in enumerate(spec.clusters):
        if each.name in clusters:
            problem = f"{shown(each.name)} is listed twice; keep one"
            raise FieldError(f"spec.clusters[{index}].name", problem)
        clusters[each.name] = each.replicas
    for index, task in enumerate(spec.graceful_eviction_tasks):
        _time(task.creation_timestamp, f"spec.gracefulEvictionTasks[{index}].creationTimestamp")
    _time(status.last_scheduled_time, "status.lastScheduledTime")
    placement, requirements = _given(spec.placement), _given(spec.replica_requirements)
    replica = parse_replica(requirements or b"{}")
    return Binding(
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
        triggered=_time(spec.reschedule_triggered_at, "spec.rescheduleTriggeredAt"),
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


def _time(text: str, field: str) -> float:
    return parse_time(text, field) if text else 0


def _applied(text: str | None) -> Placement | None:
    """One that cannot be read counts as missing, so that it is written again."""
    if text:
        with suppress(FieldError):
            return parse_placement(text.encode())
    return None
