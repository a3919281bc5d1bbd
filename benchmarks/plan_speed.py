"""Time `moorage plan` beside kube-scheduler, and beside itself on other inputs.

`race.py` writes the workloads and times kube-scheduler's decisions. That needs Linux and the
`sandbox` extra. The exit status is 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import MOORAGE, Targets, measure
from workloads.tidy import WORKLOADS

NODES, PODS = 5_000, 150_000
SPEEDUP = 50
MIXED_APPS = PODS // 50
# The reservations are in turn single-use, reusable, and reusable but Restricted.
POLICIES = ({}, {"allocateOnce": False}, {"allocateOnce": False, "allocatePolicy": "Restricted"})
EXAMPLE = Path(__file__).parent.parent / "examples" / "shop"


class RaceScript:
    """Runs `race.py` in another process, since a child's peak memory is at least its parent's."""

    def __init__(self, folder: Path) -> None:
        self.command, self.folder = [sys.executable, Path(__file__).with_name("race.py")], folder

    def write(self, workload: str, nodes: int, pods: int) -> Path:
        path = self.folder / f"{workload}-{pods}.json"
        size = [f"--workload={workload}", f"--nodes={nodes}", f"--pods={pods}"]
        if not path.exists():
            subprocess.run([*self.command, "write", path, *size], check=True)
        return path

    def decision_rate(self, workload: str) -> float:
        arguments = ["decide", f"--workload={workload}", f"--nodes={NODES}", "--pods=3000"]
        output = subprocess.check_output([*self.command, *arguments], text=True)
        return float(json.loads(output.splitlines()[-1])["decisions_per_s"][workload])


def throughput(race: RaceScript, targets: Targets, repeat: int) -> None:
    for workload in WORKLOADS:
        theirs = race.decision_rate(workload)
        full = measure(*MOORAGE, "plan", race.write(workload, NODES, PODS), repeat=repeat)
        tenth = measure(*MOORAGE, "plan", race.write(workload, NODES // 10, PODS // 10), repeat=3)
        ours = PODS / full.seconds
        detail = f"{ours:,.0f} against {theirs:,.0f} pods/s, in {full.seconds:.1f} s"
        targets.at_least(f"{workload}, times kube-scheduler", ours / theirs, SPEEDUP, detail)
        targets.at_most(f"{workload}, GiB", full.peak_mib / 1024, 1.5)
        targets.at_most(f"{workload}, times a tenth the size", full.seconds / tenth.seconds, 12)


def yaml(race: RaceScript, targets: Targets, repeat: int) -> None:
    from moorage.files import dump_yaml

    as_json = race.write("mixed", 700, 20_000)
    as_yaml = as_json.with_suffix(".yaml")
    as_yaml.write_bytes(b"".join(dump_yaml(json.loads(as_json.read_bytes())["items"])))
    slow, fast = (measure(*MOORAGE, "plan", path, repeat=repeat) for path in (as_yaml, as_json))
    targets.at_most("20,000 pods of YAML, times JSON", slow.seconds / fast.seconds, 4)


def start_up(_race: RaceScript, targets: Targets, _repeat: int) -> None:
    small = measure(*MOORAGE, "plan", EXAMPLE, repeat=15)
    numpy = measure(sys.executable, "-c", "import numpy", repeat=15)
    detail = f"{small.seconds:.2f} s"
    targets.at_most("a small plan, times importing NumPy", small.seconds / numpy.seconds, 4, detail)


def reservations(race: RaceScript, targets: Targets, repeat: int) -> None:
    def reservation(index: int) -> dict[str, object]:
        adoption = {"moorage.dev/bind-scheduled-pods": "true"} if index % 2 else {}
        container = {"resources": {"requests": {"cpu": "1", "memory": "2Gi"}}}
        owner = {"labelSelector": {"matchLabels": {"app": f"app-{index % MIXED_APPS:05d}"}}}
        spec = {"owners": [owner], "template": {"spec": {"containers": [container]}}}
        return {
            "apiVersion": "scheduling.koordinator.sh/v1alpha1",
            "kind": "Reservation",
            "metadata": {"name": f"reservation-{index}", "annotations": adoption},
            "spec": spec | POLICIES[index % len(POLICIES)],
        }

    mixed, added = race.write("mixed", NODES, PODS), race.folder / "reservations.json"
    added.write_text("\n".join(json.dumps(reservation(index)) for index in range(5_000)))
    without = measure(*MOORAGE, "plan", mixed, repeat=repeat)
    together = measure(*MOORAGE, "plan", mixed, added, repeat=repeat)
    targets.at_most("5,000 reservations, times none", together.seconds / without.seconds, 2)


PARTS = {part.__name__: part for part in (throughput, yaml, start_up, reservations)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeat", type=int, default=1, help="take the median of so many runs")
    options = parser.parse_args()
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        for part in options.only:
            PARTS[part](RaceScript(Path(folder)), targets, options.repeat)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
