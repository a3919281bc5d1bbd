"""Allocate reservations to their owners: a pod's node and reservation are chosen together."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np

from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.annotations import ReservationOptions
from moorage.api.koordinator.reservation import OwnerRule
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.reasons import FilterReason, FilterRule
from moorage.ledger.arrays import Mask, Rows, as_rows
from moorage.ledger.holds import Hold
from moorage.ledger.resources import NodeResources
from moorage.placement.framework import Diagnosis, IncomingPod
from moorage.placement.select import SHORTLIST, NodeSelection, NodeSelections, PodPlacement
from moorage.reservations.cache import ReservationCache
from moorage.reservations.owners import draws_on, fullness, is_capped, objection, overflows


class MatchedReservations:
    """The holds that some pods own and may use, in the order of Koordinator's order label."""

    def __init__(self, holds: Iterable[Hold], objections: Counter[FilterReason]) -> None:
        self.holds = sorted(holds, key=lambda hold: (order_of(hold), hold.reservation.name))
        self.all_indexes: Rows = np.arange(len(self.holds))  # Indexes into `holds`.
        self.objections = objections  # Why the pods may not use their other reservations.
        self.by_row: dict[int, list[Hold]] = {}
        for hold in self.holds:
            self.by_row.setdefault(hold.row, []).append(hold)
        self._capping: dict[str, Mask] = {}

    def promising(
        self, indexes: Rows, allowed: Mask, resources: NodeResources, requests: Resources
    ) -> Rows:
        """Drop, in bulk, the holds on nodes that are not allowed or have too little idle room."""
        rows = self._rows[indexes]
        is_preferred, has_room = self._ordered[indexes], allowed[rows]
        for name, amount in requests.items():
            idle = resources[name].reserved[rows]
            is_preferred |= idle > 0
            has_room &= (idle >= amount) | ~self._caps(name)[indexes]
        return indexes[is_preferred & has_room]

    @cached_property
    def _rows(self) -> Rows:
        return as_rows([hold.row for hold in self.holds])

    @cached_property
    def _ordered(self) -> Mask:
        return np.array([bool(hold.reservation.order) for hold in self.holds])

    def _caps(self, resource: str) -> Mask:
        if resource not in self._capping:
            capping = [is_capped(hold.reservation, resource) for hold in self.holds]
            self._capping[resource] = np.array(capping)
        return self._capping[resource]


def order_of(hold: Hold) -> float:
    return hold.reservation.order or math.inf


_NO_RESERVATION = FilterReason(FilterRule.NO_RESERVATION)
# In a cluster too large to score whole, this many reservations that fit are compared.
_ENOUGH_HOLDS = 16


class OwnerSelection(NodeSelection):
    """Selects a node for an owner, preferring the nodes on which it has a reservation."""

    def __init__(
        self, selections: NodeSelections, shape: Shape, matched: MatchedReservations
    ) -> None:
        incoming = IncomingPod(selections.ledger, shape, matched.holds)
        super().__init__(incoming, selections.strategy, selections.turns)
        self._matched = matched
        self._requests = shape.needs.requests
        self._affinity = shape.reservation_options.affinity
        # These holds had room when last tried. The others are skipped until room is freed.
        self._with_room = matched.all_indexes
        self._with_room_since = -1

    def choose(self) -> PodPlacement | None:
        if placement := self._best_of(self._preferred_holds()):
            return placement
        # A full reservation is not preferred, but an owner that lands on its node still joins it.
        if self._affinity is None and (placement := super().choose()):
            row = placement.row
            return self.placement_on(row) if row in self._matched.by_row else placement
        return self._best_of(list(filter(self._admits, self._matched.holds)))

    def choose_among(self, rows: Rows) -> PodPlacement | None:
        by_row = self._matched.by_row
        holds = [
            hold for row in rows.tolist() for hold in by_row.get(row, ()) if self._admits(hold)
        ]
        if placement := self._best_of(list(filter(self._is_preferred, holds))):
            return placement
        if self._affinity is None and (placement := super().choose_among(rows)):
            return self.placement_on(placement.row)
        return self._best_of(holds)

    def placement_on(self, row: int) -> PodPlacement | None:
        if holds := list(filter(self._admits, self._matched.by_row.get(row, ()))):
            return PodPlacement(row, min(holds, key=self._rank))
        return None if self._affinity else super().placement_on(row)

    def diagnose(self) -> Diagnosis:
        fit, matched = self.fit, self._matched
        if fit.blocker:
            return fit.diagnose()
        usable = [hold for hold in matched.holds if self._may_use(hold) and hold.row in fit.allowed]
        rows = as_rows(list(dict.fromkeys(hold.row for hold in usable)))
        if self._affinity is None:
            diagnosis = fit.diagnose()
        else:
            everywhere = self.ledger.nodes.rows
            elsewhere = everywhere[~np.isin(everywhere, rows)]
            diagnosis = fit.diagnose(given_room=True)
            others = fit.diagnose(elsewhere, given_room=True).reasons.total()
            diagnosis.reasons[_NO_RESERVATION] = len(elsewhere) - others
            diagnosis.preemptible = rows
        by_row: dict[int, set[FilterReason]] = {}
        for hold in usable:
            by_row.setdefault(hold.row, set()).update(self._shortages(hold))
        for row, reasons in by_row.items():
            if fit.admits_given_room(row):
                diagnosis.reasons.update(reasons)
        other_rows = diagnosis.preemptible[~np.isin(diagnosis.preemptible, rows)]
        diagnosis.preemptible = np.concatenate((rows, other_rows))
        objections = sorted((str(reason), count) for reason, count in matched.objections.items())
        diagnosis.remarks = [f"{count} Reservation(s) {words}" for words, count in objections]
        if total := len(matched.holds) + matched.objections.total():
            diagnosis.remarks.append(f"{total} Reservation(s) matched owner total")
        return diagnosis

    def _preferred_holds(self) -> list[Hold]:
        """Return the holds that the pod fits in and should prefer to an ordinary node."""
        if self._with_room_since != self.ledger.last_freed:
            self._with_room_since = self.ledger.last_freed
            self._with_room = self._matched.all_indexes
        if not len(self._with_room):
            return []
        if len(self._with_room) > _ENOUGH_HOLDS:
            self._with_room = self._matched.promising(
                self._with_room, self.fit.allowed.mask, self.ledger.resources, self._requests
            )
        enough = _ENOUGH_HOLDS if self.ledger.nodes.count > SHORTLIST else math.inf
        fitting: list[Hold] = []
        exhausted = []
        for position, index in enumerate(self._with_room.data):
            hold = self._matched.holds[index]
            if not (self._is_preferred(hold) and self._has_room(hold)):
                exhausted.append(position)
            elif self.fit.admits_given_room(hold.row):
                fitting.append(hold)
                if len(fitting) >= enough:
                    break
        if exhausted:
            self._with_room = np.delete(self._with_room, exhausted)
        return fitting

    def _best_of(self, holds: list[Hold]) -> PodPlacement | None:
        if len(holds) < 2:
            return PodPlacement(holds[0].row, holds[0]) if holds else None
        ranks = [self._rank(hold) for hold in holds]
        best = min(ranks)
        tied: dict[int, Hold] = {}
        for hold, rank in zip(holds, ranks, strict=True):
            if rank == best:
                tied.setdefault(hold.row, hold)
        row = self.best(as_rows(list(tied)))
        return PodPlacement(row, tied[row])

    def _rank(self, hold: Hold) -> tuple[float, int]:
        score = fullness(hold.reservation.allocatable, hold.allocated, self._requests)
        return order_of(hold), -score

    def _is_preferred(self, hold: Hold) -> bool:
        return bool(hold.reservation.order) or any(map(hold.left, self._requests))

    def _admits(self, hold: Hold) -> bool:
        return self._has_room(hold) and self.fit.admits_given_room(hold.row)

    def _may_use(self, hold: Hold) -> bool:
        return hold.is_open and bool(self._affinity or draws_on(hold.reservation, self._requests))

    def _has_room(self, hold: Hold) -> bool:
        return self._may_use(hold) and not (overflows(hold, self._requests) or self._lacking(hold))

    def _lacking(self, hold: Hold) -> list[str]:
        """Return the resources that the pod lacks on the node, even with the hold's room."""
        slots = len(self._matched.by_row[hold.row])
        return self.fit.demand.lacking_on(
            hold.row, lambda name: slots if name == PODS else hold.left(name)
        )

    def _shortages(self, hold: Hold) -> list[FilterReason]:
        reasons = []
        for name in overflows(hold, self._requests):
            reason = FilterReason(FilterRule.RESERVATION_FULL, name)
            if self._affinity and self._affinity.name and name != PODS:
                amounts = self._requests[name], hold.allocated[name], hold.usable[name]
                reason = FilterReason(FilterRule.NAMED_RESERVATION_FULL, name, amounts)
            reasons.append(reason)
        if self._affinity:  # Otherwise the node's own shortage has been counted.
            rule = FilterRule.RESERVATION_NODE_FULL
            reasons += (FilterReason(rule, name) for name in self._lacking(hold))
        return reasons


_DEFAULT_OPTIONS = ReservationOptions()
_MOST_CACHED = 10_000


class OwnerSelections:
    """Gives each pod its node selection, which is the ordinary one if it owns no reservation."""

    def __init__(self, cache: ReservationCache, selections: NodeSelections) -> None:
        self._cache, self._selections = cache, selections
        self._cached: dict[Hashable, MatchedReservations] = {}
        self._revision = -1

    def selection_for(self, pod: Pod) -> NodeSelection:
        cache, selections, shape = self._cache, self._selections, pod.shape
        rules = cache.owners.rules_for(pod) if cache.reservations and cache.owners else ()
        options = shape.reservation_options
        if not (rules or options.affinity or options.ignores):
            return selections.ordinary(shape)
        matched = self._matched_for(rules, shape)
        if selection := selections.get((shape, matched)):
            return selection
        if options.ignores:
            selection = selections.new(IncomingPod(cache.ledger, shape, matched.holds))
        else:
            selection = OwnerSelection(selections, shape, matched)
        return selections.keep((shape, matched), selection)

    def _matched_for(self, rules: tuple[OwnerRule, ...], shape: Shape) -> MatchedReservations:
        revision = self._cache.revision + self._cache.ledger.nodes.revision
        if revision != self._revision or len(self._cached) > _MOST_CACHED:
            self._revision = revision
            self._cached.clear()
        key = rules if shape.reservation_options == _DEFAULT_OPTIONS else (rules, shape)
        if (matched := self._cached.get(key)) is None:
            matched = self._cached[key] = self._match(rules, shape)
        return matched

    def _match(self, rules: tuple[OwnerRule, ...], shape: Shape) -> MatchedReservations:
        cache = self._cache
        if shape.reservation_options.ignores:
            return MatchedReservations([*cache.holds.values(), *cache.arriving.values()], Counter())
        usable = []
        objections: Counter[FilterReason] = Counter()
        for reservation in cache.owners.reservations_for(rules):
            for hold in cache.holds_of(reservation.uid):
                if node := cache.ledger.nodes.nodes[hold.row]:
                    if reason := objection(reservation, node, shape):
                        objections[reason] += 1
                    else:
                        usable.append(hold)
        return MatchedReservations(usable, objections)
