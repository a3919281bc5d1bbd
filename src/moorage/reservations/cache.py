"""The reservations that there are, and the holds that they have in the ledger."""

from collections.abc import Callable, Iterator

from moorage.api.koordinator.reservation import Reservation
from moorage.ledger.holds import Hold
from moorage.ledger.ledger import Ledger
from moorage.reservations.owners import OwnerIndex


class ReservationCache:
    def __init__(self, ledger: Ledger, serves: Callable[[str], bool]) -> None:
        self.ledger = ledger
        self.reservations: dict[str, Reservation] = {}
        self.holds: dict[str, Hold] = {}  # Where each is stored to be.
        self.arriving: dict[str, Hold] = {}  # Where each has been decided to go.
        self.stored_on: dict[str, dict[str, None]] = {}  # Uids by node name, ended ones too.
        self.owners = OwnerIndex()  # Of those that are ours and have not ended.
        self.revision = 0  # Changes whenever the holds, or whom they are for, do.
        self._serves = serves

    def is_ours(self, reservation: Reservation) -> bool:
        return self._serves(reservation.shape.needs.scheduler)

    def holds_of(self, uid: str) -> Iterator[Hold]:
        return filter(None, (self.holds.get(uid), self.arriving.get(uid)))

    def refresh(self, reservation: Reservation) -> bool:
        """Take a new version in place. False, with nothing done, if its terms have changed."""
        before = self.reservations.get(reservation.uid)
        if before is None or _terms(before) != _terms(reservation):
            return False
        self._index(reservation)
        for hold in self.holds_of(reservation.uid):
            hold.reservation = reservation
        return True

    def record(self, reservation: Reservation) -> None:
        """Follow what is stored, with a new hold."""
        uid = reservation.uid
        self.forget(uid)
        self._index(reservation)
        self.revision += 1
        self.stored_on.setdefault(reservation.status.node_name, {})[uid] = None
        if reservation.node:
            hold = self.holds[uid] = Hold(reservation, self.ledger.row_of(reservation.node))
            self.ledger.add_hold(hold)

    def forget(self, uid: str) -> None:
        if reservation := self.reservations.pop(uid, None):
            self.owners.discard(reservation)
            self.revision += 1
            neighbours = self.stored_on[reservation.status.node_name]
            del neighbours[uid]
            if not neighbours:
                del self.stored_on[reservation.status.node_name]
        if hold := self.holds.pop(uid, None):
            self.ledger.remove_hold(hold)

    def begin_arrival(self, reservation: Reservation, row: int) -> Hold:
        hold = self.arriving[reservation.uid] = Hold(reservation, row, confirmed=False)
        self.ledger.add_hold(hold)
        self.revision += 1
        return hold

    def end_arrival(self, uid: str) -> None:
        self.ledger.remove_hold(self.arriving.pop(uid))
        self.revision += 1

    def _index(self, reservation: Reservation) -> None:
        self.reservations[reservation.uid] = reservation
        if self.is_ours(reservation) and not reservation.ended:
            self.owners.add(reservation)


def _terms(reservation: Reservation) -> tuple[object, ...]:
    r = reservation
    return (
        r.phase, r.status.node_name, r.shape, r.allocatable, r.spec, r.labels, r.adopts,
        r.withheld, r.restricted_to, r.terminating,
    )  # fmt: skip
