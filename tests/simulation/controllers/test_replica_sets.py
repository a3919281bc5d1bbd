from tests.support.builders import manifest, node, pod, replica_set

COST = "controller.kubernetes.io/pod-deletion-cost"


def member(name, **rest):
    return pod(name, owner="ReplicaSet/web", app="web", **rest)


def test_finished_and_terminating_pods_stay_and_are_replaced(cluster):
    cluster.add(node("n1"), replica_set("web", 3), member("running", on="n1"))
    cluster.add(
        member("failed", on="n1", phase="Failed"), member("going", on="n1", terminating=True)
    )
    cluster.settle()

    assert len(cluster.pods()) == 5
    assert cluster.removed() == []


def test_scaling_down_removes_the_least_valuable_pods_first(cluster):
    not_ready = {"conditions": [{"type": "Ready", "status": "False"}]}
    cluster.add(
        member("alone", on="n2"),
        member("young", on="n1", created="2025-06-01T00:00:00Z"),
        member("old", on="n1", created="2025-01-01T00:00:00Z"),
        member("cheap", on="n3", annotations={COST: "-1"}),
        member("sick", on="n4", status=not_ready),
        member("pending"),
        replica_set("web", 1),
    )
    cluster.settle()

    assert cluster.removed("scaled down") == ["pending", "sick", "cheap", "young", "old"]


def test_a_matching_pod_with_no_controller_is_adopted(cluster):
    cluster.add(
        pod("orphan", app="web"), pod("other", app="web", namespace="b"), replica_set("web")
    )
    cluster.settle()

    assert cluster.names() == ["orphan", "other"]
    assert cluster.get("orphan")["metadata"]["ownerReferences"][0]["name"] == "web"
    assert "ownerReferences" not in cluster.get("other")["metadata"]


def test_a_replacement_has_a_new_name_and_the_current_template(cluster):
    cluster.add(replica_set("web", cpu=1))
    cluster.settle()

    cluster.patch("rs/web", spec=replica_set("web", cpu=2)["spec"])
    cluster.settle()

    assert [made.shape.needs.requests for made in cluster.pods()] == [{"cpu": 2000}]
    assert cluster.names() != cluster.removed("replaced")


def test_a_replication_controller_selects_by_its_templates_labels(cluster):
    spec = {"replicas": 2, "template": replica_set("web")["spec"]["template"]}
    cluster.add(manifest("v1", "ReplicationController", "web", spec=spec), pod("orphan", app="web"))
    cluster.settle()

    assert len(cluster.pods()) == 2


def test_it_keeps_its_size_however_pods_come_and_go(cluster):
    cluster.add(node("n1"), replica_set("web", 3))
    steps = [
        cluster.delete,
        lambda name: cluster.finish(name, "Failed"),
        lambda name: cluster.patch(name, metadata={"labels": {"debug": "yes"}}),
        lambda name: cluster.patch(name, metadata={"deletionTimestamp": "2026-01-01T00:00:30Z"}),
        lambda name: cluster.add(member("extra")),
        cluster.delete,
    ]

    def active():
        cluster.settle()
        return [made.name for made in cluster.pods() if not (made.finished or made.terminating)]

    for step in steps:
        step(active()[0])
        assert len(active()) == 3
