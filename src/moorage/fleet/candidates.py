"""The clusters that a binding may use, with what spreading and assignment need to know."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.placements import AffinityGroup, Placement
from moorage.fleet.estimator import AvailableReplicas
from moorage.fleet.filters import ClusterFilters
from moorage.fleet.webster import has_odd_hash, webster
from moorage.ledger.arrays import Amounts, Mask, Rows

NO_CLUSTER_FIT = "NoClusterFit"
SCHEDULER_ERROR = "SchedulerError"
UNSCHEDULABLE = "Unschedulable"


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
    _room: Amounts | None = None

    @property
    def room(self) -> Amounts:
        """How many more replicas fit. It is measured on first use, since that can be slow."""
        if self._room is None:
            self._room = self.available.measure(self.binding, self.mask)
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

    def share(self, count: int, weights: Amounts) -> Amounts:
        return webster(count, weights, lambda: has_odd_hash(self.binding.resource.uid))
