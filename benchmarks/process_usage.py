"""Read from Linux's /proc what running processes have used."""

import asyncio
import os
import re
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).parent.parent))
from tests.support.processes import children_of

_POLL_SECONDS, _MOST_POLLS = 0.5, 120
_IDLE_SHARE = 0.1  # Of one core.


class Usage(NamedTuple):
    cpu_seconds: float
    peak_mib: float


def with_descendants(pid: int) -> list[int]:
    return [pid, *(found for child in children_of(pid) for found in with_descendants(child))]


def usage(pids: Collection[int]) -> Usage:
    """Add up these processes, with the CPU time of their children that have ended."""
    ticks = peak_kib = 0
    for pid in pids:
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
            peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
            peak_kib += int(peak[1]) if peak else 0
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), peak_kib / 1024)


async def settle(pids: Collection[int]) -> None:
    """Wait, for a minute at most, until these processes are close to idle."""
    for _ in range(_MOST_POLLS):
        before = usage(pids).cpu_seconds
        await asyncio.sleep(_POLL_SECONDS)
        if usage(pids).cpu_seconds - before < _IDLE_SHARE * _POLL_SECONDS:
            return


def machine_cpu_seconds() -> float:
    """Return the CPU time of everything but this process, with the time lost to a hypervisor."""
    ticks = map(int, Path("/proc/stat").read_text().split()[1:9])
    user, nice, system, _idle, _iowait, irq, softirq, steal = ticks
    busy = user + nice + system + irq + softirq + steal
    return busy / os.sysconf("SC_CLK_TCK") - time.process_time()
