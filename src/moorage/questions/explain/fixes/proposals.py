"""Every change that is worth a try, the least intrusive first."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from moorage.api.core.pod import Pod
from moorage.questions.explain.fixes import capacity, rules, sizes
from moorage.questions.explain.fixes.changes import Case, Ladder, Template
from moorage.questions.refusals import refuse_pods, refuse_reservation
from moorage.questions.targets import Target
from moorage.questions.world import World

if TYPE_CHECKING:
    from moorage.api.karmada.bindings import Binding

_RULES = (
    rules.uncordon,
    rules.tolerate,
    rules.widen_choice,
    rules.ease_spread,
    rules.prefer_neighbours,
    rules.join_reservations,
)
_AMOUNTS = (
    capacity.raise_quota,
    sizes.lower_requests,
    capacity.add_nodes,
    rules.raise_priority,
)


class Proposals(NamedTuple):
    rules: list[Ladder]  # Easing one may only uncover the next obstacle.
    amounts: list[Ladder]  # Each is sized to do all that is left.

    def extend(self, more: "Proposals") -> None:
        self.rules.extend(filter(None, more.rules))
        self.amounts.extend(filter(None, more.amounts))


def propose(world: World, target: Target) -> Proposals:
    if not target.binding:
        parts: Iterable[Proposals] = [_in_cluster(world, target, target.cluster)]
    elif (binding := target.binding_in(world)).is_scheduled:
        parts = (_in_cluster(world, target, name) for name in world.clusters if name)
    else:
        parts = _in_fleet(world, target, binding)
    proposals = Proposals([], [])
    for part in parts:
        proposals.extend(part)
    return proposals


def _in_cluster(world: World, target: Target, member: str) -> Proposals:
    case = _case(world, target, member)
    if case is None:
        return Proposals([], [])
    if case.pod.shape.needs.spec.scheduling_gates:
        return Proposals([rules.open_gates(case)], [])
    return Proposals(
        [ladder for proposer in _RULES for ladder in proposer(case)],
        [ladder for proposer in _AMOUNTS for ladder in proposer(case)],
    )


def _in_fleet(world: World, target: Target, binding: "Binding") -> Iterator[Proposals]:
    from moorage.questions.explain.fixes import fleet
    from moorage.questions.members import overfilled, survey

    hub, rooms = world.local.cluster, survey(world, binding)
    missing = binding.replicas - sum(binding.clusters.values())
    short = max(0, missing - sum(each.room or 0 for each in rooms))
    yield Proposals(list(fleet.ease_policy(hub, binding, rooms)), [])
    extra = {each.name: (each.room or 0) + (short or missing) for each in rooms}
    yield from overfilled(world, target, rooms, extra, partial(_in_cluster, world, target))
    if short:
        template, requests = _template(world, target, "", ()), binding.requests
        smaller = sizes.shrinking(template, requests, requests, (0.9, 0.75, 0.5))
        yield Proposals([], [fleet.add_cluster(hub, binding, rooms, short), smaller])


def _case(world: World, target: Target, member: str) -> Case | None:
    cluster, view = world.clusters[member].cluster, world.clusters[member].engine.view
    if reservation := target.reservation(cluster):
        stand_in = Pod("", shape=reservation.shape)
        selection = view.reservations.scheduler.selection_for(reservation)
        refusal = refuse_reservation(view, reservation, member)
        template = Template(member, [cluster.stored(reservation)])
        return Case(member, cluster, view, stand_in, selection, refusal, 1, (), template)
    flocks = target.pod_sets(cluster)
    pending = [pod for flock in flocks for pod in flock.pending]
    if not pending:
        return None
    pod, running = pending[0], [pod for flock in flocks for pod in flock.running]
    (refusal,) = refuse_pods(view, [pod], member)
    template = _template(world, target, member, pending)
    selection = view.selection_for(pod)
    return Case(member, cluster, view, pod, selection, refusal, len(pending), running, template)


def _template(world: World, target: Target, member: str, pending: Sequence[Pod]) -> Template:
    if target.template_owner and (
        maker := world.clusters[target.cluster].cluster.find(target.template_owner)
    ):
        return Template(target.cluster, [maker])
    return Template(member, list(map(world.clusters[member].cluster.stored, pending)))
