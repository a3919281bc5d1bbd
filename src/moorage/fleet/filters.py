"""Hold the member clusters as a table, and filter it as Karmada's filter plugins do."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from moorage.api.karmada.bindings import Assignment, ResourceBinding
from moorage.api.karmada.clusters import ClusterTaint, MemberCluster
from moorage.api.karmada.policies import AffinityGroup, ClusterMatcher, ClusterToleration, Placement
from moorage.api.reasons import FilterReason, FilterRule
from moorage.api.wording import format_taint
from moorage.fleet.failover import tolerated_until
from moorage.fleet.workload_affinity import WorkloadGroups
from moorage.ledger.arrays import Amounts, Mask, Rows

Refusal = tuple[FilterReason, Mask]  # A reason, and the clusters that it refuses.
Tolerations = tuple[ClusterToleration, ...]

_NO_API = FilterReason(FilterRule.CLUSTER_API)
_NO_MATCH = FilterReason(FilterRule.CLUSTER_AFFINITY)
_EVICTING = FilterReason(FilterRule.CLUSTER_EVICTION)
_PROPERTIES = {"provider": "provider", "region": "region", "zone": "zones"}


class ClusterTable:
    """Gives each cluster a row, by name. It is valid until one joins, leaves or changes profile."""

    def __init__(self, clusters: Iterable[MemberCluster]) -> None:
        self.clusters = sorted(clusters, key=lambda cluster: cluster.name)
        self.row_of = {cluster.name: row for row, cluster in enumerate(self.clusters)}
        self._names = np.array(list(self.row_of), dtype=np.object_)
        self.ready = self.mask(cluster.profile.is_ready for cluster in self.clusters)
        staying = (cluster.name for cluster in self.clusters if not cluster.profile.terminating)
        self.staying = frozenset(staying)  # The clusters that are not being deleted.
        self._last: tuple[Assignment, Amounts] | None = None
        self.regions = ["".join(cluster.profile.fields["region"]) for cluster in self.clusters]

    def __len__(self) -> int:
        return len(self.clusters)

    def mask(self, values: Iterable[bool]) -> Mask:
        return np.fromiter(values, dtype=np.bool_, count=len(self))

    def among(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self), dtype=np.bool_)
        mask[[self.row_of[name] for name in names if name in self.row_of]] = True
        return mask

    def column(self, assignment: Assignment) -> Amounts:
        """Return an assignment's replicas by row, leaving out unknown clusters."""
        if self._last and self._last[0] is assignment:
            return self._last[1]
        column = np.zeros(len(self.clusters), dtype=np.int64)
        cells, row_of = column.data, self.row_of
        for name, count in assignment.items():
            if name in row_of:
                cells[row_of[name]] = count
        return column

    def names(self, rows: Rows) -> list[str]:
        names: list[str] = self._names[rows].tolist()
        return names

    def assignment(self, column: Amounts) -> dict[str, int]:
        (rows,) = column.nonzero()
        assignment = dict(zip(self.names(rows), column[rows].tolist(), strict=True))
        self._last = assignment, column  # `column` is about to be asked for it.
        return assignment


class ClusterFilters:
    """Filters one table of clusters, and caches every answer that depends on the table alone."""

    def __init__(self, table: ClusterTable, groups: WorkloadGroups) -> None:
        self.table, self._groups = table, groups
        cached = lru_cache(maxsize=4096)
        self.matching = cached(self._matching)
        self.tiers = cached(self._tiers)
        self.deadlines = cached(self._deadlines)
        self._spread_checks = cached(self._check_spread)
        self._entry_checks = cached(self._check_entry)
        self._open_to = cached(self._open)
        self._staying = table.among(table.staying)

    def candidates(
        self, binding: ResourceBinding, placement: Placement, group: AffinityGroup, now: float
    ) -> Mask:
        resource = binding.resource
        # Only a deadline makes the answer depend on the time.
        moment = now if self.deadlines(placement.tolerations) else 0
        suited, open_ = self._open_to(placement, group, resource.api_version, resource.kind, moment)
        if binding.clusters:
            open_ = open_ | (suited & self.table.among(binding.clusters))
        for _, barred in self._group_checks(binding):
            open_ = open_ & ~barred
        return open_ & ~self._evicting(binding) if binding.evictions else open_

    def overdue(self, placement: Placement, now: float) -> list[str]:
        """Return the clusters whose NoExecute taints the placement no longer tolerates."""
        deadlines = self.deadlines(placement.tolerations)
        return [name for name, deadline in deadlines.items() if deadline <= now]

    def explain(
        self, binding: ResourceBinding, placement: Placement, group: AffinityGroup, now: float
    ) -> str:
        """Return Karmada's message for a binding that has no candidate cluster."""
        reasons: Counter[FilterReason] = Counter()
        for reason, refused in self.refusals(binding, placement, group, now):
            reasons[reason] += int(refused.sum())
        counted = sorted(f"{count} cluster(s) {why}" for why, count in reasons.items() if count)
        because = ", ".join(counted) or "no cluster exists"
        return f"0/{len(self.table)} clusters are available: {because}."

    def refusals(
        self, binding: ResourceBinding, placement: Placement, group: AffinityGroup, now: float
    ) -> Iterator[Refusal]:
        """Yield each reason with the clusters that it refuses, and that no earlier reason did."""
        resource, held = binding.resource, self.table.among(binding.clusters)
        entry = self._entry_checks(placement.tolerations, resource.api_version, resource.kind, now)
        checks = [
            (_NO_MATCH, self.tiers(group) < 0),
            *((reason, refused & ~held) for reason, refused in entry),
            *self._spread_checks(placement),
            (_EVICTING, self._evicting(binding)),
            *self._group_checks(binding),
        ]
        left = self._staying
        for reason, refused in checks:
            yield reason, left & refused
            left = left & ~refused

    def _evicting(self, binding: ResourceBinding) -> Mask:
        return self.table.among(task.from_cluster for task in binding.evictions)

    def _group_checks(self, binding: ResourceBinding) -> Iterator[Refusal]:
        for reason, names in self._groups.barred(binding, self.table.staying):
            yield reason, self.table.among(names)

    def _matching(self, affinity: ClusterMatcher) -> Mask:
        return self.table.mask(map(affinity.matches, self.table.clusters))

    def _tiers(self, group: AffinityGroup) -> Amounts:
        """Return the first of the group's tiers that matches each cluster, or -1 if none does."""
        tiers = np.full(len(self.table), -1, dtype=np.int64)
        for tier in reversed(range(len(group.tiers))):
            tiers[self.matching(group.tiers[tier])] = tier
        return tiers

    def _deadlines(self, tolerations: Tolerations) -> dict[str, float]:
        """Return when replicas must leave, for each cluster whose taints will evict them."""
        deadlines: dict[str, float] = {}
        for cluster in self.table.clusters:
            evicting = (taint for taint in cluster.profile.taints if taint.effect == "NoExecute")
            ends = (tolerated_until(taint, tolerations) for taint in evicting)
            if (until := min(ends, default=math.inf)) < math.inf:
                deadlines[cluster.name] = until
        return deadlines

    def _open(
        self, placement: Placement, group: AffinityGroup, api_version: str, kind: str, now: float
    ) -> tuple[Mask, Mask]:
        """Return the clusters that a binding may stay on, and those that it may also enter."""
        suited = self._staying & (self.tiers(group) >= 0)
        for _, refused in self._spread_checks(placement):
            suited &= ~refused
        open_ = suited.copy()
        for _, refused in self._entry_checks(placement.tolerations, api_version, kind, now):
            open_ &= ~refused
        return suited, open_

    def _check_spread(self, placement: Placement) -> list[Refusal]:
        refusals = []
        for field, word in _PROPERTIES.items():
            if field in placement.spread:
                lacks = (not cluster.profile.fields[field] for cluster in self.table.clusters)
                reason = FilterReason(FilterRule.CLUSTER_PROPERTY, word)
                refusals.append((reason, self.table.mask(lacks)))
        return refusals

    def _check_entry(
        self, tolerations: Tolerations, api_version: str, kind: str, now: float
    ) -> list[Refusal]:
        """Run the checks that apply only to clusters which the binding does not use yet."""
        table = self.table
        refused: dict[FilterReason, list[str]] = {}
        for cluster in table.clusters:
            profile = cluster.profile
            if not profile.serves(api_version, kind):
                reason = _NO_API
            elif taint := _untolerated(profile.taints, tolerations, now):
                reason = FilterReason(FilterRule.CLUSTER_TAINT, format_taint(taint))
            elif not profile.is_ready:
                reason = FilterReason(FilterRule.CLUSTER_NOT_READY)
            else:
                continue
            refused.setdefault(reason, []).append(cluster.name)
        return [(reason, table.among(names)) for reason, names in refused.items()]


def _untolerated(
    taints: tuple[ClusterTaint, ...], tolerations: Tolerations, now: float
) -> ClusterTaint | None:
    hard = (taint for taint in taints if taint.is_hard)
    return next((taint for taint in hard if tolerated_until(taint, tolerations) <= now), None)
