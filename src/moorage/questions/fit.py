"""Count how many more replicas fit: find a number that a plan places, while one more fails."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.core.workloads import DaemonSet, Job
from moorage.api.errors import InputError
from moorage.api.koordinator.reservation import PENDING, Reservation
from moorage.api.meta.objects import Json
from moorage.api.wording import some
from moorage.engine.inspect import ENDLESS
from moorage.questions import answers
from moorage.questions.answers import ClusterShare, FitLimit, FitResult, Refusal
from moorage.questions.plan.plan import answer_for
from moorage.questions.plan.usage import workload_name
from moorage.questions.request import PlanRequest, Progress, no_progress
from moorage.questions.targets import Target, find_target
from moorage.questions.trial import on_a_copy
from moorage.questions.world import World, cost_of, node_names, settled_world
from moorage.simulation import Cluster, Simulation, StoredObject
from moorage.simulation.controllers.pod_lifecycle import copy_pod

# At most this many pods are planned one by one. Room that is sure to be there comes on top.
MOST_PLANNED = 30_000
_MOST_ESTIMATED = 2**30
# Where there is no limit, this many replicas are planned to show what new nodes cost.
_SAMPLE = 100
# The search follows this many hints from failed trials, and then bisects.
_HINTS = 4


class TrialResult(NamedTuple):
    shares: list[ClusterShare]
    stop: FitLimit | None  # It is None if all the replicas fit.


class _Before(NamedTuple):
    uids: set[str]  # These are of the subject's running pods, and of all reservations.
    nodes: set[str]
    removals: int


class Baseline:
    """Remembers the settled world, to compare later states of it with."""

    def __init__(self, world: World, target: Target, *, keeps_nodes: bool) -> None:
        self._world, self._target, self.keeps_nodes = world, target, keeps_nodes
        # With consolidation, an eviction need not be for the subject's sake.
        self._harmful_causes = ("preempted", "evicted") if keeps_nodes else ("preempted",)
        names = [name for name in world.clusters if name] if target.binding else [target.cluster]
        self._before = {name: self._snapshot(world.clusters[name]) for name in names}
        self._assigned = target.binding_in(world).clusters if target.binding else {}

    def compare(self, estimates: Mapping[str, int]) -> TrialResult:
        """Find where the new replicas went, and what kept any out.

        `estimates` has the room of each member that is known only by its summary.
        """
        shares, refusals, messages = [], [], []
        for name, before in self._before.items():
            share, refused = self._share(name, before)
            shares.append(share)
            refusals += refused
            if victims := self._victims(name, before):
                messages.append(f"It would have to push out pods of {some(victims)}.")
        if self._target.binding:
            from moorage.questions.plan.fleet import why_unscheduled  # Most plans have no fleet.

            binding = self._target.binding_in(self._world)
            if not binding.is_scheduled:
                messages.append(why_unscheduled(binding))
            for name, room in estimates.items():
                gain = max(0, binding.clusters.get(name, 0) - self._assigned.get(name, 0))
                shares.append(ClusterShare(cluster=name, on_present_nodes=gain, is_estimated=True))
                if gain > room:
                    messages.append(f"Its policy would give Cluster/{name} more than its room.")
        stop = FitLimit(message=" ".join(messages), refusals=refusals)
        return TrialResult(shares, stop if messages or refusals else None)

    def _snapshot(self, simulation: Simulation) -> _Before:
        cluster = simulation.cluster
        work = (*self._target.running_pods(cluster), *cluster.objects(Reservation))
        return _Before({item.uid for item in work}, node_names(cluster), len(cluster.removed))

    def _share(self, name: str, before: _Before) -> tuple[ClusterShare, list[Refusal]]:
        simulation, target = self._world.clusters[name], self._target
        cluster, inspector = simulation.cluster, simulation.engine.inspect
        new_nodes = node_names(cluster) - before.nodes
        if original := target.reservation(cluster):
            copies = [copy for copy in cluster.objects(Reservation) if copy.uid not in before.uids]
            nodes = [copy.status.node_name for copy in copies]
            placements = [(node, False) for node in nodes if node]
            waiting = [copy for copy in (original, *copies) if copy.phase == PENDING]
            refusals = [answers.refuse_reservation(inspector, copy, name) for copy in waiting[:1]]
        else:
            pods = [pod for pod in target.running_pods(cluster) if pod.uid not in before.uids]
            placements = [(pod.node, pod.allocation is not None) for pod in pods]
            refusals = target.refusals(simulation, name)
        counts = Counter("held" if is_held else node in new_nodes for node, is_held in placements)
        share = ClusterShare(
            cluster=name,
            on_present_nodes=counts[False],
            in_reservations=counts["held"],
            on_new_nodes=counts[True],
            price=cost_of(self._world, {name: new_nodes}),
        )
        return share, refusals

    def _victims(self, name: str, before: _Before) -> list[str]:
        """Return the workloads whose pods were pushed out since the baseline."""
        removals = self._world.clusters[name].cluster.removed[before.removals :]
        victims = {
            str(workload_name(removal.stored.record, removal.workload))
            for removal in removals
            if removal.cause in self._harmful_causes and isinstance(removal.stored.record, Pod)
        }
        return sorted(victims)


def fit(request: PlanRequest, subject: str, progress: Progress = no_progress) -> FitResult:
    world = settled_world(request, progress)
    target, plan = find_target(world, subject, request.namespace), answer_for(world)
    progress("Counting")
    # The question is about room, so no autoscaler may take the added replicas away again.
    for simulation in world.clusters.values():
        simulation.stand_ins.autoscales = False
    baseline = Baseline(world, target, keeps_nodes=request.keep_nodes)
    room = (_in_fleet if target.binding else _in_cluster)(world, target, baseline)
    return answers.qualified(room, plan, good=room.replicas != 0)


def _in_cluster(world: World, target: Target, baseline: Baseline) -> FitResult:
    """Count in one cluster. This fills the cluster's nodes, so the world serves nothing after."""
    simulation = world.clusters[target.cluster]
    cluster, inspector = simulation.cluster, simulation.engine.inspect
    waiting = {pod.uid for pod in target.pending_pods(cluster)}
    group = 1  # One replica of an operator's object may be several pods.
    _scale_up(world, target, 1)
    simulation.stand_ins.run()
    if refused := target.refused_pods(cluster):
        stop = FitLimit(refusals=answers.refuse_by_quota(inspector, refused, target.cluster))
        shares = [ClusterShare(cluster=target.cluster)]
        return FitResult(subject=str(target), replicas=0, shares=shares, stop=stop)
    if reservation := target.reservation(cluster):
        model, certain = Pod("", shape=reservation.shape), 0
    else:
        new_pods = [pod for pod in target.pending_pods(cluster) if pod.uid not in waiting]
        if not new_pods:
            why = "it has ended, is paused or suspended, or names its node"
            raise InputError(f"{target} would get no further pod to schedule: {why}")
        model, group = new_pods[0], len(new_pods) if target.operated(world) else 1
        # Pools that may give up a node, or price it anew, would undo the filling.
        pools = inspector.pools
        is_steady = pools is None or (baseline.keeps_nodes and not pools.cohorts())
        is_free = is_steady and not (waiting or model.shape.needs.spec.scheduling_gates)
        is_free &= not _is_under_quota(cluster, model)
        is_free &= group == 1
        # Room that is sure to be there is taken at once, so that only the rest must be planned.
        certain, objects = inspector.fill(model) if is_free else (0, ())
        simulation.engine.observe(objects)

    def attempt(count: int) -> TrialResult:
        if count > 1:
            _scale_up(world, target, count - 1)
        simulation.settle()
        trial = baseline.compare({})
        return trial._replace(shares=[_in_groups(share, group) for share in trial.shares])

    guess, is_endless = (0, False) if waiting else on_a_copy(partial(_guess, world, target, model))
    room = _search(target, attempt, guess // group, MOST_PLANNED // group, lambda _: is_endless)
    (share,) = room.shares or [ClusterShare(cluster=target.cluster)]
    share = replace(share, on_present_nodes=share.on_present_nodes + certain)
    replicas = None if room.replicas is None else room.replicas + certain
    return replace(room, replicas=replicas, shares=[share])


def _in_groups(share: ClusterShare, size: int) -> ClusterShare:
    """Turn a count of pods into one of groups. A group that needs a new node counts as on one."""
    present, held = share.on_present_nodes // size, share.in_reservations // size
    new = share.replicas // size - present - held if share.on_new_nodes else 0
    present = share.replicas // size - held - new
    return replace(share, on_present_nodes=present, in_reservations=held, on_new_nodes=new)


def _guess(world: World, target: Target, model: Pod) -> tuple[int, bool]:
    """Return how many more the engine expects to fit, and whether there is no limit."""
    simulation = world.clusters[target.cluster]
    if model.shape.claims:  # The engine has yet to hear of them.
        simulation.settle()
    inspector = simulation.engine.inspect
    spare = partial(inspector.spare_replicas, model)
    may_be_endless = inspector.pools and not _is_under_quota(simulation.cluster, model)
    if may_be_endless and spare(ENDLESS) - spare(0) >= ENDLESS:
        return spare(0, launch=False) + _SAMPLE - 1, True
    return spare(MOST_PLANNED), False


def _is_under_quota(cluster: Cluster, model: Pod) -> bool:
    return cluster.quotas is not None and cluster.quotas.limits(model)


def _in_fleet(world: World, target: Target, baseline: Baseline) -> FitResult:
    # Most plans have no fleet.
    from moorage.questions.members import cluster_rooms, member_rooms, refusals_beyond_room

    binding = target.binding_in(world)
    allowed = [member for member in member_rooms(world, binding) if member.is_allowed]
    rooms = {member.name: member.replicas for member in allowed}
    estimates = {name: room or 0 for name, room in rooms.items() if name not in world.clusters}
    assert world.fleet
    under_quota = {
        name
        for name, member in world.fleet.planned.items()
        if _is_under_quota(member.cluster, member.model_of(binding))
    }
    endless = {name for name, room in rooms.items() if room is None} - under_quota
    limited = [room for room in rooms.values() if room is not None]
    guess = min(limited, default=0) if binding.is_duplicated else sum(limited)

    def attempt(count: int) -> TrialResult:
        _scale_up(world, target, count)
        world.settle()
        return baseline.compare(estimates)

    def is_unlimited(trial: TrialResult) -> bool:
        """Say whether growth can go on. A policy that ignores room still fills limited clusters."""
        used = {share.cluster for share in trial.shares if share.replicas}
        checks_room = binding.placement is not None and binding.placement.checks_room
        return bool(used & endless) and (checks_room or used <= endless)

    most = _MOST_ESTIMATED if len(estimates) == len(rooms) else MOST_PLANNED
    room = _search(target, attempt, guess + (_SAMPLE - 1) * bool(endless), most, is_unlimited)
    if room.stop is None:
        return room
    # Grow by the count that fits, and find what then limits each member.
    if room.replicas:
        attempt(room.replicas)
    grown = target.binding_in(world)
    members = member_rooms(world, grown)
    clusters = cluster_rooms(world, grown, members)
    full = [member for member in members if member.replicas == 0]
    refusals = room.stop.refusals or refusals_beyond_room(world, target, full)
    return replace(room, stop=replace(room.stop, clusters=clusters, refusals=refusals))


def _search(
    target: Target,
    attempt: Callable[[int], TrialResult],
    guess: int,
    most: int,
    is_unlimited: Callable[[TrialResult], bool],
) -> FitResult:
    """Search from `guess` for a count that fits while one more does not.

    Nodes are packed anew for each count, so each is tried on its own copy of the same world.
    """
    tried = cache(lambda count: on_a_copy(partial(attempt, count)))
    subject, low, high = str(target), 0, min(guess + 1, most)
    step = 1 + high // 16
    while (trial := tried(high)).stop is None:
        if is_unlimited(trial):
            return FitResult(subject=subject, replicas=None, unlimited=True, shares=trial.shares)
        if high == most:
            return FitResult(subject=subject, replicas=most, at_least=True, shares=trial.shares)
        low, high, step = high, min(high + step, most), 4 * step
    hints = _HINTS
    while high - low > 1:
        # What a failed trial did place is most often the answer.
        placed = sum(share.replicas for share in tried(high).shares)
        hint = max(low + 1, placed if 0 < placed < high else high - 1)
        count, hints = hint if hints else (low + high) // 2, max(0, hints - 1)
        low, high = (low, count) if tried(count).stop else (count, high)
    shares = tried(low).shares if low else []
    return FitResult(subject=subject, replicas=low, shares=shares, stop=tried(high).stop)


def _scale_up(world: World, target: Target, count: int) -> None:
    """Ask for `count` more replicas of the target, as a user would."""
    cluster = world.clusters[target.cluster].cluster
    if not target.binding and (operated := target.operated(world)):
        operators = world.clusters[target.cluster].stand_ins.operators
        assert operators
        operators.scale_up(operated, count)
    elif target.template_owner and (owner := cluster.find(target.template_owner)):
        cluster.patch(owner, {"spec": _scaled(owner, count)})
    elif target.binding:
        binding = target.binding_in(world)
        if not binding.has_replicas:
            raise InputError(f"{target} has no replicas, so there are none to count")
        cluster.patch(cluster.stored(binding), {"spec": {"replicas": binding.replicas + count}})
    elif reservation := target.reservation(cluster):
        document = cluster.document(reservation)
        copied = {key: document["metadata"].get(key) or {} for key in ("labels", "annotations")}
        metadata = {"generateName": f"{reservation.name}-", **copied}
        for _ in range(count):
            cluster.create(document | {"metadata": metadata, "status": {}})
    else:
        original = _model(cluster, target)
        document = original.document()
        for _ in range(count):
            copy_pod(cluster, original, document)


def _scaled(owner: StoredObject, count: int) -> Json:
    """Return the patch to a workload's spec that gives it `count` more pods."""
    workload = owner.workload
    assert workload
    if isinstance(owner.record, DaemonSet):
        raise _one_per_node(owner.record)
    if not isinstance(owner.record, Job):
        return {"replicas": workload.spec.replicas + count}
    completions = None if workload.spec.completions is None else workload.spec.completions + count
    return {"parallelism": workload.parallelism + count, "completions": completions}


def _model(cluster: Cluster, target: Target) -> StoredObject:
    """Return the pod to copy: the one that was named, or else the workload's newest."""
    named = cluster.table(Pod).get(target.subject[1:]) if target.subject.kind == "Pod" else None
    pods = target.pods(cluster)
    if not (named or pods):
        raise InputError(f"{target} is gone once the plan has settled; ask `explain` why")
    model = named or cluster.stored(max(pods, key=lambda pod: pod.created))
    if model.pod.shape.is_daemon_or_static:
        raise _one_per_node(target)
    return model


def _one_per_node(subject: object) -> InputError:
    return InputError(f"{subject} has one pod for each node, and no replicas to count")
