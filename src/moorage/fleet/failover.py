"""Decide when replicas must leave a cluster, and when the copy left behind may be deleted."""

import math
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from moorage.api.karmada.bindings import EvictionTask, ResourceBinding
from moorage.api.karmada.clusters import ClusterTaint
from moorage.api.karmada.policies import ClusterToleration
from moorage.api.meta.times import format_time, parse_time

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


def evict(
    binding: ResourceBinding, staying: frozenset[str], deadlines: Mapping[str, float], now: float
) -> ResourceBinding:
    """Return the binding without the clusters that are gone, or whose taints it cannot tolerate.

    A tainted cluster gets a graceful eviction task, so that its copy runs until it is replaced.
    """
    clusters = binding.clusters
    if staying.issuperset(clusters) and not (deadlines and deadlines.keys() & clusters):
        return binding
    known = {task.from_cluster for task in binding.evictions}
    kept, tasks = {}, []
    for name, replicas in clusters.items():
        if name not in staying:
            continue
        if now < deadlines.get(name, math.inf):
            kept[name] = replicas
        elif name not in known:
            task = EvictionTask(
                name,
                reason="TaintUntolerated",
                producer="Moorage",
                purge_mode="Gracefully",
                replicas=replicas or None,
                creation_timestamp=format_time(now),
            )
            tasks.append(task)
    return replace(binding, clusters=kept, evictions=(*binding.evictions, *tasks))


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
