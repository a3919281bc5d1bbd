from tests.support.builders import claim, node, patched, pod, stateful_set, storage_class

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
