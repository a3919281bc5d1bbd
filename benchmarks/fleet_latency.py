"""Time how soon pending replicas follow a new node, on a hub and two members that are real.

The fleet is full, and 5 replicas are pending. The clock starts as a node for them is created in a
member. It is read when the binding has them all, and when their pods are bound in the member.
Needs the `sandbox` extra.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from measuring import Targets

from moorage.api.meta.objects import Json
from moorage.files import read
from moorage.sandbox.client import BlockingClient
from moorage.sandbox.cluster import RunningFleet, prepare_fleet, running_fleet

EXAMPLE = Path(__file__).parents[1] / "examples" / "fleets-live" / "fleet.yaml"
ROOM = {"east": 60, "west": 55}
STEP = 5
TARGET_SECONDS = 2
PATIENCE_SECONDS = 120
BINDINGS = "/apis/work.karmada.io/v1alpha2/resourcebindings"
DEPLOYMENT = "/apis/apps/v1/namespaces/default/deployments/checkout"


def wait_for(client: BlockingClient, collection: str, is_done: Callable[[Json], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if any(is_done(seen) for _, seen in client.watch(collection)):
            return
    sys.exit(f"{collection} did not get there in {PATIENCE_SECONDS} s")


def wait_for_binding(fleet: RunningFleet, wanted: int, assigned: int) -> None:
    def is_done(binding: Json) -> bool:
        spec = binding["spec"]
        shares = (cluster["replicas"] for cluster in spec.get("clusters", ()))
        return (spec["replicas"], sum(shares)) == (wanted, assigned)

    wait_for(fleet.hub.client, BINDINGS, is_done)


def wait_for_pods(member: BlockingClient, count: int) -> None:
    bound = set()

    def is_done(pod: Json) -> bool:
        if pod["spec"].get("nodeName"):
            bound.add(pod["metadata"]["uid"])
        return len(bound) == count

    wait_for(member, "/api/v1/pods", is_done)


def one_round(fleet: RunningFleet, room: dict[str, int], name: str) -> tuple[float, float]:
    """Add a node, and return the seconds until the replicas are assigned and until bound."""
    wanted = sum(room.values()) + STEP
    fleet.hub.request("PATCH", DEPLOYMENT, {"spec": {"replicas": wanted}})
    wait_for_binding(fleet, wanted, wanted - STEP)
    for member_name, member in fleet.members.items():
        wait_for_pods(member.client, room[member_name])
    time.sleep(3)  # Let the kubelets and the summaries catch up.
    room[name] += STEP
    member = fleet.members[name].client
    node = {
        "metadata": {"name": f"node-{wanted}"},
        "status": {"capacity": {"cpu": STEP, "memory": "32Gi", "pods": 110}},
    }
    began = time.perf_counter()
    member.request("POST", "/api/v1/nodes", node)
    wait_for_binding(fleet, wanted, wanted)
    assigned = time.perf_counter() - began
    wait_for_pods(member, room[name])
    return assigned, time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds, room = parser.parse_args().rounds, dict(ROOM)
    manifests = prepare_fleet(read([str(EXAMPLE)]).documents, {}, len(room), [])
    with running_fleet(manifests, "spread", []) as fleet:
        times = [one_round(fleet, room, [*room][turn % len(room)]) for turn in range(rounds)]
    targets = Targets()
    for what, seconds in zip(("assigned", "bound"), zip(*times, strict=True), strict=True):
        detail = f"slowest of {rounds}; median {statistics.median(seconds):.2f}"
        targets.at_most(f"seconds until {what}", max(seconds), TARGET_SECONDS, detail)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
