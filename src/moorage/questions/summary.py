"""A plan as plain data: all that a report may show, with nothing left out or rounded."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from moorage.api.quantity import Resources


class Subject(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


class Workload(Struct, frozen=True, kw_only=True):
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


class Fleet(NamedTuple):
    workloads: list[Propagation]
    members: list[MemberUse]

    @property
    def fits(self) -> bool:
        is_assigned = not any(each.why or each.pending for each in self.workloads)
        return is_assigned and all(each.plan.fits for each in self.members if each.plan)


class Summary(Struct, frozen=True, kw_only=True):
    workloads: list[Workload]
    newly_placed: int  # The other pods that are placed came with their nodes.
    waiting: list[Waiting]
    preempted: list[Preempted]
    nodes: list[NodeUse]
    total: Usage
    reservations: list[ReservationUse]
    fleet: Fleet | None = None

    @property
    def places(self) -> "dict[str, Summary]":
        """This cluster under no name, and each member that is planned in full under its own."""
        members = self.fleet.members if self.fleet else []
        return {"": self} | {each.name: each.plan for each in members if each.plan}

    @property
    def fits(self) -> bool:
        """Whether nothing stays pending, here or in a member."""
        return not self.waiting and (self.fleet is None or self.fleet.fits)
