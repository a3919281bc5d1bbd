"""Count the matching pods in each topology domain, and keep the counts current."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from moorage.api.core.pod import AffinityTerm, PodSelector, Presence, Shape
from moorage.api.meta.selectors import LabelIndex, Selector, SelectorIndex
from moorage.ledger.arrays import Counts
from moorage.ledger.nodes import Domains, NodeTable
from moorage.ledger.resources import NodeResources
from moorage.ledger.selectors import PodSelectors

_COUNTS_OVERHEAD_BYTES = 1024


class Query(NamedTuple):
    """Asks for the pods that match all the selectors, except those whose presence is `without`."""

    selectors: tuple[PodSelector, ...]
    domains: Domains
    without: Presence | None = None


class DomainCounts:
    """Counts pods by domain. The last count is of the pods on nodes outside every domain."""

    def __init__(self, domains: Domains) -> None:
        self.domains = domains
        self.counts: Counts = np.zeros(domains.size + 1, dtype=np.int32)
        self.count_at = self.counts.data
        self.domain_at = domains.of_row.data
        self.members: set[ShapePods] = set()


class ShapePods:
    """The placed pods of one shape: how many are on each row, and the counts that include them."""

    __slots__ = ("demand", "domain_counts", "rows", "shape")

    def __init__(self, shape: Shape, resources: NodeResources) -> None:
        self.shape = shape
        self.demand = resources.demand(shape.needs.requests)
        self.rows: dict[int, int] = {}
        self.domain_counts: list[DomainCounts] = []

    def join(self, counts: DomainCounts) -> None:
        """Add these pods to the counts, now and whenever they change."""
        self.domain_counts.append(counts)
        counts.members.add(self)
        for row, count in self.rows.items():
            counts.count_at[counts.domain_at[row]] += count


class TopologyCounts:
    """Builds counts when they are first asked for. They stay current until `revision` changes."""

    def __init__(self, nodes: NodeTable, resources: NodeResources, selectors: PodSelectors) -> None:
        self.revision = 0
        self.count_bytes = 0
        self.by_shape: dict[Shape, ShapePods] = {}
        self._nodes, self._resources, self._selectors = nodes, resources, selectors
        self._by_label: LabelIndex[ShapePods] = LabelIndex()
        self._emptied: set[ShapePods] = set()
        self._counts: dict[Hashable, DomainCounts] = {}
        self._queries: SelectorIndex[Query] = SelectorIndex()
        self._with_term: dict[AffinityTerm, dict[ShapePods, None]] = {}
        self._terms: SelectorIndex[AffinityTerm] = SelectorIndex()

    def count(self, shape: Shape, row: int, sign: int) -> ShapePods:
        """Count a pod in if `sign` is 1, or out if it is -1, and return the pods of its shape."""
        placed = self.by_shape.get(shape) or self._add_shape(shape)
        rows = placed.rows
        rows[row] = count = rows.get(row, 0) + sign
        if not count:
            del rows[row]
            if not rows:
                self._emptied.add(placed)
        for counts in placed.domain_counts:
            counts.count_at[counts.domain_at[row]] += sign
        return placed

    def with_labels(self, selector: Selector) -> list[ShapePods]:
        found = self._by_label.candidates(selector)
        return [placed for placed in found if selector.matches(placed.shape.labels)]

    def count_matching(self, query: Query) -> DomainCounts:
        if query not in self._counts:
            labels = query.selectors[0].labels
            found = self._by_label.candidates(labels)
            self._add_counts(query, query.domains, filter(partial(self._matches, query), found))
            self._queries.add(query, labels)
        return self._counts[query]

    def terms_about(self, shape: Shape) -> list[AffinityTerm]:
        """Return the affinity terms of placed pods that select a pod of this shape."""
        terms = self._terms.candidates(shape.labels)
        return [term for term in terms if self._selectors.selects(term.pods, shape)]

    def count_with_term(self, term: AffinityTerm) -> DomainCounts:
        """Count the placed pods that have this affinity term, by its topology key."""
        if term not in self._counts:
            with_term = self._with_term[term]
            repeated = (pods for pods in with_term for _ in range(pods.shape.terms.count(term)))
            self._add_counts(term, self._nodes.domains(term.topology_key), repeated)
        return self._counts[term]

    def forget_counts(self) -> None:
        self.revision += 1
        if self._counts:
            for placed in self.by_shape.values():
                placed.domain_counts.clear()
            self._counts.clear()
            self._queries = SelectorIndex()
            self.count_bytes = 0

    def sweep(self) -> None:
        """Forget the shapes with no pods left. This is put off because trials often refill them."""
        for placed in self._emptied:
            if not placed.rows:
                self._remove_shape(placed)
        self._emptied.clear()

    def _add_counts(self, key: Hashable, domains: Domains, counted: Iterable[ShapePods]) -> None:
        counts = self._counts[key] = DomainCounts(domains)
        self.count_bytes += counts.counts.nbytes + _COUNTS_OVERHEAD_BYTES
        for placed in counted:
            placed.join(counts)

    def _matches(self, query: Query, placed: ShapePods) -> bool:
        shape = placed.shape
        return shape.presence != query.without and all(
            self._selectors.selects(pods, shape) for pods in query.selectors
        )

    def _add_shape(self, shape: Shape) -> ShapePods:
        placed = self.by_shape[shape] = ShapePods(shape, self._resources)
        self._by_label.add(placed, shape.labels)
        for query in self._queries.candidates(shape.labels):
            if self._matches(query, placed):
                placed.join(self._counts[query])
        for term in shape.terms:
            if term not in self._with_term:
                self._with_term[term] = {}
                self._terms.add(term, term.pods.labels)
                self.revision += 1  # Pods that the term selects now have one more rule.
            self._with_term[term][placed] = None
            if term in self._counts:
                placed.join(self._counts[term])
        return placed

    def _remove_shape(self, placed: ShapePods) -> None:
        del self.by_shape[placed.shape]
        self._by_label.discard(placed)
        for counts in placed.domain_counts:
            counts.members.discard(placed)
        for term in dict.fromkeys(placed.shape.terms):
            del self._with_term[term][placed]
            if not self._with_term[term]:
                del self._with_term[term]
                self._terms.discard(term)
