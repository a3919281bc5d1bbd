from tests.support.builders import deployment, node
from tests.support.fleets import DOWN, FleetStory, inside, member, policy, static

WEB = deployment("web", 8, cpu=1)


def test_an_untolerated_taint_moves_replicas_and_recovery_does_not():
    fleet = FleetStory(member("a", 10), member("b", 10), WEB, policy())
    fleet.patch("Cluster/b", spec={"taints": [DOWN]})
    assert (fleet.assigned("web"), fleet.binding("web").evictions) == ({"a": 8}, ())

    fleet.patch("Cluster/b", spec={"taints": None})
    assert fleet.assigned("web") == {"a": 8}


def test_a_toleration_holds_replicas_for_its_seconds():
    patient = policy(clusterTolerations=[DOWN | {"operator": "Exists", "tolerationSeconds": 300}])
    fleet = FleetStory(member("a", 10), member("b", 10), WEB, patient)
    fleet.patch("Cluster/b", spec={"taints": [DOWN]})
    fleet.wait(299)
    assert fleet.assigned("web") == {"a": 4, "b": 4}

    fleet.wait(1)
    assert fleet.assigned("web") == {"a": 8}

    fleet.scale("web", 12)
    assert fleet.assigned("web") == {"a": 8}


def test_a_deleted_cluster_loses_its_replicas_even_if_they_fit_nowhere_else():
    fleet = FleetStory(member("a", 5), member("b", 5), WEB, policy())
    fleet.delete("Cluster/b")
    assert (fleet.assigned("web"), fleet.reason("web")) == ({"a": 4}, "Unschedulable")


def test_the_old_copy_runs_until_it_is_replaced_or_ten_minutes_have_passed():
    clusters = member("a", 6), member("b"), *inside("b", node("n", cpu=6))
    fleet = FleetStory(*clusters, WEB, policy(incremental=True))
    fleet.patch("Cluster/b", spec={"taints": [DOWN]})
    (task,) = fleet.binding("web").evictions
    assert (task.from_cluster, task.replicas, task.purge_mode) == ("b", 4, "Gracefully")
    assert (fleet.assigned("web"), fleet.pods("b")) == ({"a": 6}, (4, 0))

    fleet.wait(601)
    assert (fleet.binding("web").evictions, fleet.pods("b")) == ((), (0, 0))


def test_the_old_copy_goes_once_another_workload_makes_room_for_the_new_one():
    anywhere = static(a=1, b=1)
    fleet = FleetStory(
        member("a"),
        member("b"),
        *inside("a", node("n", cpu=8)),
        deployment("batch", 4, cpu=1),
        WEB,
        policy("batch", selects={"name": "batch"}),
        policy("web", anywhere, selects={"name": "web"}),
    )
    fleet.patch("Cluster/b", spec={"taints": [DOWN]})
    assert (len(fleet.binding("web").evictions), fleet.pods("a")) == (1, (8, 4))

    fleet.scale("batch", 0)
    assert (fleet.binding("web").evictions, fleet.pods("a")) == ((), (8, 0))
