"""How many workloads `moorage plan` divides over a fleet in a CPU second, start-up included.

python benchmarks/fleet.py [--workloads 10000] [--clusters 100] [--own-policies]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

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


def cpu_seconds(path, output):
    """It fails unless every replica is assigned."""
    command = [sys.executable, "-m", "moorage", "plan", path, "--now", NOW, "--require-fit"]
    before = os.times()
    subprocess.run([*command, "-o", output], stdout=subprocess.DEVNULL, check=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--workloads", type=int, default=10_000)
    parser.add_argument("--clusters", type=int, default=100)
    parser.add_argument("--own-policies", action="store_true", help="one policy per workload")
    parser.add_argument("--runs", type=int, default=3, help="the fastest counts")
    options = parser.parse_args()
    items = fleet(options.workloads, options.clusters, options.own_policies)
    rates = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fleet.json")
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        for output in ("table", "json"):
            seconds = min(cpu_seconds(path, output) for _ in range(options.runs))
            rates.append(options.workloads / seconds)
            print(f"-o {output}: {seconds:.2f} CPU s, {rates[-1]:,.0f} workloads per CPU second")
    return int(min(rates) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
