"""Keep a pod to the nodes whose kubelets declare the features that its spec uses."""

from collections.abc import Iterator

from moorage.api.core.node import features_by_pool
from moorage.api.karpenter.labels import POOL
from moorage.api.reasons import FilterRule
from moorage.api.wording import some
from moorage.ledger.arrays import Mask, Rows
from moorage.placement.framework import Check, IncomingPod, refused_by


def checks(incoming: IncomingPod) -> Iterator[Check]:
    if not (needed := incoming.shape.needs.features):
        return
    nodes, lacking = incoming.ledger.nodes, pools_lacking(incoming)

    def declare(rows: Rows) -> Mask:
        # A node that is yet to come is like those of its pool. If there are none, it is tried.
        passing = nodes.label(POOL).map(rows, lambda pool: pool not in lacking) > 0
        for index, row in enumerate(rows.tolist()):
            if (node := nodes.nodes[row]) and not node.expected:
                passing[index] = needed <= node.features
        return passing

    yield Check(FilterRule.FEATURES, declare, _describe, counts=())


def pools_lacking(incoming: IncomingPod) -> frozenset[str]:
    """Return the pools that have nodes, none of which declares a feature that the pod needs."""
    nodes, needed = incoming.ledger.cluster_nodes, incoming.shape.needs.features
    by_pool = nodes.cached("features", lambda: features_by_pool(nodes.real())) if needed else {}
    return frozenset(pool for pool, declared in by_pool.items() if not needed <= declared)


def _describe(incoming: IncomingPod, rows: Rows) -> str:
    needed = some(sorted(incoming.shape.needs.features))
    return f"It needs {needed} in a node's status.declaredFeatures. {refused_by(incoming, rows)}"
