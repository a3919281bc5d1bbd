"""Define a plan's bill: what its nodes and commitments cost, before the plan and after it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from moorage.api.meta.quantity import Resources

HOURS_A_MONTH = 730

DisruptionReason = Literal["empty", "consolidated", "drifted", "expired", "reclaimed"]


class Cost(Struct, frozen=True):
    """Holds the total price of some nodes, and of any commitments, in the catalog's currency."""

    nodes: int = 0
    hourly: float = 0  # The nodes that have no known price add nothing to this.
    unpriced: int = 0

    @property
    def monthly(self) -> float:
        return self.hourly * HOURS_A_MONTH

    @property
    def is_unknown(self) -> bool:
        """Whether there are nodes, and no part of the price is known."""
        return 0 < self.unpriced == self.nodes and not self.hourly


class PricedNode(Struct, frozen=True, kw_only=True):
    """Holds a node's hourly price, or None if unknown. A label that the node lacks gives ""."""

    name: str
    pool: str
    instance_type: str
    zone: str
    capacity_type: str
    price: float | None  # This leaves out the part that prepaid quota covers.
    list_price: float | None
    lenders: tuple[str, ...]
    prepaid: float = 0  # The part of it, from 0 to 1, that prepaid quota covers.
    prepaid_by: Mapping[str, float] = {}  # The part of each pool's prepaid quota that it takes.
    # For a removed node, why it went. For a launched node, why the nodes that it replaces went.
    reason: DisruptionReason | None = None
    pods_moved: int = 0  # For a removed node, how many pods were evicted from it.

    @property
    def is_reserved_at_no_price(self) -> bool:
        """Whether its catalog calls it free, though a capacity reservation is paid for."""
        return self.capacity_type == "reserved" and self.price == 0 and not self.prepaid


class Commitment(Struct, frozen=True, kw_only=True):
    """Holds a pool's prepaid quota, which is paid for whether it is used or not."""

    pool: str
    cohort: str
    price: float | None  # Per hour. It is None if the cohort gives none.
    quota: Resources
    used: float  # The part of it, from 0 to 1, that nodes take at the end of the plan.


class Bill(Struct, frozen=True, kw_only=True):
    """Each of the three costs includes the commitments that have a price."""

    today: Cost  # The cost of the input's nodes, and of its claims in flight.
    before_savings: Cost  # The cost after launches, reclaim and drift, but before any saving.
    after: Cost  # The final cost, after emptiness, consolidation and expiry too.
    nodes: list[PricedNode]  # All nodes at the end of the plan.
    bought: list[PricedNode]  # The nodes that the plan launched and kept.
    given_up: list[PricedNode]  # The input's nodes that the plan removed, at their old prices.
    # At list prices, no set of nodes can hold the work on the launched nodes for less than this.
    lower_bound: float
    prices: list[str] = []  # The source and date of the prices, where the catalogs give them.
    is_karpenters: bool = False  # Karpenter, and not Moorage, chose some of the input's nodes.
    pods_moved: int = 0  # How many evictions consolidation takes. A pod may be moved twice.
    commitments: list[Commitment] = []

    @property
    def is_empty(self) -> bool:
        return not (self.today.nodes or self.after.nodes or self.after.hourly)

    @property
    def saved(self) -> float:
        """The saving per hour. It is negative if expired nodes are replaced by dearer ones."""
        return round(self.before_savings.hourly - self.after.hourly, 9)

    @property
    def above_bound(self) -> float | None:
        """How far the launched nodes' list price is above the lower bound: 0.02 means 2%."""
        listed = sum(node.list_price or 0 for node in self.bought)
        return max(0, listed / self.lower_bound - 1) if self.lower_bound else None


def total_cost(nodes: Collection[PricedNode], commitments: Iterable[Commitment] = ()) -> Cost:
    prices = [node.price for node in nodes if node.price is not None]
    committed = sum(commitment.price or 0 for commitment in commitments)
    return Cost(len(nodes), round(sum(prices) + committed, 9), len(nodes) - len(prices))


def total_of_bills(bills: Sequence[Bill]) -> Cost:
    """Return what several clusters cost together at the end of a plan."""
    nodes = [node for bill in bills for node in bill.nodes]
    return total_cost(nodes, (commitment for bill in bills for commitment in bill.commitments))
