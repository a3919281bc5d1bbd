"""Parse pods so that each distinct spec is parsed once."""

from sys import intern
from weakref import WeakValueDictionary

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorage.api.core import pod as core
from moorage.api.core.pod import Pod, PodRequirements, PodScheduledCondition, Shape
from moorage.api.core.pod_spec import PodSpec, PodStatus, PodTemplate, PodVolume
from moorage.api.core.requests import check_requests
from moorage.api.errors import FieldError
from moorage.api.gangs.membership import (
    GANG_ANNOTATIONS,
    BoundWith,
    parse_bound_with,
    parse_membership,
)
from moorage.api.karpenter.labels import DO_NOT_DISRUPT, parse_protection
from moorage.api.koordinator import annotations
from moorage.api.koordinator.annotations import OPTION_ANNOTATIONS, Allocation, ReservationOptions
from moorage.api.koordinator.unsupported import FEATURE_ANNOTATIONS, unsupported_features
from moorage.api.meta.objects import Json, Metadata, OwnerReference, find_condition
from moorage.api.meta.times import parse_time_or_zero
from moorage.api.meta.wire import EMPTY_OBJECT, Wire, decode

_NO_STATUS = PodStatus()
_CAPACITY_FIELDS = (
    "containers", "initContainers", "resources", "overhead", "hostNetwork", "nodeName",
    "schedulerName", "priority",
)  # fmt: skip
_Parts = tuple[Shape, str, Allocation | None, BoundWith | None]
_encode = msgspec.json.Encoder().encode


class _Metadata(Wire, frozen=True):
    """Holds a pod's metadata. The parts that pods of one workload share are left undecoded."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    labels: Raw = EMPTY_OBJECT
    annotations: Raw = EMPTY_OBJECT
    owner_references: Raw = Raw(b"[]")


class _Pod(Wire, frozen=True):
    metadata: _Metadata
    spec: Raw = EMPTY_OBJECT
    status: PodStatus = _NO_STATUS


class PodParser:
    """Parses pods, and gives equal pods one `Shape` for as long as any of them is in use.

    If a pod's spec, labels, annotations and owners equal an earlier pod's byte for byte, they are
    not decoded again. The cache for this holds up to `memo_bytes` of JSON.
    """

    def __init__(self, memo_bytes: int = 32 * 2**20) -> None:
        self._needs: WeakValueDictionary[bytes, PodRequirements] = WeakValueDictionary()
        self._shapes: WeakValueDictionary[tuple[object, ...], Shape] = WeakValueDictionary()
        self._memo: dict[tuple[object, ...], _Parts] = {}
        self._memo_bytes = self._memo_left = memo_bytes
        self.features: set[str] = set()  # Some pod or template has needed each of these.
        self.has_met_unknown_values = self.has_met_device_claims = False
        self.gang_forms: set[str] = set()  # Some pod or template has named a gang in each of these.

    def parse(self, raw: Raw, default_namespace: str) -> Pod:
        pod = decode(raw, _Pod)
        metadata, status = pod.metadata, pod.status
        namespace = metadata.namespace or default_namespace
        shape, node, allocation, bound_with = self._shared_parts(pod, namespace)
        has_claims = status.resource_claim_statuses or status.extended_resource_claim_status
        unscheduled, not_ready = None, False
        for condition in status.conditions:
            if condition.type == "PodScheduled" and condition.status == "False":
                reason, message = intern(condition.reason), intern(condition.message)
                unscheduled = PodScheduledCondition(reason, message)
            elif condition.type == "Ready":
                not_ready = condition.status != "True"
        return Pod(
            metadata.name,
            shape.namespace,
            metadata.uid,
            metadata.resource_version,
            parse_time_or_zero(metadata.creation_timestamp, "metadata.creationTimestamp"),
            shape=shape,
            node=node,
            phase=intern(status.phase),
            started=parse_time_or_zero(status.start_time, "status.startTime"),
            not_ready=not_ready,
            condition=unscheduled,
            nominated_node=status.nominated_node_name,
            allocation=allocation,
            generation=metadata.generation,
            bound_with=bound_with,
            claim_names=_claim_names(status) if has_claims else (),
        )

    def salvage(self, raw: Raw, problem: str) -> Pod:
        """Parse only the resources and node of an invalid pod, so that its usage still counts."""
        whole = decode(raw, Json)
        spec = {name: value for name, value in whole["spec"].items() if name in _CAPACITY_FIELDS}
        pod = self.parse(Raw(_encode(whole | {"spec": spec})), "default")
        return replace(pod, shape=replace(pod.shape, problem=problem))

    def parse_template(self, template: PodTemplate, namespace: str) -> Shape:
        """Return a template's shape. It may lack containers, as a reservation's template may."""
        return self._shape(template.metadata, template.spec, _NO_STATUS, namespace, strict=False)

    def _shared_parts(self, pod: _Pod, namespace: str) -> _Parts:
        """Return the pod's shape, node and what its binding noted, from the cache if possible."""
        metadata, status = pod.metadata, pod.status
        text = b"".join(
            (pod.spec, metadata.labels, metadata.annotations, metadata.owner_references)
        )
        sizes = _sizes(status) if status.container_statuses or status.resources else _NO_STATUS
        key = (text, namespace, metadata.deletion_timestamp)
        if sizes is _NO_STATUS and (parts := self._memo.get(key)):
            return parts

        spec = decode(pod.spec, PodSpec, "spec")
        if not spec.containers:
            raise FieldError("spec.containers", "needs at least one container")
        whole = _decode_metadata(metadata)
        shape = self._shape(whole, spec, sizes, namespace, strict=not metadata.resource_version)
        allocation = annotations.parse_allocation(whole.annotations)
        bound_with = parse_bound_with(whole.annotations) if shape.gang else None
        parts = shape, intern(spec.node_name), allocation, bound_with
        if sizes is _NO_STATUS and not shape.ephemeral_claims:
            self._memo_left -= len(text)
            if self._memo_left < 0:
                self._memo.clear()
                self._memo_left = self._memo_bytes
            self._memo[key] = parts
        return parts

    def _shape(
        self, metadata: Metadata, spec: PodSpec, sizes: PodStatus, namespace: str, strict: bool
    ) -> Shape:
        # Every stored pod has a token volume with a unique name, which would make each spec unique.
        # So only the volumes that are claims or disks are kept.
        spec = replace(spec, node_name="", volumes=tuple(filter(_is_storage, spec.volumes)))
        needs = self._needs.get(needs_key := _encode((spec, sizes, strict)))
        if needs is None:
            needs = core.parse_requirements(spec, sizes)
            if strict:
                check_requests(spec)
                _check_device_claims(spec)
            self._needs[needs_key] = needs
            self.features |= needs.features
            self.has_met_device_claims |= bool(spec.resource_claims)
            self.has_met_unknown_values |= bool(needs.unknown_values)
        ephemeral = tuple(
            f"{metadata.name}-{volume.name}" for volume in spec.volumes if volume.ephemeral
        )
        key = (
            needs,
            namespace,
            _encode(metadata.labels),
            metadata.owner_references,
            bool(metadata.deletion_timestamp),
            ephemeral,
            metadata.annotations.get(DO_NOT_DISRUPT),
            *map(metadata.annotations.get, OPTION_ANNOTATIONS),
            *map(metadata.annotations.get, FEATURE_ANNOTATIONS),
            *map(metadata.annotations.get, GANG_ANNOTATIONS if metadata.annotations else ()),
        )
        shape = self._shapes.get(key)
        if shape is None:
            shape = self._shapes[key] = _new_shape(metadata, needs, intern(namespace), ephemeral)
            if shape.gang:
                self.gang_forms.add(shape.gang.key.form)
        return shape


def _new_shape(
    metadata: Metadata, needs: PodRequirements, namespace: str, ephemeral: tuple[str, ...]
) -> Shape:
    spec, labels = needs.spec, metadata.labels
    problem = needs.unknown_values[0] if needs.unknown_values else ""
    # To kube-scheduler, Koordinator's labels and annotations mean nothing.
    if not problem and needs.scheduler != core.DEFAULT_SCHEDULER:
        problem = unsupported_features(labels, metadata.annotations, needs.requests)
    try:
        options = annotations.parse_reservation_options(labels, metadata.annotations)
    except FieldError as error:  # The API server accepts a bad annotation, so such pods exist.
        options, problem = ReservationOptions(), str(error)
    sources = (volume.persistent_volume_claim for volume in spec.volumes)
    named = [source.claim_name for source in sources if source]
    return Shape(
        namespace=namespace,
        labels=labels,
        needs=needs,
        terms=core.parse_terms(spec, namespace, labels),
        spreads=core.parse_spreads(spec, namespace, labels),
        claims=(*dict.fromkeys(named), *ephemeral),
        ephemeral_claims=ephemeral,
        device_claims=spec.resource_claims,
        owners=metadata.owner_references,
        reservation_options=options,
        presence="terminating" if metadata.deletion_timestamp else "present",
        problem=problem,
        protected_for=parse_protection(metadata.annotations.get(DO_NOT_DISRUPT)),
        gang=parse_membership(spec, namespace, labels, metadata.annotations),
    )


def _check_device_claims(spec: PodSpec) -> None:
    names = set[str]()
    for index, entry in enumerate(spec.resource_claims):
        field = f"spec.resourceClaims[{index}]"
        if not entry.name or entry.name in names:
            raise FieldError(f"{field}.name", "is used twice" if entry.name else "is required")
        if bool(entry.resource_claim_name) == bool(entry.resource_claim_template_name):
            problem = "needs exactly one of resourceClaimName and resourceClaimTemplateName"
            raise FieldError(field, problem)
        names.add(entry.name)


def _claim_names(status: PodStatus) -> tuple[tuple[str, str], ...]:
    names = [(entry.name, entry.resource_claim_name) for entry in status.resource_claim_statuses]
    if extended := status.extended_resource_claim_status:
        names.append((core.EXTENDED_RESOURCES, extended.resource_claim_name))
    return tuple(names)


def _decode_metadata(metadata: _Metadata) -> Metadata:
    return Metadata(
        name=metadata.name,
        deletion_timestamp=metadata.deletion_timestamp or "",
        labels=decode(metadata.labels, dict[str, str], "metadata.labels"),
        annotations=decode(metadata.annotations, dict[str, str], "metadata.annotations"),
        owner_references=decode(
            metadata.owner_references, tuple[OwnerReference, ...], "metadata.ownerReferences"
        ),
    )


def _sizes(status: PodStatus) -> PodStatus:
    """Return the part of a status that says what the kubelet has allocated to the pod."""
    if not (status.resources or any(own.resources for own in status.container_statuses)):
        return _NO_STATUS
    resize = find_condition(status.conditions, "PodResizePending")
    return PodStatus(
        conditions=(resize,) if resize else (),
        container_statuses=status.container_statuses,
        init_container_statuses=status.init_container_statuses,
        resources=status.resources,
        allocated_resources=status.allocated_resources,
    )


def _is_storage(volume: PodVolume) -> bool:
    return bool(volume.persistent_volume_claim or volume.ephemeral or core.find_disk(volume))
