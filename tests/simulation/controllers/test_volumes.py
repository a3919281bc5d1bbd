import pytest

from tests.support.builders import (
    HOSTNAME,
    ZONE,
    claim,
    deployment,
    node,
    pod,
    storage_class,
    volume,
)


def volume_of(cluster, name):
    return cluster.get(f"pvc/{name}")["spec"].get("volumeName")


def test_a_claim_whose_class_is_absent_is_assumed_to_be_provisioned(cluster):
    cluster.add(node("n1"), claim("data", of_class="gp3"), pod("web", claims=["data"]))
    cluster.settle()

    assert cluster.node_of("web") == "n1"
    assert "StorageClass/gp3 is not in the input" in cluster.notes()


def test_a_claim_with_no_class_waits_until_there_is_a_default(cluster):
    cluster.add(node("n1"), claim("data"), pod("web", claims=["data"]))
    cluster.settle()
    assert "unbound immediate PersistentVolumeClaims" in cluster.why_pending("web")

    cluster.add(storage_class("standard", waits=False, default=True))
    cluster.settle()
    assert cluster.node_of("web") == "n1"
    assert cluster.get("pvc/data")["spec"]["storageClassName"] == "standard"


def test_claims_take_the_smallest_free_volumes_that_suit_them(cluster):
    cluster.add(*(volume(f"v{size}", size=f"{size}Gi", of_class="manual") for size in (9, 1, 3)))
    cluster.add(*(claim(name, size="2Gi", of_class="manual") for name in "ab"))
    cluster.settle()

    assert [volume_of(cluster, name) for name in "ab"] == ["v3", "v9"]


def test_a_claim_gets_the_volume_that_it_names(cluster):
    cluster.add(volume("a"), volume("b"), claim("data", spec={"volumeName": "b"}))
    cluster.settle()

    assert cluster.get("pv/b")["spec"]["claimRef"]["name"] == "data"
    assert cluster.get("pvc/data")["status"]["phase"] == "Bound"


def test_a_waiting_claim_is_bound_to_the_volume_that_the_scheduler_chose(cluster):
    cluster.add(
        node("n1"), node("n2"), storage_class("local", provisioner="kubernetes.io/no-provisioner")
    )
    cluster.add(volume("disk", of_class="local", on="n2"), claim("data", of_class="local"))
    cluster.settle()
    assert volume_of(cluster, "data") is None

    cluster.add(pod("web", claims=["data"]))
    cluster.settle()
    assert (cluster.node_of("web"), volume_of(cluster, "data")) == ("n2", "disk")


@pytest.mark.parametrize(
    ("provisioner", "key", "value"),
    [("ebs.csi.aws.com", ZONE, "a"), ("rancher.io/local-path", HOSTNAME, "n1")],
)
def test_a_volume_is_provisioned_near_the_chosen_node(cluster, provisioner, key, value):
    cluster.add(node("n1", zone="a"), storage_class("disk", provisioner=provisioner))
    cluster.add(claim("data", of_class="disk"), pod("web", claims=["data"]))
    cluster.settle()

    (made,) = cluster.all("PersistentVolume")
    (term,) = made["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    assert term == {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    assert cluster.node_of("web") == "n1"


def test_each_pod_has_its_own_ephemeral_claim_which_goes_with_it(cluster):
    source = {"volumeClaimTemplate": {"spec": claim("any", of_class="fast")["spec"]}}
    spec = {"volumes": [{"name": "tmp", "ephemeral": source}]}
    for replicas in (3, 2):
        cluster.add(node("n1"), deployment("web", replicas, spec=spec))
        cluster.settle()

    assert cluster.placement() == {"n1": 2}
    assert cluster.names("PersistentVolumeClaim") == [f"{name}-tmp" for name in cluster.names()]
    assert len(cluster.all("PersistentVolume")) == 2
