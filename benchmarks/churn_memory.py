"""Check that `moorage run` does not grow while pods come and go on a real API server.

Pods arrive in waves, each of workloads never seen before, and are deleted once bound or refused.
The exit status is 1 if memory in the last quarter of the run is over 5% above that in the second.
Needs Linux and the `sandbox` extra.
"""

import argparse
import asyncio
import re
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path

from moorage.api.meta.objects import Json
from moorage.kube.client.kubeconfig import load_connection
from moorage.kube.client.rest import Client
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.supervisor import Process

NODES = 200
WAVE = 1000
REPLICAS = 10
ALLOWED_GROWTH = 1.05
HOSTNAME = "kubernetes.io/hostname"
PODS = "/api/v1/namespaces/default/pods"


def node(index: int) -> Json:
    return {
        "metadata": {"name": f"node-{index}", "labels": {HOSTNAME: f"node-{index}"}},
        "status": {"capacity": {"cpu": "32", "memory": "128Gi", "pods": "110"}},
    }


def pod(index: int) -> Json:
    """Return a pod. One workload in three has anti-affinity, and one in twenty fits nowhere."""
    workload = index // REPLICAS
    labels = {"app": f"app-{workload}"}
    requests = {"cpu": "100m" if workload % 20 else "64", "memory": f"{100_000 + workload}Ki"}
    container = {"name": "app", "image": f"app:{workload}", "resources": {"requests": requests}}
    spec: Json = {"schedulerName": "moorage", "containers": [container]}
    if workload % 3 == 0:
        apart = [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": labels}}]
        spec["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}
        }
    return {"metadata": {"name": f"pod-{index}", "labels": labels}, "spec": spec}


async def create(client: Client, path: str, items: Iterable[Json]) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await client.request("POST", path, item)

    await asyncio.gather(*(work() for _ in range(16)))


async def churn(plane: ControlPlane, scheduler: Process, pods: int) -> list[float]:
    """Run the waves, and return the scheduler's resident MiB at the peak of each."""
    sizes = []
    async with Client(load_connection(plane.kubeconfig)) as client:
        await create(client, "/api/v1/nodes", map(node, range(NODES)))
        for first in range(0, pods, WAVE):
            await create(client, PODS, map(pod, range(first, first + WAVE)))
            while not all_decided(plane):
                scheduler.check()
                await asyncio.sleep(0.2)
            sizes.append(resident_mib(scheduler.pid))
            print(f"{first + WAVE:7} pods  {sizes[-1]:6.1f} MiB", flush=True)
            await client.request("DELETE", PODS, {"gracePeriodSeconds": 0}, seconds=300)
    return sizes


def all_decided(plane: ControlPlane) -> bool:
    unbound = plane.request("GET", f"{PODS}?fieldSelector=spec.nodeName%3D")["items"]
    return all(item["status"].get("conditions") for item in unbound)


def resident_mib(pid: int) -> float:
    (kib,) = re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=100_000)
    pods = parser.parse_args().pods
    if pods < 4 * WAVE:
        parser.error(f"--pods must be at least {4 * WAVE}")
    with ControlPlane() as plane:
        moorage = Path(sys.executable).with_name("moorage")
        command = [str(moorage), "run", f"--kubeconfig={plane.kubeconfig}", "--listen=127.0.0.1:0"]
        sizes = asyncio.run(churn(plane, plane.supervisor.spawn("moorage", command), pods))
    quarter = len(sizes) // 4
    growth = statistics.mean(sizes[-quarter:]) / statistics.mean(sizes[quarter : 2 * quarter])
    print(f"The last quarter took {growth:.3f} times the memory of the second.")
    return int(growth > ALLOWED_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
