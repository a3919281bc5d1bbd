"""See reserved room as Karpenter does, which knows nothing of reservations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from moorage.api.core.pod import Shape
from moorage.ledger.arrays import as_rows
from moorage.pools.state import PoolState


@contextmanager
def without_reservations(state: PoolState, on: list[int]) -> Iterator[Callable[[Shape], bool]]:
    """Hide all reservations, and yield a test of whether a pod then fits one of the rows `on`."""
    ledger, rows = state.ledger, as_rows(sorted(on))

    @cache
    def seems_to_fit(shape: Shape) -> bool:
        fit = state.selections.ordinary(shape).fit
        return bool(len(fit.feasible(rows[fit.allowed.mask[rows]])))

    with ledger.trial():
        for hold in [hold for on_node in ledger.holds_on.values() for hold in on_node.values()]:
            ledger.remove_hold(hold)
        yield seems_to_fit
