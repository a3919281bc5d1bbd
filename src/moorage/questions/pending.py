"""What waits, and why."""

from collections import Counter

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import PENDING, Reservation
from moorage.api.meta.objects import find_condition
from moorage.questions.roll_call import RollCall, subject_of
from moorage.questions.summary import Subject, Waiting


def find_waiting(roll: RollCall) -> list[Waiting]:
    waiting = [
        Waiting(
            subject=subject_of(each),
            count=1,
            requests=each.allocatable,
            message=why_reservation_waits(each),
        )
        for each in roll.reservations
        if each.phase == PENDING
    ]
    # The pods of a DaemonSet or StatefulSet each have a shape of their own, and still ask the same.
    alike: Counter[tuple[Subject, tuple[tuple[str, int], ...], str]] = Counter()
    for flock in roll.flocks:
        if flock.pending:
            requests = tuple(flock.shape.needs.requests.items())
            alike.update((flock.workload, requests, why_pod_waits(pod)) for pod in flock.pending)
    return waiting + [
        Waiting(subject=subject, count=count, requests=dict(requests), message=message)
        for (subject, requests, message), count in alike.items()
    ]


def why_pod_waits(pod: Pod) -> str:
    if gates := pod.shape.needs.spec.scheduling_gates:
        return f"Held by schedulingGates: {', '.join(gate.name for gate in gates)}."
    return pod.condition.message if pod.condition else "Not yet tried."


def why_reservation_waits(reservation: Reservation) -> str:
    scheduled = find_condition(reservation.status.conditions, "Scheduled")
    return scheduled.message if scheduled else "Not yet tried."
