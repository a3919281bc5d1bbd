"""Karmada's Cluster, as the API spells it."""

from typing import Annotated, Literal

from msgspec import Meta

from moorage.api.core.taints import Taint
from moorage.api.meta.objects import Condition, Metadata
from moorage.api.meta.quantity import Quantity
from moorage.api.meta.wire import Wire


class ClusterTaint(Taint, frozen=True):
    time_added: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' * bool(self.value)}{self.value}:{self.effect}"


class ModelRange(Wire, frozen=True):
    name: str
    min: Quantity = 0
    max: Quantity = 0


class ResourceModel(Wire, frozen=True):
    grade: int = 0
    ranges: tuple[ModelRange, ...] = ()


class ClusterSpec(Wire, frozen=True):
    sync_mode: Literal["Push", "Pull"] | None = None
    provider: str = ""
    region: str = ""
    zone: str = ""
    zones: tuple[str, ...] = ()
    taints: tuple[ClusterTaint, ...] = ()
    resource_models: tuple[ResourceModel, ...] = ()


class ApiResource(Wire, frozen=True):
    name: str = ""
    kind: str = ""


class ApiEnablement(Wire, frozen=True):
    group_version: str = ""
    resources: tuple[ApiResource, ...] = ()


class Modeling(Wire, frozen=True):
    grade: int = 0
    count: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class ResourceSummary(Wire, frozen=True):
    allocatable: dict[str, Quantity] = {}
    allocated: dict[str, Quantity] = {}
    allocating: dict[str, Quantity] = {}
    allocatable_modelings: tuple[Modeling, ...] = ()


class ClusterStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    api_enablements: tuple[ApiEnablement, ...] = ()
    resource_summary: ResourceSummary = ResourceSummary()


class ClusterObject(Wire, frozen=True):
    metadata: Metadata
    spec: ClusterSpec = ClusterSpec()
    status: ClusterStatus = ClusterStatus()
