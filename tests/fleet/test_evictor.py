"""How, and how fast, workloads leave a tainted cluster."""

import math

import pytest

from moorage.api.karmada.clusters import MemberCluster
from tests.support.builders import deployment, node
from tests.support.fleet_driver import Driver
from tests.support.fleets import DOWN, FleetStory, inside, member, policy

CHECKPOINT = {"aliasLabelName": "example.com/checkpoint", "jsonPath": "{.job.checkpoint}"}


def failing_over(**cluster):
    return policy(incremental=True, spec={"failover": {"cluster": cluster}})


def on_a_tainted_cluster(*objects, **settings):
    driver = Driver(member("a", 10), *objects, **settings)
    driver.settle()
    driver.state.create(member("b", 10))
    driver.patch(driver.state.get(MemberCluster, ("", "a")), spec={"taints": [DOWN]})
    return driver


def three_workloads(interval):
    three = (deployment(name, 1, cpu=1) for name in "xyz")
    return on_a_tainted_cluster(*three, policy(), eviction_interval_seconds=interval)


def places(driver):
    return "".join(cluster for name in "xyz" for cluster in driver.binding(name).clusters)


@pytest.mark.parametrize(("mode", "old_pods"), [("Directly", 0), ("Gracefully", 2)])
def test_the_purge_mode_says_whether_the_old_copy_outlives_its_eviction(mode, old_pods):
    fleet = FleetStory(
        member("a"),
        *inside("a", node("n", cpu=2)),
        deployment("db", 2, cpu=1),
        failing_over(purgeMode=mode),
    )
    fleet.add(member("b", 1))
    fleet.patch("Cluster/a", spec={"taints": [DOWN]})

    assert [task.purge_mode for task in fleet.binding("db").evictions] == [mode]
    assert fleet.pods("a") == (old_pods, 0)


def test_an_eviction_waits_for_the_state_that_it_must_preserve():
    keeping = failing_over(purgeMode="Directly", statePreservation={"rules": [CHECKPOINT]})
    driver = on_a_tainted_cluster(deployment("db", 1, cpu=1), keeping)
    assert driver.binding("db").clusters == {"a": 1}
    assert ("Deployment/default/db", "EvictWorkloadFromClusterFailed") in driver.events()

    reported = [{"clusterName": "a", "status": {"job": {"checkpoint": "c-17"}}}]
    driver.patch(driver.binding("db"), status={"aggregatedStatus": reported})
    (task,) = driver.binding("db").evictions
    assert task.preserved_label_state == {"example.com/checkpoint": "c-17"}
    assert driver.binding("db").clusters == {"b": 1}


def test_a_plan_has_no_state_to_wait_for():
    keeping = failing_over(statePreservation={"rules": [CHECKPOINT]})
    fleet = FleetStory(member("a", 1), deployment("db", 1, cpu=1), keeping)
    fleet.add(member("b", 1))
    fleet.patch("Cluster/a", spec={"taints": [DOWN]})

    assert fleet.assigned("db") == {"b": 1}


def test_bindings_are_evicted_one_in_each_interval():
    driver = three_workloads(2)
    seen = [places(driver)]
    for _ in range(2):
        assert driver.hub.next_wake == driver.state.now + 2
        driver.wait(2)
        seen.append(places(driver))

    assert seen == ["baa", "bba", "bbb"]


def test_an_eviction_by_karmada_uses_up_a_turn():
    driver = three_workloads(2)
    driver.wait(1)
    task = {"fromCluster": "a", "producer": "TaintManager", "reason": "TaintUntolerated"}
    driver.patch(driver.binding("z"), spec={"clusters": None, "gracefulEvictionTasks": [task]})
    driver.wait(1)
    assert places(driver) == "bab"

    driver.wait(1)
    assert places(driver) == "bbb"


def test_a_taint_that_is_lifted_in_time_moves_nothing_more():
    driver = three_workloads(2)
    driver.patch(driver.state.get(MemberCluster, ("", "a")), spec={"taints": None})
    driver.wait(10)

    assert places(driver) == "baa"


def test_a_binding_that_is_not_evicted_yet_gets_no_more_there():
    driver = three_workloads(math.inf)
    driver.patch(driver.binding("x"), spec={"replicas": 5})

    assert driver.binding("x").clusters == {"a": 1, "b": 4}
