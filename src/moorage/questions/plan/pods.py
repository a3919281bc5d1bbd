"""Group a settled cluster's pods by workload, and count those placed, pending and preempted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Set

from msgspec import Struct

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.reservation import PENDING, Reservation
from moorage.api.meta.objects import Object, find_condition
from moorage.questions.plan.result import Preempted, Subject, Waiting, WorkloadUse, add_up
from moorage.simulation import Cluster, Reference


class PodSet(Struct, frozen=True):
    """A pod set holds the unfinished pods that have the same shape and the same workload."""

    shape: Shape
    workload: Subject
    running: list[Pod]
    nodes: list[str]  # This lists the node of each pod in `running`.
    pending: list[Pod]


class PodIndex(Struct, frozen=True):
    """The index lists a cluster's nodes, reservations and pod sets, for all parts of a summary."""

    nodes: list[Node]
    reservations: list[Reservation]
    pod_sets: list[PodSet]


def index_pods(cluster: Cluster) -> PodIndex:
    by_shape: defaultdict[Shape, list[Pod]] = defaultdict(list)
    for pod in cluster.objects(Pod):
        if not pod.finished:
            by_shape[pod.shape].append(pod)
    pod_sets = []
    for shape, alike in by_shape.items():
        controller = cluster.workload_of(alike[0])
        share_workload = controller and not controller.is_a(Node)
        for members in [alike] if share_workload else ([pod] for pod in alike):
            running = [pod for pod in members if pod.node]
            # Nothing schedules a pod that is being deleted.
            pending = [] if members[0].terminating else [pod for pod in members if not pod.node]
            if running or pending:
                workload = workload_name(members[0], controller)
                pod_sets.append(
                    PodSet(shape, workload, running, [pod.node for pod in running], pending)
                )
    return PodIndex(cluster.objects(Node), cluster.objects(Reservation), pod_sets)


def workload_name(pod: Pod, controller: Reference | None) -> Subject:
    """Name the workload that a pod counts under. A bare or static pod is its own workload."""
    if controller is None or controller.is_a(Node):
        return subject_of(pod)
    return Subject(controller.kind, controller.namespace, controller.name)


def subject_of(record: Object) -> Subject:
    return Subject(record.kind.name, record.namespace, record.name)


def tally_workloads(pod_sets: Iterable[PodSet], newly_bound: Set[str]) -> list[WorkloadUse]:
    by_workload: defaultdict[Subject, list[PodSet]] = defaultdict(list)
    for pod_set in pod_sets:
        by_workload[pod_set.workload].append(pod_set)
    return [_tally(subject, own, newly_bound) for subject, own in by_workload.items()]


def _tally(subject: Subject, pod_sets: list[PodSet], newly_bound: Set[str]) -> WorkloadUse:
    nodes: Counter[str] = Counter()
    for pod_set in pod_sets:
        nodes.update(pod_set.nodes)
    return WorkloadUse(
        subject=subject,
        placed=nodes.total(),
        is_changed=any(pod.uid in newly_bound for pod_set in pod_sets for pod in pod_set.running),
        pending=sum(len(pod_set.pending) for pod_set in pod_sets),
        requests=add_up(map(_requests, pod_sets)),
        nodes=nodes,
    )


def _requests(pod_set: PodSet) -> dict[str, int]:
    count = len(pod_set.running) + len(pod_set.pending)
    return {name: amount * count for name, amount in pod_set.shape.needs.requests.items()}


def count_newly_placed(cluster: Cluster) -> int:
    gone = {removal.stored.record.uid for removal in cluster.removed}
    return len(cluster.bound) - len(gone & cluster.bound)


def find_preempted(cluster: Cluster) -> list[Preempted]:
    nodes: defaultdict[tuple[Subject, Subject], list[str]] = defaultdict(list)
    for removal in cluster.removed:
        if removal.cause == "preempted" and removal.by:
            victim = workload_name(removal.stored.pod, removal.workload)
            by = workload_name(removal.by, cluster.workload_of(removal.by))
            nodes[victim, by].append(removal.stored.pod.node)
    return [
        Preempted(subject=victim, by=by, count=len(names), nodes=tuple(sorted(set(names))))
        for (victim, by), names in nodes.items()
    ]


def find_waiting(pod_index: PodIndex) -> list[Waiting]:
    waiting = [
        Waiting(
            subject=subject_of(reservation),
            count=1,
            requests=reservation.allocatable,
            message=why_reservation_waits(reservation),
        )
        for reservation in pod_index.reservations
        if reservation.phase == PENDING
    ]
    # Group by requests, since each pod of a DaemonSet or StatefulSet has a shape of its own.
    alike: Counter[tuple[Subject, tuple[tuple[str, int], ...], str]] = Counter()
    for pod_set in pod_index.pod_sets:
        if pod_set.pending:
            requests = tuple(pod_set.shape.needs.requests.items())
            alike.update(
                (pod_set.workload, requests, why_pod_waits(pod)) for pod in pod_set.pending
            )
    return waiting + [
        Waiting(subject=subject, count=count, requests=dict(requests), message=message)
        for (subject, requests, message), count in alike.items()
    ]


def why_pod_waits(pod: Pod) -> str:
    if gates := pod.shape.needs.spec.scheduling_gates:
        return f"Held by schedulingGates: {', '.join(gate.name for gate in gates)}."
    return pod.condition.message if pod.condition else "Not yet tried."


def why_reservation_waits(reservation: Reservation) -> str:
    scheduled = find_condition(reservation.status.conditions, "Scheduled")
    return scheduled.message if scheduled else "Not yet tried."
