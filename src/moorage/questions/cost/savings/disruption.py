"""Propose to consolidate the pools whose own `disruption` settings forbid it."""

from collections.abc import Iterator, Sequence
from functools import partial

from moorage.api.karpenter.nodepool import NodeClaim, NodePool, NodePoolBudget
from moorage.api.meta.objects import Json
from moorage.api.reasons import DRIFTED, EMPTY, UNDERUTILIZED
from moorage.questions.cost.savings.changes import Change, Today, hourly
from moorage.questions.plan.plan import Answer

# A node whose pods come and go may never be quiet for this long. A shorter wait ends by itself.
_LONG_WAIT_SECONDS = 60 * 60
_DEFAULT_BUDGET = {"nodes": "10%"}
_RISK = (
    "Its running pods can then be evicted at any time. Those that must not be need a "
    "PodDisruptionBudget, or the annotation karpenter.sh/do-not-disrupt."
)


def propose(today: Today) -> Iterator[Change]:
    for pool in today.pools.values():
        nodes = [node for node in today.paid[pool.name] if node.name in today.claims]
        if not nodes or pool.spec.replicas is not None:
            continue
        steps, settings = _allowing(today, pool, [today.claims[node.name] for node in nodes])
        if settings:
            yield Change(
                name=f"consolidation-{pool.name}",
                kind="consolidation",
                title=f"Let {pool} consolidate",
                steps=steps,
                edits=[today.edit(pool, {"spec": {"disruption": settings}})],
                estimate=hourly(nodes),
                is_used=partial(_gives_up_a_node, pool.name),
                risks=[_RISK],
            )


def allows_repacking(pool: NodePool) -> bool:
    """Say whether the pool ever lets nodes that run pods be consolidated."""
    closed = (budget for budget in pool.budgets if not budget.amount)
    return pool.consolidates and not any(_always_limits(one, UNDERUTILIZED) for one in closed)


def _allowing(today: Today, pool: NodePool, claims: Sequence[NodeClaim]) -> tuple[list[str], Json]:
    """Return the steps that let the pool consolidate, and the fields of `disruption` they set."""
    given, steps, settings = pool.spec.disruption, [], dict[str, object]()
    if given.consolidation_policy == "WhenEmpty":
        settings["consolidationPolicy"] = "WhenEmptyOrUnderutilized"
        steps.append("Change its consolidationPolicy from WhenEmpty to WhenEmptyOrUnderutilized.")
    if any(map(_forbids_consolidation, pool.budgets)):
        settings["budgets"] = _budgets(today, pool)
        steps.append("Lift its budget of 0 nodes for the reasons Empty and Underutilized.")
    # No time passes in a plan, so even a short wait holds back nodes that have no age.
    wait = pool.consolidate_after
    all_wait = all(claim.created + wait > today.cluster.now for claim in claims)
    if wait >= _LONG_WAIT_SECONDS or (settings and wait and all_wait):
        settings["consolidateAfter"] = "0s"
        steps.append(f"Change its consolidateAfter from {given.consolidate_after} to 0s.")
    return steps, settings


def _forbids_consolidation(budget: NodePoolBudget) -> bool:
    return not budget.amount and (
        _always_limits(budget, EMPTY) or _always_limits(budget, UNDERUTILIZED)
    )


def _always_limits(budget: NodePoolBudget, reason: str) -> bool:
    """Say whether it applies at all times. One with a schedule only puts a drain off."""
    return not budget.schedule and (not budget.reasons or reason in budget.reasons)


def _budgets(today: Today, pool: NodePool) -> list[Json]:
    """Return the pool's budgets, of which those that forbade consolidation hold for drift alone."""
    written = today.cluster.document(pool)["spec"]["disruption"]["budgets"]
    budgets, kept = [], []
    for budget, text in zip(pool.budgets, written, strict=True):
        if not _forbids_consolidation(budget):
            budgets.append(text)
            kept.append(budget)
        elif _always_limits(budget, DRIFTED):
            budgets.append(text | {"reasons": [DRIFTED]})
    # With no budget left for a reason, all nodes could be drained at once.
    reasons = (EMPTY, UNDERUTILIZED)
    open_to = [why for why in reasons if not any(_always_limits(one, why) for one in kept)]
    return [*budgets, _DEFAULT_BUDGET | {"reasons": open_to}] if open_to else budgets


def _gives_up_a_node(pool: str, answer: Answer) -> bool:
    bill = answer.summary.bill
    return bill is not None and any(node.pool == pool for node in bill.given_up)
