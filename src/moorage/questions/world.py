"""The simulations that a question is asked of: one cluster, or a hub and its members."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from moorage.api.errors import InputError
from moorage.api.kinds import KARMADA_SUFFIX
from moorage.api.meta.documents import Note
from moorage.api.meta.wire import shown
from moorage.api.pool_policy import PoolPolicy
from moorage.engine import Settings
from moorage.files import Reading
from moorage.questions.request import PlanRequest, Progress, no_progress, parse_now, read_inputs
from moorage.simulation import Cluster, Simulation, load
from moorage.simulation.subjects import split_member

if TYPE_CHECKING:
    from moorage.simulation.karmada import FleetSimulation


class World(NamedTuple):
    local: Simulation  # The only cluster, or the hub.
    notes: list[Note]  # From reading the input.
    fleet: "FleetSimulation | None" = None

    @property
    def clusters(self) -> dict[str, Simulation]:
        """The local cluster under no name, and each member that is planned in full."""
        planned = self.fleet.planned if self.fleet else {}
        return {"": self.local} | {name: each.simulation for name, each in planned.items()}

    def settle(self) -> None:
        (self.fleet or self.local).settle()

    def narrowed(self, text: str) -> tuple[dict[str, Simulation], str]:
        """Where to look for what may be written `MEMBER:Kind/name`, and the rest of the text."""
        member, rest = split_member(text)
        if not member:
            return self.clusters, rest
        if member not in self.clusters:
            raise InputError(
                f"{shown(text)} matches nothing; no node or pool is in {shown(member)}"
            )
        return {member: self.clusters[member]}, rest


class LoadedInput(Struct, frozen=True):
    """The input, before anything is planned."""

    clusters: Mapping[str, Cluster]  # The only one, or the hub, has no name.
    notes: list[Note]
    is_fleet: bool = False


def settled_world(request: PlanRequest, progress: Progress = no_progress) -> World:
    return settle_input(load_input(request, progress), request, progress)


def load_input(request: PlanRequest, progress: Progress = no_progress) -> LoadedInput:
    now = parse_now(request.now)
    progress("Reading")
    reading = read_inputs(request.sources)
    progress("Checking")
    if request.clusters or any(
        KARMADA_SUFFIX in each for each in {d.api_version for d in reading.documents}
    ):
        loaded = load_members(request, reading, now)
    else:
        only = load(reading.documents, now=now, namespace=request.namespace, delete=request.delete)
        loaded = LoadedInput({"": only}, reading.notes)
    request.add_capacity(loaded.clusters[""])
    return loaded


def settle_input(
    loaded: LoadedInput,
    request: PlanRequest,
    progress: Progress = no_progress,
    *,
    drifted: frozenset[str] | None = None,
) -> World:
    """`drifted` are the uids of the only claims to replace for drift."""
    policy = PoolPolicy(keep_nodes=request.keep_nodes, drifted_claims=drifted, instant=True)
    settings = Settings(strategy=request.strategy, provisioner="full", pools=policy)
    progress("Placing")
    if loaded.is_fleet:
        return settled_fleet(loaded, settings)
    simulation = Simulation(loaded.clusters[""], settings)
    simulation.settle(partial(progress, "Placing"))
    return World(simulation, loaded.notes)


def load_members(request: PlanRequest, reading: Reading, now: float) -> LoadedInput:
    from moorage.simulation.karmada import load_fleet  # Most plans have no fleet.

    given = {name: read_inputs(sources) for name, sources in request.clusters.items()}
    hub, clusters = load_fleet(
        reading.documents,
        {name: each.documents for name, each in given.items()},
        now=now,
        namespace=request.namespace,
        delete=request.delete,
    )
    notes = [note for each in (reading, *given.values()) for note in each.notes]
    return LoadedInput({"": hub, **clusters}, notes, is_fleet=True)


def settled_fleet(loaded: LoadedInput, settings: Settings) -> World:
    from moorage.simulation.karmada import FleetSimulation  # Most plans have no fleet.

    members = dict(loaded.clusters)
    simulation = FleetSimulation(members.pop(""), members, settings)
    simulation.settle()
    return World(simulation.local, loaded.notes, simulation)
