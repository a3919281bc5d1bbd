import random

from moorage.fleet.scheduler import PARTIAL
from tests.support.builders import deployment, job
from tests.support.fleet_driver import Driver
from tests.support.fleets import AGGREGATED, DYNAMIC, FleetStory, groups, member, policy, spread


def story(replicas, *clusters, **rules):
    return FleetStory(
        *clusters, deployment("web", replicas, cpu=1), policy(incremental=True, **rules)
    )


def test_what_fits_is_delivered_and_the_rest_follows_room():
    fleet = story(100, member("a", 60), member("b", 35))
    assert fleet.assigned("web") == {"a": 60, "b": 35}
    assert (fleet.reason("web"), fleet.binding("web").pending) == ("PartiallyScheduled", "5")

    fleet.add(member("c", 200))
    assert fleet.assigned("web") == {"a": 60, "b": 35, "c": 5}
    assert (fleet.reason("web"), fleet.binding("web").pending) == ("Success", None)


def test_scaling_down_drops_pending_replicas_first():
    fleet = story(10, member("a", 6))
    fleet.scale("web", 7)
    assert (fleet.assigned("web"), fleet.binding("web").pending) == ({"a": 6}, "1")


def test_pending_replicas_block_nobody():
    fleet = FleetStory(
        member("a", 5),
        deployment("big", 9, cpu=2),
        deployment("small", cpu=1),
        policy(incremental=True),
    )
    assert (fleet.assigned("big"), fleet.assigned("small")) == ({"a": 2}, {"a": 1})


def test_a_part_stays_within_max_groups_and_never_moves_to_a_roomier_cluster():
    clusters = member("a", 2), member("b", 4), member("c", 3)
    fleet = story(20, *clusters, spreadConstraints=spread(cluster=(1, 2)))
    fleet.add(member("d", 9))
    assert fleet.assigned("web") == {"b": 4, "c": 3}


def test_a_part_that_would_break_min_groups_is_refused():
    clusters = member("a", 4, region="x"), member("b", 3, region="x"), member("c", 0, region="y")
    fleet = story(20, *clusters, spreadConstraints=spread(region=(2, 2), cluster=(2, 3)))
    assert (fleet.assigned("web"), fleet.reason("web")) == ({}, "Unschedulable")


def test_nothing_is_added_while_more_clusters_are_in_use_than_max_groups_allows():
    fleet = story(3, member("a", 2), member("b", 2), member("c", 2))
    fleet.add(
        deployment("web", 9, cpu=1),
        policy(incremental=True, spreadConstraints=spread(cluster=(1, 2))),
    )
    assert (fleet.assigned("web"), fleet.reason("web")) == (
        dict.fromkeys("abc", 1),
        "SchedulerError",
    )


def test_the_first_group_with_room_gets_the_part_until_a_group_holds_everything():
    ordered = groups(first=["a"], second=["b"], third=["c"])
    fleet = story(9, member("a", 0), member("b", 2), member("c", 5), clusterAffinities=ordered)
    assert fleet.assigned("web") == {"b": 2}

    fleet.patch("Cluster/c", status={"resourceSummary": {"allocatable": {"cpu": "9"}}})
    assert fleet.assigned("web") == {"c": 9}


def test_a_part_takes_nothing_from_a_cluster_that_the_policy_has_dropped():
    fleet = story(8, member("a", 4), member("b", 4))
    fleet.add(policy(incremental=True, clusterAffinity={"exclude": ["b"]}))
    assert (fleet.assigned("web"), fleet.reason("web")) == ({"a": 4, "b": 4}, "Unschedulable")


def test_growing_fleets_deliver_all_that_fits_once_and_take_nothing_back():
    for seed in range(15):
        rng = random.Random(seed)
        sizes = {f"w{index}": rng.randint(1, 3) for index in range(4)}
        wanted = {name: rng.randint(1, 12) for name in sizes}
        fleet = FleetStory(
            *(deployment(name, wanted[name], cpu=sizes[name]) for name in sizes),
            policy(scheduling=rng.choice([DYNAMIC, AGGREGATED]), incremental=True),
        )
        cpus = {}
        for cluster in "abcd":
            before = {name: fleet.assigned(name) for name in sizes}
            cpus[cluster] = rng.randint(0, 20)
            fleet.add(member(cluster, cpus[cluster]))
            after = {name: fleet.assigned(name) for name in sizes}
            free = [cpus[c] - sum(after[w].get(c, 0) * sizes[w] for w in sizes) for c in cpus]
            assert min(free) >= 0, seed
            for name, clusters in after.items():
                assert all(clusters[target] >= count for target, count in before[name].items()), (
                    seed
                )
                missing = wanted[name] - sum(clusters.values())
                assert missing == 0 or (missing > 0 and max(free) < sizes[name]), seed


def test_a_job_waits_until_all_of_it_fits_since_its_completions_cannot_be_divided_twice():
    jobs = policy(incremental=True, selects={"apiVersion": "batch/v1", "kind": "Job"})
    fleet = FleetStory(member("a", 60), job("sum", parallelism=10, completions=20, cpu=10), jobs)
    binding, hub = fleet.binding("sum", "job"), fleet.simulation.hub
    assert (binding.clusters, binding.scheduled.reason) == ({}, "Unschedulable")
    assert "A Job is delivered only whole" in binding.scheduled.message
    assert hub.would_assign(binding, fleet.simulation.cluster.now) == 0

    fleet.add(member("b", 55))
    assert fleet.assigned("sum", "job") == {"a": 5, "b": 5}


def test_a_partial_delivery_and_its_end_are_events_on_the_workload():
    both = deployment("web", 3, cpu=1), deployment("api", 9, cpu=1)
    driver = Driver(member("a", 5), *both, policy(incremental=True))
    driver.settle()
    (notice,) = driver.hub.take_notices()
    assert (notice.reason, notice.target.uid) == (PARTIAL, driver.binding("api").resource.uid)
    assert (notice.target.kind.api_version, notice.note[:6]) == ("apps/v1", "2 of 9")

    driver.state.create(member("b", 2))
    driver.settle()
    assert driver.events() == []

    driver.state.create(member("c", 5))
    driver.settle()
    assert driver.events() == [("Deployment/default/api", "ScheduleBindingSucceed")]
