"""Decide when Available reservations adopt or move, looking only at those a change concerns."""

from collections.abc import Iterable

from moorage.api.core.pod import Shape
from moorage.api.koordinator.reservation import OwnerRule, Reservation
from moorage.ledger.holds import Hold
from moorage.ledger.writes import Writes
from moorage.reservations.cache import ReservationCache
from moorage.reservations.moves import Moves
from moorage.reservations.owners import names_a_pod
from moorage.reservations.scheduling import ReservationScheduler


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
