"""Filter and score nodes by `nodeSelector` and node affinity."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from moorage.api.core.pod import RequiredNodeAffinity
from moorage.api.meta.selectors import Selector
from moorage.api.reasons import FilterRule
from moorage.api.wording import format_selector, some
from moorage.ledger.arrays import Mask, Points, Rows
from moorage.placement.framework import Check, IncomingPod, Score, UnplaceableError, normalize_score


def checks(incoming: IncomingPod) -> Iterator[Check]:
    if incoming.shape.needs.nodes != RequiredNodeAffinity():
        yield Check(FilterRule.NODE_AFFINITY, partial(matching_nodes, incoming), _describe)


def name_check(named: Rows) -> Check:
    """Return the check that passes only the nodes that `named_nodes` gave."""
    return Check(FilterRule.NODE_NAME, lambda rows: np.isin(rows, named), _describe)


def scores(incoming: IncomingPod) -> Iterator[Score]:
    nodes, preferences = incoming.ledger.nodes, incoming.shape.needs.preferences

    def weigh() -> Points:
        weights = np.zeros(len(nodes.nodes))
        for term in preferences:
            weights[nodes.rows] += term.weight * nodes.matching_any((term.preference,), nodes.rows)
        return weights

    def points(rows: Rows) -> Points:
        return normalize_score(weights[rows])

    if preferences:
        weights = nodes.cached(("preferences", preferences), weigh)
        yield Score("node affinity", 2, points, node_local=True, favours_few=True)


def matching_nodes(incoming: IncomingPod, rows: Rows) -> Mask:
    nodes, affinity = incoming.ledger.nodes, incoming.shape.needs.nodes
    return nodes.selected_by(affinity.selector, rows) & nodes.matching_any(affinity.terms, rows)


def named_nodes(affinity: RequiredNodeAffinity) -> set[str] | None:
    """Return the only nodes that can match, if every term names some, as a daemon pod's does."""
    names: set[str] = set()
    for term in affinity.terms:
        listed = [set(field.values) for field in term.match_fields if field.operator == "In"]
        if not listed:
            return None
        names |= set.intersection(*listed)
    if affinity.terms and not names:
        raise UnplaceableError("pod affinity terms conflict")
    return names or None


def _describe(incoming: IncomingPod, rows: Rows) -> str:
    nodes, affinity = incoming.ledger.nodes, incoming.shape.needs.nodes
    wanted = [format_selector(affinity.selector)] if affinity.selector.requirements else []
    wanted += [" or ".join(map(format_selector, affinity.terms))] if affinity.terms else []
    in_terms = (requirement for term in affinity.terms for requirement in term.match_expressions)
    rules = dict.fromkeys((*affinity.selector.requirements, *in_terms))
    unmet = [rule for rule in rules if not nodes.selected_by(Selector((rule,)), nodes.rows).any()]
    sentences = [f"It needs a node with {', and '.join(wanted)}."]
    for key in (rule.key for rule in unmet[:2]):
        labels = (nodes[row].labels for row in rows.tolist())
        if values := sorted({of_node[key] for of_node in labels if key in of_node}):
            sentences.append(f"For {key} they have {some(values)}.")
        else:
            sentences.append(f"No node has the label {key}.")
    return " ".join(sentences)
