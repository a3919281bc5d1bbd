"""Sums of resources and prices."""

from collections.abc import Collection, Iterable, Sequence

from moorage.api.meta.quantity import Resources
from moorage.questions.summary import Cost, NodeUse, PricedNode, Usage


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
