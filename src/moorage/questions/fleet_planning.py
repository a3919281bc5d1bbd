"""A plan of a hub and its members."""

from msgspec.structs import replace

from moorage.api.documents import Note
from moorage.engine import Settings
from moorage.files import Reading
from moorage.questions.fleet import fleet_warnings, sum_up_fleet
from moorage.questions.inputs import gather
from moorage.questions.planning import Answer, Progress, Request, sum_up
from moorage.questions.world import World
from moorage.simulation.fleet import FleetSimulation, load_fleet


def settled_fleet(
    request: Request, reading: Reading, now: float, settings: Settings, progress: Progress
) -> World:
    given = {name: gather(sources) for name, sources in request.clusters.items()}
    hub, clusters = load_fleet(
        reading.documents,
        {name: each.documents for name, each in given.items()},
        now=now,
        namespace=request.namespace,
        delete=request.delete,
    )
    request.add_capacity(hub)
    simulation = FleetSimulation(hub, clusters, settings)
    progress("Placing")
    simulation.settle()
    notes = [note for each in (reading, *given.values()) for note in each.notes]
    return World(simulation.local, notes, simulation)


def with_members(answer: Answer, simulation: FleetSimulation) -> Answer:
    members = {name: sum_up(each.simulation) for name, each in simulation.planned.items()}
    fleet = sum_up_fleet(simulation, {name: each.summary for name, each in members.items()})
    notes = answer.notes + fleet_warnings(simulation.cluster)
    for name, member in members.items():
        notes += (Note(note.level, f"In Cluster/{name}: {note.text}") for note in member.notes)
    summary = replace(answer.summary, fleet=fleet if fleet.workloads or fleet.members else None)
    return replace(answer, summary=summary, notes=notes, fleet=simulation, members=members)
