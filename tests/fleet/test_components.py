"""Workloads with several pod templates go whole to one cluster that holds them."""

import moorage
from tests.support.asking import explain
from tests.support.builders import deployment, manifest, node, pod_spec
from tests.support.fleet_driver import Driver
from tests.support.fleets import DUPLICATED, FleetStory, inside, member, policy, spread

VOLCANO = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}
ONE_CLUSTER = policy(selects=VOLCANO, incremental=True, spreadConstraints=spread(cluster=(1, 1)))


def training(name, workers, cpu=10):
    tasks = [
        {"name": task, "replicas": count, "template": {"spec": pod_spec(cpu=size)}}
        for task, count, size in (("master", 1, 2), ("worker", workers, cpu))
    ]
    return manifest(*VOLCANO.values(), name, spec={"tasks": tasks})


def with_components(*objects, workers=2):
    """Return a hub on which the binding of `web` has a master and workers of 10 CPUs each."""
    driver = Driver(*objects, deployment("web", 0))
    needs = {"resourceRequest": {"cpu": "10"}}
    components = [
        {"name": name, "replicas": count, "replicaRequirements": needs}
        for name, count in (("master", 1), ("worker", workers))
    ]
    spec = {"components": components, "replicaRequirements": None}
    driver.state.patch(driver.state.stored(driver.binding("web")), {"spec": spec})
    return driver


def test_a_set_goes_to_a_cluster_that_holds_all_of_it_and_takes_its_room():
    jobs = training("first", 5), training("second", 5), training("third", 1)
    fleet = FleetStory(member("a", 60), member("b", 30), *jobs, ONE_CLUSTER)

    sizes = [{"name": "master", "replicas": 1}, {"name": "worker", "replicas": 5}]
    assert fleet.get("ResourceBinding/first-job")["spec"]["clusters"] == [
        {"name": "a", "components": sizes}
    ]
    assert (fleet.assigned("second", "job"), fleet.reason("second", "job")) == (
        {},
        "SchedulerError",
    )
    assert fleet.assigned("third", "job") == {"b": 1}


def test_in_a_planned_member_each_pod_of_the_set_needs_a_node():
    small = inside("a", *(node(f"n{number}", cpu=9) for number in range(9)))
    large = inside("b", node("n1", cpu=22), node("n2", cpu=21))
    jobs = training("first", 2), training("second", 1), training("third", 1)
    fleet = FleetStory(member("a"), member("b"), *small, *large, *jobs, ONE_CLUSTER)

    assigned = [fleet.assigned(name, "job") for name in ("first", "second", "third")]
    assert assigned == [{"b": 1}, {"b": 1}, {}]
    assert (fleet.pods("a"), fleet.pods("b")) == ((0, 0), (5, 0))


def test_a_set_that_fits_nowhere_is_offered_a_cluster_and_not_a_looser_policy():
    text = str(explain("Job/large", member("a", 60), training("large", 50), ONE_CLUSTER))

    assert "Add a cluster like a, with cpu 502, pods 51 free." in text
    assert "spreadConstraints" not in text


def test_the_recorded_sizes_follow_the_components():
    fleet = FleetStory(member("a", 60), training("first", 2), ONE_CLUSTER)
    fleet.add(training("first", 3))

    assert [part.replicas for part in fleet.binding("first", "job").recorded_components] == [1, 3]


def test_a_summary_that_counts_nodes_by_grade_must_hold_every_pod():
    def assigned(workers):
        graded = {"resourceSummary": {"allocatableModelings": [{"grade": 5, "count": 3}]}}
        one = policy(spreadConstraints=spread(cluster=(1, 1)))
        driver = with_components(member("a", 90, status=graded), one, workers=workers)
        driver.settle()
        return driver.binding("web").clusters

    assert (assigned(2), assigned(3)) == ({"a": 1}, {})


def test_a_set_whose_pods_are_yet_to_come_takes_a_watched_members_room():
    one = policy(spreadConstraints=spread(cluster=(1, 1)), incremental=True)
    driver = with_components(member("a"), one, deployment("api", 0, cpu=1))
    driver.watch("a", node("n", cpu=45))
    driver.settle()
    driver.patch(driver.binding("api"), spec={"replicas": 20})

    assert driver.binding("api").clusters == {"a": 15}


def test_components_are_copied_but_never_divided():
    for scheduling, clusters in (({}, {}), (DUPLICATED, {"a": 1, "b": 1})):
        driver = with_components(member("a", 90), member("b", 90), policy(scheduling=scheduling))
        driver.settle()
        binding = driver.binding("web")
        assert binding.clusters == clusters
        assert ("spec.components cannot be divided" in binding.scheduled.message) == (not clusters)


def test_growth_that_a_summary_cannot_vouch_for_is_not_counted_as_fitting():
    placed = moorage.plan([member("a", 60), training("train", 2), ONE_CLUSTER]).objects()

    assert moorage.plan([*placed, training("train", 1)]).fits
    assert not moorage.plan([*placed, training("train", 50)]).fits


def test_replicas_that_ask_for_more_than_they_were_assigned_with_are_a_warning():
    placed = moorage.plan([member("a", 10), deployment("web", 2, cpu=1), policy()]).objects()
    notes = moorage.plan([*placed, deployment("web", 2, cpu=50)]).notes

    assert any("may no longer fit on a" in note for note in notes)
