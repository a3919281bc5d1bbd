from tests.support.builders import (
    ZONE,
    claim,
    manifest,
    node,
    patched,
    pod,
    stateful_set,
    storage_class,
    volume,
)

DRIVER = "disks.example.com"
LOCAL = storage_class("local", provisioner="kubernetes.io/no-provisioner")


def attach_limit(name, count):
    drivers = [{"name": DRIVER, "nodeID": name, "allocatable": {"count": count}}]
    return manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})


def volume_of(cluster, name):
    return cluster.get(f"PersistentVolumeClaim/{name}")["spec"].get("volumeName")


def test_a_waiting_claim_takes_the_smallest_volume_that_fits_it_and_the_node(cluster):
    cluster.add(node("n1", cpu=1), node("n2"), LOCAL, claim("data", size="5Gi", of_class="local"))
    cluster.add(
        volume("out-of-reach", size="5Gi", of_class="local", on="n1"),
        volume("too-small", size="4Gi", of_class="local", on="n2"),
        volume("large", size="50Gi", of_class="local", on="n2"),
        volume("snug", size="6Gi", of_class="local", on="n2"),
    )
    cluster.add(pod("db", cpu=2, claims=["data"]))
    cluster.settle()

    assert (cluster.node_of("db"), volume_of(cluster, "data")) == ("n2", "snug")


def test_two_pods_are_never_given_one_volume(cluster):
    cluster.add(node("n1"), LOCAL, volume("only", of_class="local", on="n1"))
    for name in ("a", "b"):
        cluster.add(claim(name, of_class="local"), pod(name, claims=[name]))
    cluster.settle()

    assert (cluster.node_of("a"), volume_of(cluster, "b")) == ("n1", None)
    assert "1 node(s) didn't find available persistent volumes to bind" in cluster.why_pending("b")


def test_a_pods_two_claims_need_two_volumes_on_one_node(cluster):
    cluster.add(node("n1", cpu=64), node("n2"), LOCAL, volume("v1", of_class="local", on="n1"))
    cluster.add(*(volume(name, of_class="local", on="n2") for name in ("v2", "v3")))
    cluster.add(claim("a", of_class="local"), claim("b", of_class="local"))
    cluster.add(pod("db", cpu=1, claims=["a", "b"]))
    cluster.settle()

    assert cluster.node_of("db") == "n2"
    assert {volume_of(cluster, "a"), volume_of(cluster, "b")} == {"v2", "v3"}


def test_a_volume_is_provisioned_only_where_its_class_allows(cluster):
    in_b = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
    cluster.add(node("n1", cpu=64, zone="a"), node("n2", zone="b"))
    cluster.add(patched(storage_class("fast"), allowedTopologies=in_b))
    cluster.add(claim("data", of_class="fast"), pod("db", cpu=1, claims=["data"]))
    cluster.settle()

    annotations = cluster.get("PersistentVolumeClaim/data")["metadata"]["annotations"]
    assert cluster.node_of("db") == annotations["volume.kubernetes.io/selected-node"] == "n2"


def test_a_claim_that_no_pod_can_use_stays_unbound(cluster):
    cluster.add(node("n1"), storage_class("fast"), claim("data", of_class="fast"))
    cluster.add(pod("db", cpu=99, claims=["data"]))
    cluster.settle()

    assert volume_of(cluster, "data") is None


def test_reported_storage_capacity_steers_provisioning(cluster):
    def capacity(zone, size):
        return manifest(
            "storage.k8s.io/v1", "CSIStorageCapacity", zone, storageClassName="fast",
            capacity=size, nodeTopology={"matchLabels": {ZONE: zone}},
        )  # fmt: skip

    cluster.add(node("n1", cpu=64, zone="a"), node("n2", zone="b"), storage_class("fast"))
    cluster.add(manifest("storage.k8s.io/v1", "CSIDriver", DRIVER, spec={"storageCapacity": True}))
    cluster.add(capacity("a", "1Gi"), capacity("b", "10Gi"))
    for name, size in (("fits", "5Gi"), ("huge", "1Ti")):
        cluster.add(claim(name, size=size, of_class="fast"), pod(name, cpu=1, claims=[name]))
    cluster.settle()

    assert cluster.node_of("fits") == "n2"
    assert "2 node(s) did not have enough free storage" in cluster.why_pending("huge")


def test_attach_limits_count_volumes_that_are_still_being_made(cluster):
    template = {"metadata": {"name": "data"}, "spec": claim("x", of_class="fast")["spec"]}
    cluster.add(node("n1"), attach_limit("n1", 2), storage_class("fast"))
    database = stateful_set("db", 3, claim_templates=[template])
    cluster.add(patched(database, spec={"podManagementPolicy": "Parallel"}))
    cluster.settle()

    assert cluster.pending() == ["db-2"]
    assert "1 node(s) exceed max volume count" in cluster.why_pending("db-2")


def test_a_volume_that_pods_share_is_attached_once(cluster):
    cluster.add(node("n1"), attach_limit("n1", 1), storage_class("fast", waits=False))
    cluster.add(claim("shared", of_class="fast"), claim("other", of_class="fast"))
    cluster.add(
        pod("a", claims=["shared"]), pod("b", claims=["shared"]), pod("c", claims=["other"])
    )
    cluster.settle()

    assert cluster.pending() == ["c"]


def test_preemption_can_free_an_attachment(cluster):
    cluster.add(node("n1"), attach_limit("n1", 1), storage_class("fast", waits=False))
    cluster.add(claim("a", of_class="fast"), claim("b", of_class="fast"))
    cluster.add(pod("lesser", on="n1", claims=["a"]), pod("bystander", on="n1"))
    cluster.add(pod("urgent", priority=10, claims=["b"]))
    cluster.settle()

    assert (cluster.node_of("urgent"), cluster.removed("preempted")) == ("n1", ["lesser"])


def test_a_disk_is_shared_only_by_readers(cluster):
    def mounting(name, read_only):
        disk = {"name": "d", "gcePersistentDisk": {"pdName": "data", "readOnly": read_only}}
        return pod(name, spec={"volumes": [disk]})

    cluster.add(node("n1"), mounting("a", True), mounting("b", True), mounting("writer", False))
    cluster.settle()

    assert cluster.pending() == ["writer"]
    assert "1 node(s) had no available disk" in cluster.why_pending("writer")


def test_a_missing_claim_is_named(cluster):
    cluster.add(node("n1"), pod("db", claims=["gone"]))
    cluster.settle()

    message = '0/1 nodes are available: persistentvolumeclaim "gone" not found.'
    assert cluster.why_pending("db") == message


def test_equal_claims_take_each_volume_once_and_see_one_that_comes_later(cluster):
    template = {"metadata": {"name": "data"}, "spec": claim("data", of_class="local")["spec"]}
    cluster.add(node("n1"), node("n2"), LOCAL, stateful_set("db", 4, claim_templates=[template]))
    cluster.add(*(volume(f"v{n}", of_class="local", on="n1") for n in range(2)))
    cluster.settle()
    assert cluster.pending() == ["db-2", "db-3"]

    cluster.add(volume("late", of_class="local", on="n2"))
    cluster.settle()
    assert cluster.placement() == {"n1": 2, "n2": 1}
