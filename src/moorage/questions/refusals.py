"""Turn the engine's diagnosis of pending work into the refusals of an answer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.quantity import format_amount, format_resources
from moorage.api.wording import counted, listed
from moorage.engine.inspect import Inspector, Rejection, ReservationRoom
from moorage.questions.answers import Refusal, RefusingRule, Shortfall
from moorage.questions.plan.pods import why_pod_waits, why_reservation_waits

_MOST_KINDS = 3
_MOST_RESERVATIONS = 5


def refuse_pods(inspector: Inspector, pods: Sequence[Pod], cluster: str) -> list[Refusal]:
    """Return a refusal for each of the commonest messages that these pods wait with."""
    samples = {why_pod_waits(pod): pod for pod in reversed(pods)}
    counts = Counter(map(why_pod_waits, pods)).most_common(_MOST_KINDS)
    return [_refuse_pod(inspector, samples[why], count, cluster) for why, count in counts]


def refuse_reservation(inspector: Inspector, reservation: Reservation, cluster: str) -> Refusal:
    diagnosis = inspector.diagnose(reservation)
    return Refusal(
        cluster=cluster,
        count=1,
        requests=format_resources(reservation.allocatable),
        message=why_reservation_waits(reservation),
        nodes=diagnosis.nodes,
        rules=list(map(_rule, diagnosis.rejections)),
        pools=list(map(str, diagnosis.launch_reasons)),
    )


def _refuse_pod(inspector: Inspector, pod: Pod, count: int, cluster: str) -> Refusal:
    diagnosis, is_tried = inspector.diagnose(pod), not pod.shape.needs.spec.scheduling_gates
    return Refusal(
        cluster=cluster,
        count=count,
        requests=format_resources(pod.shape.needs.requests),
        message=why_pod_waits(pod),
        nodes=diagnosis.nodes,
        rules=list(map(_rule, diagnosis.rejections)) if is_tried else [],
        reservations=list(_reservations(inspector, pod)) if is_tried else [],
        pools=list(map(str, diagnosis.launch_reasons)) if is_tried else [],
    )


def _rule(rejection: Rejection) -> RefusingRule:
    reason, shortfall = rejection.reason, None
    if found := rejection.shortfall:
        amount = partial(format_amount, reason.key)
        shortfall = Shortfall(
            resource=reason.key,
            needed=amount(found.needed),
            node=found.node,
            free=amount(found.free),
            reserved={name: amount(idle) for name, idle in found.reserved.items()},
        )
    return RefusingRule(
        reason=str(reason), nodes=rejection.nodes, detail=rejection.detail, shortfall=shortfall
    )


def _reservations(inspector: Inspector, pod: Pod) -> Iterator[str]:
    """Yield a line for each of the first few reservations that the pod is an owner of."""
    owned = inspector.reservations_for(pod)
    yield from (f"{room.reservation} {_state(room)}" for room in owned[:_MOST_RESERVATIONS])
    if others := owned[_MOST_RESERVATIONS:]:
        yield f"and {counted(len(others), 'more reservation')}"
    if pod.shape.reservation_options.affinity and not owned:
        yield "It must go into a reservation, and is an owner of none"


def _state(room: ReservationRoom) -> str:
    if not room.node:
        return "is itself pending"
    if room.objection:
        return str(room.objection)
    return f"on {room.node} has {listed(room.left)} left, of {listed(room.reservation.usable)}"
