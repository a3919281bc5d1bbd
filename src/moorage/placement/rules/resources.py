"""Requests against free room, and the scores that follow from how full a node is."""

from collections.abc import Callable, Iterator

import numpy as np

from moorage.api.quantity import CPU, MEMORY, PODS
from moorage.ledger.arrays import Mask, Points, Rows
from moorage.ledger.ledger import Ledger
from moorage.ledger.room import Stock
from moorage.placement.rule import Newcomer, Score

Credit = Callable[[str], int]


class Demand:
    """What a pod takes of a node."""

    def __init__(self, newcomer: Newcomer) -> None:
        self._parts = newcomer.ledger.room.demand(newcomer.shape.needs.requests)
        self._takes_reserved = newcomer.shape.wish.ignores

    def fits(self, rows: Rows) -> Mask:
        (_, slots, one), *others = self._parts
        fits = self._enough(slots, one, rows)
        for _, stock, amount in others:
            fits &= self._enough(stock, amount, rows)
        return fits

    def lacking_on(self, row: int, credit: Credit | None = None) -> list[str]:
        """The same for one node, to whose free room a reservation may add."""
        lacking = []
        for name, stock, amount in self._parts:
            room = stock.free_at[row]
            if room < amount:
                room += stock.reserved_at[row] if self._takes_reserved else 0
                if room + (credit(name) if credit else 0) < amount:
                    lacking.append(name)
        return lacking

    def shortages(self, rows: Rows) -> Iterator[tuple[str, int]]:
        """Each reason, with the number of nodes that give it."""
        for name, stock, amount in self._parts:
            yield shortage(name), len(rows) - int(self._enough(stock, amount, rows).sum())

    def fits_when_empty(self, rows: Rows) -> Mask:
        fits = np.ones(len(rows), dtype=np.bool_)
        for _, stock, amount in self._parts[1:]:
            fits &= stock.allocatable[rows] >= amount
        return fits

    def _enough(self, stock: Stock, amount: int, rows: Rows) -> Mask:
        if self._takes_reserved:
            return stock.free[rows] + stock.reserved[rows] >= amount
        return stock.free[rows] >= amount


def shortage(resource: str) -> str:
    return "Too many pods" if resource == PODS else f"Insufficient {resource}"


def spreading_scores(newcomer: Newcomer) -> Iterator[Score]:
    ledger, needs = newcomer.ledger, newcomer.shape.needs
    cpu, memory = ledger.room.cpu, ledger.room.memory
    sizes = _sizes(ledger)
    scored_cpu, scored_memory = needs.scored_arriving
    asked_cpu, asked_memory = needs.requests.get(CPU, 0), needs.requests.get(MEMORY, 0)

    def percent_free(stock: Stock, size: Points, asked: int, rows: Rows) -> Points:
        left = np.maximum(stock.allocatable[rows] - stock.scored[rows] - asked, 0)
        percent: Points = np.floor(left * 100 / size[rows])
        return percent

    def free_room(rows: Rows) -> Points:
        total = percent_free(cpu, sizes.cpu, scored_cpu, rows)
        total += percent_free(memory, sizes.memory, scored_memory, rows)
        return np.floor(total / sizes.listed[rows])

    def fraction_used(stock: Stock, size: Points, asked: int, rows: Rows) -> Points:
        return np.minimum((stock.allocatable[rows] - stock.free[rows] + asked) / size[rows], 1.0)

    def balance(rows: Rows) -> Points:
        gap = fraction_used(cpu, sizes.cpu, asked_cpu, rows)
        gap -= fraction_used(memory, sizes.memory, asked_memory, rows)
        return np.floor((1.0 - np.abs(gap) * sizes.half_if_both[rows]) * 100.0)

    yield Score("free room", 1, free_room, node_local=True)
    if asked_cpu or asked_memory:
        yield Score("balance", 1, balance, node_local=True)


def packing_scores(newcomer: Newcomer) -> Iterator[Score]:
    room, sizes = newcomer.ledger.room, _sizes(newcomer.ledger)
    scored_cpu, scored_memory = newcomer.shape.needs.scored_arriving

    def percent_used(stock: Stock, size: Points, asked: int, rows: Rows) -> Points:
        used = np.minimum(stock.scored[rows] + asked, stock.allocatable[rows])
        percent: Points = used * 100 / size[rows]
        return percent

    def fullness(rows: Rows) -> Points:
        # Not rounded, or a large node with a small pod would tie with an empty one.
        total = percent_used(room.cpu, sizes.cpu, scored_cpu, rows)
        total += percent_used(room.memory, sizes.memory, scored_memory, rows)
        return total / sizes.listed[rows]

    yield Score("fullness", 1, fullness, node_local=True, seeks_few=True)


class _Sizes:
    """Divisors that leave out a resource which a node does not list, as kube-scheduler does."""

    def __init__(self, ledger: Ledger) -> None:
        cpu, memory = ledger.room.cpu.allocatable, ledger.room.memory.allocatable
        self.cpu: Points = np.maximum(cpu, 1.0)
        self.memory: Points = np.maximum(memory, 1.0)
        both = (cpu > 0) & (memory > 0)
        self.listed: Points = np.where(both, 2.0, 1.0)
        self.half_if_both: Points = np.where(both, 0.5, 0.0)


def _sizes(ledger: Ledger) -> _Sizes:
    return ledger.nodes.remembered("sizes", lambda: _Sizes(ledger))
