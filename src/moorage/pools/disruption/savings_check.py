"""Check that consolidations really lower the bill, and back off if they do not."""

import math
from typing import NamedTuple

from moorage.api.actions import Notice
from moorage.api.meta.quantity import CPU, MEMORY
from moorage.api.meta.times import format_time
from moorage.pools.disruption.consolidation import DisruptionCommand
from moorage.pools.pacing import FIRST_BACKOFF_SECONDS, backoff_seconds
from moorage.pools.state import PoolState, Task, TaskQueue

_LONGEST_BACKOFF_SECONDS = 6 * 60 * 60


class _Before(NamedTuple):
    """The cluster as it was when a consolidation began."""

    machines: list[str]  # Those to be drained.
    pool: str
    bill: float
    load: tuple[int, int]  # The CPU and memory that pods ask for, daemons aside.


class SavingsCheck:
    """Checks that each consolidation has lowered the bill, and backs off if several have not.

    Pods that land elsewhere than was planned may need another node, and that could go round in
    a circle. Every circle has a consolidation that saves nothing, and none reaches a new low.
    """

    def __init__(self, state: PoolState, tasks: TaskQueue) -> None:
        self._state, self._tasks = state, tasks
        self._before: _Before | None = None
        self._misses, self._last_miss = 0, -math.inf
        self._lowest = math.inf  # The lowest bill from which one of those misses began.

    @property
    def has_missed(self) -> bool:
        return self._misses > 0

    def note_start(self, command: DisruptionCommand) -> None:
        names = [machine.name for machine in command.machines]
        self._before = _Before(names, command.machines[0].pool, self._bill(), self._load())

    def allows(self, is_growing: bool, now: float) -> bool:
        """Judge the last consolidation once no node is in flight, and say whether to go on."""
        if self._before and not is_growing:
            self._judge(self._before, now)
            self._before = None
        return self._tasks.has_come(Task.DISRUPTION, self._paused_until(), now)

    def _judge(self, before: _Before, now: float) -> None:
        bill, machines = self._bill(), map(self._state.by_name.get, before.machines)
        if bill < self._lowest - 1e-9 or now > self._last_miss + 2 * _LONGEST_BACKOFF_SECONDS:
            self._misses, self._lowest = 0, math.inf
        was_called_off = all(machine and not machine.is_deleted for machine in machines)
        if was_called_off or bill < before.bill - 1e-9:
            return
        if any(new > old for new, old in zip(self._load(), before.load, strict=True)):
            return  # More pods explain it.
        self._misses, self._last_miss = self._misses + 1, now
        self._lowest = min(self._lowest, before.bill)
        if self._misses > 1 and (pool := self._state.pools.get(before.pool)):
            note = (
                f"{self._misses} consolidations have not lowered the bill, so there is no other "
                f"until {format_time(self._paused_until())}"
            )
            self._tasks.writes.notify(Notice(pool, "DisruptionBackOff", note))

    def _paused_until(self) -> float:
        if self._misses < 2:
            return -math.inf
        first, longest = FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS
        return self._last_miss + backoff_seconds(self._misses - 1, first, longest)

    def _bill(self) -> float:
        """Return the bill, with a trifle for each node, so that losing a free one counts too."""
        return self._state.loans.bill() + 1e-6 * len(self._state.loans.machines)

    def _load(self) -> tuple[int, int]:
        cpu = memory = 0
        for shape, placed in self._state.ledger.topology.by_shape.items():
            if shape.presence != "terminating" and not shape.is_daemon_or_static:
                count = sum(placed.rows.values())
                cpu += count * shape.needs.requests.get(CPU, 0)
                memory += count * shape.needs.requests.get(MEMORY, 0)
        return cpu, memory
