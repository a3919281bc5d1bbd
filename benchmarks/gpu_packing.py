"""Fill a production cluster's GPUs with `--strategy pack`, and with kube-scheduler's MostAllocated.

All of the trace's pods arrive in the order of their creation, and none is ever deleted. A share of
a GPU is rounded up, so the pods ask for more GPUs than there are, and a GPU stays free only if it
is stranded. kube-scheduler runs on a real API server and scores every node. It runs twice: with its
default resources, and scoring GPUs too. The exit status is 1 if either allocates more than `pack`.

The files are `openb_node_list_all_node.csv` and `openb_pod_list_default.csv` of Alibaba's
cluster-trace-gpu-v2023, which is published for research or study at github.com/alibaba/clusterdata.
See Weng et al., "Beware of Fragmentation", USENIX ATC 2023. Needs the `sandbox` extra.
"""

import argparse
import csv
import random
import sys
import time
from pathlib import Path

from kube_scheduler import KubeScheduler
from measuring import Targets
from violations import violations
from workloads.objects import HOSTNAME, Json, manifest

import moorage
from moorage.sandbox.control_plane import ControlPlane

GPU = "nvidia.com/gpu"
_PODS = "/api/v1/namespaces/default/pods"
_WEIGHTS = {
    "MostAllocated": {"cpu": 1, "memory": 1},
    "MostAllocated, GPUs too": {"cpu": 1, "memory": 1, GPU: 3},
}


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def amounts(row: dict[str, str], gpus: str) -> Json:
    resources = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
    return resources | ({GPU: gpus} if int(gpus) else {})


def node(row: dict[str, str]) -> Json:
    size = amounts(row, row["gpu"]) | {"pods": "110"}
    metadata, status = {"labels": {HOSTNAME: row["sn"]}}, {"capacity": size, "allocatable": size}
    return manifest("v1", "Node", row["sn"], metadata=metadata, spec={}, status=status)


def pods_of(rows: list[dict[str, str]]) -> list[Json]:
    """Return the pods, named so that a list of them is in this order too."""
    pods = []
    for index, row in enumerate(rows):
        requests = amounts(row, row["num_gpu"])
        resources = {"requests": requests, "limits": requests}
        spec = {"containers": [{"name": "task", "image": "task", "resources": resources}]}
        pods.append(manifest("v1", "Pod", f"task-{index:06d}", "default", spec=spec))
    return pods


def planned(nodes: list[Json], pods: list[Json], strategy: str) -> list[Json]:
    objects = moorage.plan(nodes, pods, strategy=strategy).objects()
    return [item for item in objects if item["kind"] == "Pod"]


def scheduled(nodes: list[Json], pods: list[Json], weights: dict[str, int]) -> list[Json]:
    """Return the pods once kube-scheduler has bound or refused each."""
    resources = [{"name": name, "weight": weight} for name, weight in weights.items()]
    scoring = {"scoringStrategy": {"type": "MostAllocated", "resources": resources}}
    with ControlPlane() as plane:
        for item in nodes:
            plane.request("POST", "/api/v1/nodes", item)
        plugins = [{"name": "NodeResourcesFit", "args": scoring}]
        KubeScheduler(plane, "default-scheduler", 100, plugins)
        # They are created one at a time, since its queue is in the order of arrival.
        for item in pods:
            plane.request("POST", _PODS, item)
        while not all(
            item["status"].get("conditions")
            for item in plane.request("GET", f"{_PODS}?fieldSelector=spec.nodeName=")["items"]
        ):
            plane.check()
            time.sleep(5)
        return plane.request("GET", _PODS)["items"]


def report(name: str, nodes: list[Json], pods: list[Json]) -> float:
    """Print one row of the table, and return the percentage of the GPUs that are allocated."""
    if problem := next(violations(nodes, pods), None):
        sys.exit(f"{name}: {problem}")
    bound = [item["spec"] for item in pods if item["spec"].get("nodeName")]
    taken = [int(spec["containers"][0]["resources"]["limits"].get(GPU, 0)) for spec in bound]
    total = sum(int(item["status"]["allocatable"].get(GPU, 0)) for item in nodes)
    share, several = 100 * sum(taken) / total, sum(gpus > 1 for gpus in taken)
    print(f"{name:26}{share:9.2f}%{total - sum(taken):11,}{len(bound):12,}{several:17}", flush=True)
    return share


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("nodes", type=Path, help="the path of openb_node_list_all_node.csv")
    parser.add_argument("pods", type=Path, help="the path of openb_pod_list_default.csv")
    parser.add_argument("--shuffles", type=int, default=0, help="more orders, for `pack` alone")
    parser.add_argument("--offline", action="store_true", help="leave kube-scheduler out")
    options = parser.parse_args()
    for path in (options.nodes, options.pods):
        if not path.is_file():
            parser.error(f"{path} is not a file")

    nodes = list(map(node, read_rows(options.nodes)))
    rows = sorted(read_rows(options.pods), key=lambda row: int(row["creation_time"]))
    pods, targets = pods_of(rows), Targets()
    print(f"{len(pods):,} pods on {len(nodes):,} nodes")
    print(f"{'':26}{'Allocated':>10}{'Free GPUs':>11}{'Pods bound':>12}{'Of several GPUs':>17}")
    report("spread", nodes, planned(nodes, pods, "spread"))
    packed = report("pack", nodes, planned(nodes, pods, "pack"))
    for seed in range(1, options.shuffles + 1):
        shuffled = pods_of(random.Random(seed).sample(rows, len(rows)))
        report(f"pack, shuffle {seed}", nodes, planned(nodes, shuffled, "pack"))
    if not options.offline:
        best = max(report(name, nodes, scheduled(nodes, pods, _WEIGHTS[name])) for name in _WEIGHTS)
        targets.at_least("Percent of GPUs allocated under pack", packed, best)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
