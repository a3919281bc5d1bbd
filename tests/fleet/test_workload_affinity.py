"""Workloads that must share their clusters, or must not."""

from tests.support.builders import deployment, patched
from tests.support.fleet_driver import Driver
from tests.support.fleets import DUPLICATED, FleetStory, member, policy, spread


def grouped(name, value="shop", replicas=1, **options):
    workload = deployment(name, replicas, cpu=1, **options)
    return patched(workload, metadata={"labels": {"group": value}})


def by_group(rule, **options):
    affinity = {rule: {"groupByLabelKey": "group"}}
    return policy(workloadAffinity=affinity, spreadConstraints=spread(cluster=(1, 1)), **options)


def test_anti_affinity_keeps_a_group_apart_and_the_last_waits_for_a_cluster():
    three = map(grouped, "xyz")
    fleet = FleetStory(member("a", 60), member("b", 50), *three, by_group("antiAffinity"))
    assert [fleet.assigned(name) for name in "xyz"] == [{"a": 1}, {"b": 1}, {}]
    assert fleet.message("z") == (
        "0/2 clusters are available: 2 cluster(s) had a workload of the group group=shop."
    )

    fleet.delete("Deployment/x")
    assert fleet.assigned("z") == {"a": 1}


def test_affinity_keeps_a_group_together_and_other_values_are_other_groups():
    workloads = grouped("x", replicas=20), grouped("y"), grouped("z", "blog")
    fleet = FleetStory(member("a", 60), member("b", 50), *workloads, by_group("affinity"))

    assert [list(fleet.assigned(name)) for name in "xyz"] == [["a"], ["a"], ["b"]]


def test_a_group_ends_at_its_namespace():
    apart = by_group("antiAffinity") | {"kind": "ClusterPropagationPolicy"}
    fleet = FleetStory(member("a", 60), grouped("x"), grouped("y", namespace="other"), apart)

    assert fleet.assigned("x") == fleet.assigned("other/y") == {"a": 1}


def test_workloads_that_already_share_a_cluster_are_not_moved():
    fleet = FleetStory(
        member("a", 60), grouped("x"), grouped("y", "blog"), by_group("antiAffinity")
    )
    fleet.patch("Deployment/y", metadata={"labels": {"group": "shop"}}, spec={"replicas": 2})

    assert (fleet.assigned("x"), fleet.assigned("y")) == ({"a": 1}, {"a": 2})


def test_a_copy_follows_its_group_into_a_new_cluster():
    together = {"affinity": {"groupByLabelKey": "group"}}
    copies = policy("y", DUPLICATED, selects={"name": "y"}, workloadAffinity=together)
    first = policy("x", selects={"name": "x"}, workloadAffinity=together)
    fleet = FleetStory(member("a", 2), grouped("x"), grouped("y"), first, copies)
    fleet.add(member("b", 5))
    assert fleet.assigned("y") == {"a": 1}

    fleet.delete("Deployment/x")
    assert fleet.assigned("y") == {"a": 1, "b": 1}


def test_an_assignment_counts_for_its_group_before_its_write_is_seen():
    both = grouped("x"), grouped("y")
    driver = Driver(member("a", 60), member("b", 5), *both, by_group("antiAffinity"))

    assert [write.result.clusters for write in driver.decide()] == [{"a": 1}, {"b": 1}]
