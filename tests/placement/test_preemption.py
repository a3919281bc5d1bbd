from tests.support.builders import budget, deployment, node, pod, priority_class


def test_the_message_says_why_preemption_does_not_help(cluster):
    cluster.add(
        node("tainted", taints=["team=ml"]), node("tiny", cpu=1), node("busy"), node("mixed")
    )
    cluster.add(
        pod("peer", cpu=4, priority=5, on="busy"), pod("vip", cpu=3, priority=9, on="mixed")
    )
    cluster.add(pod("lesser", cpu=1, on="mixed"), pod("web", cpu=2, priority=5))
    cluster.settle()

    assert cluster.why_pending("web") == (
        "0/4 nodes are available: 1 node(s) had untolerated taint(s), 3 Insufficient cpu. "
        "preemption: 0/4 nodes are available: 1 Insufficient cpu, 1 No preemption victims found "
        "for incoming pod, 2 Preemption is not helpful for scheduling."
    )


def test_a_preempted_replica_is_replaced_and_waits(cluster):
    cluster.add(node("n1"), deployment("batch", 4, cpu=1))
    cluster.settle()
    cluster.add(priority_class("high", 10), deployment("web", 2, cpu=1, priority_class="high"))
    cluster.settle()

    assert cluster.placement(app="web") == cluster.placement(app="batch") == {"n1": 2}
    assert len(cluster.pending(app="batch")) == 2


def test_each_preemption_sees_what_the_last_left_of_a_budget(cluster):
    cluster.add(*(node(name, cpu=1) for name in ("n1", "n2", "n3")))
    cluster.add(*(pod(f"db-{n}", cpu=1, app="db", on=f"n{n}") for n in (1, 2)))
    cluster.add(budget("db", min_available=1, app="db"), pod("other", cpu=1, priority=1, on="n3"))
    cluster.add(pod("a", cpu=1, priority=5), pod("b", cpu=1, priority=5))
    cluster.settle()

    assert cluster.removed("preempted") == ["db-1", "other"]


def test_a_nominee_holds_its_room_against_equals_but_not_betters(cluster):
    cluster.add(node("n1"), pod("leaving", cpu=2, on="n1", terminating=True))
    cluster.add(pod("nominee", cpu=4, priority=5), pod("equal", cpu=1, priority=5))
    cluster.settle()
    assert cluster.get("nominee")["status"]["nominatedNodeName"] == "n1"
    assert cluster.pending() == ["nominee", "equal"]

    cluster.add(pod("better", cpu=1, priority=9))
    cluster.settle()
    assert cluster.node_of("better") == "n1"


def test_a_pod_whose_device_claim_is_missing_evicts_nobody(cluster):
    devices = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}
    cluster.add(
        node("n1"), pod("lesser", cpu=4, on="n1"), pod("ml", cpu=1, priority=9, spec=devices)
    )
    cluster.settle()

    assert cluster.pending() == ["ml"]
    assert cluster.removed() == []


def test_a_pod_with_a_host_port_still_takes_the_least_and_youngest_victim(cluster):
    victims = [(2, "09"), (1, "07"), (1, "08"), (3, "10"), (1, "06")]
    for n, (priority, hour) in enumerate(victims):
        status = {"phase": "Running", "startTime": f"2025-12-31T{hour}:00:00Z"}
        cluster.add(node(f"n{n}", cpu=1))
        cluster.add(pod(f"v{n}", cpu=1, priority=priority, on=f"n{n}", status=status))
    cluster.add(pod("web", cpu=1, priority=9, host_port=80))
    cluster.settle()

    assert cluster.removed("preempted") == ["v2"]
