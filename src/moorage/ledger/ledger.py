"""The one account of what takes room on every node."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.selecting import Namespace
from moorage.ledger.exclusive import Uses
from moorage.ledger.holds import Hold, Occupant
from moorage.ledger.nodes import NodeTable
from moorage.ledger.resources import Room
from moorage.ledger.selectors import Groups
from moorage.ledger.storage import Storage, StorageObject
from moorage.ledger.topology import Census


class Changes:
    """What has happened since work that waits was last looked at."""

    def __init__(self) -> None:
        self.freed_rows: set[int] = set()
        self.holds: dict[Hold, None] = {}  # Those whose members changed.
        self.released: list[Occupant] = []  # The members of holds that are gone.
        self.nodes: list[str] = []
        self.everything = False  # Nodes, namespaces or volumes changed, which may help anyone.


class Ledger:
    """Holds what was observed and what was decided alike. Each pod is in it once, by uid.

    A pod belongs to a hold exactly when it is marked with that reservation's uid and is on that
    hold's node, so totals can be rebuilt from the objects, in any order.
    """

    def __init__(self, beside: "Ledger | None" = None) -> None:
        """One that is `beside` another has nodes of its own, but the same groups and storage."""
        self.nodes = NodeTable()
        self.room = Room(self.nodes)
        self.groups: Groups = beside.groups if beside else Groups()
        self.census = Census(self.nodes, self.room, self.groups)
        self.uses = Uses()
        self.storage: Storage = beside.storage if beside else Storage()
        self.expected: set[int] = set()  # The rows of nodes that are bought, but not there yet.
        self.occupants: dict[str, Occupant] = {}
        self.occupants_on: list[dict[str, Occupant]] = []
        self.holds_on: dict[int, dict[str, Hold]] = {}  # By row, then by reservation uid.
        self.priorities: Counter[int] = Counter()
        self.changes = Changes()
        # Equal stamps mean equal state: of the whole ledger, and of each row.
        self.stamp = 0
        self.row_stamps: list[int] = []
        self.last_freed = 0  # The stamp at which room last came free.
        self._clock = 0
        self._undo: list[Callable[[], object]] | None = None

    def row_of(self, node_name: str) -> int:
        row = self.nodes.row_of.get(node_name)
        if row is None:
            row = self.nodes.add_row(node_name)
            if more := len(self.nodes.nodes) - len(self.row_stamps):
                self.row_stamps += [0] * more
                self.occupants_on += [{} for _ in range(more)]
                self.room.grow()
                self.census.forget_tallies()
        return row

    def set_node(self, name: str, node: Node | None) -> None:
        row = self.row_of(name)
        before = self.nodes.nodes[row]
        if before and node and replace(before, version=node.version) == node:
            self.nodes.nodes[row] = node  # Only a heartbeat.
            return
        self.nodes.set(row, node)
        if node and node.expected:
            self.expected.add(row)
        else:
            self.expected.discard(row)
        self.room.restock(row)
        self.census.forget_tallies()
        self._record(row, True, self.set_node, name, before)
        if self._undo is None:
            self.changes.nodes.append(name)
            self.changes.everything = True

    def set_namespace(self, namespace: Namespace, exists: bool) -> None:
        if self.groups.set_namespace(namespace, exists):
            self.census.forget_tallies()
            self.stamp = self._clock = self._clock + 1
            self.changes.everything = True

    def set_storage(self, item: StorageObject, exists: bool) -> None:
        self.storage.set(item, exists)
        self.stamp = self._clock = self._clock + 1
        self.changes.everything = True

    def add(self, occupant: Occupant) -> None:
        uid = occupant.pod.uid
        self.occupants[uid] = self.occupants_on[occupant.row][uid] = occupant
        self._count(occupant, 1)
        self._record(occupant.row, False, self.remove, occupant)

    def remove(self, occupant: Occupant) -> None:
        uid = occupant.pod.uid
        del self.occupants[uid], self.occupants_on[occupant.row][uid]
        self._count(occupant, -1)
        self._record(occupant.row, True, self.add, occupant)

    def put(self, occupant: Occupant) -> None:
        """Add a pod, or bring the entry that it has up to date."""
        uid = occupant.pod.uid
        before = self.occupants.get(uid)
        if before is None:
            self.add(occupant)
        elif (
            before.shape is occupant.shape
            and before.row == occupant.row
            and before.membership == occupant.membership
            and self._undo is None
        ):
            self.occupants[uid] = self.occupants_on[occupant.row][uid] = occupant
            if occupant.membership and (hold := self.hold_of(occupant)):
                hold.members[uid] = occupant
                self.changes.holds[hold] = None
        else:
            self.remove(before)
            self.add(occupant)

    def hold_of(self, occupant: Occupant) -> Hold | None:
        holds = self.holds_on.get(occupant.row)
        return holds.get(occupant.membership.uid) if holds and occupant.membership else None

    def add_hold(self, hold: Hold) -> None:
        self.holds_on.setdefault(hold.row, {})[hold.reservation.uid] = hold
        for occupant in self.occupants_on[hold.row].values():
            if occupant.membership and occupant.membership.uid == hold.reservation.uid:
                hold.count(occupant, 1)
        self._count_hold(hold, 1)
        # Its owners gain room by it.
        self._record(hold.row, True, self.remove_hold, hold)

    def remove_hold(self, hold: Hold) -> None:
        self._count_hold(hold, -1)
        if self._undo is None:
            self.changes.released += hold.members.values()
        for member in list(hold.members.values()):
            hold.count(member, -1)
        del self.holds_on[hold.row][hold.reservation.uid]
        if not self.holds_on[hold.row]:
            del self.holds_on[hold.row]
        self._record(hold.row, True, self.add_hold, hold)

    def reopen(self, row: int) -> None:
        """Note that a hold on this node may admit pods that it did not."""
        self._record(row, True, self.reopen, row)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Changes to nodes, pods and holds are undone on the way out, and wake nothing."""
        outer, self._undo = self._undo, []
        stamp = self.stamp
        try:
            yield
        finally:
            steps, self._undo = self._undo, []
            for step in reversed(steps):
                step()
            self._undo, self.stamp = outer, stamp

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        for row in changes.freed_rows:
            in_use = self.nodes.nodes[row] or self.occupants_on[row] or row in self.holds_on
            if not in_use and self.nodes.row_of.get(self.nodes.names[row]) == row:
                self.nodes.drop_row(row)
        return changes

    def _record(self, row: int, frees: bool, undo: Callable[..., None], *arguments: object) -> None:
        self.stamp = self._clock = self._clock + 1
        if self._undo is not None:
            self._undo.append(partial(self.row_stamps.__setitem__, row, self.row_stamps[row]))
            self._undo.append(partial(undo, *arguments))
        elif frees:
            self.changes.freed_rows.add(row)
        if frees:
            self.last_freed = self.stamp
        self.row_stamps[row] = self.stamp

    def _count(self, occupant: Occupant, sign: int) -> None:
        shape, row, room = occupant.shape, occupant.row, self.room
        needs = shape.needs
        population = self.census.enter(shape, row) if sign > 0 else self.census.leave(shape, row)
        for _, stock, amount in population.demand:
            stock.free_at[row] -= sign * amount
        cpu, memory = needs.scored_running
        room.cpu.scored_at[row] += sign * cpu
        room.memory.scored_at[row] += sign * memory
        self.priorities[needs.priority] += sign
        if sign < 0 and not self.priorities[needs.priority]:
            del self.priorities[needs.priority]
        if needs.ports:
            self.uses.count_ports(shape, row, sign)
        if shape.claims or needs.disks:
            self.uses.count_volumes(shape, row, sign)
        if occupant.membership and (hold := self.hold_of(occupant)):
            self._count_idle(hold, -1)
            hold.count(occupant, sign)
            self._count_idle(hold, 1)
            if self._undo is None:
                self.changes.holds[hold] = None

    def _count_hold(self, hold: Hold, sign: int) -> None:
        """A hold stands on its node as an invisible pod, with a slot, ports and labels."""
        shape, row = hold.reservation.shape, hold.row
        if sign > 0:
            self.census.enter(shape, row)
        else:
            self.census.leave(shape, row)
        self.uses.count_ports(shape, row, sign)
        self.uses.count_policy(hold.reservation.spec.allocate_policy is not None, shape, row, sign)
        self.room.slots.free_at[row] -= sign
        self.room.slots.reserved_at[row] += sign
        self._count_idle(hold, sign)

    def _count_idle(self, hold: Hold, sign: int) -> None:
        for name, amount in hold.idle().items():
            stock = self.room[name]
            stock.free_at[hold.row] -= sign * amount
            stock.reserved_at[hold.row] += sign * amount
            stock.scored_at[hold.row] += sign * amount
