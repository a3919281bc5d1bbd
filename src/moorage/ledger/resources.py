"""What is in use on each node: amounts of resources, and things such as ports and disks."""

from collections.abc import Container, Hashable, Mapping

import numpy as np

from moorage.api.core.pod import Disk, HostPort, Shape
from moorage.api.core.requests import MAX_REQUEST
from moorage.api.meta.objects import Key
from moorage.api.meta.quantity import CPU, MEMORY, PODS, Resources
from moorage.ledger.arrays import Amounts, Points, Rows
from moorage.ledger.nodes import NodeTable

# Some virtual nodes claim exbibytes. This is above any request, and exact as a float.
UNLIMITED = 4 * MAX_REQUEST
ByRow = Mapping[int, list[Shape]]


class ResourceColumn:
    """One resource on every node. Free room is negative where a node is overcommitted."""

    def attach(self, table: Amounts) -> None:
        self.allocatable: Amounts = table[0]
        self.free: Amounts = table[1]
        self.scored: Amounts = table[2]  # What is in use, as the scoring plugins count it.
        self.reserved: Amounts = table[3]  # What reservations hold and owners do not use.
        # One cell is several times faster to reach through a memoryview than through NumPy.
        self.free_at = self.free.data
        self.scored_at = self.scored.data
        self.reserved_at = self.reserved.data


class NodeResources(dict[str, ResourceColumn]):
    """Maps each resource to its column, which is made when it is first asked for."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._backed: Container[str] = ()
        self._table: Amounts = np.zeros((0, 4, len(nodes.nodes)), dtype=np.int64)
        self.cpu, self.memory, self.slots = self[CPU], self[MEMORY], self[PODS]

    def __missing__(self, resource: str) -> ResourceColumn:
        column = self[resource] = ResourceColumn()
        self.grow()
        amounts = [self._allocatable(resource, row) for row in range(len(self._nodes.nodes))]
        column.allocatable[:] = column.free[:] = amounts
        return column

    def cpu_and_memory(self, rows: Rows) -> tuple[Points, Points, Points]:
        """Return the allocatable, free and scored amounts, each as a CPU and a memory line."""
        block = self._table[:2].take(rows, axis=2).transpose(1, 0, 2).astype(np.float64, order="C")
        return block[0], block[1], block[2]

    def demand(self, requests: Resources) -> list[tuple[str, ResourceColumn, int]]:
        """Return the name, column and amount of all that a pod takes, including one pod slot."""
        asked = [(name, self[name], amount) for name, amount in requests.items() if name != PODS]
        return [(PODS, self.slots, 1), *asked]

    def grow(self) -> None:
        """Enlarge the table after a resource or node rows were added."""
        resources, columns, rows = self._table.shape
        table = np.zeros((len(self), columns, len(self._nodes.nodes)), dtype=np.int64)
        table[:resources, :, :rows] = self._table
        self._table = table
        for column, part in zip(self.values(), table, strict=True):
            column.attach(part)

    def update_allocatable(self, row: int) -> None:
        for resource, column in self.items():
            allocatable = self._allocatable(resource, row)
            column.free[row] += allocatable - column.allocatable[row]
            column.allocatable[row] = allocatable

    def set_backed(self, resources: Container[str]) -> None:
        """Name the resources that DeviceClasses back.

        On a node that does not list one, it is unlimited here, and the filter of devices decides.
        """
        before, self._backed = self._backed, resources
        if any((name in before) != (name in resources) for name in self):
            for row in range(len(self._nodes.nodes)):
                self.update_allocatable(row)

    def _allocatable(self, resource: str, row: int) -> int:
        if (node := self._nodes.nodes[row]) is None:
            return 0
        listed = min(node.allocatable.get(resource, 0), UNLIMITED)
        return listed or (UNLIMITED if resource in self._backed else 0)


class ExclusiveUses:
    """Tracks the users of what cannot be shared freely: ports, disks, claims and policies."""

    def __init__(self) -> None:
        self.volumes_on: dict[int, int] = {}  # An upper bound on each node's attachments.
        self._users: dict[Hashable, dict[int, list[Shape]]] = {}

    def of_port(self, port: HostPort) -> ByRow:
        return self._users.get(("port", port.protocol, port.port), {})

    def of_disk(self, disk: Disk) -> ByRow:
        return self._users.get(("disk", disk.driver, disk.handle), {})

    def of_claim(self, key: Key) -> ByRow:
        return self._users.get(("claim", *key), {})

    def of_policy(self, is_named: bool) -> ByRow:
        """Return the holds with an `allocatePolicy`, or those without. They never share a node."""
        return self._users.get(("policy", is_named), {})

    def count_policy(self, is_named: bool, shape: Shape, row: int, sign: int) -> None:
        self._count(("policy", is_named), shape, row, sign)

    def count_ports(self, shape: Shape, row: int, sign: int) -> None:
        for port in shape.needs.ports:
            self._count(("port", port.protocol, port.port), shape, row, sign)

    def count_volumes(self, shape: Shape, row: int, sign: int) -> None:
        for disk in shape.needs.disks:
            self._count(("disk", disk.driver, disk.handle), shape, row, sign)
        for name in shape.claims:
            self._count(("claim", shape.namespace, name), shape, row, sign)
        volumes = len(shape.needs.disks) + len(shape.claims)
        self.volumes_on[row] = self.volumes_on.get(row, 0) + sign * volumes

    def _count(self, thing: Hashable, shape: Shape, row: int, sign: int) -> None:
        rows = self._users.setdefault(thing, {})
        if sign > 0:
            rows.setdefault(row, []).append(shape)
            return
        rows[row].remove(shape)
        if not rows[row]:
            del rows[row]
        if not rows:
            del self._users[thing]
