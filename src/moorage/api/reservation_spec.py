"""Koordinator's Reservation, as the API spells it. The CRD is generated from these types."""

from typing import Annotated, Literal

from msgspec import Meta, Raw

from moorage.api.objects import Condition, Metadata
from moorage.api.quantity import Quantity
from moorage.api.selectors import LabelSelector
from moorage.api.wire import Wire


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


class ReservationTaint(Wire, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""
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
