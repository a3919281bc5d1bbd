"""Koordinator's Reservation and its parser. The CRD is generated from the `Wire` types here."""

import math
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Raw
from msgspec.structs import replace

from moorage.api.core.node import Taint, TaintEffect
from moorage.api.core.pod import DEFAULT_SCHEDULER, Shape
from moorage.api.core.pod_parser import PodParser
from moorage.api.core.pod_spec import PodTemplate
from moorage.api.core.requests import check_size
from moorage.api.errors import FieldError
from moorage.api.gangs import membership
from moorage.api.koordinator.annotations import KOORDINATOR, parse_integer
from moorage.api.koordinator.node_reservation import withheld_resources
from moorage.api.koordinator.unsupported import FEATURE_ANNOTATIONS, RESERVATION_IN_A_GANG
from moorage.api.meta.objects import Condition, Kind, Metadata, Object, find_condition, is_true
from moorage.api.meta.quantity import Quantity, Resources, parse_resources
from moorage.api.meta.selectors import Labels, LabelSelector, Selector, parse_selector
from moorage.api.meta.times import parse_duration, parse_time
from moorage.api.meta.wire import Wire, decode


class ObjectReference(Wire, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    field_path: str = ""


class ControllerReference(Wire, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    namespace: str = ""
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class Owner(Wire, frozen=True):
    object: ObjectReference | None = None
    controller: ControllerReference | None = None
    label_selector: LabelSelector | None = None


class PreAllocationPolicy(Wire, frozen=True):
    mode: Literal["Default", "Cluster"] = "Default"
    enable_multiple: bool = False


class ReservationTaint(Taint, frozen=True):
    effect: TaintEffect
    time_added: str = ""


class ReservationSpec(Wire, frozen=True):
    template: Raw
    owners: Annotated[tuple[Owner, ...], Meta(min_length=1)]
    ttl: str = "24h"
    expires: str = ""
    allocate_once: bool = True
    allocate_policy: Literal["Aligned", "Restricted"] | None = None
    pre_allocation: bool = False
    pre_allocation_policy: PreAllocationPolicy | None = None
    unschedulable: bool = False
    taints: tuple[ReservationTaint, ...] = ()


class ReservationStatus(Wire, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    node_name: str = ""
    allocatable: dict[str, Quantity] = {}
    allocated: dict[str, Quantity] = {}
    current_owners: tuple[ObjectReference, ...] = ()


class ReservationObject(Wire, frozen=True):
    metadata: Metadata
    spec: ReservationSpec
    status: ReservationStatus = ReservationStatus()


ADOPTS = "moorage.dev/bind-scheduled-pods"
ORDER = f"{KOORDINATOR}/reservation-order"
RESTRICTED_OPTIONS = f"{KOORDINATOR}/reservation-restricted-options"
PRE_ALLOCATION_REQUIRED = f"{KOORDINATOR}/pre-allocation-required"
PRIORITY = "koordinator.sh/priority"

PENDING, AVAILABLE, SUCCEEDED, FAILED = "Pending", "Available", "Succeeded", "Failed"
_HIGHEST_PRIORITY = 2**31 - 1
_SHAPING_ANNOTATIONS = (*FEATURE_ANNOTATIONS, membership.KOORDINATOR_NAME)


class OwnerRule(NamedTuple):
    """Holds one entry of `spec.owners`. A pod matches it if it matches every part that is given."""

    labels: Selector | None
    object: ObjectReference | None
    controller: ControllerReference | None


class Reservation(Object, frozen=True, kw_only=True):
    kind = Kind(KOORDINATOR, "v1alpha1", "Reservation", "reservations")

    spec: ReservationSpec
    status: ReservationStatus
    labels: Labels
    shape: Shape  # A reservation is scheduled as if it were a pod of this shape.
    pinned_node: str
    priority: int
    owners: tuple[OwnerRule, ...]
    owner_problem: str  # If a selector is invalid, this says why, and no pod is an owner.
    taints: tuple[Taint, ...]
    ttl: float
    expires: float  # Infinite if not given.
    adopts: bool
    order: int  # This is the value of the label `ORDER`, or 0.
    restricted_to: tuple[str, ...]
    withheld: Resources
    # This comes from the status once it is placed, and from the template until then.
    allocatable: Resources
    allocated: Resources
    ended_at: float
    terminating: bool

    @property
    def phase(self) -> str:
        return self.status.phase or PENDING

    @property
    def ended(self) -> bool:
        return self.phase in (SUCCEEDED, FAILED)

    @property
    def node(self) -> str:
        """The node on which it holds resources, or "" unless it is Available."""
        return self.status.node_name if self.phase == AVAILABLE else ""

    @property
    def usable(self) -> Resources:
        """The resources that owners may use, which are the allocatable ones less those withheld."""
        sizes, withheld = self.allocatable, self.withheld
        if not withheld:
            return sizes
        return {name: max(0, size - withheld.get(name, 0)) for name, size in sizes.items()}

    @property
    def deadline(self) -> float:
        """The time at which it expires. A `ttl` of zero means never, even if `expires` is set."""
        return min(self.expires, self.created + self.ttl) if self.ttl else math.inf


class _RestrictedOptions(Wire, frozen=True):
    resources: tuple[str, ...] = ()


def parse_reservation(pods: PodParser, raw: Raw, _namespace: str) -> Reservation:
    wire = decode(raw, ReservationObject)
    metadata, spec, status = wire.metadata, wire.spec, wire.status
    template = decode(spec.template, PodTemplate, "spec.template")
    shape = _reserve_pod(pods, template, metadata)
    allocatable = parse_resources(status.allocatable, "status.allocatable")
    check_size(allocatable, "status.allocatable", "holds")
    is_placed = bool(status.node_name) and status.phase not in ("", PENDING)
    priorities = (template.spec.priority, parse_integer(shape.labels.get(PRIORITY, "")))
    owners, owner_problem = _owner_rules(spec.owners)
    return Reservation(
        **metadata.identity(),
        spec=replace(spec, template=spec.template.copy()),  # The copy frees the response's buffer.
        status=status,
        labels=metadata.labels,
        shape=shape,
        pinned_node=template.spec.node_name,
        priority=next((value for value in priorities if value is not None), _HIGHEST_PRIORITY),
        owners=owners,
        owner_problem=owner_problem,
        taints=tuple(Taint(taint.key, taint.effect, taint.value) for taint in spec.taints),
        ttl=parse_duration(spec.ttl, "spec.ttl"),
        expires=parse_time(spec.expires, "spec.expires") if spec.expires else math.inf,
        adopts=is_true(metadata.annotations, ADOPTS),
        order=parse_integer(metadata.labels.get(ORDER, "")) or 0,
        restricted_to=_restricted_to(metadata.annotations),
        withheld=withheld_resources(metadata.annotations),
        allocatable=allocatable if is_placed and allocatable else shape.needs.requests,
        allocated=parse_resources(status.allocated, "status.allocated"),
        ended_at=_ended_at(status),
        terminating=bool(metadata.deletion_timestamp),
    )


def _reserve_pod(pods: PodParser, template: PodTemplate, metadata: Metadata) -> Shape:
    """Return the shape that a reservation is scheduled as: its template, plus its own labels."""
    given = template.metadata.annotations | metadata.annotations
    features = {key: given[key] for key in _SHAPING_ANNOTATIONS if key in given}
    labelled = Metadata(labels=template.metadata.labels | metadata.labels, annotations=features)
    # An ephemeral volume comes with each pod, so it says nothing about where to reserve.
    volumes = tuple(volume for volume in template.spec.volumes if not volume.ephemeral)
    reserved = PodTemplate(labelled, replace(template.spec, volumes=volumes))
    try:
        shape = pods.parse_template(reserved, template.metadata.namespace or "default")
    except FieldError as error:
        raise error.under("spec.template") from None
    if shape.gang is None:
        return shape
    # A template may be a copy of a member's. Only Koordinator makes gangs of reservations.
    is_koordinators = shape.gang.key.form == membership.KOORDINATOR
    is_held = is_koordinators and shape.needs.scheduler != DEFAULT_SCHEDULER
    return replace(shape, gang=None, problem=RESERVATION_IN_A_GANG if is_held else shape.problem)


def _owner_rules(owners: tuple[Owner, ...]) -> tuple[tuple[OwnerRule, ...], str]:
    rules = []
    for index, owner in enumerate(owners):
        field, selector = f"spec.owners[{index}]", owner.label_selector
        if owner == Owner():
            raise FieldError(field, "needs an object, a controller or a labelSelector")
        try:
            labels = parse_selector(selector, f"{field}.labelSelector") if selector else None
        except FieldError as error:  # The CRD accepts a bad selector, so such reservations exist.
            return (), f"no pod can use it, because of {error}"
        rules.append(OwnerRule(labels, owner.object, owner.controller))
    return tuple(rules), ""


def _restricted_to(annotations: Labels) -> tuple[str, ...]:
    field = f"metadata.annotations.{RESTRICTED_OPTIONS}"
    return decode(annotations.get(RESTRICTED_OPTIONS) or "{}", _RestrictedOptions, field).resources


def _ended_at(status: ReservationStatus) -> float:
    ready = find_condition(status.conditions, "Ready")
    if status.phase not in (SUCCEEDED, FAILED) or not (ready and ready.last_transition_time):
        return 0
    return parse_time(ready.last_transition_time, "status.conditions.lastTransitionTime")
