"""Explain why something is on its node or is pending, and what would place it."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.karpenter.labels import INSTANCE_TYPE, PACKED_FOR, POOL
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.koordinator.reservation import PENDING, SUCCEEDED, Reservation
from moorage.api.meta.objects import Event, Note, Object
from moorage.api.wording import counted, located, some
from moorage.engine.inspect import NodeRanking
from moorage.questions.answers import (
    Explanation,
    NodeScore,
    PlacementReason,
    refuse_pods,
    refuse_reservation,
)
from moorage.questions.explain.fixes.search import FixSearch
from moorage.questions.plan.plan import answer_for
from moorage.questions.plan.usage import subject_of
from moorage.questions.request import PlanRequest, Progress, no_progress
from moorage.questions.targets import Target, find_target
from moorage.questions.world import World, settled_world
from moorage.simulation import Cluster, Simulation


def explain(
    request: PlanRequest, subject: str, progress: Progress = no_progress
) -> tuple[Explanation, list[Note]]:
    progress("Reading")
    request = request.pinned()
    world = settled_world(request, progress)
    target, notes = find_target(world, subject, request.namespace), answer_for(world).notes
    simulation = world.clusters[target.cluster]
    if target.binding:
        explanation = _of_binding(world, target)
    elif reservation := target.reservation(simulation.cluster):
        explanation = _of_reservation(simulation, target, reservation)
    else:
        explanation = _of_pods(simulation, target)
    if explanation.pending or (target.binding and not explanation.is_placed):
        progress("Trying changes")
        search = FixSearch(request, world, target)
        explanation = replace(explanation, fixes=search.find(), fixes_tried_on=search.basis)
    return explanation, notes


def _of_pods(simulation: Simulation, target: Target) -> Explanation:
    cluster, pod_sets = simulation.cluster, target.pod_sets(simulation.cluster)
    pods = [pod for pod_set in pod_sets for pod in pod_set.running + pod_set.pending]
    message = ""
    if target.subject.kind == Pod.kind.name:
        pods = [pod for pod in pods if subject_of(pod) == target.subject]
        message = "" if pods else _why_absent(cluster, target)
    running, pending = [pod for pod in pods if pod.node], [pod for pod in pods if not pod.node]
    return Explanation(
        subject=str(target),
        unit="pod",
        placed=len(running),
        pending=len(pending),
        is_placed=not (pending or message),
        message=message or ("" if pods else "It has no pods."),
        nodes=dict(Counter(sorted(pod.node for pod in running)).most_common()),
        refusals=refuse_pods(simulation.engine.inspect, pending, target.cluster),
        landing=explain_last_pod(simulation, running, target.cluster)
        if running and not pending
        else None,
    )


def _why_absent(cluster: Cluster, target: Target) -> str:
    """Say what became of a pod that neither runs nor waits after the plan."""
    if pod := cluster.get(Pod, target.subject[1:]):
        return f"It has {pod.phase}." if pod.finished else "It is being deleted."
    removals = reversed(cluster.removed)
    removal = next(
        removal for removal in removals if subject_of(removal.stored.record) == target.subject
    )
    by = f" by {removal.by}" if removal.by else ""
    successor = f" Ask about {target.workload}." if target.workload != target.subject else ""
    return f"It was {removal.cause}{by}.{successor}"


def _of_reservation(
    simulation: Simulation, target: Target, reservation: Reservation
) -> Explanation:
    waits, node = reservation.phase == PENDING, reservation.status.node_name
    endings = {
        SUCCEEDED: f"It was for one use, and an owner has used it on {node}.",
        "Failed": "It has expired, or lost its node.",
    }
    inspector = simulation.engine.inspect
    return Explanation(
        subject=str(target),
        unit="reservation",
        placed=int(bool(reservation.node)),
        pending=int(waits),
        is_placed=bool(reservation.node) or reservation.phase == SUCCEEDED,
        message=endings.get(reservation.phase, ""),
        nodes={node: 1} if reservation.node else {},
        refusals=[refuse_reservation(inspector, reservation, target.cluster)] if waits else [],
        landing=explain_reservation(simulation, reservation, target.cluster)
        if reservation.node
        else None,
    )


def _of_binding(world: World, target: Target) -> Explanation:
    from moorage.questions.members import (
        cluster_rooms,
        member_rooms,
        refusals_beyond_room,
        strategy_of,
    )
    from moorage.questions.plan.fleet import propagation_of  # Most plans have no fleet.

    assert world.fleet
    binding = target.binding_in(world)
    propagation, members = propagation_of(world.fleet, binding), member_rooms(world, binding)
    refusals, waiting = [], 0
    nodes: Counter[str] = Counter()
    for name, member in world.fleet.planned.items():
        pod_sets = target.pod_sets(member.cluster)
        pending = [pod for pod_set in pod_sets for pod in pod_set.pending]
        nodes.update(located(node, name) for pod_set in pod_sets for node in pod_set.nodes)
        refusals += refuse_pods(member.simulation.engine.inspect, pending, name)
        waiting += len(pending)
    message = propagation.why or strategy_of(binding)
    if propagation.would_add:
        message += (
            f" {propagation.would_add:,} would be delivered now, were its policy incremental."
        )
    return Explanation(
        subject=str(target),
        unit="replica",
        placed=max(0, propagation.assigned - waiting),
        pending=propagation.pending + waiting,
        is_placed=not (propagation.why or propagation.pending or waiting),
        message=message,
        nodes=dict(nodes.most_common()),
        clusters=cluster_rooms(world, binding, members),
        refusals=refusals
        or (refusals_beyond_room(world, target, members) if propagation.pending else []),
    )


def explain_last_pod(
    simulation: Simulation, running: Sequence[Pod], member: str
) -> PlacementReason:
    """Explain the node of whichever of these pods was placed last."""
    cluster, inspector = simulation.cluster, simulation.engine.inspect
    moments = _moments(cluster.events)
    pod = max(running, key=lambda pod: (pod.uid in cluster.bound, moments.get(pod.uid, 0)))
    landing = partial(PlacementReason, subject=located(pod, member), node=pod.node)
    if pod.uid not in cluster.bound:
        adopted = pod.allocation and pod.allocation.adopted and pod.allocation.name
        since = f" Reservation/{adopted} has adopted it." if adopted else ""
        return landing(cause="input", story=f"It came with its node, so nothing was chosen.{since}")
    if pod.allocation and not pod.allocation.adopted:
        story = f"It is an owner of Reservation/{pod.allocation.name}, which had room for it there."
        return landing(cause="reservation", story=story)
    if victims := [
        str(removal.stored.record)
        for removal in cluster.removed
        if removal.by and removal.by.uid == pod.uid
    ]:
        return landing(
            cause="preemption", story=f"No node had room, so it preempted {some(victims)}."
        )
    if pod.shape.is_daemon_or_static:
        return landing(cause="input", story="It was made for that node.")
    if story := _launch_reason(cluster, pod.node):
        return landing(cause="launch", story=story)
    ranking = inspector.rank_nodes(pod, _earlier(moments, pod.uid))
    return _scored(landing(cause="scores", story=""), ranking)


def explain_reservation(
    simulation: Simulation, reservation: Reservation, member: str
) -> PlacementReason:
    cluster, inspector = simulation.cluster, simulation.engine.inspect
    landing = partial(PlacementReason, subject=located(reservation, member), node=reservation.node)
    first = next(event for event in cluster.events if _is(event, reservation.uid))
    if isinstance(first, Reservation) and first.node == reservation.node:
        return landing(cause="input", story="It came with its node, so nothing was chosen.")
    if adopted := list(map(str, inspector.adopted_by(reservation))):
        story = f"Its owners were running there, and it adopted {some(adopted)}."
        return landing(cause="adoption", story=story)
    if story := _launch_reason(cluster, reservation.node):
        return landing(cause="launch", story=story)
    ranking = inspector.rank_nodes(reservation, _earlier(_moments(cluster.events), reservation.uid))
    return _scored(landing(cause="scores", story=""), ranking)


def _is(event: Event, uid: str) -> bool:
    return isinstance(event, Object) and event.uid == uid


def _moments(events: Sequence[Event]) -> dict[str, int]:
    """Return, by uid, the position in the log at which each object took its place.

    A node does so when it appears, and a pod or a reservation when it gets its node. A pod that is
    never bound does so when it is nominated.
    """
    moments: dict[str, int] = {}
    nominations: dict[str, int] = {}
    for moment, event in enumerate(events):
        if type(event) is Node or (isinstance(event, Pod | Reservation) and event.node):
            moments.setdefault(event.uid, moment)
        elif isinstance(event, Pod) and event.nominated_node:
            nominations.setdefault(event.uid, moment)
    return nominations | moments


def _earlier(moments: dict[str, int], uid: str) -> set[str]:
    """Return the uids of the objects that were in place before this one."""
    return {other for other, moment in moments.items() if moment < moments[uid]}


def _launch_reason(cluster: Cluster, name: str) -> str:
    """Say that a pool launched the node, or return "" if this plan did not launch it."""
    claim = cluster.get(NodeClaim, ("", name))
    if claim is None or cluster.stored(claim).source or PACKED_FOR not in claim.annotations:
        return ""
    return (
        f"Work found no room on the nodes that there were, so NodePool/{claim.labels[POOL]} "
        f"launched this {claim.labels.get(INSTANCE_TYPE, 'node')}, packed by price."
    )


def _scored(landing: PlacementReason, ranking: NodeRanking) -> PlacementReason:
    if not ranking.runner_up:
        why = some([f"{count:,} {reason}" for reason, count in ranking.refusals], most=5)
        story = f"No other node would take it: {why}." if why else "It was the only node."
        return replace(landing, candidates=1, story=story)
    nodes, runner_up = counted(ranking.candidates, "node"), ranking.runner_up
    if not ranking.is_beaten:
        level = f", level with {counted(ranking.ties, 'other')}" if ranking.ties else ""
        story = f"Of the {nodes} that would take it, {landing.node} scored highest{level}."
    elif ranking.is_sampled:
        story = (
            f"{nodes} would take it. As in kube-scheduler, only some were scored, and {runner_up} "
            "was not among them."
        )
    else:
        story = f"{nodes} would take it. {runner_up} scores higher, but its room came free later."
    scores = [
        NodeScore(
            name=score.name, weight=score.weight, points=score.chosen, runner_up=score.runner_up
        )
        for score in ranking.scores
    ]
    return replace(
        landing, story=story, candidates=ranking.candidates, runner_up=runner_up, scores=scores
    )
