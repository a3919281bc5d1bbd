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


class Summary(Struct, frozen=True, kw_only=True):
    workloads: list[Workload]
    newly_placed: int  # The other pods that are placed came with their nodes.
    waiting: list[Waiting]
    preempted: list[Preempted]
    nodes: list[NodeUse]
    total: Usage
    reservations: list[ReservationUse]
