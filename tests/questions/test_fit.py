import pytest

from moorage import InputError
from tests.support.asking import fit, on_sale
from tests.support.builders import (
    HOSTNAME,
    ZONE,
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
    volume,
)
from tests.support.clouds import neighbours, spread
from tests.support.fleets import DUPLICATED, inside, member, policy, static

A, B = node("a1", zone="a"), node("b1", zone="b")
WEB = deployment("web", 1, cpu=1)


def split(room):
    return {
        each["cluster"]: (each["onPresentNodes"], each["inReservations"], each["onNewNodes"])
        for each in room["shares"]
    }


def reasons(room):
    return [rule["reason"] for each in room["stop"]["refusals"] for rule in each["rules"]]


def test_room_is_split_into_nodes_reservations_and_what_is_still_to_buy():
    mine = reservation("mine", cpu=3, owners={"app": "web"}, on="a1")
    theirs = reservation("theirs", cpu=2, owners={"app": "db"}, on="b1")

    room = fit("Deployment/web", A, B, mine, theirs, *on_sale(2, limits={"cpu": "5"}), WEB)

    assert room["replicas"] == 9
    assert split(room) == {"": (2, 3, 4)}
    assert room["shares"][0]["price"] == {"nodes": 2, "hourly": 0.4, "unpriced": 0}
    assert "at its cpu limit (4 of 5 in use" in room["stop"]["refusals"][0]["pools"][0]


def test_a_pool_with_no_limit_makes_the_answer_unlimited():
    room = fit("Deployment/web", A, *on_sale(2), WEB)

    assert (room["replicas"], room["unlimited"], room["stop"]) == (None, True, None)
    assert split(room)[""][0] == 3


def test_a_pool_with_no_limit_does_not_help_pods_that_need_a_zone_each():
    web = deployment("web", 1, cpu=1, spec=neighbours("web", ZONE, kind="podAntiAffinity"))

    assert fit("Deployment/web", *on_sale(2, zones="abc"), web)["replicas"] == 2


def test_a_spread_ends_with_its_smallest_zone():
    web = deployment("web", 0, cpu=1, spec=spread("web", ZONE))

    room = fit("Deployment/web", node("big", cpu=50, zone="a"), B, web)

    assert room["replicas"] == 9
    assert "node(s) didn't match pod topology spread constraints" in reasons(room)


def test_new_nodes_run_their_daemons_too():
    room = fit("Deployment/web", *on_sale(4, limits={"cpu": "8"}), daemon_set("logs", cpu=1), WEB)

    assert room["replicas"] == 5


def test_a_stateful_set_ends_with_its_volumes():
    disks = [volume(f"disk-{n}", of_class="local", on="a1") for n in range(3)]
    local = storage_class("local", provisioner="kubernetes.io/no-provisioner")
    db = stateful_set("db", 1, claim_templates=[claim("data", of_class="local")])

    assert fit("sts/db", A, B, local, *disks, db)["replicas"] == 2


def test_room_that_only_preemption_gives_is_not_counted():
    web = deployment("web", 1, cpu=1, priority_class="high")

    room = fit("Deployment/web", A, priority_class("high", 9), pod("batch", cpu=2, on="a1"), web)

    assert room["replicas"] == 1
    assert room["stop"]["message"] == "It would have to push out pods of Pod/default/batch."


def test_none_fit_while_some_already_wait():
    room = fit("Deployment/web", A, deployment("web", 5, cpu=1))

    assert (room["replicas"], reasons(room)) == (0, ["Insufficient cpu"])


@pytest.mark.parametrize(
    ("subject", "made"),
    [
        ("Job/web", job("web", completions=1, cpu=1)),
        ("Pod/web", pod("web", cpu=1)),
        ("Pod/web-0", stateful_set("web", cpu=1)),
        ("ReplicaSet/web", pod("web-x", cpu=1, on="a1", owner="ReplicaSet/web")),
        ("Reservation/web", reservation("web", cpu=1, owners={"app": "web"})),
    ],
)
def test_whatever_can_be_had_more_of_is_counted(subject, made):
    assert fit(subject, A, made)["replicas"] == 3


def test_plain_room_is_counted_however_large_it_is():
    nodes = [node(f"n{n}", cpu=1000, pods=100_000) for n in range(3)]

    assert fit("Deployment/web", *nodes, deployment("web", 0, cpu="10m"))["replicas"] == 300_000


def test_counting_that_stops_early_says_so(monkeypatch):
    monkeypatch.setattr("moorage.questions.fit.MOST_PLANNED", 10)

    room = fit("Deployment/web", *on_sale(2, limits={"cpu": "100"}), deployment("web", 0, cpu=1))

    assert (room["replicas"], room["atLeast"]) == (10, True)


def test_a_fleet_is_counted_by_cluster():
    east = inside("east", A, *on_sale(2, limits={"cpu": "2"}))

    room = fit("Deployment/web", member("east"), member("west", 10), *east, policy(), WEB)

    assert room["replicas"] == 15
    assert split(room) == {"east": (4, 0, 2), "west": (9, 0, 0)}
    assert [each["cluster"] for each in room["stop"]["refusals"]] == ["east"]


def test_one_unlimited_member_is_enough_only_for_a_policy_that_checks_room():
    objects = member("east"), member("west", 10), *inside("east", *on_sale(8)), WEB

    assert fit("Deployment/web", *objects, policy())["unlimited"]
    room = fit("ResourceBinding/web-deployment", *objects, policy(scheduling=DUPLICATED))
    assert room["replicas"] == 9
    assert "would give Cluster/west more than its room" in room["stop"]["message"]


def test_fixed_weights_end_with_the_first_member_that_is_full():
    members = member("x"), member("y"), *inside("x", A), *inside("y", node("big", cpu=50))
    web = deployment("web", 2, cpu=1)

    assert fit("Deployment/web", *members, policy(scheduling=static(x=1, y=1)), web)[
        "replicas"
    ] in (6, 7)


def test_a_members_own_workload_is_found_there():
    web = deployment("web", 1, spec=neighbours("web", HOSTNAME, kind="podAntiAffinity"))

    room = fit("Deployment/web", member("x"), *inside("x", A, B, web))

    assert (room["subject"], room["replicas"]) == ("x:Deployment/default/web", 1)


@pytest.mark.parametrize(
    ("subject", "problem"),
    [
        ("Deployment/wep", "did you mean Deployment/default/web"),
        ("DaemonSet/logs", "one pod for each node"),
        ("Node/a1", "has no pods"),
        ("web", "is not a subject"),
    ],
)
def test_what_has_no_replicas_is_bad_input(subject, problem):
    with pytest.raises(InputError, match=problem):
        fit(subject, A, WEB, daemon_set("logs"))
