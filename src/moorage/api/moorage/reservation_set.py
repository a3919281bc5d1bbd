"""Moorage's ReservationSet, and the member that its template and its workload describe."""

import hashlib
from collections.abc import Collection
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, field
from msgspec.structs import replace

from moorage.api.core.admission import LimitRange, RuntimeClass
from moorage.api.core.limit_ranges import apply_limit_range
from moorage.api.core.pod_parser import PodParser
from moorage.api.core.pod_spec import NonEmpty, PodSpec
from moorage.api.core.selecting import StatefulSet
from moorage.api.core.workloads import Deployment, Job
from moorage.api.errors import FieldError
from moorage.api.koordinator.reservation import (
    Owner,
    Reservation,
    ReservationSpec,
    parse_reservation,
)
from moorage.api.meta.objects import Condition, Json, Key, Kind, Object, WireObject
from moorage.api.meta.wire import EMPTY_OBJECT, Wire, decode, without_nulls
from moorage.api.snapshot_fields import snapshot_template

SET_LABEL = "moorage.dev/reservation-set"
REVISION = "moorage.dev/set-revision"  # This label tells which template a member came from.
MAX_MEMBERS = 5000
# A set has this condition only while it cannot make members.
REPLICA_FAILURE, WORKLOAD_NOT_FOUND = "ReplicaFailure", "WorkloadNotFound"

SetWorkload = Deployment | StatefulSet | Job
# The API server completes a workload's pods from these, so its template understates them.
PodDefaults = LimitRange | RuntimeClass
_WORKLOAD_TYPES = {workload.kind.name: workload for workload in (Deployment, StatefulSet, Job)}
_LONGEST_LABEL = 63
_CONTAINERS = ("containers", "initContainers")


class SetTarget(Wire, frozen=True):
    kind: Literal["Deployment", "StatefulSet", "Job"]
    name: NonEmpty
    namespace: NonEmpty = "default"

    @property
    def identity(self) -> tuple[type[Object], Key]:
        return _WORKLOAD_TYPES[self.kind], (self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"


class MemberMetadata(Wire, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class MemberSpec(ReservationSpec, frozen=True):
    """A reservation's spec, in which a workload may supply the pod and the owners."""

    template: Raw = EMPTY_OBJECT
    owners: tuple[Owner, ...] = ()
    ttl: str = "0s"


class MemberTemplate(Wire, frozen=True):
    metadata: MemberMetadata = MemberMetadata()
    spec: MemberSpec = MemberSpec()


class ReservationSetSpec(Wire, frozen=True):
    replicas: Annotated[int, Meta(ge=0, le=MAX_MEMBERS)] = 1
    target: SetTarget | None = field(default=None, name="for")
    template: MemberTemplate = MemberTemplate()


class ReservationSetStatus(Wire, frozen=True):
    replicas: int = 0
    available_replicas: int = 0
    updated_replicas: int = 0
    selector: str = ""
    conditions: tuple[Condition, ...] = ()


class ReservationSetObject(WireObject, frozen=True):
    spec: ReservationSetSpec
    status: ReservationSetStatus = ReservationSetStatus()


class ReservationSet(Object, frozen=True, kw_only=True):
    kind = Kind("moorage.dev", "v1alpha1", "ReservationSet", "reservationsets")

    spec: ReservationSetSpec
    status: ReservationSetStatus
    terminating: bool


def parse_reservation_set(raw: Raw, _namespace: str) -> ReservationSet:
    """Parse a set. Its template is checked by `member_template`, which may need a workload."""
    wire = decode(Raw(bytes(raw)), ReservationSetObject)  # The copy frees the response's buffer.
    return ReservationSet(
        **wire.metadata.identity(),
        spec=wire.spec,
        status=wire.status,
        terminating=bool(wire.metadata.deletion_timestamp),
    )


def member_template(
    owner: ReservationSet, workload: Object | None, defaults: Collection[PodDefaults] = ()
) -> tuple[Json, Reservation]:
    """Return a member without a name, as JSON and parsed. Raise `FieldError` if none can be made.

    `workload` is the object that `spec.for` names, if that exists.
    """
    if len(owner.name) > _LONGEST_LABEL:
        problem = f"becomes a label of the members, so use at most {_LONGEST_LABEL} characters"
        raise FieldError("metadata.name", problem)
    given = owner.spec.template
    spec = _plain(given.spec) | {"ttl": given.spec.ttl, "allocateOnce": given.spec.allocate_once}
    if target := owner.spec.target:
        if not isinstance(workload, SetWorkload):
            raise FieldError("spec.for", f"{target} does not exist; add it, or correct the name")
        spec = _with_workload(spec, workload, defaults)
    for key in ("template", "owners"):
        if not spec.get(key):
            raise FieldError(f"spec.template.spec.{key}", "is required, unless spec.for is given")
    reference = {"apiVersion": owner.kind.api_version, "kind": owner.kind.name}
    reference |= {"name": owner.name, "uid": owner.uid}
    metadata: Json = {
        "labels": given.metadata.labels | {SET_LABEL: owner.name},
        "annotations": dict(given.metadata.annotations),
        "ownerReferences": [{**reference, "controller": True}],
    }
    document: Json = {"apiVersion": Reservation.kind.api_version, "kind": Reservation.kind.name}
    document |= {"metadata": metadata, "spec": spec}
    try:
        member = parse_reservation(PodParser(memo_bytes=0), Raw(msgspec.json.encode(document)), "")
        if member.ttl and member.ttl < 1:  # Members would be replaced without end.
            raise FieldError("spec.ttl", "must be 0s, or at least 1s")
    except FieldError as error:
        raise error.under("spec.template") from None
    metadata["labels"][REVISION] = _revision(document, member)
    return document, replace(member, labels=metadata["labels"])


def _with_workload(spec: Json, workload: SetWorkload, defaults: Collection[PodDefaults]) -> Json:
    """Fill in the pod and the owners. What the set's own template gives takes precedence."""
    theirs = without_nulls(decode(workload.spec, Json))
    # Only what scheduling reads is copied, since anyone who may read reservations sees it.
    pod = snapshot_template(theirs.get("template", {}))
    pod_spec = pod.get("spec", {})
    for key in ("schedulerName", "schedulingGates", "schedulingGroup", "workloadRef"):
        pod_spec.pop(key, None)
    for container in (container for key in _CONTAINERS for container in pod_spec.get(key, ())):
        container.pop("image", None)
    own = decode(msgspec.json.encode(spec.get("template")), _Parts, "spec.template.spec.template")
    ranges = (item for item in defaults if isinstance(item, LimitRange))
    for limits in sorted(ranges, key=lambda limits: limits.name):
        if limits.namespace == workload.namespace and pod_spec.get("containers"):
            apply_limit_range(limits, pod_spec)
    pod_spec |= own.spec
    for runtime in defaults:
        if isinstance(runtime, RuntimeClass) and runtime.name == pod_spec.get("runtimeClassName"):
            pod_spec |= _runtime_fields(runtime, pod_spec)
    labels = pod.get("metadata", {}).get("labels", {})
    metadata = {"namespace": workload.namespace, "labels": labels} | own.metadata
    selector = theirs.get("selector", {})
    if isinstance(workload, Job) and not theirs.get("manualSelector"):
        selector = {"matchLabels": {"batch.kubernetes.io/job-name": workload.name}}
    owners = [{"labelSelector": selector, "object": {"namespace": workload.namespace}}]
    template = {"metadata": metadata, "spec": pod_spec}
    return spec | {"template": template, "owners": spec.get("owners") or owners}


def _runtime_fields(runtime: RuntimeClass, pod_spec: Json) -> Json:
    """Return the fields of a pod's spec that its RuntimeClass adds to."""
    given = decode(msgspec.json.encode(pod_spec), PodSpec, "spec.template.spec.template.spec")
    fields = {
        "overhead": given.overhead or runtime.overhead,
        "nodeSelector": runtime.node_selector | given.node_selector,
        "tolerations": [
            *pod_spec.get("tolerations", ()),
            *msgspec.to_builtins(runtime.tolerations),
        ],
    }
    return {key: value for key, value in fields.items() if value}


class _Parts(Wire, frozen=True):
    metadata: Json = {}
    spec: Json = {}


def _revision(document: Json, member: Reservation) -> str:
    """Hash what scheduling reads, in a form that an API server's defaults and a snapshot keep."""
    pod, needs = snapshot_template(document["spec"]["template"]), member.shape.needs
    sizes = (*_CONTAINERS, "overhead")  # The requests stand for these, however they are spelt.
    rules = {key: rule for key, rule in pod.get("spec", {}).items() if key not in sizes}
    facts = [
        snapshot_template(document)["metadata"] | {"ownerReferences": None},
        document["spec"] | {"template": {key: rule for key, rule in rules.items() if rule}},
        member.shape.namespace,
        dict(member.shape.labels),
        dict(needs.requests),
        sorted(needs.ports),
    ]
    return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()[:10]


def _plain(spec: MemberSpec) -> Json:
    plain: Json = without_nulls(msgspec.json.decode(msgspec.json.encode(spec)))
    return plain
