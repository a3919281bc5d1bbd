"""Price existing EC2 nodes from the built-in table, where the input has no catalog of its own.

This only fills in the bill. No object is added, and the pools decide nothing by these prices.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.karpenter.labels import POOL, capacity_type_of, instance_type_of
from moorage.api.meta.selectors import ZONE
from moorage.catalogs.ec2_types import describe_prices, listed_types
from moorage.questions.plan.bill import Bill, PricedNode, total_cost


class ListPrices:
    """Gives nodes their list prices, and remembers whether it has given any."""

    def __init__(self, spot_discount: float) -> None:
        self._spot_discount = spot_discount
        self._capacity_types: set[str] = set()

    def complete(self, priced: PricedNode, node: Node) -> PricedNode:
        """Return the node with a price, if it lacks one and the table has one."""
        listed = listed_types().get(priced.instance_type)
        is_linux = node.labels.get("kubernetes.io/os", "linux") == "linux"
        is_reserved = priced.capacity_type == "reserved"
        if priced.price is not None or not (listed and is_linux) or is_reserved:
            return priced
        self._capacity_types.add(priced.capacity_type)
        price = listed.price_of(priced.capacity_type, self._spot_discount)
        return replace(priced, price=round(price * (1 - priced.prepaid), 9), list_price=price)

    def sources(self, others: Iterable[str] = ()) -> list[str]:
        """Say whose prices were given, beside the built-in catalog's `others`."""
        if not self._capacity_types:
            return sorted(others)
        own = describe_prices(self._spot_discount if "spot" in self._capacity_types else None)
        texts = {own, *others}
        *rest, last = sorted(
            text for text in texts if not any(other.startswith(text) for other in texts - {text})
        )
        return [*rest, f"{last}, whatever the nodes' region"]

    def bill(self, nodes: Iterable[Node]) -> Bill | None:
        """Return the bill of a cluster that has no pools, or None if no node has a price."""
        priced = [self.complete(_unpriced(node), node) for node in nodes]
        cost = total_cost(priced)
        if cost.unpriced == cost.nodes:
            return None
        return Bill(
            today=cost,
            before_savings=cost,
            after=cost,
            nodes=sorted(priced, key=lambda node: node.name),
            bought=[],
            given_up=[],
            lower_bound=0,
            prices=self.sources(),
        )


def _unpriced(node: Node) -> PricedNode:
    return PricedNode(
        name=node.name,
        pool=node.labels.get(POOL, ""),
        instance_type=instance_type_of(node.labels),
        zone=node.labels.get(ZONE, ""),
        capacity_type=capacity_type_of(node.labels),
        price=None,
        list_price=None,
        lenders=(),
    )
