"""Define the answer of `moorage cost`. `-o json` prints it, so the field names are public."""

import math
from collections.abc import Sequence

from msgspec import Struct

from moorage.questions.answers import Qualified
from moorage.questions.cost.savings.result import Saving
from moorage.questions.plan.bill import HOURS_A_MONTH

# This names the pods that lack the label, or the nodes in no pool. No label can have this value.
NO_NAME = "(none)"
_DIGITS = 9


class _Data(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Share(_Data, frozen=True, kw_only=True):
    """A share of the bill. Its prices are the known part, or None if only unpriced nodes are in it.

    `cpu`, `memory` and `gpu` are per hour, and sum to `hourly`. So do the `parts`, if it has any.
    """

    name: str
    cluster: str = ""  # Only a part has this. It is empty for the only cluster, or for a hub.
    hourly: float | None
    monthly: float | None
    cpu: float | None
    memory: float | None
    gpu: float | None
    has_unknown: bool  # It also has some of a node or a commitment whose price is not known.
    pods: int = 0
    parts: "list[Share]" = []

    @property
    def known(self) -> float:
        return self.hourly or 0

    @property
    def by_resource(self) -> tuple[float, float, float]:
        return self.cpu or 0, self.memory or 0, self.gpu or 0


class Gaps(_Data, frozen=True, kw_only=True):
    """Says what the figures leave out, or count in a way that may surprise."""

    unpriced_nodes: int = 0
    unpriced_types: list[str] = []
    unpriced_commitments: list[str] = []  # These prepaid pools have no `price` in their cohort.
    free_reserved_nodes: int = 0  # Their catalog prices them at 0, though they are paid for.
    clusters_without_nodes: list[str] = []  # These members run replicas on nodes that are unknown.
    pods_on_missing_nodes: int = 0
    claims_without_nodes: int = 0
    nodes_out_of_service: int = 0  # They are lost or drained, and still in the bill.
    pending_pods: int = 0  # This includes the replicas that no member is assigned.
    pending_reservations: int = 0
    pods_without_requests: int = 0


class CostReport(Qualified, frozen=True, kw_only=True):
    """The answer of `cost`. The groups and the four shares after them sum to `hourly`."""

    by: str
    hourly: float | None
    monthly: float | None
    has_unknown: bool
    nodes: int
    groups: list[Share]  # In a fleet, a group has one part for each cluster.
    daemons: Share  # Its parts are the DaemonSets, and the static pods of each namespace.
    reserved_idle: Share  # Its parts are the reservations and their sets.
    prepaid_idle: Share  # The parts of this and of `unrequested` are pools.
    unrequested: Share
    clusters: list[Share] = []  # In a fleet, this is the same bill by cluster.
    gaps: Gaps = Gaps()
    prices: list[str] = []  # The source and date of the prices, where the catalogs give them.
    savings: list[Saving] | None = None  # The largest comes first. It is None if none was sought.
    savings_not_tried: list[str] = []
    savings_remarks: list[str] = []

    @property
    def apart(self) -> list[Share]:
        """The shares that no group pays for."""
        return [self.daemons, self.reserved_idle, self.prepaid_idle, self.unrequested]


def make_share(
    name: str,
    by_resource: Sequence[float],
    *,
    cluster: str = "",
    pods: int = 0,
    has_unpriced_node: bool = False,
    has_unknown: bool = False,
    parts: Sequence[Share] = (),
) -> Share:
    """Make a share from what its CPU, memory and GPUs are known to cost an hour."""
    hourly = sum(by_resource)
    figures = (hourly, hourly * HOURS_A_MONTH, *by_resource)
    is_unknown = has_unpriced_node and not hourly
    total, monthly, cpu, memory, gpu = (
        None if is_unknown else round(figure, _DIGITS) for figure in figures
    )
    return Share(
        name=name,
        cluster=cluster,
        hourly=total,
        monthly=monthly,
        cpu=cpu,
        memory=memory,
        gpu=gpu,
        has_unknown=has_unknown or has_unpriced_node,
        pods=pods,
        parts=dearest_first(parts),
    )


def add_shares(name: str, parts: Sequence[Share]) -> Share:
    """Return the sum of some shares, which become its parts."""
    columns = zip((0, 0, 0), *(part.by_resource for part in parts), strict=True)
    return make_share(
        name,
        list(map(math.fsum, columns)),
        pods=sum(part.pods for part in parts),
        has_unpriced_node=any(part.hourly is None for part in parts),
        has_unknown=any(part.has_unknown for part in parts),
        parts=parts,
    )


def dearest_first(shares: Sequence[Share]) -> list[Share]:
    return sorted(shares, key=lambda one: (-one.known, not one.has_unknown, one.name, one.cluster))
