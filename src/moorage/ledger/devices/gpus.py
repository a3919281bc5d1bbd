"""Count the GPUs that each node publishes as devices, and those of which no part is in use."""

import re
from collections.abc import Hashable, Iterable

import numpy as np

from moorage.api.resource.slices import Device
from moorage.ledger.arrays import Amounts, Rows
from moorage.ledger.devices.inventory import DeviceInventory

# As in `gpu.nvidia.com`, `gpu.amd.com`, `tpu.google.com` and `neuron.aws.com`.
_DRIVER = re.compile(r"(^|[.-])(v?gpu|tpu|npu|gaudi|neuron)($|[.-])")


def gpu_of(device: Device) -> Hashable:
    """Return the GPU that a device is, or is a partition of, or None if it is no node's GPU."""
    if not (device.access.node and _DRIVER.search(device.id[0])):
        return None
    return (device.id[:2], device.counters[0][0][0]) if device.counters else device.id


class GpuCounts:
    """Keeps a column of each count, and counts again on the nodes whose devices have changed."""

    def __init__(self, inventory: DeviceInventory) -> None:
        self._inventory = inventory
        self._counts: Amounts = np.zeros((3, 0), dtype=np.int64)
        self._whole: dict[int, set[Hashable]] = {}

    def on(self, rows: Rows) -> Amounts:
        """Return three lines: all GPUs, the whole ones, and 1 where a pod can take part of one."""
        size, changed = self._inventory.take_changed_rows()
        if size != self._counts.shape[1]:
            self._counts, changed = np.zeros((3, size), dtype=np.int64), set(range(size))
        for row in changed:
            self._count(row)
        return self._counts[:, rows]

    def broken_by(self, row: int, devices: Iterable[Device]) -> int:
        """Return how many of a node's whole GPUs these devices would use. Call `on` first."""
        return len(self._whole[row].intersection(map(gpu_of, devices)))

    def _count(self, row: int) -> None:
        gpus, used, is_divisible = set(), set(), False
        for device in self._inventory.on(row).devices:
            if (gpu := gpu_of(device)) is not None:
                gpus.add(gpu)
                is_divisible |= device.is_shareable or bool(device.counters)
                is_tainted = any(taint.is_hard for taint in device.taints)
                if is_tainted or self._inventory.usage.is_in_use(device.id):
                    used.add(gpu)
        self._whole[row] = gpus - used
        self._counts[:, row] = len(gpus), len(self._whole[row]), is_divisible
