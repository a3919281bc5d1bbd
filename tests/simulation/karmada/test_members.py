import random

from moorage.api.core.admission import PriorityClass
from tests.support.builders import (
    claim,
    daemon_set,
    deployment,
    job,
    manifest,
    node,
    pod,
    priority_class,
    reservation,
    stateful_set,
    storage_class,
)
from tests.support.fleets import DUPLICATED, FleetStory, inside, member, policy

APP = {"matchLabels": {"app": "web"}}
APART = {
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": "kubernetes.io/hostname", "labelSelector": APP}
            ]
        }
    }
}
EVEN = {
    "topologySpreadConstraints": [
        {
            "maxSkew": 1,
            "topologyKey": "topology.kubernetes.io/zone",
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": APP,
        }
    ]
}


def story(objects, *workloads):
    return FleetStory(
        member("a", 999), *inside("a", *objects), *workloads, policy(incremental=True)
    )


def test_room_counts_fragmentation_and_follows_a_new_node():
    fleet = story([node("n1", cpu=3), node("n2", cpu=3)], deployment("web", 3, cpu=2))
    assert (fleet.assigned("web"), fleet.pods("a"), fleet.pods("")) == ({"a": 2}, (2, 0), (0, 0))

    fleet.add(node("n3", cpu=2), to="a")
    assert fleet.pods("a") == (3, 0)


def test_room_counts_affinity_and_spread():
    nodes = [node("n1", cpu=9, zone="x"), node("n2", cpu=2, zone="y")]
    assert story(nodes, deployment("web", 9, cpu=1, spec=APART)).assigned("web") == {"a": 2}
    assert story(nodes, deployment("web", 9, cpu=1, spec=EVEN)).assigned("web") == {"a": 5}


def test_a_reservation_is_room_for_its_owners_alone():
    objects = [node("n", cpu=8), reservation("r", cpu=6, owners={"app": "web"})]
    fleet = story(objects, deployment("batch", 9, cpu=1), deployment("web", 9, cpu=1))
    assert (fleet.assigned("batch"), fleet.assigned("web")) == ({"a": 2}, {"a": 6})


def test_pods_that_could_be_preempted_are_not_room():
    objects = [node("n", cpu=4), pod("low", cpu=3, on="n")]
    fleet = story(objects, deployment("web", 4, cpu=1, priority_class="system-node-critical"))
    assert fleet.assigned("web") == {"a": 1}


def test_a_members_limit_range_sizes_the_replicas():
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]}
    objects = [node("n", cpu=4), manifest("v1", "LimitRange", "sizes", spec=limits)]
    assert story(objects, deployment("web", 9)).assigned("web") == {"a": 2}


def test_replicas_that_a_member_already_runs_are_room_for_themselves():
    web = deployment("web", 4, cpu=1)
    fleet = story([node("n", cpu=4), web], web)
    assert (fleet.reason("web"), fleet.pods("a")) == ("Success", (4, 0))


def test_a_copy_follows_its_workload_and_goes_with_it():
    fleet = story([node("n", cpu=4)], deployment("web", 2, cpu=1))
    fleet.add(deployment("web", 2, cpu=1, image="app:2"))
    assert (
        fleet.get("a:Deployment/web")["spec"]["template"]["spec"]["containers"][0]["image"]
        == "app:2"
    )

    fleet.delete("Deployment/web")
    assert fleet.pods("a") == (0, 0)


def test_a_jobs_completions_are_divided_like_its_parallelism():
    fleet = FleetStory(
        member("a"),
        member("b", 2),
        *inside("a", node("n", cpu=6)),
        job("sum", parallelism=4, completions=40, cpu=1),
        policy(selects={"apiVersion": "batch/v1", "kind": "Job"}),
    )
    spec = fleet.get("a:Job/sum")["spec"]
    assert (spec["parallelism"], spec["completions"]) == (3, 30)


def test_a_jobs_running_pods_are_not_room_for_more():
    jobs = policy(incremental=True, selects={"apiVersion": "batch/v1", "kind": "Job"})
    jobs["metadata"]["annotations"]["moorage.dev/incremental-kinds"] = "Job.batch"
    fleet = FleetStory(
        member("a"), *inside("a", node("n", cpu=4)), job("sum", parallelism=10, cpu=1), jobs
    )
    assert (fleet.assigned("sum", "job"), fleet.pods("a")) == ({"a": 4}, (4, 0))


def test_pods_that_are_held_back_keep_the_room_that_they_were_given():
    gated = deployment("web", 3, cpu=1, spec={"schedulingGates": [{"name": "approval"}]})
    fleet = story([node("n", cpu=4)], gated, deployment("api", 9, cpu=1))
    fleet.scale("web", 9)
    assert (fleet.assigned("web"), fleet.assigned("api")) == ({"a": 3}, {"a": 1})


def test_pods_that_find_no_volume_do_not_leave_their_room_to_be_given_again():
    disks = storage_class("local", provisioner="kubernetes.io/no-provisioner")
    fleet = FleetStory(
        member("a"),
        *inside("a", node("n", cpu=4), disks),
        stateful_set("db", 9, cpu=1, claim_templates=[claim("data", of_class="local")]),
        policy(incremental=True, selects={"kind": "StatefulSet"}),
    )
    assert fleet.assigned("db", "statefulset") == {"a": 4}


def test_a_pod_with_an_ephemeral_volume_has_room():
    template = {"volumeClaimTemplate": {"spec": claim("scratch")["spec"]}}
    web = deployment("web", 9, cpu=1, spec={"volumes": [{"name": "s", "ephemeral": template}]})
    fleet = story([node("n", cpu=4), storage_class("disks", default=True)], web)
    assert fleet.pods("a") == (4, 0)


def test_what_has_no_replicas_goes_to_every_cluster():
    fleet = FleetStory(
        member("a"),
        member("b"),
        *inside("a", node("n1"), node("n2")),
        daemon_set("agent", cpu=1),
        policy(scheduling=DUPLICATED, selects={"kind": "DaemonSet"}),
    )
    assert fleet.get("ResourceBinding/agent-daemonset")["spec"]["clusters"] == [
        {"name": "a"},
        {"name": "b"},
    ]
    assert fleet.pods("a") == (2, 0)


def test_exact_room_is_what_the_member_binds_when_given_too_many():
    for seed in range(25):
        rng = random.Random(seed)
        objects = [
            node(f"n{index}", cpu=rng.randint(1, 9), zone=rng.choice("xy")) for index in range(4)
        ]
        objects += [
            reservation(f"r{nth}", cpu=rng.randint(1, 5), owners={"app": rng.choice(["web", "db"])},
                        once=rng.random() < 0.3, policy=rng.choice([None, "Restricted"]))
            for nth in range(rng.randint(0, 3))
        ]  # fmt: skip
        web = deployment(
            "web", 40, cpu=rng.randint(1, 3), spec=rng.choice([None, None, APART, EVEN])
        )
        measured = story(objects, web)
        flooded = FleetStory(
            member("a"), *inside("a", *objects), web, policy(scheduling=DUPLICATED)
        )
        assert measured.pods("a") == (flooded.pods("a")[0], 0), seed


def test_a_cluster_wide_object_is_delivered_before_the_workloads_that_need_it():
    selected = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    classes = policy("classes", selects=selected) | {"kind": "ClusterPropagationPolicy"}
    fleet = FleetStory(
        member("a"),
        *inside("a", node("n", cpu=4)),
        deployment("web", 2, cpu=1, spec={"priorityClassName": "urgent"}),
        priority_class("urgent", 100),
        policy(),
        classes,
    )
    binding = fleet.get("ClusterResourceBinding/urgent-priorityclass")
    assert binding["spec"]["clusters"] == [{"name": "a"}]
    assert "namespace" not in fleet.get("a:PriorityClass/urgent")["metadata"]
    assert fleet.pods("a") == (2, 0)

    fleet.delete("PriorityClass/urgent")
    assert not fleet.simulation.members["a"].objects(PriorityClass)
