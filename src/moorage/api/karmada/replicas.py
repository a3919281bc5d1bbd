"""What a binding's replicas need, whether they are all alike or come in several components."""

from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from moorage.api.core.pod_parser import PodParser
from moorage.api.core.pod_spec import REQUIRED
from moorage.api.core.workloads import Count
from moorage.api.errors import FieldError
from moorage.api.karmada.unknown_fields import why_unsupported
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import PODS, Quantity, Resources, parse_resources
from moorage.api.meta.wire import EMPTY_OBJECT, Wire, decode

# An error in the made-up pod spec is reported at the field of the binding that it came from.
_ORIGINS = {
    "spec.containers": "resourceRequest",
    "spec.nodeSelector": "nodeClaim.nodeSelector",
    "spec.tolerations": "nodeClaim.tolerations",
    f"spec.affinity.nodeAffinity.{REQUIRED}": "nodeClaim.hardNodeAffinity",
}


class _NodeClaim(Wire, frozen=True):
    hard_node_affinity: Any = None
    node_selector: Any = None
    tolerations: Any = None


class _Requirements(Wire, frozen=True):
    resource_request: dict[str, Quantity] = {}
    node_claim: _NodeClaim = _NodeClaim()
    # Karmada's estimator uses these two only to find the ResourceQuotas in a member.
    namespace: str = ""
    priority_class_name: str = ""


class ReplicaRequirements(NamedTuple):
    """Holds what one replica of a binding needs."""

    requests: Resources  # Amounts of zero are left out.
    # This is a valid pod spec with those requests and the replica's node constraints.
    pod_spec: Json
    unsupported: str  # This names a field that cannot be honoured, if there is one.


@lru_cache(maxsize=4096)
def parse_replica(requirements: bytes, field: str) -> ReplicaRequirements:
    given = decode(requirements, _Requirements, field)
    requests = parse_resources(given.resource_request, f"{field}.resourceRequest")
    spec = {
        "containers": [{"name": "replica", "resources": {"requests": given.resource_request}}],
        "nodeSelector": given.node_claim.node_selector,
        "tolerations": given.node_claim.tolerations,
        "affinity": {"nodeAffinity": {REQUIRED: given.node_claim.hard_node_affinity}},
    }
    try:
        pod = PodParser().parse(Raw(msgspec.json.encode({"metadata": {}, "spec": spec})), "default")
    except FieldError as error:
        inner = _in_binding(error.field)
        inner = "resourceRequest" if inner.startswith("resourceRequest") else inner
        raise FieldError(inner, error.problem).under(field) from None
    unknown = (f"{field}.{_in_binding(text)}" for text in pod.shape.needs.unknown_values)
    unsupported = next(unknown, "") or why_unsupported(requirements, _Requirements, field)
    asked = {name: amount for name, amount in requests.items() if amount}
    return ReplicaRequirements(asked, spec, unsupported)


def _in_binding(text: str) -> str:
    for part, origin in _ORIGINS.items():
        text = text.replace(part, origin)
    return text


class _Component(Wire, frozen=True):
    name: str = ""
    replicas: Count = 0
    replica_requirements: Raw = EMPTY_OBJECT


class Component(NamedTuple):
    """Holds the pods of one template, in a workload that has several."""

    name: str
    replicas: int
    needs: ReplicaRequirements


@lru_cache(maxsize=1024)
def parse_components(raw: bytes) -> tuple[tuple[Component, ...], ReplicaRequirements]:
    """Return the components, and what one whole set of them needs, which includes its pods."""
    components, total = [], Counter[str]()
    unsupported = why_unsupported(raw, tuple[_Component, ...], "spec.components")
    for index, given in enumerate(decode(raw, tuple[_Component, ...], "spec.components")):
        field = f"spec.components[{index}].replicaRequirements"
        needs = parse_replica(bytes(given.replica_requirements), field)
        components.append(Component(given.name, given.replicas, needs))
        for name, amount in {**needs.requests, PODS: 1}.items():
            total[name] += amount * given.replicas
        unsupported = unsupported or needs.unsupported
    pod_spec = parse_replica(b"{}", "").pod_spec
    return tuple(components), ReplicaRequirements(dict(+total), pod_spec, unsupported)
