"""Learn which ResourceSlices a new node of each type will publish."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.karpenter.labels import PACKED_FOR, POOL, instance_type_of
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.moorage.instance_catalog import InstanceType
from moorage.api.resource.claims import DeviceClass, DeviceCriteria
from moorage.api.resource.slices import Attribute, NodeAccess, ResourceSlice, SliceSpec
from moorage.ledger.devices.pools import devices_of_new_node

Slices = tuple[SliceSpec, ...]
SliceInput = Node | NodeClaim | ResourceSlice | DeviceClass

# An attribute with such a name tells one piece of hardware from all others.
_IDENTIFIES = re.compile(r"(uuid|guid|serial|serialnumber|mac|macaddress|ipv[46])$", re.IGNORECASE)


class TypeDevices(NamedTuple):
    """What the nodes of one type publish."""

    slices: Slices
    # The type lists these extended resources, but its devices stand for them through a class.
    backed: frozenset[str] = frozenset()


class _NodeFacts(NamedTuple):
    pool: str
    instance_type: str
    claim: str
    extended: frozenset[str]  # The resources that device plugins list on it.


class _Sample(NamedTuple):
    """What one driver has published on one node."""

    usable: int  # How many of the devices have no taint.
    slices: Slices


# The type, the pool or "" for any, and whether only nodes that Moorage launched are counted.
_Scope = tuple[str, str, bool]


class ObservedSlices:
    """Keeps the slices of each node, and chooses those that stand for the node's type.

    If it `remembers`, they outlast the nodes, so that a pool can grow again from none.
    """

    def __init__(self, *, remembers: bool) -> None:
        self._remembers = remembers
        self._nodes: dict[str, _NodeFacts] = {}
        self._our_claims: set[str] = set()
        self._classes: dict[str, DeviceClass] = {}
        self._node_of_slice: dict[str, str] = {}
        self._on_node: dict[str, dict[str, SliceSpec]] = {}
        self._samples: dict[str, dict[str, _Sample]] = {}  # By node and driver, once asked for.
        self._best: dict[_Scope, dict[str, _Sample]] = {}

    def observe(self, item: SliceInput, exists: bool) -> bool:
        """Take note of an object, and say whether what some type publishes may have changed."""
        if isinstance(item, ResourceSlice):
            return self._observe_slice(item, exists)
        if isinstance(item, DeviceClass):
            self._classes.pop(item.name, None)
            if exists:
                self._classes[item.name] = item
            return True
        if isinstance(item, NodeClaim):
            was_ours = item.name in self._our_claims
            self._our_claims.discard(item.name)
            if is_ours := exists and PACKED_FOR in item.annotations:
                self._our_claims.add(item.name)
            return is_ours != was_ours and bool(self._on_node)
        before = self._nodes.pop(item.name, None)
        if exists and (instance_type := instance_type_of(item.labels)):
            claim = item.pool_info.claim if item.pool_info else ""
            extended = frozenset(name for name, n in item.allocatable.items() if n and "/" in name)
            pool = item.labels.get(POOL, "")
            self._nodes[item.name] = _NodeFacts(pool, instance_type, claim, extended)
        return bool(self._on_node or self._best) and before != self._nodes.get(item.name)

    def drivers_on(self, node: str) -> Iterable[str]:
        """Return the drivers that have published a complete pool of devices on a node."""
        return self._samples_of(node).keys() if node in self._on_node else ()

    def forget_the_gone(self) -> None:
        self._best = {}

    def by_type(self, types: Mapping[str, InstanceType]) -> Iterator[tuple[str, str, TypeDevices]]:
        """Yield a pool, or "" for all pools, a type, and what that type publishes there.

        A catalog's slices hold, unless a node that Moorage launched has shown others.
        """
        self._choose_best()
        for name, instance_type in types.items():
            if instance_type.slices or (name, "", False) in self._best:
                yield from self._by_pool(instance_type)

    def _by_pool(self, instance_type: InstanceType) -> Iterator[tuple[str, str, TypeDevices]]:
        name, listed = instance_type.name, instance_type.slices
        everywhere = _anonymous(listed) or _merged((), self._best[name, "", False])
        yield "", name, self._with_backed(instance_type, everywhere)
        by_pool: dict[str, Slices] = {}
        for node in () if listed else self._nodes.values():
            # Such a pool runs a device plugin, so another pool's driver says nothing about it.
            if node.instance_type == name and not node.extended.isdisjoint(instance_type.capacity):
                by_pool[node.pool] = ()
        for (of_type, pool, is_ours), samples in self._best.items():
            if of_type == name and is_ours == bool(listed):
                by_pool[pool] = _merged(listed, samples)
        for pool, own in sorted(by_pool.items()):
            if pool and own != everywhere:
                yield pool, name, self._with_backed(instance_type, own)

    def _with_backed(self, instance_type: InstanceType, slices: Slices) -> TypeDevices:
        """Find the resources that would otherwise offer the same GPUs a second time."""
        backed = set()
        for device_class in self._classes.values():
            if device_class.extended_resource in instance_type.capacity:
                devices, criteria = devices_of_new_node("", slices), DeviceCriteria("")
                matches = devices.matching(device_class.selectors, criteria).matches
                if any(not match.error for match in matches):
                    backed.add(device_class.extended_resource)
        return TypeDevices(slices, frozenset(backed))

    def _choose_best(self) -> None:
        """Keep each driver's fullest sample, since a node may have lost a device."""
        best: dict[_Scope, dict[str, _Sample]] = {}
        for node in sorted(self._on_node.keys() & self._nodes.keys()):
            pool, name, claim, _ = self._nodes[node]
            scopes = {(name, "", False), (name, pool, False)}
            scopes.add((name, pool, claim in self._our_claims))
            for driver, sample in self._samples_of(node).items():
                for known in (best.setdefault(scope, {}) for scope in scopes):
                    if driver not in known or sample.usable > known[driver].usable:
                        known[driver] = sample
        for scope, samples in self._best.items() if self._remembers else ():
            best[scope] = samples | best.get(scope, {})
        self._best = best

    def _observe_slice(self, item: ResourceSlice, exists: bool) -> bool:
        if before := self._node_of_slice.pop(item.name, ""):
            self._samples.pop(before, None)
            del self._on_node[before][item.name]
            if not self._on_node[before]:
                del self._on_node[before]
        if node := item.spec.access.node if exists and item.spec.access else "":
            self._samples.pop(node, None)
            self._node_of_slice[item.name] = node
            self._on_node.setdefault(node, {})[item.name] = item.spec
        return bool(before or node)

    def _samples_of(self, node: str) -> dict[str, _Sample]:
        if node not in self._samples:
            self._samples[node] = samples = {}
            specs = [spec for _, spec in sorted(self._on_node[node].items())]
            for driver in {spec.driver for spec in specs}:
                own = _complete_pools([spec for spec in specs if spec.driver == driver], node)
                if devices := [device for spec in own for device in spec.devices]:
                    tainted = sum(any(taint.is_hard for taint in one.taints) for one in devices)
                    samples[driver] = _Sample(len(devices) - tainted, own)
        return self._samples[node]


def like_those_of(node: str, specs: list[SliceSpec]) -> Slices:
    """Return what another node would publish, given the slices of this one."""
    drivers = {spec.driver for spec in specs}
    by_driver = ([spec for spec in specs if spec.driver == driver] for driver in drivers)
    return _anonymous(spec for own in by_driver for spec in _complete_pools(own, node))


def _complete_pools(specs: list[SliceSpec], node: str) -> Slices:
    """Return the slices of one driver's complete pools, without the node's name in the pools'."""
    complete: list[SliceSpec] = []
    for pool in sorted({spec.pool for spec in specs}):
        newest = max(spec.generation for spec in specs if spec.pool == pool)
        current = [spec for spec in specs if (spec.pool, spec.generation) == (pool, newest)]
        if len(current) == current[0].slice_count:
            name = pool.removeprefix(node).strip("/-.")
            complete += (replace(spec, pool=name) for spec in current)
    return tuple(complete)


def _merged(slices: Slices, samples: Mapping[str, _Sample]) -> Slices:
    kept = [spec for spec in slices if spec.driver not in samples]
    return _anonymous([*kept, *(spec for sample in samples.values() for spec in sample.slices)])


def _anonymous(specs: Iterable[SliceSpec]) -> Slices:
    """Return slices as those of no particular node, so that like nodes give equal ones.

    Each serial number or UUID is replaced, so that no node is bought for a claim that names one.
    Equal values stay equal, since a constraint may compare them.
    """
    numbers: dict[Attribute, int] = {}

    def value_of(name: str, value: Attribute) -> Attribute:
        if value[0] != "string" or not _IDENTIFIES.search(name):
            return value
        return "string", f"new-{numbers.setdefault(value, len(numbers))}"

    slices = []
    for spec in sorted(specs, key=lambda spec: (spec.driver, spec.pool)):
        devices = tuple(
            replace(
                device,
                id=(spec.driver, spec.pool, device.id[2]),
                access=NodeAccess(),
                attributes={
                    key: value_of(key, old) for key, old in sorted(device.attributes.items())
                },
            )
            for device in spec.devices
        )
        slices.append(
            replace(spec, generation=0, slice_count=1, access=NodeAccess(), devices=devices)
        )
    return tuple(slices)
