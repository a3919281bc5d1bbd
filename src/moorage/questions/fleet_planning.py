"""A plan of a hub and its members."""

from msgspec.structs import replace

from moorage.api.meta.documents import Note
from moorage.engine import Settings
from moorage.files import Reading
from moorage.questions.fleet import fleet_warnings, sum_up_fleet
from moorage.questions.inputs import gather
from moorage.questions.planning import Answer, Request, Stage, sum_up
from moorage.questions.world import World
from moorage.simulation.karmada import FleetSimulation, load_fleet


def load_members(request: Request, reading: Reading, now: float) -> Stage:
    given = {name: gather(sources) for name, sources in request.clusters.items()}
    hub, clusters = load_fleet(
        reading.documents,
        {name: each.documents for name, each in given.items()},
        now=now,
        namespace=request.namespace,
        delete=request.delete,
    )
    notes = [note for each in (reading, *given.values()) for note in each.notes]
    return Stage({"": hub, **clusters}, notes, is_fleet=True)


def settled_fleet(stage: Stage, settings: Settings) -> World:
    members = dict(stage.clusters)
    simulation = FleetSimulation(members.pop(""), members, settings)
    simulation.settle()
    return World(simulation.local, stage.notes, simulation)


def with_members(answer: Answer, simulation: FleetSimulation) -> Answer:
    members = {name: sum_up(each.simulation) for name, each in simulation.planned.items()}
    fleet = sum_up_fleet(simulation, {name: each.summary for name, each in members.items()})
    notes = answer.notes + fleet_warnings(simulation.cluster)
    for name, member in members.items():
        notes += (Note(note.level, f"In Cluster/{name}: {note.text}") for note in member.notes)
    summary = replace(answer.summary, fleet=fleet if fleet.workloads or fleet.members else None)
    return replace(answer, summary=summary, notes=notes, fleet=simulation, members=members)
