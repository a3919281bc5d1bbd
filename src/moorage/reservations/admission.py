"""Decide whether an owner may use a reservation, and score how well it fills it."""

from collections.abc import Mapping

from moorage.api.core.node import Node
from moorage.api.core.pod import Shape
from moorage.api.core.taints import CORDON
from moorage.api.koordinator.annotations import ReservationAffinity
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.meta.selectors import Selector
from moorage.api.reasons import FilterReason, FilterRule
from moorage.ledger.holds import Hold, share

_NO_AFFINITY = ReservationAffinity()


def objection(reservation: Reservation, node: Node, shape: Shape) -> FilterReason | None:
    """Return Koordinator's reason why the owner may not use the reservation, ignoring room."""
    affinity, requests = shape.reservation_options.affinity or _NO_AFFINITY, shape.needs.requests
    if affinity.name and affinity.name != reservation.name:
        return FilterReason(FilterRule.RESERVATION_NAME)
    if not affinity.name:
        is_cordoned = reservation.spec.unschedulable or reservation.terminating
        if is_cordoned and not CORDON.is_tolerated(affinity.tolerations):
            return FilterReason(FilterRule.RESERVATION_CORDON)
        for taint in reservation.taints:
            if taint.is_hard and not taint.is_tolerated(affinity.tolerations):
                return FilterReason(FilterRule.RESERVATION_TAINT, f"{taint.key}: {taint.value}")
        if affinity is not _NO_AFFINITY and not _is_selected(affinity, reservation, node):
            return FilterReason(FilterRule.RESERVATION_AFFINITY)
    sizes = reservation.allocatable
    if any(
        sizes.get(name) != requests.get(name) for name in shape.reservation_options.exact_resources
    ):
        return FilterReason(FilterRule.RESERVATION_SIZE)
    return None


def draws_on(reservation: Reservation, requests: Resources) -> bool:
    """Say whether the pod requests any resource that the reservation holds."""
    return not requests.keys().isdisjoint(reservation.allocatable)


def is_capped(reservation: Reservation, resource: str) -> bool:
    """Say whether owners may take no more of the resource than the reservation has left."""
    reserved, listed = reservation.allocatable, reservation.restricted_to
    if reservation.spec.allocate_policy != "Restricted" or resource not in reserved:
        return False
    return resource == PODS or resource in listed or reserved.keys().isdisjoint(listed)


def is_adoptable(reservation: Reservation, node: Node, shape: Shape) -> bool:
    """Say whether the reservation may adopt a running owner of this shape, ignoring room."""
    return (
        not (shape.presence == "terminating" or shape.reservation_options.ignores)
        and draws_on(reservation, shape.needs.requests)
        and objection(reservation, node, shape) is None
    )


def overflows(hold: Hold, requests: Resources) -> list[str]:
    """Return the resources in which a Restricted reservation has too little for the pod."""
    return [
        name
        for name in hold.usable
        if is_capped(hold.reservation, name) and share(requests, name) > hold.left(name)
    ]


def fullness(sizes: Resources, allocated: Mapping[str, int], requests: Resources) -> int:
    """Score from 0 to 100 how full the pod makes a reservation, as Koordinator does.

    A resource in which the pod overflows the reservation scores 0.
    """
    total = count = 0
    for name, size in sizes.items():
        if size and name != PODS:
            after = allocated.get(name, 0) + requests.get(name, 0)
            total += 100 * after // size if after <= size else 0
            count += 1
    return total // count if count else 0


def _is_selected(affinity: ReservationAffinity, reservation: Reservation, node: Node) -> bool:
    labels = {**node.labels, **reservation.labels}
    required = affinity.required
    return Selector.of(affinity.reservation_selector).matches(labels) and (
        required is None
        or any(term.matches(node.name, labels) for term in required.reservation_selector_terms)
    )
