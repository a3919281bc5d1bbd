"""What selection and division know of the clusters that a binding may use."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from moorage.api.karmada.bindings import Binding
from moorage.api.karmada.placements import AffinityGroup, Placement
from moorage.fleet.estimator import AvailableReplicas
from moorage.fleet.filters import ClusterFilters
from moorage.fleet.webster import has_odd_hash, webster
from moorage.ledger.arrays import Amounts, Mask, Rows

NO_CLUSTER_FIT = "NoClusterFit"
SCHEDULER_ERROR = "SchedulerError"
UNSCHEDULABLE = "Unschedulable"


class ScheduleError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass
class CandidateClusters:
    """Every column has a cell for each row of the roster."""

    binding: Binding
    placement: Placement
    group: AffinityGroup
    filters: ClusterFilters
    mask: Mask
    held: Amounts
    available: AvailableReplicas
    _room: Amounts | None = None

    @property
    def room(self) -> Amounts:
        """Exact room is dear, and many a division never asks."""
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
        return self.filters.table.among(self.binding.clusters) * np.int64(100)

    @cached_property
    def ranked(self) -> Rows:
        """By tier, then locality, then capacity, then name."""
        order = np.lexsort((-self.capacity, -self.locality, self.tiers))
        return order[self.mask[order]]

    def share(self, count: int, weights: Amounts) -> Amounts:
        return webster(count, weights, lambda: has_odd_hash(self.binding.resource.uid))
