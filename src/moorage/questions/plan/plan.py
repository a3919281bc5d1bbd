"""Make a plan: settle the input, simulate any outage, and summarise the result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from moorage.api.meta.objects import Json, Note
from moorage.questions.plan.result import Summary, total_usage
from moorage.questions.plan.usage import (
    PodIndex,
    ReservationPods,
    count_newly_placed,
    find_preempted,
    find_waiting,
    index_pods,
    measure_nodes,
    tally_workloads,
)
from moorage.questions.request import PlanRequest, Progress, no_progress
from moorage.questions.warnings.checks import find_warnings
from moorage.questions.world import World, settled_world
from moorage.simulation import Cluster, Simulation

if TYPE_CHECKING:
    from moorage.simulation.karmada import FleetSimulation


class Answer(Struct, frozen=True):
    """An answer holds a plan's summary, with the simulation that it was taken from."""

    summary: Summary
    notes: list[Note]
    pod_index: PodIndex
    simulation: Simulation
    fleet: "FleetSimulation | None" = None
    members: Mapping[str, "Answer"] = {}  # Only members with nodes or pools have an answer.

    def objects(self) -> Iterator[Json]:
        return (self.fleet or self.simulation.cluster).documents()


def make_plan(request: PlanRequest, progress: Progress = no_progress) -> Answer:
    world, outage = settled_world(request, progress), None
    if request.lose or request.drain:
        from moorage.questions.outage import simulate_outage

        progress("Moving what is displaced")
        outage = simulate_outage(world, request.lose, request.drain)
    progress("Summing up")
    answer = answer_for(world)
    return replace(answer, summary=replace(answer.summary, outage=outage))


def answer_for(world: World) -> Answer:
    answer = summarise(world.local, world.notes)
    if world.fleet:
        from moorage.questions.plan.fleet import with_members

        return with_members(answer, world.fleet)
    return answer


def summarise(simulation: Simulation, earlier_notes: Sequence[Note] = ()) -> Answer:
    cluster = simulation.cluster
    pod_index = index_pods(cluster)
    reservation_pods = ReservationPods(pod_index)
    summary = _summary_of(cluster, pod_index, reservation_pods)
    if pools := simulation.engine.inspect.pools:
        from moorage.questions.plan.pools import with_pools  # Most plans have none.

        summary = with_pools(summary, cluster, pools, pod_index)
    notes = [*earlier_notes, *cluster.notes, *find_warnings(cluster, reservation_pods, summary)]
    return Answer(summary, notes, pod_index, simulation)


def _summary_of(
    cluster: Cluster, pod_index: PodIndex, reservation_pods: ReservationPods
) -> Summary:
    reservations = reservation_pods.uses()
    nodes = measure_nodes(pod_index.nodes, pod_index.pod_sets, reservations)
    return Summary(
        workloads=tally_workloads(pod_index.pod_sets, cluster.bound),
        newly_placed=count_newly_placed(cluster),
        waiting=find_waiting(pod_index),
        preempted=find_preempted(cluster),
        nodes=nodes,
        total=total_usage([node for node in nodes if node.is_in_service]),
        reservations=reservations,
    )
