"""Place an owner: its node and its reservation are chosen together."""

import math

import numpy as np

from moorage.api.core.pod import Shape
from moorage.api.meta.quantity import PODS
from moorage.ledger.arrays import as_rows
from moorage.ledger.holds import Hold
from moorage.placement.framework import Diagnosis, IncomingPod
from moorage.placement.plugins.node_resources import shortage
from moorage.placement.select import SHORTLIST, NodeSelection, NodeSelections, PodPlacement
from moorage.reservations.admission import draws_on, fullness, overflows
from moorage.reservations.offer import MatchedReservations, order_of

_NO_RESERVATION = "node(s) no reservations match reservation affinity"
# In a cluster too large to score whole, this many reservations that fit are compared.
_ENOUGH_HOLDS = 16


class OwnerSearch(NodeSelection):
    def __init__(
        self, selections: NodeSelections, shape: Shape, offer: MatchedReservations
    ) -> None:
        incoming = IncomingPod(selections.ledger, shape, offer.holds)
        super().__init__(incoming, selections.strategy, selections.rotation)
        self._offer = offer
        self._requests = shape.needs.requests
        self._affinity = shape.reservation_options.affinity
        # Holds that had room when last tried. Room only shrinks until some is freed.
        self._hopeful = offer.everything
        self._hopeful_since = -1

    def choose(self) -> PodPlacement | None:
        if placement := self._best_of(self._attractive_holds()):
            return placement
        # A reservation with nothing left draws nobody, but is joined by an owner that lands on it.
        if self._affinity is None and (placement := super().choose()):
            return (
                self.placement_on(placement.row)
                if placement.row in self._offer.by_row
                else placement
            )
        return self._best_of(list(filter(self._admits, self._offer.holds)))

    def placement_on(self, row: int) -> PodPlacement | None:
        if holds := list(filter(self._admits, self._offer.by_row.get(row, ()))):
            return PodPlacement(row, min(holds, key=self._rank))
        return None if self._affinity else super().placement_on(row)

    def diagnose(self) -> Diagnosis:
        fit, offer = self.fit, self._offer
        if fit.blocker:
            return fit.diagnose()
        usable = [hold for hold in offer.holds if self._may_use(hold) and hold.row in fit.allowed]
        rows = as_rows(list(dict.fromkeys(hold.row for hold in usable)))
        if self._affinity is None:
            diagnosis = fit.diagnose()
        else:
            everywhere = self.ledger.nodes.rows
            elsewhere = everywhere[~np.isin(everywhere, rows)]
            diagnosis = fit.diagnose(given_room=True)
            others = fit.diagnose(elsewhere, given_room=True).reasons.total()
            diagnosis.reasons[_NO_RESERVATION] = len(elsewhere) - others
            diagnosis.curable = rows
        by_row: dict[int, set[str]] = {}
        for hold in usable:
            by_row.setdefault(hold.row, set()).update(self._shortages(hold))
        for row, reasons in by_row.items():
            if fit.admits_given_room(row):
                diagnosis.reasons.update(reasons)
        diagnosis.curable = np.concatenate(
            (rows, diagnosis.curable[~np.isin(diagnosis.curable, rows)])
        )
        diagnosis.remarks = [
            f"{n} Reservation(s) {why}" for why, n in sorted(offer.objections.items())
        ]
        if total := len(offer.holds) + offer.objections.total():
            diagnosis.remarks.append(f"{total} Reservation(s) matched owner total")
        return diagnosis

    def _attractive_holds(self) -> list[Hold]:
        if self._hopeful_since != self.ledger.last_freed:
            self._hopeful_since, self._hopeful = self.ledger.last_freed, self._offer.everything
        if not len(self._hopeful):
            return []
        if len(self._hopeful) > _ENOUGH_HOLDS:
            self._hopeful = self._offer.promising(
                self._hopeful, self.fit.allowed.mask, self.ledger.resources, self._requests
            )
        enough = _ENOUGH_HOLDS if self.ledger.nodes.count > SHORTLIST else math.inf
        fitting: list[Hold] = []
        hopeless = []
        for place, index in enumerate(self._hopeful.data):
            hold = self._offer.holds[index]
            if not (self._attracts(hold) and self._has_room(hold)):
                hopeless.append(place)
            elif self.fit.admits_given_room(hold.row):
                fitting.append(hold)
                if len(fitting) >= enough:
                    break
        if hopeless:
            self._hopeful = np.delete(self._hopeful, hopeless)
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
        return order_of(hold), -fullness(
            hold.reservation.allocatable, hold.allocated, self._requests
        )

    def _attracts(self, hold: Hold) -> bool:
        return bool(hold.reservation.order) or any(map(hold.left, self._requests))

    def _admits(self, hold: Hold) -> bool:
        return self._has_room(hold) and self.fit.admits_given_room(hold.row)

    def _may_use(self, hold: Hold) -> bool:
        return hold.is_open and bool(self._affinity or draws_on(hold.reservation, self._requests))

    def _has_room(self, hold: Hold) -> bool:
        return self._may_use(hold) and not (overflows(hold, self._requests) or self._lacking(hold))

    def _lacking(self, hold: Hold) -> list[str]:
        slots = len(self._offer.by_row[hold.row])
        return self.fit.demand.lacking_on(
            hold.row, lambda name: slots if name == PODS else hold.left(name)
        )

    def _shortages(self, hold: Hold) -> list[str]:
        reasons = []
        for name in overflows(hold, self._requests):
            reason = f"Reservation(s) {shortage(name)}"
            if self._affinity and self._affinity.name and name != PODS:
                reason += (
                    f", requested: {self._requests[name]}, used: {hold.allocated[name]}, "
                    f"capacity: {hold.usable[name]}"
                )
            reasons.append(reason)
        if self._affinity:  # Otherwise the node's own shortage has been counted.
            reasons += (f"{shortage(name)} by node" for name in self._lacking(hold))
        return reasons
