"""Measure what is paid beside the real Karpenter: with `--provisioner lead`, or with no Moorage.

The pods arrive as their Deployments make them, and nodes take 10 seconds to register. The price is
read once all pods run, and again when consolidation has had its time. The workloads are those of
`cost_check.py`. Needs what `tests/upstream/karpenter` needs, and its two environment variables.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from cost_bound import AllowedTypes, PodSize
from cost_check import boutique_pods, mixed_pods, traced_pods
from measuring import Targets
from workloads.catalogs import add_catalog_option, load_catalog
from workloads.objects import Json

sys.path.append(str(Path(__file__).parents[1]))

from moorage.sandbox.binaries import find_binary
from tests.support.clouds import TYPE, machine
from tests.support.live import helm
from tests.upstream.karpenter import objects
from tests.upstream.karpenter.lab import CRDS, PROGRAM, Lab, open_lab

MOST_PRICE = 1.10
MOST_EVICTED = 0.2
START_SECONDS = 600
KWOK_CPU, KWOK_MIB = 100, 10  # kwok gives every type this overhead.


def as_kwok_types(types: AllowedTypes) -> list[Json]:
    """Return types with the same prices, on which kwok leaves the same room."""
    return [
        machine(
            name,
            f"{cpu + KWOK_CPU:.0f}m",
            price,
            memory=f"{mib + KWOK_MIB:.0f}Mi",
            zones=("zone-a",),
            resources={"pods": f"{pods:.0f}"},
            overhead={"cpu": f"{KWOK_CPU}m", "memory": f"{KWOK_MIB}Mi"},
        )
        for name, (cpu, mib, pods), price in types.rows()
    ]


def start(lab: Lab, types: AllowedTypes, pods: list[PodSize], *, has_moorage: bool) -> None:
    offered = as_kwok_types(types)
    pool = objects.pool("general", cpu=1_000_000, types=())
    lab.start(pool, listed=offered, offered=offered, boot_seconds=10, moorage=has_moorage)
    scheduler = "moorage" if has_moorage else objects.STOCK
    lab.create(
        *(
            objects.app(f"app-{cpu}-{mib}", count, f"{cpu}m", f"{mib}Mi", scheduler=scheduler)
            for (cpu, mib), count in Counter(pods).items()
        )
    )
    if not lab.wait(lambda: lab.running() >= len(pods), START_SECONDS):
        sys.exit(f"Only {lab.running()} of {len(pods)} pods run after {START_SECONDS} s")


def measure(options: argparse.Namespace, pods: list[PodSize], folder: Path) -> int:
    types, targets = AllowedTypes(load_catalog(options.catalog)), Targets()
    bound, prices = types.lower_bound(pods), {name: price for name, _, price in types.rows()}
    with open_lab("lead", folder) as lab:

        def times_the_bound() -> float:
            staying = (claim for claim in lab.claims() if not objects.is_deleted(claim))
            return sum(prices.get(objects.label(claim, TYPE), 0) for claim in staying) / bound

        start(lab, types, pods, has_moorage=not options.karpenter_alone)
        print(f"All {len(pods):,} pods run, at {times_the_bound():.3f} times the bound", flush=True)
        time.sleep(60 * options.minutes)
        price, evicted, running = times_the_bound(), lab.evictions(), lab.running()
    print(f"In the end {running:,} run, at {price:.3f} times the bound, after {evicted} evictions")
    if not options.karpenter_alone:
        targets.at_most("times the bound", price, MOST_PRICE, digits=3)
        targets.at_most("share of the pods evicted", evicted / len(pods), MOST_EVICTED)
    return int(targets.missed > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    workload = parser.add_mutually_exclusive_group()
    workload.add_argument("--seed", type=int, default=1, help="of the mixed workload")
    workload.add_argument("--trace", type=Path, help="the path of openb_pod_list_default.csv")
    workload.add_argument("--boutique", type=Path, help="the path of kubernetes-manifests.yaml")
    parser.add_argument("--karpenter-alone", action="store_true", help="with kube-scheduler")
    parser.add_argument("--minutes", type=float, default=10, help="to wait once all pods run")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    add_catalog_option(parser)
    options = parser.parse_args()
    if not (os.environ.get(PROGRAM) and os.environ.get(CRDS)):
        parser.error(f"{PROGRAM} and {CRDS} must name Karpenter's program and its CRDs' folder")
    if not options.inside:
        # Karpenter cannot keep to loopback, so it gets a network namespace. Fetching comes first.
        helm("version")
        find_binary("kubectl")
        again = sys.executable, *sys.argv, "--inside"
        return subprocess.run(["unshare", "--map-root-user", "--net", *again]).returncode
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if options.trace or options.boutique:
        pods = traced_pods(options.trace) if options.trace else boutique_pods(options.boutique)
    else:
        pods = mixed_pods(options.seed, apps=100)
    with tempfile.TemporaryDirectory() as folder:
        return measure(options, pods, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
