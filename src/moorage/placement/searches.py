"""Keeps each shape's search for as long as it holds."""

from collections.abc import Hashable, Sequence

from moorage.api.pods import Shape
from moorage.ledger.ledger import Ledger
from moorage.placement.rule import Check, Newcomer
from moorage.placement.search import Rotation, Search, Strategy

# Searches and the tallies behind them can be rebuilt, so they are dropped at these sizes:
# while there is work, and when there is none.
_BUSY_LIMITS = 20_000, 256 * 2**20
_IDLE_LIMITS = 256, 4 * 2**20


class Searches:
    def __init__(self, ledger: Ledger, strategy: Strategy) -> None:
        self.ledger = ledger
        self.strategy: Strategy = strategy
        self.rotation = Rotation()
        self._kept: dict[Hashable, Search] = {}
        self._revision = -1

    def get(self, key: Hashable) -> Search | None:
        revision = self.ledger.census.revision + self.ledger.groups.selector_revision
        if revision != self._revision:
            self._revision = revision
            self._kept.clear()
        return self._kept.get(key)

    def keep(self, key: Hashable, search: Search) -> Search:
        # Claims change with every pod that uses one.
        if not search.fit.newcomer.shape.claims:
            self._kept[key] = search
        return search

    def ordinary(self, shape: Shape) -> Search:
        """For a pod that no reservation is for."""
        return self.get(shape) or self.keep(shape, self.new(Newcomer(self.ledger, shape)))

    def new(self, newcomer: Newcomer, extra: Sequence[Check] = ()) -> Search:
        return Search(newcomer, self.strategy, self.rotation, extra)

    def trim(self, *, idle: bool) -> None:
        """Call only between decisions."""
        census = self.ledger.census
        most_searches, most_bytes = _IDLE_LIMITS if idle else _BUSY_LIMITS
        census.sweep()
        if len(self._kept) > most_searches or census.tally_bytes > most_bytes:
            self._kept.clear()
            census.forget_tallies()
