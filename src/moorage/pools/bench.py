"""One empty node, on which the usual rules say which pods may share a machine."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from msgspec.structs import replace

from moorage.api.indexes import SelectorIndex
from moorage.api.needs import NodeChoice
from moorage.api.neighbours import PodSelector
from moorage.api.nodes import Node
from moorage.api.pods import Pod, Shape
from moorage.api.selectors import HOSTNAME
from moorage.ledger.holds import Occupant
from moorage.ledger.ledger import Ledger
from moorage.placement.fit import Fit
from moorage.placement.rule import Newcomer
from moorage.pools.packing import UNCAPPED

# Another node can always be bought, so an empty one is there for spread to count.
_NEW, _EMPTY, _ELSEWHERE = range(3)


class Bench:
    """It knows nothing of resources, and only the rules that stop at one node."""

    def __init__(self, cluster: Ledger, shapes: Sequence[Shape]) -> None:
        self._ledger = ledger = Ledger(beside=cluster)
        for name in map(str, (_NEW, _EMPTY, _ELSEWHERE)):
            ledger.set_node(name, Node(name, labels={HOSTNAME: name}, allocatable={}))
        self._uids = map(str, count())
        local = {shape: _local(shape) for shape in shapes}
        selectors = [rule.pods for each in local.values() for rule in each.terms + each.spreads]
        watched = selected_by(cluster, selectors, shapes)
        self._local = {k: v for k, v in local.items() if k in watched or any(_rules(v))}
        with ledger.trial():  # So that each fit knows of every term.
            for shape in self._local.values():
                self._put(shape, _ELSEWHERE)
        self._fits = {k: Fit(Newcomer(ledger, v)) for k, v in self._local.items()}
        attractions = {t: None for each in local.values() for t in each.terms if not t.repels}
        self.has_attractions = bool(attractions)
        for term in attractions:
            for population in cluster.census.with_labels(term.pods.labels):
                if population.rows:
                    self._put(replace(_local(population.shape), terms=()), _ELSEWHERE)

    def is_attracted(self, shape: Shape) -> bool:
        return shape in self._local and any(not term.repels for term in self._local[shape].terms)

    def family_of(self, shape: Shape) -> Hashable:
        return _rules(self._local[shape])

    def cap_of(self, shape: Shape) -> int:
        """How many such pods a node can hold alone."""
        if shape not in self._local:
            return UNCAPPED
        enough = 1 + min(1000, max((s.max_skew for s in self._local[shape].spreads), default=1))
        with self.cleared():
            added = self.add(shape, enough)
        return UNCAPPED if added == enough else added

    @contextmanager
    def cleared(self) -> Iterator[None]:
        with self._ledger.trial():
            yield

    def add(self, shape: Shape, wanted: int) -> int:
        """Returns how many the node took."""
        if shape not in self._local:
            return wanted
        for added in range(wanted):
            if not self._fits[shape].admits_given_room(_NEW):
                return added
            self._put(self._local[shape], _NEW)
        return wanted

    def note_placed(self, shapes: Iterable[Shape]) -> None:
        """Pods that must join their like can no longer be the first."""
        for shape in shapes:
            if shape in self._local:
                self._put(self._local[shape], _ELSEWHERE)

    def _put(self, shape: Shape, row: int) -> None:
        self._ledger.add(Occupant(Pod("", uid=next(self._uids), shape=shape), shape, row))


def selected_by(
    ledger: Ledger, selectors: Iterable[PodSelector], shapes: Iterable[Shape]
) -> set[Shape]:
    index: SelectorIndex[PodSelector] = SelectorIndex()
    for each in dict.fromkeys(selectors):
        index.add(each, each.labels)
    return {
        shape
        for shape in shapes
        if any(ledger.groups.selects(each, shape) for each in index.candidates(shape.labels))
    }


def _rules(shape: Shape) -> tuple[Hashable, ...]:
    return shape.terms, shape.spreads, shape.needs.ports, shape.needs.disks


def _local(shape: Shape) -> Shape:
    return replace(
        shape,
        needs=replace(shape.needs, nodes=NodeChoice()),
        terms=tuple(t for t in shape.terms if t.required and t.topology_key == HOSTNAME),
        spreads=tuple(
            each._replace(min_domains=1)
            for each in shape.spreads
            if each.required and each.topology_key == HOSTNAME
        ),
        claims=(),
    )
