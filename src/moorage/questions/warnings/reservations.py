"""Warn where Koordinator's defaults for `allocateOnce` and `ttl` are likely to surprise."""

import math
from collections.abc import Iterator

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import SUCCEEDED, Reservation
from moorage.api.meta.quantity import CPU
from moorage.api.meta.times import format_time
from moorage.engine.inspect import names_a_pod
from moorage.questions.plan.reservations import ReservationPods
from moorage.questions.warnings.findings import Finding

_KEEP_IT = "Set spec.allocateOnce: false to keep the rest for other owners."
# If the input has no owner pod to go by, a reservation this large is taken to be for several.
_LARGE_MILLICORES = 8000


def check_reservations(reservation_pods: ReservationPods, now: float) -> Iterator[Finding]:
    for reservation in reservation_pods.reservations:
        surprises = _dissolves(reservation, reservation_pods, now), _expiry(reservation, now)
        for text in (reservation.owner_problem, *surprises):
            if text:
                yield Finding(str(reservation), text)


def _dissolves(reservation: Reservation, reservation_pods: ReservationPods, now: float) -> str:
    """Return a warning if one small owner uses up a single-use reservation, or else ""."""
    if not reservation.spec.allocate_once or all(map(names_a_pod, reservation.owners)):
        return ""
    if reservation.ended:
        is_news = reservation.phase == SUCCEEDED and reservation.ended_at >= now
        if is_news and any(
            _is_small(pod, reservation) for pod in reservation_pods.allocated_to(reservation)
        ):
            return f"single-use, so it was dissolved by an owner that took half or less. {_KEEP_IT}"
        return ""
    owners = list(reservation_pods.some_owners(reservation))
    is_large = reservation.allocatable.get(CPU, 0) >= _LARGE_MILLICORES
    if any(_is_small(pod, reservation) for pod in owners) or (is_large and not owners):
        return f"single-use, so its first owner will dissolve it, however small. {_KEEP_IT}"
    return ""


def _is_small(pod: Pod, reservation: Reservation) -> bool:
    """Whether the reservation has room for two pods like this one."""
    requests, sizes = pod.shape.needs.requests, reservation.allocatable
    shared = requests.keys() & sizes.keys()
    return bool(shared) and all(2 * requests[name] <= sizes[name] for name in shared)


def _expiry(reservation: Reservation, now: float) -> str:
    """Return a warning if `spec.ttl` keeps `spec.expires` from taking effect, or else ""."""
    expires, deadline = reservation.expires, reservation.deadline
    if math.isinf(expires) or deadline == expires or reservation.phase == SUCCEEDED:
        return ""
    if math.isinf(deadline):
        return "a spec.ttl of 0 turns spec.expires off too, so it never expires. Use a long ttl."
    if expires < now:
        return ""
    needed = math.ceil((expires - reservation.created) / 3600)
    return (
        f"it ends after {reservation.spec.ttl}, before spec.expires ({format_time(expires)}), "
        f"since spec.ttl applies too and is 24h by default. Set it to {needed}h or more."
    )
