"""What lands where, what stays pending and why."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from moorage.api.meta.documents import Json, Note
from moorage.api.meta.times import format_time
from moorage.api.pool_policy import PoolPolicy
from moorage.engine import Settings
from moorage.questions.inputs import Input, gather, moment
from moorage.questions.nodes import measure_nodes
from moorage.questions.pending import find_waiting
from moorage.questions.reservations import Tenancy
from moorage.questions.roll_call import RollCall, call_roll
from moorage.questions.summary import Summary
from moorage.questions.totals import total_usage
from moorage.questions.warnings import find_warnings
from moorage.questions.workloads import count_newly_placed, find_preempted, tally_workloads
from moorage.questions.world import World
from moorage.simulation import Cluster, Simulation, load
from moorage.simulation.kinds import KARMADA

if TYPE_CHECKING:
    from moorage.simulation.karmada import FleetSimulation


class Progress(Protocol):
    def __call__(self, step: str, done: int = 0, total: int = 0) -> None: ...


class Request(Struct, frozen=True):
    sources: Sequence[Input]
    now: str | None = None
    namespace: str = "default"
    delete: Sequence[str] = ()
    strategy: Literal["spread", "pack"] = "spread"
    keep_nodes: bool = False
    clusters: Mapping[str, Sequence[Input]] = {}  # The objects of members, by name.
    pool: str | None = None
    nodes: Sequence[str] = ()  # Such as 3xm5.large.
    lose: Sequence[str] = ()  # Places.
    drain: Sequence[str] = ()

    def pinned(self) -> "Request":
        """One that can be planned twice, though the clock moves and a pipe is read only once."""
        return replace(
            self,
            now=format_time(moment(self.now)),
            sources=[gather(self.sources)] if self.sources else [],
            clusters={name: [gather(sources)] for name, sources in self.clusters.items()},
        )

    def add_capacity(self, cluster: Cluster) -> None:
        if self.pool is not None or self.nodes:
            from moorage.questions.added_capacity import add_capacity

            add_capacity(cluster, self.pool, self.nodes)


class Stage(Struct, frozen=True):
    """The input, before anything is planned."""

    clusters: Mapping[str, Cluster]  # The only one, or the hub, has no name.
    notes: list[Note]
    is_fleet: bool = False


class Answer(Struct, frozen=True):
    summary: Summary
    notes: list[Note]
    roll: RollCall
    simulation: Simulation
    fleet: "FleetSimulation | None" = None
    members: Mapping[str, "Answer"] = {}  # Of those that are planned in full.

    def objects(self) -> Iterator[Json]:
        return (self.fleet or self.simulation.cluster).documents()


def unwatched(step: str, done: int = 0, total: int = 0) -> None:
    pass


def make_plan(request: Request, progress: Progress = unwatched) -> Answer:
    world, outage = settled_world(request, progress), None
    if request.lose or request.drain:
        from moorage.questions.outage import suffer

        progress("Moving what is displaced")
        outage = suffer(world, request.lose, request.drain)
    progress("Summing up")
    answer = answer_for(world)
    return replace(answer, summary=replace(answer.summary, outage=outage))


def settled_world(request: Request, progress: Progress = unwatched) -> World:
    return settle_stage(load_stage(request, progress), request, progress)


def load_stage(request: Request, progress: Progress = unwatched) -> Stage:
    now = moment(request.now)
    progress("Reading")
    reading = gather(request.sources)
    progress("Checking")
    if request.clusters or any(
        KARMADA in each for each in {d.api_version for d in reading.documents}
    ):
        from moorage.questions.fleet_planning import load_members

        stage = load_members(request, reading, now)
    else:
        only = load(reading.documents, now=now, namespace=request.namespace, delete=request.delete)
        stage = Stage({"": only}, reading.notes)
    request.add_capacity(stage.clusters[""])
    return stage


def settle_stage(
    stage: Stage,
    request: Request,
    progress: Progress = unwatched,
    *,
    drifted: frozenset[str] | None = None,
) -> World:
    """`drifted` are the uids of the only claims to replace for drift."""
    policy = PoolPolicy(keep_nodes=request.keep_nodes, drifted_claims=drifted, instant=True)
    settings = Settings(strategy=request.strategy, provisioner="full", pools=policy)
    progress("Placing")
    if stage.is_fleet:
        from moorage.questions.fleet_planning import settled_fleet

        return settled_fleet(stage, settings)
    simulation = Simulation(stage.clusters[""], settings)
    simulation.settle(partial(progress, "Placing"))
    return World(simulation, stage.notes)


def answer_for(world: World) -> Answer:
    answer = sum_up(world.local, world.notes)
    if world.fleet:
        from moorage.questions.fleet_planning import with_members

        return with_members(answer, world.fleet)
    return answer


def sum_up(simulation: Simulation, earlier_notes: Sequence[Note] = ()) -> Answer:
    cluster = simulation.cluster
    roll = call_roll(cluster)
    tenancy = Tenancy(roll)
    summary = _summarise(cluster, roll, tenancy)
    if provisioning := simulation.engine.provisioning:
        from moorage.questions.pools import with_pools  # Most plans have none.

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
