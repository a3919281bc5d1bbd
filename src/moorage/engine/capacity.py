"""Count how many more pods a cluster would bind, by placing them in a trial of its ledger."""

import sys
from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.koordinator.annotations import Allocation
from moorage.api.meta.quantity import PODS
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.copies import count_copies
from moorage.placement.select import NodeSelection, PodPlacement

if TYPE_CHECKING:
    from moorage.pools.provisioning.estimate import LaunchEstimate

# Pods that affect each other, and pods on nodes yet to be launched, are tried one at a time. The
# count of those stops here, unless more are wanted.
_MOST_TRIED = 5000
# Pools have ample room if they can launch nodes for more than so many pods, and for more than so
# many times the pods that are wanted.
_AMPLE_PODS = 200
_AMPLE_FACTOR = 10


class PodsAhead(NamedTuple):
    """Equal pods that take their room before those that are being counted."""

    pod: Pod
    number: int
    is_promised: bool  # They were assigned here because there was room for them.


class Filling(NamedTuple):
    """A number of pods that fit, and objects that take their room in an engine that sees them."""

    pods: int = 0
    objects: Sequence[Node | Pod] = ()


class CapacityTrial:
    """Places copies of a pod until no more fit, and leaves the ledger as it was. Use it once."""

    def __init__(
        self,
        ledger: Ledger,
        selection_for: Callable[[Pod], NodeSelection],
        launches: "LaunchEstimate | None" = None,
    ) -> None:
        self._ledger, self._selection_for, self._launches = ledger, selection_for, launches
        self._uids = map("trial-{}".format, count())
        self._placed: list[PodInfo] = []

    def count(
        self, pod: Pod, wanted: int, ahead: Sequence[PodsAhead], surplus: Sequence[Pod]
    ) -> int:
        """Count the copies of `pod` that fit, once the pods `ahead` have taken what they can."""
        with self._ledger.trial():
            owed = self._place_ahead(ahead)
            kept = 0 if self._give_way(surplus, owed) else len(surplus)
            most = max(wanted, _MOST_TRIED)
            present = self._count_present(pod, most)
            limited = self._launch(pod, most, limited=True)
            return kept + present + limited + self._launch(pod, wanted, limited=False)

    def count_if_ample(self, pod: Pod, wanted: int, ahead: Sequence[PodsAhead]) -> int | None:
        """Return about what `count` would, if the pools have ample room, and otherwise None.

        It packs no pool, and yet `wanted` copies are then sure to fit.
        """
        if self._launches is None:
            return None
        with self._ledger.trial():
            self._place_ahead(ahead)
            by_zone = self._launches.headroom(pod, wanted)
            if sum(by_zone) <= max(_AMPLE_PODS, _AMPLE_FACTOR * wanted):
                return None
            present = self._count_without_placing(pod, within_skew=False)
            # Spread pods use all the room on present nodes only if new nodes can even them out.
            if present is None or (len(by_zone) > 1 and present > by_zone[0]):
                return None
            return present + min(sum(by_zone), max(wanted, _MOST_TRIED))

    def fill(self, pod: Pod, is_owner: bool) -> Filling:
        """Find the room that copies of `pod` are sure to get on the nodes that are there.

        Volumes, devices and reservations change with each pod, so their room is left out.
        """
        ledger, shape = self._ledger, pod.shape
        if self._needs_only_room(pod):
            return self._shrink_nodes(pod)
        if shape.claims or shape.reservation_options.affinity or is_owner or ledger.in_flight:
            return Filling()
        if (fit := self._selection_for(pod).fit).incoming.matched_holds or fit.devices:
            return Filling()
        with ledger.trial():
            self._place(pod, sys.maxsize)
        bound = [replace(info.pod, node=ledger.nodes.names[info.row]) for info in self._placed]
        return Filling(len(bound), bound)

    def _shrink_nodes(self, pod: Pod) -> Filling:
        """Stand for the pods by smaller nodes, which is far quicker than listing the pods."""
        ledger, fit = self._ledger, self._selection_for(pod).fit
        left_out = [*ledger.in_flight, *(hold.row for hold in fit.incoming.matched_holds)]
        rows = np.setdiff1d(fit.allowed.rows, left_out)
        copies, demand = fit.demand.copies_on(rows), {**pod.shape.needs.requests, PODS: 1}
        smaller = []
        for row, number in zip(rows.tolist(), copies, strict=True):
            if number:
                sizes = ledger.nodes[row].allocatable
                left = {name: size - number * demand.get(name, 0) for name, size in sizes.items()}
                smaller.append(replace(ledger.nodes[row], allocatable=left))
        return Filling(sum(copies), smaller)

    def _place_ahead(self, ahead: Sequence[PodsAhead]) -> list[tuple[Pod, int]]:
        """Place the pods that come first, and return those left over that were promised room."""
        owed = []
        for other, number, is_promised in ahead:
            missing = number - self._place(other, number)
            missing -= self._launch(other, missing, limited=None)
            if missing and is_promised:
                owed.append((other, missing))
        return owed

    def _give_way(self, surplus: Sequence[Pod], owed: list[tuple[Pod, int]]) -> bool:
        """Replace the surplus pods by those that are owed room, and say whether any then fit."""
        if not (surplus and owed):
            return False
        ledger = self._ledger
        removed = [ledger.pods[pod.uid] for pod in surplus if pod.uid in ledger.pods]
        for pod_info in removed:
            ledger.remove(pod_info)
        if sum(self._place(pod, number) for pod, number in owed):
            return True
        for pod_info in removed:
            ledger.add(pod_info)
        return False

    def _count_present(self, pod: Pod, most: int) -> int:
        if not self._needs_only_room(pod):
            # What the pools can add depends on where the copies are, so then they must be placed.
            counted = None if self._launches else self._count_without_placing(pod)
            return self._place(pod, most) if counted is None else min(counted, most)
        selection, reserved = self._selection_for(pod), 0
        while (placement := selection.choose()) and placement.hold:
            self._add(self._copy(pod), placement)
            reserved += 1
        return reserved + sum(selection.fit.demand.copies_on(selection.fit.allowed.rows))

    def _count_without_placing(self, pod: Pod, *, within_skew: bool = True) -> int | None:
        if pod.shape.claims or pod.shape.reservation_options.affinity:
            return None
        fit = self._selection_for(pod).fit
        return None if fit.incoming.matched_holds else count_copies(fit, within_skew=within_skew)

    def _needs_only_room(self, pod: Pod) -> bool:
        is_plain = not (pod.shape.claims or pod.shape.reservation_options.affinity)
        return is_plain and self._selection_for(pod).fit.needs_only_room

    def _place(self, pod: Pod, most: int) -> int:
        for placed in range(most):
            placement = self._selection_for(pod).choose()
            if placement is None:
                return placed
            self._add(self._copy(pod), placement)
        return most

    def _launch(self, pod: Pod, most: int, *, limited: bool | None) -> int:
        """Launch nodes for up to `most` copies, and return how many get a place."""
        shape, launches = pod.shape, self._launches
        if launches is None or shape.reservation_options.affinity or shape.is_daemon_or_static:
            return 0
        placed = 0
        while placed < most and (bound := launches.bound(pod, limited=limited)):
            before = placed
            copies = [self._copy(pod) for _ in range(int(min(most - placed, bound)))]
            nominations = list(launches.launch(copies, limited=limited))
            selection = self._selection_for(pod)
            for copy, row in nominations:
                if placement := selection.placement_on(row):
                    self._add(copy, placement)
                    placed += 1
            if placed == before:
                break
            placed += self._top_up(pod, most - placed, [row for _, row in nominations])
        return placed

    def _top_up(self, pod: Pod, most: int, rows: list[int]) -> int:
        """Place more copies after a launch, and return how many.

        New nodes may have room to spare, and their pods may let others onto the old nodes.
        """
        if not self._needs_only_room(pod):
            return self._place(pod, most)
        selection, placed = self._selection_for(pod), 0
        for row in dict.fromkeys(rows):
            while placed < most and (placement := selection.placement_on(row)):
                self._add(self._copy(pod), placement)
                placed += 1
        return placed

    def _copy(self, pod: Pod) -> Pod:
        return replace(pod, uid=next(self._uids))

    def _add(self, pod: Pod, placement: PodPlacement) -> None:
        reservation = placement.hold.reservation if placement.hold else None
        allocation = Allocation(reservation.name, reservation.uid) if reservation else None
        self._placed.append(PodInfo(pod, pod.shape, placement.row, allocation))
        self._ledger.add(self._placed[-1])
