"""Sum up what a plan gave, and say whether it serves its workloads worse than another."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from moorage.api.core.pod import Pod
from moorage.api.core.workloads import DaemonSet
from moorage.api.karpenter.labels import PACKED_FOR
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.moorage.reservation_set import SET_LABEL
from moorage.api.wording import counted, located, some
from moorage.questions.cost.savings.changes import SCHEDULER, hourly
from moorage.questions.plan.bill import total_of_bills
from moorage.questions.plan.plan import Answer
from moorage.questions.plan.result import Subject
from moorage.questions.plan.usage import workload_name


class TrialOutcome(NamedTuple):
    """What a plan gave, without its simulation. In a fleet, it covers all the clusters."""

    bill: float
    pods_moved: int
    drifted_nodes: int
    repacks_karpenters: bool  # Whether it moves pods off a node that Karpenter chose.
    of_empty_nodes: float  # The price of the nodes that it removes for being empty.
    other_schedulers: list[str]  # The workloads that it moves, and that do not name Moorage.
    pending: Counter[Subject]
    running: Counter[Subject]
    reserved: Counter[tuple[str, str]]  # By holder and resource.
    overruns: int
    uncounted: set[str]
    unpriced_nodes: set[str]
    daemons: dict[str, set[Subject]]  # By pool, those that run on every one of its nodes.

    def harm_beside(self, before: "TrialOutcome") -> str:
        """Say how this plan does or knows less than the other, which may be why it is cheaper."""
        if short := (self.pending - before.pending) | (before.running - self.running):
            return f"leaves fewer pods of {some(sorted(map(str, short)))} running"
        if before.reserved - self.reserved or self.overruns > before.overruns:
            return "leaves less capacity reserved"
        if self.uncounted - before.uncounted:
            return "leaves more load not counted"
        if self.unpriced_nodes - before.unpriced_nodes:
            return "makes the price of a node unknown"
        return ""

    def cautions_beside(self, before: "TrialOutcome") -> Iterator[str]:
        """Yield what else differs from the other plan, and is for a person to judge."""
        if (drifted := self.drifted_nodes - before.drifted_nodes) > 0:
            yield f"Its figure includes replacing {counted(drifted, 'drifted node')}."
        for pool, daemons in self.daemons.items():
            if lost := sorted(map(str, before.daemons.get(pool, set()) - daemons)):
                yield f"{some(lost)} would no longer run on every node of {pool}."


def outcome_of(answer: Answer) -> TrialOutcome:
    plans = {"": answer, **answer.members}
    bills = {name: plan.summary.bill for name, plan in plans.items() if plan.summary.bill}
    given_up = [node for bill in bills.values() for node in bill.given_up]
    evicted = [
        (name, removal)
        for name, plan in plans.items()
        for removal in plan.simulation.cluster.removed
        if removal.cause == "evicted"
    ]
    workloads = {
        located(workload_name(pod, removal.workload), name)
        for name, removal in evicted
        if isinstance(pod := removal.stored.record, Pod) and pod.shape.needs.scheduler != SCHEDULER
    }
    pending, running = Counter[Subject](), Counter[Subject]()
    reserved = Counter[tuple[str, str]]()
    for name, plan in plans.items():
        pending.update({use.subject: use.pending for use in plan.summary.workloads})
        running.update(_running(plan))
        reserved.update(_reserved(plan, name))
    return TrialOutcome(
        bill=total_of_bills(list(bills.values())).hourly,
        pods_moved=len(evicted),
        drifted_nodes=sum(node.reason == "drifted" for node in given_up),
        repacks_karpenters=any(map(_repacks_karpenters, plans.values())),
        of_empty_nodes=hourly([node for node in given_up if node.reason == "empty"]),
        other_schedulers=sorted(workloads),
        pending=pending,
        running=running,
        reserved=reserved,
        overruns=sum(len(plan.summary.overrun) for plan in plans.values()),
        uncounted={located(load.name, load.cluster) for load in answer.summary.all_uncounted},
        unpriced_nodes={
            located(node.name, name)
            for name, bill in bills.items()
            for node in bill.nodes
            if node.price is None
        },
        daemons={
            located(f"NodePool/{pool}", name): daemons
            for name, plan in plans.items()
            for pool, daemons in _daemons_by_pool(plan).items()
        },
    )


def _repacks_karpenters(plan: Answer) -> bool:
    """Say whether Moorage chose where the pods of one of Karpenter's nodes went."""
    given_up = plan.summary.bill.given_up if plan.summary.bill else ()
    repacked = {
        node.name
        for node in given_up
        if node.reason == "consolidated" or (node.reason == "expired" and node.pods_moved)
    }
    removed = (removal.stored.record for removal in plan.simulation.cluster.removed)
    claims = (claim for claim in removed if isinstance(claim, NodeClaim))
    moorages = {claim.node_name for claim in claims if PACKED_FOR in claim.annotations}
    return bool(repacked - moorages)


def _daemons_by_pool(plan: Answer) -> dict[str, set[Subject]]:
    pools, hosts = defaultdict[str, set[str]](set), defaultdict[Subject, set[str]](set)
    for node in plan.summary.bill.nodes if plan.summary.bill else ():
        if node.pool:
            pools[node.pool].add(node.name)
    for pod_set in plan.pod_index.pod_sets:
        if pod_set.workload.kind == DaemonSet.kind.name:
            hosts[pod_set.workload].update(pod_set.nodes)
    # A dump may have a daemon's pods and not its DaemonSet, and then no new node gets one.
    known = {daemon.key for daemon in plan.simulation.cluster.objects(DaemonSet)}
    daemons = [daemon for daemon in hosts if (daemon.namespace, daemon.name) in known]
    return {pool: {one for one in daemons if own <= hosts[one]} for pool, own in pools.items()}


def _running(plan: Answer) -> Counter[Subject]:
    """Count each workload's running pods, but for those that come and go with their nodes."""
    running = Counter[Subject]()
    for pod_set in plan.pod_index.pod_sets:
        if not pod_set.shape.is_daemon_or_static:
            running[pod_set.workload] += sum(not pod.terminating for pod in pod_set.running)
    return running


def _reserved(plan: Answer, cluster: str) -> Counter[tuple[str, str]]:
    """Sum the amounts that are held. A set names its members anew, so they count under its name."""
    reserved = Counter[tuple[str, str]]()
    for held in (held for held in plan.pod_index.reservations if held.node):
        holder = located(held.labels.get(SET_LABEL) or held, cluster)
        reserved.update({(holder, name): amount for name, amount in held.allocatable.items()})
    return reserved
