"""What allocations take: whole devices, shares of devices, and through both their counters."""

from collections.abc import Hashable
from typing import TypeVar

from moorage.api.resource.claims import DeviceAllocation
from moorage.api.resource.slices import CounterId, Device, DeviceId, qualified
from moorage.ledger.devices.pools import ResourcePool, Share

K = TypeVar("K", bound=Hashable)


class DeviceUsage:
    """Counts the allocations of each device. Those with admin access take nothing."""

    def __init__(self) -> None:
        self.whole: dict[DeviceId, int] = {}  # A count above 1 means that it was given twice.
        self.shares: dict[DeviceId, int] = {}
        self._consumed: dict[tuple[DeviceId, str], int] = {}

    def count(self, allocation: DeviceAllocation, sign: int) -> None:
        """Count an allocation in if `sign` is 1, or out if it is -1."""
        for result in allocation.devices:
            if not result.admin_access:
                self.count_device(result.id, result.share, sign)

    def count_device(self, device: DeviceId, share: Share | None, sign: int) -> None:
        _add(self.whole if share is None else self.shares, device, sign)
        for name, amount in share or ():
            _add(self._consumed, (device, qualified(device[0], name)), sign * amount)

    def is_in_use(self, device: DeviceId) -> bool:
        return device in self.whole or device in self.shares

    def consumed(self, device: DeviceId, capacity: str) -> int:
        return self._consumed.get((device, capacity), 0)

    def has_room(self, device: Device, share: Share | None, beside: "DeviceUsage") -> bool:
        """Say whether this share, or else the whole device, is free of both usages."""
        if device.id in self.whole or device.id in beside.whole:
            return False
        if share is None:
            return device.id not in self.shares and device.id not in beside.shares
        for spelled, amount in share:
            name = qualified(device.id[0], spelled)
            taken = self.consumed(device.id, name) + beside.consumed(device.id, name)
            if taken + amount > device.capacity[name].amount:
                return False
        return True

    def counters_left(self, pool: ResourcePool) -> dict[CounterId, int]:
        """Return what a pool has left. A device consumes once, however many claims share it."""
        left = dict(pool.counters)
        for device in pool.devices:
            if device.counters and self.is_in_use(device.id):
                for counter, amount in device.counters:
                    left[counter] = left.get(counter, 0) - amount
        return left

    def is_overdrawn(self, device: Device, pool: ResourcePool) -> bool:
        """Say whether a device that is in use, or one of its counters, is given out twice."""
        if self.whole.get(device.id, 0) + (device.id in self.shares) > 1:
            return True
        if device.id in self.shares and any(
            self.consumed(device.id, name) > given.amount for name, given in device.capacity.items()
        ):
            return True
        if not device.counters or self.shares.get(device.id, 0) > 1:
            return False  # A further share of a device consumes no counters.
        left = self.counters_left(pool)
        return any(amount and left.get(counter, 0) < 0 for counter, amount in device.counters)


def _add(counts: dict[K, int], key: K, amount: int) -> None:
    if total := counts.get(key, 0) + amount:
        counts[key] = total
    else:
        counts.pop(key, None)
