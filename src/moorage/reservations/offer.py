"""The holds that some pods are welcome in."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from moorage.api.meta.quantity import Resources
from moorage.ledger.arrays import Mask, Rows, as_rows
from moorage.ledger.holds import Hold
from moorage.ledger.resources import NodeResources
from moorage.reservations.admission import is_capped


class MatchedReservations:
    def __init__(self, holds: Iterable[Hold], objections: Counter[str]) -> None:
        self.holds = sorted(holds, key=lambda hold: (order_of(hold), hold.reservation.name))
        self.everything: Rows = np.arange(len(self.holds))  # Indexes into `holds`.
        self.objections = objections  # To the other reservations that they are owners of.
        self.by_row: dict[int, list[Hold]] = {}
        for hold in self.holds:
            self.by_row.setdefault(hold.row, []).append(hold)
        self._capping: dict[str, Mask] = {}

    def promising(
        self, indexes: Rows, allowed: Mask, room: NodeResources, requests: Resources
    ) -> Rows:
        """Drop in bulk the holds that are out of reach, or whose node has too little idle."""
        rows = self._rows[indexes]
        attracts, has_room = self._ordered[indexes], allowed[rows]
        for name, amount in requests.items():
            idle = room[name].reserved[rows]
            attracts |= idle > 0
            has_room &= (idle >= amount) | ~self._caps(name)[indexes]
        return indexes[attracts & has_room]

    @cached_property
    def _rows(self) -> Rows:
        return as_rows([hold.row for hold in self.holds])

    @cached_property
    def _ordered(self) -> Mask:
        return np.array([bool(hold.reservation.order) for hold in self.holds])

    def _caps(self, resource: str) -> Mask:
        if resource not in self._capping:
            capping = [is_capped(hold.reservation, resource) for hold in self.holds]
            self._capping[resource] = np.array(capping)
        return self._capping[resource]


def order_of(hold: Hold) -> float:
    return hold.reservation.order or math.inf
