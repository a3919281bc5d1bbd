"""What a rule is given, and what it gives back."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from moorage.api.core.pod import Shape
from moorage.api.reasons import FilterReason, FilterRule
from moorage.api.wording import some
from moorage.ledger.arrays import Counts, Mask, Points, Rows, as_rows
from moorage.ledger.holds import Hold
from moorage.ledger.ledger import Ledger
from moorage.ledger.topology import DomainCounts


def node_names(incoming: "IncomingPod", rows: Rows) -> str:
    """Return the first few names of these nodes, for use in a sentence."""
    return some(sorted(incoming.ledger.nodes[row].name for row in rows.tolist()))


def refused_by(incoming: "IncomingPod", rows: Rows) -> str:
    return f"Refused by {node_names(incoming, rows)}."


class Check(NamedTuple):
    """One way for a node to refuse a pod. It reads the ledger as it is at each call."""

    rule: FilterRule
    passes: Callable[[Rows], Mask]
    # Given the nodes that it refused, this says what the pod asks for and what they have instead.
    describe: Callable[["IncomingPod", Rows], str] = refused_by


class Score(NamedTuple):
    name: str
    weight: int
    points: Callable[[Rows], Points]  # From 0 to 100, given the nodes that passed every check.
    node_local: bool = False  # A pod placed on one node changes no other node's standing.
    favours_few: bool = False  # It may favour a few nodes, which a shortlist would miss.


class UnplaceableError(Exception):
    """No node can take the pod, whatever the nodes are like."""


class IncomingPod(NamedTuple):
    """A pod in search of a node."""

    ledger: Ledger
    shape: Shape
    matched_holds: Sequence[
        Hold
    ] = ()  # Reservations that are there for it, and so are not in its way.

    def count_reader(self, domain_counts: DomainCounts) -> Callable[[], Counts]:
        """Reads a tally's current counts, less the lifted holds."""
        by_shape = self.ledger.topology.by_shape
        matched_holds = [
            hold.row
            for hold in self.matched_holds
            for _ in range(by_shape[hold.reservation.shape].domain_counts.count(domain_counts))
        ]
        if not matched_holds:
            return lambda: domain_counts.counts
        discount = np.bincount(
            domain_counts.domains.of_row[matched_holds], minlength=len(domain_counts.counts)
        )
        discount = discount.astype(np.int32)
        return lambda: domain_counts.counts - discount


def row_by_row(passes: Callable[[int], bool]) -> Callable[[Rows], Mask]:
    """For rules that look at one node at a time."""
    return lambda rows: np.fromiter(map(passes, rows.tolist()), dtype=np.bool_, count=len(rows))


def share_of_largest(values: Points) -> Points:
    largest = values.max()
    return np.floor(values * 100 / largest) if largest else np.zeros(len(values))


@dataclass
class Diagnosis:
    reasons: Counter[FilterReason] = field(default_factory=Counter)  # Nodes, by why they refused.
    preemptible: Rows = field(default_factory=lambda: as_rows([]))  # Where evictions might help.
    refused: list[tuple[Check, Rows]] = field(default_factory=list)  # By each check, room aside.
    checked_for_room: Rows = field(
        default_factory=lambda: as_rows([])
    )  # Those whose room was looked at.
    remarks: list[str] = field(default_factory=list)  # Said after the counts, as they are.

    def message(self, node_count: int) -> str:
        if not node_count:
            return "no nodes available to schedule pods"
        counted = sorted(f"{count} {reason}" for reason, count in self.reasons.items() if count)
        return f"0/{node_count} nodes are available: {', '.join(counted + self.remarks)}."


class ResourceShortfall(NamedTuple):
    """Of the nodes that have too little of a resource, the one that has most."""

    needed: int
    node: str
    free: int
    reserved: dict[str, int]  # What stands idle there for other pods, by reservation.


class Rejection(NamedTuple):
    """One reason for which nodes refuse a pod, with the facts behind it."""

    reason: FilterReason
    nodes: int
    detail: str = ""
    shortfall: ResourceShortfall | None = None
