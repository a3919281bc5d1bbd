"""How many workloads `moorage plan` divides over a fleet in a CPU second, start-up included.

python benchmarks/fleet.py [--workloads 10000] [--clusters 100] [--own-policies]
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from measuring import MOORAGE, Targets, measure

TARGET = 3000
NOW = "2026-01-01T00:00:00Z"
DYNAMIC = {
    "replicaSchedulingType": "Divided",
    "replicaDivisionPreference": "Weighted",
    "weightPreference": {"dynamicWeight": "AvailableReplicas"},
}


def cluster(name, cpus):
    deployments = {"name": "deployments", "kind": "Deployment"}
    allocatable = {"cpu": str(cpus), "memory": f"{4 * cpus}Gi", "pods": str(4 * cpus)}
    return {
        "apiVersion": "cluster.karmada.io/v1alpha1",
        "kind": "Cluster",
        "metadata": {"name": name},
        "spec": {"syncMode": "Pull"},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "apiEnablements": [{"groupVersion": "apps/v1", "resources": [deployments]}],
            "resourceSummary": {"allocatable": allocatable},
        },
    }


def deployment(name, rng):
    requests = {
        "cpu": rng.choice(["100m", "250m", "500m", "1"]),
        "memory": rng.choice(["128Mi", "512Mi", "1Gi", "2Gi"]),
    }
    container = {"name": "app", "image": f"{name}:1", "resources": {"requests": requests}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": rng.randint(1, 100),
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [container]},
            },
        },
    }


def policy(workload=None):
    selector = {"name": workload} if workload else {}
    return {
        "apiVersion": "policy.karmada.io/v1alpha1",
        "kind": "PropagationPolicy",
        "metadata": {"name": workload or "all"},
        "spec": {
            "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", **selector}],
            "placement": {"replicaScheduling": DYNAMIC},
        },
    }


def fleet(workloads, clusters, own_policies):
    rng = random.Random(1)
    cpus = 60 * workloads // clusters + 100
    names = [f"app-{index}" for index in range(workloads)]
    items = [cluster(f"member-{index}", rng.randint(cpus, 2 * cpus)) for index in range(clusters)]
    items += [deployment(name, rng) for name in names]
    return items + [policy(name) for name in (names if own_policies else [None])]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--workloads", type=int, default=10_000)
    parser.add_argument("--clusters", type=int, default=100)
    parser.add_argument("--own-policies", action="store_true", help="one policy per workload")
    parser.add_argument("--runs", type=int, default=3, help="the median counts")
    options = parser.parse_args()
    items = fleet(options.workloads, options.clusters, options.own_policies)
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fleet.json")
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        command = [*MOORAGE, "plan", path, "--now", NOW, "--require-fit"]
        for output in ("table", "json"):
            run = measure(*command, "-o", output, repeat=options.runs)
            rate = options.workloads / run.cpu_seconds
            detail = f"{run.cpu_seconds:.2f} CPU s, {run.peak_mib:.0f} MiB"
            targets.at_least(f"workloads per CPU second, -o {output}", rate, TARGET, detail)
    return targets.missed


if __name__ == "__main__":
    sys.exit(main())
