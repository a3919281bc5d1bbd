import pytest

from tests.support.builders import controller, deployment, manifest, node, patched, pod, replica_set

STORED = {"uid": "u1", "resourceVersion": "7"}


def dumped_pod(name, **rest):
    labels = {"app": "web", "pod-template-hash": "abc"}
    built = pod(name, on="n1", owner="ReplicaSet/web-abc", labels=labels, **rest)
    return patched(built, metadata={"resourceVersion": "8"})


def dumped_revision(replicas, owner="Deployment/web", **rest):
    built = replica_set(
        "web-abc", replicas, labels={"app": "web", "pod-template-hash": "abc"}, **rest
    )
    return patched(built, metadata={"ownerReferences": [controller(owner)]})


def rollout(**spec):
    return manifest("argoproj.io/v1alpha1", "Rollout", "web", spec=spec)


def test_a_deployments_pods_come_from_a_replica_set_and_spread_by_default(cluster):
    cluster.add(node("big", cpu=64, memory="256Gi"), node("small"), deployment("web", 2, cpu="10m"))
    cluster.settle()

    (revision,) = cluster.all("ReplicaSet")
    assert cluster.placement(**revision["spec"]["selector"]["matchLabels"]) == {
        "big": 1,
        "small": 1,
    }
    assert "pod-template-hash" in revision["spec"]["selector"]["matchLabels"]


def test_a_dumps_replica_set_is_reused(cluster):
    cluster.add(node("n1"), deployment("web", 2), dumped_revision(1), dumped_pod("old"))
    cluster.settle()

    assert cluster.names("ReplicaSet") == ["web-abc"]
    assert len(cluster.pods()) == 2
    assert cluster.removed() == []


@pytest.mark.parametrize(("replicas", "removed"), [(1, 1), (2, 0), (5, 0)])
def test_pods_dumped_without_their_replica_set_still_count(cluster, replicas, removed):
    cluster.add(node("n1"), deployment("web", replicas), dumped_pod("a"), dumped_pod("b"))
    cluster.settle()

    assert len(cluster.pods()) == replicas
    assert len(cluster.removed()) == removed


def test_such_a_pod_is_replaced_once(cluster):
    cluster.add(node("n1"), deployment("web", 2), dumped_pod("a"), dumped_pod("b"))
    cluster.settle()

    cluster.delete("a")
    cluster.settle()

    assert cluster.placement() == {"n1": 2}
    assert cluster.removed() == ["a"]


@pytest.mark.parametrize(
    "earlier",
    [[], [patched(deployment("web", cpu=1), metadata=STORED)], [dumped_revision(1, cpu=1)]],
    ids=["pods alone", "with the Deployment", "with the ReplicaSet"],
)
def test_a_changed_template_replaces_dumped_pods(cluster, earlier):
    cluster.add(node("n1"), *earlier, dumped_pod("old", cpu=1), deployment("web", cpu=4))
    cluster.settle()

    assert cluster.removed("replaced") == ["old"]
    assert [(made.node, made.shape.needs.requests) for made in cluster.pods()] == [
        ("n1", {"cpu": 4000})
    ]


def test_a_pod_that_a_webhook_resized_is_not_taken_for_an_old_one(cluster):
    cluster.add(
        node("n1"), patched(deployment("web", cpu=1), metadata=STORED), dumped_pod("a", cpu=2)
    )
    cluster.settle()

    assert cluster.names() == ["a"]


def test_going_back_to_an_earlier_template_reuses_its_replica_set(cluster):
    for image in ("app:1", "app:2", "app:1"):
        cluster.add(deployment("web", 2, image=image))
        cluster.settle()

    assert [revision["spec"]["replicas"] for revision in cluster.all("ReplicaSet")] == [2, 0]
    assert [made.shape.needs.images for made in cluster.pods()] == [("app:1",)] * 2


def test_a_paused_deployment_scales_but_keeps_its_old_template(cluster):
    paused = patched(deployment("web", 2, image="new"), spec={"paused": True})
    cluster.add(node("n1"), paused, dumped_revision(1), dumped_pod("old"))
    cluster.settle()

    assert [made.shape.needs.images for made in cluster.pods()] == [("app:latest",)] * 2
    assert "is paused" in cluster.notes()


def test_a_rollout_makes_pods_as_a_deployment_does(cluster):
    cluster.add(rollout(**deployment("web", 3)["spec"]))
    cluster.settle()

    assert [str(cluster.state.workload_of(made)) for made in cluster.pods()] == [
        "Rollout/default/web"
    ] * 3


@pytest.mark.parametrize(("scale_down", "pods"), [("never", 5), ("onsuccess", 3)])
def test_a_rollout_borrows_a_deployments_template(cluster, scale_down, pods):
    reference = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "name": "web",
        "scaleDown": scale_down,
    }
    cluster.add(deployment("web", 2), rollout(replicas=3, workloadRef=reference))
    cluster.settle()

    assert len(cluster.pods(app="web")) == pods


def test_a_rollout_whose_template_is_missing_says_so(cluster):
    cluster.add(rollout(workloadRef={"name": "base"}))
    cluster.settle()

    assert "Deployment/default/base, is not in the input" in cluster.notes()
