"""A gang goes to one member that holds it whole."""

import pytest

from tests.support.builders import ZONE, node
from tests.support.fleets import (
    AGGREGATED,
    DOWN,
    DUPLICATED,
    DYNAMIC,
    FleetStory,
    inside,
    member,
    policy,
    spread,
    static,
)
from tests.support.gang_jobs import gang_job, kubernetes_group, training

JOBS = {"apiVersion": "batch/v1", "kind": "Job"}


def train(size, **rest):
    return training("train", size, gpus=0, cpu=4, **rest)


def for_jobs(scheduling=DYNAMIC, **rest):
    return policy(scheduling=scheduling, selects=JOBS, **rest)


@pytest.mark.parametrize("scheduling", [DYNAMIC, AGGREGATED, static(a=1, b=1, c=5)])
def test_it_is_not_divided_whatever_the_strategy(scheduling):
    members = member("a", 12), member("b", 16), member("c", 12)
    fleet = FleetStory(*members, *train(4), for_jobs(scheduling))

    assert fleet.assigned("train", "job") == {"b": 4}


def test_of_the_members_that_hold_it_the_heaviest_gets_it():
    members = member("a", 40), member("b", 16), member("c", 80)
    fleet = FleetStory(*members, *train(4), for_jobs(static(a=1, b=2)))

    assert fleet.assigned("train", "job") == {"b": 4}


def test_it_waits_whole_although_its_kind_may_be_delivered_in_parts():
    in_parts = for_jobs(incremental=True)
    in_parts["metadata"]["annotations"]["moorage.dev/incremental-kinds"] = "Job.batch"
    fleet = FleetStory(member("a", 8), member("b", 12), *train(4), in_parts)

    assert (fleet.assigned("train", "job"), fleet.reason("train", "job")) == ({}, "Unschedulable")
    assert fleet.message("train", "job") == (
        "failed to assign replicas: its pods are a gang, which goes whole to one cluster, and none "
        "holds 4 replicas. The nearest, b, holds 3."
    )

    fleet.add(member("c", 16))
    assert fleet.assigned("train", "job") == {"c": 4}


def test_it_stays_where_it_is_until_that_member_fails():
    fleet = FleetStory(member("a", 16), *train(4), for_jobs())
    fleet.add(member("b", 12), member("c", 400))
    assert fleet.assigned("train", "job") == {"a": 4}

    fleet.patch("Cluster/a", spec={"taints": [DOWN]})
    assert fleet.assigned("train", "job") == {"c": 4}


def test_a_policy_that_asks_for_several_clusters_is_refused():
    spreading = for_jobs(spreadConstraints=spread(cluster=(2, 2)))
    fleet = FleetStory(member("a", 99), member("b", 99), *train(4), spreading)

    assert (fleet.assigned("train", "job"), fleet.reason("train", "job")) == ({}, "SchedulerError")
    assert "a gang goes whole to one cluster" in fleet.message("train", "job")


def test_each_duplicate_is_a_whole_gang():
    fleet = FleetStory(member("a", 16), member("b", 16), *train(4), for_jobs(DUPLICATED))

    assert fleet.assigned("train", "job") == {"a": 4, "b": 4}


def test_a_group_with_a_minimum_of_one_is_divided_until_that_is_raised():
    fleet = FleetStory(member("a", 40), member("b", 40), *train(4, minimum=1), for_jobs())
    assert fleet.assigned("train", "job") == {"a": 2, "b": 2}

    fleet.add(kubernetes_group("train", 4))
    assert fleet.assigned("train", "job") == {"a": 4}


def test_the_workloads_of_one_gang_go_where_all_of_them_fit():
    launcher = gang_job("launcher", 1, group="train", gpus=0, cpu=4)
    gang = launcher, *train(4, minimum=5), for_jobs(static(a=9, b=1))
    fleet = FleetStory(member("a", 16), *gang)
    assert fleet.assigned("launcher", "job") == fleet.assigned("train", "job") == {}
    assert "none holds 1 replica beside Job/train." in fleet.message("launcher", "job")

    fleet.add(member("b", 20))
    assert (fleet.assigned("launcher", "job"), fleet.assigned("train", "job")) == (
        {"b": 1},
        {"b": 4},
    )


def test_a_member_must_hold_it_within_one_domain():
    scattered = inside("a", *(node(f"n{n}", zone="xy"[n % 2]) for n in range(4)))
    together = inside("b", *(node(f"n{n}", zone="x") for n in range(3)))
    members = member("a"), member("b"), *scattered, *together
    fleet = FleetStory(*members, *train(3, within=ZONE), for_jobs())

    assert fleet.assigned("train", "job") == {"b": 3}
