"""An outage from beginning to end."""

from collections.abc import Sequence

from moorage.questions.outage.drain import Evacuation
from moorage.questions.outage.impact import Witness
from moorage.questions.outage.targets import find_place
from moorage.questions.plan.result import Outage
from moorage.questions.purchases import cost_of
from moorage.questions.world import World


def suffer(world: World, lose: Sequence[str], drain: Sequence[str]) -> Outage:
    """Everything fails, or is cordoned, at the same moment. The world is left settled."""
    lost, drained = ([find_place(world, text) for text in texts] for texts in (lose, drain))
    evacuations = {name: Evacuation(each) for name, each in world.places.items()}
    witnesses = {name: Witness(each) for name, each in evacuations.items()}
    failover = None
    if world.fleet:
        from moorage.questions.outage.failover import Failover  # Most plans have no fleet.

        failover = Failover(world.local.cluster)
    for places, strike in ((lost, Evacuation.lose), (drained, Evacuation.cordon)):
        for place in places:
            if failover and place.member:
                failover.take_out(place.member, is_lost=places is lost)
            for site in place.sites:
                strike(evacuations[site.cluster], site)
    _run(world, list(evacuations.values()))

    fates = {name: each.fates() for name, each in witnesses.items()}
    displaced = list(failover.follow(fates)) if failover else []
    for name, own in fates.items():
        displaced += (fate.told(subject, name) for subject, fate in own.items() if fate.displaced)
    return Outage(
        lost=tuple(lose),
        drained=tuple(drain),
        nodes=sum(len(each.nodes) for each in evacuations.values()),
        displaced=displaced,
        blocked=[each for name, witness in witnesses.items() for each in witness.blockages(name)],
        bought=cost_of(world, {name: each.new_nodes() for name, each in witnesses.items()}),
    )


def _run(world: World, evacuations: list[Evacuation]) -> None:
    for each in evacuations:
        each.begin()
    world.settle()
    # A budget allows more evictions as the replacements of earlier ones start.
    while sum(each.evict() for each in evacuations):
        world.settle()
    if sum(each.end_reservations() for each in evacuations):
        world.settle()
