"""The pools' objects, as observed and as decided, and the machines that they add up to."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import msgspec

from moorage.api.core.node import Node
from moorage.api.core.workloads import DaemonSet
from moorage.api.karpenter.labels import DRAINING, NODES, POOL
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.meta.objects import Key, Object
from moorage.api.meta.quantity import Resources
from moorage.api.meta.selectors import Labels
from moorage.api.moorage.cohort import Cohort
from moorage.api.moorage.instance_catalog import InstanceCatalog
from moorage.pools.offerings.catalog import Catalog, catalog_of

K = TypeVar("K")
V = TypeVar("V")

RECLAIMED = "Reclaimed"
EXPIRED = "Expired"


class Machine(NamedTuple):
    """A claim, its node, or both."""

    name: str
    labels: Labels
    size: Resources  # Capacity, and one of `nodes`.
    allocatable: Resources
    created: float
    annotations: Labels
    claim: NodeClaim | None = None
    node: Node | None = None

    @property
    def pool(self) -> str:
        return self.labels.get(POOL, "")

    @property
    def draining(self) -> str:
        """Why it is being drained, if it is."""
        return self._drain_record.partition(" ")[0]

    @property
    def replacements(self) -> set[str]:
        """The claims that its drain waits for."""
        return set(self._drain_record.split()[2:])

    @property
    def _drain_record(self) -> str:
        return (
            self.node.pool_info.annotations.get(DRAINING, "")
            if self.node and self.node.pool_info
            else ""
        )

    @property
    def terminating(self) -> bool:
        claim, pool_info = self.claim, self.node and self.node.pool_info
        return bool((claim and claim.terminating) or (pool_info and pool_info.terminating))

    @property
    def takes_quota(self) -> bool:
        """One on its way out makes way for its replacement. Reclaimed quota must first be back."""
        reason = self.draining
        return reason == RECLAIMED or not (reason or self.terminating)

    @property
    def may_yet_stay(self) -> bool:
        """Its drain is only meant to save money or tidy up, and can be called off."""
        return self.draining not in ("", EXPIRED, RECLAIMED) and not self.terminating


class Inventory:
    def __init__(self) -> None:
        self.pools: dict[str, NodePool] = {}
        self.claims: dict[str, NodeClaim] = {}
        self.cohorts: dict[str, Cohort] = {}
        self.nodes: dict[str, Node] = {}
        self.daemon_sets: dict[Key, DaemonSet] = {}
        self.revision = 0
        self._catalogs: dict[str, InstanceCatalog] = {}
        self._catalog: tuple[Catalog, bytes] | None = None
        self._digest = ""
        self._machines: list[Machine] | None = None
        self._joined: dict[tuple[str, str], Machine] = {}

    def see(self, item: Object, exists: bool) -> None:
        if isinstance(item, Node):
            if not (item.pool_info or item.name in self.nodes):
                return
            _keep(self.nodes, item.name, item, exists and item.pool_info is not None)
        elif isinstance(item, NodeClaim):
            _keep(self.claims, item.name, item, exists)
        elif isinstance(item, DaemonSet):
            _keep(self.daemon_sets, item.key, item, exists)
        elif isinstance(item, NodePool):
            _keep(self.pools, item.name, item, exists)
            self._digest = ""
        elif isinstance(item, Cohort):
            _keep(self.cohorts, item.name, item, exists)
            self._digest = ""
        elif isinstance(item, InstanceCatalog):
            _keep(self._catalogs, item.name, item, exists)
            self._catalog, self._digest, self._joined = None, "", {}
        self.revision += 1
        self._machines = None

    @property
    def catalog(self) -> Catalog:
        return self._read_catalogs()[0]

    @property
    def digest(self) -> str:
        """Changes with what can be bought, and on which terms."""
        if not self._digest:
            pools = [
                (name, pool.spec.template, pool.weight, pool.nominal, pool.launches)
                for name, pool in sorted(self.pools.items())
            ]
            cohorts = [
                (each.members, each.prepaid_first) for _, each in sorted(self.cohorts.items())
            ]
            self._digest = _hash((pools, cohorts, self._read_catalogs()[1])).hex()
        return self._digest

    @property
    def machines(self) -> list[Machine]:
        """Oldest first."""
        if self._machines is None:
            before, self._joined = self._joined, {}
            for claim, node in self._pairs():
                key = claim.name if claim else "", node.name if node else ""
                machine = before.get(key)
                if not (machine and machine.claim is claim and machine.node is node):
                    machine = self._join(claim, node)
                self._joined[key] = machine
            self._machines = sorted(self._joined.values(), key=lambda m: (m.created, m.name))
        return self._machines

    def _read_catalogs(self) -> tuple[Catalog, bytes]:
        if self._catalog is None:
            types = [each.types for _, each in sorted(self._catalogs.items())]
            self._catalog = catalog_of(self._catalogs.values()), _hash(types)
        return self._catalog

    def _pairs(self) -> Iterator[tuple[NodeClaim | None, Node | None]]:
        unclaimed = dict(self.nodes)
        names = {
            node.pool_info.provider_id: name for name, node in unclaimed.items() if node.pool_info
        }
        owned = {node.pool_info.claim: name for name, node in unclaimed.items() if node.pool_info}
        for claim in self.claims.values():
            # The node may be seen before the claim's launch is.
            name = names.get(claim.provider_id) if claim.provider_id else owned.get(claim.name)
            yield claim, unclaimed.pop(name or claim.node_name, None)
        for node in unclaimed.values():
            yield None, node

    def _join(self, claim: NodeClaim | None, node: Node | None) -> Machine:
        labels: Labels = {}
        capacity: Resources = {}
        allocatable: Resources = {}
        annotations: Labels = {}
        if claim:
            labels, annotations = claim.labels, claim.annotations
            capacity, allocatable = claim.capacity, claim.allocatable or claim.capacity
            if not capacity and (product := self.catalog.offering_for(claim)):
                labels = {**product.labels, **labels}
                capacity, allocatable = product.type.capacity, product.type.allocatable
        if node and node.pool_info:
            labels, annotations = (
                {**labels, **node.labels},
                {**node.pool_info.annotations, **annotations},
            )
            # A node lists its devices only once their plugins run.
            capacity = {**capacity, **{name: n for name, n in node.pool_info.capacity.items() if n}}
        first = claim or node
        assert first
        size = {**capacity, NODES: 1}
        return Machine(
            first.name, labels, size, allocatable, first.created, annotations, claim, node
        )


def _keep(table: dict[K, V], key: K, item: V, exists: bool) -> None:
    if exists:
        table[key] = item
    else:
        table.pop(key, None)


def _hash(value: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).digest()[:6]
