"""Try changes by planning again, and keep those that place the subject."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.errors import InputError
from moorage.api.koordinator.reservation import AVAILABLE, PENDING, SUCCEEDED
from moorage.api.meta.documents import Json
from moorage.questions.answers import Fix, Price
from moorage.questions.explain.fixes.changes import Change, Ladder, Remedy
from moorage.questions.explain.fixes.proposals import Proposals, propose
from moorage.questions.plan.pods import index_pods
from moorage.questions.plan.result import Cost
from moorage.questions.purchases import cost_of
from moorage.questions.request import PlanRequest, read_inputs
from moorage.questions.targets import Target
from moorage.questions.trial import on_a_copy
from moorage.questions.world import World, settled_world
from moorage.simulation import add_documents
from moorage.simulation.json_values import merge_patch

# Above this many objects, planning from scratch for each change would take too long.
_SMALL_INPUT = 2000
_MOST_TRIALS = {"input": 48, "plan": 12}
_MOST_STEPS = 3
_MOST_FIXES = 4


class _Standing(NamedTuple):
    is_placed: bool
    others_waiting: int
    preempted: int
    cost: Cost


class Fixer:
    def __init__(self, request: PlanRequest, world: World, target: Target) -> None:
        self._request, self._world, self._target = request, world, target
        is_small = sum(len(each.cluster) for each in world.clusters.values()) <= _SMALL_INPUT
        self.basis: Literal["input", "plan"] = "input" if is_small else "plan"
        self._trials_left = _MOST_TRIALS[self.basis]
        self._before = _standing(world, target)

    def find(self) -> list[Fix]:
        """Single changes and, unless easing one rule is enough, two or three together."""
        fixes: dict[frozenset[str], Fix] = {}
        paths: list[list[Remedy]] = [[]]
        for _ in range(_MOST_STEPS):
            wants_amounts, is_eased, longer = not fixes, False, []
            for path in paths:
                proposals = self._proposals(path)
                for ladder in proposals.rules + (proposals.amounts if wants_amounts else []):
                    fix, is_rule = next(self._climb(path, ladder), None), ladder in proposals.rules
                    if fix:
                        fixes.setdefault(frozenset(fix.steps), fix)
                        is_eased |= is_rule
                    elif is_rule:
                        longer.append([*path, ladder[-1]])
            paths = [] if is_eased else longer
        return sorted(fixes.values(), key=lambda fix: bool(fix.displaces))[:_MOST_FIXES]

    def _proposals(self, path: list[Remedy]) -> Proposals:
        """What one change leaves in the way shows only once it has been made."""
        if not path:
            return propose(self._world, self._target)
        if self._spend():
            with suppress(InputError):
                return on_a_copy(lambda: propose(self._changed(path), self._target))
        return Proposals([], [])

    def _climb(self, path: list[Remedy], ladder: Ladder) -> Iterator[Fix]:
        before = self._before
        for remedies in ([*path, each] for each in ladder):
            after = on_a_copy(partial(self._try, remedies)) if self._spend() else None
            if after and after.is_placed:
                yield Fix(
                    steps=[each.instruction for each in remedies],
                    objects=_objects(remedies),
                    price=Price(
                        nodes=max(0, after.cost.nodes - before.cost.nodes),
                        hourly=round(after.cost.hourly - before.cost.hourly, 9),
                        unpriced=max(0, after.cost.unpriced - before.cost.unpriced),
                    ),
                    displaces=max(
                        0,
                        after.others_waiting - before.others_waiting,
                        after.preempted - before.preempted,
                    ),
                )

    def _spend(self) -> bool:
        self._trials_left -= 1
        return self._trials_left >= 0

    def _try(self, remedies: list[Remedy]) -> _Standing | None:
        try:
            return _standing(self._changed(remedies), self._target)
        except InputError:  # Such as a change to something that only the plan has made.
            return None

    def _changed(self, remedies: list[Remedy]) -> World:
        """It may use the world up, so call it on a copy."""
        request, world = self._request, self._world
        if self.basis == "input":
            return settled_world(replace(request, sources=[*request.sources, *_objects(remedies)]))
        for name, changes in groupby(_changes(remedies), lambda each: each.cluster):
            documents = read_inputs([each.document for each in changes]).documents
            add_documents(world.clusters[name].cluster, documents, request.namespace)
        world.settle()
        return world


def _changes(remedies: Sequence[Remedy]) -> Iterator[Change]:
    return (change for each in remedies for change in each.changes)


def _objects(remedies: Sequence[Remedy]) -> list[Json]:
    objects = []
    for cluster, document in _changes(remedies):
        if cluster:
            from moorage.api.karmada.clusters import MEMBER  # Most plans have no fleet.

            marks = merge_patch(document["metadata"], {"annotations": {MEMBER: cluster}})
            objects.append(document | {"metadata": marks})
        else:
            objects.append(document)
    return objects


def _standing(world: World, target: Target) -> _Standing:
    placed = waiting = others = preempted = 0
    for name, simulation in world.clusters.items():
        roll = index_pods(simulation.cluster)
        is_home = bool(name) if target.binding else name == target.cluster
        for flock in roll.pod_sets:
            if is_home and flock.workload == target.workload:
                placed, waiting = placed + len(flock.running), waiting + len(flock.pending)
            else:
                others += len(flock.pending)
        own = target.reservation(simulation.cluster) if is_home else None
        placed += own is not None and own.phase in (AVAILABLE, SUCCEEDED)
        others += sum(each.phase == PENDING and each is not own for each in roll.reservations)
        preempted += sum(each.cause == "preempted" for each in simulation.cluster.removed)
    if target.binding:
        placed = target.binding_in(world).is_scheduled
    nodes = {name: {n.name for n in s.cluster.objects(Node)} for name, s in world.clusters.items()}
    return _Standing(bool(placed) and not waiting, others, preempted, cost_of(world, nodes))
