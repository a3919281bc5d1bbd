"""Measure how `moorage run` copes with a backlog of pods that need nodes, on a real API server.

    python benchmarks/generate.py buy 5000 --lean > input.json
    python benchmarks/live_buying.py input.json --half-core

A few of the input's pods first get their nodes, and the writes at rest are counted in each mode.
Then all the others are created, and Moorage is started afresh in each mode, with no cloud to answer
it. In `karpenter` mode the first mark stands for the first claim, since Karpenter acts on that.
Needs the `sandbox` extra.
"""

import argparse
import os
import re
import signal
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from itertools import count, pairwise
from pathlib import Path
from urllib.request import urlopen

from measuring import MOORAGE, Targets

from moorage import files, simulation
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.meta.objects import Json
from moorage.api.moorage.crds import custom_resource_definitions
from moorage.kube.leader_election import lease_name
from moorage.sandbox.client import collection_of
from moorage.sandbox.cluster import NO_CONTAINERS
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.manifests import load, manifests_of
from moorage.sandbox.stand_ins import stand_ins
from moorage.sandbox.supervisor import LOOPBACK, Process, answers_ok, free_port
from moorage.simulation.controllers import StandIns

MODES = ("full", "lead", "karpenter")  # The last leaves its marks on the pods.
KINDS = ("InstanceCatalog", "NodePool", "Cohort", "StorageClass", "DaemonSet")
PODS_AT_REST = 10
RENEW_SECONDS = 2
SETTLE_SECONDS = 15  # The next search for nodes to disrupt may be 10 seconds away.
PATIENCE_SECONDS = 120
NAME = "default-scheduler"
CLAIMS = collection_of(NodeClaim.kind)
PROBES = "/api/v1/namespaces/default/pods"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/default/leases/{lease_name(NAME)}"
WRITES = re.compile(r'^moorage_writes_total\{action="(\w+)".* (\S+)$', re.MULTILINE)
# This node is for the pods that show whether binding goes on.
SPARE_NODE = {
    "metadata": {"name": "spare", "labels": {"spare": "true"}},
    "spec": {"taints": [{"key": "spare", "effect": "NoSchedule"}]},
    "status": {"capacity": {"cpu": 1, "memory": "1Gi", "pods": 10_000}},
}
PROBE = {
    "containers": [{"name": "main", "image": "probe"}],
    "nodeSelector": {"spare": "true"},
    "tolerations": [{"key": "spare", "operator": "Exists"}],
}


def create(plane: ControlPlane, objects: list[simulation.StoredObject]) -> None:
    def post(stored: simulation.StoredObject) -> None:
        body = stored.document()
        kept = ("name", "labels", "ownerReferences")
        body["metadata"] = {key: body["metadata"].get(key) for key in kept}
        plane.request("POST", collection_of(stored.record.kind, stored.record.namespace), body)

    for namespace in {stored.record.namespace for stored in objects}:
        plane.create_namespace(namespace)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(post, objects))


@contextmanager
def repeating(seconds: float, *tasks: Callable[[], object]) -> Iterator[None]:
    """Call each task again and again, in a thread of its own, while the block lasts."""
    stopped = threading.Event()

    def repeat(task: Callable[[], object]) -> None:
        while not stopped.wait(seconds):
            task()

    with ThreadPoolExecutor(len(tasks) + 1) as pool:
        running = [pool.submit(repeat, task) for task in tasks]
        try:
            yield
        finally:
            stopped.set()
    for future in running:
        future.result()


@contextmanager
def moorage(plane: ControlPlane, mode: str, half_core: str | None) -> Iterator[str]:
    """Run Moorage, and yield its URL once it answers."""
    address = f"{LOOPBACK}:{free_port()}"
    flags = f"--kubeconfig={plane.kubeconfig}", f"--listen={address}", "--lease-namespace=default"
    command = [*MOORAGE, "run", f"--scheduler-name={NAME}", f"--provisioner={mode}", *flags]
    process = plane.supervisor.spawn("moorage", command)
    if half_core:
        Path(half_core, "cpu.max").write_text("50000 100000")
        Path(half_core, "cgroup.procs").write_text(str(process.pid))
    with repeating(0.05, *([lambda: pause(process)] if half_core == "" else [])):
        wait_for(lambda: answers_ok(f"http://{address}/healthz"))
        yield f"http://{address}"
    process.stop()
    plane.client.delete_if_present(LEASE)


def pause(process: Process) -> None:
    os.kill(process.pid, signal.SIGSTOP)
    time.sleep(0.05)
    os.kill(process.pid, signal.SIGCONT)


def wait_for(condition: Callable[[], object]) -> float:
    """Return the seconds until the condition holds."""
    began = time.monotonic()
    while not condition():
        if time.monotonic() > began + PATIENCE_SECONDS:
            sys.exit(f"Gave up after {PATIENCE_SECONDS} s")
        time.sleep(0.1)
    return time.monotonic() - began


def writes(url: str, action: str = "") -> float:
    with urlopen(f"{url}/metrics") as reply:
        counts = WRITES.findall(reply.read().decode())
    return sum(float(number) for name, number in counts if name.startswith(action))


def measure_rest(plane: ControlPlane, url: str, seconds: float) -> float:
    wait_for(lambda: answers_ok(f"{url}/readyz"))
    unbound = "/api/v1/pods?fieldSelector=spec.nodeName%3D"
    wait_for(lambda: not plane.request("GET", unbound)["items"])

    def has_settled() -> bool:
        so_far = writes(url)
        time.sleep(SETTLE_SECONDS)
        return writes(url) == so_far

    wait_for(has_settled)
    before = writes(url)
    time.sleep(seconds)
    return writes(url) - before


class Backlog:
    """Watches one start of Moorage on the backlog."""

    def __init__(self, plane: ControlPlane, url: str, mode: str) -> None:
        self._plane, self._url, self._mode = plane, url, mode
        self._numbers = count()
        self.probe_waits: list[float] = []
        self.binding_waits: list[float] = []
        self.leases: list[Json] = []

    def probe(self) -> None:
        began = time.monotonic()
        with urlopen(f"{self._url}/healthz"):
            self.probe_waits.append(time.monotonic() - began)

    def read_lease(self) -> None:
        if (lease := self._plane.client.find(LEASE)) and lease["spec"] not in self.leases:
            self.leases.append(lease["spec"])

    def bind_one(self) -> None:
        name = f"{self._mode}-{next(self._numbers)}"
        self._plane.request("POST", PROBES, {"metadata": {"name": name}, "spec": PROBE})
        path = f"{PROBES}/{name}"
        waited = wait_for(lambda: "nodeName" in self._plane.request("GET", path)["spec"])
        self.binding_waits.append(waited)

    def longest_renewal_wait(self) -> float:
        times = [datetime.fromisoformat(lease["renewTime"]).timestamp() for lease in self.leases]
        return max(after - before for before, after in pairwise(times)) - RENEW_SECONDS


def measure_backlog(
    plane: ControlPlane, mode: str, options: argparse.Namespace, targets: Targets
) -> None:
    def claims() -> set[str]:
        return {claim["metadata"]["name"] for claim in plane.client.items(NodeClaim.kind)}

    def has_acted() -> object:
        if mode == "karpenter":
            return writes(url, "refuse")
        return claims() - old

    old = claims()
    with moorage(plane, mode, options.half_core) as url:
        seen = Backlog(plane, url, mode)
        with repeating(0.2, seen.probe, seen.read_lease):
            syncing = wait_for(lambda: seen.leases and answers_ok(f"{url}/readyz"))
            with repeating(0.5, seen.bind_one):
                first = wait_for(has_acted)
                time.sleep(options.watch)
    made = claims() - old
    detail = f"after {syncing:.1f} s of reading the cluster; {len(made)} claims in all"
    targets.at_most(f"{mode}: seconds to the first claim", first, 5, detail)
    targets.at_most(f"{mode}: longest wait of /healthz", max(seen.probe_waits), 1)
    targets.at_most(f"{mode}: longest delay of a renewal", seen.longest_renewal_wait(), 1)
    terms = {lease["acquireTime"] for lease in seen.leases}
    targets.at_most(f"{mode}: times that the Lease was lost", len(terms) - 1, 0)
    waits = seen.binding_waits
    detail = f"median wait {statistics.median(waits):.2f} s, longest {max(waits):.2f} s"
    targets.at_least(f"{mode}: pods bound meanwhile", len(waits), 2, detail)
    for name in made:
        plane.request("DELETE", f"{CLAIMS}/{name}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("input", help="a file with a catalog, pools and workloads")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="default: all")
    parser.add_argument("--watch", type=float, default=30, help="seconds after the first claim")
    parser.add_argument("--rest", type=float, default=330, help="seconds at rest, in each mode")
    parser.add_argument(
        "--half-core",
        nargs="?",
        const="",
        metavar="CGROUP",
        help="run Moorage in this cgroup v2 folder, or without one stop it for half of the time",
    )
    options, targets = parser.parse_args(), Targets()
    modes = sorted(set(options.modes), key=MODES.index)
    cluster = simulation.load(files.read([options.input]).documents, now=time.time())
    StandIns(cluster).run()
    volumes = [stored for stored in cluster if stored.record.kind.name == "PersistentVolumeClaim"]
    pods = [stored for stored in cluster if stored.record.kind.name == "Pod"]
    with ControlPlane(apiserver_args=[NO_CONTAINERS]) as plane:
        terms = (stored for stored in cluster if stored.record.kind.name in KINDS)
        load(plane, manifests_of(terms, []), [], custom_resource_definitions())
        plane.request("POST", "/api/v1/nodes", SPARE_NODE)
        create(plane, pods[:PODS_AT_REST])
        with stand_ins(plane.client):
            for mode in modes:
                with moorage(plane, mode, None) as url:
                    written = measure_rest(plane, url, options.rest)
                targets.at_most(f"{mode}: writes at rest", written, 0, f"in {options.rest:g} s")
        create(plane, volumes + pods[PODS_AT_REST:])
        for mode in modes:
            measure_backlog(plane, mode, options, targets)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
