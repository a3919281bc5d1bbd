"""Put numbers to the scheduler's reasons."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.quantity import PODS, format_amount, format_resources
from moorage.api.wording import counted, listed, rounded, some
from moorage.engine import View
from moorage.ledger.holds import Hold
from moorage.placement.framework import Diagnosis
from moorage.placement.plugins.node_resources import shortage
from moorage.placement.select import NodeSelection
from moorage.questions.answers import Refusal, Rule, Shortfall
from moorage.questions.plan.pods import why_pod_waits, why_reservation_waits
from moorage.questions.rule_details import describe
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
    incoming = selection.fit.incoming
    demand = {**incoming.shape.needs.requests, PODS: 1}
    scarce = {shortage(name): name for name in demand}
    rules = []
    for reason, count in (+diagnosis.reasons).most_common():
        rule = Rule(reason=reason, nodes=count)
        parts = [rows for why, rows in diagnosis.refused if why == reason]
        if reason in scarce:
            rule = _shortage(rule, selection, diagnosis, scarce[reason], demand[scarce[reason]])
        elif parts:
            detail = describe(reason, incoming, np.concatenate(parts))
            rule = Rule(reason=reason, nodes=count, detail=detail)
        rules.append(rule)
    return rules


def _shortage(
    rule: Rule, selection: NodeSelection, diagnosis: Diagnosis, name: str, needed: int
) -> Rule:
    ledger, stock = selection.ledger, selection.ledger.resources[name]
    rows = diagnosis.weighed[stock.free[diagnosis.weighed] < needed]
    ranks = (-stock.allocatable[rows], -stock.reserved[rows], -np.maximum(stock.free[rows], 0))
    row = int(rows[np.lexsort(ranks)[0]])
    free, node = max(0, int(stock.free[row])), ledger.nodes[row]
    own = set(selection.fit.incoming.matched_holds)
    others = (hold for hold in ledger.holds_on.get(row, {}).values() if hold not in own)
    idle = {str(hold.reservation): n for hold in others if (n := hold.idle().get(name))}
    shortfall = Shortfall(
        resource=name,
        needed=format_amount(name, needed),
        node=node.name,
        free=format_amount(name, free),
        reserved={each: format_amount(name, amount) for each, amount in idle.items()},
    )
    wanted, left = rounded(name, needed), rounded(name, free)
    if wanted == left:
        wanted, left = shortfall.needed, shortfall.free
    detail = f"Needs {wanted}; the nearest node, {node.name}, has {left} free"
    if name == PODS:
        detail = "Every pod slot is taken"
    elif not stock.allocatable[rows].any():
        detail = f"Needs {wanted}, and {'it has' if len(rows) == 1 else 'they have'} none"
    elif idle:
        detail += (
            f", and {rounded(name, sum(idle.values()))} more is reserved for {some(list(idle))}"
        )
    elif len(reserved := rows[stock.free[rows] + stock.reserved[rows] >= needed]):
        holds = ledger.holds_on[int(reserved[0])].values()
        if names := [str(hold.reservation) for hold in holds if hold not in own]:
            detail += f". It would fit on {ledger.nodes[reserved[0]].name} but for {some(names)}"
    return Rule(reason=rule.reason, nodes=rule.nodes, detail=f"{detail}.", shortfall=shortfall)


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
        return reason
    left = listed({name: hold.left(name) for name in hold.usable})
    return f"on {node.name} has {left} left, of {listed(hold.usable)}"


def _pools(view: View, shape: Shape) -> list[str]:
    if view.pools is None or shape.is_daemon_or_static or shape.reservation_options.affinity:
        return []
    remark = view.pools.explain([shape]).get(shape, "")
    return remark.removeprefix("launch: ").removesuffix(".").split("; ") if remark else []
