"""Time whole processes, and compare the figures with their targets."""

import math
import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

MOORAGE = [sys.executable, "-m", "moorage"]


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def measure(
    *command: str | Path, repeat: int = 1, output: Path | None = None, cpu_limit: float = math.inf
) -> Run:
    """Run the command `repeat` times, and return each figure's median.

    What it prints goes to `output`, or nowhere. On Linux it can be cut off after `cpu_limit`
    seconds, and then its times are infinite.
    """
    runs = [_run_once(command, output or Path(os.devnull), cpu_limit) for _ in range(repeat)]
    return Run(*(statistics.median(figures) for figures in zip(*runs, strict=True)))


def _run_once(command: tuple[str | Path, ...], output: Path, cpu_limit: float) -> Run:
    # Let Python cache bytecode, as an installed package would have it.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    began = time.perf_counter()
    with output.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL, env=environment)
    if math.isfinite(cpu_limit):
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (math.ceil(cpu_limit),) * 2)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode == -signal.SIGKILL and math.isfinite(cpu_limit):
        return Run(math.inf, math.inf, usage.ru_maxrss / 1024)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Run(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


class Targets:
    def __init__(self) -> None:
        self.missed = 0

    def at_least(self, what: str, figure: float, bound: float, detail: str = "") -> None:
        self._report(figure >= bound, f"{what}: {figure:.1f} (at least {bound:g}) {detail}")

    def at_most(
        self, what: str, figure: float, bound: float, detail: str = "", *, digits: int = 2
    ) -> None:
        self._report(figure <= bound, f"{what}: {figure:.{digits}f} (at most {bound:g}) {detail}")

    def _report(self, met: bool, text: str) -> None:
        self.missed += not met
        print("met   " if met else "MISSED", text, flush=True)
