"""Pod affinity and anti-affinity: the newcomer's own, and that of the pods already placed."""

from collections.abc import Callable, Iterator

import numpy as np

from moorage.api.core.pod import Presence
from moorage.api.core.pod_affinity import PodSelector, Term
from moorage.ledger.arrays import Counts, Mask, Points, Rows
from moorage.ledger.topology import Query, Tally
from moorage.placement.framework import Check, Newcomer, Score


class _Neighbours:
    """Counts some pods in each node's domain. A node without the label has none."""

    def __init__(self, newcomer: Newcomer, tally: Tally) -> None:
        self._read = newcomer.reader(tally)
        self._domain_of, self._outside = tally.domains.of_row, tally.domains.size

    def near(self, rows: Rows) -> Counts:
        domains = self._domain_of[rows]
        counts: Counts = self._read()[domains] * (domains != self._outside)
        return counts

    def labelled(self, rows: Rows) -> Mask:
        return np.not_equal(self._domain_of[rows], self._outside)

    def exist(self) -> bool:
        return bool(self._read()[:-1].any())


def checks(newcomer: Newcomer) -> Iterator[Check]:
    census, shape = newcomer.ledger.census, newcomer.shape
    if attracting := [term for term in shape.terms if term.required and not term.repels]:
        yield Check("node(s) didn't match pod affinity rules", _beside(newcomer, attracting))
    for term in shape.terms:
        if term.repels:
            avoided = _selected(newcomer, (term.pods,), term.topology_key)
            yield Check("node(s) didn't match pod anti-affinity rules", _away(avoided), True)
    for term in census.terms_about(shape):
        if term.repels:
            objectors = _Neighbours(newcomer, census.carriers(term))
            reason = "node(s) didn't satisfy existing pods anti-affinity rules"
            yield Check(reason, _away(objectors), True)


def scores(newcomer: Newcomer) -> Iterator[Score]:
    census, shape = newcomer.ledger.census, newcomer.shape
    pulls = [
        (term.weight, _selected(newcomer, (term.pods,), term.topology_key))
        for term in shape.terms
        if not term.required
    ] + [
        (term.weight, _Neighbours(newcomer, census.carriers(term)))
        for term in census.terms_about(shape)
        if not term.repels
    ]

    def points(rows: Rows) -> Points:
        total = np.zeros(len(rows))
        for weight, neighbours in pulls:
            total += float(weight) * neighbours.near(rows)
        total -= total.min()
        span = total.max()
        return np.floor(100 * (total / span)) if span else total

    if pulls:
        yield Score("pod affinity", 2, points, seeks_few=any(weight > 0 for weight, _ in pulls))


def _selected(
    newcomer: Newcomer, pods: tuple[PodSelector, ...], key: str, without: Presence | None = None
) -> _Neighbours:
    ledger = newcomer.ledger
    tally = ledger.census.tally(Query(pods, ledger.nodes.domains(key), without))
    return _Neighbours(newcomer, tally)


def _away(neighbours: _Neighbours) -> Callable[[Rows], Mask]:
    return lambda rows: neighbours.near(rows) == 0


def _beside(newcomer: Newcomer, terms: list[Term]) -> Callable[[Rows], Mask]:
    """Only a pod that matches all the terms counts for any of them."""
    pods = tuple(term.pods for term in terms)
    wanted = [_selected(newcomer, pods, term.topology_key, "nominated") for term in terms]
    may_be_first = all(newcomer.ledger.groups.selects(each, newcomer.shape) for each in pods)

    def passes(rows: Rows) -> Mask:
        is_first = may_be_first and not any(each.exist() for each in wanted)
        passing = np.ones(len(rows), dtype=np.bool_)
        for each in wanted:
            passing &= each.labelled(rows) if is_first else each.near(rows) > 0
        return passing

    return passes
