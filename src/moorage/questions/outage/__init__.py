"""Run the outage of `--lose` and `--drain`, and find what became of the displaced work."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from moorage.api.core.node import OUT_OF_SERVICE, UNREACHABLE, Node, Taint
from moorage.api.core.pod import Pod, Shape
from moorage.api.core.pod_spec import PodSpec
from moorage.api.core.selecting import SYNC_FAILED
from moorage.api.errors import InputError
from moorage.api.karpenter.labels import DO_NOT_DISRUPT, LOST_PLACES, POOL
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Json, Note
from moorage.api.meta.times import format_time
from moorage.api.meta.wire import shown
from moorage.api.moorage.reservation_set import SET_LABEL, ReservationSet
from moorage.api.wording import some
from moorage.engine.inspect import failure_patch, named_nodes
from moorage.questions.plan.result import DRAINED, LOST, BlockedPods, Displaced, Outage, Subject
from moorage.questions.plan.usage import index_pods, subject_of, workload_name
from moorage.questions.world import World, cost_of, node_names
from moorage.simulation import Simulation, StoredObject, find_subject
from moorage.simulation.json_values import dig

_EVICTING = Taint(UNREACHABLE, "NoExecute")
_STATEFUL = Note(
    "assumed",
    "Pods of StatefulSets on lost nodes are replaced. A cluster first waits for their nodes to be "
    "deleted or tainted node.kubernetes.io/out-of-service.",
)


class ClusterTarget(NamedTuple):
    """Holds the nodes and pools that an outage affects in one cluster."""

    cluster: str
    nodes: list[Node]
    pools: dict[str, str]  # Each pool that could launch there, with the KEY=VALUE to avoid.


class OutageTarget(NamedTuple):
    parts: list[ClusterTarget]
    member: str = ""  # The name of the member, if a whole cluster is the target.


def find_outage_target(world: World, text: str) -> OutageTarget:
    simulations, rest = world.narrowed(text)
    key, is_label, value = rest.partition("=")
    kind, _, name = rest.partition("/")
    kind = kind.lower().removesuffix("s") if name and "/" not in name else ""
    if is_label and key:
        parts = list(_labelled(simulations, key, value))
    elif kind == "nodepool":
        key, parts = POOL, list(_labelled(simulations, POOL, name))
    elif kind == "node":
        parts = [
            ClusterTarget(member, [node], {})
            for member, simulation in simulations.items()
            if (node := simulation.cluster.get(Node, ("", name)))
        ]
        if len(parts) > 1:
            choices = some([f"{target.cluster}:Node/{name}" for target in parts])
            raise InputError(f"{shown(text)} matches several nodes; name one of {choices}")
    elif kind == "cluster":
        return _member(world, name)
    else:
        forms = "Node/NAME, NodePool/NAME, Cluster/NAME or a node label as KEY=VALUE"
        raise InputError(f"{shown(text)} is not a place; write {forms}")
    if not parts:
        hint = "check the name" if kind == "node" and not is_label else _values(simulations, key)
        raise InputError(f"{shown(text)} matches nothing in the input; {hint}")
    return OutageTarget(parts)


def _member(world: World, name: str) -> OutageTarget:
    find_subject(world.local.cluster, f"Cluster.cluster.karmada.io/{name}")
    if name not in world.clusters:
        return OutageTarget([], name)
    cluster = world.clusters[name].cluster
    pools = {pool.name: f"{POOL}={pool.name}" for pool in cluster.objects(NodePool)}
    return OutageTarget([ClusterTarget(name, cluster.objects(Node), pools)], name)


def _labelled(clusters: Mapping[str, Simulation], key: str, value: str) -> Iterator[ClusterTarget]:
    for name, simulation in clusters.items():
        nodes = [node for node in simulation.cluster.objects(Node) if node.labels.get(key) == value]
        inspector = simulation.engine.inspect.pools
        offering = inspector.pools_offering(key, value) if inspector else ()
        pools = dict.fromkeys(offering, f"{key}={value}")
        if nodes or pools:
            yield ClusterTarget(name, nodes, pools)


def _values(simulations: Mapping[str, Simulation], key: str) -> str:
    """Tell which values the nodes have for a label, as a hint in an error."""
    clusters = (simulation.cluster for simulation in simulations.values())
    nodes = (node for cluster in clusters for node in cluster.objects(Node))
    values = sorted({node.labels[key] for node in nodes if key in node.labels})
    return f"the nodes have {some(values, most=6)}" if values else f"no node has the label {key}"


class NodeDrain:
    """Marks one cluster's lost and drained nodes, and removes their pods step by step."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation, self.cluster = simulation, simulation.cluster
        self.lost: set[str] = set()
        self.drained: set[str] = set()
        self.to_evict: list[StoredObject] = []

    @property
    def nodes(self) -> set[str]:
        return self.lost | self.drained

    def lose(self, target: ClusterTarget) -> None:
        self._close_pools(target)
        since = format_time(self.cluster.now)
        taint = {"key": UNREACHABLE, "effect": "NoSchedule"}
        taints = [taint, taint | {"effect": "NoExecute", "timeAdded": since}]
        for node in target.nodes:
            self.lost.add(node.name)
            # Without this, its pool would remove it as empty, and the output would not show it.
            keep = {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}} if node.pool_info else {}
            unknown = unreachable(self.cluster.document(node), "NodeStatusUnknown", since)
            self._mark(node, LOST, taints, keep | unknown)

    def cordon(self, target: ClusterTarget) -> None:
        self._close_pools(target)
        for node in target.nodes:
            if node.name not in self.lost:
                self.drained.add(node.name)
                self._mark(node, DRAINED, [], {"spec": {"unschedulable": True}})

    def begin(self) -> None:
        """Delete the pods on lost nodes, and queue those on drained nodes for `evict`."""
        cluster, affected, seen = self.cluster, self.nodes, set[Shape]()
        for stored in list(cluster.table(Pod).values()) if affected else ():
            pod = stored.pod
            is_daemon = pod.shape.is_daemon_or_static
            if pod.finished or pod.key not in cluster.table(Pod):
                continue
            if pod.node in self.lost:
                if not (is_daemon or pod.shape in seen):
                    seen.add(pod.shape)
                    self._note_delays(stored)
                cluster.delete(stored, "node deleted")
            elif pod.node in self.drained and not (is_daemon or pod.terminating):
                self.to_evict.append(stored)
            elif is_daemon and not pod.node:
                targets = named_nodes(pod.shape.needs.nodes) or set()
                if affected & targets:
                    cluster.delete(stored, "scaled down")

    def evict(self) -> bool:
        """Evict the queued pods that their budgets allow now, and return whether any went."""
        pods = self.cluster.table(Pod)
        waiting = [stored for stored in self.to_evict if pods.get(stored.record.key) is stored]
        allowed = self.simulation.engine.inspect.evictable(stored.pod for stored in waiting)
        self.to_evict = [stored for stored in waiting if stored.pod.uid not in allowed]
        for stored in waiting:
            # Deleting one pod also deletes any that it owns.
            if stored.pod.uid in allowed and pods.get(stored.record.key) is stored:
                self.cluster.delete(stored, "evicted")
        return bool(allowed)

    def end_reservations(self) -> bool:
        """Fail the reservations left on the emptied nodes, and return whether there were any."""
        cluster = self.cluster
        emptied = self.nodes - {stored.pod.node for stored in self.to_evict}
        ended = [held for held in cluster.objects(Reservation) if held.node in emptied]
        cluster.apply(failure_patch(held, cluster.now) for held in ended)
        return bool(ended)

    def _close_pools(self, target: ClusterTarget) -> None:
        """Annotate the pools so that they launch no node in the place that is out of service."""
        for name, label in target.pools.items():
            stored = self.cluster.table(NodePool)["", name]
            before = dig(stored.document(), "metadata", "annotations", LOST_PLACES) or ""
            record = ",".join(sorted({label, *filter(None, before.split(","))}))
            self.cluster.patch(stored, {"metadata": {"annotations": {LOST_PLACES: record}}})

    def _mark(self, node: Node, state: str, taints: list[Json], patch: Json) -> None:
        stored = self.cluster.stored(node)
        ours = {"key": OUT_OF_SERVICE, "value": state, "effect": "NoSchedule"}
        spec = patch.get("spec", {}) | with_taints(stored.document(), [*taints, ours])
        self.cluster.patch(stored, patch | {"spec": spec})

    def _note_delays(self, stored: StoredObject) -> None:
        """Add a note if a real cluster would be slower than the plan to replace this pod."""
        pod, controller = stored.pod, stored.pod.shape.controller
        if controller and controller.kind == "StatefulSet":
            self.cluster.note(_STATEFUL)
        if controller and _never_leaves(pod.shape.needs.spec, stored):
            text = (
                f"{workload_name(pod, self.cluster.workload_of(pod))} tolerates {UNREACHABLE} with "
                "no tolerationSeconds, so a cluster replaces its pods only once their nodes are "
                "deleted."
            )
            self.cluster.note(Note("warning", text))


def with_taints(document: Json, taints: Iterable[Json]) -> Json:
    """Return a spec patch that adds taints, replacing any with the same key and effect."""
    have = dig(document, "spec", "taints") or ()
    merged = {(taint["key"], taint["effect"]): taint for taint in (*have, *taints)}
    return {"taints": list(merged.values())}


def unreachable(document: Json, reason: str, since: str) -> Json:
    """Return a status patch for a node or a cluster that has stopped reporting."""
    conditions = dig(document, "status", "conditions") or ()
    ready = {"type": "Ready", "status": "Unknown", "reason": reason, "lastTransitionTime": since}
    others = [condition for condition in conditions if dig(condition, "type") != "Ready"]
    return {"status": {"conditions": [*others, ready | {"message": "It has stopped reporting."}]}}


def _never_leaves(spec: PodSpec, stored: StoredObject) -> bool:
    """Whether the pod tolerates an unreachable node with no time limit."""
    covering = [index for index, rule in enumerate(spec.tolerations) if rule.covers(_EVICTING)]
    given = stored.document()["spec"]["tolerations"] if covering else ()
    return bool(covering) and dig(given[covering[0]], "tolerationSeconds") is None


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
    for recorder in recorders.values():
        recorder.note_broken_gangs()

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
        self._reserved = {held.uid: held for held in cluster.objects(Reservation)}
        gangs = drain.simulation.engine.inspect.gangs().values()
        self._whole_gangs = [gang.key for gang in gangs if not gang.shortfall]

    def note_broken_gangs(self) -> None:
        """Warn of each gang that is left below its minimum, since no scheduler stops the rest."""
        gangs = self._drain.simulation.engine.inspect.gangs()
        for gang in filter(None, map(gangs.get, self._whole_gangs)):
            if gang.shortfall and (bound := sum(bool(pod.node) for pod in gang.members)):
                text = (
                    f"Gang {gang.key} is left with {bound} of the {bound + gang.shortfall} members "
                    "that it needs. They keep their room until its controller stops them."
                )
                self._cluster.note(Note("warning", text))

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
        for workload, refusals in pod_index.refused.items():
            impacts[workload].pending += sum(refusal.pods for refusal in refusals)
        for subject, impact in self._reservation_impacts(pod_index.reservations, new):
            impacts[subject].add(impact)
        return impacts

    def _reservation_impacts(
        self, reservations: list[Reservation], new: set[str]
    ) -> Iterator[tuple[Subject, Impact]]:
        """A set replaces the members that it loses, so they are counted under it."""

        def subject(held: Reservation) -> Subject:
            owner = self._cluster.get(ReservationSet, ("", held.labels.get(SET_LABEL, "")))
            return subject_of(owner or held)

        nodes = {held.uid: held.node for held in reservations}
        for uid, before in self._reserved.items():
            if before.node in self._drain.nodes and nodes.get(uid) != before.node:
                yield subject(before), Impact(displaced=1)
        for held in reservations:
            earlier = self._reserved.get(held.uid)
            if not (held.ended or (earlier and earlier.node == held.node)):
                on_new = int(held.node in new)
                yield subject(held), Impact(0, bool(held.node) - on_new, on_new, not held.node)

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
                healthy=dig(statuses[key], "currentHealthy") or 0,
                needed=dig(statuses[key], "desiredHealthy") or 0,
                problem=_budget_problem(statuses[key]),
            )


def _budget_problem(status: Json | None) -> str:
    """Return why a budget's status says nothing of its pods, or "" if it does."""
    for condition in dig(status, "conditions") or ():
        if dig(condition, "reason") == SYNC_FAILED:
            return str(dig(condition, "message") or SYNC_FAILED)
    return "" if dig(status, "expectedPods") else "it expects no pods"
