"""Find a node for a reservation, and choose the running pods that it adopts there."""

from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace

from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.annotations import PRE_ALLOCATABLE
from moorage.api.koordinator.reservation import PRE_ALLOCATION_REQUIRED, OwnerRule, Reservation
from moorage.api.meta.objects import is_true
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.meta.selectors import Selector
from moorage.api.reasons import FilterReason, FilterRule
from moorage.api.wording import some
from moorage.ledger.arrays import Mask, Rows
from moorage.ledger.holds import Hold, PodInfo, share
from moorage.ledger.ledger import Ledger
from moorage.ledger.nominations import Cause
from moorage.ledger.resources import UNLIMITED, ResourceColumn
from moorage.ledger.topology import ShapePods
from moorage.ledger.writes import Writes
from moorage.placement.filter import Fit
from moorage.placement.framework import Check, IncomingPod, row_by_row
from moorage.placement.select import SHORTLIST, NodeSelection, NodeSelections
from moorage.reservations.owners import fullness, is_adoptable, matches, matches_shape, names_a_pod

_ANY_PRE_ALLOCATABLE = OwnerRule(Selector.of({PRE_ALLOCATABLE: "true"}), None, None)
# Finding the pods that cover an amount is a knapsack problem, so the search is cut off.
_MOST_COMBINATIONS = 256
NO_CLAIMS = (
    "a reservation cannot hold the devices of spec.resourceClaims; set that to [] in its template "
    "to reserve the rest, or request a device plugin's resource"
)
_NOT_HELD = (
    "Only a DeviceClass backs {}, and a reservation cannot hold its devices; remove that request "
    "to reserve the rest, or run a device plugin."
)
_Choice = tuple[list[PodInfo], Resources]  # Some pods, and the room that they leave.


class ReservationPlacement(NamedTuple):
    """A node for a reservation, and the running pods that it adopts there."""

    row: int
    adoptees: list[PodInfo]


class Adoption:
    """Finds the owners that run outside any reservation and that one reservation could adopt.

    A reservation that has not opted in to adoption follows Koordinator's rules for pre-allocation.
    """

    def __init__(self, ledger: Ledger, writes: Writes, reservation: Reservation) -> None:
        self._ledger, self._writes, self._reservation = ledger, writes, reservation
        self._rules = reservation.owners
        policy = reservation.spec.pre_allocation_policy
        self._by_rank = not reservation.adopts and policy is not None and policy.mode == "Cluster"
        self._takes_many = reservation.adopts or (policy is not None and policy.enable_multiple)
        if self._by_rank:
            self._rules = (_ANY_PRE_ALLOCATABLE,)
        elif not reservation.adopts:
            self._rules = tuple(rule for rule in self._rules if rule.labels)

    def into(self, hold: Hold) -> list[PodInfo]:
        """Return the running owners on the hold's node that fit in what it has left."""
        left = {name: hold.left(name) for name in hold.usable}
        if not any(left.values()):
            return []
        return self._take_while_fitting(*self._candidates(left, hold.row))

    def best_placement(self, fit: Fit, leaving: Hold | None = None) -> ReservationPlacement | None:
        """Find the node where running owners fill the reservation best, and the rest of it fits."""
        sizes, best, best_fullness, compared = self._reservation.usable, None, -1, 0
        for row in self._rows():
            adoptees = self._adoptees_on(row, fit) if row in fit.allowed else []
            if not adoptees or (leaving and row == leaving.row):
                continue
            requests = [adoptee.shape.needs.requests for adoptee in adoptees]
            covered = {name: sum(share(asked, name) for asked in requests) for name in sizes}
            score = fullness(sizes, covered, {})
            if score > best_fullness and (
                placement := self._placement_if_fits(fit, row, adoptees, leaving)
            ):
                best, best_fullness = placement, score
            compared += best is not None
            if best_fullness == 100 or compared >= SHORTLIST:
                break
        return best

    def rows_with_candidates(self, fit: Fit) -> list[int]:
        return [row for row in self._rows() if self._adoptees_on(row, fit)]

    def _placement_if_fits(
        self, fit: Fit, row: int, adoptees: list[PodInfo], leaving: Hold | None
    ) -> ReservationPlacement | None:
        """Check that the reservation fits with its adoptees removed, since they end up in it."""
        ledger = self._ledger
        with ledger.trial():
            if leaving:
                ledger.remove_hold(leaving)
            for count, adoptee in enumerate(adoptees, 1):
                ledger.remove(adoptee)
                # Pre-allocation takes no more pods than it must.
                if (count == len(adoptees) or not self._reservation.adopts) and fit.admits(row):
                    return ReservationPlacement(row, adoptees[:count])
        return None

    def _adoptees_on(self, row: int, fit: Fit) -> list[PodInfo]:
        """Choose the pods to adopt if the reservation comes to this node.

        The largest pods are preferred, unless the part of the reservation that they leave empty
        does not fit on the node, and another combination's does.
        """
        reservation, resources = self._reservation, self._ledger.resources
        candidates, left = self._candidates(dict(reservation.usable), row)
        adoptees = self._take_while_fitting(candidates, left)
        if not reservation.adopts or len(adoptees) == len(candidates):
            return adoptees
        needed = [info for info in adoptees if self._is_annotated(info.pod)]
        needed += [info for info in self._conflicting(candidates, row, fit) if info not in needed]
        others = [info for info in candidates if info not in needed]
        adoptees = self._take_while_fitting(needed + others, left)

        def rest_fits(rest: Resources) -> bool:
            return all(
                amount + reservation.withheld.get(name, 0) <= resources[name].free_at[row]
                for name, amount in rest.items()
                if name != PODS
            )

        if not rest_fits(reduce(_minus, adoptees, left)):
            for chosen, rest in _combinations(others, reduce(_minus, needed, left)):
                if rest_fits(rest):
                    return needed + chosen
        return adoptees

    def _conflicting(self, candidates: list[PodInfo], row: int, fit: Fit) -> list[PodInfo]:
        """Return the candidates that bar the node unless adopted, as by using the host port."""
        if fit.admits_given_room(row):
            return []
        ledger, found = self._ledger, []
        with ledger.trial():
            for candidate in candidates:
                ledger.remove(candidate)
            for candidate in candidates:
                ledger.add(candidate)
                if not fit.admits_given_room(row):
                    ledger.remove(candidate)
                    found.append(candidate)
        return found

    def _candidates(self, left: Resources, row: int) -> tuple[list[PodInfo], Resources]:
        """Return the node's adoptable pods, best first, and how much of `left` they may use."""
        candidates, shapes = [], self._shapes
        on_node = self._ledger.pods_on[row].values()
        for pod_info in [info for info in on_node if info.shape in shapes or info.pod.allocation]:
            if self._is_candidate(pod_info):
                candidates.append(pod_info)
            elif self._is_annotated(pod_info.pod) and self._ledger.hold_of(pod_info) is None:
                # It cannot be chosen, but its annotation will make it a member all the same.
                left = _minus(left, pod_info)
        return sorted(candidates, key=self._precedence), left

    def _take_while_fitting(self, candidates: list[PodInfo], left: Resources) -> list[PodInfo]:
        adoptees = []
        for candidate in candidates:
            rest = _minus(left, candidate)
            if min(rest.values()) >= 0:
                adoptees.append(candidate)
                left = rest
                if not self._takes_many:
                    break
        return adoptees

    def _precedence(self, candidate: PodInfo) -> tuple[object, ...]:
        pod, shape = candidate.pod, candidate.shape
        return (
            not self._is_annotated(pod),  # It becomes a member on arrival, chosen or not.
            -shape.reservation_options.pre_allocation_rank if self._by_rank else 0,
            -fullness(self._reservation.usable, {}, shape.needs.requests),
            pod.created,
            pod.key,
        )

    def _is_candidate(self, pod_info: PodInfo) -> bool:
        pod, shape, reservation = pod_info.pod, pod_info.shape, self._reservation
        for rule in self._rules:
            if matches(rule, pod):
                break
        else:
            return False
        node = self._ledger.nodes.nodes[pod_info.row]
        is_unallocated = not (pod.allocation and pod.allocation.uid) or self._is_annotated(pod)
        return (
            bool(pod.node)
            and node is not None
            and (is_unallocated or reservation.adopts)
            and self._ledger.hold_of(pod_info) is None
            and self._writes.can_write(pod.uid)
            and is_adoptable(reservation, node, shape)
        )

    def _is_annotated(self, pod: Pod) -> bool:
        """Say whether the pod already names this reservation, as after an interrupted move."""
        return pod.allocation is not None and pod.allocation.uid == self._reservation.uid

    def _rows(self) -> Iterator[int]:
        seen: set[int] = set()
        for rule in self._rules:
            for row in self._rows_matching(rule):
                if row not in seen:
                    seen.add(row)
                    yield row

    def _rows_matching(self, rule: OwnerRule) -> Iterable[int]:
        if names_a_pod(rule):
            return [info.row for info in self._ledger.pods.values() if matches(rule, info.pod)]
        # Trials reorder the rows, so they are sorted to keep the choice repeatable.
        return (row for pods in self._matching_pods(rule) for row in sorted(pods.rows))

    def _matching_pods(self, rule: OwnerRule) -> Iterator[ShapePods]:
        found = self._ledger.topology.with_labels(rule.labels or Selector())
        return (pods for pods in found if matches_shape(rule, pods.shape))

    @cached_property
    def _shapes(self) -> set[Shape]:
        """The shapes of the pods that could be owners. Most pods on a node have another."""
        return {pods.shape for rule in self._rules for pods in self._matching_pods(rule)}


def _combinations(candidates: list[PodInfo], left: Resources) -> Iterator[_Choice]:
    """Yield sets of pods that fit in `left`, one for each distinct remainder that they leave."""
    found: dict[tuple[int, ...], _Choice] = {(): ([], left)}
    for candidate in candidates:
        for chosen, before in list(found.values()):
            rest = _minus(before, candidate)
            key = tuple(rest.values())
            if min(key) >= 0 and key not in found:
                found[key] = [*chosen, candidate], rest
                yield found[key]
        if len(found) > _MOST_COMBINATIONS:
            return


def _minus(left: Resources, pod_info: PodInfo) -> Resources:
    requests = pod_info.shape.needs.requests
    return {name: amount - share(requests, name) for name, amount in left.items()}


def needs_adoptee(reservation: Reservation) -> bool:
    """Say whether the reservation may be placed only where it can take in a running pod."""
    return reservation.spec.pre_allocation and is_true(reservation.labels, PRE_ALLOCATION_REQUIRED)


def _listing(column: ResourceColumn, resource: str) -> Check:
    """Return the check that a node has a resource from a plugin, and not through a DeviceClass."""
    return Check(
        FilterRule.DEVICES_NOT_HELD, lambda rows: column.allocatable[rows] < UNLIMITED, key=resource
    )


class ReservationScheduler:
    """Finds a node for a reservation, as if for a pod made from its template."""

    def __init__(self, selections: NodeSelections, writes: Writes) -> None:
        self._selections, self._ledger, self._writes = selections, selections.ledger, writes
        # The last selection that found no node, with the ledger's generation at the time.
        self._last_failure: tuple[NodeSelection, int] | None = None
        self._unclaiming: WeakKeyDictionary[Shape, Shape] = WeakKeyDictionary()

    def adoption(self, reservation: Reservation) -> Adoption:
        return Adoption(self._ledger, self._writes, reservation)

    def place(self, reservation: Reservation) -> ReservationPlacement | None:
        """Choose a node for a pending reservation, preferring one where it can adopt owners."""
        selection = self.selection_for(reservation)
        if reservation.adopts or reservation.spec.pre_allocation:
            with_adoptees = self.adoption(reservation).best_placement(selection.fit)
            if with_adoptees or needs_adoptee(reservation):
                return with_adoptees
        row = self._take_nominated_row(reservation.uid)
        if row is not None and selection.placement_on(row):
            return ReservationPlacement(row, [])
        if self._last_failure == (selection, self._ledger.generation):
            return None
        if placement := selection.choose():
            return ReservationPlacement(placement.row, [])
        self._last_failure = selection, self._ledger.generation
        return None

    def place_elsewhere(self, hold: Hold) -> ReservationPlacement | None:
        """Choose another node for an empty reservation, preferring one where it can adopt."""
        reservation = hold.reservation
        selection = self.selection_for(reservation)
        if reservation.adopts and (
            with_adoptees := self.adoption(reservation).best_placement(selection.fit, hold)
        ):
            return with_adoptees
        with self._ledger.trial():
            self._ledger.remove_hold(hold)
            rows = selection.fit.feasible(selection.fit.allowed.rows)
            rows = rows[rows != hold.row]
            return ReservationPlacement(selection.best(rows), []) if len(rows) else None

    def _take_nominated_row(self, uid: str) -> int | None:
        """Return the node that was launched for the reservation, once, when that node is ready."""
        nominations = self._ledger.nominations
        nomination = nominations.by_cause[Cause.RESERVATION].get(uid)
        if nomination is None or nomination.hold:
            return None
        nominations.remove(uid, Cause.RESERVATION)
        return self._ledger.nodes.row_of.get(nomination.node)

    def explain(self, reservation: Reservation) -> str:
        """Return the message that says why the reservation fits no node."""
        fit, nodes = self.selection_for(reservation).fit, self._ledger.nodes
        if fit.blocker == NO_CLAIMS and not nodes.count:
            return f"{NO_CLAIMS}."
        if fit.blocker or not needs_adoptee(reservation):
            message, backed = fit.diagnose().message(nodes.count), self._backed(reservation.shape)
            listed = set[str]().union(*(node.allocatable for node in nodes.real() if backed))
            if unlisted := [name for name in backed if name not in listed]:
                return f"{message.removesuffix('.')}. {_NOT_HELD.format(some(unlisted))}"
            return message
        has_candidates = np.isin(nodes.rows, self.adoption(reservation).rows_with_candidates(fit))
        diagnosis = fit.diagnose(given_room=True)
        for rows, rule in (
            (nodes.rows[~has_candidates], FilterRule.NO_OWNER_TO_ADOPT),
            (nodes.rows[has_candidates], FilterRule.NO_OWNER_FITS),
        ):
            refused = fit.diagnose(rows, given_room=True).reasons.total()
            diagnosis.reasons[FilterReason(rule)] = len(rows) - refused
        return diagnosis.message(nodes.count)

    def selection_for(
        self, reservation: Reservation, *, in_flight_too: bool = False
    ) -> NodeSelection:
        shape, pinned = reservation.shape, reservation.pinned_node
        if shape.device_claims or self._backed(shape):
            shape = self._without_claims(shape)
        if reservation.allocatable != shape.needs.requests:
            # Once placed, it keeps its size whatever the template has come to say.
            shape = replace(shape, needs=replace(shape.needs, requests=reservation.allocatable))
        has_policy = reservation.spec.allocate_policy is not None
        key = (shape, pinned, has_policy, in_flight_too)
        if selection := self._selections.get(key):
            return selection
        incoming = IncomingPod(self._ledger, shape)
        checks = self._checks(pinned, has_policy, in_flight_too)
        if backed := self._backed(shape):
            resources = self._ledger.resources
            checks += (_listing(resources[name], name) for name in backed)
        return self._selections.keep(key, self._selections.new(incoming, checks))

    def _backed(self, shape: Shape) -> list[str]:
        return self._ledger.devices.backed_resources(shape) if self._ledger.devices else []

    def _without_claims(self, shape: Shape) -> Shape:
        """Return a shape that gets no devices through a claim, since a hold would keep none."""
        if shape not in self._unclaiming:
            problem = shape.problem or (NO_CLAIMS if shape.device_claims else "")
            self._unclaiming[shape] = replace(
                shape, device_claims=(), is_of_reservation=True, problem=problem
            )
        return self._unclaiming[shape]

    def _checks(self, pinned: str, has_policy: bool, in_flight_too: bool) -> list[Check]:
        ledger = self._ledger

        def is_pinned_node(rows: Rows) -> Mask:
            return np.equal(rows, ledger.nodes.row_of.get(pinned, -1))

        def agrees(rows: Rows) -> Mask:
            others = ledger.exclusive.of_policy(not has_policy)
            if not others:
                return np.ones(len(rows), dtype=np.bool_)
            return ~row_by_row(others.__contains__)(rows)

        def exists(rows: Rows) -> Mask:
            """A reservation's status must name a node that exists."""
            unfit = () if in_flight_too else ledger.in_flight
            return ~np.isin(rows, list(unfit)) if unfit else np.ones(len(rows), dtype=np.bool_)

        checks = [Check(FilterRule.PINNED_NODE, is_pinned_node)] if pinned else []
        checks.append(Check(FilterRule.POLICY_CONFLICT, agrees))
        return [*checks, Check(FilterRule.NODE_IN_FLIGHT, exists)]
