"""An outage from beginning to end."""

from collections.abc import Sequence

from moorage.questions.outage.drain import NodeDrain
from moorage.questions.outage.impact import ImpactRecorder
from moorage.questions.outage.targets import find_outage_target
from moorage.questions.plan.result import Outage
from moorage.questions.purchases import cost_of
from moorage.questions.world import World


def simulate_outage(world: World, lose: Sequence[str], drain: Sequence[str]) -> Outage:
    """Everything fails, or is cordoned, at the same moment. The world is left settled."""
    lost, drained = ([find_outage_target(world, text) for text in texts] for texts in (lose, drain))
    drains = {name: NodeDrain(each) for name, each in world.clusters.items()}
    recorders = {name: ImpactRecorder(each) for name, each in drains.items()}
    failover = None
    if world.fleet:
        from moorage.questions.outage.failover import Failover  # Most plans have no fleet.

        failover = Failover(world.local.cluster)
    for places, strike in ((lost, NodeDrain.lose), (drained, NodeDrain.cordon)):
        for place in places:
            if failover and place.member:
                failover.take_out(place.member, is_lost=places is lost)
            for target in place.parts:
                strike(drains[target.cluster], target)
    _run(world, list(drains.values()))

    impacts = {name: each.impacts() for name, each in recorders.items()}
    displaced = list(failover.displaced_replicas(impacts)) if failover else []
    for name, own in impacts.items():
        displaced += (
            impact.to_displaced(subject, name)
            for subject, impact in own.items()
            if impact.displaced
        )
    return Outage(
        lost=tuple(lose),
        drained=tuple(drain),
        nodes=sum(len(each.nodes) for each in drains.values()),
        displaced=displaced,
        blocked=[
            each for name, recorder in recorders.items() for each in recorder.blocked_pods(name)
        ],
        bought=cost_of(world, {name: each.new_nodes() for name, each in recorders.items()}),
    )


def _run(world: World, drains: list[NodeDrain]) -> None:
    for each in drains:
        each.begin()
    world.settle()
    # A budget allows more evictions as the replacements of earlier ones start.
    while sum(each.evict() for each in drains):
        world.settle()
    if sum(each.end_reservations() for each in drains):
        world.settle()
