"""The queue of pods that wait for a node, served by priority, then age, then order of arrival."""

import heapq
import math
from collections import Counter
from collections.abc import Hashable
from itertools import count

from moorage.api.core.pod import Pod, Shape

# The serial number is unique, so the uid or the class after it is never compared.
_Entry = tuple[int, float, int, int, "str | EquivalenceClass"]


class EquivalenceClass:
    """Equal pods that fit nowhere. They are parked together, and one attempt answers for all."""

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.uids: dict[str, None] = {}
        self.entries: list[_Entry] = []
        self.awake = False
        self.tried_generation = -1
        self.needs_only_room = False
        self.defers_preemption = False  # It waits to hear whether a pool launches a node for it.
        self.launch_reason = ""  # Why no pool launches a node for it.
        self.message = ""
        self.explained_generation = -1
        self.explained_at = -math.inf
        self.unreported: dict[str, None] = {}  # The pods that may not have `message` yet.


class SchedulingQueue:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}  # As last observed, whether queued or decided.
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.class_of: dict[str, EquivalenceClass] = {}
        self.shapes: Counter[Shape] = Counter()  # How many of `pods` have each shape.
        self.times_parked = 0
        self._heap: list[_Entry] = []
        self._entry_of: dict[str, _Entry] = {}  # Any other entry for the pod is stale.
        self._arrival_of: dict[str, int] = {}
        self._serials = count()

    def __bool__(self) -> bool:
        """Whether there may be a pod to try."""
        return bool(self._heap)

    def upsert(self, pod: Pod) -> None:
        """Queue a pod, unless it is parked and has not changed in a way that matters."""
        before = self.pods.get(pod.uid)
        self.pods[pod.uid] = pod
        if before is None or before.shape is not pod.shape:
            self.shapes[pod.shape] += 1
            if before:
                self._uncount(before.shape)
        elif pod_class := self.class_of.get(pod.uid):
            pod_class.unreported[pod.uid] = None
            return
        self.push(pod)

    def push(self, pod: Pod) -> None:
        self.withdraw(pod.uid)
        heapq.heappush(self._heap, self._new_entry(pod))

    def withdraw(self, uid: str) -> None:
        """Take a pod out of the queue or its class. It stays in `pods` until it is forgotten."""
        self._entry_of.pop(uid, None)
        if pod_class := self.class_of.pop(uid, None):
            del pod_class.uids[uid]
            pod_class.unreported.pop(uid, None)
            if not pod_class.uids:
                del self.classes[pod_class.key]
            elif len(pod_class.entries) > 2 * len(pod_class.uids) + 16:
                pod_class.entries = sorted(self._entry_of[member] for member in pod_class.uids)

    def forget(self, uid: str) -> None:
        if pod := self.pods.pop(uid, None):
            self._uncount(pod.shape)
            self._arrival_of.pop(uid, None)
            self.withdraw(uid)

    def pop(self) -> Pod | None:
        """Return the next pod to try. A parked one stays in its class until it is withdrawn."""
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
                    self._enqueue_class(item)
                    continue
                heapq.heappush(self._heap, entry)
                return self.pods[str(head[-1])]
        return None

    def park(self, pod: Pod, key: Hashable) -> EquivalenceClass:
        pod_class = self.class_of.get(pod.uid)
        if pod_class is None or pod_class.key != key:
            self.withdraw(pod.uid)
            pod_class = self.classes.get(key) or self.classes.setdefault(key, EquivalenceClass(key))
            self.class_of[pod.uid] = pod_class
            self.times_parked += 1
            pod_class.uids[pod.uid] = pod_class.unreported[pod.uid] = None
            heapq.heappush(pod_class.entries, self._new_entry(pod))
        pod_class.awake = False
        return pod_class

    def wake(self, pod_class: EquivalenceClass) -> None:
        if not pod_class.awake:
            pod_class.awake = True
            self._enqueue_class(pod_class)

    def requeue_parked(self) -> None:
        for uid in list(self.class_of):
            self.push(self.pods[uid])

    def parked(self) -> list[Pod]:
        """Return the pods of all classes, in the order in which they are served."""
        return [self.pods[uid] for uid in sorted(self.class_of, key=self._entry_of.__getitem__)]

    def first_of(self, pod_class: EquivalenceClass) -> Pod:
        return self.pods[next(iter(pod_class.uids))]

    def _enqueue_class(self, pod_class: EquivalenceClass) -> None:
        """Put a class in the queue, at its first pod's place."""
        priority, created, arrival, _, _ = self._head(pod_class)
        heapq.heappush(self._heap, (priority, created, arrival, next(self._serials), pod_class))

    def _head(self, pod_class: EquivalenceClass) -> _Entry:
        while self._entry_of.get(str(pod_class.entries[0][-1])) is not pod_class.entries[0]:
            heapq.heappop(pod_class.entries)
        return pod_class.entries[0]

    def _new_entry(self, pod: Pod) -> _Entry:
        serial = next(self._serials)
        arrival = self._arrival_of.setdefault(pod.uid, serial)
        entry = -pod.shape.needs.priority, pod.created, arrival, serial, pod.uid
        self._entry_of[pod.uid] = entry
        return entry

    def _uncount(self, shape: Shape) -> None:
        self.shapes[shape] -= 1
        if not self.shapes[shape]:
            self.shapes.pop(shape)
