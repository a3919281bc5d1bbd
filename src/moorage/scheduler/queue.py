"""The pods that wait for a node: those to try, those that preempted, and those that fit nowhere."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count

from moorage.api.actions import MarkUnschedulable
from moorage.api.core.pod import (
    LAUNCH_BACKOFF,
    SCHEDULER_ERROR,
    UNSCHEDULABLE,
    WAITING_FOR_GANG,
    Pod,
    PodScheduledCondition,
    Shape,
)
from moorage.api.koordinator.annotations import Allocation
from moorage.ledger.holds import Hold, PodInfo
from moorage.ledger.ledger import Ledger, LedgerChanges
from moorage.ledger.nominations import Cause, Nomination
from moorage.ledger.writes import Writes
from moorage.placement.preemption import WORK_PER_STEP, Preemptor
from moorage.placement.select import NodeSelection
from moorage.scheduler.turns import CLASSES_PER_TURN, RetryTurns

# The serial number is unique, so the uid or the class after it is never compared.
_Entry = tuple[int, float, int, int, "str | EquivalenceClass"]
# A victim that is not terminating by then was never deleted.
_DELETION_TIMEOUT_SECONDS = 10
# If more nodes than this gain room, retrying a pod is cheaper than checking each of them first.
_FEW_ROWS = 32
# Live, a step marks at most this many pods, since the next bindings wait for those writes.
_MARKS_PER_STEP = 200
_AWAITS_VICTIMS = "preemption: not eligible due to a terminating pod on the nominated node."


def service_order(pod: Pod) -> tuple[int, float]:
    return -pod.priority, pod.created


class EquivalenceClass:
    """Equal pods that fit nowhere. They are parked together, and one attempt answers for all."""

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.uids: dict[str, None] = {}
        self.entries: list[_Entry] = []
        self.awake = False
        self.last_joined = 0  # This was the queue's `times_parked` when its newest pod came.
        self.tried_generation = -1
        self.needs_only_room = False
        self.defers_preemption = False  # It waits to hear whether a pool launches a node for it.
        self.launch_reason = ""  # Why no pool launches a node for it.
        self.condition_reason = UNSCHEDULABLE
        self.other_reason = ""  # If more than room is lacking, this overrides the above.
        self.message = ""
        self.explained_generation = -1
        self.explained_at = -math.inf
        self.unreported: dict[str, None] = {}  # The pods that may not have `message` yet.


class SchedulingQueue:
    """Serves pods by priority, then age, then order of arrival."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}  # As last observed, whether queued or decided.
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.class_of: dict[str, EquivalenceClass] = {}
        self.shapes: dict[Shape, int] = {}  # How many of `pods` have each shape.
        self.times_parked = 0
        self._heap: list[_Entry] = []
        self._in_order: deque[_Entry] = deque()  # Entries that come sorted are spared the heap.
        self._entry_of: dict[str, _Entry] = {}  # Any other entry for the pod is stale.
        self._arrival_of: dict[str, int] = {}
        self._serials = count()

    def __bool__(self) -> bool:
        """Whether there may be a pod to try."""
        return bool(self._heap or self._in_order)

    def upsert(self, pod: Pod) -> None:
        """Queue a pod, unless it is parked and has not changed in a way that matters."""
        before, shape = self.pods.get(pod.uid), pod.shape
        self.pods[pod.uid] = pod
        if before is None or before.shape is not shape:
            self.shapes[shape] = self.shapes.get(shape, 0) + 1
            if before:
                self._uncount(before.shape)
        elif pod_class := self.class_of.get(pod.uid):
            pod_class.unreported[pod.uid] = None
            return
        self.push(pod)

    def push(self, pod: Pod) -> None:
        if self.class_of:
            self.withdraw(pod.uid)
        entry, in_order = self._new_entry(pod), self._in_order
        if in_order and entry < in_order[-1]:
            heapq.heappush(self._heap, entry)
        else:
            in_order.append(entry)

    def is_queued(self, uid: str) -> bool:
        """Say whether the pod is in line, or parked."""
        return uid in self._entry_of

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
            if self._entry_of.pop(uid, None):
                self.withdraw(uid)

    def pop(self) -> Pod | None:
        """Return the next pod to try. A parked one stays in its class until it is withdrawn."""
        heap, in_order = self._heap, self._in_order
        while heap or in_order:
            is_next = in_order and not (heap and heap[0] < in_order[0])
            entry = in_order.popleft() if is_next else heapq.heappop(heap)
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
            pod_class.last_joined = self.times_parked = self.times_parked + 1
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
        if (left := self.shapes[shape] - 1) > 0:
            self.shapes[shape] = left
        else:
            self.shapes.pop(shape)


class NominatedPreemptors:
    """Keeps room from pods of equal or lower priority while a pod waits for its victims to go."""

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


class UnschedulablePods:
    """Decides when parked pods are worth another try, and what they are told meanwhile."""

    def __init__(
        self,
        ledger: Ledger,
        writes: Writes,
        queue: SchedulingQueue,
        preemptors: NominatedPreemptors,
        preemptor: Preemptor,
        selection_for: Callable[[Pod], NodeSelection],
        refresh_seconds: float,
    ) -> None:
        self._ledger, self._writes, self._queue = ledger, writes, queue
        self._preemptors, self._preemptor = preemptors, preemptor
        self._selection_for = selection_for
        self._refresh_seconds = refresh_seconds
        self.next_refresh = math.inf
        self.turns = RetryTurns(queue, is_enabled=refresh_seconds > 0)
        self._report_began: int | None = None  # `times_parked`, while a report is unfinished.
        # The shapes that no pool launches a node for. It is None while there are no pools.
        self.unlaunchable: Collection[Shape] | None = None
        # Karpenter launches for any pod that is Unschedulable, even for a part of a gang.
        self.hides_gangs = False
        # For a member of a gang that lacks its minimum, this gives what it is told.
        self.condition_of_gang: Callable[[Pod], PodScheduledCondition | None] = lambda _: None

    def may_get_a_node(self, shape: Shape) -> bool:
        """Say whether a pool may yet launch a node for such a pod, which beats preempting."""
        if self.unlaunchable is None or shape.is_daemon_or_static:
            return False
        return shape not in self.unlaunchable

    def set_launch_reasons(
        self, reasons: Mapping[Shape, str], backing_off: Collection[Shape]
    ) -> None:
        """Note why the pools launch nothing, and let the pods that expect no node preempt."""
        for pod_class in self._queue.classes.values():
            shape = self._queue.first_of(pod_class).shape
            wanted = LAUNCH_BACKOFF if shape in backing_off else UNSCHEDULABLE
            if pod_class.condition_reason != wanted:
                pod_class.condition_reason, pod_class.unreported = wanted, dict(pod_class.uids)
            if pod_class.launch_reason != (reason := reasons.get(shape, "")):
                pod_class.launch_reason, pod_class.explained_generation = reason, -1
            if pod_class.defers_preemption and not self.may_get_a_node(shape):
                pod_class.defers_preemption = False
                self.turns.wake(pod_class)

    def follow(self, changes: LedgerChanges) -> None:
        everything, freed_rows = changes.everything, changes.freed_rows
        if everything or freed_rows or changes.devices:
            for pod_class in self._queue.classes.values():
                if not pod_class.awake and (everything or self._helps(pod_class, freed_rows)):
                    self.turns.wake(pod_class)

    def wake_stale(self, now: float) -> None:
        """Wake the classes that a new pod may have helped, or whose message is stale."""
        self.next_refresh, stale = math.inf, []
        for pod_class in self._queue.classes.values():
            if self._is_due(pod_class, now) or not pod_class.needs_only_room:
                if pod_class.tried_generation != self._ledger.generation:
                    stale.append(pod_class)
            elif pod_class.explained_generation != self._ledger.generation:
                self.next_refresh = min(self.next_refresh, self._refresh_time(pod_class))
        self.turns.wake_after_step(stale)

    def report(self, now: float) -> bool:
        """Write why pods wait. Return False if some are left for the next step."""
        self._report_began = self._queue.times_parked
        return self.resume_report(now)

    def resume_report(self, now: float) -> bool:
        """Carry on with an unfinished report, leaving out the classes that have grown since."""
        if (began := self._report_began) is None:
            return True
        most_work, is_complete = self._preemptor.work + WORK_PER_STEP, True
        is_live = self._refresh_seconds > 0
        classes, marks = (CLASSES_PER_TURN, _MARKS_PER_STEP) if is_live else (math.inf, math.inf)
        for pod_class in self._queue.classes.values():
            is_due = self._is_due(pod_class, now)
            if pod_class.last_joined > began or self.turns.is_untried(pod_class):
                is_complete &= pod_class.last_joined > began or not (is_due or pod_class.unreported)
                continue
            if is_due:
                if self._preemptor.work > most_work or not classes:
                    return False
                classes -= 1
                self._refresh_message(pod_class, now)
            elif pod_class.explained_generation != self._ledger.generation:
                self.next_refresh = min(self.next_refresh, self._refresh_time(pod_class))
            if pod_class.unreported:
                reason = pod_class.other_reason or pod_class.condition_reason
                condition = PodScheduledCondition(reason, pod_class.message)
                for uid in list(pod_class.unreported):
                    if marks <= 0:
                        return False
                    del pod_class.unreported[uid]
                    marks -= self.set_condition(self._queue.pods[uid], condition)
        self._report_began = None if is_complete else began
        return is_complete

    def _refresh_message(self, pod_class: EquivalenceClass, now: float) -> None:
        pod_class.explained_generation = self._ledger.generation
        pod_class.explained_at = now
        pod = self._queue.first_of(pod_class)
        condition = self.condition_of_gang(pod) or self._explain(pod, now)
        message, needs_only_room = condition.message, condition.reason == UNSCHEDULABLE
        pod_class.other_reason = "" if needs_only_room else condition.reason
        if pod_class.launch_reason and needs_only_room:
            message = f"{message.removesuffix('.')}. {pod_class.launch_reason}"
        if message != pod_class.message:
            pod_class.message, pod_class.unreported = message, dict(pod_class.uids)

    def set_condition(self, pod: Pod, condition: PodScheduledCondition) -> bool:
        """Write why a pod waits, and say if that was sent. A write in flight puts it off."""
        node = self._preemptors.node_of(pod.uid)
        gang = self._ledger.gangs.of(pod.shape) if self.hides_gangs else None
        if gang and gang.launches_together(pod.shape):
            condition = PodScheduledCondition(WAITING_FOR_GANG, condition.message)
        has_changed = (pod.condition, pod.nominated_node) != (condition, node)
        if is_sent := has_changed and self._writes.can_write(pod.uid):
            self._writes.send(MarkUnschedulable(pod, condition, node))
        return is_sent

    def _refresh_time(self, pod_class: EquivalenceClass) -> float:
        return pod_class.explained_at + self._refresh_seconds if pod_class.message else -math.inf

    def _is_due(self, pod_class: EquivalenceClass, now: float) -> bool:
        is_stale = pod_class.explained_generation != self._ledger.generation
        return is_stale and self._refresh_time(pod_class) <= now

    def _helps(self, pod_class: EquivalenceClass, freed_rows: set[int]) -> bool:
        if pod_class.needs_only_room and not freed_rows:
            return False
        has_many_rows = len(freed_rows) > _FEW_ROWS or self.turns.is_crowded
        if not pod_class.needs_only_room or has_many_rows or self._preemptors.nominated:
            return True
        pod = self._queue.first_of(pod_class)
        selection = self._selection_for(pod)
        if not selection.fit.needs_only_room:
            return True
        may_preempt = self._preemptor.could_help(selection)
        return any(
            selection.placement_on(row) or (may_preempt and row in selection.fit.allowed)
            for row in freed_rows
        )

    def _explain(self, pod: Pod, now: float) -> PodScheduledCondition:
        selection, node_count = self._selection_for(pod), self._ledger.nodes.count
        with self._preemptors.as_seen_by(pod):
            diagnosis = selection.diagnose()
            diagnosis.remarks[:0] = selection.fit.reservations_in_the_way(diagnosis)
            message = diagnosis.message(node_count)
            if diagnosis.error:
                return PodScheduledCondition(SCHEDULER_ERROR, message)
            if not node_count or selection.fit.blocker:
                return PodScheduledCondition(UNSCHEDULABLE, message)
            tail = _AWAITS_VICTIMS
            if pod.uid not in self._preemptors.nominated:
                tail = self._preemptor.explain(selection, diagnosis, now)
            return PodScheduledCondition(UNSCHEDULABLE, f"{message} {tail}")
