"""What a policy and its bindings say about leaving a cluster that has failed."""

from functools import lru_cache
from typing import NamedTuple

from msgspec import Raw

from moorage.api.core.workloads import ABSENT
from moorage.api.karmada import json_path
from moorage.api.karmada.unknown_fields import why_unsupported
from moorage.api.meta.wire import Wire, decode, shown

DIRECTLY = "Directly"
GRACEFULLY = "Gracefully"


class StatePreservationRule(Wire, frozen=True):
    alias_label_name: str
    json_path: str


class StatePreservation(Wire, frozen=True):
    rules: tuple[StatePreservationRule, ...] = ()


class _ClusterBehavior(Wire, frozen=True):
    purge_mode: str = ""
    state_preservation: StatePreservation = StatePreservation()


class _Behavior(Wire, frozen=True):
    application: Raw = ABSENT  # A controller of Karmada acts on this, and not its scheduler.
    cluster: _ClusterBehavior = _ClusterBehavior()


class ClusterFailover(NamedTuple):
    """Says what becomes of the copy in an evicted cluster, and which of its status is kept."""

    purge_mode: str
    rules: tuple[StatePreservationRule, ...]
    unsupported: str  # This names a field that cannot be honoured, if there is one.


@lru_cache(maxsize=1024)
def parse_failover(raw: bytes) -> ClusterFailover:
    given = decode(raw, _Behavior, "spec.failover").cluster
    mode, rules = given.purge_mode or GRACEFULLY, given.state_preservation.rules
    unsupported = why_unsupported(raw, _Behavior, "spec.failover")
    if mode not in (DIRECTLY, GRACEFULLY):
        unsupported = f"spec.failover.cluster.purgeMode {shown(mode)} is not known to Moorage"
    for index, rule in enumerate(rules):
        if not json_path.is_supported(rule.json_path):
            field = f"spec.failover.cluster.statePreservation.rules[{index}].jsonPath"
            unsupported = f"{field} may hold only fields, indexes and filters by equal text"
    return ClusterFailover(mode, rules, unsupported)
