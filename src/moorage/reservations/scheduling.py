"""Find a node for a reservation, as if for a pod made from its template."""

import numpy as np
from msgspec.structs import replace

from moorage.api.koordinator.reservation import Reservation
from moorage.api.reasons import FilterReason, FilterRule
from moorage.ledger.arrays import Mask, Rows
from moorage.ledger.nominations import Cause
from moorage.ledger.writes import Writes
from moorage.placement.framework import Check, IncomingPod, row_by_row
from moorage.placement.select import NodeSelection, NodeSelections
from moorage.reservations.adoption import Adoption, ReservationPlacement, needs_adoptee


class ReservationScheduler:
    def __init__(self, selections: NodeSelections, writes: Writes) -> None:
        self._selections, self._ledger, self._writes = selections, selections.ledger, writes
        # The last selection that found no node, with the ledger's generation at the time.
        self._last_failure: tuple[NodeSelection, int] | None = None

    def adoption(self, reservation: Reservation) -> Adoption:
        return Adoption(self._ledger, self._writes, reservation)

    def place(self, reservation: Reservation) -> ReservationPlacement | None:
        """Choose a node for a pending reservation, preferring one where it can adopt owners."""
        selection = self.selection_for(reservation)
        if reservation.adopts or reservation.spec.pre_allocation:
            with_adoptees = self.adoption(reservation).best_placement(selection.fit)
            if with_adoptees or needs_adoptee(reservation):
                return with_adoptees
        row = self._take_nominated_row(reservation.uid)
        if row is not None and selection.placement_on(row):
            return ReservationPlacement(row, [])
        if self._last_failure == (selection, self._ledger.generation):
            return None
        if placement := selection.choose():
            return ReservationPlacement(placement.row, [])
        self._last_failure = selection, self._ledger.generation
        return None

    def _take_nominated_row(self, uid: str) -> int | None:
        """Return the node that was launched for the reservation, once, when that node is ready."""
        nominations = self._ledger.nominations
        nomination = nominations.by_cause[Cause.RESERVATION].get(uid)
        if nomination is None or nomination.hold:
            return None
        nominations.remove(uid, Cause.RESERVATION)
        return self._ledger.nodes.row_of.get(nomination.node)

    def explain(self, reservation: Reservation) -> str:
        """Return the message that says why the reservation fits no node."""
        fit, nodes = self.selection_for(reservation).fit, self._ledger.nodes
        if fit.blocker or not needs_adoptee(reservation):
            return fit.diagnose().message(nodes.count)
        has_candidates = np.isin(nodes.rows, self.adoption(reservation).rows_with_candidates(fit))
        diagnosis = fit.diagnose(given_room=True)
        for rows, rule in (
            (nodes.rows[~has_candidates], FilterRule.NO_OWNER_TO_ADOPT),
            (nodes.rows[has_candidates], FilterRule.NO_OWNER_FITS),
        ):
            refused = fit.diagnose(rows, given_room=True).reasons.total()
            diagnosis.reasons[FilterReason(rule)] = len(rows) - refused
        return diagnosis.message(nodes.count)

    def selection_for(
        self, reservation: Reservation, *, in_flight_too: bool = False
    ) -> NodeSelection:
        shape, pinned = reservation.shape, reservation.pinned_node
        if reservation.allocatable != shape.needs.requests:
            # Once placed, it keeps its size whatever the template has come to say.
            shape = replace(shape, needs=replace(shape.needs, requests=reservation.allocatable))
        has_policy = reservation.spec.allocate_policy is not None
        key = (shape, pinned, has_policy, in_flight_too)
        return self._selections.get(key) or self._selections.keep(
            key,
            self._selections.new(
                IncomingPod(self._ledger, shape), self._checks(pinned, has_policy, in_flight_too)
            ),
        )

    def _checks(self, pinned: str, has_policy: bool, in_flight_too: bool) -> list[Check]:
        ledger = self._ledger

        def is_pinned_node(rows: Rows) -> Mask:
            return np.equal(rows, ledger.nodes.row_of.get(pinned, -1))

        def agrees(rows: Rows) -> Mask:
            others = ledger.exclusive.of_policy(not has_policy)
            if not others:
                return np.ones(len(rows), dtype=np.bool_)
            return ~row_by_row(others.__contains__)(rows)

        def lasts(rows: Rows) -> Mask:
            """A reservation's status must name a node that exists, and it fails with that node."""
            unfit = ledger.terminating if in_flight_too else ledger.terminating | ledger.in_flight
            return ~np.isin(rows, list(unfit)) if unfit else np.ones(len(rows), dtype=np.bool_)

        checks = [
            Check(FilterRule.POLICY_CONFLICT, agrees),
            Check(FilterRule.NODE_IN_FLIGHT, lasts),
        ]
        if pinned:
            checks.insert(0, Check(FilterRule.PINNED_NODE, is_pinned_node))
        return checks
