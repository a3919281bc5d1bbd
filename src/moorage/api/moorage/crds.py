"""CustomResourceDefinitions, generated from the types that read the objects."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct, inspect

from moorage.api.karmada.bindings import (
    PENDING_REPLICAS,
    BindingObject,
    BindingSpec,
    BindingStatus,
    ResourceBinding,
)
from moorage.api.karmada.clusters import ClusterObject, ClusterSpec, ClusterStatus, MemberCluster
from moorage.api.karmada.policies import (
    ClusterPropagationPolicy,
    PolicyObject,
    PolicySpec,
    PropagationPolicy,
)
from moorage.api.karpenter.labels import CAPACITY_TYPE, INSTANCE_TYPE
from moorage.api.karpenter.nodepool import (
    NodeClaim,
    NodeClaimObject,
    NodePool,
    NodePoolObject,
    StatusCondition,
)
from moorage.api.koordinator.reservation import (
    PENDING,
    ControllerReference,
    ObjectReference,
    Owner,
    PreAllocationPolicy,
    Reservation,
    ReservationObject,
    ReservationSpec,
    ReservationStatus,
    ReservationTaint,
)
from moorage.api.meta.objects import Condition, Json, Kind, Metadata
from moorage.api.meta.quantity import Quantity
from moorage.api.meta.selectors import ZONE, LabelSelector, Requirement
from moorage.api.moorage.cohort import Cohort, CohortObject
from moorage.api.moorage.instance_catalog import CatalogObject, InstanceCatalog

# Karmada's CRDs are not printed by default: a Karmada control plane has its own, and other clusters
# have no use for them.
KARMADA = "karmada.io"
USUAL_GROUPS = ("scheduling.koordinator.sh", "moorage.dev", "karpenter.sh")


class _Column(NamedTuple):
    name: str
    path: str
    type: str = "string"


class _Definition(NamedTuple):
    kind: Kind
    wire: type[Struct]
    columns: tuple[_Column, ...]


_AGE = _Column("Age", ".metadata.creationTimestamp", "date")


def _label_column(name: str, label: str) -> _Column:
    return _Column(name, ".metadata.labels." + _escaped(label))


def _condition_column(condition: str) -> _Column:
    return _Column(condition, f'.status.conditions[?(@.type=="{condition}")].status')


def _escaped(key: str) -> str:
    return key.replace(".", r"\.")


_DEFINITIONS = (
    _Definition(
        Reservation.kind,
        ReservationObject,
        (
            _Column("Phase", ".status.phase"),
            _AGE,
            _Column("Node", ".status.nodeName"),
            _Column("TTL", ".spec.ttl"),
            _Column("Expires", ".spec.expires"),
        ),
    ),
    _Definition(
        Cohort.kind,
        CohortObject,
        (
            _Column("Usage", ".status.usage"),
            _Column("Borrowed", ".status.borrowed"),
            _Column("Lent", ".status.lent"),
            _Column("Idle prepaid", ".status.idlePrepaid"),
            _AGE,
        ),
    ),
    _Definition(InstanceCatalog.kind, CatalogObject, (_AGE,)),
    _Definition(
        NodePool.kind,
        NodePoolObject,
        (
            _Column("Nodes", ".status.resources.nodes"),
            _Column("CPU", ".status.resources.cpu"),
            _Column("Memory", ".status.resources.memory"),
            _AGE,
        ),
    ),
    _Definition(
        NodeClaim.kind,
        NodeClaimObject,
        (
            _label_column("Type", INSTANCE_TYPE),
            _label_column("Capacity", CAPACITY_TYPE),
            _label_column("Zone", ZONE),
            _Column("Node", ".status.nodeName"),
            _condition_column("Ready"),
            _AGE,
        ),
    ),
    _Definition(MemberCluster.kind, ClusterObject, (_condition_column("Ready"), _AGE)),
    _Definition(PropagationPolicy.kind, PolicyObject, (_AGE,)),
    _Definition(ClusterPropagationPolicy.kind, PolicyObject, (_AGE,)),
    _Definition(
        ResourceBinding.kind,
        BindingObject,
        (
            _condition_column("Scheduled"),
            _Column("Replicas", ".spec.replicas", "integer"),
            _Column("Pending", ".metadata.annotations." + _escaped(PENDING_REPLICAS)),
            _Column("Clusters", ".spec.clusters"),
            _AGE,
        ),
    ),
)

_TIME: Json = {"format": "date-time"}
_ATOMIC: Json = {"x-kubernetes-map-type": "atomic"}
# The upstream CRD accepts any text in these fields, so Moorage's must too.
_ANY_TEXT: Json = {"enum": None}
_OPEN: Json = {"x-kubernetes-preserve-unknown-fields": True}
# These types declare only the fields that Moorage reads, but the server must keep the others too.
_PARTLY_KNOWN = (BindingSpec, BindingStatus, ClusterSpec, ClusterStatus, PolicySpec)

# These schema keywords cannot be derived from a type or field. A value of None removes a keyword.
_REFINEMENTS: Mapping[type | tuple[type, str], Json] = {
    **dict.fromkeys(_PARTLY_KNOWN, _OPEN),
    (Condition, "last_probe_time"): _TIME,
    (Condition, "last_transition_time"): _TIME,
    ControllerReference: _ATOMIC,
    LabelSelector: _ATOMIC,
    ObjectReference: _ATOMIC,
    Owner: {"minProperties": 1},
    (PreAllocationPolicy, "enable_multiple"): {"default": False},
    (Requirement, "operator"): _ANY_TEXT,
    (ReservationSpec, "expires"): _TIME,
    (ReservationStatus, "phase"): {"default": PENDING},
    (ReservationTaint, "effect"): _ANY_TEXT,
    (ReservationTaint, "time_added"): _TIME,
    (StatusCondition, "last_transition_time"): _TIME,
}

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_QUANTITY: Json = {
    "anyOf": [{"type": "integer"}, {"type": "string"}],
    "pattern": rf"^[+-]?{_NUMBER}(?:[KMGTPE]i|[numkMGTPE]|[eE][+-]?{_NUMBER})?$",
    "x-kubernetes-int-or-string": True,
}
_SCALARS: Mapping[type, str] = {
    inspect.BoolType: "boolean",
    inspect.FloatType: "number",
    inspect.IntType: "integer",
    inspect.StrType: "string",
}
# These map msgspec's names for constraints to OpenAPI's.
_TEXT_BOUNDS = {"min_length": "minLength", "max_length": "maxLength", "pattern": "pattern"}
_LIST_BOUNDS = {"min_length": "minItems", "max_length": "maxItems"}
_NUMBER_BOUNDS = {"ge": "minimum", "le": "maximum"}


def custom_resource_definitions(groups: Sequence[str] = USUAL_GROUPS) -> list[Json]:
    """Return the CRDs of these API groups and of their subgroups."""
    endings = tuple(f".{group}" for group in groups)
    return [
        _manifest(definition)
        for definition in _DEFINITIONS
        if f".{definition.kind.group}".endswith(endings)
    ]


def _manifest(definition: _Definition) -> Json:
    kind = definition.kind
    schema = _schema(inspect.type_info(definition.wire))
    fields = schema["properties"]
    text = {"type": "string"}
    version: Json = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [
            {"name": column.name, "type": column.type, "jsonPath": column.path}
            for column in definition.columns
        ],
        **({"subresources": {"status": {}}} if "status" in fields else {}),
        "schema": {
            "openAPIV3Schema": {
                "type": "object",
                "properties": {"apiVersion": text, "kind": text, **fields},
            }
        },
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": kind.name,
                "listKind": f"{kind.name}List",
                "plural": kind.plural,
                "singular": kind.name.lower(),
            },
            "versions": [version],
        },
    }


def _schema(info: inspect.Type) -> Json:
    """Return a structural schema, which has no references, and no union but that of a quantity."""
    match info:
        case inspect.StructType():
            return _struct_schema(info)
        case inspect.UnionType() if info == inspect.type_info(Quantity):
            return dict(_QUANTITY)
        case inspect.UnionType(types=(given, inspect.NoneType())):
            return _schema(given)
        case inspect.VarTupleType():
            return {
                "type": "array",
                "items": _schema(info.item_type),
                **_bounds(info, _LIST_BOUNDS),
            }
        case inspect.DictType(value_type=inspect.CustomType()) | inspect.RawType():
            return dict(_OPEN)
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(info.value_type)}
        case inspect.LiteralType():
            return {"type": "string", "enum": list(info.values)}
    return {"type": _SCALARS[type(info)], **_bounds(info, _TEXT_BOUNDS | _NUMBER_BOUNDS)}


def _struct_schema(info: inspect.StructType) -> Json:
    if issubclass(info.cls, Metadata):
        return {"type": "object"}  # A CRD may not describe metadata any further.
    schema: Json = {"type": "object"}
    if required := sorted(field.encode_name for field in info.fields if field.required):
        schema["required"] = required
    schema["properties"] = {
        field.encode_name: _refined(_field_schema(field), (info.cls, field.name))
        for field in info.fields
    }
    return _refined(schema, info.cls)


def _field_schema(field: inspect.Field) -> Json:
    schema = _schema(field.type)
    if field.default is not msgspec.NODEFAULT and (default := _spelled_out(field.default)):
        schema["default"] = default
    return schema


def _spelled_out(value: object) -> object:
    """Return a field's default as JSON.

    Empty values are left out, since Go treats them as absent.
    """
    if isinstance(value, Raw):
        return None
    if isinstance(value, Struct):
        fields = msgspec.structs.fields(value)
        spelled = {field.encode_name: _spelled_out(getattr(value, field.name)) for field in fields}
        return {name: default for name, default in spelled.items() if default}
    return list(map(_spelled_out, value)) if isinstance(value, tuple) else value


def _bounds(info: inspect.Type, keywords: Mapping[str, str]) -> Json:
    bounds = {keyword: getattr(info, name, None) for name, keyword in keywords.items()}
    return {keyword: bound for keyword, bound in bounds.items() if bound is not None}


def _refined(schema: Json, subject: type | tuple[type, str]) -> Json:
    refined = schema | _REFINEMENTS.get(subject, {})
    return {keyword: value for keyword, value in refined.items() if value is not None}
