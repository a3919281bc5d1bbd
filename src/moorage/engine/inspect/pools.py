"""Answers about node pools: their quotas, their prices and what they would launch."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage.api.core.node import Node
from moorage.api.core.pod import Shape
from moorage.api.karpenter.labels import NODES, POOL
from moorage.api.meta.quantity import CPU, PODS, Resources
from moorage.api.meta.selectors import Requirement
from moorage.api.moorage.cohort import Cohort
from moorage.api.reasons import UNDERUTILIZED, LaunchReason
from moorage.pools.cohort.loans import Loans
from moorage.pools.device_limits import uncounted_limits
from moorage.pools.disruption.budgets import NodeBudgets
from moorage.pools.karpenter.handback import handing_back
from moorage.pools.machine import IN_FLIGHT, TAKES_QUOTA, Machine, Phase, in_phase, stored_machine
from moorage.pools.nodeclaim.in_flight import in_flight_name
from moorage.pools.offerings import Catalog, InstanceOffering, catalog_of, offerings_of
from moorage.pools.offerings.labels import LabelDemand
from moorage.pools.offerings.model import NodeModel
from moorage.pools.provisioning.pricing import lower_bound
from moorage.pools.provisioning.reasons import why_no_offerings
from moorage.pools.status import idle_prepaid

if TYPE_CHECKING:
    from moorage.pools.controller import PoolController


# These are passed on from the pools, beside what is defined here.
__all__ = [
    "Catalog",
    "InstanceOffering",
    "Machine",
    "NodeModel",
    "catalog_of",
    "handing_back",
    "offerings_of",
    "uncounted_limits",
    "why_no_offerings",
]


class PoolQuota(NamedTuple):
    """One pool's quota, its use and its loans."""

    pool: str
    cohort: str
    is_prepaid: bool
    nominal: Resources
    usage: Counter[str]
    borrowed: Counter[str]
    lent: Counter[str]
    idle_prepaid: Resources
    hourly_price: float  # This leaves out the machines whose price is not known.


class PoolLoan(NamedTuple):
    """All that one pool lends another, and the borrower's nodes that run on it."""

    lender: str
    borrower: str
    amounts: Resources
    nodes: tuple[str, ...]


class NodePrice(NamedTuple):
    """What a node costs each hour. A price that is not known is None."""

    name: str
    pool: str
    instance_type: str
    zone: str
    capacity_type: str
    price: float | None  # This is the list price, less the share that is prepaid.
    list_price: float | None
    lenders: tuple[str, ...]
    prepaid: float = 0  # The part of it, from 0 to 1, that prepaid quota covers.
    prepaid_by: Mapping[str, float] = {}  # The part of each pool's prepaid quota that it takes.


class QuotaNeed(NamedTuple):
    """What some pods would take of one pool's quota, and what is left of it."""

    pool: str
    set_by: Cohort | None  # With no cohort here, the quota is the pool's own `limits`.
    nominal: Resources
    needed: Resources
    remaining: Mapping[str, float]  # This includes what the pool could borrow.


class PoolInspector:
    """Answers questions about the pools of one cluster."""

    def __init__(self, controller: "PoolController") -> None:
        self._controller = controller
        self._state = controller.state

    def catalog(self) -> Catalog:
        return self._state.catalog

    def cohorts(self) -> list[Cohort]:
        return [cohort for _, cohort in sorted(self._state.cohorts.items())]

    def machines(self) -> list[Machine]:
        return list(self._state.machines)

    def claims_in_flight(self) -> int:
        return len(in_phase(self._state.machines, *IN_FLIGHT - {Phase.PLANNED}))

    def launches(self) -> list[NodePrice]:
        """Return the nodes that have been decided on, and whose claims are not stored yet.

        Each is named as `Inspector.intended_node` names it.
        """
        loans = self._state.loans_if()
        machines = in_phase(self._state.machines, Phase.PLANNED, Phase.CREATING)
        return [self._priced(in_flight_name(new.name), new, loans) for new in machines]

    def drains(self) -> list[tuple[NodePrice, str]]:
        """Return the nodes that are being drained, with their prices until now and the reasons."""
        leaving = [old._replace(phase=Phase.READY) for old in self._state.machines if old.drain]
        loans = self._state.loans_if(without=leaving, plus=leaving)
        return [
            (self._priced(machine.node.name, machine, loans), machine.drain.reason)
            for machine in leaving
            if machine.node and machine.drain
        ]

    def pools_out_of_budget(self, now: float) -> set[str]:
        """Return the pools that have ready nodes, and whose budgets let none be consolidated."""
        pools = self._state.pools
        ready = [one for one in in_phase(self._state.machines, Phase.READY) if one.pool in pools]
        allowed = NodeBudgets(self._state, now).within(ready, UNDERUTILIZED)
        return {machine.pool for machine in ready} - {machine.pool for machine in allowed}

    def unpriced_machines(self) -> Counter[str]:
        """Count by pool the machines that `PoolQuota.hourly_price` leaves out."""
        loans = self._state.loans
        return Counter(
            machine.pool for machine in loans.machines if loans.price_of(machine) is None
        )

    def pods_backing_off(self) -> int:
        return self._state.pods_backing_off

    def quotas(self) -> list[PoolQuota]:
        """Return every pool's quota. The members of a cohort are in the cohort's own order."""
        loans = self._state.loans
        prices = dict.fromkeys(loans.accounts, 0.0)
        for machine in loans.machines:
            prices[machine.pool] += loans.price_of(machine) or 0
        return [
            PoolQuota(
                pool=pool,
                cohort=loans.cohort_of[pool].name if pool in loans.cohort_of else "",
                is_prepaid=account.member.prepaid,
                nominal=account.nominal,
                usage=account.usage.copy(),
                borrowed=account.borrowed.copy(),
                lent=account.lent.copy(),
                idle_prepaid=idle_prepaid(account),
                hourly_price=prices[pool],
            )
            for pool, account in loans.accounts.items()
        ]

    def loans(self) -> Iterator[PoolLoan]:
        loans = self._state.loans
        amounts: dict[tuple[str, str], Counter[str]] = {}
        nodes: dict[tuple[str, str], set[str]] = {}
        for machine in loans.machines:
            for lender, resource, amount in loans.loans_for(machine):
                amounts.setdefault((lender, machine.pool), Counter())[resource] += amount
                nodes.setdefault((lender, machine.pool), set()).add((machine.node or machine).name)
        for pair in sorted(amounts):
            yield PoolLoan(*pair, dict(amounts[pair]), tuple(sorted(nodes[pair])))

    def prices(self, nodes: Iterable[Node], *, as_given: bool = False) -> list[NodePrice]:
        """Price these nodes as if there were no others, since what is prepaid depends on them all.

        With `as_given`, their claims and drains are ignored, as suits nodes of an earlier time.
        """
        present = () if as_given else self._state.machines
        known = {machine.node.name: machine for machine in present if machine.node}
        machines = {node.name: known.get(node.name) or _in_service(node) for node in nodes}
        # The nodes that are leaving come last, so they get the quota that the others leave over.
        in_order = sorted(
            machines.items(),
            key=lambda item: (item[1].phase not in TAKES_QUOTA, item[1].created, item[1].name),
        )
        running = {name: self._as_billed(machine) for name, machine in in_order}
        loans = Loans(self._state.cohort_quotas, running.values(), self.catalog())
        return [self._priced(name, machine, loans) for name, machine in sorted(running.items())]

    def _as_billed(self, machine: Machine) -> Machine:
        """Return the machine with all of its size in use.

        To the pools, a node and its replacement take quota only once. The cloud charges for both
        while they run, and a commitment covers both if it is large enough.
        """
        if machine.is_replacement:
            whole = stored_machine(machine.claim, machine.node, self.catalog())
            machine = machine._replace(size=whole.size)
        return machine if machine.phase in TAKES_QUOTA else machine._replace(phase=Phase.READY)

    def _priced(self, name: str, machine: Machine, loans: Loans) -> NodePrice:
        return NodePrice(
            name,
            machine.pool,
            *machine.offering,
            price=loans.price_of(machine),
            list_price=self.catalog().price_of(machine.labels),
            lenders=tuple(loans.lenders_of(machine)),
            prepaid=loans.prepaid_share(machine),
            prepaid_by=loans.prepaid_by(machine),
        )

    def lowest_price(self, pods: Counter[Shape], reserved: Resources) -> float:
        """Return an hourly price that no new nodes for these pods and this idle room can beat."""
        return lower_bound(self._state.offerings(pods), pods, reserved)

    def pools_offering(self, key: str, value: str) -> Iterator[str]:
        """Yield the names of the pools that could launch a node with this label."""
        for name, pool in self._state.pools.items():
            offerings = offerings_of(
                pool, self.catalog(), [LabelDemand((Requirement(key, "In", (value,)),))]
            )
            labels = (offering.labels.get(key) for offering in offerings)
            if (key, value) == (POOL, name) or value in labels:
                yield name

    def values_offered(self, key: str) -> set[str]:
        """Return the values of a label that the pools could launch a node with."""
        demands = [LabelDemand((), (key,))]
        pools = (offerings_of(pool, self.catalog(), demands) for pool in self._state.pools.values())
        return {
            labels[key] for of_pool in pools for new in of_pool if key in (labels := new.labels)
        }

    def why_no_node(self, shape: Shape) -> list[LaunchReason]:
        """Return the pools' reasons. There are none for a pod that no pool would be asked about."""
        if shape.is_daemon_or_static or shape.reservation_options.affinity:
            return []
        return self._controller.why_no_node(shape)

    def quota_needs(self, shape: Shape, pods: int, *, one_per_node: bool) -> list[QuotaNeed]:
        """Return what so many pods would take of each pool that suits them and has a quota.

        They are put on the kind of node that takes the least CPU for them all.
        """
        offerings = self._state.offerings([shape])
        quotas, compatible = self._state.quotas(offerings), offerings.compatible(shape)
        demand = {**shape.needs.requests, PODS: 1}
        needs = {}
        for source in quotas.sources:
            rows, account = source.rows[compatible[source.rows]], source.account
            if not (len(rows) and account.nominal):
                continue
            copies = np.min([offerings.free(name)[rows] // demand[name] for name in demand], axis=0)
            nodes = -(-pods // (1 if one_per_node else np.maximum(copies, 1)))
            best = int((nodes * offerings.size(CPU)[rows]).argmin())
            pool, nominal = account.member.pool, account.nominal
            left = {name: quotas.remaining(source, name, borrowing=True) for name in nominal}
            needs[pool] = QuotaNeed(
                pool=pool,
                set_by=None if account.member.quota is None else quotas.loans.cohort_of[pool],
                nominal=nominal,
                needed={name: int((nodes * offerings.size(name)[rows])[best]) for name in nominal},
                remaining=left,
            )
        return list(needs.values())


def _in_service(node: Node) -> Machine:
    """Return the machine of a node, with no claim and no drain."""
    info = node.pool_info
    capacity, annotations = (info.capacity, info.annotations) if info else ({}, {})
    size = {**capacity, NODES: 1}
    return Machine(node.name, Phase.READY, node.labels, size, node.created, annotations)
