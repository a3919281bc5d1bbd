"""Build the two writes that a scheduler makes to a binding: its assignment and its status."""

import math

import msgspec
from msgspec.structs import replace

from moorage.api.actions import Patch
from moorage.api.karmada import bindings
from moorage.api.karmada.bindings import (
    EvictionTask,
    ResourceBinding,
    TargetCluster,
    TargetComponent,
    Unreported,
)
from moorage.api.meta.objects import Json
from moorage.api.meta.times import format_time
from moorage.fleet.candidates import NO_CLUSTER_FIT
from moorage.fleet.scheduler import SUCCESS, ScheduleResult

_MOST_TARGETS = 2**14


def as_json(value: object) -> object:
    """Convert wire structs to plain JSON values."""
    return msgspec.json.decode(msgspec.json.encode(value))


class _Targets(dict[tuple[str, int], Json]):
    """Caches the entries of `spec.clusters`, since a large fleet repeats a few of them often."""

    def __missing__(self, share: tuple[str, int]) -> Json:
        if len(self) >= _MOST_TARGETS:
            self.clear()
        return self.setdefault(share, {"name": share[0], "replicas": share[1]})


_target = _Targets().__getitem__


def assignment_patch(
    binding: ResourceBinding,
    result: ScheduleResult,
    evictions: tuple[EvictionTask, ...],
    unreported: Unreported,
) -> Patch | None:
    """Return the patch to the binding's spec and annotations, or None if nothing would change."""
    clusters, applied, placement = result.clusters, binding.applied, binding.placement
    assert placement
    annotations: Json = {}
    spec: Json = {}
    sizes, recorded_sizes = _component_sizes(binding), binding.recorded_components
    # An older Karmada drops the sizes, so their absence is no reason to write.
    is_resized = recorded_sizes and recorded_sizes != sizes
    if not is_resized and (clusters is binding.clusters or clusters == binding.clusters):
        clusters = binding.clusters  # This keeps the stored order.
    elif binding.components:
        spec["clusters"] = as_json([TargetCluster(name, 0, sizes) for name in clusters]) or None
        recorded_sizes = sizes if clusters else ()
    elif binding.has_replicas:
        spec["clusters"] = list(map(_target, clusters.items())) or None
    else:
        spec["clusters"] = [{"name": name} for name in clusters] or None
    if evictions != binding.evictions:
        spec["gracefulEvictionTasks"] = as_json(evictions)
    is_applied = result.is_partial or result.reason in (SUCCESS, NO_CLUSTER_FIT)
    if is_applied and (applied is None or placement.differs_from(applied, result.group)):
        annotations[bindings.APPLIED_PLACEMENT], applied = placement.text, placement
    pending = str(binding.replicas - sum(clusters.values())) if result.is_partial else None
    if pending != binding.pending:
        annotations[bindings.PENDING_REPLICAS] = pending
    recorded = binding.unreported
    if unreported is not recorded and (unreported.replicas or recorded.replicas):
        annotations[bindings.UNREPORTED] = unreported.text()
    patch: Json = {"metadata": {"annotations": annotations}} if annotations else {}
    if spec:
        patch["spec"] = spec
    if not patch:
        return None
    patched = replace(
        binding,
        clusters=clusters,
        recorded_components=recorded_sizes,
        evictions=evictions,
        applied=applied,
        pending=pending,
        unreported=unreported,
    )
    return Patch(binding, patch, result=patched)


def _component_sizes(binding: ResourceBinding) -> tuple[TargetComponent, ...]:
    """Return what `spec.clusters` records of a workload's components, which is nothing of one."""
    if len(binding.components) < 2:
        return ()
    return tuple(TargetComponent(part.name, part.replicas) for part in binding.components)


def status_patch(
    binding: ResourceBinding, result: ScheduleResult, now: float, *, is_new: bool
) -> Patch | None:
    """Return the patch to the binding's status, or None if nothing would change.

    `is_new` says that the result has just changed the assignment.
    """
    status, before = binding.status, binding.scheduled
    succeeded = result.reason == SUCCESS
    state, time = str(succeeded), format_time(now)
    conditions, last = status.conditions, status.last_scheduled_time
    generation = binding.generation if succeeded else status.scheduler_observed_generation
    patch: Json = {}
    said = before and (before.status, before.reason, before.message)
    says = state, result.reason, result.message
    if said != says:
        since = before.last_transition_time if before and before.status == state else None
        condition = bindings.BindingCondition(bindings.SCHEDULED, *says, since or time)
        conditions = (condition, *(other for other in conditions if other is not before))
        patch["conditions"] = as_json(conditions)
    if result.group != status.scheduler_observing_affinity_name:
        patch["schedulerObservingAffinityName"] = result.group or None
    if succeeded and (patch or is_new or not last or binding.is_fresh):
        # A `rescheduleTriggeredAt` that is ahead of this clock must not reschedule it repeatedly.
        last = format_time(max(now, math.ceil(binding.triggered)))
    if last != status.last_scheduled_time:
        patch["lastScheduledTime"] = last
    if generation != status.scheduler_observed_generation:
        patch["schedulerObservedGeneration"] = generation or None
    if not patch:
        return None
    status = replace(
        status,
        conditions=conditions,
        scheduler_observing_affinity_name=result.group,
        scheduler_observed_generation=generation,
        last_scheduled_time=last,
    )
    return Patch(binding, {"status": patch}, status=True, result=replace(binding, status=status))
