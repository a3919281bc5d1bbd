"""Pod affinity and anti-affinity: the incoming pod's own, and that of the pods already placed."""

from collections.abc import Callable, Iterator

import numpy as np

from moorage.api.core.pod import AffinityTerm, PodSelector, Presence
from moorage.api.meta.selectors import HOSTNAME
from moorage.api.reasons import FilterRule
from moorage.api.wording import format_selector, some
from moorage.ledger.arrays import Counts, Mask, Points, Rows, as_rows
from moorage.ledger.topology import DomainCounts, Query
from moorage.placement.framework import Check, IncomingPod, Score


class _NearbyPods:
    """Counts some pods in each node's topology domain. A node without the label counts none."""

    def __init__(self, incoming: IncomingPod, domain_counts: DomainCounts) -> None:
        self.domain_counts = domain_counts
        self._read = incoming.count_reader(domain_counts)
        self._domain_of, self._outside = domain_counts.domains.of_row, domain_counts.domains.size

    def near(self, rows: Rows) -> Counts:
        domains = self._domain_of[rows]
        counts: Counts = self._read()[domains] * (domains != self._outside)
        return counts

    def labelled(self, rows: Rows) -> Mask:
        return np.not_equal(self._domain_of[rows], self._outside)

    def exist(self) -> bool:
        return bool(self._read()[:-1].any())


def checks(incoming: IncomingPod) -> Iterator[Check]:
    topology, shape = incoming.ledger.topology, incoming.shape
    if affinity_terms := _required_affinity(incoming):
        yield _beside(incoming, affinity_terms)
    for term in shape.terms:
        if term.is_required_anti_affinity:
            avoided = _selected(incoming, (term.pods,), term.topology_key)
            yield _away(avoided, FilterRule.POD_ANTI_AFFINITY, _describe_anti_affinity)
    for term in topology.terms_about(shape):
        if term.is_required_anti_affinity:
            existing = _NearbyPods(incoming, topology.count_with_term(term))
            yield _away(existing, FilterRule.EXISTING_ANTI_AFFINITY, _describe_existing)


def scores(incoming: IncomingPod) -> Iterator[Score]:
    topology, shape = incoming.ledger.topology, incoming.shape
    weighted_terms = [
        (term.weight, _selected(incoming, (term.pods,), term.topology_key))
        for term in shape.terms
        if not term.required
    ] + [
        (term.weight, _NearbyPods(incoming, topology.count_with_term(term)))
        for term in topology.terms_about(shape)
        if not term.is_required_anti_affinity
    ]

    def points(rows: Rows) -> Points:
        total = np.zeros(len(rows))
        for weight, nearby in weighted_terms:
            total += float(weight) * nearby.near(rows)
        total -= total.min()
        span = total.max()
        return np.floor(100 * (total / span)) if span else total

    if weighted_terms:
        attracts = any(weight > 0 for weight, _ in weighted_terms)
        yield Score("pod affinity", 2, points, favours_few=attracts)


def has_neighbours(incoming: IncomingPod, row: int) -> bool:
    """Say whether a node has the pods that the incoming pod must share that very node with."""
    terms = _required_affinity(incoming)
    is_local = any(term.topology_key == HOSTNAME for term in terms)
    return not is_local or bool(_beside(incoming, terms).passes(as_rows([row]))[0])


def _required_affinity(incoming: IncomingPod) -> list[AffinityTerm]:
    terms = incoming.shape.terms
    return [term for term in terms if term.required and not term.is_required_anti_affinity]


def _selected(
    incoming: IncomingPod, pods: tuple[PodSelector, ...], key: str, without: Presence | None = None
) -> _NearbyPods:
    """Count the pods that match all these selectors, less those in the state `without`."""
    ledger = incoming.ledger
    domain_counts = ledger.topology.count_matching(Query(pods, ledger.nodes.domains(key), without))
    return _NearbyPods(incoming, domain_counts)


def _away(
    nearby: _NearbyPods, rule: FilterRule, describe: Callable[[IncomingPod, Rows], str]
) -> Check:
    return Check(rule, lambda rows: nearby.near(rows) == 0, describe, [nearby.domain_counts])


def _beside(incoming: IncomingPod, terms: list[AffinityTerm]) -> Check:
    """Return the check of required affinity. Only a pod that matches all the terms counts.

    If there is no such pod yet and the incoming pod is one, it may be the first.
    """
    pods = tuple(term.pods for term in terms)
    wanted = [_selected(incoming, pods, term.topology_key, "nominated") for term in terms]
    selects = incoming.ledger.selectors.selects
    may_be_first = all(selects(selector, incoming.shape) for selector in pods)

    def passes(rows: Rows) -> Mask:
        is_first = may_be_first and not any(nearby.exist() for nearby in wanted)
        passing = np.ones(len(rows), dtype=np.bool_)
        for nearby in wanted:
            passing &= nearby.labelled(rows) if is_first else nearby.near(rows) > 0
        return passing

    counts = [nearby.domain_counts for nearby in wanted]
    return Check(FilterRule.POD_AFFINITY, passes, _describe_affinity, counts)


def _describe_affinity(incoming: IncomingPod, rows: Rows) -> str:
    return f"It must share {_in_words(_required_affinity(incoming))}."


def _describe_anti_affinity(incoming: IncomingPod, rows: Rows) -> str:
    terms = [term for term in incoming.shape.terms if term.is_required_anti_affinity]
    return f"It must not share {_in_words(terms)}."


def _describe_existing(incoming: IncomingPod, rows: Rows) -> str:
    about_it = incoming.ledger.topology.terms_about(incoming.shape)
    terms = [term for term in about_it if term.is_required_anti_affinity]
    return f"Pods that are there will not share {_in_words(terms)}."


def _in_words(terms: list[AffinityTerm]) -> str:
    phrases = []
    for term in terms:
        place = "node" if term.topology_key == HOSTNAME else term.topology_key
        phrases.append(f"a {place} with a pod that has {format_selector(term.pods.labels)}")
    return some(phrases)
