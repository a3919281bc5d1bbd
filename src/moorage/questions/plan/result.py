"""Define a plan's summary. It holds all that a report may show, with nothing cut or rounded."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from moorage.api.meta.quantity import Resources
from moorage.api.uncounted import UncountedLoad, Verdict, verdict_of
from moorage.questions.plan.bill import Bill, Cost

LOST, DRAINED = "lost", "drained"  # A node in either state is out of service.


class Subject(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


class WorkloadUse(Struct, frozen=True, kw_only=True):
    """Counts the unfinished pods of one top-level controller, or one pod that has none."""

    subject: Subject
    placed: int
    is_changed: bool  # Whether this plan gave any of them its node.
    pending: int
    requests: Resources  # This is the sum over all its pods.
    nodes: Mapping[str, int]  # How many of its pods each node runs.
    claimed_devices: Mapping[str, int] = {}  # What its pods' claims ask for, by DeviceClass.


class Waiting(Struct, frozen=True):
    """Describes a pending reservation, or a workload's pods with equal requests and message."""

    subject: Subject
    count: int
    requests: Resources  # These are the requests of one pod.
    message: str


class Preempted(Struct, frozen=True, kw_only=True):
    """Counts the pods of one workload that were preempted by those of another."""

    subject: Subject
    by: Subject
    count: int
    nodes: tuple[str, ...]


class Usage(Struct, frozen=True):
    """Holds the resources of one node, or the sum of several. `pods` counts pod slots."""

    allocatable: Resources
    requested: Resources
    idle: Resources  # Reservations hold this, and no owner uses it.


class NodeUse(Struct, frozen=True, kw_only=True):
    name: str
    group: str  # Its pool and instance type, or its size if its labels give neither.
    zone: str
    states: tuple[str, ...]  # Examples are "cordoned", "tainted" and "not Ready".
    usage: Usage

    @property
    def is_in_service(self) -> bool:
        return LOST not in self.states and DRAINED not in self.states


class DeviceUse(Struct, frozen=True, kw_only=True, rename="camel"):
    """Counts the devices of one class on one node. A device in several classes counts in each."""

    node: str  # This is empty for devices that several nodes reach, and in a sum.
    name: str  # The DeviceClass, or the driver for devices that are in no class.
    is_class: bool
    resource: str  # The extended resource that the class backs, if any.
    total: int
    allocated: int
    shared: int  # Of the allocated, claims have only shares of these.
    as_resource: int  # Of the allocated, pods asked for these as an extended resource.
    overlapping: int  # These are partitions for which the allocated leave no room.
    tainted: int
    unusable: int  # These are in a pool that is incomplete or invalid.

    @property
    def free(self) -> int:
        return self.total - self.allocated - self.overlapping - self.tainted - self.unusable


class ReservationUse(Struct, frozen=True, kw_only=True):
    name: str
    phase: str
    node: str
    held: Resources  # This is empty unless the reservation is Available.
    used: Resources
    idle: Resources
    meant_for: tuple[str, ...]  # Each entry of `spec.owners`, in words.
    owners: tuple[Subject, ...]  # These pods are in it now.
    workloads: Mapping[Subject, int]  # How many of those pods each workload has.
    adopted: tuple[Subject, ...]  # These owners were running before it took them in.
    could_adopt: Subject | None  # This owner pod runs unreserved, and would fit in `idle`.
    overrun: str = ""  # What its node lacks of `idle`, and the pods that are in the way.


class SetUse(Struct, frozen=True, kw_only=True):
    """Counts the members of one ReservationSet."""

    name: str
    wanted: int
    available: int
    pending: int
    held: Resources
    idle: Resources
    remarks: tuple[str, ...]  # The messages of its conditions.

    @property
    def missing(self) -> int:
        """How many members it cannot make."""
        return max(0, self.wanted - self.available - self.pending)


class ResourceQuotaUse(Struct, frozen=True, kw_only=True):
    """Holds one key of a ResourceQuota, such as `requests.cpu`, of which a plan uses some."""

    subject: Subject
    key: str
    resource: str  # The amounts are of this resource, such as `cpu`.
    hard: int
    used: int
    has_refused: bool  # Whether pods are pending because too little of it is left.


class PoolUse(Struct, frozen=True, kw_only=True):
    name: str
    cohort: str  # This is empty if the pool is in no cohort.
    is_prepaid: bool
    cost: Cost  # Of its nodes and its commitment.
    quota: Resources  # The nominal quota. A resource that it does not name is unlimited.
    usage: Resources  # The total capacity of its nodes. The key `nodes` counts them.
    borrowed: Resources
    lent: Resources
    idle_prepaid: Resources  # Prepaid quota that is neither used nor lent.


class Loan(Struct, frozen=True, kw_only=True):
    """Holds all that one pool lends another."""

    lender: str
    borrower: str
    amounts: Resources
    nodes: tuple[str, ...]  # The borrower's nodes that run on it, in whole or in part.


class CohortUse(Struct, frozen=True, kw_only=True):
    name: str
    order: str
    reclaim: str
    members: list[PoolUse]
    loans: list[Loan]


class Propagation(Struct, frozen=True, kw_only=True):
    """Describes how one object of the hub is spread over the member clusters."""

    subject: Subject
    policy: Subject | None
    wanted: int | None  # None if it has no replicas, like a ConfigMap.
    is_duplicated: bool  # Whether each of its clusters gets all the wanted replicas.
    clusters: Mapping[str, int]
    pending: int  # So many have no cluster.
    leaving: tuple[str, ...]  # It is evicted from these clusters, but still runs there.
    why: str  # Why it is not scheduled, or "" if it is.
    would_add: int  # If it is refused, how many more replicas incremental delivery would assign.

    @property
    def assigned(self) -> int:
        return sum(self.clusters.values())


class MemberUse(NamedTuple):
    name: str
    states: tuple[str, ...]  # What keeps replicas off the cluster: taints, "not ready" and so on.
    plan: "Summary | None"  # None if the input has no nodes or pools of this member.
    # So many of its pending pods belong to replicas that it is losing, and that are pending
    # elsewhere. They are left out of `plan`.
    left_behind: int = 0


class FleetSummary(NamedTuple):
    workloads: list[Propagation]
    members: list[MemberUse]

    @property
    def counted_fits(self) -> bool:
        is_assigned = not any(workload.why or workload.pending for workload in self.workloads)
        plans = (member.plan for member in self.members if member.plan)
        return is_assigned and all(plan.counted_fits for plan in plans)


class Displaced(Struct, frozen=True, kw_only=True):
    """Tells what became of a reservation, or a workload's pods or replicas, in an outage.

    Pods that were preempted to make room for others count too. Daemon and static pods do not.
    """

    subject: Subject
    cluster: str  # Empty for the only cluster, the hub, or a workload that is propagated.
    count: int
    on_present_nodes: int
    on_new_nodes: int
    pending: int
    lost: int  # No controller replaces these.

    @property
    def unreplaced(self) -> int:
        """How many get no replacement: the lost, and copies of a workload that runs elsewhere."""
        return self.count - self.on_present_nodes - self.on_new_nodes - self.pending


class BlockedPods(Struct, frozen=True, kw_only=True):
    """Counts the pods of one workload that disruption budgets keep on drained nodes."""

    subject: Subject
    cluster: str
    count: int
    nodes: tuple[str, ...]
    budgets: tuple[Subject, ...]  # A pod under several budgets can never be evicted.
    healthy: int  # This and `needed` are the first budget's currentHealthy and desiredHealthy.
    needed: int
    problem: str = ""  # Why those two cannot be worked out, which blocks every eviction.


class Outage(Struct, frozen=True, kw_only=True):
    lost: tuple[str, ...]  # The values of --lose, as the user wrote them.
    drained: tuple[str, ...]
    nodes: int  # How many nodes are lost or drained.
    displaced: list[Displaced]
    blocked: list[BlockedPods]
    bought: Cost  # The cost of the nodes that were launched during the outage.

    @property
    def is_survived(self) -> bool:
        return not (self.blocked or any(work.pending or work.lost for work in self.displaced))


class Loss(Struct, frozen=True, kw_only=True):
    """Tells what follows from losing the nodes that have one value of `--lose-each`'s label."""

    label: str
    value: str
    outage: Outage
    pending: int  # So many pods, replicas and reservations wait afterwards, displaced or not.
    is_survived: bool

    @property
    def displaced(self) -> int:
        return sum(work.count for work in self.outage.displaced)

    @property
    def lost(self) -> int:
        return sum(work.lost for work in self.outage.displaced)


class Summary(Struct, frozen=True, kw_only=True):
    workloads: list[WorkloadUse]
    newly_placed: int  # The other placed pods were already bound in the input.
    waiting: list[Waiting]
    preempted: list[Preempted]
    nodes: list[NodeUse]
    total: Usage
    reservations: list[ReservationUse]
    devices: list[DeviceUse] = []  # This leaves out the nodes that are lost or drained.
    claimed_devices: Mapping[str, int] = {}  # A claim that workloads share counts once here.
    sets: list[SetUse] = []
    uncounted: list[UncountedLoad] = []  # This leaves out the members' own.
    bill: Bill | None = None  # None if there is neither a pool nor a catalog.
    resource_quotas: list[ResourceQuotaUse] = []
    pools: list[PoolUse] = []
    cohorts: list[CohortUse] = []
    fleet: FleetSummary | None = None
    outage: Outage | None = None  # In a fleet, only the hub's summary has this.
    losses: list[Loss] = []  # Each was tried apart, and none shows in the rest of the summary.

    @property
    def clusters(self) -> "dict[str, Summary]":
        """Map "" to this summary, and each member that has nodes or pools to its own."""
        members = self.fleet.members if self.fleet else []
        return {"": self} | {member.name: member.plan for member in members if member.plan}

    @property
    def has_nodes_or_pools(self) -> bool:
        return bool(self.nodes or self.pools)

    @property
    def all_uncounted(self) -> list[UncountedLoad]:
        """The load that is not counted, here or in a member."""
        plans = self.clusters.items()
        return [replace(load, cluster=name) for name, plan in plans for load in plan.uncounted]

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.counted_fits, self.all_uncounted)

    @property
    def fits(self) -> bool:
        return self.verdict == "fits"

    @property
    def counted_fits(self) -> bool:
        """Whether all that was counted is placed, and nothing is lost or blocked."""
        is_survived = self.outage is None or self.outage.is_survived
        return self.is_placed and is_survived and all(loss.is_survived for loss in self.losses)

    @property
    def is_placed(self) -> bool:
        """Whether nothing stays pending and all that is reserved is there, here or in a member."""
        is_short = self.waiting or self.overrun or any(use.missing for use in self.sets)
        return not is_short and (self.fleet is None or self.fleet.counted_fits)

    @property
    def overrun(self) -> list[ReservationUse]:
        return [use for use in self.reservations if use.overrun]


def add_up(amounts: Iterable[Resources]) -> dict[str, int]:
    total: dict[str, int] = {}
    for resources in amounts:
        for name, amount in resources.items():
            total[name] = total.get(name, 0) + amount
    return total


def total_usage(nodes: Sequence[NodeUse]) -> Usage:
    return Usage(
        add_up(node.usage.allocatable for node in nodes),
        add_up(node.usage.requested for node in nodes),
        add_up(node.usage.idle for node in nodes),
    )


def total_devices(uses: Iterable[DeviceUse]) -> list[DeviceUse]:
    """Sum the devices of each class over their nodes."""
    by_class: dict[tuple[str, bool], list[DeviceUse]] = {}
    for use in uses:
        by_class.setdefault((use.name, use.is_class), []).append(use)
    counts = "total", "allocated", "shared", "as_resource", "overlapping", "tainted", "unusable"
    return [
        replace(own[0], node="", **{name: sum(map(attrgetter(name), own)) for name in counts})
        for _, own in sorted(by_class.items())
    ]
