"""Summarise which pods use each reservation, and which pods it could adopt."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import OwnerRule, Reservation
from moorage.api.meta.quantity import Resources
from moorage.engine.inspect import OwnerIndex, is_adoptable, room_in, share
from moorage.questions.plan.pods import PodIndex, subject_of
from moorage.questions.plan.result import ReservationUse

# Advice needs only one example, and thousands of reservations may share thousands of owners.
_MOST_EXAMPLES = 200


class ReservationPods:
    """Finds the pods that are allocated to a reservation, and those that match its owners."""

    def __init__(self, pod_index: PodIndex) -> None:
        self.reservations = pod_index.reservations
        self._nodes = {node.name: node for node in pod_index.nodes}
        self._node_of = {
            reservation.uid: reservation.node for reservation in pod_index.reservations
        }
        self._allocated: defaultdict[str, list[Pod]] = defaultdict(list)
        self._owners: defaultdict[OwnerRule, list[Pod]] = defaultdict(list)
        self._owners_on: dict[OwnerRule, dict[str, list[Pod]]] = {}
        if pod_index.reservations:
            self._index(pod_index)

    def allocated_to(self, reservation: Reservation) -> list[Pod]:
        """Return the pods that were allocated to the reservation, even if it has since ended."""
        node = reservation.status.node_name
        return [pod for pod in self._allocated.get(reservation.uid, ()) if pod.node == node]

    def some_owners(self, reservation: Reservation) -> Iterator[Pod]:
        """Yield a limited number of the running or pending pods that match its owners."""
        owners = (pod for rule in reservation.owners for pod in self._owners.get(rule, ()))
        return islice(owners, _MOST_EXAMPLES)

    def uses(self) -> list[ReservationUse]:
        return [self._use(reservation) for reservation in self.reservations]

    def _index(self, pod_index: PodIndex) -> None:
        index = OwnerIndex(
            reservation for reservation in pod_index.reservations if not reservation.ended
        )
        for pod_set in pod_index.pod_sets:
            pods = pod_set.running + pod_set.pending
            shared = index.rules_for_shape(pod_set.shape)
            for rule in shared:
                self._owners[rule] += pods
            for pod in pods:
                if pod.allocation and pod.node:
                    self._allocated[pod.allocation.uid].append(pod)
                if index.names(pod):
                    for rule in set(index.rules_for(pod)).difference(shared):
                        self._owners[rule].append(pod)

    def _use(self, reservation: Reservation) -> ReservationUse:
        members = self.allocated_to(reservation) if reservation.node else []
        room, adoptable = room_in(reservation, members), None
        if not (reservation.adopts or reservation.ended):
            adoptable = self._adoptable(reservation, room.left, is_empty=not members)
        return ReservationUse(
            name=reservation.name,
            phase=reservation.phase,
            node=reservation.status.node_name,
            held=reservation.allocatable if reservation.node else {},
            used=_without_zeros(room.used),
            idle=_without_zeros(room.idle) if reservation.node else {},
            owners=tuple(map(subject_of, members)),
            adopted=tuple(
                subject_of(pod) for pod in members if pod.allocation and pod.allocation.adopted
            ),
            could_adopt=subject_of(adoptable) if adoptable else None,
        )

    def _adoptable(
        self, reservation: Reservation, left: Resources, *, is_empty: bool
    ) -> Pod | None:
        """Find an unreserved owner pod that the reservation would take in, if it adopted."""
        candidates = self._owners_beside(reservation)
        if is_empty and not reservation.pinned_node:  # It could move to any owner's node.
            candidates += self.some_owners(reservation)
        return next((pod for pod in candidates if self._could_join(pod, reservation, left)), None)

    def _owners_beside(self, reservation: Reservation) -> list[Pod]:
        beside: list[Pod] = []
        for rule in reservation.owners:
            if rule not in self._owners_on:
                by_node = self._owners_on.setdefault(rule, {})
                for pod in self._owners.get(rule, ()):
                    by_node.setdefault(pod.node, []).append(pod)
            if node := reservation.node or reservation.pinned_node:
                beside += self._owners_on[rule].get(node, ())
        return beside

    def _could_join(self, pod: Pod, reservation: Reservation, left: Resources) -> bool:
        requests, node = pod.shape.needs.requests, self._nodes.get(pod.node)
        return (
            node is not None
            and not (pod.allocation and self._node_of.get(pod.allocation.uid) == pod.node)
            and all(share(requests, name) <= amount for name, amount in left.items())
            and is_adoptable(reservation, node, pod.shape)
        )


def _without_zeros(amounts: Resources) -> Resources:
    return {name: amount for name, amount in amounts.items() if amount}
