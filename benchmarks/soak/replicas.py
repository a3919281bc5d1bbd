"""Moorage's processes, what their probes and metrics say, and the faults that they suffer."""

import random
import re
import signal
import threading
import time
from collections import Counter
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

from benchmarks.soak.clusters import HUB, MEMBERS
from tests.support.live import LiveCluster
from tests.support.relay import ClusterRelay, Relay

# This member's leader is never made to lose its Lease, so that one engine lasts the whole run.
STEADY = MEMBERS[1]

_OPENER = build_opener(ProxyHandler({}))
_DONE = re.compile(r'^moorage_writes_total\{.*result="done".* (\S+)$', re.MULTILINE)
_RESIDENT = re.compile(r"^process_resident_memory_bytes (\S+)$", re.MULTILINE)
_SILENCES = {
    "silence": Relay.silence,
    # The Lease is renewed more often than this, so its connection lives and reveals nothing.
    "silence of watches": partial(Relay.silence, unused_for=3),
    "partition": partial(Relay.partition, seconds=20),
}


class Sample(NamedTuple):
    time: float
    is_ready_leader: bool = False
    writes: float = 0  # Those that this process has completed.
    mib: float = 0


class Replica:
    """One `moorage run`, with the chart's permissions, that reaches each API server by a relay."""

    def __init__(self, clusters: dict[str, LiveCluster], cluster: str, *, is_killed: bool) -> None:
        self.cluster, self.is_killed = cluster, is_killed
        self.name = f"{cluster}-{'b' if is_killed else 'a'}"
        self.relays: list[Relay] = []
        self.samples: list[Sample] = []
        self.processes = []  # The last is the one that runs.
        self.is_disturbed = False  # A fault keeps it from answering.
        self._plane = plane = clusters[cluster]
        self._flags = ["--provisioner=full"]
        release = "fleet.enabled=true" if cluster == HUB else "provisioner=full"
        self._kubeconfig = self._through_relay(plane, plane.install(release))
        if cluster == HUB:
            self._flags = ["--fleet"]
            for name in MEMBERS:
                token = clusters[name].service_account_token("kube-system", "moorage-fleet")
                reader = clusters[name].write_kubeconfig("reader", token)
                self._flags.append(f"--member={name}={self._through_relay(clusters[name], reader)}")

    @property
    def leads(self) -> bool:
        return bool(self.samples) and self.samples[-1].is_ready_leader

    def start(self) -> None:
        self.processes.append(
            self._plane.start_scheduler(*self._flags, kubeconfig=self._kubeconfig)
        )

    def sample(self) -> None:
        """Note what it says of itself. It raises `SandboxError` if it has ended by itself."""
        process, sample = self.processes[-1], Sample(time.monotonic())
        if process.poll() is not None and not self.is_disturbed:
            self.processes[-1].check()  # It is another one, if a fault has just replaced it.
        if not self.is_disturbed:
            text = _get(f"{process.url}/metrics")
            if "\nmoorage_leader 1.0" in text and _get(f"{process.url}/readyz"):
                writes, mib = (
                    sum(map(float, _DONE.findall(text))),
                    float(_RESIDENT.findall(text)[0]),
                )
                sample = Sample(sample.time, True, writes, mib / 2**20)
        self.samples.append(sample)

    def _through_relay(self, plane: LiveCluster, kubeconfig: Path) -> Path:
        self.relays.append(relay := ClusterRelay(plane, kubeconfig))
        return relay.kubeconfig


def _get(url: str) -> str:
    try:
        with _OPENER.open(url, timeout=5) as reply:
            return reply.read().decode()
    except (OSError, HTTPException):
        return ""


class Faults:
    """Troubles one cluster's replicas, with time between faults for them to recover."""

    def __init__(self, replicas: list[Replica], seed: int, stop: threading.Event) -> None:
        self.counts = Counter[str]()
        self.log: list[tuple[float, str]] = []
        self._replicas, self._stop = replicas, stop
        self._random = random.Random(f"{seed} {replicas[0].cluster}")

    def run(self) -> None:
        # A leader that a silence has left idle needs over a minute without a fault to show it.
        pause = self._random.uniform(10, 30)
        while not self._stop.wait(pause):
            leader = next((replica for replica in self._replicas if replica.leads), None)
            is_silenced = leader is not None and self._strike(leader)
            pause = self._random.uniform(80, 100) if is_silenced else self._random.uniform(30, 50)

    def _strike(self, leader: Replica) -> bool:
        """Cause one fault, and say whether it left dead connections behind."""
        roll, seconds = self._random.random(), self._random.uniform
        if leader.cluster == STEADY:
            if roll < 0.7:
                self._stall(leader, "short stall", seconds(1, 3))
            else:
                self._kill(self._replicas[1], "kill of a standby")
        elif roll < 0.4:
            self._silence(leader, self._random.choice(list(_SILENCES)))
            return True
        elif leader.is_killed and roll < 0.9:
            self._kill(leader, "kill of a leader")
        else:
            self._stall(leader, "stall past the Lease", seconds(17, 25))
        return False

    def _silence(self, replica: Replica, what: str) -> None:
        own = replica.relays[0]
        relay = self._random.choice([own, *replica.relays])
        self._note(replica, what if relay is own else f"{what} towards a member")
        _SILENCES[what](relay)

    def _stall(self, replica: Replica, what: str, seconds: float) -> None:
        self._note(replica, what)
        replica.is_disturbed = True
        replica.processes[-1].send_signal(signal.SIGSTOP)
        self._stop.wait(seconds)
        replica.processes[-1].send_signal(signal.SIGCONT)
        replica.is_disturbed = False

    def _kill(self, replica: Replica, what: str) -> None:
        self._note(replica, what)
        replica.is_disturbed = True
        replica.processes[-1].stop()
        self._stop.wait(self._random.uniform(1, 10))
        replica.start()
        replica.is_disturbed = False

    def _note(self, replica: Replica, what: str) -> None:
        self.counts[what] += 1
        self.log.append((time.monotonic(), f"{replica.name}: {what}"))
