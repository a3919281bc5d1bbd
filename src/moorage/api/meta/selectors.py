"""Label selectors and node selectors, and indexes that match many of them at once."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from moorage.api.errors import FieldError, UnknownValueError
from moorage.api.meta.wire import Wire, shown

Labels = Mapping[str, str]

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
NAME_FIELD = "metadata.name"

_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)


class Requirement(Wire, frozen=True, order=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def allows(self, value: str | None) -> bool:
        """Whether a label's value, or its absence, meets this requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        bound = self.values[0]
        if value is None or not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(bound)):
            return False
        return int(value) > int(bound) if self.operator == "Gt" else int(value) < int(bound)

    def validate(self, field: str) -> None:
        count = len(self.values)
        if self.operator in ("In", "NotIn") and not count:
            raise FieldError(f"{field}.values", f"{self.operator} needs at least one value")
        if self.operator in ("Exists", "DoesNotExist") and count:
            raise FieldError(f"{field}.values", f"{self.operator} takes no values; use In or NotIn")
        if self.operator in ("Gt", "Lt") and count != 1:
            raise FieldError(f"{field}.values", f"{self.operator} needs exactly one value")


class Selector(Struct, frozen=True, cache_hash=True, gc=False):
    """Matches the labels that meet all its requirements. With none, it matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @staticmethod
    def of(labels: Labels) -> "Selector":
        return Selector().narrowed(Requirement(key, "In", (labels[key],)) for key in labels)

    def narrowed(self, more: Iterable[Requirement]) -> "Selector":
        """Return a selector that also has the requirements in `more`."""
        return Selector(tuple(sorted({*self.requirements, *more})))

    def matches(self, labels: Labels) -> bool:
        for requirement in self.requirements:
            if not requirement.allows(labels.get(requirement.key)):
                return False
        return True


NOTHING = Selector((Requirement("", "Exists"), Requirement("", "DoesNotExist")))


class LabelSelector(Wire, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


def parse_selector(selector: LabelSelector | None, field: str) -> Selector:
    """Validate a label selector. An absent one matches nothing, and an empty one everything."""
    if selector is None:
        return NOTHING
    for index, requirement in enumerate(selector.match_expressions):
        where = f"{field}.matchExpressions[{index}]"
        if requirement.operator in ("Gt", "Lt"):
            problem = f"{requirement.operator} is for nodes; use In, NotIn, Exists or DoesNotExist"
            raise FieldError(f"{where}.operator", problem)
        requirement.validate(where)
    return Selector.of(selector.match_labels).narrowed(selector.match_expressions)


class NodeTerm(Wire, frozen=True):
    """Matches nodes by their labels and name. An empty term matches nothing."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Labels) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(rule.allows(labels.get(rule.key)) for rule in self.match_expressions)
            and all(rule.allows(name) for rule in self.match_fields)
        )

    def validate(self, field: str) -> None:
        for index, requirement in enumerate(self.match_expressions):
            requirement.validate(f"{field}.matchExpressions[{index}]")
        for index, requirement in enumerate(self.match_fields):
            where = f"{field}.matchFields[{index}]"
            if requirement.key != NAME_FIELD:
                problem = f"{shown(requirement.key)} cannot be matched; only {NAME_FIELD} can"
                raise UnknownValueError(f"{where}.key", problem)
            requirement.validate(where)


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...]


def parse_node_terms(selector: NodeSelector | None, field: str) -> tuple[NodeTerm, ...]:
    """Return the terms of which a node must match one, or none if any node will do."""
    if selector is None:
        return ()
    if not selector.node_selector_terms:
        raise FieldError(f"{field}.nodeSelectorTerms", "needs at least one term")
    for index, term in enumerate(selector.node_selector_terms):
        term.validate(f"{field}.nodeSelectorTerms[{index}]")
    return selector.node_selector_terms


T = TypeVar("T", bound=Hashable)
Pair = tuple[str, str]


class _Buckets(Generic[T]):
    """Backs both indexes, which return a superset of the matches in a repeatable order."""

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
