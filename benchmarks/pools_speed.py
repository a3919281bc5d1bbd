"""Time `moorage plan` as it buys nodes for many shapes of pod from a whole catalog.

A fifth of the workloads spread over zones or nodes, or refuse to share a node. The exit status is
1 if a target is missed.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from measuring import MOORAGE, Targets, measure
from workloads.catalogs import add_catalog_option, load_catalog
from workloads.objects import HOSTNAME, ZONE, Json

PODS, SHAPES = 20_000, 500
KARPENTER_FLOOR = 100  # Karpenter's own scheduling benchmark requires this many pods a second.

POOL = {
    "apiVersion": "karpenter.sh/v1",
    "kind": "NodePool",
    "metadata": {"name": "everything"},
    "spec": {
        "template": {
            "spec": {
                "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "a"},
                "requirements": [],
            }
        }
    },
}


def rules(index: int, selector: Json) -> Json:
    if index % 5:
        return {}
    if index % 15 == 0:
        term = {"labelSelector": selector, "topologyKey": HOSTNAME}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        return {"affinity": {"podAntiAffinity": required}}
    key, skew = (ZONE, 1) if index % 15 == 5 else (HOSTNAME, 2)
    spread = {"labelSelector": selector, "topologyKey": key, "maxSkew": skew}
    return {"topologySpreadConstraints": [spread | {"whenUnsatisfiable": "DoNotSchedule"}]}


def deployment(index: int, replicas: int, draw: random.Random) -> Json:
    labels = {"app": f"app-{index}"}
    selector = {"matchLabels": labels}
    requests = {"cpu": f"{50 * draw.randint(1, 60)}m", "memory": f"{64 * draw.randint(1, 128)}Mi"}
    container = {"name": "app", "image": "app", "resources": {"requests": requests}}
    spec = {"containers": [container], **rules(index, selector)}
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": labels["app"]},
        "spec": {"replicas": replicas, "selector": selector, "template": template},
    }


def write(folder: Path, pods: int, shapes: int) -> Path:
    draw, path = random.Random(1), folder / f"{pods}-{shapes}.json"
    objects = [POOL, *(deployment(index, pods // shapes, draw) for index in range(shapes))]
    path.write_text("\n".join(map(json.dumps, objects)))
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_catalog_option(parser)
    parser.add_argument("--repeat", type=int, default=1, help="take the median of so many runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        catalog = Path(folder, "catalog.json")
        catalog.write_text(json.dumps(load_catalog(options.catalog)))
        command = [*MOORAGE, "plan", "--require-fit", catalog]
        quarter, full, double = (
            measure(*command, write(Path(folder), *size), repeat=options.repeat)
            for size in ((PODS // 4, SHAPES // 4), (PODS, SHAPES), (2 * PODS, 2 * SHAPES))
        )
    targets, rate = Targets(), PODS / full.seconds
    detail = (
        f"{rate:,.0f} pods/s, in {full.seconds:.1f} s ({full.cpu_seconds:.1f} s of CPU) "
        f"and {full.peak_mib:.0f} MiB"
    )
    targets.at_least("times Karpenter's benchmark floor", rate / KARPENTER_FLOOR, 20, detail)
    targets.at_most("times a quarter the size", full.cpu_seconds / quarter.cpu_seconds, 5)
    targets.at_most("twice the size, times this", double.cpu_seconds / full.cpu_seconds, 2.5)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
