"""How many more pods a cluster would bind, found by trying."""

from collections.abc import Callable, Iterable
from itertools import count

from msgspec.structs import replace

from moorage.api.membership import Membership
from moorage.api.pods import Pod
from moorage.ledger.holds import Occupant
from moorage.ledger.ledger import Ledger
from moorage.placement.search import Search, Spot

# Pods that affect each other are tried one at a time. Past this many, and past those wanted,
# the count stops.
_MOST_TRIED = 5000


class Headroom:
    """Nothing is preempted, and the ledger is left as it was."""

    def __init__(self, ledger: Ledger, search_for: Callable[[Pod], Search]) -> None:
        self._ledger, self._search_for = ledger, search_for
        self._uids = map("trial-{}".format, count())

    def measure(self, pod: Pod, wanted: int, ahead: Iterable[tuple[Pod, int]] = ()) -> int:
        """How many like `pod` fit, once those `ahead` have taken what they can."""
        with self._ledger.trial():
            for other, number in ahead:
                self._place(other, number)
            search = self._search_for(pod)
            if not search.fit.needs_only_room or pod.shape.claims or pod.shape.wish.affinity:
                return self._place(pod, max(wanted, _MOST_TRIED))
            reserved = 0
            while (spot := search.choose()) and spot.hold:
                self._occupy(pod, spot)
                reserved += 1
            return reserved + search.fit.demand.copies(search.fit.allowed.rows)

    def _place(self, pod: Pod, most: int) -> int:
        for placed in range(most):
            spot = self._search_for(pod).choose()
            if spot is None:
                return placed
            self._occupy(pod, spot)
        return most

    def _occupy(self, pod: Pod, spot: Spot) -> None:
        held = spot.hold.reservation if spot.hold else None
        membership = Membership(held.name, held.uid) if held else None
        twin = replace(pod, uid=next(self._uids))
        self._ledger.add(Occupant(twin, pod.shape, spot.row, membership))
