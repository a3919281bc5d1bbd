"""Topology spread: hard constraints, soft ones, and the default for pods that have none."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from moorage.api.core.pod import PodSelector, Shape, SpreadConstraint
from moorage.api.meta.selectors import HOSTNAME, NOTHING, ZONE
from moorage.api.reasons import FilterRule
from moorage.api.wording import some
from moorage.ledger.arrays import Counts, Mask, Points, Rows
from moorage.ledger.nodes import ABSENT, Domains
from moorage.ledger.topology import DomainCounts, Query
from moorage.placement.framework import Check, IncomingPod, Score, node_names
from moorage.placement.plugins import node_affinity, taint_toleration

_DEFAULT_SKEWS = (HOSTNAME, 3), (ZONE, 5)
_MOST_DOMAINS_NAMED = 6
_Spreads = list[SpreadConstraint]
_Scorer = Callable[[Rows], Points]


def checks(incoming: IncomingPod) -> Iterator[Check]:
    spreads = [spread for spread in incoming.shape.spreads if spread.required]
    for spread in spreads:
        yield from _hard_checks(incoming, spread, _domains(incoming, spread, spreads))


def scores(incoming: IncomingPod) -> Iterator[Score]:
    if spreads := [spread for spread in incoming.shape.spreads if not spread.required]:
        yield Score("spread", 2, _soft_points(incoming, spreads, needed=spreads))


def default_scores(incoming: IncomingPod) -> Iterator[Score]:
    """Yield kube-scheduler's default spread, for a workload's pod that has no constraints."""
    shape = incoming.shape
    if not shape.spreads and (siblings := incoming.ledger.selectors.siblings(shape)).requirements:
        pods = PodSelector(siblings, (shape.namespace,))
        spreads = [SpreadConstraint(pods, key, max_skew=skew) for key, skew in _DEFAULT_SKEWS]
        yield Score("spread", 2, _soft_points(incoming, spreads, needed=[]))


def counts_itself(shape: Shape, spread: SpreadConstraint) -> bool:
    return bool(spread.pods.labels.requirements) and spread.pods.labels.matches(shape.labels)


def hard_counts(incoming: IncomingPod, spread: SpreadConstraint) -> tuple[Domains, Counts]:
    """Return the domains of a hard constraint, and how many matching pods each of them has."""
    domains = _domains(incoming, spread, [rule for rule in incoming.shape.spreads if rule.required])
    return domains, incoming.count_reader(_matching(incoming, spread, domains))()[:-1]


def _hard_checks(
    incoming: IncomingPod, spread: SpreadConstraint, domains: Domains
) -> Iterator[Check]:
    nodes = incoming.ledger.nodes
    matching = _matching(incoming, spread, domains)
    read = incoming.count_reader(matching)
    allowance = spread.max_skew - spread.pods.labels.matches(incoming.shape.labels)
    has_enough_domains = domains.size >= spread.min_domains

    def within_skew(rows: Rows) -> Mask:
        counts = read()
        fewest = int(counts[counts[:-1].argmin()]) if has_enough_domains else 0
        passing = counts <= min(fewest + allowance, 2**31 - 1)
        passing[-1] = True  # Nodes outside every domain are refused by other checks.
        return passing[domains.of_row[rows]]

    codes = nodes.label(spread.topology_key).codes
    if nodes.domains(spread.topology_key).leaves_some_out:
        yield Check(
            FilterRule.SPREAD_LABEL, lambda rows: codes[rows] != ABSENT, _describe_labels, ()
        )
    yield Check(FilterRule.SPREAD, within_skew, _describe_skew, [matching])


def _soft_points(incoming: IncomingPod, spreads: _Spreads, needed: _Spreads) -> _Scorer:
    """Return a score that prefers the domains with fewest matching pods.

    A node that lacks the key of a `needed` constraint gets no points, and affects no other node.
    """
    first, *others = (_summand(incoming, spread, needed) for spread in spreads)
    all_have_keys = _have_keys(incoming, needed, incoming.ledger.nodes.rows).all()

    def points(rows: Rows) -> Points:
        crowding = first(rows)
        for summand in others:
            crowding += summand(rows)
        crowding = np.floor(crowding + 0.5)
        most, least = crowding[crowding.argmax()], crowding[crowding.argmin()]
        if most == least:
            return np.full(len(rows), 100.0)
        result: Points = np.floor((most + least - crowding) * 100 / most)
        return result

    def points_with_keys(rows: Rows) -> Points:
        result = np.zeros(len(rows))
        scored = _have_keys(incoming, needed, rows)
        if scored.any():
            result[scored] = points(rows[scored])
        return result

    return points if all_have_keys else points_with_keys


def _summand(incoming: IncomingPod, spread: SpreadConstraint, needed: _Spreads) -> _Scorer:
    """Return one constraint's part in how crowded each node's domain is."""
    nodes = incoming.ledger.nodes
    per_node = spread.topology_key == HOSTNAME
    domains = nodes.domain_per_node() if per_node else _domains(incoming, spread, needed)
    read = incoming.count_reader(_matching(incoming, spread, domains))
    codes = nodes.label(spread.topology_key).codes
    some_lack_key = nodes.domains(spread.topology_key).leaves_some_out

    def summand(rows: Rows) -> Points:
        here = domains.of_row[rows]
        size = len(rows) if per_node else np.count_nonzero(np.bincount(here))
        crowding = read()[here].astype(np.float64)
        crowding *= math.log(size + 2)
        crowding += spread.max_skew - 1.0
        if some_lack_key:
            crowding *= codes[rows] != ABSENT
        return crowding

    return summand


def _domains(incoming: IncomingPod, spread: SpreadConstraint, needed: _Spreads) -> Domains:
    """Return the domains of a constraint, made of the nodes that its policies count."""
    nodes = incoming.ledger.nodes
    eligible = _have_keys(incoming, needed, nodes.rows)
    if spread.honours_affinity:
        eligible &= node_affinity.matching_nodes(incoming, nodes.rows)
    if spread.honours_taints:
        eligible &= taint_toleration.tolerated(incoming, nodes.rows)
    return nodes.domains(spread.topology_key, eligible)


def _have_keys(incoming: IncomingPod, spreads: _Spreads, rows: Rows) -> Mask:
    have = np.ones(len(rows), dtype=np.bool_)
    for spread in spreads:
        have &= incoming.ledger.nodes.label(spread.topology_key).codes[rows] != ABSENT
    return have


def _matching(incoming: IncomingPod, spread: SpreadConstraint, domains: Domains) -> DomainCounts:
    # Here, unlike anywhere else, an empty selector counts no pods.
    pods = spread.pods if spread.pods.labels.requirements else PodSelector(NOTHING, ())
    query = Query((pods,), domains, without="terminating")
    return incoming.ledger.topology.count_matching(query)


def _describe_labels(incoming: IncomingPod, rows: Rows) -> str:
    keys = [spread.topology_key for spread in incoming.shape.spreads if spread.required]
    return f"It spreads over {some(keys)}, which is not on {node_names(incoming, rows)}."


def _describe_skew(incoming: IncomingPod, rows: Rows) -> str:
    nodes, sentences = incoming.ledger.nodes, []
    for spread in (spread for spread in incoming.shape.spreads if spread.required):
        key, (domains, by_domain) = spread.topology_key, hard_counts(incoming, spread)
        counts = {
            nodes[row].labels[key]: int(by_domain[domains.of_row[row]])
            for row in nodes.rows.tolist()
            if domains.of_row[row] != domains.size
        }
        if len(counts) > _MOST_DOMAINS_NAMED:
            emptiest, most = min(counts, key=counts.__getitem__), max(counts.values())
            found = f"{emptiest} has {counts[emptiest]:,}, and others up to {most:,}"
        else:
            parts = [f"{name} has {count:,}" for name, count in sorted(counts.items())]
            found = some(parts, _MOST_DOMAINS_NAMED)
        sentences.append(f"maxSkew is {spread.max_skew} over {key}: {found}.")
        if len(counts) < spread.min_domains:
            sentences.append(f"minDomains is {spread.min_domains}.")
    return " ".join(sentences)
