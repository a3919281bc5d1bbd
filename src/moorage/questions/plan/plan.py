"""What lands where, what stays pending and why."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from moorage.api.meta.documents import Json, Note
from moorage.questions.plan.nodes import measure_nodes
from moorage.questions.plan.pods import (
    RollCall,
    call_roll,
    count_newly_placed,
    find_preempted,
    find_waiting,
    tally_workloads,
)
from moorage.questions.plan.reservations import Tenancy
from moorage.questions.plan.result import Summary, total_usage
from moorage.questions.request import Progress, Request, unwatched
from moorage.questions.warnings import find_warnings
from moorage.questions.world import World, settled_world
from moorage.simulation import Cluster, Simulation

if TYPE_CHECKING:
    from moorage.simulation.karmada import FleetSimulation


class Answer(Struct, frozen=True):
    summary: Summary
    notes: list[Note]
    roll: RollCall
    simulation: Simulation
    fleet: "FleetSimulation | None" = None
    members: Mapping[str, "Answer"] = {}  # Of those that are planned in full.

    def objects(self) -> Iterator[Json]:
        return (self.fleet or self.simulation.cluster).documents()


def make_plan(request: Request, progress: Progress = unwatched) -> Answer:
    world, outage = settled_world(request, progress), None
    if request.lose or request.drain:
        from moorage.questions.outage import suffer

        progress("Moving what is displaced")
        outage = suffer(world, request.lose, request.drain)
    progress("Summing up")
    answer = answer_for(world)
    return replace(answer, summary=replace(answer.summary, outage=outage))


def answer_for(world: World) -> Answer:
    answer = sum_up(world.local, world.notes)
    if world.fleet:
        from moorage.questions.plan.fleet import with_members

        return with_members(answer, world.fleet)
    return answer


def sum_up(simulation: Simulation, earlier_notes: Sequence[Note] = ()) -> Answer:
    cluster = simulation.cluster
    roll = call_roll(cluster)
    tenancy = Tenancy(roll)
    summary = _summarise(cluster, roll, tenancy)
    if provisioning := simulation.engine.provisioning:
        from moorage.questions.plan.pools import with_pools  # Most plans have none.

        summary = with_pools(summary, cluster, provisioning.pools.store, roll)
    notes = [*earlier_notes, *cluster.notes, *find_warnings(cluster, tenancy, summary)]
    return Answer(summary, notes, roll, simulation)


def _summarise(cluster: Cluster, roll: RollCall, tenancy: Tenancy) -> Summary:
    reservations = tenancy.uses()
    nodes = measure_nodes(roll.nodes, roll.flocks, reservations)
    return Summary(
        workloads=tally_workloads(roll.flocks, cluster.bound),
        newly_placed=count_newly_placed(cluster),
        waiting=find_waiting(roll),
        preempted=find_preempted(cluster),
        nodes=nodes,
        total=total_usage([each for each in nodes if each.is_in_service]),
        reservations=reservations,
    )
