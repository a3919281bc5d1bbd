"""Who is where once a simulation has settled, gathered in one pass for all questions."""

from collections import defaultdict

from msgspec import Struct

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Object
from moorage.questions.summary import Subject
from moorage.simulation import Cluster, Reference


class Flock(Struct, frozen=True):
    """Unfinished pods of one shape and one workload."""

    shape: Shape
    workload: Subject
    running: list[Pod]
    nodes: list[str]  # Of each that runs.
    pending: list[Pod]


class RollCall(Struct, frozen=True):
    nodes: list[Node]
    reservations: list[Reservation]
    flocks: list[Flock]


def call_roll(cluster: Cluster) -> RollCall:
    by_shape: defaultdict[Shape, list[Pod]] = defaultdict(list)
    for pod in cluster.objects(Pod):
        if not pod.finished:
            by_shape[pod.shape].append(pod)
    flocks = []
    for shape, alike in by_shape.items():
        controller = cluster.workload_of(alike[0])
        are_one = controller and not controller.is_a(Node)
        for members in [alike] if are_one else ([pod] for pod in alike):
            running = [pod for pod in members if pod.node]
            # Nothing schedules a pod that is being deleted.
            pending = [] if members[0].terminating else [pod for pod in members if not pod.node]
            if running or pending:
                workload = workload_name(members[0], controller)
                flocks.append(Flock(shape, workload, running, [p.node for p in running], pending))
    return RollCall(cluster.objects(Node), cluster.objects(Reservation), flocks)


def workload_name(pod: Pod, controller: Reference | None) -> Subject:
    """A static pod names its node as its controller, but is a workload of its own."""
    if controller is None or controller.is_a(Node):
        return subject_of(pod)
    return Subject(controller.kind, controller.namespace, controller.name)


def subject_of(record: Object) -> Subject:
    return Subject(record.kind.name, record.namespace, record.name)
