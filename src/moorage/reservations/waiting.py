"""Pending reservations: place them when they may fit, and say why while they do not."""

import math

from moorage.api.koordinator.reservation import Reservation
from moorage.ledger.writes import Writes
from moorage.reservations import status
from moorage.reservations.cache import ReservationCache
from moorage.reservations.moves import Moves
from moorage.reservations.scheduling import ReservationScheduler


class PendingReservations:
    def __init__(
        self,
        cache: ReservationCache,
        scheduler: ReservationScheduler,
        moves: Moves,
        writes: Writes,
        refresh_seconds: float,
    ) -> None:
        self._cache, self._scheduler, self._moves, self._writes = cache, scheduler, moves, writes
        self._refresh_seconds = refresh_seconds
        self._tickets: dict[str, int] = {}
        self._next_ticket = 0
        self._due: set[str] = set()
        self._tried: dict[str, int] = {}  # The ledger's stamp when each last failed.
        self._explained: dict[str, tuple[int, float, str]] = {}  # Stamp, time and message.
        self.next_refresh = math.inf

    @property
    def has_work(self) -> bool:
        return bool(self._due)

    def unplaced(self) -> list[Reservation]:
        return sorted((self._cache.reservations[uid] for uid in self._tried), key=self._turn)

    def add(self, uid: str) -> None:
        self._next_ticket += 1
        self._tickets.setdefault(uid, self._next_ticket)
        self._due.add(uid)

    def discard(self, uid: str) -> None:
        self._due.discard(uid)
        for each in (self._tickets, self._tried, self._explained):
            each.pop(uid, None)

    def wake(self, uid: str) -> None:
        if uid in self._tried:
            self._due.add(uid)

    def wake_all(self) -> None:
        self._due.update(self._tried)

    def place(self, now: float) -> None:
        due, self._due = self._due, set()
        for reservation in sorted((self._cache.reservations[uid] for uid in due), key=self._turn):
            uid = reservation.uid
            if site := self._scheduler.first_site(reservation):
                self._tried.pop(uid, None)
                self._moves.begin_arrival(reservation, site)
                self._moves.finish_arrival_if_ready(uid, now)
            else:
                self._tried[uid] = self._cache.ledger.generation

    def wake_stale(self, now: float) -> None:
        """Wake those that a new pod may have helped, or whose message is due for a refresh."""
        self.next_refresh = math.inf
        for uid, generation in self._tried.items():
            if generation != self._cache.ledger.generation:
                shape, refresh = self._cache.reservations[uid].shape, self._refresh_time(uid)
                if shape.terms or shape.spreads or refresh <= now:
                    self._due.add(uid)
                else:
                    self.next_refresh = min(self.next_refresh, refresh)

    def report(self, now: float) -> None:
        generation = self._cache.ledger.generation
        for uid in filter(self._writes.can_write, self._tried):
            reservation, explained = self._cache.reservations[uid], self._explained.get(uid)
            if not explained or (explained[0] != generation and self._refresh_time(uid) <= now):
                explained = self._explained[uid] = (
                    generation,
                    now,
                    self._scheduler.explain(reservation),
                )
            elif explained[0] != generation:
                self.next_refresh = min(self.next_refresh, self._refresh_time(uid))
            wanted = status.pending(reservation, explained[2], now)
            if wanted != reservation.status:
                self._writes.send(status.patch(reservation, wanted))

    def _refresh_time(self, uid: str) -> float:
        explained = self._explained.get(uid)
        return explained[1] + self._refresh_seconds if explained else -math.inf

    def _turn(self, reservation: Reservation) -> tuple[int, float, int]:
        return -reservation.priority, reservation.created, self._tickets[reservation.uid]
