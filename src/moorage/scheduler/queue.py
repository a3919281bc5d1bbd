"""Pods that wait for a node, served by priority, then age, then order of arrival."""

import heapq
import math
from collections import Counter
from collections.abc import Hashable
from itertools import count

from moorage.api.core.pod import Pod, Shape

# Ends in a serial number, so that the uid or the line after it is never compared.
_Entry = tuple[int, float, int, int, "str | EquivalenceClass"]


class EquivalenceClass:
    """Pods that fit nowhere, and for the same reasons. One attempt answers for them all."""

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.uids: dict[str, None] = {}
        self.entries: list[_Entry] = []
        self.awake = False
        self.tried_generation = -1
        self.needs_only_room = False
        self.put_off_preempting = False  # Until it is known that no node can be bought.
        self.remark = ""  # Why none can be.
        self.awaits_claim = False  # Karpenter must not hear of its pods meanwhile.
        self.message = ""
        self.explained_generation = -1
        self.explained_at = -math.inf
        self.unreported: dict[str, None] = {}


class SchedulingQueue:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}  # As last observed, whether queued or decided.
        self.lines: dict[Hashable, EquivalenceClass] = {}
        self.line_of: dict[str, EquivalenceClass] = {}
        self.shapes: Counter[Shape] = Counter()  # Of `pods`.
        self.parkings = 0
        self._heap: list[_Entry] = []
        self._entry_of: dict[str, _Entry] = {}  # Any other entry for the pod is stale.
        self._ticket_of: dict[str, int] = {}
        self._serials = count()

    def __bool__(self) -> bool:
        """Whether there may be a pod to try."""
        return bool(self._heap)

    def see(self, pod: Pod) -> None:
        """Queue a pod, unless it is in a line and has not changed in a way that matters."""
        before = self.pods.get(pod.uid)
        self.pods[pod.uid] = pod
        if before is None or before.shape is not pod.shape:
            self.shapes[pod.shape] += 1
            if before:
                self._uncount(before.shape)
        elif line := self.line_of.get(pod.uid):
            line.unreported[pod.uid] = None
            return
        self.push(pod)

    def push(self, pod: Pod) -> None:
        self.withdraw(pod.uid)
        heapq.heappush(self._heap, self._new_entry(pod))

    def withdraw(self, uid: str) -> None:
        self._entry_of.pop(uid, None)
        if line := self.line_of.pop(uid, None):
            del line.uids[uid]
            line.unreported.pop(uid, None)
            if not line.uids:
                del self.lines[line.key]
            elif len(line.entries) > 2 * len(line.uids) + 16:
                line.entries = sorted(self._entry_of[each] for each in line.uids)

    def forget(self, uid: str) -> None:
        if pod := self.pods.pop(uid, None):
            self._uncount(pod.shape)
            self._ticket_of.pop(uid, None)
            self.withdraw(uid)

    def pop(self) -> Pod | None:
        """The next pod to try. One from a line stays in it until it is withdrawn."""
        while self._heap:
            entry = heapq.heappop(self._heap)
            item = entry[-1]
            if isinstance(item, str):
                if self._entry_of.get(item) is entry:
                    del self._entry_of[item]
                    return self.pods[item]
            elif item.awake and item.uids:
                head = self._head(item)
                if head[:3] > entry[:3]:
                    self._call(item)
                    continue
                heapq.heappush(self._heap, entry)
                return self.pods[str(head[-1])]
        return None

    def park(self, pod: Pod, key: Hashable) -> EquivalenceClass:
        line = self.line_of.get(pod.uid)
        if line is None or line.key != key:
            self.withdraw(pod.uid)
            line = self.lines.get(key) or self.lines.setdefault(key, EquivalenceClass(key))
            self.line_of[pod.uid] = line
            self.parkings += 1
            line.uids[pod.uid] = line.unreported[pod.uid] = None
            heapq.heappush(line.entries, self._new_entry(pod))
        line.awake = False
        return line

    def wake(self, line: EquivalenceClass) -> None:
        if not line.awake:
            line.awake = True
            self._call(line)

    def break_up_lines(self) -> None:
        for uid in list(self.line_of):
            self.push(self.pods[uid])

    def parked(self) -> list[Pod]:
        """The pods of all lines, in their order."""
        return [self.pods[uid] for uid in sorted(self.line_of, key=self._entry_of.__getitem__)]

    def first_of(self, line: EquivalenceClass) -> Pod:
        return self.pods[next(iter(line.uids))]

    def _call(self, line: EquivalenceClass) -> None:
        """Put the line in the queue, at its first pod's place."""
        priority, created, ticket, _, _ = self._head(line)
        heapq.heappush(self._heap, (priority, created, ticket, next(self._serials), line))

    def _head(self, line: EquivalenceClass) -> _Entry:
        while self._entry_of.get(str(line.entries[0][-1])) is not line.entries[0]:
            heapq.heappop(line.entries)
        return line.entries[0]

    def _new_entry(self, pod: Pod) -> _Entry:
        serial = next(self._serials)
        ticket = self._ticket_of.setdefault(pod.uid, serial)
        entry = -pod.shape.needs.priority, pod.created, ticket, serial, pod.uid
        self._entry_of[pod.uid] = entry
        return entry

    def _uncount(self, shape: Shape) -> None:
        self.shapes[shape] -= 1
        if not self.shapes[shape]:
            self.shapes.pop(shape)
