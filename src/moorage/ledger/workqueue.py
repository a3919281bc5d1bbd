"""The work queue through which every controller is woken, as in client-go."""

import heapq
import math
from collections.abc import Callable, Hashable
from itertools import count
from typing import Generic, TypeVar

from moorage.api.actions import Action
from moorage.ledger.writes import Writes

K = TypeVar("K", bound=Hashable)

Rank = tuple[float, ...]


class WorkQueue(Generic[K]):
    """Holds the keys that need another look: now, at some time, or once a write has ended.

    A key is queued at most once, however often it is added. Keys are served by `rank`, lowest
    first, and otherwise in the order in which they were added.
    """

    def __init__(self, writes: Writes, rank: Callable[[K], Rank] = lambda _: ()) -> None:
        self.writes, self._rank = writes, rank
        self._serials = count()
        # Each heap may hold stale entries. The dictionary beside it says which entry is current.
        self._ready_heap: list[tuple[Rank, int, K]] = []
        self._ready: dict[K, Rank] = {}
        self._timer_heap: list[tuple[float, int, K]] = []
        self._timers: dict[K, float] = {}

    def __len__(self) -> int:
        return len(self._ready)

    def __contains__(self, key: K) -> bool:
        return key in self._ready

    @property
    def next_wake(self) -> float:
        """When the next key that was added with `add_at` is due."""
        heap = self._timer_heap
        while heap and self._timers.get(heap[0][2]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else math.inf

    def add(self, key: K) -> None:
        rank = self._rank(key)
        if self._ready.get(key) != rank:
            self._ready[key] = rank
            heapq.heappush(self._ready_heap, (rank, next(self._serials), key))

    def add_at(self, key: K, time: float) -> None:
        """Add the key at that time. Only its earliest time is kept, so each look sets the next."""
        if time < self._timers.get(key, math.inf):
            self._timers[key] = time
            heapq.heappush(self._timer_heap, (time, next(self._serials), key))

    def add_when_written(self, key: K, uid: str) -> None:
        """Add the key when the present or next write to the object with this uid has ended."""
        self.writes.when_writable(uid, (self, key), lambda: self.add(key))

    def can_write(self, key: K, uid: str) -> bool:
        """Say whether the object can be written to now. If not, add the key once it can."""
        if self.writes.can_write(uid):
            return True
        self.add_when_written(key, uid)
        return False

    def send(self, key: K, action: Action) -> bool:
        """Send a write unless another is in its way, and add the key once either has ended."""
        uid = action.target.uid
        is_sent = self.writes.can_write(uid)
        if is_sent:
            self.writes.send(action)
        self.add_when_written(key, uid)
        return is_sent

    def has_come(self, key: K, time: float, now: float) -> bool:
        """Say whether the time has come. If not, add the key when it does."""
        if time > now:
            self.add_at(key, time)
        return time <= now

    def advance(self, now: float) -> None:
        """Add the keys whose time has come."""
        while self.next_wake <= now:
            key = heapq.heappop(self._timer_heap)[2]
            del self._timers[key]
            self.add(key)

    def pop(self) -> K:
        while True:
            rank, _, key = heapq.heappop(self._ready_heap)
            if self._ready.get(key) == rank:
                del self._ready[key]
                return key

    def pop_all(self) -> list[K]:
        """Take the keys that are queued now. Any added meanwhile wait for the next call."""
        return [self.pop() for _ in range(len(self))]

    def take(self, key: K) -> bool:
        """Take one key out of turn, and say whether it was queued."""
        was_queued = self._ready.pop(key, None) is not None
        if len(self._ready_heap) > 2 * len(self._ready) + 16:
            live = (entry for entry in self._ready_heap if self._ready.get(entry[2]) == entry[0])
            self._ready_heap = sorted({entry[2]: entry for entry in live}.values())
        return was_queued

    def cancel_timer(self, key: K) -> None:
        self._timers.pop(key, None)

    def forget(self, key: K) -> None:
        self.take(key)
        self.cancel_timer(key)
