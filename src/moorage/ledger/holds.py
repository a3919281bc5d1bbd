"""What takes room on a node: pods, and the holds of reservations."""

from msgspec import Struct

from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.annotations import Allocation
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.quantity import PODS, Resources


class PodInfo(Struct, frozen=True, eq=False, gc=False):
    """A pod on a node: seen there, sent there, or nominated for it."""

    pod: Pod  # As last observed, so without a node until its binding is seen.
    shape: Shape
    row: int
    allocation: Allocation | None = None  # As decided, which may be ahead of the pod's.


class Hold:
    """A reservation's room on one node. One that is moving has two."""

    def __init__(self, reservation: Reservation, row: int, *, confirmed: bool = True) -> None:
        self.reservation = reservation
        self.row = row
        self.confirmed = confirmed  # The reservation's status has been seen to say so.
        self.closed = False  # It keeps its room, but admits nobody.
        self.members: dict[str, PodInfo] = {}
        self.usable = reservation.usable
        self.allocated = dict.fromkeys(self.usable, 0)
        # Running pods that are being adopted. They take the hold's room at once, but keep their
        # own until the write is seen.
        self.promised: dict[str, Resources] = {}
        self._scheduled_members = 0

    @property
    def is_open(self) -> bool:
        """A single-use reservation is spent from the decision, not from its status write."""
        spent = self._scheduled_members and self.reservation.spec.allocate_once
        return not (self.closed or spent)

    def left(self, resource: str) -> int:
        """What another owner may still take."""
        if resource not in self.usable:
            return 0
        left = self.usable[resource] - self.allocated[resource]
        for requests in self.promised.values():
            left -= share(requests, resource)
        return max(0, left)

    def idle(self) -> dict[str, int]:
        """What it takes from the node beyond its members' own requests."""
        return {
            name: size - min(self.allocated[name], self.usable[name])
            for name, size in self.reservation.allocatable.items()
            if name != PODS
        }

    def count(self, pod_info: PodInfo, sign: int) -> None:
        if sign > 0:
            self.members[pod_info.pod.uid] = pod_info
        else:
            del self.members[pod_info.pod.uid]
        for name in self.allocated:
            self.allocated[name] += sign * share(pod_info.shape.needs.requests, name)
        if pod_info.allocation and not pod_info.allocation.adopted:
            self._scheduled_members += sign


def share(requests: Resources, resource: str) -> int:
    """What a pod takes of a reserved resource. Reserved `pods` count owners."""
    return 1 if resource == PODS else requests.get(resource, 0)
