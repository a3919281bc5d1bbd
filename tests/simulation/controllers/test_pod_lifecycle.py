import pytest

from tests.support.builders import node, pod


def test_a_bound_pod_with_no_phase_is_running_and_any_other_is_left_alone(cluster):
    cluster.add(node("n1"), pod("new", on="n1"), pod("starting", on="n1", phase="Pending"))
    cluster.settle()

    assert cluster.get("new")["status"] == {"phase": "Running", "startTime": "2026-01-01T00:00:00Z"}
    assert cluster.get("starting")["status"] == {"phase": "Pending"}


def test_a_gated_pod_says_so_until_its_gates_are_gone(cluster):
    cluster.add(node("n1"), pod("web", spec={"schedulingGates": [{"name": "quota"}]}))
    cluster.settle()
    assert cluster.get("web")["status"]["conditions"][0]["reason"] == "SchedulingGated"

    cluster.patch("web", spec={"schedulingGates": None})
    cluster.settle()
    assert cluster.node_of("web") == "n1"


def test_a_preempted_pod_whose_controller_is_absent_comes_back_pending(cluster):
    cluster.add(node("n1"), pod("web-1", cpu=4, on="n1", owner="ReplicaSet/web", app="web"))
    cluster.add(pod("urgent", cpu=4, priority=10))
    cluster.settle()

    (copy,) = cluster.pending(app="web")
    assert cluster.removed("preempted") == ["web-1"]
    assert "Insufficient cpu" in cluster.why_pending(copy)


def test_a_stateful_pods_copy_keeps_its_name(cluster):
    cluster.add(node("n1"), node("n2"), pod("db-0", on="n1", owner="StatefulSet/db"))
    cluster.delete("Node/n1")
    cluster.settle()

    assert cluster.node_of("db-0") == "n2"


@pytest.mark.parametrize(
    "kind",
    [{}, {"owner": "DaemonSet/a"}, {"owner": "Node/n1"}, {"owner": "Job/a", "phase": "Succeeded"}],
    ids=["bare", "daemon", "static", "finished"],
)
def test_some_pods_are_simply_gone(cluster, kind):
    cluster.add(node("n1"), pod("a", on="n1", **kind))
    cluster.delete("a")
    cluster.settle()

    assert cluster.pods() == []
