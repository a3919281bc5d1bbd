"""Moorage divides replicas for the real Karmada, which has its default settings."""

import time

import pytest

from moorage.sandbox.errors import RequestError
from tests.upstream.karmada.lab import until
from tests.upstream.karmada.objects import (
    BINDINGS,
    CLOSED,
    DEPLOYMENTS,
    JOBS,
    KARMADA,
    PARTIAL,
    PODS,
    POLICIES,
    conditions,
    deployment,
    only,
    plain,
    pod_template,
    policy,
)

pytestmark = pytest.mark.live


@pytest.mark.parametrize("lab", ["by summary", "exact"], indirect=True)
def test_of_100_more_95_are_delivered_and_the_rest_follow(lab):
    lab.deploy("checkout", 20, cpu=1)
    lab.expect("checkout", 20)
    lab.scale("checkout", 120)
    lab.expect("checkout", 115, PARTIAL, 180)
    lab.expect_rest()
    assert (lab.assigned("checkout"), lab.events("checkout")) == (
        {"east": 60, "west": 55},
        {PARTIAL},
    )

    lab.add_node("west", 16)
    lab.expect("checkout", 120, seconds=180)
    until(lambda: "ScheduleBindingSucceed" in lab.events("checkout"))


def test_it_follows_scaling_a_changed_policy_and_a_rebalancer(lab):
    name = "changes"
    lab.deploy(name, 14)
    lab.expect(name, 11, PARTIAL)
    for replicas in (4, 0, 4):
        lab.scale(name, replicas)
        lab.expect(name, replicas)
    lab.patch(f"{POLICIES}/{name}", placement=only("west"))
    until(lambda: lab.running(name) == {"west": 4})

    lab.patch(f"{POLICIES}/{name}", placement={"clusterAffinity": None})
    until(lambda: "clusterAffinity" not in lab.binding(name)["spec"]["placement"])
    lab.expect_rest()
    assert lab.assigned(name) == {"west": 4}
    lab.rebalance(name)
    until(lambda: lab.running(name) == {"east": 2, "west": 2})

    lab.scale(name, 13)
    lab.expect(name, 11, PARTIAL)
    lab.rebalance(name)
    lab.expect_rest()
    lab.expect(name, 11, PARTIAL)


def test_suspended_dispatch_and_suspended_scheduling_both_hold(lab):
    name = "suspended"
    lab.deploy(name, 4)
    lab.expect(name, 4)
    lab.patch(f"{POLICIES}/{name}", suspension={"dispatching": True})
    until(lambda: lab.binding(name)["spec"]["suspension"])
    lab.scale(name, 6)
    until(lambda: sum(lab.assigned(name).values()) == 6)
    assert sum(lab.running(name).values()) == 4
    lab.patch(f"{POLICIES}/{name}", suspension=None)
    lab.expect(name, 6)

    lab.patch(f"{BINDINGS}/{name}-deployment", suspension={"scheduling": True})
    lab.scale(name, 13)
    time.sleep(4)
    assert sum(lab.assigned(name).values()) == 6
    lab.patch(f"{BINDINGS}/{name}-deployment", suspension=None)
    lab.expect(name, 11, PARTIAL)


def test_a_new_policy_hands_a_workload_over_in_either_direction(lab):
    """These are the steps for adopting and uninstalling in docs/fleets-live.md."""
    name, path = "handover", f"{DEPLOYMENTS}/handover"
    lab.create(app := deployment(name, 4), policy("first", app, scheduler=KARMADA))
    lab.expect(name, 4)
    lab.scale(name, 13)
    lab.expect(name, 4, "Unschedulable")
    uids = {copy["metadata"]["uid"] for copy in lab.copies(path).values()}

    for old, new, scheduler, reason in (
        ("first", "second", "moorage", PARTIAL),
        ("second", "third", KARMADA, "Unschedulable"),
    ):
        with pytest.raises(RequestError, match="schedulerName should not be updated"):
            lab.patch(f"{POLICIES}/{old}", schedulerName=scheduler)
        lab.create(policy(new, app, scheduler=scheduler))
        lab.plane.request("DELETE", f"{POLICIES}/{old}")
        lab.expect(name, 11, reason)
        lab.wait_for_summaries()

    assert {copy["metadata"]["uid"] for copy in lab.copies(path).values()} == uids
    lab.scale(name, 9)
    lab.expect(name, 9)


def test_other_kinds_and_dependencies_follow_into_a_cluster_that_opens(lab):
    settings, secret = plain("ConfigMap", "settings"), plain("Secret", "attached")
    service = plain("Service", "front", spec={"ports": [{"port": 80}]})
    app = deployment("kinds", 8, volumes=[{"name": "s", "secret": {"secretName": "attached"}}])
    lab.taint("west", CLOSED)
    lab.create(settings, secret, service, app)
    lab.create(policy("kinds", app, settings, service, propagateDeps=True))
    paths = ("configmaps/settings", "secrets/attached", "services/front")

    def clusters():
        return {tuple(lab.copies(f"/api/v1/namespaces/default/{path}")) for path in paths}

    lab.expect("kinds", 6, PARTIAL)
    until(lambda: clusters() == {("east",)})
    lab.taint("west", None)
    lab.expect("kinds", 8)
    until(lambda: clusters() == {("east", "west")})
    lab.expect_rest()


def test_a_cluster_wide_object_is_delivered(lab):
    role, app = (
        plain("ClusterRole", "reader", "rbac.authorization.k8s.io/v1"),
        deployment("wide", 13),
    )
    lab.create(role, app, policy("wide", app, role, kind="ClusterPropagationPolicy"))

    lab.expect("wide", 11, PARTIAL)
    until(lambda: len(lab.copies("/apis/rbac.authorization.k8s.io/v1/clusterroles/reader")) == 2)


def test_a_job_that_had_to_wait_for_room_completes_as_often_as_it_asks(lab):
    template = pod_template("parts", 10, restartPolicy="Never")
    spec = {"parallelism": 10, "completions": 20, "template": template}
    lab.taint("west", CLOSED)
    lab.create(job := plain("Job", "parts", "batch/v1", spec=spec), policy("parts", job))
    until(lambda: lab.reason("parts", "job") == "Unschedulable")
    lab.taint("west", None)

    def finish_pods():
        for member in lab.members.values():
            for pod in member.request("GET", f"{PODS}?fieldSelector=status.phase=Running")["items"]:
                path = f"{PODS}/{pod['metadata']['name']}/status"
                member.request("PATCH", path, {"status": {"phase": "Succeeded"}})
        return "Complete" in conditions(lab.get(f"{JOBS}/parts"))

    until(finish_pods)
    assert sum(copy["status"]["succeeded"] for copy in lab.copies(f"{JOBS}/parts").values()) == 20


def test_overflow_is_filled_last_and_new_room_goes_by_priority(lab):
    spill = [{"affinityName": "spill", "clusterNames": ["east"]}]
    groups = [{"affinityName": "main", "clusterNames": ["west"], "overflowAffinities": spill}]
    lab.deploy("low", 7, placement={"clusterAffinities": groups})
    lab.expect("low", 7)
    assert lab.assigned("low") == {"west": 5, "east": 2}
    lab.scale("low", 13)
    lab.expect("low", 11, PARTIAL)

    lab.create(plain("PriorityClass", "urgent", "scheduling.k8s.io/v1", value=1000))
    priority = {"priorityClassSource": "KubePriorityClass", "priorityClassName": "urgent"}
    lab.deploy("high", 2, schedulePriority=priority)
    lab.expect("high", 0, PARTIAL)
    lab.add_node("east", 20)
    lab.expect("high", 2)
    lab.scale("low", 6)
    lab.expect("low", 6)
    assert lab.assigned("low") == {"west": 5, "east": 1}
