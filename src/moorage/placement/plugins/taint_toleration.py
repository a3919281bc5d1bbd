"""Cordons and taints."""

from collections.abc import Iterator

import numpy as np

from moorage.api.core.taints import CORDON, Taint, Toleration
from moorage.ledger.arrays import Amounts, Mask, Rows
from moorage.ledger.nodes import NodeTable
from moorage.placement.framework import Check, IncomingPod, Score, share_of_largest


def checks(incoming: IncomingPod) -> Iterator[Check]:
    nodes, tolerations = incoming.ledger.nodes, incoming.shape.needs.tolerations
    if not CORDON.is_tolerated(tolerations):
        yield Check("node(s) were unschedulable", lambda rows: ~nodes.cordoned[rows])
    elif not incoming.shape.is_daemon_or_static:  # It would be evicted, and come back for ever.
        yield Check("node(s) were unschedulable", lambda rows: ~nodes.draining[rows])
    yield Check("node(s) had untolerated taint(s)", lambda rows: tolerated(incoming, rows))


def scores(incoming: IncomingPod) -> Iterator[Score]:
    untolerated = _untolerated(incoming.ledger.nodes, incoming.shape.needs.tolerations, hard=False)
    if untolerated.any():
        yield Score(
            "taints",
            3,
            lambda rows: 100 - share_of_largest(untolerated[rows].astype(np.float64)),
            node_local=True,
        )


def tolerated(incoming: IncomingPod, rows: Rows) -> Mask:
    untolerated = _untolerated(incoming.ledger.nodes, incoming.shape.needs.tolerations, hard=True)
    return np.equal(untolerated[rows], 0)


def welcoming(incoming: IncomingPod, rows: Rows) -> Mask:
    """Nodes that do not even prefer to keep the pod off."""
    untolerated = _untolerated(incoming.ledger.nodes, incoming.shape.needs.tolerations, hard=False)
    return np.equal(untolerated[rows], 0)


def _untolerated(nodes: NodeTable, tolerations: tuple[Toleration, ...], *, hard: bool) -> Amounts:
    def count(taints: tuple[Taint, ...] | None) -> int:
        return sum(t.is_hard == hard and not t.is_tolerated(tolerations) for t in taints or ())

    return nodes.cached(
        ("untolerated", tolerations, hard),
        lambda: nodes.taints.map(np.arange(len(nodes.nodes)), count),
    )
