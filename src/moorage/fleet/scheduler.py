"""Schedule one binding: try its affinity groups in turn, and divide its replicas among clusters."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from moorage.api.karmada.bindings import Assignment, ResourceBinding
from moorage.api.karmada.policies import Placement, SpreadBounds, Strategy
from moorage.fleet.candidates import NO_CLUSTER_FIT, CandidateClusters, ScheduleError, select
from moorage.fleet.estimator import AvailableReplicas
from moorage.fleet.filters import ClusterFilters
from moorage.ledger.arrays import Amounts, Mask, Points, Rows, as_rows

SUCCESS = "Success"
PARTIAL = "PartiallyScheduled"
UNSCHEDULABLE = "Unschedulable"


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
    weights = np.zeros_like(held)
    for affinity, weight in candidates.placement.weights:
        weights = np.maximum(weights, (filters.matching(affinity) & selected) * np.int64(weight))
    if not weights.any():
        weights = selected.astype(np.int64)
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


def add_what_fits(candidates: CandidateClusters) -> Amounts | None:
    """Add the replicas that fit and move none. Return None if a spread constraint forbids it."""
    spread, held = candidates.placement.spread, candidates.held
    room = candidates.room * candidates.mask
    if spread:
        growing = _within_bounds(candidates)
        if growing is None:
            return None
        room *= growing
    missing = max(0, candidates.binding.replicas - int(held.sum()))
    result = held + (room if room.sum() <= missing else _share(candidates, missing, room))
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


def webster(count: int, weights: Amounts, prefers_last: Callable[[], bool]) -> Amounts:
    """Hand out `count` one at a time, each to the highest `weight / (2 * received + 1)`.

    This is Webster's method. A tie goes to whoever has fewer, then to the array's first or last.
    """
    if not count:
        return np.zeros(len(weights), dtype=np.int64)
    # Rounding changes each share by at most a half. So a share lies between the rounded shares of
    # a slightly smaller and a slightly larger count, and only the turns in between are ranked.
    slack = np.count_nonzero(weights) / 2 + 1
    votes = weights.astype(np.float64)
    total, most = float(np.add.reduce(votes)), float(votes[votes.argmax()])
    if count <= 2 * slack:
        return _rank_turns(count, votes, _turns(int(most * (count + slack) / total)), prefers_last)
    sure = (votes * ((count - slack) / total) + 0.5).astype(np.int64)
    turns = _turns(int(most * 2 * slack / total) + 1) - sure
    return sure + _rank_turns(count - int(sure.sum()), votes, turns, prefers_last)


@lru_cache(maxsize=256)
def _turns(last: int) -> Points:
    """Return the divisors as a column. They are negative, so that the best claim sorts first."""
    return -0.5 - np.arange(last + 1.0)[:, np.newaxis]


def _rank_turns(
    count: int, votes: Points, turns: Points, prefers_last: Callable[[], bool]
) -> Amounts:
    """Give `count` replicas to the highest quotients of votes and divisors, and count by taker."""
    claims = votes / turns
    ranked = claims.flatten()
    ranked.partition(count - 1)
    won = claims <= ranked[count - 1]
    if excess := np.count_nonzero(won) - count:
        turn, taker = (claims == ranked[count - 1]).nonzero()
        divisors = np.broadcast_to(turns, claims.shape)[turn, taker]
        losers = np.lexsort((taker if prefers_last() else -taker, divisors))[:excess]
        won[turn[losers], taker[losers]] = False
    shares: Amounts = np.add.reduce(won, 0, np.int64)
    return shares


def has_odd_hash(uid: str) -> bool:
    """Say whether the 32-bit FNV-1a hash is odd, which is how Karmada breaks ties."""
    # Its offset and its prime are odd, so each odd byte flips the lowest bit.
    return bool(uid) and sum(uid.encode()) % 2 == 0
