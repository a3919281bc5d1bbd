"""Say why a pod or a reservation is on its node."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.karpenter.labels import INSTANCE_TYPE, PACKED_FOR, POOL
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Event, Object
from moorage.api.wording import counted, located, some
from moorage.engine.inspect import NodeRanking
from moorage.questions.answers import NodeScore, PlacementReason
from moorage.simulation import Cluster, Simulation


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
