"""Keep Karpenter off nodes whose room is promised in ways that it cannot see."""

from collections.abc import Collection

from moorage.api.actions import Patch
from moorage.api.karpenter.labels import DO_NOT_DISRUPT, GUARDED
from moorage.api.meta.objects import Object
from moorage.api.meta.selectors import Labels
from moorage.ledger.writes import Writes
from moorage.pools.state import Machine
from moorage.pools.store import Store

# The second tells Moorage's do-not-disrupt from a user's, which it never removes.
GUARD = {DO_NOT_DISRUPT: "true", GUARDED: "true"}


class DoNotDisrupt:
    """A node is guarded while it holds a reservation, and a new one until its pods are bound."""

    def __init__(self, store: Store, writes: Writes, *, needed: bool) -> None:
        self._ledger, self._inventory, self._writes = store.ledger, store.inventory, writes
        self._needed = needed
        self._filling: list[int] = []  # Guarded rows with bindings still in flight.
        self._reviewed: object = None

    def review(self, awaited: Collection[str]) -> None:
        """`awaited` are the claims whose nodes are not ready."""
        if self._state() == self._reviewed:
            return
        self._filling = []
        for machine in self._inventory.machines:
            if not machine.terminating:
                self._tend(machine, is_new=machine.name in awaited)
        self._reviewed = self._state()

    def _state(self) -> object:
        held = set(self._ledger.holds_on) if self._needed else None
        return self._inventory.revision, held, list(map(self._is_filling, self._filling))

    def _tend(self, machine: Machine, *, is_new: bool) -> None:
        claim, node = machine.claim, machine.node
        row = self._ledger.nodes.row_of.get(node.name, -1) if node else -1
        if GUARDED in machine.annotations and row >= 0 and self._is_filling(row):
            self._filling.append(row)
            is_new = True
        is_held = self._needed and row in self._ledger.holds_on
        if claim and not is_new:
            self._set(claim, claim.annotations, guarded=False)
        if node and node.pool_info and (is_held or not is_new):
            self._set(node, node.pool_info.annotations, guarded=is_held)

    def _is_filling(self, row: int) -> bool:
        return not all(each.pod.node for each in self._ledger.pods_on[row].values())

    def _set(self, target: Object, annotations: Labels, *, guarded: bool) -> None:
        is_due = annotations.get(DO_NOT_DISRUPT) != "true" if guarded else GUARDED in annotations
        if is_due and self._writes.can_write(target.uid):
            changes = GUARD if guarded else dict.fromkeys(GUARD)
            self._writes.send(Patch(target, {"metadata": {"annotations": changes}}))
