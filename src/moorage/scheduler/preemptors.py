"""Pods that have preempted others, and wait on their nominated nodes for the victims to go."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from moorage.api.core.pod import Pod
from moorage.api.koordinator.annotations import Allocation
from moorage.ledger.holds import Hold, PodInfo
from moorage.ledger.ledger import Ledger
from moorage.ledger.nominations import Cause, Nomination

# A victim that is not terminating by then was never deleted.
_DELETION_TIMEOUT_SECONDS = 10


class NominatedPreemptors:
    """A nominated pod's resources are reserved against pods of equal or lower priority."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.nominated = ledger.nominations.by_cause[Cause.PREEMPTION]
        self._victim_deadlines: dict[str, float] = {}  # By uid, earliest first.

    @property
    def next_deadline(self) -> float:
        return next(iter(self._victim_deadlines.values()), math.inf)

    def node_of(self, uid: str) -> str:
        nomination = self.nominated.get(uid)
        return nomination.node if nomination else ""

    def nominate(self, pod: Pod, node: str, hold: Hold | None = None) -> None:
        """Reserve room for a pod on a node, inside `hold` if given. An empty `node` frees it."""
        ledger = self._ledger
        if pod.uid in self.nominated:
            before = ledger.pods[pod.uid]
            if before.pod.shape is pod.shape and self.node_of(pod.uid) == node and not hold:
                return
            ledger.nominations.remove(pod.uid, Cause.PREEMPTION)
            ledger.remove(before)
        if node:
            # It counts as adopted, since waiting for a single-use reservation does not use it up.
            inside = Allocation(uid=hold.reservation.uid, adopted=True) if hold else None
            ledger.nominations.add(pod.uid, Nomination(node, Cause.PREEMPTION))
            ledger.add(PodInfo(pod, pod.shape.as_nominated(), ledger.row_of(node), inside))

    @contextmanager
    def as_seen_by(self, pod: Pod) -> Iterator[None]:
        """Hide from the ledger the pod's own nomination, and those of lower priority."""
        with self._ledger.trial():
            for uid in self.nominated:
                nominee = self._ledger.pods.get(uid)
                if nominee and (uid == pod.uid or nominee.pod.priority < pod.priority):
                    self._ledger.remove(nominee)
            yield

    def mark_victim(self, victim: Pod, now: float) -> bool:
        """Note that a pod is about to be deleted. Return False if it is already on its way out."""
        if self._is_leaving(victim):
            return False
        self._victim_deadlines[victim.uid] = now + _DELETION_TIMEOUT_SECONDS
        return True

    def forget_victim(self, uid: str) -> None:
        self._victim_deadlines.pop(uid, None)

    def expire(self, now: float) -> bool:
        """Forget the victims that were not deleted in time, and say whether there were any."""
        expired = self.next_deadline <= now
        while self.next_deadline <= now:
            del self._victim_deadlines[next(iter(self._victim_deadlines))]
        return expired

    def awaits_victims(self, pod: Pod) -> bool:
        return pod.uid in self.nominated and any(
            other.pod.priority < pod.priority and self._is_leaving(other.pod)
            for other in self._ledger.pods_on[self._ledger.pods[pod.uid].row].values()
        )

    def _is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or pod.uid in self._victim_deadlines
