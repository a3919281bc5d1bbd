"""Which running pods a reservation would adopt, and on which node."""

from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from typing import NamedTuple

from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.annotations import PRE_ALLOCATABLE
from moorage.api.koordinator.reservation import PRE_ALLOCATION_REQUIRED, OwnerRule, Reservation
from moorage.api.meta.objects import is_true
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.meta.selectors import Selector
from moorage.ledger.holds import Hold, PodInfo, share
from moorage.ledger.ledger import Ledger
from moorage.ledger.topology import ShapePods
from moorage.ledger.writes import Writes
from moorage.placement.filter import Fit
from moorage.placement.select import SHORTLIST
from moorage.reservations.admission import fullness, is_adoptable
from moorage.reservations.owners import matches, matches_shape, names_a_pod

_ANY_PRE_ALLOCATABLE = OwnerRule(Selector.of({PRE_ALLOCATABLE: "true"}), None, None)
# Finding the pods that cover an amount is a knapsack problem, so the search is cut off.
_MOST_COMBINATIONS = 256


class ReservationPlacement(NamedTuple):
    row: int
    adoptees: list[PodInfo]


class Adoption:
    """One reservation's view of the owners that run outside any reservation.

    One that has not opted in to adoption sees what Koordinator's pre-allocation would.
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
        """Those on the hold's node that fit what it has left."""
        left = {name: hold.left(name) for name in hold.usable}
        return self._in_turn(*self._candidates(left, hold.row)) if any(left.values()) else []

    def best_site(self, fit: Fit, leaving: Hold | None = None) -> ReservationPlacement | None:
        """The node where running owners fill it best, and what they do not cover fits."""
        sizes, best, best_fullness, compared = self._reservation.usable, None, -1, 0
        for row in self._rows():
            adoptees = self._covering(row, fit) if row in fit.allowed else []
            if not adoptees or (leaving and row == leaving.row):
                continue
            covered = {n: sum(share(a.shape.needs.requests, n) for a in adoptees) for n in sizes}
            score = fullness(sizes, covered, {})
            if score > best_fullness and (site := self._site(fit, row, adoptees, leaving)):
                best, best_fullness = site, score
            compared += best is not None
            if best_fullness == 100 or compared >= SHORTLIST:
                break
        return best

    def rows_with_candidates(self, fit: Fit) -> list[int]:
        return [row for row in self._rows() if self._covering(row, fit)]

    def _site(
        self, fit: Fit, row: int, adoptees: list[PodInfo], leaving: Hold | None
    ) -> ReservationPlacement | None:
        """Adoptees end up inside the reservation, so it needs to fit only without them."""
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

    def _covering(self, row: int, fit: Fit) -> list[PodInfo]:
        """Whom to adopt on arrival: the largest, unless only others leave a rest that fits."""
        reservation, room = self._reservation, self._ledger.resources
        candidates, left = self._candidates(dict(reservation.usable), row)
        adoptees = self._in_turn(candidates, left)
        if not reservation.adopts or len(adoptees) == len(candidates):
            return adoptees
        needed = [each for each in adoptees if self._is_marked(each.pod)]
        needed += [each for each in self._in_the_way(candidates, row, fit) if each not in needed]
        others = [each for each in candidates if each not in needed]
        adoptees = self._in_turn(needed + others, left)

        def rest_fits(rest: Resources) -> bool:
            return all(
                amount + reservation.withheld.get(name, 0) <= room[name].free_at[row]
                for name, amount in rest.items()
                if name != PODS
            )

        if rest_fits(reduce(_less, adoptees, left)):
            return adoptees
        for chosen, rest in _combinations(others, reduce(_less, needed, left)):
            if rest_fits(rest):
                return needed + chosen
        return adoptees

    def _in_the_way(self, candidates: list[PodInfo], row: int, fit: Fit) -> list[PodInfo]:
        """Those that keep it off the node unless it adopts them, as by having its host port."""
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
        """Those that could be adopted, best first, and how much of `left` is there for them."""
        candidates, shapes = [], self._shapes
        occupants = self._ledger.pods_on[row].values()
        for pod_info in [each for each in occupants if each.shape in shapes or each.pod.allocation]:
            if self._is_candidate(pod_info):
                candidates.append(pod_info)
            elif self._is_marked(pod_info.pod) and self._ledger.hold_of(pod_info) is None:
                left = _less(left, pod_info)  # Unfit to choose, yet a member on arrival.
        return sorted(candidates, key=self._precedence), left

    def _in_turn(self, candidates: list[PodInfo], left: Resources) -> list[PodInfo]:
        adoptees = []
        for candidate in candidates:
            rest = _less(left, candidate)
            if min(rest.values()) >= 0:
                adoptees.append(candidate)
                left = rest
                if not self._takes_many:
                    break
        return adoptees

    def _precedence(self, candidate: PodInfo) -> tuple[object, ...]:
        pod, shape = candidate.pod, candidate.shape
        return (
            not self._is_marked(pod),  # It becomes a member on arrival, chosen or not.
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
        is_unmarked = not (pod.allocation and pod.allocation.uid) or self._is_marked(pod)
        return (
            bool(pod.node)
            and node is not None
            and (is_unmarked or reservation.adopts)
            and self._ledger.hold_of(pod_info) is None
            and self._writes.can_write(pod.uid)
            and is_adoptable(reservation, node, shape)
        )

    def _is_marked(self, pod: Pod) -> bool:
        """Left so by a move that was cut short."""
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
            return [each.row for each in self._ledger.pods.values() if matches(rule, each.pod)]
        # Sorted, since trials reorder a population's rows.
        return (row for each in self._populations(rule) for row in sorted(each.rows))

    def _populations(self, rule: OwnerRule) -> Iterator[ShapePods]:
        populations = self._ledger.topology.with_labels(rule.labels or Selector())
        return (each for each in populations if matches_shape(rule, each.shape))

    @cached_property
    def _shapes(self) -> set[Shape]:
        """Of the pods that could be its owners, which on most nodes are few."""
        return {each.shape for rule in self._rules for each in self._populations(rule)}


def _combinations(
    candidates: list[PodInfo], left: Resources
) -> Iterator[tuple[list[PodInfo], Resources]]:
    """Sets of pods that fit in `left`, one for each distinct rest that they leave of it."""
    found: dict[tuple[int, ...], tuple[list[PodInfo], Resources]] = {(): ([], left)}
    for candidate in candidates:
        for chosen, before in list(found.values()):
            rest = _less(before, candidate)
            key = tuple(rest.values())
            if min(key) >= 0 and key not in found:
                found[key] = [*chosen, candidate], rest
                yield found[key]
        if len(found) > _MOST_COMBINATIONS:
            return


def _less(left: Resources, pod_info: PodInfo) -> Resources:
    requests = pod_info.shape.needs.requests
    return {name: amount - share(requests, name) for name, amount in left.items()}


def needs_adoptee(reservation: Reservation) -> bool:
    return reservation.spec.pre_allocation and is_true(reservation.labels, PRE_ALLOCATION_REQUIRED)
