"""Race Moorage and kube-scheduler on a real API server that gives each of them two seats.

They run one after the other, each with a priority level of its own that refuses what exceeds it.
kube-scheduler runs with its default limit of 50 requests a second and with none, and the faster
run counts. A rate is from the first binding to the last, or to the time limit.
Needs the `sandbox` extra and the test dependencies.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measuring import Targets

sys.path.append(str(Path(__file__).parents[1]))

from moorage.sandbox.binaries import find_binary
from moorage.sandbox.supervisor import Process
from tests.support.live import NAMESPACE, LiveCluster
from tests.support.replicas import PODS, add, node, pod
from tests.support.seats import TWO_SEATS_A_SHARE, flow_metric, one_share

PODS_ON_A_NODE = 50
START_SECONDS = 90
# Requests a second, by account. A FlowSchema that is named `kube-scheduler` is built in.
PEERS = {"kube-scheduler-default": 50, "kube-scheduler-unlimited": 100_000}


def start_kube_scheduler(cluster: LiveCluster, account: str, rate: int) -> Process:
    cluster.kubectl("create", "serviceaccount", account, f"--namespace={NAMESPACE}")
    for role in ("system:kube-scheduler", "system:volume-scheduler"):
        grant = f"--clusterrole={role}", f"--serviceaccount={NAMESPACE}:{account}"
        cluster.kubectl("create", "clusterrolebinding", f"{account}:{role}", *grant)
    token = cluster.service_account_token(NAMESPACE, account)
    flags = (
        f"--kubeconfig={cluster.write_kubeconfig(account, token)}",
        f"--kube-api-qps={rate}",
        f"--kube-api-burst={2 * rate}",
        "--leader-elect=false",
        "--secure-port=0",
    )
    return cluster.supervisor.spawn(account, [find_binary("kube-scheduler"), *flags])


def time_bindings(cluster: LiveCluster, count: int, seconds: float) -> tuple[int, float, float]:
    """Return how many pods were bound, the seconds until the first, and the seconds since."""
    started, first, bound = time.monotonic(), None, 0
    deadline = started + START_SECONDS
    while bound < count and time.monotonic() < deadline:
        time.sleep(0.25)
        bound = len(cluster.request("GET", f"{PODS}?fieldSelector=spec.nodeName!%3D")["items"])
        if bound and first is None:
            first = time.monotonic() - 0.25  # It came at some time since the last look.
            deadline = first + seconds
    ended = time.monotonic()
    return bound, (first or ended) - started, ended - (first or started)


def race(
    cluster: LiveCluster, account: str, start: Callable[[], Process], options: argparse.Namespace
) -> float:
    """Run one scheduler on pods that are already pending, and return its pods a second."""
    name = "moorage" if account == "moorage" else "default-scheduler"
    add(cluster, *(pod(f"p{index}", schedulerName=name) for index in range(options.pods)))
    with one_share(cluster, account, options.queue):
        scheduler = start()
        bound, first, seconds = time_bindings(cluster, options.pods, options.seconds)
        scheduler.stop()
        refused = flow_metric(cluster, "rejected_requests_total", account)
    cluster.request("DELETE", PODS, {"gracePeriodSeconds": 0})
    figures = f"{bound} of {options.pods} pods in {seconds:.1f} s, the first after {first:.1f} s"
    print(f"{account}: {figures}; {refused:.0f} requests refused", flush=True)
    return bound / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=400)
    parser.add_argument("--seconds", type=float, default=30, help="the time limit for binding")
    parser.add_argument("--queue", type=int, default=0, help="requests that may wait for a seat")
    options, targets = parser.parse_args(), Targets()
    with LiveCluster(apiserver_args=TWO_SEATS_A_SHARE) as cluster:
        node_count = options.pods // PODS_ON_A_NODE + 1
        add(cluster, *(node(f"n{index}", cpu=PODS_ON_A_NODE) for index in range(node_count)))
        ours = race(cluster, "moorage", cluster.start_scheduler, options)
        theirs = max(
            race(cluster, account, partial(start_kube_scheduler, cluster, account, rate), options)
            for account, rate in PEERS.items()
        )
    if not theirs:
        sys.exit(f"kube-scheduler bound nothing in {START_SECONDS} s, so there is no ratio")
    detail = f"{ours:.1f} against {theirs:.1f} pods a second"
    targets.at_least("times kube-scheduler's rate", ours / theirs, 1, detail)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
