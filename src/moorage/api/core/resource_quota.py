"""ResourceQuotas: which objects they cover, and how much of each key an object uses."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from msgspec import Raw

from moorage.api.core.pod import Pod
from moorage.api.core.pod_spec import PodSpec
from moorage.api.core.requests import add_up_limits
from moorage.api.core.selecting import ReplicationController
from moorage.api.core.storage import PersistentVolumeClaim
from moorage.api.errors import FieldError
from moorage.api.meta.objects import Kind, Object, WireObject
from moorage.api.meta.quantity import (
    CPU,
    MEMORY,
    PODS,
    Quantities,
    Resources,
    format_amount,
    in_units,
    parse_millis,
)
from moorage.api.meta.selectors import Requirement
from moorage.api.meta.wire import Wire, decode
from moorage.api.resource.claims import MAX_DEVICES, ResourceClaim

_Scope = Literal[
    "Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "PriorityClass",
    "CrossNamespacePodAffinity", "VolumeAttributesClass",
]  # fmt: skip
_LIMITED = (CPU, MEMORY, "ephemeral-storage")
# The API server counts these kinds by their bare plural too.
_COUNTED_BY_PLURAL = (PersistentVolumeClaim, ReplicationController)


class ResourceQuota(Object, frozen=True, kw_only=True):
    kind = Kind("", "v1", "ResourceQuota", "resourcequotas", namespaced=True)

    hard: Resources  # By key, such as `requests.cpu`.
    scopes: tuple[Requirement, ...]
    reported: Resources  # This is `status.used`.

    def covers(self, record: Object) -> bool:
        if not self.scopes:
            return True
        scopes = _scopes_of(record)
        return all(rule.key in scopes and rule.allows(scopes[rule.key]) for rule in self.scopes)

    def unspecified(self, spec: PodSpec) -> dict[str, list[str]]:
        """Return the CPU and memory keys that some containers lack, with those containers."""
        if spec.resources.requests or spec.resources.limits:
            return {}
        lacking: dict[str, list[str]] = {}
        for key in sorted(key for key in self.hard if resource_of(key) in (CPU, MEMORY)):
            for container in spec.containers + spec.init_containers:
                given = container.resources
                amounts = (
                    given.limits if key.startswith("limits.") else given.limits | given.requests
                )
                if resource_of(key) not in amounts:
                    lacking.setdefault(key, []).append(container.name)
        return lacking


def resource_of(key: str) -> str:
    """Return the resource that a quota's key limits, such as `cpu` for `limits.cpu`."""
    return key.removeprefix("requests.").removeprefix("limits.")


def format_key(key: str, amount: int) -> str:
    return format_amount(resource_of(key), amount)


def usage_of(record: Object, default_class: str = "") -> dict[str, int]:
    """Return what an object uses of each key. A claim with no class has `default_class`."""
    kind = record.kind
    usage = {f"count/{kind.plural}.{kind.group}".rstrip("."): 1}
    if isinstance(record, _COUNTED_BY_PLURAL):
        usage[kind.plural] = 1
    if isinstance(record, PersistentVolumeClaim):
        usage["requests.storage"] = record.size
        if name := default_class if record.class_name is None else record.class_name:
            for key in (kind.plural, "requests.storage"):
                usage[f"{name}.storageclass.storage.k8s.io/{key}"] = usage[key]
    elif isinstance(record, ResourceClaim):
        usage |= _devices_by_class(record)
    elif isinstance(record, Pod) and not record.finished:
        needs = record.shape.needs
        usage[PODS] = 1
        for name, amount in needs.requests.items():
            usage[f"requests.{name}"] = amount
            if "/" not in name:
                usage[name] = amount
        limits = add_up_limits(needs.spec)
        usage |= {f"limits.{name}": limits[name] for name in _LIMITED if name in limits}
    return usage


def _devices_by_class(claim: ResourceClaim) -> dict[str, int]:
    """Count the most devices that a claim may get of each class, whichever alternatives it gets."""
    total = Counter[str]()
    for alternatives in claim.spec.requests:
        most = Counter[str]()
        for request in alternatives:
            most |= Counter({request.criteria.class_name: request.count or MAX_DEVICES})
        total += most
    return {f"{name}.deviceclass.resource.k8s.io/devices": count for name, count in total.items()}


def _scopes_of(record: Object) -> Mapping[str, str | None]:
    """Return the scopes that an object can be in. One that has no value for it maps to None."""
    if isinstance(record, PersistentVolumeClaim):
        return {"VolumeAttributesClass": record.attributes_class or None}
    if not isinstance(record, Pod):
        return {}
    spec = record.shape.needs.spec
    scopes: dict[str, str | None] = {
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating": "",
        "BestEffort" if _is_best_effort(spec) else "NotBestEffort": "",
        "PriorityClass": spec.priority_class_name or None,
    }
    for affinity in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
        terms = (*affinity.required, *(term.pod_affinity_term for term in affinity.preferred))
        if any(term.namespaces or term.namespace_selector is not None for term in terms):
            scopes["CrossNamespacePodAffinity"] = ""
    return scopes


def _is_best_effort(spec: PodSpec) -> bool:
    containers = spec.containers + spec.init_containers
    return not any(
        parse_millis(amounts.get(name, 0), name)
        for given in (spec.resources, *(container.resources for container in containers))
        for amounts in (given.requests, given.limits)
        for name in (CPU, MEMORY)
    )


class _ScopeRule(Wire, frozen=True):
    scope_name: _Scope
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class _ScopeSelector(Wire, frozen=True):
    match_expressions: tuple[_ScopeRule, ...] = ()


class _Spec(Wire, frozen=True):
    hard: Quantities = {}
    scopes: tuple[_Scope, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _Status(Wire, frozen=True):
    used: Quantities = {}


class _ResourceQuota(WireObject, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def parse_resource_quota(raw: Raw, namespace: str) -> ResourceQuota:
    wire = decode(raw, _ResourceQuota)
    scopes = [Requirement(scope, "Exists") for scope in wire.spec.scopes]
    for index, rule in enumerate(wire.spec.scope_selector.match_expressions):
        if rule.operator != "Exists" and not rule.scope_name.endswith("Class"):
            field = f"spec.scopeSelector.matchExpressions[{index}].operator"
            raise FieldError(field, f"must be Exists for the scope {rule.scope_name}")
        scopes.append(Requirement(rule.scope_name, rule.operator, rule.values))
    return ResourceQuota(
        **wire.metadata.identity(namespace),
        hard=_parse_keys(wire.spec.hard, "spec.hard"),
        scopes=tuple(scopes),
        reported=_parse_keys(wire.status.used, "status.used"),
    )


def _parse_keys(given: Quantities, field: str) -> dict[str, int]:
    return {
        key: in_units(resource_of(key), parse_millis(amount, f"{field}.{key}"))
        for key, amount in given.items()
    }
