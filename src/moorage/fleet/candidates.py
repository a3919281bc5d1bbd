"""Rank the clusters that a binding may use, and select among them within its spread constraints."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.policies import AffinityGroup, Placement, SpreadBounds, Strategy
from moorage.fleet.estimator import AvailableReplicas
from moorage.fleet.filters import ClusterFilters
from moorage.ledger.arrays import Amounts, Mask, Rows

NO_CLUSTER_FIT = "NoClusterFit"
SCHEDULER_ERROR = "SchedulerError"
QUOTA_EXCEEDED = "QuotaExceeded"
UNSCHEDULABLE = "Unschedulable"
_MOST_STEPS = 200_000


class ScheduleError(Exception):
    """A binding cannot be scheduled. The reason and message go into its Scheduled condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass
class CandidateClusters:
    """Each array has one cell for each row of the cluster table. `mask` marks the candidates."""

    binding: ResourceBinding
    placement: Placement
    group: AffinityGroup
    filters: ClusterFilters
    mask: Mask
    held: Amounts  # The replicas that the binding already has on each cluster.
    available: AvailableReplicas
    now: float
    _room: Amounts | None = None

    @property
    def room(self) -> Amounts:
        """How many more replicas fit. It is measured on first use, since that can be slow."""
        if self._room is None:
            self._room = self.available.measure(self.binding, self.mask)
            if overdue := self.filters.overdue(self.placement, self.now):
                # A cluster gets no more while the binding waits to be evicted from it.
                self._room = self._room * ~self.filters.table.among(overdue)
        return self._room

    @property
    def tiers(self) -> Amounts:
        return self.filters.tiers(self.group)

    @cached_property
    def capacity(self) -> Amounts:
        return self.room + self.held

    @cached_property
    def locality(self) -> Amounts:
        """Karmada's locality score: 100 for a cluster that the binding already uses."""
        return self.filters.table.among(self.binding.clusters) * np.int64(100)

    @cached_property
    def ranked(self) -> Rows:
        """The candidates' rows, best first: by tier, then locality, then capacity, then name."""
        order = np.lexsort((-self.capacity, -self.locality, self.tiers))
        return order[self.mask[order]]


def static_weights(candidates: CandidateClusters, selected: Mask) -> Amounts:
    """Return the policy's weight of each selected cluster. If none has one, all weigh 1."""
    filters, weights = candidates.filters, np.zeros_like(candidates.held)
    for affinity, weight in candidates.placement.weights:
        weights = np.maximum(weights, (filters.matching(affinity) & selected) * np.int64(weight))
    return weights if weights.any() else selected.astype(np.int64)


def select(candidates: CandidateClusters) -> Mask:
    placement = candidates.placement
    if not placement.spread or placement.strategy is Strategy.STATIC:
        return candidates.mask
    if "cluster" not in placement.spread:
        raise _error("just support cluster and region spread constraint")
    rows = _by_region(candidates) if "region" in placement.spread else _by_cluster(candidates)
    selected = np.zeros_like(candidates.mask)
    selected[rows] = True
    return selected


def _error(why: str) -> ScheduleError:
    return ScheduleError(SCHEDULER_ERROR, f"failed to select clusters: {why}")


def _by_cluster(candidates: CandidateClusters) -> list[int]:
    """Take the best clusters, and swap the worst of them for larger ones until the replicas fit."""
    least, most = candidates.placement.spread["cluster"]
    ranked: list[int] = candidates.ranked.tolist()
    if len(ranked) < least:
        raise _error("the number of feasible clusters is less than spreadConstraint.MinGroups")
    chosen, rest = ranked[:most], ranked[most:]
    if candidates.placement.strategy is Strategy.DUPLICATED:
        return chosen
    capacity = candidates.capacity.tolist()
    short = candidates.binding.replicas - sum(capacity[row] for row in chosen)
    for position in reversed(range(len(chosen))):
        if short <= 0 or not rest:
            break
        best = max(range(len(rest)), key=lambda index: capacity[rest[index]])
        if (gain := capacity[rest[best]] - capacity[chosen[position]]) > 0:
            chosen[position], rest[best] = rest[best], chosen[position]
            short -= gain
    if short > 0:
        raise _error(f"no enough resource when selecting {len(chosen)} clusters")
    return chosen


def _by_region(candidates: CandidateClusters) -> list[int]:
    """Take the best cluster of each chosen region, and then the best of their other clusters."""
    spread, region_of = candidates.placement.spread, candidates.filters.table.regions
    ranked: list[int] = candidates.ranked.tolist()
    rows_in: dict[str, list[int]] = {}
    for row in ranked:
        rows_in.setdefault(region_of[row], []).append(row)
    if len(rows_in) < spread["region"].least:
        raise _error("the number of feasible region is less than spreadConstraint.MinGroups")
    regions = [_Region(name, len(rows), _score(candidates, rows)) for name, rows in rows_in.items()]
    chosen = _choose_regions(regions, spread["region"], spread["cluster"].least)
    if not chosen:
        raise _error("the number of clusters is less than the cluster spreadConstraint.MinGroups")
    firsts = [rows_in[name][0] for name in chosen]
    others = [row for row in ranked if region_of[row] in chosen and row not in firsts]
    return firsts + others[: max(0, spread["cluster"].most - len(firsts))]


def _score(candidates: CandidateClusters, rows: list[int]) -> int:
    """Score a region as Karmada does: first by the replicas that it holds, then by locality."""
    wanted, spread = candidates.binding.replicas, candidates.placement.spread
    capacity, locality = candidates.capacity[rows], candidates.locality[rows]
    if candidates.placement.strategy is Strategy.DUPLICATED:
        holding = locality[capacity >= wanted]
        return 1000 * len(holding) + int(holding.sum()) // max(len(holding), 1)
    target = -(-wanted // spread["region"].least)
    enough = int(capacity.cumsum().searchsorted(target)) + 1
    taken = min(max(enough, spread["region"].least, spread["cluster"].least), len(rows))
    return 1000 * min(target, int(capacity.sum())) + int(locality[:taken].sum()) // taken


class _Region(NamedTuple):
    name: str
    clusters: int
    score: int


def _choose_regions(regions: list[_Region], bounds: SpreadBounds, least_clusters: int) -> list[str]:
    """Return the names of the best set of regions, or none if no set meets the bounds."""
    ordered = sorted(regions, key=lambda region: (region.clusters, -region.score, region.name))
    sets = _sufficient_sets(ordered, bounds, least_clusters)
    sets.sort(key=_rank)
    best: list[str] = []
    for subset in sets:
        by_score = sorted(subset, key=lambda region: (-region.score, region.name))
        names = [region.name for region in by_score]
        if not best or names == best[: len(names)]:
            best = names
    return best


def _rank(regions: tuple[_Region, ...]) -> tuple[int, int]:
    return -sum(region.score for region in regions), -sum(region.clusters for region in regions)


def _sufficient_sets(
    regions: list[_Region], bounds: SpreadBounds, least_clusters: int
) -> list[tuple[_Region, ...]]:
    """Search depth first for the sets that meet the bounds, and extend none that already does."""
    found: list[tuple[_Region, ...]] = []
    stack: list[tuple[tuple[_Region, ...], int, int]] = [((), 0, 0)]
    for _ in range(_MOST_STEPS):
        if not stack:
            return found
        subset, clusters, start = stack.pop()
        if len(subset) >= bounds.least and clusters >= least_clusters:
            found.append(subset)
        elif len(subset) < bounds.most:
            stop = len(regions) - max(0, bounds.least - len(subset) - 1)
            for index in reversed(range(start, stop)):
                region = regions[index]
                stack.append(((*subset, region), clusters + region.clusters, index + 1))
    problem = f"{len(regions)} regions combine in over {_MOST_STEPS} ways"
    raise _error(f"{problem}; lower minGroups, or narrow the affinity")
