"""Propose changes, try each by planning again, and keep those that place the subject."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.errors import InputError
from moorage.api.koordinator.reservation import AVAILABLE, PENDING, SUCCEEDED
from moorage.api.meta.objects import Json
from moorage.questions.answers import Fix
from moorage.questions.explain import fixes
from moorage.questions.explain.fixes import (
    FixCandidates,
    FixContext,
    FixStep,
    amounts,
    gangs,
    gpu_sharing,
    rules,
)
from moorage.questions.plan.bill import Cost
from moorage.questions.plan.usage import index_pods
from moorage.questions.request import PlanRequest, read_inputs
from moorage.questions.targets import Target
from moorage.questions.trial import on_a_copy
from moorage.questions.world import World, cost_of, node_names, settled_world
from moorage.simulation import add_documents
from moorage.simulation.json_values import merge_patch

if TYPE_CHECKING:
    from moorage.api.karmada.bindings import ResourceBinding

_RULES = (
    rules.uncordon,
    rules.tolerate,
    rules.ease_node_affinity,
    rules.ease_spread,
    rules.ease_pod_affinity,
    rules.join_reservations,
    gangs.drop_topology,
)
_AMOUNTS = (
    amounts.raise_quota,
    amounts.lower_requests,
    gpu_sharing.ease_gpus,
    amounts.add_nodes,
    rules.raise_priority,
)
# Above this many objects, planning from scratch for each change would take too long.
_SMALL_INPUT = 2000
_MOST_TRIALS = {"small": 48, "large": 12}
_MOST_STEPS = 3
_MOST_FIXES = 4


class Proposals(NamedTuple):
    rules: list[FixCandidates]  # Easing one may only uncover the next obstacle.
    amounts: list[FixCandidates]  # Each is sized to do all that is left.


def propose(world: World, target: Target) -> Proposals:
    """Gather every change that is worth a try, with the least intrusive first."""
    if not target.binding:
        parts = [_in_cluster(world, target, target.cluster)]
    elif (binding := target.binding_in(world)).is_scheduled:
        parts = [_in_cluster(world, target, name) for name in world.clusters if name]
    else:
        parts = list(_in_fleet(world, target, binding))
    eased = [candidates for part in parts for candidates in part.rules if candidates]
    sized = [candidates for part in parts for candidates in part.amounts if candidates]
    return Proposals(eased, sized)


def _in_cluster(world: World, target: Target, member: str) -> Proposals:
    cluster = world.clusters[member].cluster
    if refused := target.refused_pods(cluster):
        from moorage.questions.explain.fixes.resource_quotas import ease_quotas

        # What nodes would make of these pods shows only once they are let in.
        template, existing = _template(world, target, member, ()), len(target.pods(cluster))
        return Proposals(list(ease_quotas(member, cluster, refused, template, existing)), [])
    context = _context(world, target, member)
    if context is None:
        return Proposals([], [])
    if context.work.shape.needs.spec.scheduling_gates:
        return Proposals([rules.open_gates(context)], [])
    if (gang := context.diagnosis.gang) and not gang.left:
        return Proposals([gangs.complete(context)], [])
    eased = [candidates for proposer in _RULES for candidates in proposer(context)]
    sized = [candidates for proposer in _AMOUNTS for candidates in proposer(context)]
    if context.devices and context.work.shape.device_claims:
        from moorage.questions.explain.fixes import devices  # It imports CEL.

        if devices.are_in_the_way(context, context.devices):
            eased += devices.ease_claims(context, context.devices)
            sized += devices.ask_for_less(context, context.devices)
    return Proposals(eased, sized)


def _in_fleet(world: World, target: Target, binding: "ResourceBinding") -> Iterator[Proposals]:
    """Propose changes for a binding that the fleet's scheduler could not assign in full."""
    from moorage.questions.explain.fixes import fleet
    from moorage.questions.members import goes_whole, member_rooms, overfilled

    hub, members = world.local.cluster, member_rooms(world, binding)
    missing = binding.replicas - sum(binding.clusters.values())
    short = max(0, missing - sum(member.replicas or 0 for member in members))
    short = binding.replicas if goes_whole(world, binding) else short
    quotas = fleet.raise_quotas(hub, binding, missing)
    yield Proposals([*fleet.ease_policy(hub, binding, members), quotas], [])
    in_member = partial(_in_cluster, world, target)
    yield from overfilled(world, target, members, short or missing, in_member)
    if short:
        template, requests = _template(world, target, "", ()), binding.requests
        smaller = amounts.shrinking(template, requests, requests, (0.9, 0.75, 0.5))
        yield Proposals([], [fleet.add_cluster(hub, binding, members, short), smaller])


def _context(world: World, target: Target, member: str) -> FixContext | None:
    """Gather what is known of the target's pending work in a cluster, or None if it has none."""
    cluster, inspector = world.clusters[member].cluster, world.clusters[member].engine.inspect
    context = partial(FixContext, member, cluster, inspector)
    if reservation := target.reservation(cluster):
        template = fixes.TemplateEditor(member, [cluster.stored(reservation)])
        return context(reservation, inspector.diagnose(reservation), 1, (), template)
    if not (pending := target.pending_pods(cluster)):
        return None
    running, diagnosis = target.running_pods(cluster), inspector.diagnose(pending[0])
    short = diagnosis.gang.left if diagnosis.gang and diagnosis.gang.left else pending
    # The members that would fit are made from the same template, and change with it.
    alike = [pod for pod in pending if pod.shape.needs is short[0].shape.needs]
    template = _template(world, target, member, pending if short is pending else alike or pending)
    devices, shape = inspector.devices, short[0].shape
    if devices and not (shape.device_claims or devices.backed_resources(shape)):
        devices = None
    return context(short[0], diagnosis, len(short), running, template, devices)


def _template(
    world: World, target: Target, member: str, pending: Sequence[Pod]
) -> fixes.TemplateEditor:
    """Find the objects to change: the workload if the input has it, or else the pods."""
    home = world.clusters[target.cluster].cluster
    if (operated := target.operated(world)) and (paths := operated.templates_of(pending)):
        return fixes.TemplateEditor(target.cluster, [operated.stored], paths)
    if target.template_owner and (owner := home.find(target.template_owner)):
        return fixes.TemplateEditor(target.cluster, [owner])
    return fixes.TemplateEditor(member, list(map(world.clusters[member].cluster.stored, pending)))


class _Outcome(NamedTuple):
    """How the subject and everything else fare in one plan."""

    is_placed: bool
    others_waiting: int
    preempted: int
    cost: Cost


def count_objects(world: World) -> int:
    return sum(len(simulation.cluster) for simulation in world.clusters.values())


def basis_for(request: PlanRequest, world: World) -> Literal["input", "plan"]:
    """Choose what changes are laid over. After an outage, they are made once it has happened."""
    is_outage = request.lose or request.drain
    return "plan" if is_outage or count_objects(world) > _SMALL_INPUT else "input"


class TrialLimits(NamedTuple):
    """Says after how many trials a search stops. It may go on longer while it has found nothing."""

    with_a_fix: int
    without_a_fix: int


class FixSearch:
    """Tries the proposed changes, each on a copy of the process, up to a number of trials."""

    def __init__(
        self, request: PlanRequest, world: World, target: Target, limits: TrialLimits | None = None
    ) -> None:
        """`limits` lowers the usual limit, where several searches share a budget."""
        self._request, self._world, self._target = request, world, target
        self.basis = basis_for(request, world)
        self._usual = _MOST_TRIALS["small" if count_objects(world) <= _SMALL_INPUT else "large"]
        self._limits = limits or TrialLimits(self._usual, self._usual)
        self._before = _outcome(world, target)
        self._has_fix = False
        self.trials = 0
        self.is_cut_short = False  # Whether the usual limit would have let it try more.

    def find(self) -> list[Fix]:
        """Return fixes of one step. Two or three are combined unless easing one rule is enough."""
        found: dict[frozenset[str], Fix] = {}
        paths: list[list[FixStep]] = [[]]
        for _ in range(_MOST_STEPS):
            wants_amounts, is_eased, longer = not found, False, []
            for path in paths:
                proposals = self._proposals(path)
                for candidates in proposals.rules + (proposals.amounts if wants_amounts else []):
                    is_rule = candidates in proposals.rules
                    if fix := next(self._try_in_turn(path, candidates), None):
                        found.setdefault(frozenset(fix.steps), fix)
                        is_eased |= is_rule
                    elif is_rule:
                        longer.append([*path, candidates[-1]])
            paths = [] if is_eased else longer
        return sorted(found.values(), key=lambda fix: bool(fix.displaces))[:_MOST_FIXES]

    def _proposals(self, path: list[FixStep]) -> Proposals:
        """Propose what could follow these steps. Further obstacles show only once they are made."""
        if not path:
            return propose(self._world, self._target)
        if self._spend():
            with suppress(InputError):
                return on_a_copy(lambda: propose(self._changed(path), self._target))
        return Proposals([], [])

    def _try_in_turn(self, path: list[FixStep], candidates: FixCandidates) -> Iterator[Fix]:
        """Yield a fix for each candidate that, after the steps of `path`, places the subject."""
        before = self._before
        for steps in ([*path, last_step] for last_step in candidates):
            after = on_a_copy(partial(self._try, steps)) if self._spend() else None
            if after and after.is_placed:
                self._has_fix = True
                price = Cost(
                    nodes=max(0, after.cost.nodes - before.cost.nodes),
                    hourly=round(after.cost.hourly - before.cost.hourly, 9),
                    unpriced=max(0, after.cost.unpriced - before.cost.unpriced),
                )
                more_waiting = after.others_waiting - before.others_waiting
                displaces = max(0, more_waiting, after.preempted - before.preempted)
                texts = [step.instruction for step in steps]
                yield Fix(steps=texts, objects=_objects(steps), price=price, displaces=displaces)

    def _spend(self) -> bool:
        """Use up one trial, and say whether there was one left."""
        limit = self._limits.with_a_fix if self._has_fix else self._limits.without_a_fix
        if self.trials >= min(limit, self._usual):
            self.is_cut_short = self.trials < self._usual
            return False
        self.trials += 1
        return True

    def _try(self, steps: list[FixStep]) -> _Outcome | None:
        try:
            return _outcome(self._changed(steps), self._target)
        except InputError:  # The step may change something that only the plan has made.
            return None

    def _changed(self, steps: list[FixStep]) -> World:
        """Return the settled world after these steps. It may alter ours, so call it on a copy."""
        request, world = self._request, self._world
        if self.basis == "input":
            return settled_world(replace(request, sources=[*request.sources, *_objects(steps)]))
        for name, run in groupby(steps, lambda step: step.member):
            documents = read_inputs([item for step in run for item in step.manifests]).documents
            add_documents(world.clusters[name].cluster, documents, request.namespace)
        world.settle()
        return world


def _objects(steps: Sequence[FixStep]) -> list[Json]:
    """Return the steps' manifests, each annotated with its member cluster if it has one."""
    objects = []
    for step in steps:
        if step.member:
            from moorage.api.karmada.clusters import MEMBER  # Most plans have no fleet.

            mark = {"annotations": {MEMBER: step.member}}
            for manifest in step.manifests:
                objects.append(manifest | {"metadata": merge_patch(manifest["metadata"], mark)})
        else:
            objects += step.manifests
    return objects


def _outcome(world: World, target: Target) -> _Outcome:
    placed = waiting = others = preempted = 0
    for name, simulation in world.clusters.items():
        pod_index = index_pods(simulation.cluster)
        is_home = bool(name) if target.binding else name == target.cluster
        for pod_set in pod_index.pod_sets:
            if is_home and target.has(pod_set):
                placed, waiting = placed + len(pod_set.running), waiting + len(pod_set.pending)
            else:
                others += len(pod_set.pending)
        for workload, refusals in pod_index.refused.items():
            refused = sum(refusal.pods for refusal in refusals)
            if is_home and workload == target.workload:
                waiting += refused
            else:
                others += refused
        own = target.reservation(simulation.cluster) if is_home else None
        placed += own is not None and own.phase in (AVAILABLE, SUCCEEDED)
        others += sum(held.phase == PENDING and held is not own for held in pod_index.reservations)
        preempted += sum(removal.cause == "preempted" for removal in simulation.cluster.removed)
    if target.binding:
        placed = target.binding_in(world).is_scheduled
    nodes = {name: node_names(simulation.cluster) for name, simulation in world.clusters.items()}
    return _Outcome(bool(placed) and not waiting, others, preempted, cost_of(world, nodes))
