"""Give a pod, within a trial of the ledger, everything that binding it would take."""

from functools import partial

from moorage.api.core.pod import Pod
from moorage.api.koordinator.annotations import Allocation
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.plugins.volume_binding import choose_volumes
from moorage.placement.select import PodPlacement


def assume_in_trial(ledger: Ledger, pod: Pod, placement: PodPlacement) -> None:
    """Take the pod's room, its share of a reservation and its volumes, until the trial ends.

    The choices depend on the ledger alone. So a trial is committed by giving the binder the same
    placements in the same order, once the trial has ended.
    """
    row, hold = placement.row, placement.hold
    if pod.shape.claims and row not in ledger.in_flight:
        for choice in choose_volumes(ledger, pod.shape, row):
            if choice.claim.key not in ledger.storage.choices:  # Pods may share a claim.
                ledger.storage.choose(choice)
                ledger.on_undo(partial(ledger.storage.unchoose, choice))
    allocation = Allocation(hold.reservation.name, hold.reservation.uid) if hold else None
    ledger.add(PodInfo(pod, pod.shape, row, allocation))
