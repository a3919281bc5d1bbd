"""A plan as plain data: all that a report may show, with nothing left out or rounded."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from moorage.api.meta.quantity import Resources

HOURS_A_MONTH = 730
LOST, DRAINED = "lost", "drained"  # The states of nodes that are out of service.

DisruptionReason = Literal["empty", "consolidated", "drifted", "expired", "reclaimed"]


class Subject(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


class WorkloadUse(Struct, frozen=True, kw_only=True):
    """The unfinished pods of one top controller, or a pod that has none."""

    subject: Subject
    placed: int
    is_changed: bool  # Whether this plan gave any of them its node.
    pending: int
    requests: Resources  # Of all its pods together.
    nodes: Mapping[str, int]  # How many of its pods each node runs.


class Waiting(Struct, frozen=True, kw_only=True):
    """Pods of one workload that ask the same and wait for the same reason, or a reservation."""

    subject: Subject
    count: int
    requests: Resources  # Of each.
    message: str


class Preempted(Struct, frozen=True, kw_only=True):
    """Pods of one workload that made way for those of another."""

    subject: Subject
    by: Subject
    count: int
    nodes: tuple[str, ...]


class Usage(Struct, frozen=True):
    """Room on one node or several. Pod slots are the resource `pods`."""

    allocatable: Resources
    requested: Resources
    idle: Resources  # Reserved, and not used by an owner.


class NodeUse(Struct, frozen=True, kw_only=True):
    name: str
    group: str  # Its pool and type, as far as its labels say, or else its size.
    zone: str
    states: tuple[str, ...]  # What keeps pods off it, or should.
    usage: Usage

    @property
    def is_in_service(self) -> bool:
        return LOST not in self.states and DRAINED not in self.states


class ReservationUse(Struct, frozen=True, kw_only=True):
    name: str
    phase: str
    node: str
    held: Resources  # Only an Available one holds anything.
    used: Resources
    idle: Resources
    owners: tuple[Subject, ...]
    adopted: tuple[Subject, ...]  # Of the owners.
    could_adopt: Subject | None  # An owner that runs unreserved, and fits what stands idle.


class Cost(NamedTuple):
    """Of some nodes, in the catalog's currency."""

    nodes: int
    hourly: float  # Of those whose price is known.
    unpriced: int

    @property
    def monthly(self) -> float:
        return self.hourly * HOURS_A_MONTH


class PricedNode(Struct, frozen=True, kw_only=True):
    """What its labels do not say is empty. A price is per hour, and None if it is not known."""

    name: str
    pool: str
    instance_type: str
    zone: str
    capacity_type: str
    price: float | None  # Less what is prepaid.
    list_price: float | None
    lenders: tuple[str, ...]
    # Why it is given up or, if it is bought, why the nodes that it replaces are.
    reason: DisruptionReason | None = None


class Bill(Struct, frozen=True, kw_only=True):
    today: Cost  # The nodes of the input, and its claims in flight.
    before_savings: Cost  # With what is launched for waiting work, reclaimed or replaced for drift.
    after: Cost  # And with emptiness, consolidation and expiry too.
    nodes: list[PricedNode]  # All that are there in the end.
    bought: list[PricedNode]  # Of those.
    given_up: list[PricedNode]  # Of today's, at today's prices.
    # No nodes that could hold the work on those bought cost less than this, at list prices.
    lower_bound: float
    prices: list[str] = []  # Whose, and of which day, where the catalogs say.

    @property
    def saved(self) -> float:
        """Per hour. Negative if expired nodes are replaced by dearer ones."""
        return round(self.before_savings.hourly - self.after.hourly, 9)

    @property
    def above_bound(self) -> float | None:
        """0.02 if what is bought costs 2% more than the lower bound."""
        listed = sum(each.list_price or 0 for each in self.bought)
        return max(0, listed / self.lower_bound - 1) if self.lower_bound else None


class PoolUse(Struct, frozen=True, kw_only=True):
    name: str
    cohort: str  # Empty if it is in none.
    is_prepaid: bool
    cost: Cost
    quota: Resources  # Nominal. A resource that it does not name is unlimited.
    usage: Resources  # The capacity of its nodes, and their number as `nodes`.
    borrowed: Resources
    lent: Resources
    idle_prepaid: Resources  # Paid for, and neither used nor lent.


class CohortUse(Struct, frozen=True, kw_only=True):
    name: str
    order: str
    reclaim: str
    members: list[PoolUse]


class Propagation(Struct, frozen=True, kw_only=True):
    """An object that goes to member clusters."""

    subject: Subject
    policy: Subject | None
    wanted: int | None  # None if it has no replicas, like a ConfigMap.
    is_duplicated: bool  # Each of its clusters is to have all that is wanted.
    clusters: Mapping[str, int]
    pending: int
    leaving: tuple[str, ...]  # Clusters that it is evicted from, where its old copy still runs.
    why: str  # Empty if it is scheduled.
    would_add: int  # What incremental delivery would assign, if it is refused.

    @property
    def assigned(self) -> int:
        return sum(self.clusters.values())


class MemberUse(NamedTuple):
    name: str
    states: tuple[str, ...]  # What keeps replicas off it.
    plan: "Summary | None"  # None if it is known by its summary alone.


class FleetSummary(NamedTuple):
    workloads: list[Propagation]
    members: list[MemberUse]

    @property
    def fits(self) -> bool:
        is_assigned = not any(each.why or each.pending for each in self.workloads)
        return is_assigned and all(each.plan.fits for each in self.members if each.plan)


class Displaced(Struct, frozen=True, kw_only=True):
    """What became of a reservation, or of the pods or replicas that a workload lost to an outage.

    Those that were preempted to make room for others count too. Daemon and static pods do not.
    """

    subject: Subject
    cluster: str  # Empty for the only cluster, the hub, or a workload that is propagated.
    count: int
    on_present_nodes: int
    on_new_nodes: int
    pending: int
    lost: int  # Nothing makes them again.

    @property
    def unreplaced(self) -> int:
        """Those that are lost, or are one of a duplicated workload's several copies."""
        return self.count - self.on_present_nodes - self.on_new_nodes - self.pending


class BlockedPods(Struct, frozen=True, kw_only=True):
    """Pods of one workload that disruption budgets keep on drained nodes."""

    subject: Subject
    cluster: str
    count: int
    nodes: tuple[str, ...]
    budgets: tuple[Subject, ...]  # A pod that has several can never be evicted.
    healthy: int  # Of the pods that the first budget selects.
    needed: int


class Outage(Struct, frozen=True, kw_only=True):
    lost: tuple[str, ...]  # Places, as they were given.
    drained: tuple[str, ...]
    nodes: int  # In those places.
    displaced: list[Displaced]
    blocked: list[BlockedPods]
    bought: Cost  # Since it began.

    @property
    def is_survived(self) -> bool:
        return not (self.blocked or any(each.pending or each.lost for each in self.displaced))


class Summary(Struct, frozen=True, kw_only=True):
    workloads: list[WorkloadUse]
    newly_placed: int  # The other pods that are placed came with their nodes.
    waiting: list[Waiting]
    preempted: list[Preempted]
    nodes: list[NodeUse]
    total: Usage
    reservations: list[ReservationUse]
    bill: Bill | None = None  # None if there is neither a pool nor a catalog.
    pools: list[PoolUse] = []
    cohorts: list[CohortUse] = []
    fleet: FleetSummary | None = None
    outage: Outage | None = None  # Of the whole fleet, so a member has none.

    @property
    def clusters(self) -> "dict[str, Summary]":
        """This cluster under no name, and each member that is planned in full under its own."""
        members = self.fleet.members if self.fleet else []
        return {"": self} | {each.name: each.plan for each in members if each.plan}

    @property
    def has_nodes_or_pools(self) -> bool:
        """Whether the input has nodes, or pools that could launch some."""
        return bool(self.nodes or self.pools)

    @property
    def fits(self) -> bool:
        """Whether nothing stays pending, here or in a member, and nothing is lost or blocked."""
        is_harmed = self.outage is not None and not self.outage.is_survived
        return not (self.waiting or is_harmed) and (self.fleet is None or self.fleet.fits)


def add_up(amounts: Iterable[Resources]) -> dict[str, int]:
    total: dict[str, int] = {}
    for each in amounts:
        for name, amount in each.items():
            total[name] = total.get(name, 0) + amount
    return total


def total_usage(nodes: Sequence[NodeUse]) -> Usage:
    return Usage(
        add_up(node.usage.allocatable for node in nodes),
        add_up(node.usage.requested for node in nodes),
        add_up(node.usage.idle for node in nodes),
    )


def total_cost(nodes: Collection[PricedNode]) -> Cost:
    prices = [node.price for node in nodes if node.price is not None]
    return Cost(len(nodes), round(sum(prices), 9), len(nodes) - len(prices))
