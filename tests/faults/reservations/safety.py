"""What must hold after every write. Each rule yields its verdicts on one write."""

from itertools import combinations

from moorage.api.koordinator.reservation import Reservation
from moorage.api.moorage.reservation_set import ReservationSet
from tests.faults.checker import CHECKED
from tests.faults.exemptions import Exemption
from tests.faults.facts import RESOURCES, SET_LABEL


def no_node_is_overcommitted(before, after):
    """Reserved room counts as taken, so this also keeps outsiders out of it."""
    for name in _nodes_touched(before, after):
        yield CHECKED
        for resource in RESOURCES:
            if (free := after.free(name, resource)) < 0:
                yield f"{name} is short of {-free} {resource}"
        if len(after.pods_on(name)) > after.nodes[name].size["pods"]:
            yield f"{name} has too many pods"


def neighbours_get_along(before, after):
    for name in _nodes_touched(before, after):
        pods = after.pods_on(name)
        for first, second in combinations(pods, 2):
            yield CHECKED
            if first.clashes_with(second):
                yield f"{first} and {second} clash on {name}"
        for reservation in after.reservations_on(name):
            for pod in pods:
                yield CHECKED
                if reservation.clashes_with(pod) and not reservation.is_for(pod):
                    yield f"outsider {pod} clashes with {reservation} on {name}"


def only_owners_are_members(before, after):
    for reservation in after.available:
        for pod in after.members(reservation):
            yield CHECKED
            if not reservation.is_for(pod):
                yield f"outsider {pod} is in {reservation}"
            if pod.adopted and not (reservation.adopts or reservation.spec.get("preAllocation")):
                yield f"{reservation} adopted {pod} without opting in"
        if reservation.policy == "Restricted":
            for resource, size in reservation.requests.items():
                if after.used(reservation, resource) > size:
                    yield f"Restricted {reservation} has given out too much {resource}"


def no_pod_is_in_two_reservations(before, after):
    """A pod has one mark, so a second reservation would have to take it from the first."""
    for pod in after.running:
        old = before.pods.get(pod.uid)
        if old and old.mark != pod.mark:
            yield CHECKED
            if first := before.reservation_of(old):
                yield f"{pod} was taken out of {first}"


def the_end_is_final(before, after):
    for old in before.reservations.values():
        new = after.reservations.get(old.uid)
        if new and old.phase in ("Succeeded", "Failed"):
            yield CHECKED
            if new.status != old.status:
                yield f"{old} changed after it had {old.phase}"


class QuantityReserved:
    """An Available reservation keeps its size and its members, and ends only for a reason."""

    __name__ = "the_quantity_reserved_never_dips"

    def __init__(self, harness):
        self._harness = harness
        self._deleted = set()  # The uids of the Available members that sets have deleted.

    def __call__(self, before, after):
        for old in before.available:
            new = after.reservations.get(old.uid)
            if new is old:
                continue
            yield CHECKED
            if new is None and old.set_name:
                self._deleted.add(old.uid)
                if self._is_left_short(old.set_name, after):
                    yield f"set {old.set_name} has deleted {old}, and is left short"
            elif new is None or new.phase == "Pending":
                yield f"{old} is no longer Available"
            elif new.status["allocatable"] != old.status["allocatable"]:
                yield f"{old} changed size"
            elif new.node and new.node != old.node:
                if not (old.adopts or old.set_name) or old.pinned_node:
                    yield f"{old} may not move"
                if members := before.members(old):
                    yield f"{old} moved away from {members}"

    def _is_left_short(self, name, snapshot):
        """Return whether the set keeps too few of the members that it had seen Available.

        So Pending members must go first, and an old one only once its replacement is Available.
        """
        shown = self._harness.shown
        wanted = [
            seen.spec.replicas for seen in shown[ReservationSet].values() if seen.name == name
        ]
        # A delete that lands late may follow those of a later scaling down.
        wanted += [owner.spec["replicas"] for owner in snapshot.sets if owner.name == name]
        kept = sum(
            member.labels.get(SET_LABEL) == name and member.phase == "Available"
            for member in shown[Reservation].values()
            if member.uid not in self._deleted
        )
        return kept < min(wanted)


class SingleUse:
    """A single-use reservation is given out once, and is used up by nothing else."""

    __name__ = "single_use_means_once"

    def __init__(self, link):
        self._link = link
        self._granted = {}  # The pod that was scheduled into each.

    def __call__(self, before, after):
        for pod in after.running:
            old, reservation = before.pods[pod.uid], after.reservations.get(pod.mark)
            if not old.node and reservation and reservation.once:
                first = self._granted.get(reservation.uid)
                yield CHECKED
                if first and first.uid in self._link.bound_unseen:
                    yield Exemption.UNSEEN_OWNER
                elif first:
                    yield f"{reservation} was given to {first} and to {pod}"
                self._granted[reservation.uid] = pod
        for reservation in after.reservations.values():
            if reservation.phase == "Succeeded" and reservation.uid not in self._granted:
                yield f"{reservation} was used up by nobody"

    def used_reservations_have_ended(self, snapshot):
        if self._granted.keys() & snapshot.reservations.keys():
            yield CHECKED
        for reservation in snapshot.available:
            pod = self._granted.get(reservation.uid)
            if pod and pod.uid in self._link.bound_unseen:
                yield Exemption.UNSEEN_OWNER
            elif pod:
                yield f"{reservation} is still Available after {pod} used it"


def _nodes_touched(before, after):
    tenants = [pod for pod in after.running if before.pods[pod.uid] is not pod]
    tenants += [new for new in after.available if before.reservations[new.uid] is not new]
    return sorted({tenant.node for tenant in tenants} & after.nodes.keys())


RULES = (
    no_node_is_overcommitted,
    neighbours_get_along,
    only_owners_are_members,
    no_pod_is_in_two_reservations,
    the_end_is_final,
)
