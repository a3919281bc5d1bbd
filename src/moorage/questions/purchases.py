"""What some of the pools' nodes cost."""

from collections.abc import Collection, Mapping

from moorage.questions.plan.result import Cost, PricedNode, total_cost
from moorage.questions.world import World


def cost_of(world: World, nodes: Mapping[str, Collection[str]]) -> Cost:
    """`nodes` are names, by cluster."""
    priced: list[PricedNode] = []
    for name, wanted in nodes.items():
        if wanted and (pools := world.clusters[name].engine.view.pools):
            from moorage.questions.plan.cost import price_nodes  # Most plans have no pools.

            machines = {each.node.name: each for each in pools.inventory.machines if each.node}
            priced += (n for n in price_nodes(pools.store, machines).values() if n.name in wanted)
    return total_cost(priced)
