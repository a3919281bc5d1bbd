"""Compare a pod's requests with free room, and score nodes by how full they are."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from moorage.api.meta.quantity import CPU, MEMORY, PODS, format_amount
from moorage.api.reasons import FilterReason, FilterRule
from moorage.api.wording import rounded, some
from moorage.ledger.arrays import Mask, Points, Rows
from moorage.ledger.holds import Hold
from moorage.ledger.ledger import Ledger
from moorage.ledger.resources import ResourceColumn
from moorage.placement.framework import IncomingPod, ResourceShortfall, Score

Credit = Callable[[str], int]

# NumPy converts a Python number anew for each operation, which costs as much as the operation.
_ZERO, _HALF, _ONE, _HUNDRED = (np.array(number) for number in (0.0, 0.5, 1.0, 100.0))


class Demand:
    """What a pod takes of a node: one pod slot, and its requests."""

    def __init__(self, incoming: IncomingPod) -> None:
        self._parts = incoming.ledger.resources.demand(incoming.shape.needs.requests)
        self._takes_reserved = incoming.shape.reservation_options.ignores

    def fits(self, rows: Rows) -> Mask:
        (_, slots, one), *others = self._parts
        fits = self._enough(slots, one, rows)
        for _, column, amount in others:
            fits &= self._enough(column, amount, rows)
        return fits

    def copies_on(self, rows: Rows) -> list[int]:
        """Return how many such pods each of these nodes has the resources for."""
        by_resource = []
        for _, column, amount in self._parts:
            free = column.free + column.reserved if self._takes_reserved else column.free
            by_resource.append(free[rows] // amount)
        copies: list[int] = np.maximum(reduce(np.minimum, by_resource), 0).tolist()
        return copies

    def spare_on(self, row: int) -> dict[str, int]:
        """Return what a node would have free with the pod on it, which may be negative."""
        return {name: column.free_at[row] - amount for name, column, amount in self._parts}

    def lacking_on(self, row: int, credit: Credit | None = None) -> list[str]:
        """Return the resources that a node lacks. `credit` is what a reservation adds to it."""
        lacking = []
        for name, column, amount in self._parts:
            free = column.free_at[row]
            if free < amount:
                free += column.reserved_at[row] if self._takes_reserved else 0
                if free + (credit(name) if credit else 0) < amount:
                    lacking.append(name)
        return lacking

    def shortages(self, rows: Rows) -> Iterator[tuple[FilterReason, int]]:
        """Yield the reason for each resource, with the number of these nodes that lack it."""
        for name, column, amount in self._parts:
            short = len(rows) - int(self._enough(column, amount, rows).sum())
            yield FilterReason(FilterRule.RESOURCES, name), short

    def fits_with_reserved(self, rows: Rows) -> Mask:
        """Say where the pod would fit if it could use the idle room of reservations."""
        fits = np.ones(len(rows), dtype=np.bool_)
        for _, column, amount in self._parts:
            fits &= column.free[rows] + column.reserved[rows] >= amount
        return fits

    def fits_when_empty(self, rows: Rows) -> Mask:
        fits = np.ones(len(rows), dtype=np.bool_)
        for _, column, amount in self._parts[1:]:
            fits &= column.allocatable[rows] >= amount
        return fits

    def _enough(self, column: ResourceColumn, amount: int, rows: Rows) -> Mask:
        if self._takes_reserved:
            return column.free[rows] + column.reserved[rows] >= amount
        return column.free[rows] >= amount


def describe_shortage(
    incoming: IncomingPod, rows: Rows, resource: str
) -> tuple[str, ResourceShortfall]:
    """Say, in words and in figures, which of the nodes that lack a resource comes nearest."""
    ledger, column = incoming.ledger, incoming.ledger.resources[resource]
    needed = 1 if resource == PODS else incoming.shape.needs.requests[resource]
    own = set(incoming.matched_holds)

    def held_for_others(row: int) -> list[Hold]:
        return [hold for hold in ledger.holds_on.get(row, {}).values() if hold not in own]

    rows = rows[column.free[rows] < needed]
    # The last key counts first: most free, then most reserved, then largest.
    ranks = (-column.allocatable[rows], -column.reserved[rows], -np.maximum(column.free[rows], 0))
    nearest = int(rows[np.lexsort(ranks)[0]])
    free, node = max(0, int(column.free[nearest])), ledger.nodes[nearest].name
    held = ((hold.reservation, hold.idle().get(resource)) for hold in held_for_others(nearest))
    idle = {str(reservation): amount for reservation, amount in held if amount}
    roomy = rows[column.free[rows] + column.reserved[rows] >= needed]
    wanted, left = rounded(resource, needed), rounded(resource, free)
    if wanted == left:
        wanted, left = format_amount(resource, needed), format_amount(resource, free)
    detail = f"Needs {wanted}; the nearest node, {node}, has {left} free"
    if resource == PODS:
        detail = "Every pod slot is taken"
    elif not column.allocatable[rows].any():
        detail = f"Needs {wanted}, and {'it has' if len(rows) == 1 else 'they have'} none"
    elif idle:
        more = rounded(resource, sum(idle.values()))
        detail += f", and {more} more is reserved for {some(list(idle))}"
    elif len(roomy) and (holds := held_for_others(int(roomy[0]))):
        names = some([str(hold.reservation) for hold in holds])
        detail += f". It would fit on {ledger.nodes[roomy[0]].name} but for {names}"
    return f"{detail}.", ResourceShortfall(needed, node, free, idle)


def spreading_scores(incoming: IncomingPod) -> Iterator[Score]:
    """Yield kube-scheduler's LeastAllocated and BalancedAllocation as one score, for speed."""
    resources, needs = incoming.ledger.resources, incoming.shape.needs
    scored_request = _column(needs.scored_arriving)
    request = _column((needs.requests.get(CPU, 0), needs.requests.get(MEMORY, 0)))
    minds_balance = request.any()
    is_uniform = _all_list_both(incoming.ledger)

    def points(rows: Rows) -> Points:
        allocatable, free, scored = resources.cpu_and_memory(rows)
        size = allocatable if is_uniform else np.maximum(allocatable, _ONE)
        # A resource that a node does not list is left out of both scores.
        halves = _HALF if is_uniform else np.where(allocatable.all(axis=0), _HALF, _ONE)

        left = np.floor(np.maximum(allocatable - scored - scored_request, _ZERO) * _HUNDRED / size)
        total: Points = np.floor((left[0] + left[1]) * halves)
        if minds_balance:
            used = np.minimum((allocatable - free + request) / size, _ONE)
            gap = np.abs(used[0] - used[1]) * (_ONE - halves)
            total += np.floor((_ONE - gap) * _HUNDRED)
        return total

    yield Score("free room and balance", 1, points, node_local=True)


def packing_scores(incoming: IncomingPod) -> Iterator[Score]:
    """Yield a score that prefers full nodes, like kube-scheduler's MostAllocated."""
    resources, request = incoming.ledger.resources, _column(incoming.shape.needs.scored_arriving)

    def points(rows: Rows) -> Points:
        allocatable, _, scored = resources.cpu_and_memory(rows)
        # If this were rounded, a large node with a small pod would tie with an empty one.
        used = np.minimum(scored + request, allocatable) / np.maximum(allocatable, _ONE)
        total: Points = (used[0] + used[1]) * np.where(allocatable.all(axis=0), 50.0, 100.0)
        return total

    yield Score("fullness", 1, points, node_local=True, favours_few=True)


def size_class(incoming: IncomingPod) -> tuple[int, ...]:
    """Round a pod's requests to hundredths of the smallest node, which move a score by a point."""
    ledger, needs = incoming.ledger, incoming.shape.needs

    def find_steps() -> list[int]:
        allocatable = ledger.resources.cpu_and_memory(ledger.nodes.rows)[0]
        return [max(1, int(least) // 100) for least in allocatable.min(axis=1)]

    cpu_step, memory_step = ledger.nodes.cached("size steps", find_steps)
    requested = needs.requests.get(CPU, 0), needs.requests.get(MEMORY, 0)
    return tuple(
        amount
        for cpu, memory in (requested, needs.scored_arriving)
        for amount in (-(-cpu // cpu_step), -(-memory // memory_step))
    )


def _column(cpu_and_memory: tuple[int, int]) -> Points:
    return np.array(cpu_and_memory, dtype=np.float64)[:, np.newaxis]


def _all_list_both(ledger: Ledger) -> bool:
    """Say whether every node has both CPU and memory."""
    return ledger.nodes.cached(
        "all list both", lambda: bool(ledger.resources.cpu_and_memory(ledger.nodes.rows)[0].all())
    )
