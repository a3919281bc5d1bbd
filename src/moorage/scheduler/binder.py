"""Turn a decision into a binding, once the pod's volumes and reservation are really there."""

import math
from dataclasses import dataclass, field

from moorage.api.actions import Bind, Patch
from moorage.api.core.pod import Pod
from moorage.api.core.storage import (
    BOUND_BY_CONTROLLER,
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
)
from moorage.api.koordinator.annotations import Allocation
from moorage.api.meta.documents import Json
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.ledger.storage import VolumeChoice
from moorage.ledger.writes import Writes
from moorage.placement.plugins.volume_binding import choose_volumes, volumes_allow
from moorage.placement.select import PodPlacement

_VOLUME_PATIENCE_SECONDS = 600


class _WithdrawnError(Exception):
    """What a decision counted on is no longer so."""


@dataclass
class _Held:
    pod_info: PodInfo
    choices: list[VolumeChoice]
    deadline: float
    seen_selected: set[str] = field(default_factory=set)


class Binder:
    def __init__(self, ledger: Ledger, writes: Writes) -> None:
        self._ledger, self._writes = ledger, writes
        self._held: dict[str, _Held] = {}
        self._reviewed: object = None
        self.early: dict[str, None] = {}  # The uids of pods whose nodes are still expected.

    @property
    def next_deadline(self) -> float:
        return next(iter(self._held.values())).deadline if self._held else math.inf

    def bind(self, pod: Pod, placement: PodPlacement, now: float) -> None:
        """The pod takes its room at once."""
        ledger, (row, hold) = self._ledger, placement
        allocation = Allocation(hold.reservation.name, hold.reservation.uid) if hold else None
        pod_info = PodInfo(pod, pod.shape, row, allocation)
        if row in ledger.expected:
            ledger.put(pod_info)
            self.early[pod.uid] = None
            return
        choices = choose_volumes(ledger, pod.shape, row) if pod.shape.claims else []
        ledger.put(pod_info)
        if not choices and (hold is None or hold.confirmed):
            self._send(pod_info)
            return
        held = self._held[pod.uid] = _Held(pod_info, choices, now + _VOLUME_PATIENCE_SECONDS)
        for choice in choices:
            ledger.storage.choose(choice)
            self._has_volume(held, choice)

    def drop(self, uid: str) -> bool:
        """Stop waiting on a pod's behalf. False if its binding was not being held back."""
        if uid in self.early:
            del self.early[uid]
            return True
        held = self._held.pop(uid, None)
        if held is None:
            return False
        for choice in held.choices:
            self._ledger.storage.unchoose(choice)
            self._ledger.changes.everything = True  # Another claim may want the volume.
        return True

    def enqueue(self) -> None:
        self._reviewed = None

    def review(self, now: float, holds_revision: int) -> list[Pod]:
        """Send the bindings that are ready, and return the pods whose decision must be undone."""
        state = self._ledger.storage.revision, self._ledger.nodes.revision, holds_revision
        if state == self._reviewed and now < self.next_deadline:
            return []
        self._reviewed = state
        withdrawn = []
        for uid, held in list(self._held.items()):
            try:
                if self._is_ready(held, now):
                    self.drop(uid)
                    self._send(held.pod_info)
            except _WithdrawnError:
                withdrawn.append(held.pod_info.pod)
        return withdrawn

    def _send(self, pod_info: PodInfo) -> None:
        node = self._ledger.nodes.names[pod_info.row]
        self._writes.send(Bind(pod_info.pod, node, pod_info.allocation))

    def _is_ready(self, held: _Held, now: float) -> bool:
        ledger, pod_info = self._ledger, held.pod_info
        hold = ledger.hold_of(pod_info)
        lost_its_hold = pod_info.allocation and (hold is None or hold.closed)
        if lost_its_hold or now >= held.deadline or ledger.nodes.nodes[pod_info.row] is None:
            raise _WithdrawnError
        # A list, so that one claim's wait does not delay another's write.
        have_volumes = [self._has_volume(held, choice) for choice in held.choices]
        if not all(have_volumes) or (hold and not hold.confirmed):
            return False
        if held.choices and not volumes_allow(ledger, pod_info.shape, pod_info.row):
            raise _WithdrawnError
        return True

    def _has_volume(self, held: _Held, choice: VolumeChoice) -> bool:
        storage = self._ledger.storage
        claim = storage.claims.get(choice.claim.key)
        if claim is None or claim.uid != choice.claim.uid:
            raise _WithdrawnError
        if claim.bound:
            return claim.volume_name in storage.volumes  # The two watches are not ordered.
        if choice.volume:
            self._ask_for_volume(claim, storage.volumes.get(choice.volume.name))
        elif claim.selected_node == choice.node:
            held.seen_selected.add(claim.name)
        elif claim.selected_node or claim.name in held.seen_selected:
            raise _WithdrawnError  # A provisioner removes the annotation to ask for another node.
        elif self._writes.can_write(claim.uid):
            annotations = {SELECTED_NODE: choice.node}
            self._writes.send(Patch(claim, {"metadata": {"annotations": annotations}}))
        return False

    def _ask_for_volume(
        self, claim: PersistentVolumeClaim, volume: PersistentVolume | None
    ) -> None:
        if volume is None or (volume.claim and not volume.is_for(claim)):
            raise _WithdrawnError
        if (volume.claim and volume.claim.uid) or not self._writes.can_write(volume.uid):
            return
        reference = {"apiVersion": "v1", "kind": claim.kind.name, "uid": claim.uid}
        patch: Json = {
            "spec": {"claimRef": reference | {"namespace": claim.namespace, "name": claim.name}}
        }
        if not volume.claim:
            patch["metadata"] = {"annotations": {BOUND_BY_CONTROLLER: "yes"}}
        self._writes.send(Patch(volume, patch))
