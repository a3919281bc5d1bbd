"""Track the users of what cannot be shared freely: ports, disks, claims and allocate policies."""

from collections.abc import Hashable, Mapping

from moorage.api.core.pod import Disk, HostPort, Shape
from moorage.api.meta.objects import Key

ByRow = Mapping[int, list[Shape]]


class ExclusiveUses:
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
