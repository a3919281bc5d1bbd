"""Moorage's WorkloadKind, which says what pods the objects of another kind bring."""

from typing import Annotated

import msgspec
from msgspec import Meta, Raw

from moorage.api.core.pod_spec import NonEmpty, PodSpec
from moorage.api.errors import FieldError
from moorage.api.meta.objects import Json, Kind, WireObject
from moorage.api.meta.wire import Wire, decode

KIND = Kind("moorage.dev", "v1alpha1", "WorkloadKind", "workloadkinds")


class PodsSpec(Wire, frozen=True):
    """Describes pods that are alike. Every value but `name` is a CEL expression."""

    name: str = ""
    for_each: str = ""
    replicas: int | NonEmpty = 1
    max_replicas: str = ""
    min_available: str = ""
    template: str = ""
    resources: str = ""
    labels: dict[str, str] = {}
    spec: dict[str, str] = {}


class WorkloadKindSpec(Wire, frozen=True):
    group: NonEmpty
    kind: NonEmpty
    pods: tuple[PodsSpec, ...]
    name_label: str = ""
    scale: Annotated[str, Meta(pattern=r"^(spec(\.[^.]+)+)?$")] = ""
    suspended: str = ""
    finished: str = ""
    runs_to_completion: bool = False
    pod_group: dict[str, str] = {}  # An expression for each field of a Volcano PodGroup's spec.


class WorkloadKindObject(WireObject, frozen=True):
    spec: WorkloadKindSpec


def parse_workload_kind(raw: Raw) -> WorkloadKindSpec:
    """Parse a WorkloadKind. An unknown field is refused, since it would leave load out."""
    spec, given = decode(raw, WorkloadKindObject).spec, decode(raw, Json)["spec"]
    _check_keys(given, WorkloadKindSpec, "spec")
    if "/" in spec.group:
        raise FieldError("spec.group", "must be an API group; leave out the version")
    for index, pods in enumerate(filter(None, given["pods"])):
        _check_keys(pods, PodsSpec, f"spec.pods[{index}]")
        _check_keys(pods.get("spec") or {}, PodSpec, f"spec.pods[{index}].spec")
    return spec


def _check_keys(given: Json, declared: type[Wire], field: str) -> None:
    known = [entry.encode_name for entry in msgspec.structs.fields(declared)]
    for key in given:
        if key not in known:
            problem = f"is not known; the fields here are {', '.join(known)}"
            raise FieldError(f"{field}.{key[:80]}", problem)
