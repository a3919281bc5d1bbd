import json

from tests.support.builders import budget, claim, deployment, manifest, node, patched, pod

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
STORED = {"uid": "u1", "resourceVersion": "7", "creationTimestamp": "2025-01-01T00:00:00Z"}


def template_of(cluster):
    return cluster.get("Deployment/web")["spec"]["template"]["spec"]


def test_a_later_object_keeps_uid_status_and_omitted_replicas(cluster):
    dumped = patched(deployment("web", 5), metadata=STORED, status={"replicas": 5})

    cluster.add(dumped, patched(deployment("web", None, cpu=2), status={"replicas": 0}))

    (result,) = cluster.all("Deployment")
    assert STORED.items() <= result["metadata"].items()
    assert (result["spec"]["replicas"], result["status"]) == (5, {"replicas": 5})
    assert template_of(cluster)["containers"][0]["resources"] == {"requests": {"cpu": "2"}}
    assert "keeps the earlier one's status" in cluster.notes()


def test_a_whole_object_removes_what_it_omits(cluster):
    dumped = patched(deployment("web", node_selector={"disk": "ssd"}), metadata=STORED)

    cluster.add(dumped, budget("web", min_available=1))
    cluster.add(deployment("web"), budget("web", max_unavailable=1))

    assert "nodeSelector" not in template_of(cluster)
    assert "minAvailable" not in cluster.get("pdb/web")["spec"]


def test_the_last_applied_manifest_tells_own_fields_from_those_of_others(cluster):
    applied = deployment("web", node_selector={"disk": "ssd"})
    live = deployment("web", node_selector={"disk": "ssd"}, priority_class="set-by-hand")
    marks = {"annotations": {LAST_APPLIED: json.dumps(applied)}}

    cluster.add(patched(live, metadata=STORED | marks), deployment("web"))

    assert "nodeSelector" not in template_of(cluster)
    assert template_of(cluster)["priorityClassName"] == "set-by-hand"


def test_a_part_of_an_object_changes_only_what_it_names(cluster):
    container = {"name": "app", "resources": {"requests": {"cpu": "3"}}}
    part = {"replicas": 9, "template": {"spec": {"containers": [container]}}}

    cluster.add(
        deployment("web", cpu=1, memory="1Gi"), manifest("apps/v1", "Deployment", "web", spec=part)
    )

    assert (
        cluster.get("Deployment/web")["spec"] == deployment("web", 9, cpu=3, memory="1Gi")["spec"]
    )


def test_null_removes_a_field(cluster):
    part = manifest("v1", "Node", "n1") | {"spec": {"taints": None, "unschedulable": True}}

    cluster.add(node("n1", zone="a", taints=["gpu"]), part)

    assert cluster.get("Node/n1")["spec"] == {"unschedulable": True}
    assert (
        cluster.get("Node/n1")["metadata"]["labels"] == node("n1", zone="a")["metadata"]["labels"]
    )


def test_a_later_node_can_change_its_size_and_keeps_the_kubelets_labels(cluster):
    cluster.add(patched(node("n1", cpu=2, zone="a"), metadata=STORED), node("n1", cpu=8))

    result = cluster.get("Node/n1")
    assert result["status"]["allocatable"]["cpu"] == "8"
    assert "a" in result["metadata"]["labels"].values()


def test_a_pod_keeps_its_node_and_a_claim_its_volume(cluster):
    cluster.add(pod("web", on="n1"), claim("data", spec={"volumeName": "disk"}))
    cluster.add(pod("web", tier="front"), claim("data", size="2Gi"))

    assert cluster.node_of("web") == "n1"
    assert cluster.get("pvc/data")["spec"]["volumeName"] == "disk"


def test_the_api_servers_defaults_are_no_change_of_template(cluster):
    defaulted = deployment(
        "web", 2, cpu="500m", spec={"dnsPolicy": "ClusterFirst", "securityContext": {}}
    )
    defaulted["spec"]["template"]["spec"]["containers"][0]["imagePullPolicy"] = "Always"
    cluster.add(node("n1"), patched(defaulted, metadata=STORED))
    cluster.settle()

    cluster.add(deployment("web", 3, cpu=0.5))
    cluster.settle()

    assert cluster.removed() == []
    assert len(cluster.pods()) == 3
