import pytest

from tests.support.builders import deployment
from tests.support.fleets import (
    AGGREGATED,
    DUPLICATED,
    DYNAMIC,
    NOT_READY,
    FleetStory,
    groups,
    member,
    policy,
    spread,
    static,
)


def web(replicas, cpu=1):
    return deployment("web", replicas, cpu=cpu)


@pytest.mark.parametrize(
    ("scheduling", "expected"),
    [
        (DYNAMIC, {"a": 3, "b": 2, "c": 2}),
        (AGGREGATED, {"a": 7}),
        (DUPLICATED, {"a": 7, "b": 7, "c": 7}),
        (static(b=5, c=2), {"b": 5, "c": 2}),
    ],
)
def test_each_strategy_divides_in_its_own_way(scheduling, expected):
    clusters = member("a", 53), member("b", 24), member("c", 23)
    assert FleetStory(*clusters, web(7), policy(scheduling=scheduling)).assigned("web") == expected


def test_new_room_moves_nothing_until_a_fresh_division_is_asked_for():
    fleet = FleetStory(member("a", 20), web(12), policy())
    fleet.add(member("b", 40))
    assert fleet.assigned("web") == {"a": 12}

    fleet.wait(60)
    fleet.patch(
        "ResourceBinding/web-deployment", spec={"rescheduleTriggeredAt": "2026-01-01T00:00:30Z"}
    )
    assert fleet.assigned("web") == {"a": 4, "b": 8}

    fleet.scale("web", 6)
    assert fleet.assigned("web") == {"a": 2, "b": 4}


def test_a_refused_scale_up_keeps_what_was_assigned():
    fleet = FleetStory(member("a", 10), web(4), policy())
    fleet.scale("web", 11)
    assert fleet.assigned("web") == {"a": 4}
    assert fleet.message("web") == (
        "failed to assign replicas: failed to scale up: "
        "Clusters available replicas 6 are not enough to schedule."
    )


def test_every_cluster_is_counted_under_the_filter_that_refuses_it():
    fleet = FleetStory(
        member("a", region="west"),
        member("b", taints=[{"key": "k", "value": "v", "effect": "NoSchedule"}]),
        member("c", status={"apiEnablements": None}),
        member("d", status=NOT_READY),
        web(1),
        policy(
            clusterAffinity={
                "fieldSelector": {
                    "matchExpressions": [{"key": "region", "operator": "NotIn", "values": ["west"]}]
                }
            }
        ),
    )
    assert fleet.reason("web") == "NoClusterFit"
    assert fleet.message("web") == (
        "0/4 clusters are available: 1 cluster(s) did not have the API resource, "
        "1 cluster(s) did not match the placement cluster affinity constraint, "
        "1 cluster(s) had untolerated taint {k=v:NoSchedule}, 1 cluster(s) were not ready."
    )


def test_the_first_group_that_holds_everything_is_used_and_kept():
    ordered = groups(main=["a"], spare=["b"])
    fleet = FleetStory(member("a", 2), member("b", 9), web(3), policy(clusterAffinities=ordered))
    assert fleet.assigned("web") == {"b": 3}

    fleet.scale("web", 1)
    assert fleet.assigned("web") == {"b": 1}


def test_overflow_is_used_last_and_emptied_first():
    (main,) = groups(main=["a"])
    tiers = [main | {"overflowAffinities": groups(cloud=["b"])}]
    fleet = FleetStory(member("a", 4), member("b", 90), web(6), policy(clusterAffinities=tiers))
    assert fleet.assigned("web") == {"a": 4, "b": 2}

    fleet.scale("web", 3)
    assert fleet.assigned("web") == {"a": 3}


def test_a_cluster_in_use_is_swapped_out_when_it_is_too_small():
    one = policy(spreadConstraints=spread(cluster=(1, 1)))
    fleet = FleetStory(member("a", 4), web(3), one)
    fleet.add(member("b", 9))
    fleet.scale("web", 8)
    assert fleet.assigned("web") == {"b": 8}

    fleet.scale("web", 10)
    assert fleet.message("web").endswith("no enough resource when selecting 1 clusters")


def test_each_chosen_region_gives_its_best_cluster_first():
    fleet = FleetStory(
        member("a1", 9, region="a"),
        member("a2", 8, region="a"),
        member("b1", 5, region="b"),
        member("c1", 1, region="c"),
        web(2),
        policy(scheduling=DUPLICATED, spreadConstraints=spread(region=(2, 2), cluster=(2, 2))),
    )
    assert fleet.assigned("web") == {"a1": 2, "b1": 2}


def test_too_many_combinations_of_regions_are_refused():
    clusters = [member(f"m{index}", 9, region=f"r{index}") for index in range(40)]
    bounds = spread(region=(20, 20), cluster=(20, 20))
    fleet = FleetStory(*clusters, web(2), policy(spreadConstraints=bounds))
    assert "lower minGroups" in fleet.message("web")


@pytest.mark.parametrize(
    ("scheduling", "expected"),
    [
        (DYNAMIC, {"a": 2, "b": 8}),
        (static(a=1, b=1), {"a": 2, "b": 8}),
        (DUPLICATED, {"a": 4, "b": 10}),
    ],
)
def test_a_cluster_that_is_not_ready_keeps_its_replicas_and_gets_no_more(scheduling, expected):
    fleet = FleetStory(member("a", 20), member("b", 20), web(4), policy(scheduling=scheduling))
    fleet.patch("Cluster/a", status=NOT_READY)
    fleet.scale("web", 10)
    assert fleet.assigned("web") == expected


def test_graded_nodes_hold_only_what_fits_their_least_size():
    # Three nodes with 2 to 4 CPUs free, and nine with 1 to 2.
    grades = [{"grade": 2, "count": 3}, {"grade": 1, "count": 9}]
    graded = member("a", 25, status={"resourceSummary": {"allocatableModelings": grades}})
    fleet = FleetStory(graded, web(9, cpu=2), policy(incremental=True))
    assert fleet.assigned("web") == {"a": 3}


def test_room_is_given_out_once_until_the_summary_changes():
    fleet = FleetStory(member("a", 5), web(3), deployment("api", 3, cpu=1), policy())
    assert (fleet.assigned("web"), fleet.assigned("api")) == ({"a": 3}, {})

    summary = {"allocatable": {"cpu": "6"}, "allocated": {"cpu": "3"}}
    fleet.patch("Cluster/a", status={"resourceSummary": summary})
    assert fleet.assigned("api") == {"a": 3}
    assert not fleet.binding("web").unreported.replicas
