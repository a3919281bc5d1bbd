"""Schedule one binding: try its affinity groups in turn, and divide its replicas among clusters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.karmada.bindings import Assignment, ResourceBinding
from moorage.api.karmada.policies import Placement, SpreadBounds, Strategy
from moorage.fleet.candidates import (
    NO_CLUSTER_FIT,
    UNSCHEDULABLE,
    CandidateClusters,
    ScheduleError,
    select,
    static_weights,
)
from moorage.fleet.denials import Denial
from moorage.fleet.estimator import AvailableReplicas
from moorage.fleet.filters import ClusterFilters
from moorage.fleet.gangs import assign_whole
from moorage.fleet.webster import has_odd_hash, webster
from moorage.ledger.arrays import Amounts, Mask, Rows, as_rows

SUCCESS = "Success"
PARTIAL = "PartiallyScheduled"


class ScheduleResult(NamedTuple):
    """A binding's new assignment and affinity group, and what its Scheduled condition says."""

    clusters: Assignment
    group: str
    reason: str = SUCCESS
    message: str = "Binding has been scheduled successfully."
    is_partial: bool = False  # The replicas that it lacks follow as soon as they can.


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
    gang_mates: Sequence[ResourceBinding] | None = None,
) -> ScheduleResult:
    """Assign a binding. Only a gang has `gang_mates`, which are its other bindings, if any."""
    observed = group_in_use(binding, filters)
    refused: list[CandidateClusters] = []
    errors: list[ScheduleError] = []
    for found in _by_group(binding, filters, available, now):
        try:
            if not np.count_nonzero(found.mask):
                why = filters.explain(binding, found.placement, found.group, now)
                raise ScheduleError(NO_CLUSTER_FIT, why)
            refused.append(found)
            return ScheduleResult(_assign(found, gang_mates), found.group.name)
        except ScheduleError as error:
            errors.append(error.with_traceback(None))
    reason, message = errors[0].reason, str(errors[0])
    kept = {} if reason == NO_CLUSTER_FIT else binding.clusters
    refusal = ScheduleResult(kept, observed, reason, message)
    return _deliver_part(refused, refusal, binding.replicas) if incremental else refusal


def schedule_within_quota(
    binding: ResourceBinding,
    filters: ClusterFilters,
    available: AvailableReplicas,
    now: float,
    denial: Denial,
    most: int,
) -> ScheduleResult:
    """Add the replicas that fit, up to `most` in all, to a binding that a quota has refused."""
    group = group_in_use(binding, filters)
    refusal = ScheduleResult(binding.clusters, group, denial.reason, denial.message)
    groups = [found for found in _by_group(binding, filters, available, now) if found.mask.any()]
    part = _deliver_part(groups, refusal, min(most, binding.replicas))
    if not part.is_partial:
        return refusal
    message = f"{part.message.replace('room appears', 'the quota allows')} {denial.message}"
    return part._replace(reason=denial.reason, message=message)


def _by_group(
    binding: ResourceBinding, filters: ClusterFilters, available: AvailableReplicas, now: float
) -> Iterator[CandidateClusters]:
    """Yield the candidates of each affinity group that the binding may use, in their order."""
    placement, observed = binding.placement, group_in_use(binding, filters)
    assert placement
    groups = placement.groups
    start = placement.group_index(observed) if observed and not binding.is_fresh else 0
    if start and not any(
        filters.candidates(binding, placement, later, now).any() for later in groups[start:]
    ):
        start = 0
    held = filters.table.column(binding.clusters)
    for group in groups[start:]:
        mask = filters.candidates(binding, placement, group, now)
        yield CandidateClusters(binding, placement, group, filters, mask, held, available, now)


def _assign(
    candidates: CandidateClusters, gang_mates: Sequence[ResourceBinding] | None
) -> Assignment:
    table = candidates.filters.table
    if gang_mates is not None:
        return table.assignment(assign_whole(candidates, gang_mates))
    selected = select(candidates)
    if candidates.binding.has_replicas:
        return table.assignment(divide(candidates, selected))
    return dict.fromkeys(table.names(np.flatnonzero(selected)), 0)


def _deliver_part(
    refused: list[CandidateClusters], refusal: ScheduleResult, most: int
) -> ScheduleResult:
    """Add the replicas that fit to the affinity group in use, or else to the first with room."""
    if not (refused and refused[0].placement.checks_room and refused[0].binding.replicas):
        return refusal
    in_use = [tried for tried in refused if tried.held[tried.mask].any()]
    attempts = ((tried, add_what_fits(tried, most)) for tried in in_use[:1] or refused)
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
    return ScheduleResult(clusters, group, PARTIAL, message, is_partial=True)


def divide(candidates: CandidateClusters, selected: Mask) -> Amounts:
    """Return each cluster's replicas by the placement's strategy, or raise `ScheduleError`."""
    wanted = candidates.binding.replicas
    if candidates.placement.strategy is Strategy.DUPLICATED:
        ready = candidates.filters.table.ready
        return np.where(ready, wanted, np.minimum(candidates.held, wanted)) * selected
    if candidates.placement.strategy is Strategy.STATIC:
        return _by_static_weights(candidates, selected)
    if len(candidates.group.tiers) == 1:
        return _by_room(candidates, selected, wanted)
    shares = np.zeros_like(candidates.held)
    for tier in range(len(candidates.group.tiers)):
        within = selected & (candidates.tiers == tier)
        count = min(wanted, int(candidates.capacity[within].sum()))
        shares += _by_room(candidates, within, count)
        wanted -= count
    if wanted:
        raise _unschedulable("Clusters available replicas are not enough to schedule.")
    return shares


def _share(candidates: CandidateClusters, count: int, weights: Amounts) -> Amounts:
    return webster(count, weights, lambda: has_odd_hash(candidates.binding.resource.uid))


def _unschedulable(why: str) -> ScheduleError:
    return ScheduleError(UNSCHEDULABLE, f"failed to assign replicas: {why}")


def _by_static_weights(candidates: CandidateClusters, selected: Mask) -> Amounts:
    filters, held = candidates.filters, candidates.held
    weights = static_weights(candidates, selected)
    wanted, frozen = candidates.binding.replicas, np.zeros_like(held)
    # A cluster that is not Ready gets no more than it has, and the others share the rest.
    while weights.any():
        shares = _share(candidates, wanted, weights)
        over = (shares > held) & ~filters.table.ready
        if not over.any():
            return shares + frozen
        frozen[over], weights[over] = held[over], 0
        wanted -= int(held[over].sum())
    raise _unschedulable("no cluster with a weight is ready.")


def _by_room(candidates: CandidateClusters, selected: Mask, wanted: int) -> Amounts:
    if not (candidates.binding.clusters or candidates.binding.is_fresh):
        return _distribute(candidates, wanted, candidates.room * selected, "scale up")
    kept = candidates.held * selected
    have = int(kept.sum())
    if candidates.binding.is_fresh:
        return _distribute(candidates, wanted, candidates.capacity * selected, "do fresh scale")
    if have < wanted:
        return kept + _distribute(candidates, wanted - have, candidates.room * selected, "scale up")
    return _distribute(candidates, wanted, kept, "scale down") if have > wanted else kept


def _distribute(candidates: CandidateClusters, count: int, weights: Amounts, step: str) -> Amounts:
    """Share `count` by weight. `step` is Karmada's name for the change, which its errors use."""
    total = sum(weights.tolist())
    if total < count:
        why = f"Clusters available replicas {total} are not enough to schedule."
        raise _unschedulable(f"failed to {step}: {why}")
    if candidates.placement.strategy is Strategy.AGGREGATED:
        rows = _aggregation_order(candidates, weights, step)
        fewest = rows[: weights[rows].cumsum().searchsorted(count) + 1]
        weights, all_weights = np.zeros_like(weights), weights
        weights[fewest] = all_weights[fewest]
    return _share(candidates, count, weights)


def _aggregation_order(candidates: CandidateClusters, weights: Amounts, step: str) -> Rows:
    row_of = candidates.filters.table.row_of
    if step == "scale down":
        rows = as_rows([row_of[name] for name in candidates.binding.clusters if name in row_of])
    else:
        rows = candidates.ranked
    is_new = candidates.held[rows] == 0 if step == "scale up" else np.zeros(len(rows))
    return rows[np.lexsort((-weights[rows], is_new))]


def add_what_fits(candidates: CandidateClusters, most: int) -> Amounts | None:
    """Add replicas that fit, up to `most` in all. Return None if a spread constraint forbids it."""
    spread, held = candidates.placement.spread, candidates.held
    room = candidates.room * candidates.mask
    if spread:
        growing = _within_bounds(candidates)
        if growing is None:
            return None
        room *= growing
    result = held.copy()
    for tier in range(len(candidates.group.tiers)):
        within, missing = room * (candidates.tiers == tier), max(0, most - int(result.sum()))
        is_short = within.sum() <= missing
        result += within if is_short else _distribute(candidates, missing, within, "scale up")
    (rows,) = result.nonzero()
    regions = {candidates.filters.table.regions[row] for row in rows}
    for field, count in (("cluster", len(rows)), ("region", len(regions))):
        least, most = spread.get(field, SpreadBounds())
        if not least <= max(count, 1) <= most:
            return None
    return result


def _within_bounds(candidates: CandidateClusters) -> Mask | None:
    """Return the clusters in use, and as many of the best others as `maxGroups` allows."""
    spread, region_of = candidates.placement.spread, candidates.filters.table.regions
    if "cluster" not in spread:
        return None
    try:
        # Selection by cluster is skipped, since it fails unless all the replicas fit.
        allowed = select(candidates) if "region" in spread else candidates.mask
    except ScheduleError:
        return None
    used = candidates.held > 0
    regions = {region_of[row] for row in np.flatnonzero(used)}
    clusters_left = spread["cluster"].most - int(used.sum())
    most_regions = spread.get("region", SpreadBounds()).most
    for row in candidates.ranked.tolist():
        is_new = allowed[row] and not used[row] and candidates.room[row] > 0
        is_in_bounds = region_of[row] in regions or len(regions) < most_regions
        if clusters_left > 0 and is_new and is_in_bounds:
            used[row] = True
            regions.add(region_of[row])
            clusters_left -= 1
    return used
