"""Take each reservation from Pending through Available to its end and its deletion."""

import math
from collections.abc import Callable, Iterable

from moorage.api.actions import Delete
from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.reservation import OwnerRule, Reservation, ReservationStatus
from moorage.ledger.holds import Hold
from moorage.ledger.ledger import LedgerChanges
from moorage.ledger.workqueue import WorkQueue
from moorage.ledger.writes import Writes
from moorage.placement.select import NodeSelections
from moorage.reservations import status
from moorage.reservations.cache import ReservationCache
from moorage.reservations.moves import Adopter, Moves
from moorage.reservations.scheduling import ReservationScheduler

_KEPT_AFTER_ENDING_SECONDS = 24 * 3600
_JUST_AFTER_SECONDS = 0.001
# How long pods that do not fit wait for room that a write in flight will free.
_RELEASE_PATIENCE_SECONDS = 2


class ReservationController:
    def __init__(
        self,
        selections: NodeSelections,
        writes: Writes,
        serves: Callable[[str], bool],
        refresh_seconds: float,
    ) -> None:
        self.cache = cache = ReservationCache(selections.ledger, serves)
        self._ledger, self._writes = selections.ledger, writes
        self.scheduler = scheduler = ReservationScheduler(selections, writes)
        self._moves = Moves(cache, writes)
        self._adopter = Adopter(cache, scheduler, self._moves, writes)
        self._waiting = PendingReservations(cache, scheduler, self._moves, writes, refresh_seconds)
        self._queue: WorkQueue[str] = WorkQueue(writes)
        self._to_report: dict[str, None] = {}
        # Owners that were scheduled in. One that ends at once has still used a reservation up.
        self._grants: dict[str, dict[str, Pod]] = {}
        self._strays: dict[OwnerRule, None] = {}  # Rules that a newly unreserved pod matches.
        self._releasing: dict[str, float] = {}

    @property
    def has_work(self) -> bool:
        return bool(self._queue) or self._waiting.has_work

    @property
    def next_wake(self) -> float:
        return self._queue.next_wake

    @property
    def next_refresh(self) -> float:
        return self._waiting.next_refresh

    def unplaced(self) -> list[Reservation]:
        """Those that fit no node, in their order."""
        return self._waiting.unplaced()

    def releasing_until(self) -> float:
        """Until when room is expected to come free through writes in flight."""
        return max(self._releasing.values(), default=-math.inf) + _RELEASE_PATIENCE_SECONDS

    def upsert(self, reservation: Reservation) -> None:
        uid, before = reservation.uid, self.cache.holds.get(reservation.uid)
        self._queue.add(uid)
        # An arrival outlives an edit that changes no terms: its status is only written again.
        if not self.cache.refresh(reservation):
            self._moves.end_arrival(uid)
            self.cache.record(reservation)
            after = self.cache.holds.get(uid)
            if before and after and before.row == after.row:
                self._moves.restore_promises(before, after)
            self._waiting.discard(uid)

    def delete(self, uid: str) -> None:
        self._moves.end_arrival(uid)
        self.cache.forget(uid)
        self._waiting.discard(uid)
        self._grants.pop(uid, None)
        self._releasing.pop(uid, None)
        self._queue.cancel_timer(uid)

    def undo(self, uid: str) -> None:
        """A write to this reservation was refused."""
        self._moves.end_arrival(uid)
        self._queue.add(uid)

    def enqueue(self, uid: str) -> None:
        self._queue.add(uid)

    def resync(self) -> None:
        """Queue every reservation for another look, in case a wake-up was missed."""
        for uid in self.cache.reservations:
            self._queue.add(uid)

    def observe_pod(self, pod: Pod, *, exists: bool = True) -> None:
        """A bound pod changed or ended, or a write to it was refused."""
        if hold := self._moves.settle_mark(pod, exists=exists):
            self._queue.add(hold.reservation.uid)
        self.note_grant(pod)
        if exists and self.cache.owners:
            self._note_strays((pod,))

    def note_grant(self, pod: Pod) -> None:
        allocation = pod.allocation
        if allocation and not allocation.adopted:
            self._grants.setdefault(allocation.uid, {})[pod.uid] = pod
            self._queue.add(allocation.uid)

    def note_joining(self, hold: Hold, now: float) -> None:
        if not hold.is_open:
            self._releasing.setdefault(hold.reservation.uid, now)

    def follow(self, changes: LedgerChanges) -> None:
        for hold in changes.holds:
            self._queue.add(hold.reservation.uid)
        for name in changes.nodes:
            for uid in self.cache.stored_on.get(name, ()):
                self._queue.add(uid)
        if changes.freed_rows or changes.everything:
            self._waiting.wake_all()
            self._adopter.wake_blocked()
        self._note_strays(member.pod for member in changes.released)
        strays, self._strays = self._strays, {}
        for reservation in self.cache.owners.reservations_for(strays):
            if reservation.adopts or reservation.spec.pre_allocation:
                self._waiting.wake(reservation.uid)
                self._adopter.look_at(reservation)

    def advance(self, now: float) -> None:
        """Everything that comes before pods are placed."""
        self._queue.advance(now)
        for uid in self._queue.pop_all():
            if reservation := self.cache.reservations.get(uid):
                self._review(reservation, now)
            else:
                self._grants.pop(uid, None)
        self._waiting.place(now)

    def adopt(self, now: float, waiting_shapes: Iterable[Shape] | None = None) -> None:
        for uid in self._adopter.run(waiting_shapes):
            self._releasing.setdefault(uid, now)
            if uid in self.cache.arriving:
                self._moves.finish_arrival_if_ready(uid, now)

    def wake_stale(self, now: float) -> None:
        self._waiting.wake_stale(now)

    def report(self, now: float) -> None:
        """Bring statuses up to date, once nothing is left to decide."""
        self._waiting.report(now)
        to_report, self._to_report = self._to_report, {}
        for uid in to_report:
            hold = self.cache.holds.get(uid)
            # Whatever keeps one from being reported now ends in another review.
            if hold and not hold.closed and self._writes.can_write(uid):
                reservation = hold.reservation
                members = status.stored_members(hold)
                wanted = status.available(reservation, reservation.node, members, now)
                if wanted != reservation.status:
                    self._writes.send(status.patch(reservation, wanted))

    def _review(self, reservation: Reservation, now: float) -> None:
        uid, hold = reservation.uid, self.cache.holds.get(reservation.uid)
        is_ours = self.cache.is_ours(reservation)
        if not (is_ours and hold and reservation.spec.allocate_once):
            self._grants.pop(uid, None)
        ending = self._ending(reservation, now) if is_ours and not reservation.ended else None
        if (ending or self._moves.lost_its_way(uid)) and self._writes.in_flight(uid) is None:
            self._moves.end_arrival(uid)
        is_moving = uid in self.cache.arriving
        if hold:
            self._set_closed(hold, not is_ours or is_moving or ending is not None)
        if is_ours and hold and (not hold.is_open or hold.promised):
            self._releasing.setdefault(uid, now)
        else:
            self._releasing.pop(uid, None)

        if not is_ours:
            return
        if reservation.ended:
            self._collect(reservation, now)
        elif ending:
            self._waiting.discard(uid)
            if is_moving:
                self._set_closed(self.cache.arriving[uid], True)
            if self._writes.can_write(uid):
                self._writes.send(status.patch(reservation, ending))
        else:
            self._queue.add_at(uid, reservation.deadline + _JUST_AFTER_SECONDS)
            self._go_on(reservation, now)

    def _go_on(self, reservation: Reservation, now: float) -> None:
        uid = reservation.uid
        if uid in self.cache.arriving:
            self._moves.finish_arrival_if_ready(uid, now)
        elif reservation.node:
            self._to_report[uid] = None
            self._adopter.look_at(reservation)
        elif (
            reservation.terminating
            or self._writes.is_backing_off(uid)
            or self._moves.is_marking(uid)
        ):
            self._waiting.discard(uid)
        else:
            self._waiting.add(uid)

    def _ending(self, reservation: Reservation, now: float) -> ReservationStatus | None:
        hold = self.cache.holds.get(reservation.uid)
        if hold and reservation.spec.allocate_once:
            members = status.stored_members(hold)
            granted = self._grants.get(reservation.uid, {})
            owners = {uid: pod for uid, pod in granted.items() if pod.node == reservation.node}
            if owners or any(pod.allocation and not pod.allocation.adopted for pod in members):
                owners |= {pod.uid: pod for pod in members}
                return status.succeeded(reservation, owners.values(), now)
        if now > reservation.deadline or self._lost_its_node(reservation):
            return status.failed(reservation, now)
        return None

    def _collect(self, reservation: Reservation, now: float) -> None:
        kept_until = (reservation.ended_at or reservation.created) + _KEPT_AFTER_ENDING_SECONDS
        if now <= kept_until and not self._lost_its_node(reservation):
            self._queue.add_at(reservation.uid, kept_until + _JUST_AFTER_SECONDS)
        elif not reservation.terminating and self._writes.can_write(reservation.uid):
            self._writes.send(Delete(reservation))

    def _lost_its_node(self, reservation: Reservation) -> bool:
        node = reservation.status.node_name if reservation.ended else reservation.node
        return bool(node) and self._ledger.nodes.get(node) is None

    def _set_closed(self, hold: Hold, closed: bool) -> None:
        if hold.closed and not closed:
            self._ledger.reopen(hold.row)
        hold.closed = closed

    def _note_strays(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            for rule in self.cache.owners.rules_for(pod):
                self._strays[rule] = None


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
        self._queue = WorkQueue(writes, self._rank)
        self._tried: dict[str, int] = {}  # The ledger's stamp when each last failed.
        self._explained: dict[str, tuple[int, float, str]] = {}  # Stamp, time and message.
        self.next_refresh = math.inf

    @property
    def has_work(self) -> bool:
        return bool(self._queue)

    def unplaced(self) -> list[Reservation]:
        return [self._cache.reservations[uid] for uid in sorted(self._tried, key=self._rank)]

    def add(self, uid: str) -> None:
        self._next_ticket += 1
        self._tickets.setdefault(uid, self._next_ticket)
        self._queue.add(uid)

    def discard(self, uid: str) -> None:
        self._queue.take(uid)
        for each in (self._tickets, self._tried, self._explained):
            each.pop(uid, None)

    def wake(self, uid: str) -> None:
        if uid in self._tried:
            self._queue.add(uid)

    def wake_all(self) -> None:
        for uid in self._tried:
            self._queue.add(uid)

    def place(self, now: float) -> None:
        for uid in self._queue.pop_all():
            reservation = self._cache.reservations[uid]
            if site := self._scheduler.place(reservation):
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
                    self._queue.add(uid)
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

    def _rank(self, uid: str) -> tuple[int, float, int]:
        reservation = self._cache.reservations[uid]
        return -reservation.priority, reservation.created, self._tickets[uid]
