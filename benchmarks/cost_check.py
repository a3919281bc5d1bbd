"""Compare the hourly price of the nodes that `moorage plan` buys with a bound and with first fit.

The mixed workload needs no file. The other two are public data, which is not in this repository:
`openb_pod_list_default.csv` of Alibaba's cluster-trace-gpu-v2023 (see `trace_replay.py`), and the
manifests of Google's Online Boutique, from github.com/GoogleCloudPlatform/microservices-demo.
The exit status is 1 if the target is missed.
"""

import argparse
import csv
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import yaml
from cost_bound import AllowedTypes, PodSize, size_of
from measuring import MOORAGE, Targets, measure
from workloads.apps import App, controller_of
from workloads.catalogs import add_catalog_option, load_catalog
from workloads.machines import pool
from workloads.objects import NOW, Json

MOST_PRICE = 1.03
BOUTIQUE_COPIES = 100


def mixed_pods(seed: int, apps: int) -> list[PodSize]:
    draw, pods = random.Random(seed), []
    for _ in range(apps):
        size = draw.choice([100, 250, 500, 1000, 2000, 4000]), 128 << draw.randrange(8)
        pods += [size] * draw.choice([2, 3, 5, 10, 20, 50])
    return pods


def traced_pods(trace: Path) -> list[PodSize]:
    with trace.open() as file:
        rows = (row for row in csv.DictReader(file) if row["num_gpu"] == "0")
        return [(int(row["cpu_milli"]), int(row["memory_mib"])) for row in rows]


def boutique_pods(manifests: Path) -> list[PodSize]:
    objects = filter(None, yaml.safe_load_all(manifests.read_bytes()))
    templates = (item["spec"]["template"] for item in objects if item["kind"] == "Deployment")
    return [size_of(template["spec"]) for template in templates] * BOUTIQUE_COPIES


def plan(catalog: Json, pods: list[PodSize]) -> tuple[list[Json], list[Json]]:
    """Return the nodes and pods of a plan that has a Deployment for each size of pod."""
    apps = (
        App(f"app-{cpu}-{memory}", replicas=replicas, cpu=cpu, memory=memory)
        for (cpu, memory), replicas in Counter(pods).items()
    )
    objects = [catalog, pool("general"), *(controller_of(app, lean=True) for app in apps)]
    with tempfile.TemporaryDirectory() as folder:
        given, output = Path(folder, "input.json"), Path(folder, "output.json")
        given.write_text("\n".join(map(json.dumps, objects)))
        measure(*MOORAGE, "plan", given, f"--now={NOW}", "-o", "json", output=output)
        items = json.loads(output.read_bytes())["items"]
    nodes, planned = ([item for item in items if item["kind"] == kind] for kind in ("Node", "Pod"))
    if Counter(size_of(pod["spec"]) for pod in planned) != Counter(pods):
        raise ValueError("the plan's pods are not those that were asked for")
    return nodes, planned


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, nargs="+", default=[1], help="of the mixed workload")
    parser.add_argument("--apps", type=int, default=100, help="in the mixed workload")
    parser.add_argument("--trace", type=Path, help="the path of openb_pod_list_default.csv")
    parser.add_argument("--boutique", type=Path, help="the path of kubernetes-manifests.yaml")
    add_catalog_option(parser)
    options = parser.parse_args()
    workloads = {f"mixed, seed {seed}": mixed_pods(seed, options.apps) for seed in options.seed}
    if options.trace:
        workloads["the trace's CPU pods"] = traced_pods(options.trace)
    if options.boutique:
        workloads[f"Online Boutique, {BOUTIQUE_COPIES} times"] = boutique_pods(options.boutique)
    catalog, targets = load_catalog(options.catalog), Targets()
    types = AllowedTypes(catalog)
    for name, pods in workloads.items():
        bound, paid = types.lower_bound(pods), types.price_paid(*plan(catalog, pods))
        first_fit = types.first_fit(pods) / bound
        detail = f"{len(pods):,} pods, a bound of ${bound:.2f} an hour, first fit {first_fit:.3f}"
        targets.at_most(f"{name}, times the bound", paid / bound, MOST_PRICE, detail, digits=3)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
