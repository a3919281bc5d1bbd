"""Why a node won: the ledger is wound back to the moment of choice, and the nodes scored again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.events import Event
from moorage.api.karpenter.labels import INSTANCE_TYPE, PACKED_FOR, POOL
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Object
from moorage.api.wording import counted, located, some
from moorage.ledger.arrays import Rows
from moorage.placement.select import SHORTLIST, NodeSelection
from moorage.questions.answers import Landing, Score
from moorage.simulation import Cluster, Simulation


def last_landing(simulation: Simulation, running: Sequence[Pod], member: str) -> Landing:
    cluster, view = simulation.cluster, simulation.engine.view
    moments = _moments(cluster.events)
    pod = max(running, key=lambda each: (each.uid in cluster.bound, moments.get(each.uid, 0)))
    landing = partial(Landing, subject=located(pod, member), node=pod.node)
    if pod.uid not in cluster.bound:
        adopted = pod.allocation and pod.allocation.adopted and pod.allocation.name
        since = f" Reservation/{adopted} has adopted it." if adopted else ""
        return landing(cause="input", story=f"It came with its node, so nothing was chosen.{since}")
    if pod.allocation and not pod.allocation.adopted:
        story = f"It is an owner of Reservation/{pod.allocation.name}, which had room for it there."
        return landing(cause="reservation", story=story)
    if victims := [str(r.stored.record) for r in cluster.removed if r.by and r.by.uid == pod.uid]:
        return landing(
            cause="preemption", story=f"No node had room, so it preempted {some(victims)}."
        )
    if pod.shape.is_daemon_or_static:
        return landing(cause="input", story="It was made for that node.")
    if story := _launch_story(cluster, pod.node):
        return landing(cause="launch", story=story)
    with view.as_seen_by(pod), _as_it_was(simulation, moments, pod.uid) as present:
        return _scored(landing(cause="scores", story=""), view.selection_for(pod), present)


def reservation_landing(simulation: Simulation, reservation: Reservation, member: str) -> Landing:
    cluster, view = simulation.cluster, simulation.engine.view
    landing = partial(Landing, subject=located(reservation, member), node=reservation.node)
    members = view.reservations.cache.holds[reservation.uid].members.values()
    first = next(each for each in cluster.events if _is(each, reservation.uid))
    if isinstance(first, Reservation) and first.node == reservation.node:
        return landing(cause="input", story="It came with its node, so nothing was chosen.")
    if adopted := [str(m.pod) for m in members if m.allocation and m.allocation.adopted]:
        story = f"Its owners were running there, and it adopted {some(adopted)}."
        return landing(cause="adoption", story=story)
    if story := _launch_story(cluster, reservation.node):
        return landing(cause="launch", story=story)
    with _as_it_was(simulation, _moments(cluster.events), reservation.uid) as present:
        selection = view.reservations.scheduler.selection_for(reservation)
        return _scored(landing(cause="scores", story=""), selection, present)


def _is(event: Event, uid: str) -> bool:
    return isinstance(event, Object) and event.uid == uid


def _moments(events: Sequence[Event]) -> dict[str, int]:
    """By uid, when each node came, and when each pod and reservation got its node."""
    moments: dict[str, int] = {}
    nominations: dict[str, int] = {}
    for moment, event in enumerate(events):
        if type(event) is Node or (isinstance(event, Pod | Reservation) and event.node):
            moments.setdefault(event.uid, moment)
        elif isinstance(event, Pod) and event.nominated_node:
            nominations.setdefault(event.uid, moment)
    return nominations | moments


@contextmanager
def _as_it_was(simulation: Simulation, moments: dict[str, int], uid: str) -> Iterator[Rows]:
    """Without what was placed from then on. Gives the nodes that there were."""
    ledger, then = simulation.engine.view.ledger, moments[uid]
    with ledger.trial():
        for later in [each for key, each in ledger.pods.items() if moments.get(key, then) >= then]:
            ledger.remove(later)
        holds = [hold for on_node in ledger.holds_on.values() for hold in on_node.values()]
        for hold in holds:
            if moments.get(hold.reservation.uid, then) >= then:
                ledger.remove_hold(hold)
        rows = ledger.nodes.rows
        yield rows[[moments.get(ledger.nodes[row].uid, then) < then for row in rows.tolist()]]


def _launch_story(cluster: Cluster, name: str) -> str:
    """If this plan bought the node."""
    claim = cluster.get(NodeClaim, ("", name))
    if claim is None or cluster.stored(claim).source or PACKED_FOR not in claim.annotations:
        return ""
    return (
        f"Work found no room on the nodes that there were, so NodePool/{claim.labels[POOL]} "
        f"launched this {claim.labels.get(INSTANCE_TYPE, 'node')}, packed by price."
    )


def _scored(landing: Landing, selection: NodeSelection, present: Rows) -> Landing:
    nodes, allowed = selection.ledger.nodes, selection.fit.allowed.rows
    own = nodes.row_of[landing.node]
    others = selection.fit.feasible(allowed[np.isin(allowed, present) & (allowed != own)])
    if not len(others):
        reasons = selection.fit.diagnose(present[present != own]).reasons.most_common()
        why = some([f"{count:,} {reason}" for reason, count in reasons], most=5)
        story = f"No other node would take it: {why}." if why else "It was the only node."
        return replace(landing, candidates=1, story=story)
    rows = np.concatenate(([own], others))
    points = [(score, score.weight * score.points(rows)) for score in selection.scores]
    totals = np.sum([each for _, each in points], axis=0)
    rival = 1 + int(totals[1:].argmax())
    runner_up, ties = nodes[rows[rival]].name, int((totals[1:] == totals[0]).sum())
    story = (
        f"Of the {counted(len(rows), 'node')} that would take it, {landing.node} scored highest."
    )
    if totals[rival] > totals[0]:
        is_sampled = len(allowed) > SHORTLIST
        story = f"{counted(len(rows), 'node')} would take it. " + (
            f"As in kube-scheduler, only some were scored, and {runner_up} was not among them."
            if is_sampled
            else f"{runner_up} scores higher, but its room came free later."
        )
    elif ties:
        story = f"{story[:-1]}, level with {counted(ties, 'other')}."
    scores = [
        Score(name=score.name, weight=score.weight, points=float(of[0]), runner_up=float(of[rival]))
        for score, of in points
    ]
    return replace(landing, story=story, candidates=len(rows), runner_up=runner_up, scores=scores)
