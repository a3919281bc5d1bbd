"""How many more pods a cluster would bind, found by trying."""

import sys
from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.koordinator.annotations import Allocation
from moorage.api.meta.quantity import PODS
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.select import NodeSelection, PodPlacement

if TYPE_CHECKING:
    from moorage.pools.provisioning.estimate import LaunchEstimate
    from moorage.pools.store import Store

# Pods that affect each other, and pods on nodes yet to be bought, are tried one at a time. Past
# this many, and past those wanted, the count stops.
_MOST_TRIED = 5000
# Room that grows by this many when as many more are wanted has no limit. No one node holds them.
ENDLESS = 1000


class Headroom:
    """Nothing is preempted or reclaimed. Use each one once."""

    def __init__(
        self, ledger: Ledger, selection_for: Callable[[Pod], NodeSelection], store: "Store | None"
    ) -> None:
        self._ledger, self._selection_for, self._store = ledger, selection_for, store
        self._prospects: LaunchEstimate | None = None
        self._uids = map("trial-{}".format, count())

    def measure(
        self,
        pod: Pod,
        wanted: int,
        ahead: Sequence[tuple[Pod, int, bool]],
        surplus: Sequence[Pod] = (),
    ) -> int:
        """Count the copies of `pod` that fit, once those `ahead` have taken what they can.

        Each of `ahead` is a pod, its number of copies, and whether they were promised room. Running
        pods in `surplus` count as copies that fit, unless promised ones need their room. The ledger
        is left as it was.
        """
        if self._store:
            from moorage.pools.provisioning.estimate import (
                LaunchEstimate,  # Most members have no pools.
            )

            offerings = self._store.offerings([pod.shape, *(other.shape for other, _, _ in ahead)])
            self._prospects = LaunchEstimate(self._store, offerings) if offerings.items else None
        with self._ledger.trial():
            owed = []
            for other, number, is_promised in ahead:
                missing = number - self._place(other, number)
                missing -= self._launch(other, missing, limited=None)
                if missing and is_promised:
                    owed.append((other, missing))
            kept = 0 if self._give_way(surplus, owed) else len(surplus)
            most = max(wanted, _MOST_TRIED)
            present = self._count_present(pod, most)
            limited = self._launch(pod, most, limited=True)
            return kept + present + limited + self._launch(pod, wanted, limited=False)

    def use_up_nodes(self, pod: Pod) -> int:
        """Take for good the room that pods like this one are sure to find on present nodes.

        Volumes and reservations change with each pod that they get, so those are left alone.
        """
        ledger, selection = self._ledger, self._selection_for(pod)
        with_holds = [hold.row for hold in selection.fit.incoming.matched_holds]
        if not self._needs_only_room(pod):
            is_simple = not (
                pod.shape.claims or pod.shape.reservation_options.affinity or with_holds
            )
            return self._place(pod, sys.maxsize) if is_simple else 0
        rows = np.setdiff1d(selection.fit.allowed.rows, with_holds)
        copies, demand = selection.fit.demand.copies_on(rows), {**pod.shape.needs.requests, PODS: 1}
        for row, number in zip(rows.tolist(), copies, strict=True):
            if number:  # Shrinking a node is far quicker than filling it.
                node = ledger.nodes[row]
                left = {k: n - number * demand.get(k, 0) for k, n in node.allocatable.items()}
                ledger.set_node(node.name, replace(node, allocatable=left))
        return sum(copies)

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
            return self._place(pod, most)
        selection, reserved = self._selection_for(pod), 0
        while (placement := selection.choose()) and placement.hold:
            self._occupy(self._twin(pod), placement)
            reserved += 1
        return reserved + selection.fit.demand.copies(selection.fit.allowed.rows)

    def _needs_only_room(self, pod: Pod) -> bool:
        is_plain = not (pod.shape.claims or pod.shape.reservation_options.affinity)
        return is_plain and self._selection_for(pod).fit.needs_only_room

    def _place(self, pod: Pod, most: int) -> int:
        for placed in range(most):
            placement = self._selection_for(pod).choose()
            if placement is None:
                return placed
            self._occupy(self._twin(pod), placement)
        return most

    def _launch(self, pod: Pod, most: int, *, limited: bool | None) -> int:
        """How many get a place through new nodes."""
        if (
            self._prospects is None
            or pod.shape.reservation_options.affinity
            or pod.shape.is_daemon_or_static
        ):
            return 0
        placed = 0
        while placed < most and (bound := self._prospects.bound(pod, limited=limited)):
            before = placed
            twins = [self._twin(pod) for _ in range(int(min(most - placed, bound)))]
            seats = list(self._prospects.launch(twins, limited=limited))
            selection = self._selection_for(pod)
            for twin, row in seats:
                if placement := selection.placement_on(row):
                    self._occupy(twin, placement)
                    placed += 1
            if placed == before:
                break
            placed += self._top_up(pod, most - placed, [row for _, row in seats])
        return placed

    def _top_up(self, pod: Pod, most: int, rows: list[int]) -> int:
        """New nodes may have room to spare, and their pods may let others onto the old ones."""
        if not self._needs_only_room(pod):
            return self._place(pod, most)
        selection, placed = self._selection_for(pod), 0
        for row in dict.fromkeys(rows):
            while placed < most and (placement := selection.placement_on(row)):
                self._occupy(self._twin(pod), placement)
                placed += 1
        return placed

    def _twin(self, pod: Pod) -> Pod:
        return replace(pod, uid=next(self._uids))

    def _occupy(self, pod: Pod, placement: PodPlacement) -> None:
        held = placement.hold.reservation if placement.hold else None
        allocation = Allocation(held.name, held.uid) if held else None
        self._ledger.add(PodInfo(pod, pod.shape, placement.row, allocation))
