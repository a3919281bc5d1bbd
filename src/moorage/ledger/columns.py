"""One property of every node, such as a label, held as small integers."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

from moorage.api.meta.selectors import Requirement
from moorage.ledger.arrays import Amounts, Mask, Rows

V = TypeVar("V", bound=Hashable)

ABSENT = -1


class Column(Generic[V]):
    def __init__(self, values: list[V | None]) -> None:
        self._codes: dict[V, int] = {}
        self.codes: Rows = np.array([self._code(value) for value in values], dtype=np.intp)

    @property
    def is_bloated(self) -> bool:
        """Whether most of its codes are for values that no node has any more."""
        return len(self._codes) > 2 * len(self.codes)

    def set(self, row: int, value: V | None) -> None:
        self.codes[row] = self._code(value)

    def map(self, rows: Rows, function: Callable[[V | None], int]) -> Amounts:
        """Apply a function to these nodes' values, calling it once for each distinct value."""
        results = np.array([*map(function, self._codes), function(None)], dtype=np.int64)
        return results[self.codes[rows]]

    def _code(self, value: V | None) -> int:
        return ABSENT if value is None else self._codes.setdefault(value, len(self._codes))


class LabelColumn(Column[str]):
    def meets(self, requirement: Requirement, rows: Rows) -> Mask:
        if requirement.operator in ("Gt", "Lt"):
            return self.map(rows, requirement.allows) > 0
        listed = np.zeros(len(self._codes) + 1, dtype=np.bool_)
        if requirement.operator in ("In", "NotIn"):
            listed[[self._codes[name] for name in requirement.values if name in self._codes]] = True
        else:
            listed[:ABSENT] = True
        found = listed[self.codes[rows]]
        return found if requirement.operator in ("In", "Exists") else ~found


class Domains:
    """Groups nodes by a label's value. Nodes in no group share an extra domain, numbered `size`."""

    def __init__(self, codes: Rows, members: Rows) -> None:
        labelled = codes[members] != ABSENT
        self.leaves_some_out = not labelled.all()
        members = members[labelled]
        values, numbers = np.unique(codes[members], return_inverse=True)
        self.size = len(values)
        self.of_row: Rows = np.full(len(codes), self.size, dtype=np.intp)
        self.of_row[members] = numbers
