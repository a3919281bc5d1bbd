"""Put an explanation together, for each kind of subject."""

from collections import Counter

from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import PENDING, SUCCEEDED, Reservation
from moorage.api.meta.objects import Note
from moorage.api.wording import located
from moorage.questions.answers import Explanation
from moorage.questions.explain.fixes.search import FixSearch
from moorage.questions.explain.placement import explain_last_pod, explain_reservation
from moorage.questions.plan.plan import answer_for
from moorage.questions.plan.pods import subject_of
from moorage.questions.refusals import refuse_pods, refuse_reservation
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
