"""`nodeSelector` and node affinity."""

from collections.abc import Iterator

import numpy as np

from moorage.api.core.pod import RequiredNodeAffinity
from moorage.ledger.arrays import Mask, Points, Rows
from moorage.placement.framework import (
    Check,
    IncomingPod,
    Score,
    UnplaceableError,
    share_of_largest,
)

NOT_NAMED = "node(s) didn't satisfy plugin(s) [NodeAffinity]"


def checks(incoming: IncomingPod) -> Iterator[Check]:
    if incoming.shape.needs.nodes != RequiredNodeAffinity():
        reason = "node(s) didn't match Pod's node affinity/selector"
        yield Check(reason, lambda rows: chosen(incoming, rows))


def scores(incoming: IncomingPod) -> Iterator[Score]:
    nodes, preferences = incoming.ledger.nodes, incoming.shape.needs.preferences

    def weigh() -> Points:
        weights = np.zeros(len(nodes.nodes))
        for each in preferences:
            weights[nodes.rows] += each.weight * nodes.matching_any((each.preference,), nodes.rows)
        return weights

    if preferences:
        weights = nodes.cached(("preferences", preferences), weigh)
        yield Score(
            "node affinity",
            2,
            lambda rows: share_of_largest(weights[rows]),
            node_local=True,
            seeks_few=True,
        )


def chosen(incoming: IncomingPod, rows: Rows) -> Mask:
    nodes, choice = incoming.ledger.nodes, incoming.shape.needs.nodes
    return nodes.selected_by(choice.selector, rows) & nodes.matching_any(choice.terms, rows)


def named_nodes(choice: RequiredNodeAffinity) -> set[str] | None:
    """The only nodes worth a look, where every term names some, as a daemon pod's does."""
    names: set[str] = set()
    for term in choice.terms:
        listed = [set(each.values) for each in term.match_fields if each.operator == "In"]
        if not listed:
            return None
        names |= set.intersection(*listed)
    if choice.terms and not names:
        raise UnplaceableError("pod affinity terms conflict")
    return names or None
