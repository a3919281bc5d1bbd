"""Match many selectors against many label sets without comparing every pair.

Both indexes return candidates, a superset of the matches, in a repeatable order.
"""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from moorage.api.meta.selectors import Labels, Selector

T = TypeVar("T", bound=Hashable)
Pair = tuple[str, str]


class _Buckets(Generic[T]):
    def __init__(self) -> None:
        self._buckets: dict[Pair | None, dict[T, None]] = {}
        self._filed_under: dict[T, Iterable[Pair | None]] = {}

    def __bool__(self) -> bool:
        return bool(self._filed_under)

    def discard(self, item: T) -> None:
        for pair in self._filed_under.pop(item, ()):
            bucket = self._buckets[pair]
            del bucket[item]
            if not bucket:
                del self._buckets[pair]

    def _file(self, item: T, pairs: Iterable[Pair | None]) -> None:
        self.discard(item)
        self._filed_under[item] = pairs
        for pair in pairs:
            self._buckets.setdefault(pair, {})[item] = None

    def _rarest_pairs(self, selector: Selector) -> list[Pair] | None:
        """Return label pairs of which every match must have one, with as few items as possible.

        Return None if the selector has no `In` requirement, so that any item could match.
        """
        choices = [
            [(requirement.key, value) for value in dict.fromkeys(requirement.values)]
            for requirement in selector.requirements
            if requirement.operator == "In"
        ]
        return min(choices, key=self._size, default=None)

    def _size(self, pairs: list[Pair]) -> int:
        return sum(len(self._buckets.get(pair, ())) for pair in pairs)

    def _under(self, pairs: Iterable[Pair | None]) -> list[T]:
        return [item for pair in pairs for item in self._buckets.get(pair, ())]


class LabelIndex(_Buckets[T]):
    """Indexes items by their labels, to find those that a selector may match."""

    def add(self, item: T, labels: Labels) -> None:
        self._file(item, labels.items())

    def candidates(self, selector: Selector) -> list[T]:
        pairs = self._rarest_pairs(selector)
        return list(self._filed_under) if pairs is None else self._under(pairs)


class SelectorIndex(_Buckets[T]):
    """Indexes items by their selectors, to find those that may match some labels."""

    def add(self, item: T, selector: Selector) -> None:
        self._file(item, self._rarest_pairs(selector) or [None])

    def candidates(self, labels: Labels) -> list[T]:
        return self._under((None, *labels.items())) if self._buckets else []
