"""See pods and reservations to the nodes that were bought for them."""

from collections.abc import Iterable

from moorage.api.actions import MarkUnschedulable
from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.reservation import Reservation
from moorage.ledger.holds import Hold
from moorage.ledger.ledger import Ledger
from moorage.ledger.writes import Writes
from moorage.pools.nodeclaim.template import seat_key
from moorage.reservations.controller import ReservationController
from moorage.scheduler.other_schedulers import OtherSchedulersPods, is_unschedulable
from moorage.scheduler.scheduler import Scheduler

# How long a seat is kept for a pod that has not turned up, once its node is there.
_SEAT_SECONDS = 30 * 60


class Nominator:
    def __init__(
        self,
        ledger: Ledger,
        writes: Writes,
        scheduler: Scheduler,
        reservations: ReservationController,
        other_pods: OtherSchedulersPods,
    ) -> None:
        self._writes, self._other_pods = writes, other_pods
        self._ledger, self._scheduler, self._reservations = ledger, scheduler, reservations
        self.holds: dict[str, Hold] = {}  # Of reservations, on nodes that are expected.
        self._saved: list[tuple[str, str]] = []
        self._saved_until: float | None = None

    def stand_in_for(self, reservation: Reservation) -> Pod:
        shape = self._reservations.scheduler.selection_for(reservation).fit.incoming.shape
        return Pod(reservation.name, uid=reservation.uid, created=reservation.created, shape=shape)

    def waiting(self) -> Iterable[Shape]:
        queue = self._scheduler.queue
        pods = (*map(queue.first_of, queue.lines.values()), *self._other_pods.pods.values())
        return dict.fromkeys(pod.shape for pod in pods)

    def is_reservation(self, pod: Pod) -> bool:
        return pod.uid in self._reservations.cache.reservations

    def is_marked(self, pod: Pod) -> bool:
        return is_unschedulable(pod) or isinstance(
            self._writes.in_flight(pod.uid), MarkUnschedulable
        )

    def seat(self, pod: Pod, row: int) -> bool:
        if pod.uid in self._other_pods.pods:
            return self._other_pods.seat(pod, row)
        reservation = self._reservations.cache.reservations.get(pod.uid)
        if reservation is None:
            return self._scheduler.seat(pod, row)
        selection = self._reservations.scheduler.selection_for(reservation, expected_too=True)
        if row not in self._ledger.expected or not selection.placement_on(row):
            return False
        hold = self.holds[pod.uid] = Hold(reservation, row, confirmed=False)
        self._ledger.add_hold(hold)
        return True

    def save_seats(self, seats: Iterable[tuple[str, str]], *, afresh: bool = False) -> None:
        self._saved = [*(() if afresh else self._saved), *seats]
        self._saved_until = None

    def move_in(self, moves: dict[int, int | None]) -> None:
        names = self._ledger.nodes.names
        renamed = {names[old]: "" if new is None else names[new] for old, new in moves.items()}
        self._saved = [(key, renamed.get(node, node)) for key, node in self._saved]
        seats = self._other_pods.seats
        seats.update({uid: renamed[node] for uid, node in seats.items() if node in renamed})
        for uid, hold in list(self.holds.items()):
            if hold.row in moves:
                self._ledger.remove_hold(self.holds.pop(uid))
                self._reservations.scheduler.bought[uid] = renamed[names[hold.row]]
        self._scheduler.move_in(moves)

    def release_holds(self) -> None:
        """Those of reservations that no longer wait, or have changed."""
        reservations = self._reservations.cache.reservations
        for uid, hold in list(self.holds.items()):
            current = reservations.get(uid)
            if not (current and self._waits(current) and current.spec == hold.reservation.spec):
                self._ledger.remove_hold(self.holds.pop(uid))

    def fill_saved_seats(self, now: float) -> None:
        if self._saved_until is None:
            self._saved_until = now + _SEAT_SECONDS
        elif now > self._saved_until:
            self._saved = []
        if not self._saved:
            return
        other_pods, book = self._other_pods, self._reservations.cache
        unseated = [pod for uid, pod in other_pods.pods.items() if uid not in other_pods.seats]
        keys = {key for key, _ in self._saved}
        unseated += [
            self.stand_in_for(each)
            for each in book.reservations.values()
            if f"/{each.name}" in keys and self._waits(each) and each.uid not in self.holds
        ]
        if not (unseated or self._scheduler.queue):
            return
        ledger, waiting = self._ledger, dict[str, list[Pod]]()
        for pod in reversed([*self._scheduler.queue.pods.values(), *unseated]):
            if pod.uid not in ledger.pods:
                waiting.setdefault(seat_key(pod), []).append(pod)
        unused = []
        for key, node in self._saved:
            if not (pods := waiting.get(key)):
                unused.append((key, node))
            elif ledger.nodes.get(node) and self.seat(pods[-1], ledger.row_of(node)):
                pods.pop()
        self._saved = unused

    def _waits(self, reservation: Reservation) -> bool:
        is_placed = reservation.node or reservation.uid in self._reservations.cache.arriving
        return not (is_placed or reservation.ended or reservation.terminating)
