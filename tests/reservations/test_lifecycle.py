import pytest

from moorage.api.errors import InputError
from tests.support.builders import HOSTNAME, deployment, node, patched, pod, reservation
from tests.support.stories import Story

WEB = {"app": "web"}
IN_AN_HOUR = {"expires": "2026-01-01T01:00:00Z"}


def phase(cluster, name="r"):
    return cluster.get(f"Reservation/{name}").get("status", {}).get("phase")


def with_template(built, **template):
    return patched(built, spec={"template": template})


@pytest.mark.parametrize(
    ("ttl", "lasts"), [("24h", "1h"), ("30m", "30m")], ids=["expires first", "ttl first"]
)
def test_it_expires_just_after_the_earlier_of_expires_and_ttl(cluster, ttl, lasts):
    cluster.add(node("n1"), reservation("r", cpu=1, owners=WEB, ttl=ttl, spec=IN_AN_HOUR))
    cluster.settle()
    cluster.wait(lasts)
    cluster.settle()
    assert phase(cluster) == "Available"

    cluster.wait(1)
    cluster.settle()
    assert phase(cluster) == "Failed"


def test_a_ttl_of_zero_turns_expires_off_too(cluster):
    cluster.add(node("n1"), reservation("r", cpu=1, owners=WEB, ttl="0s", spec=IN_AN_HOUR))
    cluster.wait("2h")
    cluster.settle()

    assert phase(cluster) == "Available"


def test_a_pending_one_expires_and_is_not_placed_afterwards(cluster):
    cluster.add(reservation("r", cpu=1, owners=WEB, ttl="1h"))
    cluster.settle()
    cluster.wait("2h")
    cluster.add(node("n1"))
    cluster.settle()

    assert phase(cluster) == "Failed"
    assert "nodeName" not in cluster.get("Reservation/r")["status"]


def test_a_longer_ttl_set_in_time_keeps_it_alive(cluster):
    cluster.add(node("n1"), reservation("r", cpu=1, owners=WEB, ttl="1h"))
    cluster.settle()
    cluster.patch("Reservation/r", spec={"ttl": "3h"})
    cluster.wait("2h")
    cluster.settle()

    assert phase(cluster) == "Available"


def test_editing_the_template_does_not_resize_it_even_when_it_moves(cluster):
    cluster.add(node("n1"), reservation("r", cpu=2, owners=WEB, adopts=True))
    cluster.settle()
    cluster.add(reservation("r", cpu=4, owners=WEB, adopts=True))
    cluster.add(node("n2", cpu=2), pod("web", cpu=2, on="n2", **WEB))
    cluster.settle()

    status = cluster.get("Reservation/r")["status"]
    assert (status["nodeName"], status["allocatable"]) == ("n2", {"cpu": "2"})


def test_a_templates_limits_fill_its_missing_requests(cluster):
    containers = [{"resources": {"limits": {"cpu": "2"}}}]
    cluster.add(with_template(reservation("r", owners=WEB), spec={"containers": containers}))
    cluster.add(node("n1"))
    cluster.settle()

    assert cluster.get("Reservation/r")["status"]["allocatable"] == {"cpu": "2"}


def test_the_reservation_of_higher_priority_gets_the_last_room(cluster):
    cluster.add(node("n1", cpu=2), reservation("low", cpu=2, owners=WEB, priority=1))
    cluster.add(reservation("high", cpu=2, owners=WEB, labels={"koordinator.sh/priority": "5"}))
    cluster.settle()

    assert (phase(cluster, "low"), phase(cluster, "high")) == ("Pending", "Available")


def test_a_pending_one_says_why_in_koordinators_words(cluster):
    cluster.add(node("n1"), node("n2"), reservation("first", cpu=1, owners=WEB, on="n1"))
    cluster.add(reservation("r", cpu=1, owners=WEB, on="n1", policy="Aligned"))
    cluster.settle()

    assert cluster.get("Reservation/r")["status"]["conditions"][0]["message"] == (
        "0/2 nodes are available: 1 node(s) didn't match the nodeName specified by reservation, "
        "1 node(s) reservation allocate policy conflict."
    )


def test_a_new_reservation_of_the_same_name_does_not_inherit_owners(cluster):
    cluster.add(node("n1"), reservation("r", cpu=2, owners=WEB), pod("web", cpu=2, **WEB))
    cluster.settle()
    cluster.delete("Reservation/r")
    cluster.add(reservation("r", cpu=2, owners=WEB), pod("outsider", cpu=1))
    cluster.settle()

    assert "currentOwners" not in cluster.get("Reservation/r")["status"]
    assert cluster.pending() == ["outsider"]


def test_reservations_spread_out_as_their_template_asks(cluster):
    rule = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule"}
    spec = {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": WEB}}]}
    cluster.add(node("big", cpu=64), node("small", cpu=2))
    for name in "ab":
        built = reservation(name, cpu=1, owners=WEB)
        cluster.add(with_template(built, metadata={"labels": WEB}, spec=spec))
    cluster.add(deployment("web", 2, cpu=1, spec=spec))
    cluster.settle()

    assert {cluster.node_of(f"Reservation/{name}") for name in "ab"} == {"big", "small"}
    assert {owner.allocation.name for owner in cluster.pods()} == {"a", "b"}


def test_another_schedulers_reservation_is_respected_but_never_written_to_or_given_out():
    cluster = Story(scheduler_names=frozenset({"default-scheduler"}))
    theirs = {"schedulerName": "koord-scheduler"}
    placed = {"phase": "Available", "nodeName": "n1", "allocatable": {"cpu": "3"}}
    held = reservation("held", cpu=3, owners=WEB, ttl="1s", adopts=True, status=placed)
    cluster.add(node("n1"), with_template(held, spec=theirs))
    cluster.add(with_template(reservation("waiting", cpu=1, owners=WEB), spec=theirs))
    cluster.add(pod("small", cpu=1, **WEB), pod("large", cpu=2, **WEB))
    cluster.wait("1h")
    cluster.settle()

    assert cluster.get("Reservation/held")["status"] == placed
    assert phase(cluster, "waiting") is None
    assert (cluster.pending(), cluster.reservation_of("small")) == (["large"], None)


def test_with_an_invalid_selector_it_holds_its_room_for_nobody_and_says_why(cluster):
    invalid = {"labelSelector": {"matchExpressions": [{"key": "app", "operator": "In"}]}}
    owners = [{"labelSelector": {"matchLabels": WEB}}, invalid]
    cluster.add(node("n1", cpu=2), reservation("r", cpu=2, owners=owners), pod("web", cpu=1, **WEB))
    cluster.settle()

    ready = cluster.get("Reservation/r")["status"]["conditions"][-1]
    assert "spec.owners[1].labelSelector.matchExpressions[0].values" in ready["message"]
    assert cluster.pending() == ["web"]


def test_a_stored_size_past_the_limit_is_bad_input(cluster):
    status = {"phase": "Available", "nodeName": "n1", "allocatable": {"cpu": "1e40"}}

    with pytest.raises(InputError, match=r"status\.allocatable: holds more cpu"):
        cluster.add(node("n1"), reservation("r", cpu=1, owners={"app": "web"}, status=status))
