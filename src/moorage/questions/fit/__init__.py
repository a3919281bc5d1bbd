"""Count how many more replicas fit, in one cluster or in a fleet."""

from functools import partial

from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.core.workloads import DaemonSet, Job
from moorage.api.errors import InputError
from moorage.api.koordinator.reservation import PENDING as PENDING
from moorage.api.koordinator.reservation import Reservation as Reservation
from moorage.api.meta.objects import Json
from moorage.api.wording import some as some
from moorage.engine.inspect import ENDLESS as ENDLESS
from moorage.questions import answers
from moorage.questions.answers import ClusterShare, FitLimit, FitResult
from moorage.questions.answers import Refusal as Refusal
from moorage.questions.fit.gangs import count_gangs, gang_to_copy
from moorage.questions.fit.search import (
    MOST_PLANNED,
    SAMPLE,
    Baseline,
    TrialResult,
    guess_room,
    in_groups,
    is_under_quota,
    search,
)
from moorage.questions.plan.plan import answer_for
from moorage.questions.plan.usage import workload_name as workload_name
from moorage.questions.request import PlanRequest, Progress, no_progress
from moorage.questions.targets import Target, find_target
from moorage.questions.trial import on_a_copy
from moorage.questions.world import World, settled_world
from moorage.questions.world import cost_of as cost_of
from moorage.questions.world import node_names as node_names
from moorage.simulation import Cluster, StoredObject
from moorage.simulation import Simulation as Simulation
from moorage.simulation.controllers.pod_lifecycle import copy_pod

_MOST_ESTIMATED = 2**30


def fit(request: PlanRequest, subject: str, progress: Progress = no_progress) -> FitResult:
    world = settled_world(request, progress)
    target, plan = find_target(world, subject, request.namespace), answer_for(world)
    progress("Counting")
    # The question is about room, so no autoscaler may take the added replicas away again.
    for simulation in world.clusters.values():
        simulation.stand_ins.autoscales = False
    if gang := gang_to_copy(world, target):
        room = count_gangs(world, target, gang, keeps_nodes=request.keep_nodes)
    else:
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
        is_free &= not is_under_quota(cluster, model)
        is_free &= group == 1 and not model.shape.gang
        # Room that is sure to be there is taken at once, so that only the rest must be planned.
        certain, objects = inspector.fill(model) if is_free else (0, ())
        simulation.engine.observe(objects)

    def attempt(count: int) -> TrialResult:
        if count > 1:
            _scale_up(world, target, count - 1)
        simulation.settle()
        trial = baseline.compare({})
        return trial._replace(shares=[in_groups(share, group) for share in trial.shares])

    guess, is_endless = (
        (0, False) if waiting else on_a_copy(partial(guess_room, world, target, model))
    )
    room = search(target, attempt, guess // group, MOST_PLANNED // group, lambda _: is_endless)
    (share,) = room.shares or [ClusterShare(cluster=target.cluster)]
    share = replace(share, on_present_nodes=share.on_present_nodes + certain)
    replicas = None if room.replicas is None else room.replicas + certain
    return replace(room, replicas=replicas, shares=[share])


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
        if is_under_quota(member.cluster, member.model_of(binding))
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
    room = search(target, attempt, guess + (SAMPLE - 1) * bool(endless), most, is_unlimited)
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
