"""Gather every change that is worth a try, with the least intrusive first."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from moorage.api.core.pod import Pod
from moorage.questions.explain.fixes import capacity, rules, sizes
from moorage.questions.explain.fixes.changes import FixCandidates, FixContext, TemplateEditor
from moorage.questions.targets import Target
from moorage.questions.world import World

if TYPE_CHECKING:
    from moorage.api.karmada.bindings import ResourceBinding

_RULES = (
    rules.uncordon,
    rules.tolerate,
    rules.ease_node_affinity,
    rules.ease_spread,
    rules.ease_pod_affinity,
    rules.join_reservations,
)
_AMOUNTS = (
    capacity.raise_quota,
    sizes.lower_requests,
    capacity.add_nodes,
    rules.raise_priority,
)


class Proposals(NamedTuple):
    rules: list[FixCandidates]  # Easing one may only uncover the next obstacle.
    amounts: list[FixCandidates]  # Each is sized to do all that is left.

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
    context = _context(world, target, member)
    if context is None:
        return Proposals([], [])
    if context.work.shape.needs.spec.scheduling_gates:
        return Proposals([rules.open_gates(context)], [])
    return Proposals(
        [candidates for proposer in _RULES for candidates in proposer(context)],
        [candidates for proposer in _AMOUNTS for candidates in proposer(context)],
    )


def _in_fleet(world: World, target: Target, binding: "ResourceBinding") -> Iterator[Proposals]:
    """Propose changes for a binding that the fleet's scheduler could not assign in full."""
    from moorage.questions.explain.fixes import fleet
    from moorage.questions.members import member_rooms, overfilled

    hub, members = world.local.cluster, member_rooms(world, binding)
    missing = binding.replicas - sum(binding.clusters.values())
    short = max(0, missing - sum(member.replicas or 0 for member in members))
    yield Proposals(list(fleet.ease_policy(hub, binding, members)), [])
    in_member = partial(_in_cluster, world, target)
    yield from overfilled(world, target, members, short or missing, in_member)
    if short:
        template, requests = _template(world, target, "", ()), binding.requests
        smaller = sizes.shrinking(template, requests, requests, (0.9, 0.75, 0.5))
        yield Proposals([], [fleet.add_cluster(hub, binding, members, short), smaller])


def _context(world: World, target: Target, member: str) -> FixContext | None:
    """Gather what is known of the target's pending work in a cluster, or None if it has none."""
    cluster, inspector = world.clusters[member].cluster, world.clusters[member].engine.inspect
    context = partial(FixContext, member, cluster, inspector)
    if reservation := target.reservation(cluster):
        template = TemplateEditor(member, [cluster.stored(reservation)])
        return context(reservation, inspector.diagnose(reservation), 1, (), template)
    pod_sets = target.pod_sets(cluster)
    pending = [pod for pod_set in pod_sets for pod in pod_set.pending]
    if not pending:
        return None
    running = [pod for pod_set in pod_sets for pod in pod_set.running]
    template = _template(world, target, member, pending)
    return context(pending[0], inspector.diagnose(pending[0]), len(pending), running, template)


def _template(world: World, target: Target, member: str, pending: Sequence[Pod]) -> TemplateEditor:
    """Find the objects to change: the workload if the input has it, or else the pods."""
    if target.template_owner and (
        owner := world.clusters[target.cluster].cluster.find(target.template_owner)
    ):
        return TemplateEditor(target.cluster, [owner])
    return TemplateEditor(member, list(map(world.clusters[member].cluster.stored, pending)))
