"""What the pools' tasks decide from: the objects, the machines, and what follows from those."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property, partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from moorage.api.core.node import DRAIN_TAINT, ExpectedNode, Node
from moorage.api.core.pod import Pod, Shape
from moorage.api.core.storage import CSINode
from moorage.api.karpenter.labels import AWAITED_DRIVERS, GUARDED, READY_LABELS
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.meta.objects import Object
from moorage.api.meta.selectors import HOSTNAME
from moorage.api.moorage.cohort import Cohort
from moorage.api.pool_policy import PoolPolicy, ProvisionerMode
from moorage.api.resource.claims import DeviceClass
from moorage.api.resource.slices import ResourceSlice
from moorage.ledger.arrays import Rows
from moorage.ledger.ledger import Ledger
from moorage.ledger.workqueue import WorkQueue
from moorage.placement.select import NodeSelection, NodeSelections
from moorage.pools.cohort.admission import QuotaSnapshot
from moorage.pools.cohort.loans import CohortQuotas, Loans, cohort_quotas, if_called_off
from moorage.pools.machine import Machine, Phase, in_phase, stored_machine, with_replacements_marked
from moorage.pools.offerings import Catalog, OfferingKey, Offerings
from moorage.pools.offerings.daemons import (
    DaemonInput,
    DaemonOverhead,
    Daemons,
    LateLabels,
    selected_keys,
)
from moorage.pools.offerings.labels import find_demands, in_service, offering_groups, open_keys
from moorage.pools.offerings.model import CatalogSource, NodeModel
from moorage.pools.provisioning.solver import Solver

K = TypeVar("K")
V = TypeVar("V")
# The cached properties that depend on catalogs, on the terms of pools, and on machines.
_FROM_CATALOGS = ("_catalog_digest",)
_FROM_TERMS = ("digest", "cohort_quotas")
_FROM_MACHINES = ("machines", "by_name", "by_node", "draining", "guarded", "loans", "_late_labels")
_POOLS_PER_STEP = 4
# Callers whose pods name different values of custom labels get different tables of offerings.
_MOST_TABLES = 3


class Task(Enum):
    """A part of the pools' work. One step runs those that are queued, in this order."""

    CLAIMS = auto()  # Follow claims in flight, and time them out.
    DO_NOT_DISRUPT = auto()  # Keep Karpenter off the nodes that it must not consolidate.
    DRAINS = auto()  # Evict pods from draining nodes, and delete the claims of empty ones.
    PROVISIONING = auto()  # Plan claims for what fits nowhere, or reclaim quota for it.
    COHORTS = auto()  # Move limits, and create the planned claims that they allow.
    DISRUPTION = auto()  # Choose nodes to drain.
    STATUS = auto()  # Write prices, lenders and usage.


TaskQueue = WorkQueue[Task]


class PoolState:
    """Holds the objects as observed, and the machines that are so far only decided on."""

    def __init__(
        self,
        selections: NodeSelections,
        selection_for: Callable[[Pod], NodeSelection],
        policy: PoolPolicy,
        mode: ProvisionerMode,
    ) -> None:
        self.selection_for = selection_for  # Unlike `selections`, it knows of a pod's reservations.
        self.mode, self.beside_karpenter = mode, mode != "full"
        self.ledger, self.selections, self.policy = selections.ledger, selections, policy
        self.pools: dict[str, NodePool] = {}
        self.claims: dict[str, NodeClaim] = {}
        self.cohorts: dict[str, Cohort] = {}
        self.nodes: dict[str, Node] = {}
        self.model = NodeModel(remembers=policy.remembers_types)
        self.daemons = Daemons()
        self.unstored: dict[str, Machine] = {}  # Those whose claims the watch has not shown yet.
        self.delegated: list[Machine] = []  # Those that Karpenter is expected to launch.
        self.unavailable: dict[OfferingKey, float] = {}  # Offerings that failed, and until when.
        self.kept: frozenset[str] = frozenset()  # Empty machines that may yet take their pods.
        self.pods_backing_off = 0
        self.revision = 0
        self._joined_by: Catalog | None = None  # The catalog that sized the machines in `_joined`.
        self._joined: dict[tuple[str, str], Machine] = {}  # By the names of claim and node.
        self._orphans: dict[str, str] = {}  # By the uid of a node, the name of its deleted claim.
        self._offerings: list[tuple[tuple[object, object], Offerings]] = []  # With their inputs.
        self._unmatched: tuple[object, list[NodePool]] = None, []

    def observe(self, item: Object, exists: bool) -> None:
        if isinstance(item, DaemonInput):
            if self.daemons.observe(item, exists):
                self._changed()
            return
        self.model.observe(item, exists)
        if isinstance(item, CSINode):
            return
        if isinstance(item, Node):
            self._observe_node(item, exists)
            return
        if isinstance(item, NodeClaim):
            if not exists and (machine := self.by_name.get(item.name)) and machine.node:
                self._orphans[machine.node.uid] = item.name
            _set(self.claims, item.name, item if exists else None)
            self.unstored.pop(item.name, None)
        elif isinstance(item, NodePool):
            _set(self.pools, item.name, item if exists else None)
        elif isinstance(item, Cohort):
            _set(self.cohorts, item.name, item if exists else None)
        elif isinstance(item, CatalogSource):
            self._changed(*_FROM_CATALOGS)
        is_of_terms = not isinstance(item, NodeClaim | ResourceSlice | DeviceClass)
        self._changed(*(_FROM_TERMS if is_of_terms else ()))

    def _observe_node(self, node: Node, exists: bool) -> None:
        before = self.nodes.get(node.name)
        _set(self.nodes, node.name, node if exists and node.pool_info else None)
        if not exists:
            self._orphans.pop(node.uid, None)
        if exists and before and replace(before, version=node.version) == node:
            self._forget(*_FROM_MACHINES)  # A heartbeat changes nothing, and wakes nothing.
        elif before or node.pool_info:
            self._changed()

    def set_unstored(self, name: str, machine: Machine | None) -> None:
        _set(self.unstored, name, machine)
        self._changed()

    def set_kept(self, names: frozenset[str]) -> None:
        if names != self.kept:
            self.kept = names
            self._changed()

    def set_unavailable(self, offering: OfferingKey, until: float | None) -> None:
        _set(self.unavailable, offering, until)
        self._changed()

    @property
    def catalog(self) -> Catalog:
        return self.model.catalog

    @cached_property
    def digest(self) -> str:
        """A hash that changes with what can be launched, and on which terms."""
        pools = [
            (name, pool.spec.template, pool.weight, pool.nominal, pool.launches)
            for name, pool in sorted(self.pools.items())
        ]
        cohorts = [(cohort.members, cohort.prepaid_first) for cohort in _by_name(self.cohorts)]
        return _hash((pools, cohorts, self._catalog_digest)).hex()

    @cached_property
    def cohort_quotas(self) -> list[CohortQuotas]:
        return cohort_quotas(self.pools, _by_name(self.cohorts), self.catalog)

    @cached_property
    def machines(self) -> list[Machine]:
        """Every machine but the delegated ones, oldest first."""
        before = self._joined if self._joined_by is self.catalog else {}
        self._joined, self._joined_by = {}, self.catalog
        for claim, node in self._claims_and_nodes():
            key = claim.name if claim else "", node.name if node else ""
            machine = before.get(key)
            if not (machine and machine.claim is claim and machine.node is node):
                machine = stored_machine(claim, node, self.catalog)
                # A node goes with the claim that owns it, though the watch may show that later.
                owner = node and node.pool_info and node.pool_info.claim
                if node and not claim and self._orphans.get(node.uid) == owner:
                    machine = machine._replace(phase=Phase.TERMINATING)
            self._joined[key] = machine
        stored = [
            self._with_drivers(machine) if AWAITED_DRIVERS in machine.annotations else machine
            for machine in self._joined.values()
        ]
        machines = with_replacements_marked([*stored, *self.unstored.values()])
        return sorted(machines, key=lambda machine: (machine.created, machine.name))

    @cached_property
    def by_name(self) -> dict[str, Machine]:
        return {machine.name: machine for machine in self.machines} | self.unstored

    @cached_property
    def by_node(self) -> dict[str, Machine]:
        return {machine.node.name: machine for machine in self.machines if machine.node}

    @cached_property
    def draining(self) -> list[Machine]:
        """The machines with a claim whose nodes have a drain's record or its taint."""
        return [
            machine
            for machine in self.machines
            if machine.claim and machine.node
            if machine.drain or DRAIN_TAINT in machine.node.taints
        ]

    @cached_property
    def guarded(self) -> list[Machine]:
        """The machines on which Moorage, and not a user, has set do-not-disrupt."""
        return [machine for machine in self.machines if GUARDED in machine.annotations]

    @cached_property
    def loans(self) -> Loans:
        """The loans behind the machines that exist or are being created. Callers only read it."""
        return self._loans(in_phase(self.machines, *set(Phase) - {Phase.PLANNED}))

    def loans_if(self, *, without: Sequence[Machine] = (), plus: Sequence[Machine] = ()) -> Loans:
        """Return the loans if every planned machine launched, `without` went and `plus` came."""
        gone = {machine.name for machine in without}
        kept = (machine for machine in self.machines if machine.name not in gone)
        return self._loans((*kept, *self.delegated, *plus))

    def offerings(self, shapes: Iterable[Shape]) -> Offerings:
        """Return what can be launched. A pool's custom labels take the values that pods name."""
        catalog, daemons, late_labels = self.catalog, self.daemons.shapes, self._late_labels
        pools = [pool for pool in reversed(_by_name(self.pools)) if pool.launches]
        keys = {key for pool in pools for key in open_keys(pool, catalog)}
        demands = find_demands(self.ledger, shapes, daemons, keys)
        identities = [(pool.uid, pool.annotations) for pool in pools]
        terms = self.digest, catalog, identities, daemons, late_labels
        kept = [entry for entry in self._offerings if entry[0][0] == terms]
        found = next((entry for entry in kept if entry[0][1] == demands), None)
        if found is None:
            groups = (group for pool in pools for group in offering_groups(pool, catalog, demands))
            usable, limits = map(in_service, groups), self.model.attach_limits
            found = (terms, demands), Offerings(self.ledger, usable, daemons, late_labels, limits)
        self._offerings = [*(entry for entry in kept if entry is not found), found][-_MOST_TABLES:]
        return found[1]

    def match_some_pools(self) -> bool:
        """Match a few pools with the catalog, which keeps the result. Say whether any were."""
        if len(self.pools) <= _POOLS_PER_STEP:
            return False
        if self._unmatched[0] != (terms := (self.digest, self.catalog)):
            self._unmatched = terms, list(self.pools.values())
        pools = self._unmatched[1]
        matched, pools[:] = pools[:_POOLS_PER_STEP], pools[_POOLS_PER_STEP:]
        for pool in matched:
            list(offering_groups(pool, self.catalog))
        return bool(matched)

    def expected_node(self, machine: Machine, name: str) -> Node:
        """Return the node that a stored claim will have, less what its daemons take."""
        assert machine.claim
        labels = {**machine.labels, **READY_LABELS, HOSTNAME: name}
        taints, allocatable = machine.claim.spec.taints, machine.allocatable
        node = Node(name, labels=labels, allocatable=allocatable, taints=taints)
        alone, later = Ledger(beside=self.ledger, nodes=[node]), None
        if late := self._late_labels.get((machine.pool, machine.offering[0])):
            later = Ledger(beside=self.ledger, nodes=[replace(node, labels={**late, **labels})])
        daemons = DaemonOverhead(alone, self.daemons.shapes, later)
        instance = self.catalog.offerings.get(machine.offering)
        limits = self.model.attach_limits.of(instance.type) if instance else {}
        launched = self.catalog.type_for(machine.claim, machine.offering[0])
        slices = launched.slices if launched else ()
        if launched and slices and self.ledger.devices:
            from moorage.pools.offerings.devices import left_by_daemons  # Most clusters have none.

            slices = left_by_daemons(self.ledger.devices, slices, daemons.on(0))
            # The claim may list GPUs that its node will have only through a DeviceClass.
            backed = (name for name, amount in launched.allocatable.items() if not amount)
            allocatable = {**allocatable, **dict.fromkeys(backed, 0)}
        expected = ExpectedNode(daemons.on(0), limits, slices)
        return replace(node, allocatable=daemons.left_of(allocatable, 0), expected=expected)

    def quotas(
        self,
        offerings: Offerings,
        without: Sequence[Machine] = (),
        withheld: Collection[str] = (),
        barred: Collection[OfferingKey] = (),
    ) -> QuotaSnapshot:
        """Return the quota left if the machines `without` went and the pools `withheld` lent none.

        The quota of a node whose drain could still be called off is not there to be spent.
        """
        loans = self.loans_if(without=without, plus=if_called_off(self.draining))
        for pool in withheld:
            loans.accounts[pool].withheld = True
        return QuotaSnapshot(offerings, loans, {*self.unavailable, *barred})

    def solver(
        self,
        offerings: Offerings,
        usable: Rows,
        *,
        borrowing: bool,
        without: Sequence[Machine] = (),
        withheld: Collection[str] = (),
        barred: Collection[OfferingKey] = (),
    ) -> Solver:
        new_quotas = partial(self.quotas, offerings, without, withheld, barred)
        return Solver(self.ledger, new_quotas, usable, borrowing=borrowing)

    @cached_property
    def _catalog_digest(self) -> bytes:
        return _hash(self.model.contents())

    @cached_property
    def _late_labels(self) -> LateLabels:
        """The labels that daemons select, and that nodes have but did not get from their claims."""
        keys = selected_keys(self.daemons.shapes) - {HOSTNAME, *READY_LABELS}
        keys = {key for key in keys if not self.catalog.is_hardware(key)}
        late: dict[tuple[str, str], dict[str, str]] = {}
        for machine in self.machines if keys else ():
            if machine.claim and machine.node:
                for key in (keys & machine.node.labels.keys()) - machine.claim.labels.keys():
                    of_type = late.setdefault((machine.pool, machine.offering[0]), {})
                    of_type[key] = machine.node.labels[key]
        return late

    def _with_drivers(self, machine: Machine) -> Machine:
        """Keep a machine in flight until its drivers have published, which Karpenter does not."""
        if machine.phase is not Phase.READY or machine.node is None:
            return machine
        published = self.model.slices.drivers_on(machine.node.name)
        is_ready = set(machine.awaited_drivers).issubset(published)
        return machine if is_ready else machine._replace(phase=Phase.LAUNCHED)

    def _loans(self, machines: Iterable[Machine]) -> Loans:
        return Loans(self.cohort_quotas, machines, self.catalog)

    def _changed(self, *stale: str) -> None:
        self.revision += 1
        self._forget(*stale, *_FROM_MACHINES)

    def _forget(self, *cached: str) -> None:
        for name in cached:
            vars(self).pop(name, None)

    def _claims_and_nodes(self) -> Iterator[tuple[NodeClaim | None, Node | None]]:
        unclaimed = dict(self.nodes)
        infos = {name: node.pool_info for name, node in unclaimed.items() if node.pool_info}
        names = {info.provider_id: name for name, info in infos.items()}
        owned = {info.claim: name for name, info in infos.items()}
        for claim in self.claims.values():
            # The watch may show the node before it shows that the claim has launched.
            name = names.get(claim.provider_id) if claim.provider_id else owned.get(claim.name)
            yield claim, unclaimed.pop(name or claim.node_name, None)
        for node in unclaimed.values():
            # A node that is seen before its claim must not be counted twice.
            if not (node.pool_info and node.pool_info.claim in self.unstored):
                yield None, node


def _set(table: dict[K, V], key: K, value: V | None) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value


def _by_name(table: dict[str, V]) -> list[V]:
    return [value for _, value in sorted(table.items())]


def _hash(value: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).digest()[:6]
