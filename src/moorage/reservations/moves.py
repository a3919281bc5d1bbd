"""Carry out adoptions and moves, in an order of writes that a crash cannot spoil.

The adopted pods are annotated first, which has no effect while the reservation is on another node.
One status write then puts it on their node, so the quantity reserved never dips. The time from the
decision until that write is seen is called the reservation's arrival.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage.api.actions import Patch
from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.annotations import Allocation
from moorage.api.koordinator.reservation import OwnerRule, Reservation
from moorage.ledger.holds import Hold, PodInfo
from moorage.ledger.writes import Writes
from moorage.reservations import status
from moorage.reservations.cache import ReservationCache
from moorage.reservations.owners import names_a_pod
from moorage.reservations.scheduling import ReservationPlacement, ReservationScheduler


class Moves:
    def __init__(self, cache: ReservationCache, writes: Writes) -> None:
        self.cache, self._ledger, self.writes = cache, cache.ledger, writes
        self._annotating: dict[str, Hold] = {}  # By the uid of a pod whose annotation is in flight.
        # The reservations that each of those pods is to name or still names, and the reverse.
        self._concerned: dict[str, list[str]] = {}
        self._annotating_for: dict[str, set[str]] = {}

    def is_annotating(self, uid: str) -> bool:
        """Say whether writes in flight may change which pods name this reservation.

        A pod that still names it after an interrupted move would join it on arrival, even while
        another reservation is adopting that pod.
        """
        return uid in self._annotating_for

    def can_move(self, hold: Hold) -> bool:
        uid = hold.reservation.uid
        return not (hold.members or self.is_annotating(uid)) and self.writes.can_write(uid)

    def lost_target(self, uid: str) -> bool:
        """Say whether the node that a reservation is arriving on has gone, or has been filled."""
        hold, ledger = self.cache.arriving.get(uid), self._ledger
        if hold is None:
            return False
        needed = {} if self.is_annotating(uid) else hold.unoccupied()
        is_filled = any(ledger.resources[name].free_at[hold.row] < 0 for name in needed)
        return is_filled or ledger.nodes.nodes[hold.row] is None

    def adopt(self, hold: Hold, adoptees: list[PodInfo]) -> None:
        """Adopt pods into a reservation that is already on their node."""
        for adoptee in adoptees:
            hold.promised[adoptee.pod.uid] = adoptee.shape.needs.requests
            self._annotate(adoptee.pod, hold)

    def begin_arrival(self, reservation: Reservation, placement: ReservationPlacement) -> None:
        """Hold room on the new node, and annotate the pods that will be adopted there."""
        allocation = _adopted_into(reservation)
        for adoptee in placement.adoptees:
            self._ledger.put(replace(adoptee, allocation=allocation))
        hold = self.cache.begin_arrival(reservation, placement.row)
        for adoptee in placement.adoptees:
            if adoptee.pod.allocation != allocation:
                self._annotate(adoptee.pod, hold)

    def finish_arrival_if_ready(self, uid: str, now: float) -> None:
        """Write the new node to the status, once every adoptee's annotation has landed."""
        hold = self.cache.arriving[uid]
        is_ready = not self.is_annotating(uid) and self.cache.may_arrive(hold)
        if is_ready and self.writes.can_write(uid):
            arrived = status.available(hold, self._ledger.nodes.names[hold.row], now)
            self.writes.send(status.patch(hold.reservation, arrived))

    def settle_annotation(self, pod: Pod, *, exists: bool = True) -> list[str]:
        """Take note that a pod's annotation landed or failed, and return who waited for that."""
        hold = self._annotating.pop(pod.uid, None)
        if hold is None:
            return []
        concerned = self._concerned.pop(pod.uid)
        for uid in concerned:
            self._annotating_for[uid].remove(pod.uid)
            if not self._annotating_for[uid]:
                del self._annotating_for[uid]
        uid = hold.reservation.uid
        landed = exists and pod.allocation == _adopted_into(hold.reservation)
        if hold.promised.pop(pod.uid, None) is not None:
            self._ledger.reopen(hold.row)
        elif self.cache.arriving.get(uid) is hold and not landed:
            self.cache.end_arrival(uid)
        return concerned

    def restore_promises(self, before: Hold, after: Hold) -> None:
        """Carry adoptions in flight over to a hold that was rebuilt on the same node."""
        after.promised = before.promised
        self._annotating.update(dict.fromkeys(after.promised, after))

    def _annotate(self, pod: Pod, hold: Hold) -> None:
        self._annotating[pod.uid] = hold
        concerned = self._concerned[pod.uid] = [hold.reservation.uid]
        if pod.allocation and pod.allocation.uid not in concerned:
            concerned.append(pod.allocation.uid)
        for uid in concerned:
            self._annotating_for.setdefault(uid, set()).add(pod.uid)
        annotations = _adopted_into(hold.reservation).annotations()
        self.writes.send(Patch(pod, {"metadata": {"annotations": annotations}}))


def _adopted_into(reservation: Reservation) -> Allocation:
    return Allocation(reservation.name, reservation.uid, adopted=True)


class Adopter:
    """Decides when Available reservations adopt or move. It looks only at those it is given."""

    def __init__(self, scheduler: ReservationScheduler, moves: Moves) -> None:
        self._scheduler, self._moves = scheduler, moves
        self._cache = moves.cache
        self._due: dict[str, None] = {}
        # These reservations are empty, and found no node with both running owners and room.
        self._blocked: dict[str, None] = {}

    def enqueue(self, reservation: Reservation) -> None:
        if reservation.adopts:
            self._due[reservation.uid] = None

    def wake_blocked(self) -> None:
        self._due |= self._blocked
        self._blocked.clear()

    def run(self, waiting_shapes: Iterable[Shape] | None = None) -> list[str]:
        """Let the queued reservations adopt or move, and return the uids of those that began to.

        Pending owners come before running ones, so a reservation that may be for a pod of
        `waiting_shapes` stays queued.
        """
        due, self._due = self._due, {}
        awaited: set[OwnerRule] = set()
        for shape in (waiting_shapes or ()) if due else ():
            awaited.update(self._cache.owners.rules_for_shape(shape))
        ready = []
        for uid in due:
            self._blocked.pop(uid, None)
            hold = self._cache.holds.get(uid)
            if hold is None or not (hold.is_open and hold.reservation.adopts):
                continue
            is_wanted = (rule in awaited or names_a_pod(rule) for rule in hold.reservation.owners)
            if waiting_shapes is not None and any(is_wanted):
                self._due[uid] = None
            else:
                ready.append(hold)
        # Adoption in place comes first, so that no reservation moves to take a pod which another
        # could adopt without moving.
        started = [hold for hold in ready if self._adopt_in_place(hold)]
        started += [hold for hold in ready if self._move(hold)]
        return [hold.reservation.uid for hold in started]

    def _adopt_in_place(self, hold: Hold) -> bool:
        adoptees = self._scheduler.adoption(hold.reservation).into(hold)
        self._moves.adopt(hold, adoptees)
        return bool(adoptees)

    def _move(self, hold: Hold) -> bool:
        reservation = hold.reservation
        uid = reservation.uid
        if not self._moves.can_move(hold):
            return False
        fit = self._scheduler.selection_for(reservation).fit
        placement = self._scheduler.adoption(reservation).best_placement(fit, leaving=hold)
        if placement is None:
            self._blocked[uid] = None
            return False
        hold.closed = True
        self._moves.begin_arrival(reservation, placement)
        return True
