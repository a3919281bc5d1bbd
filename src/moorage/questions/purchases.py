"""Price the nodes that a fix, an outage or further replicas would have the pools launch."""

from collections.abc import Collection, Mapping

from moorage.questions.plan.result import Cost, PricedNode, total_cost
from moorage.questions.world import World


def cost_of(world: World, nodes: Mapping[str, Collection[str]]) -> Cost:
    """Add up the prices of some nodes, whose names are given by cluster."""
    priced: list[PricedNode] = []
    for cluster, names in nodes.items():
        if names and (pools := world.clusters[cluster].engine.inspect.pools):
            from moorage.questions.plan.cost import price_nodes  # Most plans have no pools.

            every_node = filter(None, (machine.node for machine in pools.machines()))
            priced += (
                node for node in price_nodes(pools, every_node).values() if node.name in names
            )
    return total_cost(priced)
