"""Turn a decision into a binding, once the pod's volumes, devices and reservation are there."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from moorage.api.actions import Bind, Patch
from moorage.api.core.pod import Pod
from moorage.api.core.storage import (
    BOUND_BY_CONTROLLER,
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
)
from moorage.api.gangs.membership import BoundWith
from moorage.api.koordinator.annotations import Allocation
from moorage.api.meta.objects import Json
from moorage.ledger.arrays import as_rows
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.ledger.nominations import Cause, Nomination
from moorage.ledger.storage import VolumeChoice
from moorage.ledger.writes import Writes
from moorage.placement.framework import IncomingPod
from moorage.placement.plugins import taint_toleration
from moorage.placement.plugins.volume_binding import choose_volumes, volumes_allow
from moorage.placement.select import PodPlacement

if TYPE_CHECKING:
    from moorage.scheduler.claim_binder import ClaimBinder

_TIMEOUT_SECONDS = 600


class _WithdrawnError(Exception):
    """Something that the binding depends on has changed, so the pod must be placed again."""


@dataclass
class _WaitingBinding:
    pod_info: PodInfo
    choices: list[VolumeChoice]
    deadline: float
    nodes_revision: int = -1  # As it was when the node was chosen.
    seen_selected: set[str] = field(default_factory=set)


class Binder:
    def __init__(self, ledger: Ledger, writes: Writes) -> None:
        self._ledger, self._writes = ledger, writes
        self._waiting: dict[str, _WaitingBinding] = {}
        self._awaiting_launch = ledger.nominations.by_cause[Cause.LAUNCH]
        # These are ready, and wait for enough of their gangs to be ready too.
        self.held: dict[str, PodInfo] = {}
        self._held_since_review: set[str] = set()
        self._reviewed: object = None
        self.claims: ClaimBinder | None = None  # It is set once the cluster has devices.

    @property
    def has_work(self) -> bool:
        """Whether some waiting binding has yet to be looked at."""
        return self._reviewed is None and bool(self._waiting)

    @property
    def next_deadline(self) -> float:
        return next(iter(self._waiting.values())).deadline if self._waiting else math.inf

    def bind(self, pod: Pod, placement: PodPlacement, now: float) -> None:
        """Take the pod's room at once, and bind it as soon as its node and volumes are there."""
        ledger, row, hold = self._ledger, placement.row, placement.hold
        allocation = Allocation(hold.reservation.name, hold.reservation.uid) if hold else None
        pod_info = PodInfo(pod, pod.shape, row, allocation)
        if row in ledger.in_flight:
            ledger.put(pod_info)
            ledger.nominations.add(pod.uid, Nomination(ledger.nodes.names[row], Cause.LAUNCH))
            return
        choices = choose_volumes(ledger, pod.shape, row) if pod.shape.claims else []
        ledger.put(pod_info)
        if self.claims and self.claims.has_claims(pod.uid):
            self.review_again()  # Pods that share a claim are then reserved in one write.
        elif not choices and (hold is None or hold.confirmed):
            self._send(pod_info)
            return
        deadline = now + _TIMEOUT_SECONDS
        waiting = self._waiting[pod.uid] = _WaitingBinding(
            pod_info, choices, deadline, ledger.nodes.revision
        )
        for choice in choices:
            ledger.storage.choose(choice)
            self._has_volume(waiting, choice)

    def drop(self, uid: str) -> bool:
        """Give up a binding that has not been sent. Return False if the pod has none."""
        if self._awaiting_launch and self._ledger.nominations.remove(uid, Cause.LAUNCH):
            return True
        if uid in self.held:
            del self.held[uid]
            return True
        waiting = self._waiting.pop(uid, None)
        if waiting is None:
            return False
        for choice in waiting.choices:
            self._ledger.storage.unchoose(choice)
            self._ledger.changes.everything = True  # Another claim may want the volume.
        return True

    def waits_for_claims(self, uid: str) -> bool:
        return uid in self._waiting and self.claims is not None and self.claims.has_claims(uid)

    def keep_waiting(self, pod: Pod) -> bool:
        """Take the new version of a pod that waits for its claims. Return False if it does not."""
        if not self.waits_for_claims(pod.uid):
            return False
        waiting = self._waiting[pod.uid]
        if (before := waiting.pod_info).shape is not pod.shape:
            return False
        waiting.pod_info = PodInfo(pod, pod.shape, before.row, before.allocation)
        self._ledger.put(waiting.pod_info)
        self.review_again()
        return True

    def has_unsent(self, uid: str) -> bool:
        return uid in self.held or uid in self._waiting or uid in self._awaiting_launch

    def is_still_good(self, held: PodInfo) -> bool:
        """Say whether a held binding's node and reservation would take its pod as they are now."""
        if held.pod.uid in self._held_since_review:
            return True
        try:
            return self._is_ready(_WaitingBinding(held, [], math.inf), 0)
        except _WithdrawnError:
            return False

    def send_held(self, uid: str, bound_with: BoundWith | None) -> None:
        held = self.held.pop(uid)
        node = self._ledger.nodes.names[held.row]
        self._writes.send(Bind(held.pod, node, held.allocation, bound_with))

    def review_again(self) -> None:
        self._reviewed = None

    def review(self, now: float, holds_revision: int) -> list[Pod]:
        """Send the bindings that are ready, and return the pods whose decision must be undone."""
        self._held_since_review.clear()
        ledger = self._ledger
        of_devices = ledger.devices.revision if ledger.devices else 0
        state = ledger.storage.revision, ledger.nodes.revision, holds_revision, of_devices
        if state == self._reviewed and now < self.next_deadline:
            return []
        self._reviewed = state
        withdrawn = []
        for uid, waiting in list(self._waiting.items()):
            try:
                if self._is_ready(waiting, now):
                    self.drop(uid)
                    self._send(waiting.pod_info)
            except _WithdrawnError:
                withdrawn.append(waiting.pod_info.pod)
        return withdrawn

    def _send(self, pod_info: PodInfo) -> None:
        gangs = self._ledger.gangs
        if pod_info.shape.gang and (gang := gangs.of(pod_info.shape)) and not gang.has_started:
            self.held[pod_info.pod.uid] = pod_info
            self._held_since_review.add(pod_info.pod.uid)
            gangs.changed[gang] = None
            return
        node = self._ledger.nodes.names[pod_info.row]
        self._writes.send(Bind(pod_info.pod, node, pod_info.allocation))

    def _is_ready(self, waiting: _WaitingBinding, now: float) -> bool:
        ledger, pod_info = self._ledger, waiting.pod_info
        hold = ledger.hold_of(pod_info)
        lost_its_hold = pod_info.allocation and (hold is None or hold.closed)
        if lost_its_hold or ledger.nodes.nodes[pod_info.row] is None:
            raise _WithdrawnError
        is_overdue = now >= waiting.deadline
        has_devices = not self.claims or self.claims.advance(pod_info, now, is_overdue=is_overdue)
        if is_overdue or has_devices is None:
            raise _WithdrawnError
        # `_has_volume` also sends writes, so it is called for every claim before `all` can stop.
        have_volumes = [self._has_volume(waiting, choice) for choice in waiting.choices]
        if not (has_devices and all(have_volumes)) or (hold and not hold.confirmed):
            return False
        if waiting.choices and not volumes_allow(ledger, pod_info.shape, pod_info.row):
            raise _WithdrawnError
        # The node may have been cordoned or tainted while the binding waited.
        if waiting.nodes_revision != ledger.nodes.revision:
            checks = taint_toleration.checks(IncomingPod(ledger, pod_info.shape))
            if not all(check.passes(as_rows([pod_info.row])).all() for check in checks):
                raise _WithdrawnError
        if self._lacks_room(pod_info) and self._has_lost_room(pod_info):
            raise _WithdrawnError
        return True

    def _has_lost_room(self, pod_info: PodInfo) -> bool:
        """Say whether another scheduler has taken the pod's room while its binding waited."""
        with self._ledger.trial():
            # A preemptor shares its room with its victims until they have gone, and takes no other.
            for other in list(self._ledger.pods_on[pod_info.row].values()):
                if other.shape.presence == "nominated":
                    self._ledger.remove(other)
            return self._lacks_room(pod_info)

    def _lacks_room(self, pod_info: PodInfo) -> bool:
        shape, row, hold = pod_info.shape, pod_info.row, self._ledger.hold_of(pod_info)
        for name, amount in shape.needs.requests.items():
            column, credit = self._ledger.resources[name], hold.left(name) if hold else 0
            if shape.reservation_options.ignores:
                credit = column.reserved_at[row]
            if amount and column.free_at[row] + credit < 0:
                return True
        return False

    def _has_volume(self, waiting: _WaitingBinding, choice: VolumeChoice) -> bool:
        storage = self._ledger.storage
        claim = storage.claims.get(choice.claim.key)
        if claim is None or claim.uid != choice.claim.uid:
            raise _WithdrawnError
        if claim.bound:
            return claim.volume_name in storage.volumes  # Its volume may be seen later.
        if choice.volume:
            self._ask_for_volume(claim, storage.volumes.get(choice.volume.name))
        elif claim.selected_node == choice.node:
            waiting.seen_selected.add(claim.name)
        elif claim.selected_node or claim.name in waiting.seen_selected:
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
        reference |= {"namespace": claim.namespace, "name": claim.name}
        patch: Json = {"spec": {"claimRef": reference}}
        if not volume.claim:
            patch["metadata"] = {"annotations": {BOUND_BY_CONTROLLER: "yes"}}
        self._writes.send(Patch(volume, patch))
