"""How many pods of some kind each topology domain holds, kept current as pods come and go."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from moorage.api.core.pod import Presence, Shape
from moorage.api.core.pod_affinity import AffinityTerm, PodSelector
from moorage.api.meta.indexes import LabelIndex, SelectorIndex
from moorage.api.meta.selectors import Selector
from moorage.ledger.arrays import Counts
from moorage.ledger.columns import Domains
from moorage.ledger.nodes import NodeTable
from moorage.ledger.resources import NodeResources
from moorage.ledger.selectors import PodSelectors

_TALLY_OVERHEAD_BYTES = 1024


class Query(NamedTuple):
    """Pods that match all the selectors, but for those of one presence."""

    selectors: tuple[PodSelector, ...]
    domains: Domains
    without: Presence | None = None


class DomainCounts:
    """Pods per domain. The last count is of those on nodes outside every domain."""

    def __init__(self, domains: Domains) -> None:
        self.domains = domains
        self.counts: Counts = np.zeros(domains.size + 1, dtype=np.int32)
        self.count_at = self.counts.data
        self.domain_at = domains.of_row.data


class ShapePods:
    """The placed pods of one shape."""

    __slots__ = ("demand", "domain_counts", "rows", "shape")

    def __init__(self, shape: Shape, room: NodeResources) -> None:
        self.shape = shape
        self.demand = room.demand(shape.needs.requests)
        self.rows: dict[int, int] = {}
        self.domain_counts: list[DomainCounts] = []

    def change(self, row: int, by: int) -> None:
        rows = self.rows
        rows[row] = count = rows.get(row, 0) + by
        if not count:
            del rows[row]
        for tally in self.domain_counts:
            tally.count_at[tally.domain_at[row]] += by

    def join(self, tally: DomainCounts) -> None:
        self.domain_counts.append(tally)
        for row, count in self.rows.items():
            tally.count_at[tally.domain_at[row]] += count


class TopologyCounts:
    """A tally is built when first asked for, and is good until `revision` changes."""

    def __init__(self, nodes: NodeTable, room: NodeResources, groups: PodSelectors) -> None:
        self.revision = 0
        self.count_bytes = 0
        self.by_shape: dict[Shape, ShapePods] = {}
        self._nodes, self._room, self._groups = nodes, room, groups
        self._by_label: LabelIndex[ShapePods] = LabelIndex()
        self._emptied: set[ShapePods] = set()
        self._tallies: dict[Hashable, DomainCounts] = {}
        self._queries: SelectorIndex[Query] = SelectorIndex()
        self._carriers: dict[AffinityTerm, dict[ShapePods, None]] = {}
        self._terms: SelectorIndex[AffinityTerm] = SelectorIndex()

    def enter(self, shape: Shape, row: int) -> ShapePods:
        population = self.by_shape.get(shape) or self._add_population(shape)
        population.change(row, 1)
        return population

    def leave(self, shape: Shape, row: int) -> ShapePods:
        population = self.by_shape[shape]
        population.change(row, -1)
        if not population.rows:
            self._emptied.add(population)
        return population

    def with_labels(self, selector: Selector) -> list[ShapePods]:
        found = self._by_label.candidates(selector)
        return [each for each in found if selector.matches(each.shape.labels)]

    def count_matching(self, query: Query) -> DomainCounts:
        if query not in self._tallies:
            labels = query.selectors[0].labels
            found = self._by_label.candidates(labels)
            self._add_tally(query, query.domains, (p for p in found if self._answers(query, p)))
            self._queries.add(query, labels)
        return self._tallies[query]

    def terms_about(self, shape: Shape) -> list[AffinityTerm]:
        """The terms of placed pods that select a pod of this shape."""
        terms = self._terms.candidates(shape.labels)
        return [term for term in terms if self._groups.selects(term.pods, shape)]

    def count_with_term(self, term: AffinityTerm) -> DomainCounts:
        """The placed pods that have this term."""
        if term not in self._tallies:
            carriers = self._carriers[term]
            each_time = (p for p in carriers for _ in range(p.shape.terms.count(term)))
            self._add_tally(term, self._nodes.domains(term.topology_key), each_time)
        return self._tallies[term]

    def forget_counts(self) -> None:
        self.revision += 1
        if self._tallies:
            for population in self.by_shape.values():
                population.domain_counts.clear()
            self._tallies.clear()
            self._queries = SelectorIndex()
            self.count_bytes = 0

    def sweep(self) -> None:
        """Forget shapes with no pods left. Not done at once, since trials refill them."""
        for population in self._emptied:
            if not population.rows:
                self._remove_population(population)
        self._emptied.clear()

    def _add_tally(self, key: Hashable, domains: Domains, counted: Iterable[ShapePods]) -> None:
        tally = self._tallies[key] = DomainCounts(domains)
        self.count_bytes += tally.counts.nbytes + _TALLY_OVERHEAD_BYTES
        for population in counted:
            population.join(tally)

    def _answers(self, query: Query, population: ShapePods) -> bool:
        shape = population.shape
        return shape.presence != query.without and all(
            self._groups.selects(pods, shape) for pods in query.selectors
        )

    def _add_population(self, shape: Shape) -> ShapePods:
        population = self.by_shape[shape] = ShapePods(shape, self._room)
        self._by_label.add(population, shape.labels)
        for query in self._queries.candidates(shape.labels):
            if self._answers(query, population):
                population.join(self._tallies[query])
        for term in shape.terms:
            if term not in self._carriers:
                self._carriers[term] = {}
                self._terms.add(term, term.pods.labels)
                self.revision += 1  # Pods that the term selects now have one more rule.
            self._carriers[term][population] = None
            if term in self._tallies:
                population.join(self._tallies[term])
        return population

    def _remove_population(self, population: ShapePods) -> None:
        del self.by_shape[population.shape]
        self._by_label.discard(population)
        for term in dict.fromkeys(population.shape.terms):
            del self._carriers[term][population]
            if not self._carriers[term]:
                del self._carriers[term]
                self._terms.discard(term)
