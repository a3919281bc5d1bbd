"""Take each reservation from Pending through Available to its end and its deletion."""

import math
from collections.abc import Callable, Iterable
from itertools import count

from moorage.api.actions import Delete, Notice
from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.reservation import OwnerRule, Reservation, ReservationStatus
from moorage.api.meta.objects import find_condition
from moorage.ledger.holds import Hold
from moorage.ledger.ledger import LedgerChanges
from moorage.ledger.workqueue import WorkQueue
from moorage.ledger.writes import Writes
from moorage.placement.select import NodeSelections
from moorage.reservations import overruns, status
from moorage.reservations.cache import ReservationCache
from moorage.reservations.moves import Adopter, Moves
from moorage.reservations.scheduling import ReservationScheduler
from moorage.reservations.sets import SetController
from moorage.reservations.status_writer import StatusWriter

_KEPT_AFTER_ENDING_SECONDS = 24 * 3600
_JUST_AFTER_SECONDS = 0.001
# How long pods that do not fit wait for room that a write in flight will free.
_RELEASE_TIMEOUT_SECONDS = 2


class ReservationController:
    """Reconciles reservations: it schedules them, lets them adopt, ends them and deletes them."""

    def __init__(
        self,
        selections: NodeSelections,
        writes: Writes,
        serves: Callable[[str], bool],
        refresh_seconds: float,
        scheduler_names: frozenset[str] | None,
    ) -> None:
        self.cache = cache = ReservationCache(selections.ledger, serves)
        self._ledger, self._writes = selections.ledger, writes
        self.scheduler = scheduler = ReservationScheduler(selections, writes)
        self._moves = Moves(cache, writes)
        self._statuses = StatusWriter(writes)
        self._adopter = Adopter(scheduler, self._moves)
        self.pending = PendingReservations(scheduler, self._moves, refresh_seconds)
        self.sets = SetController(cache, writes, scheduler_names)
        self._queue: WorkQueue[str] = WorkQueue(writes)
        self._to_report: dict[str, None] = {}
        # By reservation, the owners that were scheduled into it. They are remembered because one
        # that ends at once has still used up a single-use reservation.
        self._grants: dict[str, dict[str, Pod]] = {}
        # The owner rules that match a pod which may have become available for adoption.
        self._rules_with_free_pods: dict[OwnerRule, None] = {}
        # Since when each reservation has been about to free room, once a write lands.
        self._releasing: dict[str, float] = {}
        self._filled_rows: set[int] = set()  # Reserved nodes on which a pod was just seen.
        self._overrun: dict[str, None] = {}

    @property
    def has_work(self) -> bool:
        return bool(self._queue or self.pending.queue or self.sets.queue)

    @property
    def next_wake(self) -> float:
        return min(self._queue.next_wake, self.sets.queue.next_wake)

    def releasing_until(self) -> float:
        """Return how long pods should wait for the room that writes in flight will free."""
        return max(self._releasing.values(), default=-math.inf) + _RELEASE_TIMEOUT_SECONDS

    def upsert(self, reservation: Reservation) -> None:
        uid, before = reservation.uid, self.cache.holds.get(reservation.uid)
        self._queue.add(uid)
        if before and self.cache.is_ours(reservation):
            self._statuses.observe(before.reservation, reservation, has_grant=uid in self._grants)
        # An edit that leaves the reservation's terms alone does not cancel its arrival on a node.
        if not self.cache.refresh(reservation):
            self.cache.end_arrival(uid)
            self.cache.record(reservation)
            after = self.cache.holds.get(uid)
            if before and after and before.row == after.row:
                self._moves.restore_promises(before, after)
            self.pending.discard(uid)

    def delete(self, uid: str) -> None:
        self.cache.end_arrival(uid)
        self.cache.forget(uid)
        self._statuses.forget(uid)
        self.pending.discard(uid)
        self._grants.pop(uid, None)
        self._releasing.pop(uid, None)
        self._overrun.pop(uid, None)
        self._queue.cancel_timer(uid)

    def undo(self, uid: str) -> None:
        """Cancel the reservation's arrival on a node, because a write to it was refused."""
        self.cache.end_arrival(uid)
        self._queue.add(uid)

    def enqueue(self, uid: str) -> None:
        self._queue.add(uid)

    def resync(self) -> None:
        """Queue every reservation for another look, in case a wake-up was missed."""
        for uid in self.cache.reservations:
            self._queue.add(uid)
        self.sets.resync()

    def observe_pod(self, pod: Pod, *, exists: bool = True) -> None:
        """Take note that a bound pod changed or ended, or that a write to it was refused."""
        for uid in self._moves.settle_annotation(pod, exists=exists):
            self._queue.add(uid)
        if pod.allocation:
            self.note_grant(pod)
        if self._ledger.holds_on and (pod_info := self._ledger.pods.get(pod.uid)):
            self._filled_rows.add(pod_info.row)
        if exists and self.cache.reservations and self.cache.owners:
            self._note_free_pods((pod,))

    def note_grant(self, pod: Pod) -> None:
        """Remember the pod if it was scheduled into a reservation, as opposed to adopted."""
        allocation = pod.allocation
        if allocation and not allocation.adopted:
            self._grants.setdefault(allocation.uid, {})[pod.uid] = pod
            self._queue.add(allocation.uid)

    def note_joining(self, hold: Hold, now: float) -> None:
        """Expect room to come free if the owner that just joined has used the reservation up."""
        if not hold.is_open:
            self._releasing.setdefault(hold.reservation.uid, now)
            self.sets.expect_end(hold.reservation, now)

    def follow(self, changes: LedgerChanges) -> None:
        """Queue the reservations that these changes to the ledger concern."""
        for hold in changes.holds:
            self._queue.add(hold.reservation.uid)
            self.sets.enqueue_set_of(hold.reservation)
        self._follow_overruns(changes)
        for name in changes.nodes:
            for uid in self.cache.stored_on.get(name, ()):
                self._queue.add(uid)
        if changes.freed_rows or changes.everything:
            self.pending.wake_all()
            self._adopter.wake_blocked()
        self._note_free_pods(member.pod for member in changes.released)
        rules, self._rules_with_free_pods = self._rules_with_free_pods, {}
        for reservation in self.cache.owners.reservations_for(rules):
            if reservation.adopts or reservation.spec.pre_allocation:
                self.pending.wake(reservation.uid)
                self._adopter.enqueue(reservation)

    def run_sets(self, now: float) -> None:
        for uid in self.sets.run(now):
            self._queue.add(uid)

    def advance(self, now: float) -> None:
        """Reconcile the queued reservations and schedule the pending ones, ahead of any pod."""
        self._queue.advance(now)
        for uid in self._queue.pop_all():
            if reservation := self.cache.reservations.get(uid):
                self._review(reservation, now)
            else:
                self._grants.pop(uid, None)
        self.pending.place(now)

    def adopt(self, now: float, waiting_shapes: Iterable[Shape] | None = None) -> None:
        """Let reservations adopt running pods, unless a pod of `waiting_shapes` may need them."""
        for uid in self._adopter.run(waiting_shapes):
            self._releasing.setdefault(uid, now)
            if uid in self.cache.arriving:
                self._moves.finish_arrival_if_ready(uid, now)

    def report(self, now: float) -> None:
        """Bring statuses up to date, once nothing is left to decide."""
        self.pending.report(now)
        to_report, self._to_report = self._to_report, {}
        for uid in to_report:
            hold = self.cache.holds.get(uid)
            # A reservation that is skipped here is queued again when the obstacle ends.
            if hold and not hold.closed and self._writes.can_write(uid):
                reservation = hold.reservation
                self._statuses.send(reservation, status.available(hold, reservation.node, now))
                if hold.overrun and not find_condition(
                    reservation.status.conditions, status.INTACT
                ):
                    self._writes.notify(Notice(reservation, "Overrun", hold.overrun))

    def _follow_overruns(self, changes: LedgerChanges) -> None:
        """Queue the reservations whose overrun has changed, and those that may now leave."""
        rows, self._filled_rows = self._filled_rows | changes.freed_rows, set()
        rows.update(hold.row for hold in changes.holds)
        for row in sorted(rows & self._ledger.holds_on.keys()):
            for uid, hold in self._ledger.holds_on[row].items():
                overrun = overruns.describe_overrun(self.cache, hold) if hold.confirmed else ""
                if overrun != hold.overrun:
                    hold.overrun = overrun
                    self._queue.add(uid)
        if changes.freed_rows or changes.everything:
            for uid in self._overrun:
                self._queue.add(uid)

    def _leave_if_overrun(self, hold: Hold, now: float) -> None:
        """Move an empty reservation that is overrun, unless it can adopt what is in its way."""
        reservation, uid = hold.reservation, hold.reservation.uid
        if not (hold.overrun and overruns.may_leave(reservation)):
            return
        self._overrun[uid] = None
        if (
            self._moves.can_move(hold)
            and overruns.shortage(self.cache, hold, after_moves=True)
            and not (reservation.adopts and self.scheduler.adoption(reservation).into(hold))
            and (placement := self.scheduler.place_elsewhere(hold))
        ):
            hold.closed = True
            self._releasing.setdefault(uid, now)
            self._moves.begin_arrival(reservation, placement)
            self._moves.finish_arrival_if_ready(uid, now)

    def _review(self, reservation: Reservation, now: float) -> None:
        uid, hold = reservation.uid, self.cache.holds.get(reservation.uid)
        is_ours = self.cache.is_ours(reservation)
        if not (is_ours and hold and reservation.spec.allocate_once):
            self._grants.pop(uid, None)
        is_active = is_ours and not reservation.ended
        final_status = self._final_status(reservation, now) if is_active else None
        if (final_status or self._moves.lost_target(uid)) and not self._writes.in_flight(uid):
            self.cache.end_arrival(uid)
        is_moving = uid in self.cache.arriving
        is_deleted = isinstance(self._writes.in_flight(uid), Delete)
        self._overrun.pop(uid, None)
        if hold:
            self._set_closed(
                hold, not is_ours or is_moving or is_deleted or final_status is not None
            )
        if is_ours and hold and (not hold.is_open or hold.promised):
            self._releasing.setdefault(uid, now)
        else:
            self._releasing.pop(uid, None)

        if not is_ours:
            return
        if reservation.ended:
            self._delete_when_due(reservation, now)
        elif final_status:
            self.pending.discard(uid)
            self.sets.expect_end(reservation, now)
            if is_moving:
                self._set_closed(self.cache.arriving[uid], True)
            if self._writes.can_write(uid):
                self._statuses.send(reservation, final_status)
        else:
            self._queue.add_at(uid, reservation.deadline + _JUST_AFTER_SECONDS)
            self._reconcile_active(reservation, now)

    def _reconcile_active(self, reservation: Reservation, now: float) -> None:
        uid = reservation.uid
        is_held_up = self._writes.is_backing_off(uid) or self._moves.is_annotating(uid)
        if isinstance(self._writes.in_flight(uid), Delete):
            self.pending.discard(uid)
        elif uid in self.cache.arriving:
            self._moves.finish_arrival_if_ready(uid, now)
        elif reservation.node:
            self._to_report[uid] = None
            self._adopter.enqueue(reservation)
            self._leave_if_overrun(self.cache.holds[uid], now)
        elif reservation.terminating or is_held_up:
            self.pending.discard(uid)
        else:
            self.pending.add(uid)

    def _final_status(self, reservation: Reservation, now: float) -> ReservationStatus | None:
        """Return the Succeeded or Failed status if the reservation is over, and otherwise None."""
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

    def _delete_when_due(self, reservation: Reservation, now: float) -> None:
        """Delete an ended reservation after a day, or as soon as its node is gone."""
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

    def _note_free_pods(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            for rule in self.cache.owners.rules_for(pod):
                self._rules_with_free_pods[rule] = None


class PendingReservations:
    """Schedules pending reservations when they may fit, and reports why while they do not."""

    def __init__(
        self, scheduler: ReservationScheduler, moves: Moves, refresh_seconds: float
    ) -> None:
        self._scheduler, self._moves, self._refresh_seconds = scheduler, moves, refresh_seconds
        self._cache, self._writes = moves.cache, moves.writes
        self._arrival_of: dict[str, int] = {}
        self._arrivals = count()
        self.queue = WorkQueue(moves.writes, self._rank)
        self._failed_at: dict[str, int] = {}  # The ledger's generation when each last failed.
        self._explained: dict[str, tuple[int, float, str]] = {}  # Generation, time and message.
        self.next_refresh = math.inf

    def unplaced(self) -> list[Reservation]:
        """Return the reservations that fit no node, in scheduling order."""
        return [self._cache.reservations[uid] for uid in sorted(self._failed_at, key=self._rank)]

    def add(self, uid: str) -> None:
        self._arrival_of.setdefault(uid, next(self._arrivals))
        self.queue.add(uid)

    def discard(self, uid: str) -> None:
        self.queue.take(uid)
        for by_uid in (self._arrival_of, self._failed_at, self._explained):
            by_uid.pop(uid, None)

    def wake(self, uid: str) -> None:
        if uid in self._failed_at:
            self.queue.add(uid)

    def wake_all(self) -> None:
        for uid in self._failed_at:
            self.queue.add(uid)

    def place(self, now: float) -> None:
        for uid in self.queue.pop_all():
            reservation = self._cache.reservations[uid]
            if placement := self._scheduler.place(reservation):
                self._failed_at.pop(uid, None)
                self._moves.begin_arrival(reservation, placement)
                self._moves.finish_arrival_if_ready(uid, now)
            else:
                self._failed_at[uid] = self._cache.ledger.generation

    def wake_stale(self, now: float) -> None:
        """Queue the reservations that a new pod may have helped, or whose message is stale."""
        self.next_refresh = math.inf
        for uid, generation in self._failed_at.items():
            if generation != self._cache.ledger.generation:
                shape, refresh = self._cache.reservations[uid].shape, self._refresh_time(uid)
                if shape.terms or shape.spreads or refresh <= now:
                    self.queue.add(uid)
                else:
                    self.next_refresh = min(self.next_refresh, refresh)

    def report(self, now: float) -> None:
        """Write why each reservation is pending, finding the reason at most once per refresh."""
        generation = self._cache.ledger.generation
        for uid in filter(self._writes.can_write, self._failed_at):
            reservation, explained = self._cache.reservations[uid], self._explained.get(uid)
            if not explained or (explained[0] != generation and self._refresh_time(uid) <= now):
                message = self._scheduler.explain(reservation)
                explained = self._explained[uid] = generation, now, message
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
        return -reservation.priority, reservation.created, self._arrival_of[uid]
