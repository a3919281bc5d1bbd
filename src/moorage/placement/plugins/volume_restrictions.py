"""Enforce the disks and claims that cannot be shared, and each node's limit on attachments."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from moorage.api.core.pod import Disk, Shape
from moorage.api.reasons import FilterRule
from moorage.ledger.arrays import Mask, Rows
from moorage.ledger.ledger import Ledger
from moorage.ledger.storage import Storage
from moorage.placement.framework import Check, IncomingPod, row_by_row
from moorage.placement.plugins.volume_binding import claims_of

_NEVER_SHARED = "ebs.csi.aws.com"
_SHARED_READ_ONLY = ("pd.csi.storage.gke.io", "iscsi", "rbd")


def checks(incoming: IncomingPod) -> Iterator[Check]:
    ledger, shape = incoming.ledger, incoming.shape
    if not (shape.claims or shape.needs.disks):
        return
    for disk in shape.needs.disks:
        yield Check(FilterRule.DISK, row_by_row(partial(_may_mount, ledger, disk)))
    for claim in claims_of(ledger.storage, shape):
        if "ReadWriteOncePod" in claim.access_modes:
            yield Check(FilterRule.CLAIM_IN_USE, partial(_unused, ledger, claim.key))
    if ledger.storage.node_drivers and (wanted := _attachments(ledger.storage, shape)):
        yield Check(FilterRule.VOLUME_COUNT, row_by_row(partial(_can_attach, ledger, wanted)))


def _may_mount(ledger: Ledger, disk: Disk, row: int) -> bool:
    users = ledger.exclusive.of_disk(disk).get(row, ())
    if disk.driver not in _SHARED_READ_ONLY:
        return not users or disk.driver != _NEVER_SHARED
    writer = disk._replace(read_only=False)
    return not users or (disk.read_only and all(writer not in user.needs.disks for user in users))


def _unused(ledger: Ledger, claim: tuple[str, str], rows: Rows) -> Mask:
    return np.full(len(rows), not ledger.exclusive.of_claim(claim))


def _can_attach(ledger: Ledger, wanted: set[tuple[str, str]], row: int) -> bool:
    drivers = ledger.storage.node_drivers.get(ledger.nodes.names[row])
    if drivers is None or not drivers.attach_limits:
        return True
    limits = drivers.attach_limits
    if ledger.exclusive.volumes_on.get(row, 0) + len(wanted) <= min(limits.values()):
        return True
    attached: set[tuple[str, str]] = set()
    for pod_info in ledger.pods_on[row].values():
        attached |= _attachments(ledger.storage, pod_info.shape)
    totals = Counter(driver for driver, _ in attached | wanted)
    limited = (driver for driver, _ in wanted - attached if driver in limits)
    return all(totals[driver] <= limits[driver] for driver in limited)


def _attachments(storage: Storage, shape: Shape) -> set[tuple[str, str]]:
    """Return each volume's driver and handle. One that is yet to be made goes by its claim."""
    found = {(disk.driver, disk.handle) for disk in shape.needs.disks}
    for name in shape.claims:
        claim = storage.claims.get((shape.namespace, name))
        if claim is None:
            continue
        if volume := storage.volumes.get(claim.volume_name):
            if volume.disk:
                found.add((volume.disk.driver, volume.disk.handle))
        elif kind := storage.classes.get(claim.class_name or ""):
            found.add((kind.driver, f"claim {shape.namespace}/{name}"))
    return found
