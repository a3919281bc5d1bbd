"""The labels and annotations that tie nodes, claims and pods to pools."""

import math

from moorage.api.errors import FieldError
from moorage.api.meta.times import parse_duration

POOL = "karpenter.sh/nodepool"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
TEMPLATE_HASH = "karpenter.sh/nodepool-hash"
TEMPLATE_HASH_VERSION = "karpenter.sh/nodepool-hash-version"

PRICE = "moorage.dev/price"
BORROWED_FROM = "moorage.dev/borrowed-from"
QUOTA = "moorage.dev/quota"  # On a pool whose limits Moorage has moved.
LOST_PLACES = "moorage.dev/lost-places"  # On a pool: KEY=VALUE,... where it launches nothing.
PACKED_FOR = "moorage.dev/packed-for"  # On a claim: how many pods of which workloads.
PACKED_FROM = "moorage.dev/packed-from"  # On a claim: a digest of what was on offer.
LAST_POD_EVENT = "moorage.dev/last-pod-event"  # On a claim: a time, and its pods' number then.
DRAINING = "moorage.dev/draining"  # On a node: why, since when, and which claims replace it.
# Beside DRAINING: the drain uses the taint of that name. Version 0.1.0 cordoned the node instead.
DRAIN_TAINTED = "moorage.dev/drain-tainted"
GUARDED = "moorage.dev/guarded"  # On a node or claim: its do-not-disrupt is Moorage's.

NODE_ANNOTATIONS = (PRICE, BORROWED_FROM, DRAINING, DRAIN_TAINTED, DO_NOT_DISRUPT, GUARDED)
NODES = "nodes"  # In limits and usage, the number of nodes.


def parse_protection(text: str | None) -> float:
    """For how long after its start a pod asks not to be disrupted."""
    if text == "true":
        return math.inf
    try:
        return max(0, parse_duration(text, "")) if text else 0
    except FieldError:  # Karpenter passes over any other value.
        return 0
