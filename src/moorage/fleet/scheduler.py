"""Schedule one binding: filter, select and assign, for one affinity group after another."""

from typing import NamedTuple

import numpy as np

from moorage.api.karmada.bindings import Assignment, ResourceBinding
from moorage.api.karmada.policies import Placement
from moorage.fleet.assignment import add_what_fits, divide
from moorage.fleet.candidates import NO_CLUSTER_FIT, CandidateClusters, ScheduleError, select
from moorage.fleet.estimator import AvailableReplicas
from moorage.fleet.filters import ClusterFilters

SUCCESS = "Success"
PARTIAL = "PartiallyScheduled"


class ScheduleResult(NamedTuple):
    """A binding's new assignment and affinity group, and what its Scheduled condition says."""

    clusters: Assignment
    group: str
    reason: str = SUCCESS
    message: str = "Binding has been scheduled successfully."


def is_due(binding: ResourceBinding, placement: Placement) -> bool:
    """Say whether the binding must be scheduled again.

    A divided workload that has all its replicas is not moved by new room, clusters or labels.
    """
    applied, group = binding.applied, binding.status.scheduler_observing_affinity_name
    return (
        applied is None
        or binding.is_duplicated
        or not binding.is_scheduled
        or sum(binding.clusters.values()) != binding.replicas
        or placement.differs_from(applied, group)
        or binding.is_fresh
    )


def group_in_use(binding: ResourceBinding, filters: ClusterFilters) -> str:
    """Return the name of the affinity group that the binding's clusters belong to.

    The status names the group, but it is written after the assignment, and that write may be lost.
    Then the group is worked out from the clusters.
    """
    status, placement = binding.status, binding.placement
    observed = status.scheduler_observing_affinity_name
    is_current = status.scheduler_observed_generation == binding.generation
    if is_current or placement is None or binding.applied is not placement or not binding.clusters:
        return observed
    held, start = filters.table.among(binding.clusters), placement.group_index(observed)
    groups = placement.groups[start:] + placement.groups[:start]
    covering = (group.name for group in groups if (filters.tiers(group)[held] >= 0).all())
    return next(covering, observed)


def schedule(
    binding: ResourceBinding,
    filters: ClusterFilters,
    available: AvailableReplicas,
    now: float,
    *,
    incremental: bool,
) -> ScheduleResult:
    placement, observed = binding.placement, group_in_use(binding, filters)
    assert placement
    groups = placement.groups
    start = placement.group_index(observed) if observed and not binding.is_fresh else 0
    if start and not any(
        filters.candidates(binding, placement, later, now).any() for later in groups[start:]
    ):
        start = 0
    refused: list[CandidateClusters] = []
    errors: list[ScheduleError] = []
    for group in groups[start:]:
        try:
            mask = filters.candidates(binding, placement, group, now)
            if not np.count_nonzero(mask):
                raise ScheduleError(NO_CLUSTER_FIT, filters.explain(binding, placement, group, now))
            held = filters.table.column(binding.clusters)
            found = CandidateClusters(binding, placement, group, filters, mask, held, available)
            refused.append(found)
            return ScheduleResult(_assign(found), group.name)
        except ScheduleError as error:
            errors.append(error.with_traceback(None))
    reason, message = errors[0].reason, str(errors[0])
    kept = {} if reason == NO_CLUSTER_FIT else binding.clusters
    refusal = ScheduleResult(kept, observed, reason, message)
    if incremental and placement.checks_room and binding.replicas and refused:
        return _deliver_part(refused, refusal)
    return refusal


def _assign(candidates: CandidateClusters) -> Assignment:
    table, selected = candidates.filters.table, select(candidates)
    if candidates.binding.has_replicas:
        return table.assignment(divide(candidates, selected))
    return dict.fromkeys(table.names(np.flatnonzero(selected)), 0)


def _deliver_part(refused: list[CandidateClusters], refusal: ScheduleResult) -> ScheduleResult:
    """Add the replicas that fit to the affinity group in use, or else to the first with room."""
    in_use = [tried for tried in refused if tried.held[tried.mask].any()]
    attempts = ((tried, add_what_fits(tried)) for tried in in_use[:1] or refused)
    parts = [(tried, part) for tried, part in attempts if part is not None]
    if not parts:
        return refusal
    candidates, part = next((pair for pair in parts if (pair[1] > pair[0].held).any()), parts[0])
    wanted, assigned = candidates.binding.replicas, int(part.sum())
    clusters = candidates.filters.table.assignment(part)
    group = candidates.group.name if part[candidates.mask].any() else refusal.group
    if assigned >= wanted:  # Some are on clusters that it may no longer use, and cannot leave.
        return refusal._replace(clusters=clusters, group=group)
    message = f"{assigned} of {wanted} replicas are scheduled; the rest follow as room appears."
    return ScheduleResult(clusters, group, PARTIAL, message)
