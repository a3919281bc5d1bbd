"""Which node a pod that fits nowhere is given."""

import pytest

from moorage.simulation.controllers.cloud import Cloud
from tests.support.builders import (
    HOSTNAME,
    ZONE,
    claim,
    daemon_set,
    deployment,
    node,
    pod,
    priority_class,
    reservation,
    stateful_set,
    storage_class,
    volume,
)
from tests.support.clouds import (
    CAPACITY_TYPE,
    FAMILY,
    POOL,
    TYPE,
    catalog,
    machine,
    neighbours,
    pool,
    preferring,
    spread,
)

SIZES = catalog(
    machine("small", 2, 0.1, zones="abc"),
    machine("medium", 4, 0.19, zones="abc"),
    machine("large", 16, 0.7, zones="abc"),
)
GPU = "nvidia.com/gpu"


def test_the_cheapest_mix_is_bought_rather_than_the_largest_node(cluster):
    cluster.add(SIZES, pool(), deployment("web", 22, cpu=1))
    cluster.settle()

    assert cluster.nodes() == {"large": 1, "medium": 1, "small": 1}
    assert not cluster.pending()


def test_pods_are_bound_as_they_were_packed(cluster):
    """Scored one by one, the small pods would take the room of the large."""
    cluster.add(catalog(machine("only", 4, 0.2)), pool())
    cluster.add(deployment("small", 6, cpu=1), deployment("big", 6, cpu=3))
    cluster.settle()

    assert len(cluster.placement(app="small")) == len(cluster.all("Node")) == 6
    assert not cluster.removed()


def test_cheap_cpus_that_no_pod_can_use_do_not_mislead_the_packer(cluster):
    tiny = machine("tiny", 2, 0.001, memory="128Mi")
    lean, roomy = machine("lean", 8, 0.2, memory="16Gi"), machine("roomy", 8, 0.3, memory="64Gi")
    cluster.add(catalog(tiny, lean, roomy), pool(), pod("probe", cpu="10m", memory="16Mi"))
    cluster.add(deployment("web", 32, cpu="990m", memory="1Gi"))
    cluster.settle()

    assert cluster.nodes() == {"lean": 4}


def test_launching_comes_before_preempting(cluster):
    cluster.add(SIZES, pool(limits={"cpu": "2"}), priority_class("high", 10))
    cluster.add(node("n1", cpu=2), pod("batch", cpu=2, on="n1"))
    cluster.add(pod("first", cpu=2, priority_class="high"))
    cluster.settle()
    assert not cluster.removed()

    cluster.add(pod("second", cpu=2, priority_class="high"))
    cluster.settle()
    assert cluster.removed("preempted") == ["batch"]


def test_scarce_quota_goes_to_the_highest_priority(cluster):
    cluster.add(SIZES, pool(limits={"cpu": "20"}), priority_class("high", 10, preempts=False))
    cluster.add(deployment("batch", 30, cpu=2), deployment("web", 14, cpu=1, priority_class="high"))
    cluster.settle()

    assert not cluster.pending(app="web")
    assert cluster.placement(app="batch").total() == 3
    assert "is at its cpu limit (20 of 20 in use, 2 more needed)" in cluster.why_waiting()


def test_a_pod_that_has_one_pool_is_not_crowded_out_by_pods_that_have_two(cluster):
    cluster.add(SIZES, pool("scarce", weight=10, limits={"cpu": "4"}), pool("endless"))
    cluster.add(deployment("web", 8, cpu=2), pod("picky", cpu=4, node_selector={POOL: "scarce"}))
    cluster.settle()

    assert not cluster.pending()


def test_daemons_take_their_share_of_each_node_and_cause_no_launch(cluster):
    cluster.add(SIZES, pool(), daemon_set("logs", cpu="500m"))
    cluster.settle()
    assert not cluster.nodes()

    cluster.add(pod("web", cpu=2))
    cluster.settle()
    assert cluster.nodes() == {"medium": 1}
    assert cluster.all("NodeClaim")[0]["spec"]["resources"]["requests"]["cpu"] == "2500m"
    assert not cluster.pending()


def test_a_daemon_that_does_not_tolerate_the_pool_takes_nothing(cluster):
    taint = {"key": "team", "effect": "NoSchedule"}
    cluster.add(SIZES, pool(template={"taints": [taint]}), daemon_set("logs", cpu="500m"))
    cluster.add(pod("web", cpu=2, tolerations=[{"key": "team", "operator": "Exists"}]))
    cluster.settle()

    assert cluster.nodes() == {"small": 1}


def test_no_node_is_bought_for_a_port_that_a_daemon_will_hold(cluster):
    cluster.add(SIZES, pool(), daemon_set("proxy", host_port=80), pod("web", host_port=80))
    cluster.settle()

    assert not cluster.nodes()
    assert "free ports" in cluster.why_pending("web")


@pytest.mark.parametrize(
    "rule",
    [
        {"spec": neighbours("web", HOSTNAME, kind="podAntiAffinity")},
        {"spec": spread("web", HOSTNAME)},
        {"host_port": 80},
    ],
    ids=["anti-affinity", "spread", "port"],
)
def test_pods_that_refuse_each_other_get_a_node_each_and_others_fill_those(cluster, rule):
    cluster.add(SIZES, pool(), deployment("web", 3, cpu=1, **rule), deployment("job", 3, cpu=1))
    cluster.settle()

    assert sorted(cluster.placement(app="web").values()) == [1, 1, 1]
    assert cluster.hourly() <= 0.3


def test_spread_counts_every_zone_that_a_pool_could_launch_in(cluster):
    cluster.add(SIZES, pool(), deployment("web", 7, cpu="100m", spec=spread("web", ZONE)))
    cluster.settle()

    assert sorted(cluster.places(app="web").values()) == [2, 2, 3]


def test_spread_may_be_over_capacity_types_or_a_pools_own_label(cluster):
    cluster.add(catalog(machine("small", 2, 0.1, spot=0.03)), pool(only={"rack": "xy"}))
    cluster.add(deployment("web", 4, cpu=1, spec=spread("web", CAPACITY_TYPE)))
    cluster.add(deployment("db", 2, cpu=2, spec=spread("db", "rack")))
    cluster.settle()

    assert cluster.places(CAPACITY_TYPE, app="web") == {"spot": 2, "on-demand": 2}
    assert cluster.places("rack", app="db") == {"x": 1, "y": 1}


def test_a_replica_with_no_zone_left_gets_no_node(cluster):
    apart = neighbours("db", ZONE, kind="podAntiAffinity")
    cluster.add(SIZES, pool(), deployment("db", 4, cpu=1, spec=apart))
    cluster.settle()

    assert cluster.nodes(ZONE) == {"a": 1, "b": 1, "c": 1}
    assert len(cluster.pending()) == 1


def test_a_pod_follows_its_neighbour_into_a_zone(cluster):
    cluster.add(SIZES, pool(), deployment("web", 2, cpu=2, spec=neighbours("db", ZONE)))
    cluster.add(pod("db", cpu=2, app="db", node_selector={ZONE: "c"}))
    cluster.settle()

    assert cluster.places() == {"c": 3}


def test_pods_that_must_share_a_node_get_one_that_holds_both(cluster):
    cluster.add(SIZES, pool(), pod("db", cpu=2, app="db"))
    cluster.add(pod("cache", cpu=2, spec=neighbours("db", HOSTNAME)))
    cluster.settle()

    assert cluster.nodes() == {"medium": 1}
    assert not cluster.pending()


def test_a_node_is_launched_where_the_pods_volume_is(cluster):
    cluster.add(SIZES, pool(), storage_class("local"), volume("disk", of_class="local", zone="b"))
    cluster.add(claim("data", of_class="local", spec={"volumeName": "disk"}))
    cluster.add(pod("db", cpu=1, claims=["data"]))
    cluster.settle()

    assert cluster.places() == {"b": 1}


def test_a_node_on_aws_has_the_labels_that_ebs_volumes_select(cluster):
    ebs_zone, zones = "topology.ebs.csi.aws.com/zone", ["eu-west-1a", "eu-west-1b"]
    place = {"matchExpressions": [{"key": ebs_zone, "operator": "In", "values": ["eu-west-1b"]}]}
    affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": [place]}}}
    cluster.add(catalog(machine("m5.large", 2, 0.1, zones=zones, labels={FAMILY: "m5"})), pool())
    cluster.add(volume("disk", spec=affinity), claim("data", spec={"volumeName": "disk"}))
    cluster.add(pod("db", cpu=1, claims=["data"]))
    cluster.settle()

    assert cluster.places(ebs_zone) == {"eu-west-1b": 1}
    assert cluster.nodes("topology.kubernetes.io/region") == {"eu-west-1": 1}


def test_a_stateful_set_gets_nodes_and_then_volumes(cluster):
    template = claim("data", of_class="fast")
    cluster.add(SIZES, pool(), storage_class("fast"))
    cluster.add(stateful_set("db", 3, cpu=2, claim_templates=[template], spec=spread("db", ZONE)))
    cluster.settle()

    assert cluster.places(app="db") == {"a": 1, "b": 1, "c": 1}
    assert cluster.nodes() == {"small": 3}


def test_a_preference_is_paid_for_and_dropped_if_it_cannot_be_met(cluster):
    cluster.add(SIZES, pool(), pod("fussy", cpu=1, app="fussy", spec=preferring(TYPE, "medium")))
    cluster.add(pod("dreamer", cpu=16, app="dreamer", spec=preferring(ZONE, "moon")))
    cluster.settle()

    assert cluster.places(TYPE, app="fussy") == {"medium": 1}
    assert not cluster.pending()


def test_only_pods_that_ask_for_a_device_pay_for_one(cluster):
    cluster.add(catalog(machine("plain", 4, 0.2), machine("gpu", 4, 3, resources={GPU: "1"})))
    cluster.add(pool(), pod("train", cpu=1, resources={GPU: 1}), deployment("web", 7, cpu=1))
    cluster.settle()

    assert cluster.nodes() == {"gpu": 1, "plain": 1}


def test_min_values_keeps_a_node_small_enough_to_have_alternatives(cluster):
    choice = {"key": TYPE, "operator": "Exists", "minValues": 2}
    cluster.add(SIZES, pool(requirements=[choice]), deployment("web", 16, cpu=1))
    cluster.add(pod("huge", cpu=8))
    cluster.settle()

    assert cluster.nodes() == {"medium": 4}
    assert "for its minValues" in cluster.why_pending("huge")


def test_reserved_offerings_are_shared_by_all_pools_and_used_first(cluster):
    cluster.add(catalog(machine("small", 2, 0.1, spot=0.03, reserved=3)), pool("x"), pool("y"))
    cluster.add(*(deployment(name, 2, cpu=2, node_selector={POOL: name}) for name in "xy"))
    cluster.settle()

    assert cluster.nodes(CAPACITY_TYPE) == {"reserved": 3, "spot": 1}


def test_a_pending_reservation_gets_a_node_that_its_owner_then_uses(cluster):
    cluster.add(SIZES, pool(), reservation("web", cpu=4, owners={"app": "web"}))
    cluster.add(pod("web-1", cpu=3, app="web"))
    cluster.settle()

    assert cluster.nodes() == {"medium": 1}
    assert cluster.reservation_of("web-1") == "web"


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([pool()], "has no InstanceCatalog to buy from"),
        ([SIZES, pool(only={CAPACITY_TYPE: ["spot"]})], "the catalog has no spot prices"),
        ([SIZES, pool(only={ZONE: ["moon"]})], "allows nothing that the catalog offers"),
        ([SIZES, pool(only={TYPE: ["small"]})], "suits the pod (Insufficient cpu)"),
        ([SIZES, pool(replicas=2)], "is static"),
        ([SIZES, pool(limits={"memory": "8Gi"})], "is at its memory limit (0 of 8Gi in use"),
        ([SIZES, pool(limits={"nodes": "0"})], "is at its nodes limit"),
    ],
)
def test_a_pod_is_told_why_it_gets_no_node(cluster, objects, reason):
    cluster.add(*objects, pod("web", cpu=3))
    cluster.settle()

    assert ". launch: NodePool/general " in cluster.why_pending("web")
    assert reason in cluster.why_pending("web")


def test_a_claim_has_five_minutes_to_launch(cluster):
    stand_ins = cluster.simulation.stand_ins
    stand_ins.members = [each for each in stand_ins.members if not isinstance(each, Cloud)]
    cluster.add(SIZES, pool(), pod("web", cpu=1))
    cluster.simulation.settle()
    (first,) = cluster.all("NodeClaim")

    cluster.wait("4m")
    cluster.simulation.settle()
    assert [each["spec"] for each in cluster.all("NodeClaim")] == [first["spec"]]

    cluster.wait("61s")
    cluster.simulation.settle()
    assert first["spec"] not in [each["spec"] for each in cluster.all("NodeClaim")]
