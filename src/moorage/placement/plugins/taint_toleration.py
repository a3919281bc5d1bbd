"""Filter nodes by cordons and taints, and score them by `PreferNoSchedule` taints."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from moorage.api.core.node import CORDON, OUT_OF_SERVICE, Taint
from moorage.api.reasons import FilterRule
from moorage.api.wording import counted, format_taint, some
from moorage.ledger.arrays import Amounts, Mask, Points, Rows
from moorage.placement.framework import Check, IncomingPod, Score, node_names, normalize_score


def checks(incoming: IncomingPod) -> Iterator[Check]:
    nodes, tolerations = incoming.ledger.nodes, incoming.shape.needs.tolerations
    if not CORDON.is_tolerated(tolerations):
        yield Check(FilterRule.CORDON, lambda rows: ~nodes.cordoned[rows], _describe_cordons)
    # Even a pod that tolerates a drain's taint would be evicted, and come back for ever.
    if not incoming.shape.is_daemon_or_static and nodes.draining.any():
        yield Check(FilterRule.CORDON, lambda rows: ~nodes.draining[rows], _describe_cordons)
    yield Check(FilterRule.TAINT, lambda rows: tolerated(incoming, rows), _describe_taints)


def scores(incoming: IncomingPod) -> Iterator[Score]:
    untolerated = _untolerated(incoming, hard=False)

    def points(rows: Rows) -> Points:
        return 100 - normalize_score(untolerated[rows].astype(np.float64))

    if untolerated.any():
        yield Score("taints", 3, points, node_local=True)


def tolerated(incoming: IncomingPod, rows: Rows) -> Mask:
    return np.equal(_untolerated(incoming, hard=True)[rows], 0)


def softly_tolerated(incoming: IncomingPod, rows: Rows) -> Mask:
    """Mark the nodes whose `PreferNoSchedule` taints the pod all tolerates."""
    return np.equal(_untolerated(incoming, hard=False)[rows], 0)


def _untolerated(incoming: IncomingPod, *, hard: bool) -> Amounts:
    """Count on each node the hard taints, or the soft ones, that are not tolerated."""
    nodes, tolerations = incoming.ledger.nodes, incoming.shape.needs.tolerations

    def count(taints: tuple[Taint, ...] | None) -> int:
        return sum(
            taint.is_hard == hard and not taint.is_tolerated(tolerations) for taint in taints or ()
        )

    key = "untolerated", tolerations, hard
    return nodes.cached(key, lambda: nodes.taints.map(np.arange(len(nodes.nodes)), count))


def _describe_cordons(incoming: IncomingPod, rows: Rows) -> str:
    return f"Cordoned: {node_names(incoming, rows)}."


def _describe_taints(incoming: IncomingPod, rows: Rows) -> str:
    counts, tolerations = Counter[str](), incoming.shape.needs.tolerations
    for row in rows.tolist():
        taints = incoming.ledger.nodes[row].taints
        # An outage's own taint says it all, so the node's others are left out.
        outage = [taint for taint in taints if taint.key == OUT_OF_SERVICE]
        hard = (taint for taint in outage or taints if taint.is_hard)
        counts.update(format_taint(taint) for taint in hard if not taint.is_tolerated(tolerations))
    found = [f"{taint} ({counted(count, 'node')})" for taint, count in counts.most_common()]
    return f"It does not tolerate {some(found)}."
