"""Decide when replicas must leave a cluster, and when the copy left behind may be deleted."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from moorage.api.karmada import json_path
from moorage.api.karmada.bindings import EvictionTask, ResourceBinding
from moorage.api.karmada.clusters import ClusterTaint
from moorage.api.karmada.policies import ClusterToleration
from moorage.api.meta.times import format_time, parse_time
from moorage.api.meta.wire import decode

TAINT_UNTOLERATED = "TaintUntolerated"
PRODUCER = "Moorage"
_GRACE_SECONDS = 600


def tolerated_until(taint: ClusterTaint, tolerations: Iterable[ClusterToleration]) -> float:
    """Return until when the taint is tolerated. The first toleration that covers it decides."""
    toleration = next((given for given in tolerations if given.covers(taint)), None)
    if toleration is None:
        return -math.inf
    seconds = toleration.toleration_seconds
    if taint.effect != "NoExecute" or seconds is None:
        return math.inf
    if seconds <= 0:
        return -math.inf
    return parse_time(taint.time_added, "") + seconds if taint.time_added else math.inf


def without_gone(binding: ResourceBinding, staying: frozenset[str]) -> ResourceBinding:
    """Return the binding without the clusters that are gone or are being deleted."""
    if staying.issuperset(binding.clusters):
        return binding
    kept = {name: replicas for name, replicas in binding.clusters.items() if name in staying}
    return replace(binding, clusters=kept)


def evict(
    binding: ResourceBinding, cluster: str, state: dict[str, str], now: float
) -> ResourceBinding:
    """Return the binding with an eviction task in the place of a cluster that it must leave."""
    kept = {name: replicas for name, replicas in binding.clusters.items() if name != cluster}
    if any(task.from_cluster == cluster for task in binding.evictions):
        return replace(binding, clusters=kept)
    task = EvictionTask(
        cluster,
        reason=TAINT_UNTOLERATED,
        producer=PRODUCER,
        purge_mode=binding.failover.purge_mode,
        replicas=None if binding.components else binding.clusters[cluster] or None,
        creation_timestamp=format_time(now),
        preserved_label_state=state,
    )
    return replace(binding, clusters=kept, evictions=(*binding.evictions, task))


def preserved_state(binding: ResourceBinding, cluster: str) -> tuple[dict[str, str], list[str]]:
    """Return the labels that carry a copy's state onward, and those that its status cannot fill."""
    state, missing = {}, []
    statuses = (item for item in binding.status.aggregated_status if item.cluster_name == cluster)
    status = next((decode(item.status, object) for item in statuses), None)
    for rule in binding.failover.rules:
        try:
            state[rule.alias_label_name] = json_path.evaluate(rule.json_path, status)
        except LookupError:
            missing.append(rule.alias_label_name)
    return state, missing


def lasting_evictions(
    binding: ResourceBinding, is_healthy: bool, now: float
) -> tuple[EvictionTask, ...]:
    """Return the eviction tasks that go on, so that their old copies keep running.

    A task ends when the new assignment is whole and healthy, or when its grace period has run out.
    """
    is_current = binding.status.scheduler_observed_generation == binding.generation
    is_replaced = is_healthy and binding.is_scheduled and is_current
    lasting = []
    for task in binding.evictions:
        if not task.creation_timestamp:
            task = replace(task, creation_timestamp=format_time(now))
        grace = _GRACE_SECONDS if task.grace_period_seconds is None else task.grace_period_seconds
        is_over = is_replaced or now > parse_time(task.creation_timestamp, "") + grace
        if not is_over if task.suppress_deletion is None else task.suppress_deletion:
            lasting.append(task)
    return tuple(lasting)
