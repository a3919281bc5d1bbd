"""What is worth an Event."""

from typing import NamedTuple

from moorage.api.actions import Action, Bind, Evict, MarkUnschedulable, Patch, Preempt
from moorage.api.core.pod import GATED
from moorage.api.koordinator.reservation import AVAILABLE, FAILED, Reservation
from moorage.api.meta.objects import Kind, Object
from moorage.kube.streams import Identity


class Topic(NamedTuple):
    type: str
    reason: str
    action: str


SCHEDULED = Topic("Normal", "Scheduled", "Binding")
FAILED_SCHEDULING = Topic("Warning", "FailedScheduling", "Scheduling")
PREEMPTED = Topic("Normal", "Preempted", "Preempting")
EVICTED = Topic("Normal", "Evicted", "Draining")
RESERVATION_FAILED = Topic("Warning", "Failed", "Expiring")
MALFORMED = Topic("Warning", "Malformed", "Reading")


class Notice(NamedTuple):
    topic: Topic
    kind: Kind
    about: Identity
    note: str
    scheduler: str


def notice_of(action: Action) -> Notice | None:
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


def _reservation_notice(reservation: Reservation, action: Patch) -> Notice | None:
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


def _notice(topic: Topic, about: Object, note: str, scheduler: str) -> Notice:
    return Notice(
        topic, about.kind, Identity(about.name, about.namespace, about.uid), note, scheduler
    )
