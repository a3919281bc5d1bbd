"""What time and changes to a pool do to its machines."""

import math

from moorage.api.errors import FieldError
from moorage.api.pool_marks import LAST_POD_EVENT, PACKED_FROM, TEMPLATE_HASH, TEMPLATE_HASH_VERSION
from moorage.api.pools import NodeClaim, NodePool
from moorage.api.selectors import Labels
from moorage.api.times import format_time, parse_time
from moorage.pools.claims import packed_for
from moorage.pools.tenants import Tenants

_TRUSTED_SECONDS = 5 * 60


def has_drifted(claim: NodeClaim, labels: Labels, pool: NodePool) -> bool:
    made, wanted = claim.spec, pool.spec.template.spec
    (old, old_version), (new, new_version) = (
        (marks.get(TEMPLATE_HASH), marks.get(TEMPLATE_HASH_VERSION))
        for marks in (claim.annotations, pool.annotations)
    )
    return (
        bool(old and new and old_version == new_version and old != new)
        or not pool.requirements.matches(labels)
        or not pool.spec.template.metadata.annotations.items() <= claim.annotations.items()
        or (made.node_class_ref, set(made.taints), set(made.startup_taints))
        != (wanted.node_class_ref, set(wanted.taints), set(wanted.startup_taints))
        or (claim.lifetime, claim.grace_period) != (pool.lifetime, pool.grace_period)
    )


def quiet_since(claim: NodeClaim, tenants: Tenants, now: float) -> tuple[float, str]:
    """When a pod last came or went, and the annotation that lets a later pass tell."""
    count = str(len(tenants.movable))
    time, _, recorded = claim.annotations.get(LAST_POD_EVENT, "").partition(" ")
    try:
        noted = parse_time(time, "") if recorded == count else now if recorded else 0
    except FieldError:
        noted = now
    starts = (each.pod.started for each in tenants.movable)
    since = max(noted, claim.last_pod_event, claim.initialized or claim.created, *starts)
    # While the count stands, the pods that came show their own times.
    return since, f"{time if recorded == count and noted < now else format_time(since)} {count}"


def trusted_until(claim: NodeClaim, tenants: Tenants, digest: str) -> float:
    """A node that was just packed, from the same offers, is not worth packing again alone."""
    is_as_packed = len(tenants.movable) >= sum(packed_for(claim).values())
    if is_as_packed and claim.annotations.get(PACKED_FROM) == digest:
        return claim.created + _TRUSTED_SECONDS
    return -math.inf
