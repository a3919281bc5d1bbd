"""Find the reservations whose node no longer has the room that they have left."""

from collections import Counter

from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.moorage.reservation_set import SET_LABEL
from moorage.api.wording import listed, some
from moorage.ledger.holds import Hold, PodInfo, share
from moorage.reservations.cache import ReservationCache
from moorage.reservations.scheduling import NO_CLAIMS


def may_leave(reservation: Reservation) -> bool:
    """Say whether the reservation goes to another node when it is empty and overrun."""
    return reservation.adopts or SET_LABEL in reservation.labels


def shortage(cache: ReservationCache, hold: Hold, *, after_moves: bool = False) -> Resources:
    """Return how much of what the hold has left its node lacks. Only stored facts are counted.

    With `after_moves`, the reservations that are already leaving the node are not.
    """
    ledger, row = cache.ledger, hold.row
    node = ledger.nodes.nodes[row]
    # The ledger also counts what is in flight, so it is short of at least as much.
    names = (*hold.usable, PODS)
    suspects = [name for name in names if ledger.resources[name].free_at[row] < 0]
    if node and ledger.devices:  # A hold keeps no device that only a DeviceClass offers.
        backed = (name for name in hold.usable if name in ledger.devices.backing)
        suspects += [name for name in backed if not node.allocatable.get(name)]
    if node is None or not suspects:
        return {}
    pods = _counted_pods(cache, row)
    lefts = {other: _left(other) for other in ledger.holds_on[row].values() if other.confirmed}
    reserved: Counter[str] = Counter()
    for other, left in lefts.items():
        if not (after_moves and other.reservation.uid in cache.arriving):
            reserved.update(left)
    # An owner takes over its reservation's pod slot, so an empty one needs just one that is free.
    own = lefts[hold] | {PODS: int(not hold.members)}
    reserved[PODS] = own[PODS]
    lacking = {}
    for name in suspects:
        taken = sum(share(info.shape.needs.requests, name) for info in pods) + reserved[name]
        if (amount := min(own.get(name, 0), taken - node.allocatable.get(name, 0))) > 0:
            lacking[name] = amount
    return lacking


def describe_overrun(cache: ReservationCache, hold: Hold) -> str:
    """Return what the hold lacks and which pods are in its way, or "" if it is intact."""
    if hold.reservation.shape.device_claims:  # It got those after it was placed.
        return NO_CLAIMS
    if not (lacking := shortage(cache, hold)):
        return ""
    others = [
        info
        for info in _counted_pods(cache, hold.row)
        if info.pod.uid not in hold.members
        and any(share(info.shape.needs.requests, name) for name in lacking)
    ]

    def blame(info: PodInfo) -> tuple[object, ...]:
        is_expected = cache.ledger.hold_of(info) is not None or info.shape.is_daemon_or_static
        return is_expected, -info.pod.created, info.pod.key

    opening = f"{hold.reservation.node} lacks {listed(lacking)} of the room that it has left"
    if not others:
        return f"{opening}, since the node is too small for what is reserved on it"
    names = some(["/".join(info.pod.key) for info in sorted(others, key=blame)], most=5)
    return f"{opening}; in the way: {names}"


def _counted_pods(cache: ReservationCache, row: int) -> list[PodInfo]:
    pods = cache.ledger.pods_on[row].values()
    return [info for info in pods if info.pod.node and not info.shape.reservation_options.ignores]


def _left(hold: Hold) -> dict[str, int]:
    """Return what the hold takes beyond the requests of those members that are bound."""
    bound = [info.shape.needs.requests for info in hold.members.values() if info.pod.node]
    return {
        name: size - min(sum(share(asked, name) for asked in bound), hold.usable[name])
        for name, size in hold.reservation.allocatable.items()
    }
