"""Runs the soak, and prints its figures and violations."""

import argparse
import itertools
import os
import shutil
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks import soak
from benchmarks.soak.churn import Churn
from benchmarks.soak.clusters import HUB, MEMBERS, running_clusters
from benchmarks.soak.history import History
from benchmarks.soak.replicas import Faults, Replica, Sample
from benchmarks.soak.rules import HubChecker, MemberChecker
from moorage.sandbox.errors import SandboxError
from tests.support.live import LiveCluster, eventually

IDLE_SECONDS = 60
PATIENCE_SECONDS = 120  # This is how long work may be overdue, which allows for a fault.
ALLOWED_GROWTH = 1.05
SHORTEST_FOR_MEMORY_MINUTES = 20  # Before that, a process is still importing and filling caches.


class Soak:
    def __init__(self, clusters: dict[str, LiveCluster], seed: int) -> None:
        self.violations: list[str] = []
        self._churn = Churn(clusters, seed)
        self._churn.play_karmada()
        self._checkers = {name: MemberChecker(self._churn.deleted) for name in MEMBERS}
        self._checkers[HUB] = HubChecker()
        self._overdue_since: dict[str, float] = {}
        self._longest_overdue = 0.0, "nothing"
        self._calm, self._ended = threading.Event(), threading.Event()
        self.replicas: list[Replica] = []
        self._faults: list[Faults] = []
        for name in clusters:
            pair = [Replica(clusters, name, is_killed=is_killed) for is_killed in (False, True)]
            self.replicas += pair
            self._faults.append(Faults(pair, seed, self._calm))
        self._history = History(clusters)
        for change in self._history.objects():
            self._checkers[change.cluster].store(change)
        self._began = time.monotonic()
        self._seconds, self._cpu = 0.0, Counter[str]()  # These are of the time with faults.

    def run(self, minutes: float) -> None:
        """Churn and cause faults for so long, and then wait until nothing is overdue."""
        self._start_replicas()
        self._began, cpu = time.monotonic(), _cpu_seconds()
        print(f"Started at {time.strftime('%X')}.", flush=True)
        with ThreadPoolExecutor(len(self._faults) + 3) as threads:
            tasks = [threads.submit(faults.run) for faults in self._faults]
            tasks.append(threads.submit(_repeat, self._churn.step, 5, self._calm))
            tasks.append(threads.submit(_repeat, self._churn.play_karmada, 10, self._ended))
            tasks.append(threads.submit(_repeat, self._sample, 5, self._calm))
            try:
                while self._elapsed() < 60 * minutes:
                    self._check(tasks, pause=17)
                    self._cpu, self._seconds = _cpu_seconds() - cpu, self._elapsed()
                self._calm.set()
                self._check(tasks, pause=5)
                while (
                    self._overdue_since and self._elapsed() < self._seconds + 2 * PATIENCE_SECONDS
                ):
                    self._check(tasks, pause=5)
            except SandboxError as error:
                self._violate(f"the run was cut short: {error}")
                self._cpu, self._seconds = _cpu_seconds() - cpu, self._elapsed()
                return
            finally:
                self._calm.set()
                self._ended.set()
        for overdue in self._overdue_since:
            self._violate(f"at the end, {overdue}")
        self._check_the_history()

    def report(self, minutes: float) -> None:
        seen = sum((checker.counts for checker in self._checkers.values()), Counter())
        print(f"Made: {_listed(self._churn.created)}")
        print(f"Faults: {_listed(sum((faults.counts for faults in self._faults), Counter()))}")
        print(f"Checked: {_listed(seen)}")
        print("Longest overdue: {:.0f} s, {}".format(*self._longest_overdue))
        shares = (
            f"{name} {seconds / self._seconds:.3f}" for name, seconds in self._cpu.most_common()
        )
        print(f"Cores: {self._cpu.total() / self._seconds:.2f} ({', '.join(shares)})")
        for replica in self.replicas:
            self._report_replica(replica, minutes)
        for what in {"bindings", "placed reservations", "claims", "assignments"} - seen.keys():
            self._violate(f"there were no {what} to check")

    def print_faults(self) -> None:
        for moment, what in sorted(entry for faults in self._faults for entry in faults.log):
            print(f"{moment - self._began:6.0f} s  {what}")

    def _start_replicas(self) -> None:
        """Start first the replicas that are never killed, so that they lead."""
        lasting = [replica for replica in self.replicas if not replica.is_killed]
        for replica in lasting:
            replica.start()
        for replica in lasting:
            eventually(lambda replica=replica: replica.sample() or replica.leads, 300)
            self._check([], pause=0)
        for replica in self.replicas:
            replica.samples.clear()
            if replica.is_killed:
                replica.start()

    def _sample(self) -> None:
        for replica in self.replicas:
            replica.sample()

    def _check(self, tasks: list[Future], pause: float) -> None:
        time.sleep(pause)
        for task in tasks:
            if task.done():
                task.result()  # This raises what ended it, such as the crash of a replica.
        for change in self._history.read():
            for violation in self._checkers[change.cluster].check(change):
                self._violate(f"{change.cluster}, revision {change.revision}: {violation}")
        now, before = time.monotonic(), self._overdue_since
        self._overdue_since = {
            key: before.get(key, now)
            for cluster, checker in self._checkers.items()
            for key in (f"{cluster}: {overdue}" for overdue in checker.overdue())
        }
        for overdue, since in self._overdue_since.items():
            self._longest_overdue = max(self._longest_overdue, (now - since, overdue))
            if now - since > PATIENCE_SECONDS:
                self._violate(f"for over {PATIENCE_SECONDS} s, {overdue}")

    def _check_the_history(self) -> None:
        """Check that the changes add up to what is stored, so that the checkers missed none."""
        stored = {(item.cluster, item.kind, item.revision) for item in self._history.objects()}
        replayed = {
            (cluster, kind, int(item["metadata"]["resourceVersion"]))
            for cluster, checker in self._checkers.items()
            for kind, items in checker.objects.items()
            for item in items.values()
        }
        if stored != replayed:
            self._violate(f"the soak itself missed changes: {sorted(stored ^ replayed)}")

    def _report_replica(self, replica: Replica, minutes: float) -> None:
        idle, since = max(idle_spells(replica.samples), default=(0, 0))
        leading = [sample for sample in replica.samples if sample.is_ready_leader]
        quarters: list[list[float]] = [[], [], [], []]
        for sample in leading:
            quarters[min(3, int(4 * (sample.time - self._began) / self._seconds))].append(
                sample.mib
            )
        mib = [statistics.median(quarter) if quarter else None for quarter in quarters]
        share = len(leading) / max(1, len(replica.samples))
        print(
            f"{replica.name}: starts {len(replica.processes)}, led {share:.0%} of the time,"
            f" longest idle {idle:.0f} s,"
            f" MiB by quarter {' '.join(f'{figure:.1f}' if figure else '-' for figure in mib)}"
        )
        if idle >= IDLE_SECONDS:
            began = f"from {since - self._began:.0f} s"
            self._violate(f"{replica.name} was a ready leader, and idle for {idle:.0f} s {began}")
        is_judged = not replica.is_killed and minutes >= SHORTEST_FOR_MEMORY_MINUTES
        if is_judged and mib[1] and mib[3] and mib[3] > ALLOWED_GROWTH * mib[1]:
            self._violate(f"{replica.name} grew from {mib[1]:.1f} MiB to {mib[3]:.1f}")
        if any("Traceback" in process.log() for process in replica.processes):
            self._violate(f"{replica.name} logged a traceback")

    def _violate(self, violation: str) -> None:
        if violation not in self.violations:
            self.violations.append(violation)
            print(f"VIOLATION at {self._elapsed():.0f} s: {violation}", flush=True)

    def _elapsed(self) -> float:
        return time.monotonic() - self._began


def _repeat(work: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    while not stop.wait(seconds):
        work()


def idle_spells(samples: list[Sample]) -> Iterator[tuple[float, float]]:
    """Yield the length and the start of each spell in which a ready leader completed no write."""
    spells = itertools.groupby(samples, lambda sample: (sample.is_ready_leader, sample.writes))
    for (is_ready_leader, _), spell in spells:
        times = [sample.time for sample in spell]
        if is_ready_leader:
            yield times[-1] - times[0], times[0]


def _cpu_seconds() -> Counter[str]:
    """Return the CPU time of this process and its children so far, by program."""
    own = os.times()
    seconds = Counter(soak=own.user + own.system, moorage=own.children_user + own.children_system)
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, rest = file.read_text().partition("(")[2].rpartition(")")
            fields = rest.split()
            if int(fields[1]) == os.getpid():
                seconds[name] += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{what} {count:,}" for what, count in counts.most_common()) or "none"


def main() -> int:
    parser = argparse.ArgumentParser(description=soak.__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="Keep Moorage's logs here.")
    options = parser.parse_args()
    if not options.minutes >= 1:
        parser.error("--minutes must be at least 1")
    with running_clusters() as clusters:
        run = Soak(clusters, options.seed)
        try:
            run.run(options.minutes)
            run.report(options.minutes)
        finally:
            if options.logs:
                _keep_logs(run.replicas, options.logs)
    if options.minutes < SHORTEST_FOR_MEMORY_MINUTES:
        print(f"Memory is judged only in a run of {SHORTEST_FOR_MEMORY_MINUTES} minutes or more.")
    if run.violations:
        run.print_faults()
    print(f"{len(run.violations)} violations.")
    return 1 if run.violations else 0


def _keep_logs(replicas: list[Replica], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for replica in replicas:
        for number, process in enumerate(replica.processes, 1):
            shutil.copy(process.log_file, folder / f"{replica.name}-{number}.log")


if __name__ == "__main__":
    sys.exit(main())
