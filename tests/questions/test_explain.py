import pytest

from moorage.questions.explain.fixes import search
from tests.support.asking import explain, on_sale, plan
from tests.support.builders import (
    HOSTNAME,
    ZONE,
    deployment,
    manifest,
    node,
    pod,
    priority_class,
    reservation,
)
from tests.support.clouds import neighbours, spread
from tests.support.fleets import inside, member, policy

A, B = node("a1", zone="a"), node("b1", zone="b")
WEB = deployment("web", 1, cpu=1)


def details(explanation):
    return [rule["detail"] for each in explanation["refusals"] for rule in each["rules"]]


def proven_fixes(subject, *objects):
    """The steps of each, once a plan has shown that nothing more waits than it says."""
    fixes = explain(subject, *objects)["fixes"]
    for fix in fixes:
        assert len(plan(*objects, *fix["objects"]).pending) <= fix["displaces"]
    return [" ".join(fix["steps"]) for fix in fixes]


def test_a_shortage_names_the_nearest_node_and_what_is_reserved_there():
    held = reservation("web", cpu=1, owners={"app": "web"}, on="a1")
    objects = A, node("small", cpu=1), pod("old", cpu="500m", on="a1"), held, pod("big", cpu=4)

    explanation = explain("Pod/big", *objects)

    assert details(explanation) == [
        "Needs 4; the nearest node, a1, has 2.5 free, and 1 more is reserved for Reservation/web."
    ]
    assert explanation["refusals"][0]["rules"][0]["shortfall"] == {
        "resource": "cpu",
        "needed": "4",
        "node": "a1",
        "free": "2500m",
        "reserved": {"Reservation/web": "1"},
    }


@pytest.mark.parametrize(
    ("objects", "detail", "first_fix"),
    [
        (
            [node("a1", taints=["team=x"]), WEB],
            "It does not tolerate team=x:NoSchedule (1 node).",
            "Tolerate team=x:NoSchedule.",
        ),
        ([node("a1", cordoned=True), WEB], "Cordoned: a1.", "Uncordon Node/a1."),
        (
            [A, B, deployment("web", node_selector={ZONE: "c"})],
            f"It needs a node with {ZONE}=c. For {ZONE} they have a and b.",
            f"Drop {ZONE}=c from the nodeSelector.",
        ),
        (
            [A, node("b1", zone="b", pods=0), deployment("web", 2, spec=spread("web", ZONE))],
            f"maxSkew is 1 over {ZONE}: a has 1 and b has 0.",
            f"Set maxSkew: 2 on the spread over {ZONE}.",
        ),
        (
            [A, deployment("web", 2, spec=neighbours("web", HOSTNAME, kind="podAntiAffinity"))],
            "It must not share a node with a pod that has app=web.",
            "Make the required pod anti-affinity a preferred one.",
        ),
        (
            [A, deployment("web", 3, host_port=80)],
            "It needs host port 80/TCP, in use on a1.",
            "Add 2 nodes like a1 (cpu 4, memory 16Gi).",
        ),
        (
            [A, deployment("web", 5, cpu=1, memory="1Gi")],
            "Needs 1; the nearest node, a1, has 0 free.",
            "Lower the request for cpu from 1 to 800m.",
        ),
        (
            [A, deployment("web", resources={"example.com/gpu": 1})],
            "Needs 1, and it has none.",
            "Add 1 node with cpu 4, memory 16Gi, example.com/gpu 1.",
        ),
        (
            [A, reservation("db", cpu=4, owners={"app": "db"}), WEB],
            "Needs 1; the nearest node, a1, has 0 free, and 4 more is reserved for Reservation/db.",
            "Add it to the owners of Reservation/db.",
        ),
    ],
)
def test_each_rule_has_its_figures_and_its_remedy(objects, detail, first_fix):
    assert detail in details(explain("Deployment/web", *objects))
    assert proven_fixes("Deployment/web", *objects)[0] == first_fix


def test_two_obstacles_take_two_steps():
    web = deployment("web", node_selector={"disk": "fast"})

    fixes = proven_fixes("Deployment/web", node("a1", taints=["team=x"]), web)

    assert "Tolerate team=x:NoSchedule. Drop disk=fast from the nodeSelector." in fixes


def test_a_gate_is_all_that_is_said_of_a_gated_pod():
    gated = pod("web", spec={"schedulingGates": [{"name": "quota"}]})

    assert explain("Pod/web", A, gated)["refusals"][0]["rules"] == []
    assert proven_fixes("Pod/web", A, gated) == ["Remove the scheduling gates (quota)."]


def test_a_fix_that_costs_others_their_place_says_so_and_comes_last():
    objects = A, priority_class("high", 9), pod("old", cpu=4, on="a1"), WEB

    last = explain("Deployment/web", *objects)["fixes"][-1]

    assert last["steps"] == ["Give it PriorityClass/high, so that it preempts."]
    assert last["displaces"] == 1


def test_a_pools_limit_is_raised_by_what_is_missing_and_priced():
    objects = *on_sale(2, limits={"cpu": "4"}), deployment("web", 7, cpu=1)

    fix = explain("Deployment/web", *objects)["fixes"][0]

    assert fix["steps"] == ["Raise the limit of NodePool/main from cpu 4 to 8."]
    assert fix["price"] == {"nodes": 2, "hourly": 0.4, "unpriced": 0}


def test_a_quota_that_a_cohort_sets_is_raised_there_and_the_rest_kept():
    spec = {"reclaim": "Any", "members": [{"nodePool": "main", "quota": {"cpu": "2"}}]}
    objects = *on_sale(2), manifest("moorage.dev/v1alpha1", "Cohort", "all", spec=spec)

    fix = explain("Deployment/web", *objects, deployment("web", 3, cpu=1))["fixes"][0]

    assert fix["objects"][0]["spec"] == spec | {
        "members": [{"nodePool": "main", "quota": {"cpu": "4"}}]
    }


def test_a_pending_reservation_gets_the_same_help():
    assert proven_fixes("Reservation/big", A, reservation("big", cpu=6, owners={"app": "x"})) == [
        "Lower the request for cpu from 6 to 4.",
        "Add 1 node with cpu 6, memory 16Gi.",
    ]


def test_in_a_dump_with_no_workloads_the_pods_themselves_are_changed():
    waiting = pod("web-1-x", owner="ReplicaSet/web-1", labels={"pod-template-hash": "1"})

    fix = explain("Deployment/web", node("a1", taints=["team=x"]), waiting)["fixes"][0]

    assert [(each["kind"], each["metadata"]["name"]) for each in fix["objects"]] == [
        ("Pod", "web-1-x")
    ]


def test_for_a_large_input_fixes_are_tried_on_the_plans_result(monkeypatch):
    monkeypatch.setattr(search, "_SMALL_INPUT", 0)
    objects = A, deployment("web", 5, cpu=1)

    explanation = explain("Deployment/web", *objects)

    assert (explanation["fixesTriedOn"], len(explanation["fixes"])) == ("plan", 2)
    assert all(
        plan(*plan(*objects).objects(), *fix["objects"]).fits for fix in explanation["fixes"]
    )


def test_scores_are_those_of_the_moment_of_choice():
    objects = node("big", cpu=8, memory="32Gi"), A, pod("first", cpu=2), pod("later", cpu=6)

    landing = explain("Pod/first", *objects)["landing"]

    assert (landing["node"], landing["runnerUp"], landing["candidates"]) == ("big", "a1", 2)
    (score,) = landing["scores"]
    assert score["points"] > score["runnerUp"]


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([A, pod("web", on="a1")], "input"),
        (
            [A, reservation("r", cpu=1, owners={"app": "web"}), pod("web", cpu=1, app="web")],
            "reservation",
        ),
        ([*on_sale(2), pod("web", cpu=1)], "launch"),
        ([A, pod("old", cpu=4, on="a1"), pod("web", cpu=4, priority=9)], "preemption"),
    ],
)
def test_a_node_is_not_always_chosen_by_its_score(objects, cause):
    assert explain("Pod/web", *objects)["landing"]["cause"] == cause


def test_a_reservation_lands_by_score_or_by_adoption():
    held = reservation("r", cpu=1, owners={"app": "web"}, adopts=True)
    owner = pod("web", cpu=1, app="web", on="b1")

    assert explain("Reservation/r", A, B, held)["landing"]["candidates"] == 2
    assert explain("Reservation/r", A, B, held, owner)["landing"]["cause"] == "adoption"


def test_a_pod_that_was_preempted_is_told_by_whom():
    objects = A, pod("old", cpu=4, on="a1"), pod("web", cpu=4, priority=9)

    assert explain("Pod/old", *objects)["message"] == "It was preempted by Pod/default/web."


def test_a_binding_shows_each_clusters_room_and_what_would_widen_it():
    tainted = member("y", 10, taints=[{"key": "team", "effect": "NoSchedule"}])
    objects = member("x", 2), tainted, policy(), deployment("web", 5, cpu=1)

    clusters = explain("ResourceBinding/web-deployment", *objects)["clusters"]

    assert [(each["room"], each["refused"]) for each in clusters] == [
        (2, ""),
        (None, "had untolerated taint {team:NoSchedule}"),
    ]
    assert proven_fixes("Deployment/web", *objects)[:2] == [
        "Tolerate team:NoSchedule in PropagationPolicy/default/all.",
        "Add a cluster like x, with cpu 3, pods 3 free.",
    ]


def test_a_fix_in_a_member_is_annotated_for_it():
    east = inside("east", *on_sale(2, limits={"cpu": "2"}))
    objects = member("east"), *east, policy(), deployment("web", 4, cpu=1)

    fix = explain("Deployment/web", *objects)["fixes"][0]

    assert fix["steps"] == ["In Cluster/east, raise the limit of NodePool/main from cpu 2 to 4."]
    assert plan(*objects, *fix["objects"]).members["east"].fits
    assert plan(*objects, *fix["objects"]).assigned == {"Deployment/default/web": {"east": 4}}


def test_a_missing_claim_has_no_fix():
    explanation = explain("Pod/web", A, pod("web", claims=["data"]))

    assert '"data" not found' in explanation["refusals"][0]["message"]
    assert explanation["fixes"] == []
