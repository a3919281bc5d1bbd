"""Measure how much reserved CPU stands idle while owners come and go, with and without adoption.

Both sides of a row see the same pods at the same simulated times, so the figures do not depend on
the machine. The exit status is 1 if a reservation that may move is ever left empty while it could
adopt an owner, or if the quantity reserved ever changes.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Json
from moorage.simulation import Cluster, Simulation, StoredObject

NODES, NODE_CPUS = 24, 16
RESERVATIONS, RESERVATION_CPUS = 24, 4
RESERVED_CPUS = RESERVATIONS * RESERVATION_CPUS
# This many are alive at once, on average. Together they request the whole cluster.
OWNERS, OUTSIDERS = 64, 90
POD_CPUS = (1, 2, 3, 4)
STEPS_PER_HOUR = 12
MEAN_LIFE_STEPS = 2 * STEPS_PER_HOUR
MEMBERSHIP = "scheduling.koordinator.sh/reservation-allocated"

# How many pods arrive at a step, given the average population and the number that just ended.
Arrivals = Callable[[int, int, int], int]


def replaced_at_once(_step: int, _population: int, ended: int) -> int:
    return ended


def in_waves(hours: int) -> Arrivals:
    period = hours * STEPS_PER_HOUR
    return lambda step, population, _: (
        0 if step % period else population * period // MEAN_LIFE_STEPS
    )


PATTERNS = {
    "replaced at once": replaced_at_once,
    "in hourly waves": in_waves(1),
    "in waves every 3 h": in_waves(3),
}


class Life(NamedTuple):
    app: str
    cpus: int
    ends: int


def lives(random: Random, app: str, population: int, arrivals: Arrivals) -> Iterator[list[Life]]:
    """Yield the pods that arrive at each step. A pod's lifetime passes even while it is pending."""
    endings: Counter[int] = Counter()
    for step in range(sys.maxsize):
        number = arrivals(step, population, endings[step]) if step else population
        spans = (1 + int(random.expovariate(1 / MEAN_LIFE_STEPS)) for _ in range(number))
        born = [Life(app, random.choice(POD_CPUS), step + span) for span in spans]
        endings.update(life.ends for life in born)
        yield born


def node(index: int) -> Json:
    allocatable = {"cpu": str(NODE_CPUS), "memory": "64Gi", "pods": "110"}
    metadata, status = {"name": f"node-{index}"}, {"allocatable": allocatable}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


def pod_spec(cpus: int) -> Json:
    resources = {"requests": {"cpu": str(cpus)}}
    return {"containers": [{"name": "app", "image": "app", "resources": resources}]}


def pod(life: Life) -> Json:
    metadata = {"generateName": f"{life.app}-", "labels": {"app": life.app}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(life.cpus)}


def reservation(index: int, adopts: bool) -> Json:
    annotations = {"moorage.dev/bind-scheduled-pods": json.dumps(adopts)}
    return {
        "apiVersion": Reservation.kind.api_version,
        "kind": "Reservation",
        "metadata": {"name": f"reserved-{index}", "annotations": annotations},
        "spec": {
            "template": {"spec": pod_spec(RESERVATION_CPUS)},
            "owners": [{"labelSelector": {"matchLabels": {"app": "owner"}}}],
            "allocateOnce": False,
            "allocatePolicy": "Restricted",
            "ttl": "0s",
        },
    }


class Audit:
    """Works out who uses what from the stored JSON, independently of the ledger."""

    def __init__(self, cluster: Cluster) -> None:
        stored = (entry.document() for entry in cluster.table(Reservation).values())
        self.node_of = {
            reservation["metadata"]["uid"]: reservation["status"]["nodeName"]
            for reservation in stored
            if reservation["status"]["phase"] == "Available"
        }
        self.idle = dict.fromkeys(self.node_of, RESERVATION_CPUS)
        self.free: defaultdict[str, int] = defaultdict(lambda: NODE_CPUS)
        self.unreserved: defaultdict[str, list[int]] = defaultdict(list)  # Owners' CPUs, by node.
        for name in self.node_of.values():
            self.free[name] -= RESERVATION_CPUS
        for pod in cluster.table(Pod).values():
            self._count(pod.document())

    def complaints(self) -> Iterator[str]:
        if len(self.node_of) != RESERVATIONS:
            yield f"only {len(self.node_of)} reservations are Available"
        for uid, home in self.node_of.items():
            for name, sizes in (
                self.unreserved.items() if self.idle[uid] == RESERVATION_CPUS else ()
            ):
                covered = _best_sum(sizes, RESERVATION_CPUS)
                if name == home or RESERVATION_CPUS - covered <= self.free[name]:
                    yield f"one on {home} is empty, though it could adopt on {name}: {sizes}"

    def _count(self, pod: Json) -> None:
        metadata, name = pod["metadata"], pod["spec"].get("nodeName")
        cpus = int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
        uid = json.loads(metadata.get("annotations", {}).get(MEMBERSHIP) or "{}").get("uid")
        if name and self.node_of.get(uid) == name:
            self.idle[uid] -= cpus
        elif name:
            self.free[name] -= cpus
            if metadata["labels"]["app"] == "owner":
                self.unreserved[name].append(cpus)


def _best_sum(sizes: list[int], limit: int) -> int:
    sums = {0}
    for size in sizes:
        sums |= {total + size for total in sums if total + size <= limit}
    return max(sums)


def idle_cpu_hours(arrivals: Arrivals, hours: int, seed: int, *, adopts: bool) -> float:
    cluster = Cluster(now=1.8e9)
    simulation = Simulation(cluster)
    for document in (
        *map(node, range(NODES)),
        *(reservation(i, adopts) for i in range(RESERVATIONS)),
    ):
        cluster.create(document)
    owners = lives(Random(f"owners {seed}"), "owner", OWNERS, arrivals)
    outsiders = lives(Random(f"outsiders {seed}"), "outsider", OUTSIDERS, replaced_at_once)
    ending: defaultdict[int, list[StoredObject]] = defaultdict(list)
    idle = 0
    for step in range(hours * STEPS_PER_HOUR):
        for stored in ending.pop(step, ()):
            cluster.delete(stored)
        for life in next(owners) + next(outsiders):
            ending[life.ends].append(cluster.create(pod(life)))
        simulation.settle()
        audit = Audit(cluster)
        if adopts and (complaint := next(audit.complaints(), None)):
            sys.exit(f"Step {step}: {complaint}.")
        idle += sum(audit.idle.values())
        cluster.now += 3600 / STEPS_PER_HOUR
    return idle / STEPS_PER_HOUR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=24, help="of simulated time")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.hours < 1:
        parser.error("--hours must be at least 1")
    print(f"Idle CPU-hours, of {RESERVED_CPUS * options.hours} reserved")
    print(f"{'Owners':20} {'No adoption':>12} {'Adoption':>12}")
    for name, arrivals in PATTERNS.items():
        plain, adopting = (
            idle_cpu_hours(arrivals, options.hours, options.seed, adopts=adopts)
            for adopts in (False, True)
        )
        print(f"{name:20} {plain:12.1f} {adopting:12.1f}", flush=True)
    print("With adoption, no reservation was ever left empty while it could adopt an owner.")


if __name__ == "__main__":
    main()
