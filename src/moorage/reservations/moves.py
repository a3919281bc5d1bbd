"""Carry out adoptions and arrivals, in an order of writes that a crash cannot spoil.

Pods are marked first, which means nothing until the reservation is on their node. One status
write then puts it there, so the quantity reserved never dips.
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
from moorage.reservations.adoption import ReservationPlacement
from moorage.reservations.cache import ReservationCache
from moorage.reservations.owners import names_a_pod
from moorage.reservations.scheduling import ReservationScheduler


class Moves:
    def __init__(self, cache: ReservationCache, writes: Writes) -> None:
        self._cache, self._ledger, self._writes = cache, cache.ledger, writes
        self._marking: dict[str, Hold] = {}  # By the uid of a pod whose mark is in flight.
        self._unmarked: dict[str, set[str]] = {}  # The same pods, by the reservation's uid.

    def is_marking(self, uid: str) -> bool:
        """Until its marks are settled, it is not known what a reservation would hold elsewhere."""
        return uid in self._unmarked

    def lost_its_way(self, uid: str) -> bool:
        """Whether the node that a reservation is arriving on has gone."""
        hold = self._cache.arriving.get(uid)
        return hold is not None and self._ledger.nodes.nodes[hold.row] is None

    def adopt(self, hold: Hold, adoptees: list[PodInfo]) -> None:
        for adoptee in adoptees:
            hold.promised[adoptee.pod.uid] = adoptee.shape.needs.requests
            self._mark(adoptee.pod, hold)

    def begin_arrival(self, reservation: Reservation, site: ReservationPlacement) -> None:
        allocation = _adopted_into(reservation)
        for adoptee in site.adoptees:
            self._ledger.put(replace(adoptee, allocation=allocation))
        hold = self._cache.begin_arrival(reservation, site.row)
        for adoptee in site.adoptees:
            if adoptee.pod.allocation != allocation:
                self._mark(adoptee.pod, hold)

    def finish_arrival_if_ready(self, uid: str, now: float) -> None:
        hold = self._cache.arriving[uid]
        if not self.is_marking(uid) and self._writes.can_write(uid):
            reservation, node = hold.reservation, self._ledger.nodes.names[hold.row]
            arrived = status.available(reservation, node, status.stored_members(hold), now)
            self._writes.send(status.patch(reservation, arrived))

    def end_arrival(self, uid: str) -> None:
        """Give up the room taken for an arrival whose status write is over, or was never sent."""
        if uid in self._cache.arriving:
            self._cache.end_arrival(uid)

    def settle_mark(self, pod: Pod, *, exists: bool = True) -> Hold | None:
        """Take note that a pod's mark landed or failed. Returns the hold that it was for."""
        hold = self._marking.pop(pod.uid, None)
        if hold is None:
            return None
        uid = hold.reservation.uid
        self._unmarked[uid].remove(pod.uid)
        if not self._unmarked[uid]:
            del self._unmarked[uid]
        landed = exists and pod.allocation == _adopted_into(hold.reservation)
        if hold.promised.pop(pod.uid, None) is not None:
            self._ledger.reopen(hold.row)
        elif self._cache.arriving.get(uid) is hold and not landed:
            self.end_arrival(uid)
        return hold

    def restore_promises(self, before: Hold, after: Hold) -> None:
        """Carry marks in flight over to a hold that was rebuilt on the same node."""
        after.promised = before.promised
        self._marking.update(dict.fromkeys(after.promised, after))

    def _mark(self, pod: Pod, hold: Hold) -> None:
        self._marking[pod.uid] = hold
        self._unmarked.setdefault(hold.reservation.uid, set()).add(pod.uid)
        annotations = _adopted_into(hold.reservation).annotations()
        self._writes.send(Patch(pod, {"metadata": {"annotations": annotations}}))


def _adopted_into(reservation: Reservation) -> Allocation:
    return Allocation(reservation.name, reservation.uid, adopted=True)


class Adopter:
    def __init__(
        self, cache: ReservationCache, scheduler: ReservationScheduler, moves: Moves, writes: Writes
    ) -> None:
        self._cache, self._scheduler, self._moves, self._writes = cache, scheduler, moves, writes
        self._due: dict[str, None] = {}
        self._blocked: dict[str, None] = {}  # Empty, and with no room where its owners run.

    @property
    def has_work(self) -> bool:
        return bool(self._due)

    def look_at(self, reservation: Reservation) -> None:
        if reservation.adopts:
            self._due[reservation.uid] = None

    def wake_blocked(self) -> None:
        self._due |= self._blocked
        self._blocked.clear()

    def run(self, waiting_shapes: Iterable[Shape] | None = None) -> list[str]:
        """Returns the reservations that began to adopt or move.

        Pending owners come first, so while pods wait, reservations that may be for them stay due.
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
            rules = hold.reservation.owners
            if waiting_shapes is not None and any(r in awaited or names_a_pod(r) for r in rules):
                self._due[uid] = None
            else:
                ready.append(hold)
        # Staying put comes first, so that none takes the owner that another has beside it.
        started = [hold for hold in ready if self._adopt_in_place(hold)]
        started += [hold for hold in ready if self._move(hold)]
        return [hold.reservation.uid for hold in started]

    def _adopt_in_place(self, hold: Hold) -> bool:
        adoptees = self._scheduler.adoption(hold.reservation).into(hold)
        self._moves.adopt(hold, adoptees)
        return bool(adoptees)

    def _move(self, hold: Hold) -> bool:
        reservation = hold.reservation
        is_busy = self._moves.is_marking(reservation.uid) or not self._writes.can_write(
            reservation.uid
        )
        if hold.members or is_busy:
            return False
        adoption = self._scheduler.adoption(reservation)
        site = adoption.best_site(self._scheduler.selection_for(reservation).fit, leaving=hold)
        if site is None:
            self._blocked[reservation.uid] = None
            return False
        hold.closed = True
        self._moves.begin_arrival(reservation, site)
        return True
