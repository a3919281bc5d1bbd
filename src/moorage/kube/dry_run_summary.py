"""What a dry run ends in: the first things that Moorage would do if it were switched on now.

The engine that ran is no guide to that. None of its writes ever landed, so it has given up on its
claims and planned others, and it holds room for pods that another scheduler has since refused.
A new engine therefore decides once more, from the objects as they were last seen.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from moorage.api.actions import (
    Action,
    Bind,
    Create,
    MarkUnschedulable,
    Outcome,
    Patch,
    Preempt,
    Result,
)
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.koordinator.reservation import PENDING, Reservation
from moorage.api.meta.objects import Object, find_condition
from moorage.api.moorage.placeholder import is_placeholder
from moorage.engine import Engine, Settings
from moorage.engine.inspect.pools import NodePrice
from moorage.kube.writer import ACTION_LABELS

# This is long enough for the pools to close a batch, and too short for any write to time out.
_DECIDING_SECONDS = 5
_TICK_SECONDS = 0.01
_MOST_STEPS = 10_000
_UNEXPLAINED = "It waits for an earlier step, which a dry run does not take."

Decision = Literal["bind", "preempt", "launch", "arrive", "wait"]


class PendingGroup(Struct, rename="camel"):
    """Pods of one workload, or one reservation, that have no node and get the same decision."""

    subject: str
    decision: Decision
    why: str  # It is empty unless the decision is to wait.
    count: int = 0
    unschedulable: int = 0  # How many of them their scheduler has already refused.


class EvictedGroup(Struct, rename="camel"):
    subject: str
    why: str
    count: int


class NodeGroup(Struct, rename="camel"):
    """Equal nodes that would be launched, or drained."""

    pool: str
    offering: str
    why: str  # This names the lenders of a launch, or the reason for a drain.
    count: int
    hourly_price: float | None  # It is for them all, less what is prepaid.


class BindingChange(Struct, rename="camel"):
    subject: str
    replicas: int
    before: Mapping[str, int]
    after: Mapping[str, int]
    why: str  # If replicas are left over, this says why, where that is known yet.


class DryRunSummary(Struct, kw_only=True, rename="camel"):
    unsynced: list[str]  # If any kind could not be read, nothing else is known.
    logged: dict[str, int]  # The writes that the whole run logged, by action.
    is_fleet: bool = False
    pods: list[PendingGroup] = []
    reservations: list[PendingGroup] = []
    launched: list[NodeGroup] = []
    drained: list[NodeGroup] = []
    evicted: list[EvictedGroup] = []
    bindings: list[BindingChange] = []
    other_writes: dict[str, list[str]] = {}  # The objects, by action.
    other_schedulers: dict[str, int] = {}  # How much waits for each scheduler that is not served.


def add_cluster(
    summary: DryRunSummary, settings: Settings, objects: Sequence[Object], now: float
) -> None:
    engine = Engine(settings)
    engine.observe(objects)
    actions = _first_actions(engine, now)
    latest = {action.target.uid: action for action in actions}
    inspector = engine.inspect
    pods = [item for item in objects if isinstance(item, Pod) and _needs_a_node(item)]
    reservations = [item for item in objects if isinstance(item, Reservation)]
    pending = [item for item in reservations if item.phase == PENDING and not item.terminating]
    pools = inspector.pools
    launches, drains = (pools.launches(), pools.drains()) if pools else ([], [])
    new_nodes = {node.name for node in launches}
    for groups, waiting in ((summary.pods, pods), (summary.reservations, pending)):
        decided = []
        for work in waiting:
            action, scheduler = latest.get(work.uid), work.shape.needs.scheduler
            decision, why = _decision(work, action, inspector.intended_node(work), new_nodes)
            if settings.serves(scheduler) or decision == "launch" or isinstance(action, Bind):
                decided.append((work, decision, why))
            else:
                summary.other_schedulers[scheduler] = summary.other_schedulers.get(scheduler, 0) + 1
        groups += _group_pending(decided)

    victims = {
        action.target.uid: (_workload(action.target), f"preempted by {_workload(action.by)}")
        for action in actions
        if isinstance(action, Preempt)
    }
    summary.launched = _group_nodes((node, ", ".join(node.lenders)) for node in launches)
    summary.drained = _group_nodes(drains)
    for node, reason in drains:
        for pod in inspector.pods_on(node.name):
            if not pod.shape.is_daemon_or_static:
                victims[pod.uid] = _workload(pod), f"its node is drained as {reason}"
    evicted = Counter(victims.values()).most_common()
    summary.evicted = [EvictedGroup(*group, count) for group, count in evicted]

    shown = {item.uid for item in (*pods, *pending)} | victims.keys()
    others = defaultdict(list)
    for uid, action in latest.items():
        is_launch = isinstance(action, Create) and isinstance(action.target, NodeClaim)
        if not (uid in shown or is_launch):
            others[ACTION_LABELS[type(action)]].append(str(action.target))
    summary.other_writes = {label: sorted(names) for label, names in sorted(others.items())}


def add_fleet(
    summary: DryRunSummary,
    settings: Settings,
    objects: Iterable[Object],
    patched: Mapping[str, Object],
) -> None:
    """Add the running scheduler's decisions, since only it knows the members' exact room."""
    summary.is_fleet = True
    others = Counter[str]()
    for before in sorted(objects, key=str):
        if not isinstance(before, ResourceBinding):
            continue
        if not settings.serves(before.scheduler):
            others[before.scheduler] += not before.is_scheduled
            continue
        after = patched.get(before.uid, before)
        assert isinstance(after, ResourceBinding)
        if after.version != before.version:  # The binding has changed, and needed no patch since.
            after = before
        is_short = not after.clusters or sum(after.clusters.values()) < after.replicas
        if after.clusters != before.clusters or (is_short and not after.is_scheduled):
            why = (is_short and after.scheduled and after.scheduled.message) or ""
            change = BindingChange(
                str(before), after.replicas, before.clusters, after.clusters, why
            )
            summary.bindings.append(change)
    summary.other_schedulers = dict(+others)


def _first_actions(engine: Engine, began: float) -> list[Action]:
    """Let the engine decide for a few seconds of its own time, while no write lands."""
    actions, now = [], began
    for _ in range(_MOST_STEPS):
        decided = engine.decide(now)
        engine.learn((Outcome(action, Result.DONE) for action in decided), now)
        actions += decided
        if not engine.busy:
            now = max(now + _TICK_SECONDS, engine.next_wake)
            if now > began + _DECIDING_SECONDS:
                break
    return actions


def _needs_a_node(pod: Pod) -> bool:
    is_held_back = pod.terminating or pod.shape.needs.spec.scheduling_gates
    return not (pod.node or pod.finished or is_held_back or is_placeholder(pod))


def _group_pending(
    decided: Iterable[tuple[Pod | Reservation, Decision, str]],
) -> list[PendingGroup]:
    """Group the work that gets the same decision for the same reason, largest group first."""
    groups: dict[tuple[str, Decision, str], PendingGroup] = {}
    for work, decision, why in decided:
        key = _workload(work) if isinstance(work, Pod) else str(work), decision, why
        group = groups.setdefault(key, PendingGroup(*key))
        group.count += 1
        group.unschedulable += bool(_stored_refusal(work))
    return sorted(groups.values(), key=lambda group: (-group.count, group.subject))


def _decision(
    work: Pod | Reservation, action: Action | None, node: Node | None, new_nodes: Container[str]
) -> tuple[Decision, str]:
    if node and node.in_flight:
        return "launch" if node.name in new_nodes else "arrive", ""
    match action:
        case MarkUnschedulable(nominated_node="", condition=condition):
            return "wait", condition.message
        case MarkUnschedulable():
            return "preempt", ""
        case Bind():
            return "bind", ""
        case Patch(patch={"status": {"phase": "Pending", "conditions": [refusal]}}):
            return "wait", refusal["message"]
    if node:
        return "preempt" if isinstance(work, Pod) and work.nominated_node else "bind", ""
    return "wait", _stored_refusal(work) or _UNEXPLAINED


def _stored_refusal(work: Pod | Reservation) -> str:
    if isinstance(work, Pod):
        return work.condition.message or work.condition.reason if work.condition else ""
    condition = find_condition(work.status.conditions, "Scheduled")
    return condition.message if condition else ""


def _workload(pod: Pod) -> str:
    """Name the pod's controller, or the Deployment of that if it has one, or else the pod."""
    controller = pod.shape.controller
    if controller is None:
        return str(pod)
    kind, name = controller.kind, controller.name
    if kind == "ReplicaSet" and (suffix := pod.shape.labels.get("pod-template-hash")):
        kind, name = "Deployment", name.removesuffix(f"-{suffix}")
    return f"{kind}/{pod.namespace}/{name}"


def _group_nodes(nodes: Iterable[tuple[NodePrice, str]]) -> list[NodeGroup]:
    prices = defaultdict(list)
    for node, why in nodes:
        offering = " ".join(filter(None, (node.instance_type, node.capacity_type, node.zone)))
        prices[node.pool, offering, why].append(node.price)
    return [
        NodeGroup(*key, len(found), None if None in found else round(sum(filter(None, found)), 9))
        for key, found in sorted(prices.items())
    ]
