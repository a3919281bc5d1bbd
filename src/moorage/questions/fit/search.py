"""Find a number of further replicas that a plan places, while it does not place one more."""

from collections.abc import Callable
from functools import cache, partial

from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.errors import InputError
from moorage.api.meta.objects import Note
from moorage.engine.inspect import ENDLESS
from moorage.questions.answers import ClusterShare, FitLimit, FitResult
from moorage.questions.fit.baseline import Baseline, TrialResult
from moorage.questions.fit.scaling import scale_up
from moorage.questions.plan.plan import answer_for
from moorage.questions.request import PlanRequest, Progress, no_progress
from moorage.questions.targets import Target, find_target
from moorage.questions.trial import on_a_copy
from moorage.questions.world import World, settled_world

# At most this many pods are planned one by one. Room that is sure to be there comes on top.
MOST_PLANNED = 30_000
_MOST_ESTIMATED = 2**30
# Where there is no limit, this many replicas are planned to show what new nodes cost.
_SAMPLE = 100
# The search follows this many hints from failed trials, and then bisects.
_HINTS = 4


def fit(
    request: PlanRequest, subject: str, progress: Progress = no_progress
) -> tuple[FitResult, list[Note]]:
    world = settled_world(request, progress)
    target, notes = find_target(world, subject, request.namespace), answer_for(world).notes
    progress("Counting")
    baseline = Baseline(world, target, keeps_nodes=request.keep_nodes)
    if target.binding:
        return _in_fleet(world, target, baseline), notes
    return on_a_copy(partial(_in_cluster, world, target, baseline)), notes


def _in_cluster(world: World, target: Target, baseline: Baseline) -> FitResult:
    """Count in one cluster. This fills the cluster's nodes, so call it on a copy."""
    simulation = world.clusters[target.cluster]
    cluster, inspector = simulation.cluster, simulation.engine.inspect
    waiting = {pod.uid for pod in target.pending_pods(cluster)}
    scale_up(world, target, 1)
    simulation.stand_ins.run()
    if reservation := target.reservation(cluster):
        model, certain = Pod("", shape=reservation.shape), 0
    else:
        model = _first_new_pod(
            target, [pod for pod in target.pending_pods(cluster) if pod.uid not in waiting]
        )
        # Pools that may give up a node, or price it anew, would undo the filling.
        pools = inspector.pools
        is_steady = pools is None or (baseline.keeps_nodes and not pools.cohorts())
        is_free = is_steady and not (waiting or model.shape.needs.spec.scheduling_gates)
        # Room that is sure to be there is taken at once, so that only the rest must be planned.
        certain, objects = inspector.fill(model) if is_free else (0, ())
        simulation.engine.observe(objects)

    def attempt(count: int) -> TrialResult:
        if count > 1:
            scale_up(world, target, count - 1)
        simulation.settle()
        return baseline.compare({})

    guess, is_endless = (0, False) if waiting else on_a_copy(partial(_guess, world, target, model))
    room = _search(target, attempt, guess, MOST_PLANNED, lambda _: is_endless)
    (share,) = room.shares or [ClusterShare(cluster=target.cluster)]
    return replace(
        room,
        replicas=None if room.replicas is None else room.replicas + certain,
        shares=[replace(share, on_present_nodes=share.on_present_nodes + certain)],
    )


def _first_new_pod(target: Target, pods: list[Pod]) -> Pod:
    if not pods:
        raise InputError(
            f"{target} would get no further pod to schedule: it has ended, is paused or "
            "suspended, or names its node"
        )
    return pods[0]


def _guess(world: World, target: Target, model: Pod) -> tuple[int, bool]:
    """Return how many more the engine expects to fit, and whether there is no limit."""
    simulation = world.clusters[target.cluster]
    if model.shape.claims:  # The engine has yet to hear of them.
        simulation.settle()
    inspector = simulation.engine.inspect
    spare = partial(inspector.spare_replicas, model)
    if inspector.pools and spare(ENDLESS) - spare(0) >= ENDLESS:
        return spare(0, launch=False) + _SAMPLE - 1, True
    return spare(MOST_PLANNED), False


def _in_fleet(world: World, target: Target, baseline: Baseline) -> FitResult:
    from moorage.questions.members import (  # Most plans have no fleet.
        cluster_rooms,
        member_rooms,
        refusals_beyond_room,
    )

    binding = target.binding_in(world)
    rooms = {
        member.name: member.replicas for member in member_rooms(world, binding) if member.is_allowed
    }
    estimates = {name: room or 0 for name, room in rooms.items() if name not in world.clusters}
    endless = {name for name, room in rooms.items() if room is None}
    limited = [room for room in rooms.values() if room is not None]
    guess = min(limited, default=0) if binding.is_duplicated else sum(limited)

    def attempt(count: int) -> TrialResult:
        scale_up(world, target, count)
        world.settle()
        return baseline.compare(estimates)

    def is_unlimited(trial: TrialResult) -> bool:
        """Say whether growth can go on. A policy that ignores room still fills limited clusters."""
        used = {share.cluster for share in trial.shares if share.replicas}
        checks_room = binding.placement is not None and binding.placement.checks_room
        return bool(used & endless) and (checks_room or used <= endless)

    def final_limit(count: int) -> FitLimit:
        """Grow by the count that fits, and find what then limits each member."""
        if count:
            attempt(count)
        grown = target.binding_in(world)
        members = member_rooms(world, grown)
        full = [member for member in members if member.replicas == 0]
        return FitLimit(
            clusters=cluster_rooms(world, grown, members),
            refusals=refusals_beyond_room(world, target, full),
        )

    most = _MOST_ESTIMATED if len(estimates) == len(rooms) else MOST_PLANNED
    room = _search(target, attempt, guess + (_SAMPLE - 1) * bool(endless), most, is_unlimited)
    if room.stop is None:
        return room
    last = final_limit(room.replicas or 0)
    refusals = room.stop.refusals or last.refusals
    return replace(room, stop=replace(last, message=room.stop.message, refusals=refusals))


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
