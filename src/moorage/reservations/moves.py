"""Carry out adoptions and arrivals, in an order of writes that a crash cannot spoil.

Pods are marked first, which means nothing until the reservation is on their node. One status
write then puts it there, so the quantity reserved never dips.
"""

from msgspec.structs import replace

from moorage.api.actions import Patch
from moorage.api.core.pod import Pod
from moorage.api.koordinator.annotations import Allocation
from moorage.api.koordinator.reservation import Reservation
from moorage.ledger.holds import Hold, PodInfo
from moorage.ledger.writes import Writes
from moorage.reservations import status
from moorage.reservations.adoption import ReservationPlacement
from moorage.reservations.cache import ReservationCache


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
