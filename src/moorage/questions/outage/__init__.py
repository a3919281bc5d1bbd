"""Run the outage of `--lose` and `--drain`, and find what became of the displaced work."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.questions.outage.drain import NodeDrain, find_outage_target
from moorage.questions.plan.result import BlockedPods, Displaced, Outage, Subject
from moorage.questions.plan.usage import index_pods, subject_of, workload_name
from moorage.questions.world import World, cost_of, node_names
from moorage.simulation.json_values import dig


def simulate_outage(world: World, lose: Sequence[str], drain: Sequence[str]) -> Outage:
    """Lose and cordon all the targets at the same moment, then let the world settle again."""
    targets = [(find_outage_target(world, text), True) for text in lose]
    targets += [(find_outage_target(world, text), False) for text in drain]
    drains = {name: NodeDrain(simulation) for name, simulation in world.clusters.items()}
    recorders = {name: ImpactRecorder(drains[name]) for name in drains}
    failover = None
    if world.fleet:
        from moorage.questions.outage.failover import Failover  # Most plans have no fleet.

        failover = Failover(world.local.cluster)
    for target, is_lost in targets:
        if failover and target.member:
            failover.take_out(target.member, is_lost=is_lost)
        for part in target.parts:
            if is_lost:
                drains[part.cluster].lose(part)
            else:
                drains[part.cluster].cordon(part)
    _run(world, list(drains.values()))

    impacts = {name: recorder.impacts() for name, recorder in recorders.items()}
    displaced = list(failover.displaced_replicas(impacts)) if failover else []
    for name, own in impacts.items():
        displaced += (own[key].to_displaced(key, name) for key in own if own[key].displaced)
    return Outage(
        lost=tuple(lose),
        drained=tuple(drain),
        nodes=sum(len(drains[name].nodes) for name in drains),
        displaced=displaced,
        blocked=[pods for name in recorders for pods in recorders[name].blocked_pods(name)],
        bought=cost_of(world, {name: recorders[name].new_nodes() for name in recorders}),
    )


def _run(world: World, drains: list[NodeDrain]) -> None:
    for drain in drains:
        drain.begin()
    world.settle()
    # A budget allows more evictions as the replacements of earlier ones start.
    while sum(drain.evict() for drain in drains):
        world.settle()
    if sum(drain.end_reservations() for drain in drains):
        world.settle()


@dataclass
class Impact:
    """Counts the pods that one workload lost in an outage, and those since placed or pending."""

    displaced: int = 0
    on_present_nodes: int = 0
    on_new_nodes: int = 0
    pending: int = 0

    def add(self, other: "Impact") -> None:
        self.displaced += other.displaced
        self.on_present_nodes += other.on_present_nodes
        self.on_new_nodes += other.on_new_nodes
        self.pending += other.pending

    def to_displaced(self, subject: Subject, cluster: str, has_copies: bool = False) -> Displaced:
        """Cap the counts at what was displaced, as they may include pods that waited before."""
        present = min(self.on_present_nodes, self.displaced)
        new = min(self.on_new_nodes, self.displaced - present)
        pending = min(self.pending, self.displaced - present - new)
        rest = self.displaced - present - new - pending
        return Displaced(
            subject=subject,
            cluster=cluster,
            count=self.displaced,
            on_present_nodes=present,
            on_new_nodes=new,
            pending=pending,
            lost=0 if has_copies else rest,
        )


class ImpactRecorder:
    """Remembers a cluster as it is before an outage, to compare it with the cluster after."""

    def __init__(self, drain: NodeDrain) -> None:
        self._drain, self._cluster = drain, drain.cluster
        cluster = drain.cluster
        self._removed = len(cluster.removed)
        self._bound = set(cluster.bound)
        self._nodes = node_names(cluster)
        self._reserved = {held.name: held.node for held in cluster.objects(Reservation)}

    def new_nodes(self) -> set[str]:
        return node_names(self._cluster) - self._nodes

    def impacts(self) -> defaultdict[Subject, Impact]:
        cluster, affected, new = self._cluster, self._drain.nodes, self.new_nodes()
        arrivals, pod_index = cluster.bound - self._bound, index_pods(cluster)
        impacts: defaultdict[Subject, Impact] = defaultdict(Impact)
        for removal in cluster.removed[self._removed :]:
            pod = removal.stored.record
            if isinstance(pod, Pod) and (pod.node in affected or removal.cause == "preempted"):
                was_at_work = not (pod.finished or pod.terminating or pod.uid in arrivals)
                if was_at_work and not pod.shape.is_daemon_or_static:
                    impacts[workload_name(pod, removal.workload)].displaced += 1
        for pod_set in pod_index.pod_sets:
            nodes = [pod.node for pod in pod_set.running if pod.uid in arrivals]
            on_new = sum(name in new for name in nodes)
            arrived = Impact(0, len(nodes) - on_new, on_new, len(pod_set.pending))
            impacts[pod_set.workload].add(arrived)
        for reservation in pod_index.reservations:
            before, node = self._reserved.get(reservation.name), reservation.node
            if before in affected and node != before:
                on_new = int(node in new)
                impacts[subject_of(reservation)] = Impact(1, bool(node) - on_new, on_new)
        return impacts

    def blocked_pods(self, name: str) -> Iterator[BlockedPods]:
        cluster, inspector = self._cluster, self._drain.simulation.engine.inspect
        held: defaultdict[tuple[Subject, tuple[Subject, ...]], Counter[str]] = defaultdict(Counter)
        statuses = {}
        for pod in (stored.pod for stored in self._drain.to_evict):
            budgets = inspector.budgets_of(pod)
            key = workload_name(pod, cluster.workload_of(pod)), tuple(map(subject_of, budgets))
            held[key][pod.node] += 1
            if key not in statuses:
                statuses[key] = cluster.document(budgets[0]).get("status")
        for key, nodes in held.items():
            yield BlockedPods(
                subject=key[0],
                cluster=name,
                count=nodes.total(),
                nodes=tuple(sorted(nodes)),
                budgets=key[1],
                healthy=dig(statuses[key], "currentHealthy"),
                needed=dig(statuses[key], "desiredHealthy"),
            )
