"""The types that a plugin is given, and those that it gives back."""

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
    """A filter for one rule. It reads the ledger as it is at each call."""

    rule: FilterRule
    passes: Callable[[Rows], Mask]
    # Given the nodes that it refused, this says what the pod asks for and what they have instead.
    describe: Callable[["IncomingPod", Rows], str] = refused_by
    # If these counts are all that it reads of other pods, preemption and room need fewer trials.
    counts: Sequence[DomainCounts] | None = None
    key: str = ""  # What the rule's words name, if anything.


class Score(NamedTuple):
    """One plugin's preference among the nodes that take a pod."""

    name: str
    weight: int
    # Given the nodes that passed every check, this gives each from 0 to 100 points.
    points: Callable[[Rows], Points]
    node_local: bool = False  # A pod placed on one node changes no other node's points.
    favours_few: bool = False  # Its best nodes may be few, so a shortlist would miss them.


class UnplaceableError(Exception):
    """Says that no node can take the pod, whatever the nodes are like."""


class IncomingPod(NamedTuple):
    """A pod that is being placed, with the ledger that it is placed in."""

    ledger: Ledger
    shape: Shape
    # These reservations are there for the pod, so they are not in its way.
    matched_holds: Sequence[Hold] = ()

    def count_reader(self, domain_counts: DomainCounts) -> Callable[[], Counts]:
        """Return a function that reads the current counts, less the pod's own reservations."""
        by_shape = self.ledger.topology.by_shape
        own_rows = [
            hold.row
            for hold in self.matched_holds
            for _ in range(by_shape[hold.reservation.shape].domain_counts.count(domain_counts))
        ]
        if not own_rows:
            return lambda: domain_counts.counts
        own_domains = domain_counts.domains.of_row[own_rows]
        discount = np.bincount(own_domains, minlength=len(domain_counts.counts)).astype(np.int32)
        return lambda: domain_counts.counts - discount


def row_by_row(passes: Callable[[int], bool]) -> Callable[[Rows], Mask]:
    """Turn a test of one node into a test of many."""
    return lambda rows: np.fromiter(map(passes, rows.tolist()), dtype=np.bool_, count=len(rows))


def normalize_score(values: Points) -> Points:
    """Scale the values so that the largest is 100, rounding down."""
    largest = values.max()
    return np.floor(values * 100 / largest) if largest else np.zeros(len(values))


@dataclass
class Diagnosis:
    """Counts why nodes refuse a pod, for its condition, for preemption and for `explain`."""

    reasons: Counter[FilterReason] = field(default_factory=Counter)  # It counts nodes.
    # On these nodes, evicting pods might help.
    preemptible: Rows = field(default_factory=lambda: as_rows([]))
    # These are the nodes that each check refused. A lack of resources is not among the checks.
    refused: list[tuple[Check, Rows]] = field(default_factory=list)
    # These nodes passed every check that comes before resources.
    checked_for_room: Rows = field(default_factory=lambda: as_rows([]))
    remarks: list[str] = field(default_factory=list)  # The message has these after the counts.
    error: str = ""  # If it is set, the attempt ended in this error, and the counts mean nothing.
    bars_every_node: bool = False  # The error would keep the pod off a node that suits it, too.

    def message(self, node_count: int) -> str:
        """Return the message of the pod's condition, as kube-scheduler words it."""
        if self.error:
            return self.error
        if not node_count:
            return "no nodes available to schedule pods"
        counted = sorted(f"{count} {reason}" for reason, count in self.reasons.items() if count)
        return f"0/{node_count} nodes are available: {', '.join(counted + self.remarks)}."


class ResourceShortfall(NamedTuple):
    """Describes the node that comes nearest, among those that lack a resource."""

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
