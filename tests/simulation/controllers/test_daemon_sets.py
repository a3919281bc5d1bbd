from tests.support.builders import daemon_set, node, patched, pod


def test_each_node_that_the_template_allows_gets_one_pod(cluster):
    cluster.add(
        node("plain", os="linux"),
        node("cordoned", cordoned=True, os="linux"),
        node("pressed", taints=["node.kubernetes.io/disk-pressure"], os="linux"),
        node("tainted", taints=["gpu"], os="linux"),
        node("windows", os="windows"),
        daemon_set("logs", node_selector={"os": "linux"}),
    )
    cluster.settle()

    assert cluster.placement() == {"plain": 1, "cordoned": 1, "pressed": 1}
    assert cluster.pending() == []


def test_a_pod_waits_for_its_own_node_and_goes_with_it(cluster):
    cluster.add(node("big"), daemon_set("logs", cpu=2))
    cluster.settle()

    cluster.add(node("small", cpu=1))
    cluster.settle()
    assert "1 Insufficient cpu" in cluster.why_pending(*cluster.pending())

    cluster.delete("Node/small", "Node/big")
    cluster.settle()
    assert cluster.pods() == []


def test_a_running_pod_outlasts_no_schedule_but_not_no_execute(cluster):
    cluster.add(node("n1", taints=["a:NoSchedule"]), node("n2", taints=["a:NoExecute"]))
    cluster.add(*(pod(name, on=name, owner="DaemonSet/logs") for name in ("n1", "n2")))
    cluster.add(daemon_set("logs"))
    cluster.settle()

    assert cluster.names() == ["n1"]


def test_a_changed_template_replaces_pods_unless_they_update_on_delete(cluster):
    on_delete = {"updateStrategy": {"type": "OnDelete"}}
    cluster.add(node("n1"))
    for image in ("a:1", "a:2"):
        cluster.add(
            daemon_set("a", image=image), patched(daemon_set("b", image=image), spec=on_delete)
        )
        cluster.settle()

    assert [cluster.pods(app=name)[0].shape.needs.images for name in "ab"] == [("a:2",), ("a:1",)]
