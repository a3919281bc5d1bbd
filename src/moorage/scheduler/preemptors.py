"""Preemptors that wait for their victims to go. Each holds its room against all but its betters."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from moorage.api.core.pod import Pod
from moorage.api.koordinator.annotations import Allocation
from moorage.ledger.holds import Hold, PodInfo
from moorage.ledger.ledger import Ledger

# A victim that is not terminating by then was never deleted.
_DELETION_PATIENCE_SECONDS = 10


class Nominations:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.nominees: dict[str, PodInfo] = {}
        self._doomed: dict[str, float] = {}  # Deadlines, earliest first.

    @property
    def next_deadline(self) -> float:
        return next(iter(self._doomed.values()), math.inf)

    def node_of(self, uid: str) -> str:
        nominee = self.nominees.get(uid)
        return self._ledger.nodes.names[nominee.row] if nominee else ""

    def nominate(self, pod: Pod, node: str, hold: Hold | None = None) -> None:
        """With no node, the nomination ends. With a hold, the room that it keeps is in there."""
        before = self.nominees.get(pod.uid)
        if before and before.pod.shape is pod.shape and self.node_of(pod.uid) == node and not hold:
            return
        if before:
            self._ledger.remove(self.nominees.pop(pod.uid))
        if node:
            # As if adopted, since waiting for a single-use reservation does not use it up.
            inside = Allocation(uid=hold.reservation.uid, adopted=True) if hold else None
            nominee = PodInfo(pod, pod.shape.as_nominated(), self._ledger.row_of(node), inside)
            self.nominees[pod.uid] = nominee
            self._ledger.add(nominee)

    @contextmanager
    def as_seen_by(self, pod: Pod) -> Iterator[None]:
        with self._ledger.trial():
            for uid, nominee in self.nominees.items():
                if uid == pod.uid or nominee.pod.priority < pod.priority:
                    self._ledger.remove(nominee)
            yield

    def doom(self, victim: Pod, now: float) -> bool:
        """False if it is already on its way out."""
        if self._is_leaving(victim):
            return False
        self._doomed[victim.uid] = now + _DELETION_PATIENCE_SECONDS
        return True

    def see_leaving(self, uid: str) -> None:
        self._doomed.pop(uid, None)

    def expire(self, now: float) -> bool:
        """Whether some victim has outlived its deletion, so that its preemptor should try again."""
        expired = self.next_deadline <= now
        while self.next_deadline <= now:
            del self._doomed[next(iter(self._doomed))]
        return expired

    def awaits_victims(self, pod: Pod) -> bool:
        nominee = self.nominees.get(pod.uid)
        return nominee is not None and any(
            each.pod.priority < pod.priority and self._is_leaving(each.pod)
            for each in self._ledger.pods_on[nominee.row].values()
        )

    def _is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or pod.uid in self._doomed
