from tests.support.builders import (
    claim,
    daemon_set,
    node,
    patched,
    pod,
    stateful_set,
    storage_class,
)

DATA = [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}]


def test_all_missing_ordinals_are_made_and_the_highest_wait(cluster):
    cluster.add(node("n1", cpu=2), stateful_set("db", 4, cpu=1))
    cluster.add(pod("db-1", cpu=1, on="n1", owner="StatefulSet/db", app="db"))
    cluster.settle()

    assert cluster.pending() == ["db-2", "db-3"]
    assert cluster.removed() == []


def test_claim_templates_are_assumed_to_get_volumes(cluster):
    cluster.add(node("n1"), stateful_set("db", 2, claim_templates=DATA))
    cluster.settle()

    assert cluster.names("PersistentVolumeClaim") == ["data-db-0", "data-db-1"]
    assert cluster.placement() == {"n1": 2}
    assert "taken as provisioned" in cluster.notes()


def test_a_pod_comes_back_with_a_new_uid_and_is_held_to_its_volumes_zone(cluster):
    cluster.add(node("a1", zone="a"), storage_class("disk", default=True))
    cluster.add(stateful_set("db", claim_templates=DATA))
    cluster.settle()
    (before,) = cluster.pods()

    cluster.add(node("b1", zone="b"))
    cluster.delete("Node/a1")
    cluster.settle()

    assert "didn't match PersistentVolume's node affinity" in cluster.why_pending("db-0")
    assert cluster.pods()[0].uid != before.uid


def test_scaling_down_keeps_claims_unless_told_otherwise(cluster):
    policy = {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}
    for replicas in (2, 1):
        cluster.add(stateful_set("db", replicas, claim_templates=DATA))
        cluster.add(patched(stateful_set("tmp", replicas, claim_templates=DATA), spec=policy))
        cluster.settle()

    assert cluster.names() == ["db-0", "tmp-0"]
    assert cluster.names("PersistentVolumeClaim") == ["data-db-0", "data-db-1", "data-tmp-0"]
    assert len(cluster.all("PersistentVolume")) == 3


def test_a_changed_template_replaces_pods_from_the_partition_up(cluster):
    spec = {"ordinals": {"start": 5}, "updateStrategy": {"rollingUpdate": {"partition": 1}}}
    for image in ("db:1", "db:2"):
        cluster.add(patched(stateful_set("db", 3, image=image), spec=spec))
        cluster.settle()

    assert cluster.removed("replaced") == ["db-6", "db-7"]
    assert "keeps pods of an older template" in cluster.notes()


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
