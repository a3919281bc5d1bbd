"""Orders the writes that wait to be sent, so that no pod waits behind bookkeeping."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from enum import IntEnum
from itertools import cycle
from typing import NamedTuple

from moorage.api.actions import Action, MarkUnschedulable, Patch
from moorage.api.karpenter.labels import DO_NOT_DISRUPT
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Deleted, Event

WRITERS = 32
# The other writers stay free for urgent writes, even if a webhook makes every patch hang.
_MOST_BACKGROUND_WRITERS = 24
_ANNOTATED_KINDS = ("Node", "NodeClaim")
_REPORTED_KINDS = ("NodePool", "Cohort", "ReservationSet")


class Urgency(IntEnum):
    URGENT = 0  # It gives or takes room: a binding, an eviction, a claim, a loan, a taint.
    SIGNAL = 1  # Another controller may act on it, as Karpenter does on a pod's condition.
    BOOKKEEPING = 2  # It only informs, as a node's price or a pool's status does.


# Whose turn it is. A turn that finds nothing goes to the most urgent write that there is.
_TURNS = (*[Urgency.URGENT] * 8, Urgency.SIGNAL, Urgency.BOOKKEEPING)


def urgency_of(action: Action) -> Urgency:
    match action:
        case MarkUnschedulable(nominated_node=""):
            return Urgency.SIGNAL
        case Patch(target=Reservation() as reservation, patch={"status": status}):
            place = status.get("nodeName") or "", status.get("phase")
            if place == (reservation.node, reservation.phase):
                return Urgency.SIGNAL
        case Patch(status=True) if action.target.kind.name in _REPORTED_KINDS:
            return Urgency.BOOKKEEPING
        case Patch(patch={"metadata": {"annotations": annotations}, **others}) if not others:
            if action.target.kind.name in _ANNOTATED_KINDS:
                return Urgency.SIGNAL if DO_NOT_DISRUPT in annotations else Urgency.BOOKKEEPING
    return Urgency.URGENT


class QueuedWrite(NamedTuple):
    action: Action
    urgency: Urgency
    queued_at: float  # A monotonic time.


class WriteQueue:
    """Holds actions until a writer takes them, and counts them until it is done.

    A write that is not urgent is dropped once its object has changed or has a newer write. The
    engine has stopped waiting for it by then, so it needs no outcome.
    """

    def __init__(self) -> None:
        self._urgent: deque[QueuedWrite] = deque()
        self._background: dict[Urgency, OrderedDict[str, QueuedWrite]] = {
            Urgency.SIGNAL: OrderedDict(),  # Each is keyed by the uid of the write's target.
            Urgency.BOOKKEEPING: OrderedDict(),
        }
        self._turns = cycle(_TURNS)
        self._urgent_taken = self._background_taken = 0
        self._idle_writers: deque[asyncio.Future[None]] = deque()

    def __len__(self) -> int:
        """Count the writes that are queued or being sent."""
        queued = sum(map(len, self._background.values()))
        return self.urgent_count + self._background_taken + queued

    @property
    def urgent_count(self) -> int:
        return len(self._urgent) + self._urgent_taken

    @property
    def has_urgent_waiting(self) -> bool:
        return bool(self._urgent)

    def put(self, action: Action) -> None:
        write = QueuedWrite(action, urgency_of(action), time.monotonic())
        for waiting in self._background.values():
            waiting.pop(action.target.uid, None)
        if write.urgency is Urgency.URGENT:
            self._urgent.append(write)
        else:
            self._background[write.urgency][action.target.uid] = write
        if self._idle_writers and not (writer := self._idle_writers.pop()).done():
            writer.set_result(None)

    def drop_overtaken(self, events: Sequence[Event]) -> None:
        for waiting in filter(None, self._background.values()):
            for event in events:
                seen = event.last if isinstance(event, Deleted) else event
                write = waiting.get(seen.uid)
                if write and (seen is not event or seen.version != write.action.target.version):
                    del waiting[seen.uid]

    async def get(self) -> QueuedWrite:
        """Wait for the next write. The caller must pass it to `done`, and then ask again."""
        while (write := self._take()) is None:
            self._idle_writers.append(asyncio.get_running_loop().create_future())
            await self._idle_writers[-1]
        return write

    def done(self, write: QueuedWrite) -> None:
        if write.urgency is Urgency.URGENT:
            self._urgent_taken -= 1
        else:
            self._background_taken -= 1

    def _take(self) -> QueuedWrite | None:
        has_free_writer = self._background_taken < _MOST_BACKGROUND_WRITERS
        for urgency in (next(self._turns), *Urgency):
            if urgency is Urgency.URGENT:
                if self._urgent:
                    self._urgent_taken += 1
                    return self._urgent.popleft()
            elif has_free_writer and (waiting := self._background[urgency]):
                self._background_taken += 1
                return waiting.popitem(last=False)[1]
        return None
