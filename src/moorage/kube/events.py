"""What is worth an Event."""

import asyncio
import hashlib
import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from moorage.api.actions import Action, Bind, Evict, MarkUnschedulable, Patch, Preempt
from moorage.api.core.pod import GATED
from moorage.api.koordinator.reservation import AVAILABLE, FAILED, Reservation
from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Kind, Object
from moorage.kube import logs, metrics
from moorage.kube.client.list_watch import ObjectIdentity
from moorage.kube.client.rest import ApiError, Client, path_of, precise_time

_SENDERS = 4
_CAPACITY = 20_000
_LONGEST_DELAY_SECONDS = 30
# Long enough for a binding to reach those who watch for it before its Event is written.
_QUIET_SECONDS = 0.005
_ATTEMPTS = 3
_NOTES_PER_TOPIC = 5
_REMEMBERED_TOPICS = 20_000
_LONGEST_NOTE_BYTES = 1024
_KIND = Kind("events.k8s.io", "v1", "Event", "events", namespaced=True)


class EventReason(NamedTuple):
    type: str
    reason: str
    action: str


SCHEDULED = EventReason("Normal", "Scheduled", "Binding")
FAILED_SCHEDULING = EventReason("Warning", "FailedScheduling", "Scheduling")
PREEMPTED = EventReason("Normal", "Preempted", "Preempting")
EVICTED = EventReason("Normal", "Evicted", "Draining")
RESERVATION_FAILED = EventReason("Warning", "Failed", "Expiring")
MALFORMED = EventReason("Warning", "Malformed", "Reading")


class KubeEvent(NamedTuple):
    topic: EventReason
    kind: Kind
    about: ObjectIdentity
    note: str
    scheduler: str


def event_for(action: Action) -> KubeEvent | None:
    """The Event that follows once the action has landed."""
    match action:
        case Bind(target=pod, node=node):
            note = f"Successfully assigned {pod.namespace}/{pod.name} to {node}"
            return _notice(SCHEDULED, pod, note, pod.shape.needs.scheduler)
        case MarkUnschedulable(target=pod, condition=condition) if condition.reason != GATED:
            return _notice(FAILED_SCHEDULING, pod, condition.message, pod.shape.needs.scheduler)
        case Preempt(target=pod, by=by):
            note = f"Preempted by pod {by.uid} on node {pod.node}"
            return _notice(PREEMPTED, pod, note, by.shape.needs.scheduler)
        case Evict(target=pod):
            note = f"Evicted to drain node {pod.node}"
            return _notice(EVICTED, pod, note, pod.shape.needs.scheduler)
        case Patch(target=Reservation() as reservation, status=True):
            return _reservation_notice(reservation, action)
    return None


def _reservation_notice(reservation: Reservation, action: Patch) -> KubeEvent | None:
    status, scheduler = action.patch.get("status", {}), reservation.shape.needs.scheduler
    phase, node = status.get("phase") or reservation.phase, status.get("nodeName")
    if phase == AVAILABLE and node and node != reservation.node:
        note = f"Successfully assigned {reservation.name} to {node}"
        return _notice(SCHEDULED, reservation, note, scheduler)
    if phase == FAILED != reservation.phase:
        note = "The reservation has expired or lost its node, and holds no room"
        return _notice(RESERVATION_FAILED, reservation, note, scheduler)
    for condition in status.get("conditions") or ():
        if condition.get("reason") == "Unschedulable" and not reservation.ended:
            return _notice(FAILED_SCHEDULING, reservation, condition.get("message", ""), scheduler)
    return None


def _notice(topic: EventReason, about: Object, note: str, scheduler: str) -> KubeEvent:
    return KubeEvent(
        topic, about.kind, ObjectIdentity(about.name, about.namespace, about.uid), note, scheduler
    )


class EventDeduplicator:
    """Lets through a few different notes for each object and reason, and each only once."""

    def __init__(self) -> None:
        self._notes: OrderedDict[tuple[str, str], tuple[int, ...]] = OrderedDict()

    def is_news(self, notice: KubeEvent) -> bool:
        if notice.topic is SCHEDULED and notice.kind.namespaced:
            return True  # A pod is bound once, so there is nothing to remember.
        key, note = (notice.about.uid, notice.topic.reason), hash(notice.note)
        notes = self._notes.pop(key, ())
        is_news = note not in notes and len(notes) < _NOTES_PER_TOPIC
        self._notes[key] = (*notes, note) if is_news else notes
        if len(self._notes) > _REMEMBERED_TOPICS:
            self._notes.popitem(last=False)
        return is_news


def report_malformed(repeats: EventDeduplicator, notice: KubeEvent, **fields: str) -> bool:
    """Log and count it, if it is news."""
    if is_news := repeats.is_news(notice):
        subject = "/".join(filter(None, (notice.kind.name, *notice.about.key)))
        logs.warning("malformed object", **fields, object=subject, problem=notice.note)
        metrics.MALFORMED.labels(notice.kind.name).inc()
    return is_news


class EventRecorder:
    """Holds Events back while `is_busy`, unless they have grown too old or too many."""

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
        self._next_complaint = -math.inf

    @property
    def idle(self) -> bool:
        return not self._unsent

    def record(self, notice: KubeEvent) -> None:
        if len(self._waiting) >= _CAPACITY:
            metrics.EVENTS.labels("dropped").inc()
            return
        self._waiting.append((time.time(), notice))
        self._unsent += 1
        self._arrived.set()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await self._arrived.wait()
            await asyncio.sleep(_QUIET_SECONDS * (10 if self._is_busy() else 1))
            if self._may_send():
                senders = min(_SENDERS, len(self._waiting))
                await asyncio.gather(*(self._send_while_allowed() for _ in range(senders)))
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
            happened, notice = self._waiting.popleft()
            is_written = await self._send(_event(notice, happened, self._instance))
            metrics.EVENTS.labels("written" if is_written else "failed").inc()
            self._unsent -= 1

    async def _send(self, event: Json) -> bool:
        path = path_of(_KIND, event["metadata"]["namespace"])
        for _ in range(_ATTEMPTS):
            if not (seconds := self._write_seconds()):
                break
            try:
                await self._client.request("POST", path, event, seconds=seconds)
                return True
            except ApiError as error:
                if error.status == HTTPStatus.CONFLICT:
                    return True
                self._complain(error)
                if 400 <= error.status < 500 and not error.retry_after:
                    break
                await asyncio.sleep(error.retry_after or 1)
        return False

    def _complain(self, error: ApiError) -> None:
        if time.monotonic() >= self._next_complaint:
            self._next_complaint = time.monotonic() + 60
            logs.warning("cannot write an Event", error=str(error))


def _event(notice: KubeEvent, happened: float, instance: str) -> Json:
    topic, kind, about, note, scheduler = notice
    # The same news gets the same name, so that neither a retry nor a restart repeats it.
    digest = hashlib.sha256(f"{about.uid} {topic.reason} {note}".encode()).hexdigest()[:16]
    name = f"{about.name[:200].lower().rstrip('.-')}.{digest}"
    return {
        "metadata": {"name": name, "namespace": about.namespace or "default"},
        "eventTime": precise_time(happened),
        "reportingController": scheduler,
        "reportingInstance": instance,
        "type": topic.type,
        "reason": topic.reason,
        "action": topic.action,
        "note": note.encode()[:_LONGEST_NOTE_BYTES].decode(errors="ignore"),
        "regarding": {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        },
    }
