"""Describe plain consolidation, which changes no object, and say whether it could do anything."""

from collections import defaultdict
from collections.abc import Iterator

from moorage.api.core.pod import Pod
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.wording import money, some
from moorage.questions.cost.savings.changes import SCHEDULER, Change, Today
from moorage.questions.cost.savings.disruption import allows_repacking
from moorage.questions.cost.savings.outcomes import TrialOutcome
from moorage.questions.plan.bill import HOURS_A_MONTH

TITLE = "Consolidate the pools' nodes"


def may_lose_a_node(today: Today) -> bool:
    """Say whether `--consolidate` could remove any node. If not, it needs no trial."""
    # A node that the plan has just packed goes only by being merged with another.
    launching = filter(None, (today.pools.get(node.pool) for node in today.bill.bought))
    if len(today.bill.nodes) > 1 and any(map(allows_repacking, launching)):
        return True
    if any(claim.created + claim.lifetime <= today.cluster.now for claim in today.claims.values()):
        return True
    return any(not pods or allows_repacking(pool) for pool, pods in _quiet_nodes(today))


def pods_to_consolidate(today: Today) -> int:
    """Count the pods on the input's nodes that consolidation is likely to try to move."""
    return sum(
        len(pods)
        for pool, pods in _quiet_nodes(today)
        if allows_repacking(pool)
        if all(pod.shape.controller and not pod.shape.protected_for for pod in pods)
    )


def _quiet_nodes(today: Today) -> Iterator[tuple[NodePool, list[Pod]]]:
    """Yield the pool and the pods to evict of each node that may be past its `consolidateAfter`."""
    pods_on = defaultdict[str, list[Pod]](list)
    for pod_set in today.answer.pod_index.pod_sets:
        for pod in () if pod_set.shape.is_daemon_or_static else pod_set.running:
            if not pod.terminating:
                pods_on[pod.node].append(pod)
    for name, claim in today.claims.items():
        pool, pods = today.pool_of[name], pods_on[name]
        since = max(claim.initialized or claim.created, claim.last_pod_event)
        if not pool.consolidate_after or since + pool.consolidate_after <= today.cluster.now:
            yield pool, pods


def as_change(outcome: TrialOutcome) -> Change:
    """Describe what the trial did. On Karpenter's nodes that is `lead`, and has only that name."""
    if not outcome.repacks_karpenters:
        step = "The pools' settings allow this already, so it takes only a running provisioner."
        return Change("consolidation", "consolidation", TITLE, [step], [], 0)
    steps = ["Run Moorage beside Karpenter, with --provisioner lead and an InstanceCatalog."]
    risks = []
    if workloads := outcome.other_schedulers:
        many = f"the {len(workloads):,} workloads that -o json lists"
        which = some(workloads) if len(workloads) <= 3 else many
        steps.append(f"Set schedulerName: {SCHEDULER} in {which}. Other pods stay Karpenter's.")
        risks.append("That rolls their pods out once, so the live nodes may differ from these.")
    if monthly := round(outcome.of_empty_nodes * HOURS_A_MONTH, 2):
        risks.append(f"{money(monthly)} of it is for empty nodes, which Karpenter removes too.")
    title = "Let Moorage repack the nodes that Karpenter chose"
    return Change("lead", "lead", title, steps, [], 0, risks=risks)
