"""Cordons and taints."""

from collections.abc import Iterator

import numpy as np

from moorage.api.core.taints import CORDON, Taint, Toleration
from moorage.ledger.arrays import Amounts, Mask, Rows
from moorage.ledger.nodes import NodeTable
from moorage.placement.framework import Check, Newcomer, Score, share_of_largest


def checks(newcomer: Newcomer) -> Iterator[Check]:
    nodes, tolerations = newcomer.ledger.nodes, newcomer.shape.needs.tolerations
    if not CORDON.is_tolerated(tolerations):
        yield Check("node(s) were unschedulable", lambda rows: ~nodes.cordoned[rows])
    elif not newcomer.shape.stays_with_node:  # It would be evicted, and come back for ever.
        yield Check("node(s) were unschedulable", lambda rows: ~nodes.draining[rows])
    yield Check("node(s) had untolerated taint(s)", lambda rows: tolerated(newcomer, rows))


def scores(newcomer: Newcomer) -> Iterator[Score]:
    untolerated = _untolerated(newcomer.ledger.nodes, newcomer.shape.needs.tolerations, hard=False)
    if untolerated.any():
        yield Score(
            "taints",
            3,
            lambda rows: 100 - share_of_largest(untolerated[rows].astype(np.float64)),
            node_local=True,
        )


def tolerated(newcomer: Newcomer, rows: Rows) -> Mask:
    untolerated = _untolerated(newcomer.ledger.nodes, newcomer.shape.needs.tolerations, hard=True)
    return np.equal(untolerated[rows], 0)


def welcoming(newcomer: Newcomer, rows: Rows) -> Mask:
    """Nodes that do not even prefer to keep the pod off."""
    untolerated = _untolerated(newcomer.ledger.nodes, newcomer.shape.needs.tolerations, hard=False)
    return np.equal(untolerated[rows], 0)


def _untolerated(nodes: NodeTable, tolerations: tuple[Toleration, ...], *, hard: bool) -> Amounts:
    def count(taints: tuple[Taint, ...] | None) -> int:
        return sum(t.is_hard == hard and not t.is_tolerated(tolerations) for t in taints or ())

    return nodes.remembered(
        ("untolerated", tolerations, hard),
        lambda: nodes.taints.map(np.arange(len(nodes.nodes)), count),
    )
