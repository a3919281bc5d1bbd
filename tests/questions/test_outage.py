import pytest

from moorage import InputError
from moorage.questions.plan.bill import Cost
from moorage.questions.plan.plan import make_plan
from moorage.report.sections.outage import why_blocked
from tests.support.asking import on_sale, plan, request
from tests.support.builders import (
    ZONE,
    budget,
    claim,
    daemon_set,
    deployment,
    job,
    node,
    pod,
    priority_class,
    reservation,
    stateful_set,
    storage_class,
)
from tests.support.clouds import spread
from tests.support.fleets import DUPLICATED, inside, member, policy

A, B = node("a1", zone="a"), node("b1", zone="b")
ZONE_A = f"{ZONE}=a"
ANYWHERE = [{"operator": "Exists"}]


def summary(*objects, lose=(), drain=(), **options):
    return make_plan(request(*objects, lose=lose, drain=drain, **options)).summary


def impacts(found):
    """Map each displaced name to its counts: on present nodes, on new nodes, pending and lost."""
    return {
        work.subject.name: (work.on_present_nodes, work.on_new_nodes, work.pending, work.lost)
        for work in found.outage.displaced
    }


def test_manifests_are_placed_first_and_then_move_to_the_nodes_that_are_left():
    found = summary(A, B, deployment("web", 4, cpu=1), lose=[ZONE_A])

    assert impacts(found) == {"web": (2, 0, 0, 0)}
    assert found.fits
    assert found.total.allocatable["cpu"] == 4000


def test_new_nodes_are_priced_and_none_is_launched_in_the_lost_zone():
    found = summary(A, B, *on_sale(2), deployment("web", 8, cpu=1), lose=[ZONE_A])

    assert impacts(found) == {"web": (0, 4, 0, 0)}
    assert found.outage.bought == Cost(nodes=2, hourly=0.4, unpriced=0)
    assert {launched.zone for launched in found.bill.bought} == {"b"}


def test_a_lost_pool_launches_nothing_and_says_so():
    result = plan(*on_sale(2), deployment("web", 1, cpu=1), lose=["NodePool/main"])

    (why,) = result.pending.values()
    assert "NodePool/main has offers only in places that are out of service" in why


def test_a_zone_that_only_the_catalog_knows_can_be_lost():
    found = summary(A, *on_sale(2, zones="bc"), deployment("web", 1, cpu=1), lose=[f"{ZONE}=c"])

    assert (found.fits, found.outage.nodes) == (True, 0)


def test_a_pod_with_no_controller_is_lost_and_fails_the_gate():
    found = summary(
        A, B, pod("bare", on="a1"), pod("owned", on="a1", owner="ReplicaSet/x"), lose=["Node/a1"]
    )

    assert impacts(found) == {"bare": (0, 0, 0, 1), "x": (1, 0, 0, 0)}
    assert (found.waiting, found.fits) == ([], False)


def test_whom_a_replacement_preempts_is_displaced_too():
    urgent = deployment("urgent", 1, cpu=4, priority_class="high")
    objects = A, B, priority_class("high", 10), pod("bare", cpu=4, on="b1"), urgent

    assert impacts(summary(*objects, lose=["Node/a1"])) == {
        "urgent": (1, 0, 0, 0),
        "bare": (0, 0, 0, 1),
    }


@pytest.mark.parametrize("way", ["lose", "drain"])
def test_daemons_do_not_count_and_nothing_returns_whatever_it_tolerates(way):
    objects = (
        A,
        B,
        daemon_set("logs", tolerations=ANYWHERE),
        deployment("web", 4, tolerations=ANYWHERE),
    )

    found = summary(*objects, **{way: ["Node/a1"]})

    assert impacts(found) == {"web": (2, 0, 0, 0)}
    assert found.fits
    nodes = {workload.subject.name: set(workload.nodes) for workload in found.workloads}
    assert nodes == {"web": {"b1"}, "logs": {"b1"} if way == "lose" else {"a1", "b1"}}


def test_pods_that_a_cluster_would_never_evict_get_a_warning():
    briefly = [
        {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "tolerationSeconds": 9}
    ]
    workloads = (
        deployment("stuck", 2, tolerations=ANYWHERE),
        deployment("web", 2, tolerations=briefly),
    )

    (note,) = plan(A, B, *workloads, lose=["Node/a1"]).notes

    assert note.startswith("warning: Deployment/default/stuck tolerates")


def test_a_lost_zone_still_counts_for_a_spread():
    web = deployment("web", 4, spec=spread("web", ZONE))

    assert impacts(summary(A, B, web, lose=[ZONE_A])) == {"web": (0, 0, 2, 0)}


def test_a_zonal_volume_stays_behind_and_its_pod_waits():
    db = stateful_set("db", 2, cpu=1, claim_templates=[claim("data", of_class="disk")])

    result = plan(A, B, *on_sale(2), storage_class("disk"), db, lose=[ZONE_A])

    (why,) = result.pending.values()
    assert "didn't match PersistentVolume's node affinity" in why


def test_a_reservation_fails_with_its_node_unless_it_can_follow_an_owner():
    fixed = reservation("fixed", cpu=1, owners={"app": "none"}, on="a1")
    web = deployment("web", 1, cpu=1)
    moving = reservation("moving", cpu=1, owners={"app": "web"}, adopts=True)
    before = plan(A, fixed, moving, web).objects()

    found = summary(*before, B, lose=["Node/a1"])

    assert impacts(found) == {"fixed": (0, 0, 0, 1), "moving": (1, 0, 0, 0), "web": (1, 0, 0, 0)}
    assert {use.name: use.phase for use in found.reservations} == {
        "fixed": "Failed",
        "moving": "Available",
    }


def test_a_drain_goes_on_as_replacements_start():
    before = plan(
        A, deployment("web", 4, cpu=1), budget("web", max_unavailable=1, app="web")
    ).objects()

    found = summary(*before, B, drain=["Node/a1"])

    assert (impacts(found), found.fits) == ({"web": (4, 0, 0, 0)}, True)


def test_a_budget_blocks_a_drain_once_a_replacement_finds_no_room():
    before = plan(
        A, deployment("web", 4, cpu=1), budget("web", min_available=3, app="web")
    ).objects()

    found = summary(*before, node("small", cpu=1), drain=["Node/a1"])

    assert impacts(found) == {"web": (1, 0, 1, 0)}
    (blockage,) = found.outage.blocked
    assert list(map(str, blockage.budgets)) == ["PodDisruptionBudget/default/web"]
    assert (blockage.count, blockage.nodes, blockage.healthy, blockage.needed) == (2, ("a1",), 3, 3)


def test_a_budget_that_cannot_be_computed_blocks_a_drain_and_says_why():
    before = plan(A, job("work", parallelism=2), budget("work", max_unavailable=1, app="work"))

    (blockage,) = summary(*before.objects(), B, drain=["Node/a1"]).outage.blocked

    assert blockage.count == 2
    assert "since Job/default/work does not implement the scale" in why_blocked(blockage)


def test_a_blocked_drain_fails_the_gate_but_a_failure_asks_no_budget():
    objects = A, B, deployment("web", 2), budget("web", max_unavailable=0, app="web")

    assert not summary(*objects, drain=["Node/a1"]).fits
    assert summary(*objects, lose=["Node/a1"]).fits


@pytest.mark.parametrize("way", ["lose", "drain"])
def test_the_output_is_settled_input_with_or_without_the_flag(way):
    objects = (
        *on_sale(2),
        daemon_set("logs"),
        deployment("web", 4, cpu=1, spec=spread("web", ZONE)),
    )
    after = plan(*objects, **{way: [ZONE_A]})

    assert after.pending
    assert plan(*after.objects()).objects() == after.objects()
    assert plan(*after.objects(), **{way: [ZONE_A]}).objects() == after.objects()


def test_lost_nodes_stay_in_the_output_even_with_consolidation():
    before = plan(*on_sale(2, zones="a"), deployment("web", 1, cpu=1))
    (name,) = before.placed.values()

    after = plan(*before.objects(), lose=[f"Node/{name}"], keep_nodes=False).objects()

    (lost,) = (
        document
        for document in after
        if document["kind"] == "Node" and document["metadata"]["name"] == name
    )
    assert "node.kubernetes.io/unreachable" in {taint["key"] for taint in lost["spec"]["taints"]}


@pytest.mark.parametrize("way", ["lose", "drain"])
def test_a_clusters_replicas_fail_over_once_their_toleration_ends(way):
    patient = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}]
    objects = (
        member("x", 4),
        member("y", 4),
        policy(clusterTolerations=patient),
        deployment("web", 4, cpu=1),
    )

    found = summary(*objects, **{way: ["Cluster/x"]})

    assert (impacts(found), found.fits) == ({"web": (2, 0, 0, 0)}, True)
    assert found.fleet.workloads[0].clusters == {"y": 4}


def test_a_lost_members_own_work_waits_while_propagated_work_moves():
    members = *inside("x", A, deployment("local", 1)), *inside("y", B, *on_sale(2))
    objects = member("x"), member("y"), *members, policy(), deployment("web", 6, cpu=1)

    found = impacts(summary(*objects, lose=["Cluster/x"]))

    assert found["local"] == (0, 0, 1, 0)
    assert found["web"][1:] == (2, 0, 0)


def test_a_duplicated_workload_survives_while_it_has_another_cluster():
    objects = member("x", 4), member("y", 4), policy(scheduling=DUPLICATED), deployment("web", 2)

    assert summary(*objects, lose=["Cluster/x"]).fits
    assert not summary(*objects, lose=["Cluster/x", "Cluster/y"]).fits


def test_a_node_of_a_member_is_named_with_it_where_names_repeat():
    objects = member("x"), member("y"), *inside("x", A, pod("bare", on="a1")), *inside("y", A)

    with pytest.raises(InputError, match="name one of x:Node/a1 and y:Node/a1"):
        summary(*objects, lose=["Node/a1"])
    assert impacts(summary(*objects, lose=["x:Node/a1"])) == {"bare": (0, 0, 0, 1)}


@pytest.mark.parametrize(
    ("place", "problem"),
    [
        ("Node/a2", "matches nothing"),
        ("NodePool/main", "matches nothing"),
        ("Cluster/x", "matches nothing"),
        ("x:Node/a1", "matches nothing"),
        (f"{ZONE}=c", "the nodes have a and b"),
        ("zone=a", "no node has the label zone"),
        ("Pod/web", "is not a place"),
        ("a1", "is not a place"),
        ("=a", "is not a place"),
    ],
)
def test_a_place_that_matches_nothing_is_bad_input(place, problem):
    with pytest.raises(InputError, match=problem):
        summary(A, B, lose=[place])
