"""What a binding says of one replica."""

from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Raw

from moorage.api.core.pod_parser import PodParser
from moorage.api.core.pod_spec import REQUIRED
from moorage.api.errors import FieldError
from moorage.api.meta.documents import Json
from moorage.api.meta.quantity import Quantity, Resources, parse_resources
from moorage.api.meta.wire import Wire, decode

_FIELD = "spec.replicaRequirements"
# Where each part of a pod's spec came from.
_ORIGINS = {
    "spec.containers": "resourceRequest",
    "spec.nodeSelector": "nodeClaim.nodeSelector",
    "spec.tolerations": "nodeClaim.tolerations",
    f"spec.affinity.nodeAffinity.{REQUIRED}": "nodeClaim.hardNodeAffinity",
}


class _Requirements(Wire, frozen=True):
    resource_request: dict[str, Quantity] = {}
    node_claim: Json = {}


class Replica(NamedTuple):
    requests: Resources  # Without zeros.
    pod_spec: Json  # A valid one, with those requests and its choice of nodes.


@lru_cache(maxsize=4096)
def parse_replica(requirements: bytes) -> Replica:
    given = decode(requirements, _Requirements, _FIELD)
    requests = parse_resources(given.resource_request, f"{_FIELD}.resourceRequest")
    spec = {
        "containers": [{"name": "replica", "resources": {"requests": given.resource_request}}],
        "nodeSelector": given.node_claim.get("nodeSelector"),
        "tolerations": given.node_claim.get("tolerations"),
        "affinity": {"nodeAffinity": {REQUIRED: given.node_claim.get("hardNodeAffinity")}},
    }
    try:
        PodParser().parse(Raw(msgspec.json.encode({"metadata": {}, "spec": spec})), "default")
    except FieldError as error:
        field = error.field
        for part, origin in _ORIGINS.items():
            field = field.replace(part, origin)
        field = "resourceRequest" if field.startswith("resourceRequest") else field
        raise FieldError(field, error.problem).under(_FIELD) from None
    return Replica({name: amount for name, amount in requests.items() if amount}, spec)
