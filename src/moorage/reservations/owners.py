"""Decide which pods own a reservation, whether they may use it, and how well they fill it."""

from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

from moorage.api.core.node import CORDON, Node
from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.annotations import ReservationAffinity
from moorage.api.koordinator.reservation import OwnerRule, Reservation
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.meta.selectors import Selector, SelectorIndex
from moorage.api.reasons import FilterReason, FilterRule
from moorage.ledger.holds import Hold, share

_NO_AFFINITY = ReservationAffinity()


def matches(rule: OwnerRule, pod: Pod) -> bool:
    named = rule.object
    if named and not (named.name in ("", pod.name) and named.uid in ("", pod.uid)):
        return False
    return matches_shape(rule, pod.shape)


def matches_shape(rule: OwnerRule, shape: Shape) -> bool:
    """Check every part of the rule but the pod's name and uid, which a shape does not have."""
    named, controller = rule.object, rule.controller
    if rule.labels and not rule.labels.matches(shape.labels):
        return False
    if named and not (named.namespace in ("", shape.namespace) and named.api_version in ("", "v1")):
        return False
    return controller is None or (
        controller.namespace in ("", shape.namespace)
        and any(
            controller.api_version in ("", owner.api_version)
            and controller.kind in ("", owner.kind)
            and controller.name in ("", owner.name)
            and controller.uid in ("", owner.uid)
            and controller.controller in (None, owner.controller)
            for owner in shape.owners
        )
    )


def names_a_pod(rule: OwnerRule) -> bool:
    return bool(rule.object and (rule.object.name or rule.object.uid))


class OwnerIndex:
    """Finds the reservations that a pod is an owner of. Equal rules are matched once."""

    def __init__(self, reservations: Iterable[Reservation] = ()) -> None:
        self._reservations: dict[OwnerRule, dict[str, Reservation]] = {}
        self._by_labels: SelectorIndex[OwnerRule] = SelectorIndex()
        self._by_controller: dict[str, dict[OwnerRule, None]] = {}
        self._by_pod: dict[str, dict[OwnerRule, None]] = {}  # By name or uid.
        self._by_shape: WeakKeyDictionary[Shape, tuple[OwnerRule, ...]] = WeakKeyDictionary()
        for reservation in reservations:
            self.add(reservation)

    def __bool__(self) -> bool:
        return bool(self._reservations)

    def add(self, reservation: Reservation) -> None:
        for rule in reservation.owners:
            if rule not in self._reservations:
                self._reservations[rule] = {}
                self._by_shape.clear()
                index, key = self._index_for(rule)
                if key:
                    index.setdefault(key, {})[rule] = None
                else:
                    self._by_labels.add(rule, rule.labels or Selector())
            self._reservations[rule][reservation.uid] = reservation

    def discard(self, reservation: Reservation) -> None:
        for rule in reservation.owners:
            sharing = self._reservations.get(rule, {})
            if sharing.pop(reservation.uid, None) and not sharing:
                del self._reservations[rule]
                self._by_shape.clear()
                self._by_labels.discard(rule)
                index, key = self._index_for(rule)
                if key:
                    del index[key][rule]
                    if not index[key]:
                        del index[key]

    def reservations_for(self, rules: Iterable[OwnerRule]) -> list[Reservation]:
        found: dict[str, Reservation] = {}
        for rule in rules:
            found |= self._reservations.get(rule, {})
        return list(found.values())

    def rules_for(self, pod: Pod) -> tuple[OwnerRule, ...]:
        rules = self.rules_for_shape(pod.shape)
        if self.names(pod):
            named = (*self._by_pod.get(pod.name, ()), *self._by_pod.get(pod.uid, ()))
            rules += tuple(rule for rule in named if matches(rule, pod))
        return rules

    def rules_for_shape(self, shape: Shape) -> tuple[OwnerRule, ...]:
        rules = self._by_shape.get(shape)
        if rules is None:
            candidates = self._by_labels.candidates(shape.labels)
            for owner in shape.owners:
                candidates += self._by_controller.get(owner.uid, ())
            rules = tuple(rule for rule in candidates if matches_shape(rule, shape))
            self._by_shape[shape] = rules
        return rules

    def names(self, pod: Pod) -> bool:
        """Say whether some rule names this very pod, so that its shape alone does not decide."""
        return pod.name in self._by_pod or pod.uid in self._by_pod

    def _index_for(self, rule: OwnerRule) -> tuple[dict[str, dict[OwnerRule, None]], str]:
        """Return the index for the rule and its key there. With no key, it is indexed by labels."""
        if rule.object and names_a_pod(rule):
            return self._by_pod, rule.object.name or rule.object.uid
        return self._by_controller, rule.controller.uid if rule.controller else ""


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
    sizes, exact = reservation.allocatable, shape.reservation_options.exact_resources
    if any(sizes.get(name) != requests.get(name) for name in exact):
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
