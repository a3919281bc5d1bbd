"""The table of all that the pools could launch, and which pods each of those nodes would take."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from msgspec.structs import replace

from moorage.api.core.node import ExpectedNode, Node
from moorage.api.core.pod import Pod, PodRequirements, Shape
from moorage.api.karpenter.labels import NODES, POOL
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.meta.selectors import Requirement, Selector
from moorage.api.reasons import FilterReason, FilterRule
from moorage.ledger.arrays import Amounts, Mask, Points, Rows
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit, cluster_facts
from moorage.placement.framework import IncomingPod
from moorage.placement.plugins import taint_toleration
from moorage.pools.offerings.columns import LARGEST_AMOUNT, OfferingLedger, OfferingRows, combined
from moorage.pools.offerings.daemons import DaemonOverhead, LateLabels
from moorage.pools.offerings.instance import InstanceOffering, OfferingKey
from moorage.pools.offerings.labels import OfferingGroup
from moorage.pools.offerings.observed import AttachLimits
from moorage.pools.offerings.volumes import ATTACHMENTS, VolumeDomains

if TYPE_CHECKING:
    from moorage.pools.offerings.devices import DeviceWants, OfferingDevices

T = TypeVar("T")

_MOST_CACHED = 2000
_VOLUMES_WORK = 8
# Pods that are equal in their requests, and in all requirements but these, suit the same offerings.
_IGNORED = "spec", "scored_arriving", "scored_running", "preferences", "images", "ports", "disks"
_COMPARED = sorted(set(PodRequirements.__struct_fields__) - {"requests", *_IGNORED})


class _Wants(NamedTuple):
    """What a pod asks of an offering. Pods of many shapes ask the same."""

    of_nodes: Hashable  # All that it asks of a node's labels, taints and room.
    daemon_sets: tuple[int, ...] | None  # The sets of daemons that it may run beside, if not all.
    volume_domains: tuple[int, ...] | None = None
    attachments: tuple[tuple[str, int], ...] = ()


class Offerings:
    """Models every offering as a node that runs its daemons, so that the usual filters apply.

    An offering is known by its row, which is its index in `items`. Masks and arrays are by row.
    Those that it returns may be shared, and are not to be changed.
    """

    def __init__(
        self,
        cluster: Ledger,
        groups: Iterable[OfferingGroup],
        daemons: Sequence[Shape],
        late_labels: LateLabels,
        attach_limits: AttachLimits,
    ) -> None:
        self.items = items = OfferingRows(groups)
        self.pools = {group.pool.name: group.pool for group in items.groups}
        self.prices: Points = items.column(lambda item: item.offering.price, np.float64)
        self._rows = np.arange(len(items))
        self._cluster, self._attach_limits = cluster, attach_limits
        self._devices: OfferingDevices | None = None
        self._ledger = OfferingLedger(cluster, items, {})
        later = OfferingLedger(cluster, items, late_labels) if late_labels else None
        self.daemons = DaemonOverhead(self._ledger, daemons, later)
        self._volumes = VolumeDomains(self._ledger, items, attach_limits)
        self._cache: dict[Hashable, object] = {}
        # Each shape's mask, with the storage revisions and cluster facts that it holds for.
        self._compatible: WeakKeyDictionary[Shape, tuple[Mask, object]] = WeakKeyDictionary()
        self._by_wants: WeakValueDictionary[Hashable, Mask] = WeakValueDictionary()
        self._by_content: WeakValueDictionary[bytes, Mask] = WeakValueDictionary()

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a value once for this table. It should be no larger than a column."""
        if key not in self._cache:
            value = compute()
            if len(self._cache) >= _MOST_CACHED:
                self._cache.clear()
            self._cache[key] = value
        return self._cache[key]  # type: ignore[return-value]

    @property
    def devices(self) -> "OfferingDevices | None":
        """The offerings' devices, or None in a cluster that has met neither a class nor a claim."""
        if self._devices is None and self._cluster.devices and self.items:
            from moorage.pools.offerings.devices import OfferingDevices  # Most clusters have none.

            self._devices = OfferingDevices(self._cluster, self._ledger, self.items, self.daemons)
        return self._devices

    def needing_devices(self, pods: Iterable[Pod]) -> list[tuple[Shape, int]]:
        """Return the shapes that may need devices, in the pods' order and with their numbers."""
        if (devices := self.devices) is None:
            return []
        runs = groupby(pod.shape for pod in pods)
        return [(shape, len(list(run))) for shape, run in runs if devices.concerns(shape)]

    def as_node(self, row: int, name: str) -> Node:
        """Return the node that an offering will be. Its allocatable is what its daemons leave."""
        offering = self.items[row]
        limits = self._attach_limits.of(offering.instance.type)
        slices = self.devices.slices_on(row) if self.devices else ()
        expected = ExpectedNode(self.daemons.on(row), limits, slices)
        return replace(offering.as_node(name), allocatable=self.free_on(row), expected=expected)

    def demand(self, shape: Shape) -> Resources:
        """Return a pod's requests, and its volumes of each driver that has an attach limit."""
        if not (shape.claims or shape.needs.disks):
            return shape.needs.requests
        return {**shape.needs.requests, **self._volumes.attachments(shape)}

    def demand_of_each(self, shape: Shape) -> Resources:
        """Return what each pod of a shape takes for itself, with its claims as resources."""
        if not (shape.device_claims and self.devices):
            return shape.needs.requests
        return {**shape.needs.requests, **self.devices.demand(shape)}

    def free(self, resource: str) -> Amounts:
        """Return how much of the resource each offering has left beside its daemons."""
        if resource.startswith(ATTACHMENTS):
            return self._volumes.attachable(resource)
        if self.devices and self.devices.backs(resource):
            return self.devices.free(resource)
        return self._ledger.resources[resource].free

    def free_matrix(self, resources: Sequence[str], rows: Rows | slice = slice(None)) -> Points:
        """Return `free` as a matrix, with a column for each resource."""
        return np.array([self.free(name)[rows] for name in resources], dtype=np.float64).T

    def free_on(self, row: int) -> Resources:
        return self.daemons.left_of(self.items[row].instance.type.allocatable, row)

    def size(self, resource: str) -> Amounts:
        """Return how much quota each offering takes, which is its whole capacity."""

        def read(item: InstanceOffering) -> int:
            amount = 1 if resource == NODES else item.type.capacity.get(resource, 0)
            return min(amount, LARGEST_AMOUNT)

        return self.cached(("size", resource), lambda: self.items.column(read, np.int64))

    @cached_property
    def stock(self) -> Points:
        """How many nodes of each offering the cloud has. It is infinite if no count is given."""
        return self.items.column(
            lambda item: np.inf if item.offering.count is None else item.offering.count, np.float64
        )

    def rows_of(self, key: OfferingKey) -> Rows:
        """Return the rows of one instance offering, in all the pools."""
        numbers, order, starts = self._by_key
        if key not in numbers:
            return order[:0]
        return order[starts[numbers[key]] : starts[numbers[key] + 1]]

    def pools_of(self, mask: Mask) -> list[str]:
        """Return the names of the pools that have any of these offerings."""
        groups = np.flatnonzero(np.logical_or.reduceat(mask, self._group_starts)).tolist()
        return list(dict.fromkeys(self.items.groups[number].pool.name for number in groups))

    def domains(self, keys: Sequence[str]) -> Rows:
        """Number the offerings, so that two share a number if they agree on all these labels."""
        columns = [self.label(key) for key in keys]
        return self.cached(("domains", *keys), lambda: combined(columns, len(self.items)))

    def label(self, key: str) -> Amounts:
        """Return each offering's value of the label, as an integer code."""
        return self._ledger.nodes.label(key).codes

    def having(self, key: str, *values: str) -> Mask:
        return self.selected_by(Selector((Requirement(key, "In", values),)))

    def selected_by(self, selector: Selector) -> Mask:
        nodes = self._ledger.nodes
        return self.cached(selector, lambda: _frozen(nodes.selected_by(selector, self._rows)))

    def compatible(self, shape: Shape) -> Mask:
        """Return the offerings that would take the pod, ignoring all other pods but daemons.

        Equal masks are one object, so a caller can do its work once for each `id`.
        """
        of_devices = self._device_wants(shape) if self._cluster.devices else None
        revisions, facts = None, (cluster_facts(self._ledger, shape), of_devices)
        if shape.claims or shape.needs.disks:
            revisions = self._ledger.storage.revision, self._attach_limits.revision
        known = self._compatible.get(shape)
        if known is None or known[1] != (revisions, facts):
            wants = self._wants(shape)
            key = wants, facts, revisions and (*self._volumes.keys, self._attach_limits.revision)
            if (mask := self._by_wants.get(key)) is None:
                mask = self._meeting(shape, wants)
                if self.devices and of_devices:
                    mask &= self.devices.meeting(of_devices)
                mask = _frozen(self.meeting_min_values(mask))
                mask = self._by_content.setdefault(np.packbits(mask).tobytes(), mask)
                self._by_wants[key] = mask
            known = self._compatible[shape] = mask, (revisions, facts)
        return known[0]

    def suiting(self, shapes: Iterable[Shape], among: Mask) -> Iterator[Shape]:
        """Yield, once each, the shapes that are compatible with any of these offerings."""
        answers: dict[int, tuple[Mask, bool]] = {}
        for shape in dict.fromkeys(shapes):
            if id(mask := self.compatible(shape)) not in answers:
                answers[id(mask)] = mask, bool((mask & among).any())
            if answers[id(mask)][1]:
                yield shape

    def learn(self, shapes: Iterable[Shape], most_work: int) -> int:
        """Find what suits the shapes that are new, within `most_work`. Return the work done.

        A unit of work is one shape that asks what another did, and has no volumes.
        """
        work = 0
        for shape in shapes:
            if work < most_work and shape not in self._compatible:
                known = len(self._by_wants)
                self.compatible(shape)
                work += 1 + _VOLUMES_WORK * bool(shape.claims)
                work += (len(self._by_wants) > known) * (10 + len(self.items) // 2000)
        return work

    def rejections(self, shape: Shape, among: Mask) -> Counter[FilterReason]:
        """Count the reasons why these offerings refuse the pod. It is empty if one takes it."""
        fit, wants = self._fit(shape), self._wants(shape)
        of_volumes = None if wants.volume_domains is None else self._volumes.fit(shape)
        if blocker := (of_volumes or fit).blocker:
            return Counter([FilterReason(FilterRule.UNPLACEABLE, blocker)])
        if not (taking := among & self._taking(fit)).any():
            return fit.diagnose(np.flatnonzero(among)).reasons
        if of_volumes and not (taking & self._reaching(wants)).any():
            return of_volumes.diagnose(self._volumes.domain_of[taking], given_room=True).reasons
        taking &= self._reaching(wants)
        if not (left := taking & self._attaching(wants)).any():
            return Counter({FilterReason(FilterRule.VOLUME_COUNT): int(taking.sum())})
        sets, beside_daemons = self.daemons.set_of[left], self.daemons.fit(shape)
        if beside_daemons and not len(beside_daemons.feasible_given_room(np.unique(sets))):
            return beside_daemons.diagnose(sets, given_room=True).reasons
        if self.devices and (of_devices := self._device_wants(shape)):
            if not (left & self.devices.reaching(of_devices.node_terms)).any():
                return Counter({FilterReason(FilterRule.DEVICE_CLAIM_ELSEWHERE): int(left.sum())})
            if not (left & self.devices.meeting(of_devices)).any():
                return Counter({of_devices.refusal: int(left.sum())})
        return Counter()

    def holding(self, pods: Sequence[Pod]) -> Mask:
        """Return the offerings that suit each of these pods, and have room for all together."""
        total = Counter({PODS: len(pods)})
        for pod in pods:
            total.update(self.demand(pod.shape))
        masks = {id(mask): mask for mask in map(self.compatible, {pod.shape for pod in pods})}
        has_room = (self.free(name) >= amount for name, amount in total.items())
        holding: Mask = reduce(np.logical_and, (*has_room, *masks.values()))
        if self.devices and (with_devices := self.needing_devices(pods)):
            return self.devices.holding(with_devices, holding, {})
        return holding

    def preferred(self, shape: Shape, among: Mask) -> Mask:
        """Narrow `among` by each node preference that can still be met, the heaviest first.

        If none narrows it, the same object is returned.
        """
        if not (shape.needs.preferences or self._has_soft_taints):
            return among
        nodes, rows = self._ledger.nodes, self._rows
        preferences = sorted(shape.needs.preferences, key=lambda term: -term.weight)
        preferred = [nodes.matching_any((term.preference,), rows) for term in preferences]
        tolerated = taint_toleration.softly_tolerated(IncomingPod(self._ledger, shape), rows)
        for matching in (tolerated, *preferred):
            if (narrowed := among & matching).any() and (among & ~matching).any():
                among = narrowed
        return among

    def meeting_min_values(self, possible: Mask) -> Mask:
        """Drop the offerings of every pool whose `minValues` the possible offerings do not meet."""
        for of_pool, key, least in self._min_values:
            codes = self.label(key)[possible & of_pool]
            if len(np.unique(codes[codes >= 0])) < least:
                possible = possible & ~of_pool
        return possible

    def _wants(self, shape: Shape) -> _Wants:
        needs, beside_daemons = shape.needs, self.daemons.fit(shape)
        fields = (getattr(needs, name) for name in _COMPARED)
        asked = *fields, *needs.requests.items(), shape.problem
        wants = _Wants(asked, _admitting(beside_daemons) if beside_daemons else None)
        if not (shape.claims or needs.disks):
            return wants
        return wants._replace(
            volume_domains=_admitting(self._volumes.fit(shape)),
            attachments=tuple(self._volumes.attachments(shape).items()),
        )

    def _device_wants(self, shape: Shape) -> "DeviceWants | None":
        devices = self.devices
        return devices.wants(shape) if devices and devices.concerns(shape) else None

    def _meeting(self, shape: Shape, wants: _Wants) -> Mask:
        mask = self._taking(self._fit(shape)) & self._reaching(wants) & self._attaching(wants)
        if wants.daemon_sets is not None:
            mask &= np.isin(self.daemons.set_of, wants.daemon_sets)
        return mask

    def _fit(self, shape: Shape) -> Fit:
        """Return the filters that concern neither other pods, nor volumes, nor devices."""
        needs = replace(shape.needs, ports=(), disks=())
        if devices := self.devices:
            plain = {name: n for name, n in needs.requests.items() if not devices.backs(name)}
            needs = replace(needs, requests=plain)
        alone = replace(shape, needs=needs, terms=(), spreads=(), claims=())
        return Fit(IncomingPod(self._ledger, alone))

    def _taking(self, fit: Fit) -> Mask:
        mask = np.zeros(len(self.items), dtype=np.bool_)
        mask[fit.feasible(fit.allowed.rows)] = True
        return mask

    def _reaching(self, wants: _Wants) -> Mask:
        if wants.volume_domains is None:
            return np.ones(len(self.items), dtype=np.bool_)
        return np.isin(self._volumes.domain_of, wants.volume_domains)

    def _attaching(self, wants: _Wants) -> Mask:
        attaching = np.ones(len(self.items), dtype=np.bool_)
        for resource, amount in wants.attachments:
            attaching &= self.free(resource) >= amount
        return attaching

    @cached_property
    def _group_starts(self) -> Rows:
        return np.searchsorted(self.items.group_of, np.arange(len(self.items.groups)))

    @cached_property
    def _by_key(self) -> tuple[dict[OfferingKey, int], Rows, Rows]:
        """Each key's number, the rows in the order of those numbers, and where each one starts."""
        numbers: dict[OfferingKey, int] = {}
        of_row = self.items.column(lambda item: numbers.setdefault(item.key, len(numbers)), np.intp)
        order = np.argsort(of_row, kind="stable")
        return numbers, order, np.searchsorted(of_row[order], np.arange(len(numbers) + 1))

    @cached_property
    def _has_soft_taints(self) -> bool:
        templates = (pool.spec.template.spec for pool in self.pools.values())
        return not all(taint.is_hard for template in templates for taint in template.taints)

    @cached_property
    def _min_values(self) -> list[tuple[Mask, str, int]]:
        return [
            (self.having(POOL, name), rule.key, rule.min_values)
            for name, pool in self.pools.items()
            for rule in pool.spec.template.spec.requirements
            if rule.min_values and any(rule.key in item.labels for item in self.items.instances)
        ]


def _admitting(fit: Fit) -> tuple[int, ...]:
    return tuple(fit.feasible_given_room(fit.allowed.rows).tolist())


def _frozen(mask: Mask) -> Mask:
    mask.flags.writeable = False
    return mask
