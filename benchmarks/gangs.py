"""Time `moorage plan` on gangs, beside the same pods with no gangs.

Each gang is a PodGroup with bare pods that take one GPU each, and the nodes have just enough GPUs
for all of them. In one workload each gang must also keep to one rack. The figures are the medians
of whole processes' CPU time, and the runs alternate. The exit status is 1 if a target is missed.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measuring import MOORAGE, Targets, measure
from workloads.objects import HOSTNAME, Json, manifest

GPU, RACK = "nvidia.com/gpu", "example.com/rack"
GPUS_PER_NODE = 8
GANGS_PER_RACK = 2
MOST_TIMES = 2
WORKLOADS = ("alone", "gangs", "gangs within racks")


def objects(workload: str, gangs: int, size: int) -> Iterator[Json]:
    nodes_per_gang = -(-size // GPUS_PER_NODE)
    allocatable = {"cpu": "96", "memory": "768Gi", "pods": "110", GPU: str(GPUS_PER_NODE)}
    for index in range(gangs * nodes_per_gang):
        name, rack = f"node-{index}", f"rack-{index // (GANGS_PER_RACK * nodes_per_gang)}"
        metadata = {"labels": {HOSTNAME: name, RACK: rack}}
        yield manifest("v1", "Node", name, metadata=metadata, status={"allocatable": allocatable})
    resources = {"requests": {"cpu": "8", "memory": "64Gi"}, "limits": {GPU: "1"}}
    for job in (f"job-{index}" for index in range(gangs)):
        spec: Json = {"containers": [{"name": "train", "image": "train", "resources": resources}]}
        if workload != "alone":
            spec["schedulingGroup"] = {"podGroupName": job}
            rules: Json = {"schedulingPolicy": {"gang": {"minCount": size}}}
            if workload == "gangs within racks":
                rules["schedulingConstraints"] = {"topology": [{"key": RACK}]}
            yield manifest("scheduling.k8s.io/v1beta1", "PodGroup", job, "default", spec=rules)
        for index in range(size):
            metadata = {"labels": {"job": job}}
            yield manifest("v1", "Pod", f"{job}-{index}", "default", metadata=metadata, spec=spec)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gangs", type=int, default=200)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--strategy", choices=("spread", "pack"), default="spread")
    parser.add_argument("--repeat", type=int, default=5)
    arguments = parser.parse_args()
    plan = [*MOORAGE, "plan", "--require-fit", f"--strategy={arguments.strategy}"]
    seconds: dict[str, list[float]] = {workload: [] for workload in WORKLOADS}
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{index}.json") for index, name in enumerate(WORKLOADS)}
        for workload, file in files.items():
            items = list(objects(workload, arguments.gangs, arguments.size))
            file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        for _ in range(arguments.repeat):
            for workload, file in files.items():
                seconds[workload].append(measure(*plan, file).cpu_seconds)
    targets, alone = Targets(), statistics.median(seconds.pop("alone"))
    for workload, runs in seconds.items():
        ours = statistics.median(runs)
        detail = f"{ours:.2f} s against {alone:.2f} s"
        targets.at_most(f"{workload}, times the pods alone", ours / alone, MOST_TIMES, detail)
    return int(bool(targets.missed))


if __name__ == "__main__":
    sys.exit(main())
