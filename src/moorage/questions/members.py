"""Each member's room for one binding, and what ends it."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from moorage.api.karmada.bindings import Binding
from moorage.api.karmada.placements import Strategy
from moorage.api.meta.quantity import PODS, format_resources
from moorage.engine.capacity import ENDLESS
from moorage.questions.answers import ClusterRoom, Refusal
from moorage.questions.refusals import refuse_pods
from moorage.questions.targets import Target
from moorage.questions.trial import on_a_copy
from moorage.questions.world import World

T = TypeVar("T")

_MOST_OVERFILLED = 5
_STRATEGIES = {
    Strategy.DUPLICATED: "Its policy gives all of it to each chosen cluster, whatever their room.",
    Strategy.STATIC: "Its policy divides replicas by fixed weights, whatever the clusters' room.",
    Strategy.DYNAMIC: "Its policy divides new replicas in proportion to the clusters' room.",
    Strategy.AGGREGATED: "Its policy fills as few clusters as it can, the roomiest first.",
}


def survey(world: World, binding: Binding) -> list[ClusterRoom]:
    assert world.fleet
    book, placement, now = world.fleet.hub.cache, binding.placement, world.local.cluster.now
    filters, roster = book.filters, book.filters.table
    allowed, reasons = np.zeros(len(roster), dtype=np.bool_), dict[str, str]()
    for group in placement.groups if placement else ():
        assert placement
        allowed |= filters.candidates(binding, placement, group, now)
        for reason, refused in filters.refusals(binding, placement, group, now):
            reasons = dict.fromkeys(roster.names(np.flatnonzero(refused)), str(reason)) | reasons
    few, many = (
        book.available.measure(replace(binding, replicas=n), allowed) for n in (1, ENDLESS)
    )
    rooms = []
    for row, member in enumerate(roster.clusters):
        name, is_estimated = member.name, member.name not in world.clusters
        is_counted = allowed[row] and binding.has_replicas and many[row] - few[row] < ENDLESS - 1
        free = Counter(member.free)
        for entry in book.available.entries.values():  # Its summary does not show these yet.
            count = entry.unreported.get(name, 0)
            free.subtract({k: n * count for k, n in {**entry.requests, PODS: 1}.items()})
        left = {each: max(0, free[each]) for each in (*binding.requests, PODS)}
        rooms.append(
            ClusterRoom(
                name=name,
                assigned=binding.clusters.get(name, 0),
                room=int(many[row]) if is_counted else None,
                is_estimated=is_estimated,
                refused="" if allowed[row] else reasons.get(name, "cannot be chosen"),
                free=format_resources(left) if is_estimated and is_counted else {},
            )
        )
    return rooms


def strategy_of(binding: Binding) -> str:
    """How its clusters came by their shares."""
    placement, group = binding.placement, binding.status.scheduler_observing_affinity_name
    strategy = placement.strategy if placement and binding.has_replicas else Strategy.DUPLICATED
    within = f" It uses the affinity group {group}." if group else ""
    return _STRATEGIES[strategy] + within


def limits(world: World, target: Target, rooms: list[ClusterRoom]) -> list[Refusal]:
    """Why each member that is planned in full could not take one replica more than its room."""

    def refusals(name: str) -> list[Refusal]:
        simulation = world.clusters[name]
        return refuse_pods(simulation.engine.view, target.pending_pods(simulation.cluster), name)

    beyond = {each.name: (each.room or 0) + 1 for each in rooms}
    return [each for found in overfilled(world, target, rooms, beyond, refusals) for each in found]


def overfilled(
    world: World,
    target: Target,
    rooms: list[ClusterRoom],
    extra: dict[str, int],
    look: Callable[[str], T],
) -> Iterator[T]:
    """What `look` finds in each limited member, were it given so many more replicas."""

    def experiment(name: str) -> T:
        assert world.fleet
        binding, member = target.binding_in(world), world.fleet.planned[name]
        replicas = binding.clusters.get(name, 0) + extra[name]
        member.deliver(replace(binding, clusters={name: replicas}), exists=True)
        member.settle()
        return look(name)

    limited = [each.name for each in rooms if not each.is_estimated and each.room is not None]
    return (on_a_copy(partial(experiment, name)) for name in limited[:_MOST_OVERFILLED])
