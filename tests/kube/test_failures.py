"""Whatever fails, nothing is lost and nothing is overcommitted."""

import signal
from datetime import datetime

import pytest

from tests.support.live import eventually
from tests.support.replicas import (
    LEASES,
    PODS,
    add,
    condition,
    fetch,
    logged,
    metric,
    node,
    node_of,
    pod,
    pods_per_node,
    ready,
    remove_pod,
    why_pending,
)

pytestmark = pytest.mark.live

NODE_COUNT, PODS_PER_NODE, SURPLUS = 20, 20, 30
FULL = {f"n{index}": PODS_PER_NODE for index in range(NODE_COUNT)}


@pytest.fixture(autouse=True)
def _delete_pods_in_one_request(cluster):
    yield
    cluster.request("DELETE", PODS, {"gracePeriodSeconds": 0})


def queue_a_burst(cluster):
    """Create more pods than fit, so that any capacity counted twice would be used."""
    add(cluster, *(node(name, cpu=PODS_PER_NODE) for name in FULL))
    add(cluster, *(pod(f"p{index}") for index in range(sum(FULL.values()) + SURPLUS)))


def freeze_in_mid_burst(cluster, *replicas):
    """Freeze the leader as soon as it has bound a pod, and return it and then the others."""
    leader = eventually(
        lambda: next((replica for replica in replicas if logged(replica, "leading")), None)
    )
    while not cluster.request("GET", f"{PODS}?limit=1&fieldSelector=spec.nodeName!%3D")["items"]:
        leader.check()
    leader.send_signal(signal.SIGSTOP)
    assert 0 < pods_per_node(cluster).total() < sum(FULL.values())
    return leader, *(replica for replica in replicas if replica is not leader)


def assert_exactly_full(cluster):
    pods = cluster.request("GET", PODS)["items"]
    assert pods_per_node(cluster) == FULL
    assert sum(condition(pod).get("reason") == "Unschedulable" for pod in pods) == SURPLUS
    return True


def lease(cluster):
    return cluster.request("GET", f"{LEASES}/moorage")["spec"]


def test_a_standby_finishes_the_burst_of_a_killed_leader_within_20_seconds(cluster):
    queue_a_burst(cluster)
    replicas = cluster.start_scheduler(), cluster.start_scheduler()
    leader, standby = freeze_in_mid_burst(cluster, *replicas)
    leader.kill()
    last_renewal = datetime.fromisoformat(lease(cluster)["renewTime"])
    ready(standby)
    assert metric(standby, "moorage_leader") == 0

    eventually(lambda: logged(standby, "synced"))
    eventually(lambda: assert_exactly_full(cluster))
    took_over = datetime.fromisoformat(lease(cluster)["acquireTime"])
    assert 15 <= (took_over - last_renewal).total_seconds() < 20


def test_a_leader_frozen_past_its_lease_lands_nothing_when_it_resumes(cluster):
    queue_a_burst(cluster)
    # They choose differently, so the old leader's bindings would overfill the new one's nodes.
    replicas = cluster.start_scheduler("--strategy=pack"), cluster.start_scheduler()
    frozen, successor = freeze_in_mid_burst(cluster, *replicas)
    eventually(lambda: logged(successor, "synced"))
    eventually(lambda: assert_exactly_full(cluster))
    holder = lease(cluster)["holderIdentity"]

    frozen.send_signal(signal.SIGCONT)

    eventually(lambda: holder in [record["leader"] for record in logged(frozen, "standing by")])
    assert logged(frozen, "lost the lease; standing by")
    assert_exactly_full(cluster)

    successor.terminate()
    add(cluster, node("spare", cpu=SURPLUS))
    eventually(lambda: pods_per_node(cluster) == FULL | {"spare": SURPLUS})
    assert metric(frozen, "moorage_leader") == 1


def test_a_burst_survives_an_api_server_restart(cluster):
    queue_a_burst(cluster)
    (scheduler,) = freeze_in_mid_burst(cluster, cluster.start_scheduler())
    scheduler.send_signal(signal.SIGCONT)
    cluster.stop_apiserver()
    eventually(lambda: fetch(scheduler, "/readyz")[0] == 503)
    assert fetch(scheduler, "/healthz")[0] == 200

    cluster.start_apiserver()

    eventually(lambda: assert_exactly_full(cluster))
    ready(scheduler)


def test_an_expired_watch_is_made_good_by_a_new_list(cluster):
    add(cluster, node("n1", cpu=3))
    add(cluster, pod("gone", nodeName="n1"), pod("replaced", nodeName="n1"))
    scheduler = ready(cluster.start_scheduler("--no-leader-elect"))
    add(cluster, pod("big", cpu=2), pod("second-big", cpu=2))
    eventually(lambda: why_pending(cluster, "big") and why_pending(cluster, "second-big"))

    # A restarted API server has no history, so a watch that was frozen cannot resume.
    scheduler.send_signal(signal.SIGSTOP)
    cluster.start_apiserver()
    remove_pod(cluster, "gone")
    remove_pod(cluster, "replaced")
    remove_pod(cluster, "second-big")
    add(cluster, pod("replaced", nodeName="n1"), pod("late"))
    cluster.start_apiserver()
    scheduler.send_signal(signal.SIGCONT)

    eventually(lambda: node_of(cluster, "big") and why_pending(cluster, "late"))
    assert pods_per_node(cluster) == {"n1": 2}
    assert metric(scheduler, "moorage_lists_total", kind="Pod") == 2
    assert metric(scheduler, "moorage_pending_pods") == 1


def test_a_clean_shutdown_in_mid_burst_hands_the_lease_over(cluster):
    queue_a_burst(cluster)
    (leader,) = freeze_in_mid_burst(cluster, cluster.start_scheduler())
    leader.terminate()
    leader.send_signal(signal.SIGCONT)

    assert leader.wait(30) == 0
    assert "holderIdentity" not in lease(cluster)
    successor = cluster.start_scheduler()
    eventually(lambda: assert_exactly_full(cluster))
    assert not logged(successor, "standing by")


def test_a_leader_whose_lease_is_taken_stands_by(cluster):
    add(cluster, node("n1"))
    scheduler = cluster.start_scheduler()
    eventually(lambda: logged(scheduler, "synced"))

    cluster.request("PATCH", f"{LEASES}/moorage", {"spec": {"holderIdentity": "another"}})

    eventually(lambda: logged(scheduler, "lost the lease; standing by"))
    scheduler.terminate()
    assert scheduler.wait(30) == 0
    assert lease(cluster)["holderIdentity"] == "another"
