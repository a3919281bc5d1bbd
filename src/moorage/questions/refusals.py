"""Put numbers to the scheduler's reasons."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.quantity import format_amount, format_resources
from moorage.api.wording import counted, listed
from moorage.engine import View
from moorage.ledger.holds import Hold
from moorage.placement.framework import Diagnosis, Rejection
from moorage.placement.select import NodeSelection
from moorage.questions.answers import Refusal, Rule, Shortfall
from moorage.questions.plan.pods import why_pod_waits, why_reservation_waits
from moorage.reservations.admission import objection

_MOST_KINDS = 3
_MOST_RESERVATIONS = 5


def refuse_pods(view: View, pods: Sequence[Pod], cluster: str) -> list[Refusal]:
    """One for each of the commonest reasons."""
    samples = {why_pod_waits(pod): pod for pod in reversed(pods)}
    counts = Counter(map(why_pod_waits, pods)).most_common(_MOST_KINDS)
    refusals = []
    for why, count in counts:
        with view.as_seen_by(samples[why]):
            refusals.append(_refuse_pod(view, samples[why], count, cluster))
    return refusals


def refuse_reservation(view: View, reservation: Reservation, cluster: str) -> Refusal:
    selection = view.reservations.scheduler.selection_for(reservation)
    return Refusal(
        cluster=cluster,
        count=1,
        requests=format_resources(reservation.allocatable),
        message=why_reservation_waits(reservation),
        nodes=view.ledger.nodes.count,
        rules=_rules(selection, selection.diagnose()),
        pools=_pools(view, reservation.shape),
    )


def _refuse_pod(view: View, pod: Pod, count: int, cluster: str) -> Refusal:
    selection, is_tried = view.selection_for(pod), not pod.shape.needs.spec.scheduling_gates
    return Refusal(
        cluster=cluster,
        count=count,
        requests=format_resources(pod.shape.needs.requests),
        message=why_pod_waits(pod),
        nodes=view.ledger.nodes.count,
        rules=_rules(selection, selection.diagnose()) if is_tried else [],
        reservations=list(_reservations(view, pod)) if is_tried else [],
        pools=_pools(view, pod.shape) if is_tried and not selection.fit.blocker else [],
    )


def _rules(selection: NodeSelection, diagnosis: Diagnosis) -> list[Rule]:
    return list(map(_rule, selection.fit.describe(diagnosis)))


def _rule(rejection: Rejection) -> Rule:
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
    return Rule(
        reason=str(reason), nodes=rejection.nodes, detail=rejection.detail, shortfall=shortfall
    )


def _reservations(view: View, pod: Pod) -> Iterator[str]:
    book = view.reservations.cache
    owned = sorted(
        book.owners.reservations_for(book.owners.rules_for(pod)), key=lambda each: each.name
    )
    for reservation in owned[:_MOST_RESERVATIONS]:
        hold = book.holds.get(reservation.uid)
        yield f"{reservation} {_state(view, hold, pod) if hold else 'is itself pending'}"
    if others := owned[_MOST_RESERVATIONS:]:
        yield f"and {counted(len(others), 'more reservation')}"
    if pod.shape.reservation_options.affinity and not owned:
        yield "It must go into a reservation, and is an owner of none"


def _state(view: View, hold: Hold, pod: Pod) -> str:
    node = view.ledger.nodes[hold.row]
    if reason := objection(hold.reservation, node, pod.shape):
        return str(reason)
    left = listed({name: hold.left(name) for name in hold.usable})
    return f"on {node.name} has {left} left, of {listed(hold.usable)}"


def _pools(view: View, shape: Shape) -> list[str]:
    if view.pools is None or shape.is_daemon_or_static or shape.reservation_options.affinity:
        return []
    return list(map(str, view.pools.explain([shape]).get(shape, ())))
