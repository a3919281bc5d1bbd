"""Write the NodeClaim that launches one offering."""

import hashlib
import json
from collections import Counter
from collections.abc import Container, Sequence
from itertools import count

import msgspec

from moorage.api.core.pod import Pod
from moorage.api.errors import FieldError
from moorage.api.karpenter.labels import (
    BORROWED_FROM,
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    PACKED_FOR,
    PACKED_FROM,
    PRICE,
    TEMPLATE_HASH,
    TEMPLATE_HASH_VERSION,
)
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.meta.objects import Json, Kind, Object
from moorage.api.meta.quantity import PODS, Resources, format_resources
from moorage.api.meta.selectors import ZONE
from moorage.api.meta.wire import decode
from moorage.ledger.nominations import workload_key
from moorage.pools.nodeclaim.alternatives import Alternatives
from moorage.pools.offerings import PoolOffering


def claim_name(pool: NodePool, pods: Sequence[Pod], taken: Container[str]) -> str:
    """Derive a name from the pods, so that making the same decision twice launches one node."""
    first = min(pod.uid for pod in pods)
    digests = (hashlib.sha256(f"{first} {attempt}".encode()).hexdigest() for attempt in count())
    names = (f"{pool.name[:52].rstrip('.-')}-{digest[:8]}" for digest in digests)
    return next(name for name in names if name not in taken)


def claim_document(
    name: str,
    offering: PoolOffering,
    free: Resources,
    pods: Sequence[Pod],
    lenders: list[str],
    digest: str,
    alternatives: Alternatives,
) -> Json:
    """Return the claim's JSON. `free` is what the offering's daemons leave for pods."""
    pool, allocatable = offering.pool, offering.instance.type.allocatable
    template = pool.spec.template
    requests = Counter({resource: allocatable[resource] - n for resource, n in free.items()})
    for shape, number in Counter(pod.shape for pod in pods).items():
        requests.update({resource: n * number for resource, n in shape.needs.requests.items()})
    requests[PODS] += len(pods)
    # A resource that the type does not list is met from its devices, which no cloud knows of.
    requests = Counter({name: n for name, n in requests.items() if allocatable.get(name)})
    workloads = Counter(map(workload_key, pods))
    hashes = (TEMPLATE_HASH, TEMPLATE_HASH_VERSION)
    annotations = {
        **template.metadata.annotations,
        **{key: pool.annotations[key] for key in hashes if key in pool.annotations},
        **({BORROWED_FROM: ",".join(lenders)} if lenders else {}),
        PRICE: format_price(offering.instance.offering.price),
        PACKED_FOR: json.dumps(workloads, separators=(",", ":"), sort_keys=True),
        PACKED_FROM: digest,
    }
    # These are requirements, because labels would override what the cloud reports.
    narrowed = {
        INSTANCE_TYPE: alternatives.types,
        ZONE: alternatives.zones,
        CAPACITY_TYPE: [offering.labels[CAPACITY_TYPE]],
    }
    requirements = [
        *({"key": key, "operator": "In", "values": values} for key, values in narrowed.items()),
        *(
            {"key": rule.key, "operator": rule.operator, "values": list(rule.values)}
            for rule in template.spec.requirements
            if rule.key not in narrowed
        ),
    ]
    if reservation := offering.instance.reservation:
        requirements.append(msgspec.to_builtins(reservation))
    spec = msgspec.to_builtins(template.spec) | {
        "expireAfter": template.spec.expire_after,
        "requirements": requirements,
        "resources": {"requests": format_resources(+requests)},
    }
    metadata: Json = {"name": name, "labels": dict(offering.own_labels), "annotations": annotations}
    metadata["ownerReferences"] = [owner_reference(pool)]
    return _type_meta(NodeClaim.kind) | {"metadata": metadata, "spec": spec}


def owner_reference(owner: Object) -> Json:
    reference = {"name": owner.name, "uid": owner.uid, "blockOwnerDeletion": True}
    return _type_meta(owner.kind) | reference


def _type_meta(kind: Kind) -> Json:
    return {"apiVersion": kind.api_version, "kind": kind.name}


def packed_for(claim: NodeClaim) -> dict[str, int]:
    """Return how many pods of each workload the claim was made for."""
    try:
        return decode(claim.annotations.get(PACKED_FOR, "{}"), dict[str, int])
    except FieldError:
        return {}


def format_price(price: float) -> str:
    return f"{price:.9f}".rstrip("0").rstrip(".")
