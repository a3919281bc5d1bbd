"""What a cloud makes of a claim, for the stand-ins that play one."""

from typing import NamedTuple

import msgspec

from moorage.api.documents import Json
from moorage.api.pool_marks import LAST_POD_EVENT, PACKED_FOR, PACKED_FROM
from moorage.api.pools import NodeClaim
from moorage.api.quantity import format_resources
from moorage.api.selectors import HOSTNAME
from moorage.api.times import format_time
from moorage.pools.catalog import Catalog
from moorage.pools.claims import owner_reference

_STAGES = ("Launched", "Registered", "Initialized", "Ready")
_READY_LABELS = {"karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"}
_CLAIMS_ALONE = (LAST_POD_EVENT, PACKED_FOR, PACKED_FROM)


class Launched(NamedTuple):
    claim_patch: Json  # With its status.
    node: Json  # Ready, and without the startup taints.


def launch(claim: NodeClaim, catalog: Catalog, node_name: str, now: float) -> Launched | None:
    """None if the catalog has nothing for it."""
    labels, capacity = dict(claim.labels), claim.capacity
    allocatable = claim.allocatable or capacity
    if product := catalog.product_for(claim):
        labels = {**product.labels, **labels}
        if not capacity:
            capacity, allocatable = product.type.capacity, product.type.allocatable
    if not capacity:
        return None
    provider_id, time = claim.provider_id or f"moorage://{node_name}", format_time(now)
    size = {"capacity": format_resources(capacity), "allocatable": format_resources(allocatable)}
    conditions = [
        {"type": each, "status": "True", "reason": each, "message": "", "lastTransitionTime": time}
        for each in _STAGES
    ]
    status = {"providerID": provider_id, "nodeName": node_name, "conditions": conditions, **size}
    taints = {"taints": list(msgspec.to_builtins(claim.spec.taints))} if claim.spec.taints else {}
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": node_name,
            "ownerReferences": [owner_reference(claim)],
            "labels": labels | _READY_LABELS | {HOSTNAME: node_name},
            "annotations": {k: v for k, v in claim.annotations.items() if k not in _CLAIMS_ALONE},
        },
        "spec": {"providerID": provider_id, **taints},
        "status": {**size, "conditions": [{"type": "Ready", "status": "True"}]},
    }
    return Launched({"metadata": {"labels": labels}, "status": status}, node)
