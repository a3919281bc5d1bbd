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
