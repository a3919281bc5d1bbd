"""The hub as a live caller drives it, where writes take time and may fail."""

import math

import pytest

from moorage.api.actions import Outcome, Result
from moorage.api.karmada.clusters import MemberCluster
from moorage.simulation import load
from tests.support.builders import deployment, documents, job, node, pod
from tests.support.fleet_driver import Driver
from tests.support.fleets import DOWN, DUPLICATED, groups, member, policy
from tests.support.stories import START


def two_of_three(cpus=5, **settings):
    both = deployment("web", 3, cpu=1), deployment("api", 3, cpu=1)
    return Driver(member("a", cpus), *both, policy(incremental=True), **settings)


def test_the_assignment_is_written_first_and_the_status_once_that_is_seen():
    driver = Driver(member("a", 5), deployment("web", 3, cpu=1), policy())
    (first,) = driver.decide()
    assert (first.status, first.patch["spec"]) == (
        False,
        {"clusters": [{"name": "a", "replicas": 3}]},
    )
    assert "policy.karmada.io/applied-placement" in first.patch["metadata"]["annotations"]
    assert driver.decide() == []

    driver.carry_out([first])
    foreign = {"type": "FullyApplied", "status": "False", "message": "", "observedGeneration": 1}
    stored = driver.state.stored(first.target)
    driver.state.patch(stored, {"metadata": {"generation": 2}, "status": {"conditions": [foreign]}})
    (second,) = driver.decide()
    status = second.patch["status"]
    assert (second.status, status["schedulerObservedGeneration"]) == (True, 2)
    assert status["conditions"][0]["reason"] == "Success"
    assert status["conditions"][1] == foreign


def test_a_decision_takes_room_at_once_and_gives_it_back_if_its_write_is_refused():
    driver = two_of_three()
    web, api = driver.decide()
    assert (web.result.clusters, api.result.clusters) == ({"a": 3}, {"a": 2})

    driver.hub.learn([Outcome(web, Result.REJECTED)], START)
    driver.carry_out([api])
    driver.settle()
    assert driver.binding("api").clusters == {"a": 3}

    driver.state.now = driver.hub.next_wake
    driver.settle()
    assert driver.binding("web").clusters == {"a": 2}
    assert driver.hub.counts() == (1, 2, 1, 1, 0)


def test_bindings_of_other_schedulers_are_left_alone():
    assert two_of_three(scheduler_names=frozenset({"moorage"})).decide() == []


def test_a_live_record_outlasts_a_changed_summary_until_the_member_reports():
    driver = two_of_three()
    driver.settle()
    (cluster,) = driver.state.objects(MemberCluster)
    driver.patch(cluster, status={"resourceSummary": {"allocated": {"pods": "1"}}})
    assert driver.binding("api").clusters == {"a": 2}

    reported = [{"clusterName": "a", "status": {"replicas": 3}}]
    driver.patch(driver.binding("web"), status={"aggregatedStatus": reported})
    assert driver.binding("api").clusters == {"a": 2}, "that summary shows only one of its pods"

    driver.patch(cluster, status={"resourceSummary": {"allocated": {"pods": "3", "cpu": "3"}}})
    assert not driver.binding("web").unreported.replicas


def test_a_summary_that_stays_as_it_is_after_the_report_is_trusted_in_time():
    driver = two_of_three()
    driver.settle()
    (cluster,) = driver.state.objects(MemberCluster)
    driver.patch(cluster, status={"resourceSummary": {"allocated": {"pods": "3", "cpu": "3"}}})
    reported = [{"clusterName": "a", "status": {"replicas": 3}}]
    driver.patch(driver.binding("web"), status={"aggregatedStatus": reported})
    assert driver.hub.next_wake == START + 12

    driver.wait(12)
    assert not driver.binding("web").unreported.replicas


def test_pods_that_are_not_bound_yet_take_room_though_the_grades_do_not_show_them():
    summary = {"allocating": {"cpu": "42"}, "allocatableModelings": [{"grade": 6, "count": 1}]}
    graded = member("a", 60, status={"resourceSummary": summary})
    driver = Driver(graded, deployment("web", 50, cpu=1), policy(incremental=True))
    driver.settle()

    assert driver.binding("web").clusters == {"a": 18}


def test_a_live_record_ends_with_its_job_though_no_summary_ever_showed_it():
    jobs = policy(selects={"apiVersion": "batch/v1", "kind": "Job"})
    both = (job(name, parallelism=3, cpu=1) for name in ("first", "second"))
    driver = Driver(member("a", 5), *both, jobs)
    driver.settle()
    assert driver.binding("second", "job").clusters == {}

    ended = {"succeeded": 3, "conditions": [{"type": "Complete", "status": "True"}]}
    reported = [{"clusterName": "a", "status": ended}]
    driver.patch(driver.binding("first", "job"), status={"aggregatedStatus": reported})
    assert driver.binding("second", "job").clusters == {"a": 3}


def test_a_live_record_ends_after_five_minutes():
    driver = two_of_three(cpus=6)
    driver.settle()
    assert driver.hub.next_wake == START + 300

    driver.state.now += 300
    driver.settle()
    assert not driver.binding("web").unreported.replicas


def test_the_hub_wakes_when_a_toleration_runs_out():
    tainted = member("a", 5, taints=[DOWN | {"timeAdded": "2026-01-01T00:00:00Z"}])
    patient = policy(clusterTolerations=[{"operator": "Exists", "tolerationSeconds": 60}])
    driver = Driver(tainted, deployment("web", 3, cpu=1), patient)
    driver.settle()
    assert (driver.binding("web").clusters, driver.hub.next_wake) == ({"a": 3}, START + 60)


def test_a_read_only_member_counts_replicas_and_pods_that_have_yet_to_arrive():
    driver = two_of_three(cpus=100)
    engine, estimator = driver.watch("a", node("n1", cpu=5), pod("waiting", cpu=1))
    driver.settle()
    assert (driver.binding("web").clusters, driver.binding("api").clusters) == ({"a": 3}, {"a": 1})

    more = load(documents(node("n2", cpu=1)), now=START).events
    engine.observe(more)
    driver.hub.room_changed(may_have_grown=estimator.observe(more))
    driver.settle()
    assert driver.binding("api").clusters == {"a": 2}
    assert engine.decide(START) == []

    driver.hub.set_estimator("a", None)
    driver.settle()
    assert driver.binding("api").clusters == {"a": 3}


def test_a_member_that_leaves_and_comes_back_has_all_its_room():
    driver = two_of_three()
    driver.watch("a", node("n1", cpu=3))
    driver.settle()
    driver.state.delete(driver.state.stored(*driver.state.objects(MemberCluster)))
    driver.settle()
    driver.state.delete(driver.state.stored(driver.binding("web")))
    driver.settle()

    driver.state.create(member("a"))
    driver.settle()
    assert driver.binding("api").clusters == {"a": 3}


def test_a_custom_kinds_replicas_are_not_counted_beside_pods_that_do_not_name_it():
    driver = two_of_three()
    resource = {"apiVersion": "example.com/v1", "kind": "Pipeline"}
    on_a = {"resource": resource, "clusters": [{"name": "a", "replicas": 3}]}
    driver.state.patch(driver.state.stored(driver.binding("web")), {"spec": on_a})
    pods = (pod(f"step-{number}", cpu=1, on="n1", owner="Job/step") for number in range(3))
    driver.watch("a", node("n1", cpu=5), *pods)
    driver.settle()
    assert driver.binding("api").clusters == {"a": 2}


def test_replicas_stay_in_their_group_if_the_status_that_names_it_was_never_written():
    ordered = policy(clusterAffinities=groups(first=["a"], second=["b"]))
    driver = Driver(member("b", 5), deployment("web", 3, cpu=1), ordered)
    driver.carry_out(driver.decide())
    driver.restart()

    driver.patch(driver.binding("web"), metadata={"generation": 3}, spec={"replicas": 9})
    web = driver.binding("web")
    assert (web.clusters, web.scheduled.reason) == ({"b": 3}, "Unschedulable")
    assert web.status.scheduler_observing_affinity_name == "second"


def test_the_hub_wakes_when_a_toleration_runs_out_for_a_cluster_not_in_use():
    tainted = member("a", 5, taints=[DOWN | {"timeAdded": "2026-01-01T00:00:00Z"}])
    tolerations = [{"operator": "Exists", "tolerationSeconds": 60}]
    patient = policy(scheduling=DUPLICATED, clusterTolerations=tolerations)
    driver = Driver(tainted, deployment("web", 0, cpu=1), patient)
    driver.settle()
    assert driver.hub.next_wake == START + 60


def test_a_resync_catches_room_that_the_hub_was_not_told_of():
    driver = two_of_three(cpus=100, resync_seconds=60)
    engine, estimator = driver.watch("a", node("n1", cpu=4))
    driver.settle()
    more = load(documents(node("n2", cpu=2)), now=START).events
    engine.observe(more)
    estimator.observe(more)
    driver.settle()
    assert (driver.binding("api").clusters, driver.hub.next_wake) == ({"a": 1}, START + 60)

    driver.state.now += 60
    driver.settle()
    assert driver.binding("api").clusters == {"a": 3}


def test_a_resync_at_rest_writes_nothing():
    driver = two_of_three(resync_seconds=60)
    driver.settle()
    for _ in range(3):
        driver.state.now += 60
        assert driver.hub.next_wake == driver.state.now
        assert driver.decide() == []


def test_by_default_the_hub_never_resyncs():
    driver = Driver(member("a", 5), deployment("web", 0, cpu=1), policy())
    driver.settle()
    assert driver.hub.next_wake == math.inf


@pytest.mark.parametrize(("cpus", "left_for_api"), [(3, 0), (4, 1), (5, 2), (6, 3)])
@pytest.mark.parametrize("has_pods", [False, True], ids=["web has no pods", "its pods are pending"])
def test_pods_that_outlive_their_assignment_are_no_room_if_it_has_been_given_to_others(
    cpus, left_for_api, has_pods
):
    """The member's watch lags, so `web` gets room that three old pods of `api` still hold."""
    both = deployment("web", 3, cpu=1), deployment("api", 0, cpu=1)
    driver = Driver(member("a", 100), *both, policy(incremental=True))
    engine, estimator = driver.watch("a", node("n1", cpu=cpus))
    driver.settle()
    assert driver.binding("web").clusters == {"a": 3}

    def pods_of(name, **options):
        owned = {"owner": f"ReplicaSet/{name}-h", "pod-template-hash": "h"}
        return [pod(f"{name}-{number}", cpu=1, **owned, **options) for number in range(3)]

    late = load(documents(*pods_of("api", on="n1"), *pods_of("web") * has_pods), now=START).events
    engine.observe(late)
    driver.hub.room_changed(may_have_grown=estimator.observe(late))
    driver.patch(driver.binding("api"), metadata={"generation": 2}, spec={"replicas": 3})
    assert driver.binding("api").clusters.get("a", 0) == left_for_api
