"""Find what AFTER replaces: the pods of changed templates, and the nodes of changed pools."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.selecting import StatefulSet
from moorage.api.core.workloads import HASH_LABELS, DaemonSet, RolloutLimits, parse_rollout_limits
from moorage.api.errors import FieldError
from moorage.api.karpenter.drift import is_made_to_drift
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.meta.objects import Document, Object
from moorage.files import Reading
from moorage.questions.diff.inputs import Edits, find_object, has_new_template
from moorage.questions.diff.result import DriftedNode, Outcome, Pair, RolloutResult, both
from moorage.questions.plan.plan import Answer
from moorage.questions.plan.result import Subject, Summary, WorkloadUse
from moorage.questions.plan.usage import why_pod_waits
from moorage.questions.request import PlanRequest, as_documents
from moorage.questions.world import LoadedInput, World, load_input, node_names, settle_input
from moorage.simulation import Reference, Simulation, StoredObject
from moorage.simulation.apiserver.parse_cache import ParseCache
from moorage.simulation.controllers.replicas import template_source
from moorage.simulation.rolling_update import RollingUpdate, roll

if TYPE_CHECKING:
    from moorage.engine.inspect.pools import Machine

_PLAN_OF_BEFORE = "<the plan of BEFORE>"
_ROLLED: tuple[type[Object], ...] = (*HASH_LABELS, StatefulSet, DaemonSet)


class _Update(NamedTuple):
    cluster: str
    workload: Reference
    replicas: int
    limits: RolloutLimits | None


def try_rollouts(
    shared: PlanRequest, plans: Pair[Answer], edits: Edits, cache: ParseCache
) -> list[RolloutResult]:
    """Roll the workloads out on the result of BEFORE's plan, with the other edits applied."""
    clusters = both(plans, lambda plan: {"": plan, **plan.members})
    updates: list[_Update] = []
    for name, after in clusters.after.items():
        if before := clusters.before.get(name):
            updates += _updates(name, Pair(before, after))
    rollouts = [
        RolloutResult(update.cluster, str(update.workload), "no surge", update.replicas)
        for update in updates
        if not update.limits
    ]
    if surging := [update for update in updates if update.limits]:
        rollouts += _try(shared, plans.before, edits, surging, cache)
    return sorted(rollouts, key=lambda result: (result.cluster, result.subject))


def _updates(cluster: str, plans: Pair[Answer]) -> Iterator[_Update]:
    before, after = plans.before.simulation.cluster, plans.after.simulation.cluster
    pods = both(plans, lambda plan: {use.subject: use for use in plan.summary.workloads})
    for kind in _ROLLED:
        for key, new in after.table(kind).items():
            old, reference = before.table(kind).get(key), Reference.to(new.record)
            if not (old and reference[1:] in pods.before and reference[1:] in pods.after):
                continue
            was, now = template_source(before, old), template_source(after, new)
            count = _count_updated(new, pods.after[Subject(*reference[1:])])
            if was and now and count > 0 and has_new_template(was, now):
                try:
                    limits = parse_rollout_limits(kind, new.json, count)
                except FieldError as error:
                    raise new.refuse(error) from None
                yield _Update(cluster, reference, count, limits)


def _count_updated(stored: StoredObject, pods: WorkloadUse) -> int:
    """Return how many of the workload's pods its controller would replace."""
    assert stored.workload
    spec = stored.workload.spec
    if spec.paused or spec.update_strategy.type == "OnDelete":
        return 0
    if isinstance(stored.record, DaemonSet):
        return pods.placed + pods.pending
    return spec.replicas - spec.update_strategy.rolling_update.partition


def _try(
    shared: PlanRequest, before: Answer, edits: Edits, updates: list[_Update], cache: ParseCache
) -> Iterator[RolloutResult]:
    documents = [*_documents_of(before), *as_documents(edits.documents(), _PLAN_OF_BEFORE)]
    sources = [Reading(documents, [])]
    # What the other inputs added and deleted is in BEFORE's plan already.
    request = replace(
        shared, sources=sources, clusters={}, delete=(), pool=None, nodes=(), keep_nodes=True
    )
    loaded = load_input(request, cache=cache)
    edits.remove_from(loaded)
    rolling: dict[str, dict[_Update, RollingUpdate]] = {}
    for update in updates:
        if update.limits and (stored := find_object(loaded, (update.cluster, update.workload))):
            home = loaded.clusters[update.cluster]
            rollout = RollingUpdate(home, stored, update.replicas, update.limits)
            rolling.setdefault(update.cluster, {})[update] = rollout
    world = settle_input(loaded, request, drifted=frozenset())
    for cluster, own in rolling.items():
        yield from _roll_out(world.clusters[cluster], own)


def _documents_of(plan: Answer) -> Iterator[Document]:
    """Yield a plan's objects. One that is still as it was dumped need not be parsed again."""
    if plan.fleet:
        yield from as_documents(plan.objects(), _PLAN_OF_BEFORE)
        return
    for stored in plan.simulation.cluster:
        source, record = stored.source, stored.record
        is_as_parsed = record is stored.parsed and record.uid and not stored.patches
        if is_as_parsed and source and source.json is stored.json:
            yield source
        else:
            yield from as_documents([stored.document()], _PLAN_OF_BEFORE)


def _roll_out(
    simulation: Simulation, rolling: dict[_Update, RollingUpdate]
) -> Iterator[RolloutResult]:
    cluster = simulation.cluster
    present, since = node_names(cluster), len(cluster.removed)
    roll(simulation, list(rolling.values()))
    removals = cluster.removed[since:]
    victims = Counter(cluster.workload_of(removal.by) for removal in removals if removal.by)
    for update, rollout in rolling.items():
        assert update.limits
        waiting = next((pod for pod in rollout.new if not pod.node), None)
        refused: Pod | None = waiting or rollout.first_refused
        why = why_pod_waits(refused) if refused else rollout.first_quota_refusal
        outcome: Outcome = "waits" if why else "fits"
        yield RolloutResult(
            update.cluster,
            str(update.workload),
            "stalls" if (waiting or rollout.quota_refusal) and not rollout.is_moving else outcome,
            update.replicas,
            max_surge=update.limits.surge,
            max_unavailable=update.limits.unavailable,
            updated=sum(bool(pod.node) for pod in rollout.new),
            new_nodes=len({pod.node for pod in rollout.new if pod.node} - present),
            preempted=victims[update.workload],
            why=why,
        )


class DriftCheck:
    """Finds the claims that AFTER's changes make drift, and later tells which nodes went."""

    def __init__(self, before: World, after: LoadedInput) -> None:
        claims = set()
        # This maps the cluster and name of each drifted node to whether AFTER's input has it. If
        # not, the plan of BEFORE launched it.
        self._nodes: dict[tuple[str, str], bool] = {}
        for cluster_name, machine in _drifting_machines(before, after):
            cluster = after.clusters[cluster_name]
            if machine.claim and (claim := cluster.get(NodeClaim, machine.claim.key)):
                claims.add(claim.uid)
            if node := machine.node:
                self._nodes[cluster_name, node.name] = node.key in cluster.table(Node)
        self.claims = frozenset(claims)

    def outcome(self, after: World, before: Summary) -> list[DriftedNode]:
        def is_kept(cluster: str, name: str) -> bool:
            nodes = after.clusters[cluster].cluster.table(Node)
            return self._nodes[cluster, name] and ("", name) in nodes

        return [
            DriftedNode(cluster, f"Node/{node.name}", node.group, not is_kept(cluster, node.name))
            for cluster, plan in before.clusters.items()
            for node in plan.nodes
            if (cluster, node.name) in self._nodes
        ]


def _drifting_machines(before: World, after: LoadedInput) -> Iterator[tuple[str, "Machine"]]:
    """Yield each machine that drifts, with the name of its cluster."""
    for cluster_name, simulation in before.clusters.items():
        pools, cluster = simulation.engine.inspect.pools, after.clusters.get(cluster_name)
        if pools and cluster is not None:
            for machine in pools.machines():
                old = simulation.cluster.get(NodePool, ("", machine.pool))
                new = cluster.get(NodePool, ("", machine.pool))
                if old and new and is_made_to_drift(machine.claim, machine.labels, old, new):
                    yield cluster_name, machine
