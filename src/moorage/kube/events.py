"""Decides which actions get a Kubernetes Event, and writes those when no other write waits."""

import asyncio
import hashlib
import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from moorage.api.actions import Action, Bind, Evict, MarkUnschedulable, Notice, Patch, Preempt
from moorage.api.core.pod import GATED, Pod
from moorage.api.koordinator.reservation import AVAILABLE, FAILED, Reservation
from moorage.api.meta.objects import Json, Kind, Object
from moorage.kube import logs, metrics
from moorage.kube.client.rest import ApiError, Client, ObjectIdentity, path_of, precise_time
from moorage.kube.client.throttle import retry_delay
from moorage.kube.tasks import all_of

_SENDERS = 4
_CAPACITY = 20_000
_LONGEST_DELAY_SECONDS = 30
# This pause lets a binding reach its watchers before its Event is written.
_QUIET_SECONDS = 0.005
_ATTEMPTS = 3
_NOTES_PER_REASON = 5
_USAGE_INTERVAL_SECONDS = 10
# The API server deletes an Event after an hour, unless it is told otherwise.
_REMINDER_SECONDS = 30 * 60
_REMEMBERED_REASONS = 20_000
_LONGEST_NOTE_BYTES = 1024
_KIND = Kind("events.k8s.io", "v1", "Event", "events", namespaced=True)

SCHEDULER_ERROR = "SchedulerError"  # The reason in the condition of a pod whose binding is denied.


class EventReason(NamedTuple):
    type: str
    name: str
    action: str


SCHEDULED = EventReason("Normal", "Scheduled", "Binding")
FAILED_SCHEDULING = EventReason("Warning", "FailedScheduling", "Scheduling")
FAILED_BINDING = EventReason("Warning", "FailedScheduling", "Binding")
PREEMPTED = EventReason("Normal", "Preempted", "Preempting")
EVICTED = EventReason("Normal", "Evicted", "Draining")
RESERVATION_FAILED = EventReason("Warning", "Failed", "Expiring")
USAGE = EventReason("Normal", "Usage", "Reconciling")
MALFORMED = EventReason("Warning", "Malformed", "Reading")


class KubeEvent(NamedTuple):
    reason: EventReason
    kind: Kind
    regarding: ObjectIdentity
    note: str
    scheduler: str
    repeat: int = 0  # Which reminder or occurrence it is, if the same Event is meant to recur.

    @property
    def subject(self) -> str:
        return "/".join(filter(None, (self.kind.name, *self.regarding.key)))


def event_for(action: Action) -> KubeEvent | None:
    """Return the Event to record once the action has been applied, if it gets one."""
    match action:
        case Bind(target=pod, node=node):
            note = f"Successfully assigned {pod.namespace}/{pod.name} to {node}"
            return _event(SCHEDULED, pod, note, pod.shape.needs.scheduler)
        case MarkUnschedulable(target=pod, condition=condition):
            if condition.reason in (GATED, SCHEDULER_ERROR):  # A denial has had its Event.
                return None
            return _event(FAILED_SCHEDULING, pod, condition.message, pod.shape.needs.scheduler)
        case Preempt(target=pod, by=by):
            note = f"Preempted by pod {by.uid} on node {pod.node}"
            return _event(PREEMPTED, pod, note, by.shape.needs.scheduler)
        case Evict(target=pod):
            note = f"Evicted to drain node {pod.node}"
            return _event(EVICTED, pod, note, pod.shape.needs.scheduler)
        case Patch(target=Reservation() as reservation, status=True):
            return _reservation_event(reservation, action)
    return None


def event_for_denial(pod: Pod, note: str) -> KubeEvent:
    return _event(FAILED_BINDING, pod, note, pod.shape.needs.scheduler)


def reminders(pods: Iterable[Pod], since: float, now: float) -> Iterator[KubeEvent]:
    """Yield an Event for each waiting pod that has completed another half hour since `since`."""
    for pod in pods:
        if pod.condition and pod.condition.reason != GATED and not pod.terminating:
            repeat = int((now - pod.created) // _REMINDER_SECONDS)
            if repeat > 0 and pod.created + repeat * _REMINDER_SECONDS > since:
                note, scheduler = pod.condition.message, pod.shape.needs.scheduler
                yield _event(FAILED_SCHEDULING, pod, note, scheduler)._replace(repeat=repeat)


def usage_event_for(action: Action) -> KubeEvent | None:
    """Return the Event that says how a reservation is used, if the action changed that."""
    if not (isinstance(action, Patch) and isinstance(reservation := action.target, Reservation)):
        return None
    stored = {condition.message for condition in reservation.status.conditions}
    for condition in action.patch.get("status", {}).get("conditions") or ():
        if condition.get("reason") == AVAILABLE and (note := condition["message"]) not in stored:
            return _event(USAGE, reservation, note, reservation.shape.needs.scheduler)
    return None


def event_for_notice(notice: Notice, scheduler: str) -> KubeEvent:
    reason = EventReason("Warning" if notice.is_warning else "Normal", notice.reason, "Reconciling")
    return _event(reason, notice.target, notice.note, scheduler)._replace(repeat=notice.occurrence)


def _reservation_event(reservation: Reservation, action: Patch) -> KubeEvent | None:
    status, scheduler = action.patch.get("status", {}), reservation.shape.needs.scheduler
    phase, node = status.get("phase") or reservation.phase, status.get("nodeName")
    if phase == AVAILABLE and node and node != reservation.node:
        note = f"Successfully assigned {reservation.name} to {node}"
        return _event(SCHEDULED, reservation, note, scheduler)
    if phase == FAILED != reservation.phase:
        note = "The reservation has expired or lost its node, and holds no room"
        return _event(RESERVATION_FAILED, reservation, note, scheduler)
    for condition in status.get("conditions") or ():
        if condition.get("reason") == "Unschedulable" and not reservation.ended:
            return _event(FAILED_SCHEDULING, reservation, condition.get("message", ""), scheduler)
    return None


def _event(reason: EventReason, regarding: Object, note: str, scheduler: str) -> KubeEvent:
    identity = ObjectIdentity(regarding.name, regarding.namespace, regarding.uid)
    return KubeEvent(reason, regarding.kind, identity, note, scheduler)


class EventDeduplicator:
    """Accepts each note only once, and only a few notes for each object and reason."""

    def __init__(self) -> None:
        self._notes: OrderedDict[tuple[str, EventReason], tuple[int, ...]] = OrderedDict()

    def is_new(self, event: KubeEvent) -> bool:
        if event.reason is SCHEDULED and event.kind.namespaced:
            return True  # A pod is bound once, so there is nothing to remember.
        if event.repeat:
            return True
        key, note = (event.regarding.uid, event.reason), hash(event.note)
        notes = self._notes.pop(key, ())
        is_new = note not in notes and len(notes) < _NOTES_PER_REASON
        self._notes[key] = (*notes, note) if is_new else notes
        if len(self._notes) > _REMEMBERED_REASONS:
            self._notes.popitem(last=False)
        return is_new

    def log_malformed(self, event: KubeEvent, **fields: str) -> bool:
        """Log and count a malformed object if the event is new, and return whether it is."""
        if is_new := self.is_new(event):
            logs.warning("malformed object", **fields, object=event.subject, problem=event.note)
            metrics.MALFORMED.labels(event.kind.name).inc()
        return is_new


class EventRecorder:
    """Writes Events. While `is_busy`, it delays them unless they are too old or too many."""

    def __init__(
        self,
        client: Client,
        instance: str,
        write_seconds: Callable[[], float],
        is_busy: Callable[[], bool],
    ) -> None:
        self._client = client
        self._instance = instance
        self._write_seconds = write_seconds
        self._is_busy = is_busy
        self._waiting: deque[tuple[float, KubeEvent]] = deque()
        self._arrived = asyncio.Event()
        self._unsent = 0
        self._held_back: dict[str, KubeEvent | None] = {}  # By uid, until its interval is over.
        self._interval_ends: deque[tuple[float, str]] = deque()
        self._next_warning = -math.inf

    @property
    def idle(self) -> bool:
        return not self._unsent

    def record(self, event: KubeEvent) -> None:
        if len(self._waiting) >= _CAPACITY:
            metrics.EVENTS.labels("dropped").inc()
            return
        self._waiting.append((time.time(), event))
        self._unsent += 1
        self._arrived.set()

    def record_latest(self, event: KubeEvent) -> None:
        """Record at most one such Event for an object in each interval, and never drop the last."""
        uid = event.regarding.uid
        if uid in self._held_back:
            self._held_back[uid] = event
            return
        self._held_back[uid] = None
        self.record(event)
        self._interval_ends.append((time.monotonic() + _USAGE_INTERVAL_SECONDS, uid))

    async def run(self) -> None:
        """Send the recorded Events until cancelled."""
        await all_of(self._send_all(), self._end_intervals())

    async def _end_intervals(self) -> None:
        ends = self._interval_ends
        while True:
            await asyncio.sleep(ends[0][0] - time.monotonic() if ends else _USAGE_INTERVAL_SECONDS)
            while ends and ends[0][0] <= time.monotonic():
                if event := self._held_back.pop(ends.popleft()[1]):
                    self.record_latest(event)

    async def _send_all(self) -> None:
        while True:
            await self._arrived.wait()
            await asyncio.sleep(_QUIET_SECONDS * (10 if self._is_busy() else 1))
            if self._may_send():
                senders = min(_SENDERS, len(self._waiting))
                await all_of(*(self._send_while_allowed() for _ in range(senders)))
            if not self._waiting:
                self._arrived.clear()

    def _may_send(self) -> bool:
        return bool(self._waiting) and (
            not self._is_busy()
            or len(self._waiting) > _CAPACITY // 2
            or time.time() - self._waiting[0][0] > _LONGEST_DELAY_SECONDS
        )

    async def _send_while_allowed(self) -> None:
        while self._may_send():
            happened, event = self._waiting.popleft()
            is_written = await self._send(_event_body(event, happened, self._instance))
            metrics.EVENTS.labels("written" if is_written else "failed").inc()
            self._unsent -= 1

    async def _send(self, body: Json) -> bool:
        path = path_of(_KIND, body["metadata"]["namespace"])
        for _ in range(_ATTEMPTS):
            try:
                return await self._client.in_turn(partial(self._post, path, body))
            except ApiError as error:
                if error.status == HTTPStatus.CONFLICT:
                    return True
                if time.monotonic() >= self._next_warning:
                    self._next_warning = time.monotonic() + 60
                    logs.warning("cannot write an Event", error=str(error))
                if 400 <= error.status < 500 and not error.is_throttled:
                    break
                await asyncio.sleep(retry_delay(error.retry_after or 1))
        return False

    async def _post(self, path: str, body: Json) -> bool:
        may_send = self._write_seconds
        if seconds := may_send():
            await self._client.request("POST", path, body, seconds=seconds, may_send=may_send)
        return bool(seconds)


def _event_body(event: KubeEvent, happened: float, instance: str) -> Json:
    reason, kind, regarding, note, scheduler, repeat = event
    # The name depends only on the content, so neither a retry nor a restart repeats an Event.
    # Usage can return to an earlier value, so there the time is part of the content.
    content = f"{regarding.uid} {reason.name} {note}" + (f" {happened}" if reason is USAGE else "")
    content += f" {repeat}" if repeat else ""
    digest = hashlib.sha256(content.encode()).hexdigest()[:16]
    name = f"{regarding.name[:200].lower().rstrip('.-')}.{digest}"
    identity = {"namespace": regarding.namespace, "name": regarding.name, "uid": regarding.uid}
    return {
        "metadata": {"name": name, "namespace": regarding.namespace or "default"},
        "eventTime": precise_time(happened),
        "reportingController": scheduler,
        "reportingInstance": instance,
        "type": reason.type,
        "reason": reason.name,
        "action": reason.action,
        "note": note.encode()[:_LONGEST_NOTE_BYTES].decode(errors="ignore"),
        "regarding": {"apiVersion": kind.api_version, "kind": kind.name} | identity,
    }
