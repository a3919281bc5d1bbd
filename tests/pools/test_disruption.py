"""Which nodes are given up, and what stops that."""

import pytest

from moorage.pools.disruption.consolidation import DisruptionCommand, Rescheduler
from tests.support.builders import (
    HOSTNAME,
    ZONE,
    budget,
    daemon_set,
    deployment,
    node,
    pod,
    reservation,
)
from tests.support.clouds import (
    CAPACITY_TYPE,
    DO_NOT_DISRUPT,
    KEPT,
    POOL,
    TYPE,
    CloudStory,
    catalog,
    machine,
    pool,
    preferring,
    spread,
)

SIZES = catalog(machine("small", 2, 0.1, zones="abc"), machine("large", 8, 0.3, zones="abc"))


def shrink(cluster, *more, **keywords):
    """Leave one pod of 1 CPU on a node of 8."""
    cluster.add(SIZES, *more, deployment("web", 8, cpu=1, **keywords))
    cluster.settle()
    assert cluster.nodes() == {"large": 1}
    cluster.add(deployment("web", 1, cpu=1, **keywords))
    cluster.settle()


def test_an_oversized_node_is_replaced_by_a_cheaper_one(cluster):
    shrink(cluster, pool(), daemon_set("logs"))

    assert cluster.nodes() == {"small": 1}
    assert not cluster.pending()


def test_a_pool_at_its_limit_can_still_replace_a_node(cluster):
    shrink(cluster, pool(limits={"cpu": "8"}))

    assert cluster.nodes() == {"small": 1}


@pytest.mark.parametrize(
    ("objects", "keywords"),
    [
        ([pool(disruption=KEPT)], {}),
        ([pool(disruption={"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s"})], {}),
        ([pool(disruption={"budgets": [{"nodes": "0", "reasons": ["Underutilized"]}]})], {}),
        ([pool(), budget("web", min_available=1, app="web")], {}),
        ([pool(), *(budget(name, max_unavailable=1, app="web") for name in "ab")], {}),
        ([pool()], {"annotations": DO_NOT_DISRUPT}),
    ],
    ids=["never", "when empty", "node budget", "pod budget", "two pod budgets", "do not disrupt"],
)
def test_what_keeps_an_oversized_node(cluster, objects, keywords):
    shrink(cluster, *objects, **keywords)

    assert cluster.nodes() == {"large": 1}


def test_a_budget_for_another_reason_is_not_in_the_way(cluster):
    shrink(cluster, pool(disruption={"budgets": [{"nodes": "0", "reasons": ["Drifted"]}]}))

    assert cluster.nodes() == {"small": 1}


@pytest.mark.parametrize(
    ("given", "keywords"),
    [
        (pool(disruption={"consolidateAfter": "1h"}), {}),
        (pool(), {"annotations": {"karpenter.sh/do-not-disrupt": "1h"}}),
    ],
    ids=["consolidateAfter", "do not disrupt"],
)
def test_a_node_may_be_kept_for_a_while(cluster, given, keywords):
    shrink(cluster, given, **keywords)
    cluster.wait("59m")
    cluster.settle()
    assert cluster.nodes() == {"large": 1}

    cluster.wait("1m")
    cluster.settle()
    assert cluster.nodes() == {"small": 1}


def test_keep_nodes_keeps_them():
    cluster = CloudStory(keep_nodes=True)
    shrink(cluster, pool(template={"expireAfter": "1h"}))
    cluster.wait("2h")
    cluster.settle()

    assert cluster.nodes() == {"large": 1}


def test_a_pod_with_no_controller_is_never_consolidated_away(cluster):
    cluster.add(SIZES, pool(), pod("big", cpu=7), pod("little", cpu=1))
    cluster.settle()
    cluster.delete("big")
    cluster.wait("1h")
    cluster.settle()

    assert cluster.nodes() == {"large": 1}
    assert cluster.node_of("little")


def test_nodes_bought_one_by_one_are_merged(cluster):
    cluster.add(SIZES, pool())
    for replicas in range(1, 5):
        cluster.add(deployment("web", replicas, cpu=2))
        cluster.settle()

    assert cluster.nodes() == {"large": 1}


def test_a_new_node_goes_as_soon_as_its_pods_fit_elsewhere(cluster):
    cluster.add(SIZES, pool(), deployment("web", 2, cpu=1))
    cluster.settle()
    cluster.add(node("own"))
    cluster.settle()

    assert cluster.placement() == {"own": 2}
    assert cluster.names("Node") == ["own"]


def test_a_pod_budget_that_allows_one_at_a_time_allows_a_whole_node(cluster):
    cluster.add(SIZES, pool(), deployment("web", 4, cpu=2))
    cluster.add(budget("web", max_unavailable=1, app="web"))
    cluster.settle()
    cluster.add(node("own", cpu=8))
    cluster.settle()

    assert cluster.placement() == {"own": 4}


def test_consolidation_ends_even_if_pods_never_land_as_planned(cluster, monkeypatch):
    def wishful(_self, machines, _closed):
        return DisruptionCommand(machines, [])

    monkeypatch.setattr(Rescheduler, "delete", wishful)
    cluster.add(SIZES, pool(), deployment("web", 2, cpu=1))
    cluster.simulation.settle()

    assert cluster.nodes() == {"small": 1}
    assert len(cluster.removed()) == 2


def test_weight_still_outranks_price_later(cluster):
    cluster.add(SIZES, pool("heavy", weight=10, only={TYPE: ["large"]}), pool("light"))
    cluster.add(deployment("web", 1, cpu=1))
    cluster.settle()
    cluster.wait("1h")
    cluster.settle()

    assert cluster.nodes(POOL) == {"heavy": 1}


@pytest.mark.parametrize(
    ("spec", "nodes"),
    [
        (preferring(TYPE, "large"), {"large": 1}),
        (spread("web", ZONE, when="ScheduleAnyway"), {"small": 3}),
        (spread("web", HOSTNAME, when="ScheduleAnyway"), {"small": 3}),
        (spread("web", ZONE), {"small": 3}),
    ],
    ids=["type", "zones", "nodes", "required"],
)
def test_no_saving_takes_from_pods_what_they_prefer(cluster, spec, nodes):
    cluster.add(SIZES, pool(), deployment("web", 3, cpu="100m", spec=spec))
    cluster.settle()
    cluster.wait("1h")
    cluster.settle()

    assert cluster.nodes() == nodes
    assert not cluster.removed()


def test_a_wish_that_is_not_met_anyway_keeps_no_node(cluster):
    shrink(cluster, pool(), spec=preferring(ZONE, "moon"))

    assert cluster.nodes() == {"small": 1}


def test_spot_is_not_replaced_by_spot(cluster):
    cluster.add(
        catalog(machine("small", 2, 1, spot=0.1), machine("large", 8, 3, spot=0.15)), pool()
    )
    for replicas in (1, 2):
        cluster.add(deployment("web", replicas, cpu=2))
        cluster.settle()
    cluster.wait("1h")
    cluster.settle()

    assert cluster.nodes() == {"small": 2}
    assert cluster.nodes(CAPACITY_TYPE) == {"spot": 2}


def test_a_reservation_keeps_its_node_through_emptiness_and_expiry(cluster):
    cluster.add(SIZES, pool(template={"expireAfter": "1h"}))
    cluster.add(reservation("web", cpu=1, owners={"app": "web"}))
    cluster.settle()
    held = cluster.node_of("Reservation/web")
    cluster.wait("2h")
    cluster.settle()
    assert cluster.names("Node") == [held] == [cluster.node_of("Reservation/web")]

    cluster.delete("Reservation/web")
    cluster.settle()
    assert not cluster.nodes()


def test_reserved_room_is_not_counted_on_for_a_saving(cluster):
    cluster.add(SIZES, pool(), node("own", cpu=2), reservation("db", cpu=2, owners={"app": "db"}))
    cluster.add(deployment("web", 1, cpu=1))
    cluster.settle()
    cluster.wait("1h")
    cluster.settle()

    assert cluster.nodes()["small"] == 1
    assert not cluster.removed()


def test_expiry_waits_for_do_not_disrupt_until_the_grace_period_ends(cluster):
    cluster.add(SIZES, pool(template={"expireAfter": "1h", "terminationGracePeriod": "1h"}))
    cluster.add(deployment("web", 1, cpu=1, annotations=DO_NOT_DISRUPT))
    cluster.settle()
    (old,) = cluster.names("Node")
    cluster.wait("90m")
    cluster.settle()
    assert cluster.placement() == {old: 1}

    cluster.wait("30m")
    cluster.settle()
    assert old not in cluster.names("Node")
    assert not cluster.pending()


@pytest.mark.parametrize(
    ("changed", "drifts"),
    [
        (pool(only={TYPE: ["large"]}), True),
        (pool(labels={"team": "web"}), True),
        (pool(template={"expireAfter": "24h"}), True),
        (pool(only={TYPE: ["small", "large"]}), False),
        (pool(weight=5, limits={"cpu": "100"}), False),
        (pool(labels={"team": "web"}, disruption={"budgets": [{"nodes": "0"}]}), False),
    ],
    ids=["requirements", "label", "lifetime", "still allowed", "not hashed", "no budget"],
)
def test_a_node_is_replaced_when_its_pool_changes(cluster, changed, drifts):
    cluster.add(SIZES, pool(), deployment("web", 1, cpu=1))
    cluster.settle()
    before = cluster.names("Node")
    cluster.add(changed)
    cluster.restart()
    cluster.settle()

    assert (cluster.names("Node") != before) == drifts
    assert len(cluster.names("Node")) == 1
    assert not cluster.pending()
