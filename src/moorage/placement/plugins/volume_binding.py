"""Keep a pod to the nodes where its volumes can be reached, found or made, and then attached."""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

from moorage.api.core.pod import Disk, Shape
from moorage.api.core.storage import PersistentVolume, PersistentVolumeClaim
from moorage.api.meta.selectors import REGION, ZONE, Labels, NodeTerm
from moorage.api.reasons import FilterRule
from moorage.api.wording import format_selector
from moorage.ledger.arrays import Mask, Rows, as_rows
from moorage.ledger.ledger import Ledger
from moorage.ledger.storage import Storage, VolumeChoice
from moorage.placement.framework import Check, IncomingPod, UnplaceableError, refused_by, row_by_row

_MOST_CACHED_GROUPINGS = 16
# This maps each zone or region label to its current name.
_ZONE_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    ZONE: ZONE,
    REGION: REGION,
}


def checks(incoming: IncomingPod) -> Iterator[Check]:
    if not incoming.shape.claims:
        return
    ledger, nodes = incoming.ledger, incoming.ledger.nodes
    claims = claims_of(ledger.storage, incoming.shape)
    volumes = [_bound_volume(ledger.storage, claim) for claim in claims if claim.bound]
    for driver in _required_drivers(ledger.storage, incoming.shape):
        has_driver = row_by_row(partial(_has_driver, ledger, driver))
        yield Check(FilterRule.NO_DRIVER, has_driver, key=driver)
    for terms in filter(None, (volume.node_terms for volume in volumes)):
        in_reach = partial(nodes.matching_any, terms)
        yield Check(FilterRule.VOLUME_AFFINITY, in_reach, _describe_affinity)
    if waiting := [claim for claim in claims if not claim.bound]:
        yield from _VolumeMatcher(ledger, waiting).checks()
    for volume in volumes:
        if not _ZONE_LABELS.keys().isdisjoint(volume.labels):
            in_zone = row_by_row(partial(_is_in_zone, ledger, volume.labels))
            yield Check(FilterRule.VOLUME_ZONE, in_zone)


def choose_volumes(ledger: Ledger, shape: Shape, row: int) -> list[VolumeChoice]:
    """Choose volumes for a pod's unbound claims, on a node that has passed the checks."""
    waiting = [claim for claim in claims_of(ledger.storage, shape) if not claim.bound]
    choices = _VolumeMatcher(ledger, waiting).choose(row)
    assert choices is not None
    return choices


def volumes_allow(ledger: Ledger, shape: Shape, row: int) -> bool:
    try:
        return all(check.passes(as_rows([row]))[0] for check in checks(IncomingPod(ledger, shape)))
    except UnplaceableError:
        return False


def claims_of(storage: Storage, shape: Shape) -> list[PersistentVolumeClaim]:
    """Return a pod's claims. Raise `UnplaceableError` if one cannot be used on any node."""
    claims = []
    for name in shape.claims:
        claim = storage.claims.get((shape.namespace, name))
        subject, is_ephemeral = f'persistentvolumeclaim "{name}"', name in shape.ephemeral_claims
        if claim is None:
            waiting = f"waiting for ephemeral volume controller to create the {subject}"
            raise UnplaceableError(waiting if is_ephemeral else f"{subject} not found")
        if claim.lost:
            volume = f'persistentvolume "{claim.volume_name}"'
            raise UnplaceableError(f"{subject} bound to non-existent {volume}")
        if claim.terminating:
            raise UnplaceableError(f"{subject} is being deleted")
        if is_ephemeral and not name.startswith(f"{claim.controller_name}-"):
            raise UnplaceableError(f"{subject} was not created for this pod")
        claims.append(claim)
    for claim in claims:
        kind = storage.classes.get(claim.class_name or "")
        if not (claim.bound or (kind and kind.waits_for_consumer and not claim.volume_name)):
            raise UnplaceableError("pod has unbound immediate PersistentVolumeClaims")
    return claims


def _bound_volume(storage: Storage, claim: PersistentVolumeClaim) -> PersistentVolume:
    if claim.volume_name not in storage.volumes:
        raise UnplaceableError(f'persistentvolume "{claim.volume_name}" not found')
    return storage.volumes[claim.volume_name]


def _required_drivers(storage: Storage, shape: Shape) -> list[str]:
    """Return the drivers of a pod's volumes that must have registered on its node."""
    required = {name for name, driver in storage.drivers.items() if driver.is_required_on_node}
    return sorted(required and required & {driver for driver, _ in attachments(storage, shape)})


def _has_driver(ledger: Ledger, driver: str, row: int) -> bool:
    """Say whether a driver has registered on a node. One that is yet to come is taken to get it."""
    node = ledger.nodes[row]
    registered = ledger.storage.node_drivers.get(node.name)
    return node.expected is not None or (registered is not None and driver in registered.drivers)


def _is_in_zone(ledger: Ledger, volume_labels: Labels, row: int) -> bool:
    labels = ledger.nodes[row].labels
    return _ZONE_LABELS.keys().isdisjoint(labels) or all(
        labels.get(key, labels.get(newer)) in volume_labels[key].split("__")
        for key, newer in _ZONE_LABELS.items()
        if key in volume_labels
    )


class _VolumeGroups:
    """Groups volumes by their node affinity. Group 0 has those that every node reaches."""

    def __init__(self, ledger: Ledger, volumes: list[PersistentVolume]) -> None:
        by_terms: dict[tuple[NodeTerm, ...], list[PersistentVolume]] = {(): []}
        for volume in volumes:
            by_terms.setdefault(volume.node_terms, []).append(volume)
        self.volumes = list(by_terms.values())
        self._by_row: dict[int, list[int]] = {}
        for group, terms in enumerate(by_terms):
            for row in _reach(ledger, terms) if terms else ():
                self._by_row.setdefault(row, []).append(group)

    def near(self, row: int) -> list[int]:
        """Return the groups that a node reaches."""
        return [*self._by_row.get(row, ()), 0]


def _groups_for(ledger: Ledger, claim: PersistentVolumeClaim) -> _VolumeGroups:
    """Group the volumes that suit a claim. Equal claims, as of a StatefulSet, share the result."""
    known: dict[Hashable, _VolumeGroups] = ledger.nodes.cached("volume groups", dict)
    key = (
        ledger.storage.supply_revision, claim.class_name, claim.size, claim.access_modes,
        claim.volume_mode, claim.attributes_class, claim.selector,
    )  # fmt: skip
    if key not in known:
        if len(known) >= _MOST_CACHED_GROUPINGS:
            known.clear()
        known[key] = _VolumeGroups(ledger, ledger.storage.unclaimed_volumes(claim))
    return known[key]


class _ClaimOptions:
    """Knows where one `WaitForFirstConsumer` claim can find a volume, or have one made."""

    def __init__(self, ledger: Ledger, claim: PersistentVolumeClaim) -> None:
        storage, nodes = ledger.storage, ledger.nodes
        self.claim = claim
        prebound, selected = storage.volume_for(claim), storage.node_for(claim)
        if selected or prebound:
            self._groups = _VolumeGroups(ledger, [prebound] if prebound and not selected else [])
        else:
            self._groups = _groups_for(ledger, claim)
        self._is_free = (lambda _: True) if prebound else storage.is_free
        self._free: dict[int, list[PersistentVolume]] = {}

        kind, rows = storage.classes[claim.class_name or ""], nodes.rows
        self.provisionable: Mask = np.zeros(len(nodes.nodes), dtype=np.bool_)
        self.has_storage: Mask = np.ones(len(nodes.nodes), dtype=np.bool_)
        if selected:
            rows = as_rows([nodes.row_of[selected]] if nodes.get(selected) else [])
        elif (driver := storage.drivers.get(kind.driver)) and driver.reports_capacity:
            self.has_storage = _with_storage(ledger, claim)
        if kind.driver and (selected or not prebound):
            self.provisionable[rows] = nodes.matching_any(kind.node_terms, rows)

    def smallest_volume(self, row: int, taken: set[str]) -> PersistentVolume | None:
        smallest = None
        for group in self._groups.near(row):
            if group not in self._free:
                self._free[group] = list(filter(self._is_free, self._groups.volumes[group]))
            for volume in self._free[group]:
                if volume.name not in taken:
                    if smallest is None or volume.size < smallest.size:
                        smallest = volume
                    break
        return smallest


def _with_storage(ledger: Ledger, claim: PersistentVolumeClaim) -> Mask:
    """Mark the nodes for which the claim's driver reports enough capacity.

    A node that is yet to come has reported nothing, and passes unless a wider report covers it.
    """
    nodes, rows = ledger.nodes, ledger.nodes.rows
    unreported = nodes.cached(
        "expected",
        lambda: np.array([bool(node and node.expected) for node in nodes.nodes], dtype=np.bool_),
    ).copy()
    enough, any_expected = np.zeros_like(unreported), unreported.any()
    for capacity in ledger.storage.capacities.values():
        is_enough = capacity.largest_volume >= claim.size
        if capacity.class_name == claim.class_name and (is_enough or any_expected):
            covered = rows[nodes.selected_by(capacity.nodes, rows)]
            enough[covered] |= is_enough
            unreported[covered] = False
    return enough | unreported


class _VolumeMatcher:
    """Finds volumes for all of a pod's unbound claims, no two of which may take the same."""

    def __init__(self, ledger: Ledger, claims: list[PersistentVolumeClaim]) -> None:
        self._names = ledger.nodes.names
        by_size = sorted(claims, key=lambda claim: claim.size)
        self._options = [_ClaimOptions(ledger, claim) for claim in by_size]

    def checks(self) -> Iterator[Check]:
        yield Check(FilterRule.NO_VOLUME, partial(self._can_supply, False))
        if not all(options.has_storage.all() for options in self._options):
            yield Check(FilterRule.STORAGE, partial(self._can_supply, True))

    def choose(self, row: int, mind_storage: bool = True) -> list[VolumeChoice] | None:
        choices: list[VolumeChoice] = []
        taken: set[str] = set()
        for options in self._options:
            if volume := options.smallest_volume(row, taken):
                taken.add(volume.name)
            elif not options.provisionable[row] or (mind_storage and not options.has_storage[row]):
                return None
            choices.append(VolumeChoice(options.claim, self._names[row], volume))
        return choices

    def _can_supply(self, mind_storage: bool, rows: Rows) -> Mask:
        passing = np.ones(len(rows), dtype=np.bool_)
        for options in self._options:
            passing &= options.provisionable[rows] & options.has_storage[rows]
        one_by_one = row_by_row(lambda row: self.choose(row, mind_storage) is not None)
        passing[~passing] = one_by_one(rows[~passing])
        return passing


def _reach(ledger: Ledger, terms: tuple[NodeTerm, ...]) -> list[int]:
    """Return the rows of the nodes that a volume's node affinity selects."""
    nodes = ledger.nodes
    reach: dict[tuple[NodeTerm, ...], list[int]] = nodes.cached("volume reach", dict)
    if terms not in reach:
        reach[terms] = nodes.rows[nodes.matching_any(terms, nodes.rows)].tolist()
    return reach[terms]


def _describe_affinity(incoming: IncomingPod, rows: Rows) -> str:
    storage, sentences = incoming.ledger.storage, []
    for claim in claims_of(storage, incoming.shape):
        volume = storage.volume_for(claim) if claim.bound else None
        if volume and volume.unknown_values:
            sentences.append(f"{volume}: {volume.unknown_values[0]}.")
        elif volume and volume.node_terms:
            where = " or ".join(map(format_selector, volume.node_terms))
            sentences.append(f"The volume of {claim} is only where {where}.")
    return " ".join(sentences) or refused_by(incoming, rows)


_NEVER_SHARED = "ebs.csi.aws.com"
_SHARED_READ_ONLY = ("pd.csi.storage.gke.io", "iscsi", "rbd")


def restrictions(incoming: IncomingPod) -> Iterator[Check]:
    """Enforce the disks and claims that cannot be shared, and each node's limit on attachments."""
    ledger, shape = incoming.ledger, incoming.shape
    if not (shape.claims or shape.needs.disks):
        return
    for disk in shape.needs.disks:
        yield Check(FilterRule.DISK, row_by_row(partial(_may_mount, ledger, disk)))
    for claim in claims_of(ledger.storage, shape):
        if "ReadWriteOncePod" in claim.access_modes:
            yield Check(FilterRule.CLAIM_IN_USE, partial(_unused, ledger, claim.key))
    may_be_limited = ledger.storage.node_drivers or ledger.in_flight
    if may_be_limited and (wanted := attachments(ledger.storage, shape)):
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
    node = ledger.nodes[row]
    drivers = node.expected or ledger.storage.node_drivers.get(node.name)
    if drivers is None or not drivers.attach_limits:
        return True
    limits = drivers.attach_limits
    if ledger.exclusive.volumes_on.get(row, 0) + len(wanted) <= min(limits.values()):
        return True
    attached: set[tuple[str, str]] = set()
    for pod_info in ledger.pods_on[row].values():
        attached |= attachments(ledger.storage, pod_info.shape)
    totals = Counter(driver for driver, _ in attached | wanted)
    limited = (driver for driver, _ in wanted - attached if driver in limits)
    return all(totals[driver] <= limits[driver] for driver in limited)


def attachments(storage: Storage, shape: Shape) -> set[tuple[str, str]]:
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
