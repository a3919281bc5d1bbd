"""The bindings to look at, now or later."""

import heapq
import math
from itertools import count

from moorage.api.karmada.bindings import Binding


class Agenda:
    """Serves by priority, then age, then order of arrival."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, float, int, str]] = []
        self._listed: dict[str, int] = {}  # With the priority that each is listed under.
        self._tickets: dict[str, int] = {}
        self._serials = count()
        self._alarms: list[tuple[float, str]] = []
        self._alarm_of: dict[str, float] = {}

    def __bool__(self) -> bool:
        return bool(self._listed)

    @property
    def next_alarm(self) -> float:
        alarms = self._alarms
        while alarms and self._alarm_of.get(alarms[0][1]) != alarms[0][0]:
            heapq.heappop(alarms)
        return alarms[0][0] if alarms else math.inf

    def add(self, binding: Binding) -> None:
        uid, priority = binding.uid, binding.priority
        if self._listed.get(uid) != priority:
            self._listed[uid] = priority
            ticket = self._tickets.setdefault(uid, next(self._serials))
            heapq.heappush(self._heap, (-priority, binding.created, ticket, uid))

    def pop(self) -> str:
        while True:
            rank, _, _, uid = heapq.heappop(self._heap)
            if self._listed.get(uid) == -rank:
                del self._listed[uid]
                return uid

    def forget(self, uid: str) -> None:
        self._listed.pop(uid, None)
        self._tickets.pop(uid, None)
        self._alarm_of.pop(uid, None)

    def remind(self, uid: str, time: float) -> None:
        """Only a binding's earliest alarm is kept."""
        if time < self._alarm_of.get(uid, math.inf):
            self._alarm_of[uid] = time
            heapq.heappush(self._alarms, (time, uid))

    def ring(self, now: float) -> list[str]:
        uids = []
        while self.next_alarm <= now:
            uids.append(heapq.heappop(self._alarms)[1])
            del self._alarm_of[uids[-1]]
        return uids
