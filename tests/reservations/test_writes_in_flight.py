import pytest

from moorage.api.actions import Bind, Preempt, Result
from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from tests.support.builders import node, pod, reservation
from tests.support.slow_motion import SlowMotion

WEB = {"app": "web"}
EDITED = {"annotations": {"edited": "yes"}}


@pytest.fixture
def cluster():
    return SlowMotion()


def status(cluster, name="r"):
    return cluster.get(f"Reservation/{name}")["status"]


def owners(cluster, name="r"):
    return sorted(owner["name"] for owner in status(cluster, name).get("currentOwners", ()))


def bindings(actions):
    return [action for action in actions if isinstance(action, Bind)]


def offer_single_use(cluster):
    """Return the binding of `first` into a single-use reservation, decided but not yet sent."""
    cluster.add(node("n1", cpu=2), reservation("r", cpu=2, owners=WEB, once=True))
    cluster.settle()
    cluster.add(pod("first", cpu=2, **WEB))
    cluster.watch()
    (binding,) = cluster.decide()
    return binding


def prepare_a_move(cluster, **options):
    """Leave `r` empty on n1, and let two of its owners turn up on n2."""
    cluster.add(node("n1", cpu=2), reservation("r", cpu=2, owners=WEB, adopts=True, **options))
    cluster.settle()
    cluster.add(node("n2", cpu=2), pod("a", cpu=1, on="n2", **WEB), pod("b", cpu=1, on="n2", **WEB))
    cluster.watch()


def test_a_refused_binding_gives_the_reservation_to_the_next_owner(cluster):
    cluster.reply(offer_single_use(cluster), Result.REJECTED)
    cluster.add(pod("second", cpu=2, **WEB))
    cluster.settle()

    assert owners(cluster) == ["second"]


def test_a_binding_whose_fate_is_unknown_keeps_the_reservation(cluster):
    binding = offer_single_use(cluster)
    cluster.reply(binding, Result.UNKNOWN)
    cluster.add(pod("second", cpu=2, **WEB))
    cluster.wait("1m")
    cluster.watch()

    assert bindings(cluster.decide()) == [binding]


def test_an_owner_deleted_before_its_binding_lands_uses_nothing_up(cluster):
    binding = offer_single_use(cluster)
    cluster.delete("first")
    cluster.watch()
    cluster.land(binding)
    cluster.settle()

    assert status(cluster)["phase"] == "Available"


def test_an_owner_that_came_and_went_behind_a_dropped_watch_has_used_it_up(cluster):
    binding = offer_single_use(cluster)
    cluster.state.apply([binding])
    cluster.delete("first")
    cluster.add(pod("second", cpu=2, **WEB))
    cluster.relist(Pod)
    assert not bindings(cluster.decide())

    cluster.reply(binding, Result.DONE)
    cluster.settle()

    assert (status(cluster)["phase"], owners(cluster)) == ("Succeeded", ["first"])
    assert (cluster.node_of("second"), cluster.reservation_of("second")) == ("n1", None)


@pytest.mark.parametrize("writes", range(4))
def test_a_crash_between_any_two_writes_of_a_move_heals(cluster, writes):
    prepare_a_move(cluster)
    cluster.add(pod("outsider", cpu=2))
    landed = 0
    while landed < writes:
        cluster.watch()
        for action in cluster.decide()[: writes - landed]:
            cluster.land(action)
            landed += 1
            assert (status(cluster)["phase"], status(cluster)["allocatable"]) == (
                "Available",
                {"cpu": "2"},
            )
            assert cluster.node_of("outsider") is None

    cluster.restart()
    cluster.settle()

    assert (cluster.node_of("Reservation/r"), owners(cluster)) == ("n2", ["a", "b"])
    assert cluster.node_of("outsider") == "n1"


def test_the_old_node_is_not_given_away_until_the_move_is_seen(cluster):
    prepare_a_move(cluster)
    cluster.land(*cluster.decide())
    cluster.add(pod("outsider", cpu=2))
    cluster.watch()
    cluster.land(*cluster.decide())
    assert cluster.node_of("Reservation/r") == "n2"

    cluster.wait(5)
    assert not bindings(cluster.decide())
    cluster.watch(Reservation)
    assert [binding.node for binding in bindings(cluster.decide())] == ["n1"]


def test_a_reservation_does_not_move_to_a_node_that_has_gone(cluster):
    prepare_a_move(cluster)
    cluster.land(*cluster.decide())
    cluster.delete("Node/n2")
    cluster.settle()

    assert cluster.node_of("Reservation/r") == "n1"


@pytest.mark.parametrize("edit", [EDITED, {"labels": {"edited": "yes"}}])
def test_an_edit_in_mid_pre_allocation_does_not_send_it_elsewhere(cluster, edit):
    cluster.add(node("n1", cpu=2), node("n2", cpu=8), pod("a", cpu=2, on="n1", **WEB))
    cluster.add(reservation("r", cpu=2, owners=WEB, spec={"preAllocation": True}))
    cluster.watch()
    marks = cluster.decide()
    cluster.patch("Reservation/r", metadata=edit)
    cluster.watch()
    cluster.land(*cluster.decide(), *marks)
    cluster.settle()

    assert (cluster.node_of("Reservation/r"), owners(cluster)) == ("n1", ["a"])


def test_a_mark_left_on_a_terminating_pod_counts_when_the_move_is_taken_up_again(cluster):
    prepare_a_move(cluster, policy="Restricted")
    cluster.land(*cluster.decide())
    cluster.patch("a", metadata={"deletionTimestamp": "2026-01-01T00:00:30Z"})
    cluster.add(node("n2", cpu=4), pod("c", cpu=1, on="n2", **WEB))
    cluster.restart()
    cluster.settle()

    assert (owners(cluster), status(cluster)["allocated"]) == (["a", "b"], {"cpu": "2"})


def test_room_promised_to_a_running_owner_is_not_also_given_to_a_pending_one(cluster):
    cluster.add(node("n1"), reservation("r", cpu=2, owners=WEB, adopts=True, policy="Restricted"))
    cluster.settle()
    cluster.add(pod("running", cpu=2, on="n1", **WEB))
    cluster.watch()
    marks = cluster.decide()
    cluster.add(pod("pending", cpu=2, **WEB))
    cluster.watch()
    cluster.land(*cluster.decide(), *marks)
    cluster.settle()

    assert owners(cluster) == ["running"]
    assert cluster.node_of("pending") == "n1"


def test_a_pod_that_one_reservation_gave_up_on_goes_to_another(cluster):
    cluster.add(node("n1", cpu=4), reservation("home", cpu=2, owners=WEB, adopts=True, on="n1"))
    cluster.settle()
    cluster.add(pod("a", cpu=2, on="n1", **WEB), reservation("r", cpu=2, owners=WEB, adopts=True))
    cluster.watch()
    cluster.land(*cluster.decide())
    cluster.watch()
    cluster.decide()
    cluster.delete("Reservation/r")
    cluster.settle()

    assert owners(cluster, "home") == ["a"]


@pytest.mark.parametrize(("result", "holder"), [(Result.DONE, "home"), (Result.REJECTED, "r")])
def test_a_reservation_waits_while_a_pod_that_names_it_is_adopted_by_another(
    cluster, result, holder
):
    cluster.add(node("n1", cpu=6), reservation("home", cpu=2, owners=WEB, adopts=True))
    cluster.settle()
    cluster.add(pod("a", cpu=2, on="n1", **WEB), reservation("r", cpu=2, owners=WEB, adopts=True))
    cluster.watch()
    cluster.land(*cluster.decide())
    cluster.watch()
    cluster.reply(*cluster.decide(), Result.REJECTED)
    (adoption,) = cluster.decide()
    cluster.wait("1s")
    cluster.settle()
    assert cluster.node_of("Reservation/r") is None

    if result is Result.DONE:
        cluster.land(adoption)
    else:
        cluster.reply(adoption, result)
    cluster.settle()
    assert (cluster.node_of("Reservation/r"), owners(cluster, holder)) == ("n1", ["a"])


def test_an_engine_that_waits_for_room_to_come_free_does_not_spin():
    cluster = SlowMotion(reason_refresh_seconds=1)
    cluster.add(node("n1", cpu=2), reservation("r", cpu=2, owners=WEB, once=True))
    cluster.add(pod("huge", cpu=9))
    cluster.settle()
    cluster.add(pod("bystander", on="n1"))
    cluster.settle()
    cluster.add(pod("first", cpu=1, **WEB), pod("outsider", cpu=1))
    cluster.watch()
    cluster.wait(1)
    cluster.decide()

    assert cluster.engine.next_wake > cluster.state.now


def test_a_pending_reservations_reason_catches_up_after_the_refresh_interval():
    cluster = SlowMotion(reason_refresh_seconds=60)
    cluster.add(node("n1", cpu=1), reservation("r", cpu=2, owners=WEB))
    cluster.settle()
    cluster.add(node("n2", cpu=1))
    cluster.settle()
    assert status(cluster)["conditions"][0]["message"].startswith("0/1 nodes")

    assert cluster.engine.next_wake == cluster.state.now + 60
    cluster.wait(60)
    cluster.settle()
    assert status(cluster)["conditions"][0]["message"].startswith("0/2 nodes")


def test_room_that_a_preemptor_frees_in_a_reservation_is_kept_for_it(cluster):
    insists = {"annotations": {"scheduling.koordinator.sh/reservation-affinity": "{}"}}
    cluster.add(node("n1", cpu=8), reservation("r", cpu=4, owners=WEB, policy="Restricted"))
    cluster.add(*(pod(name, cpu=2, priority=0, **insists, **WEB) for name in ("quick", "slow")))
    cluster.settle()
    cluster.add(pod("urgent", cpu=4, priority=9, **insists, **WEB))
    cluster.watch()
    cluster.land(*(action for action in cluster.decide() if not isinstance(action, Preempt)))
    cluster.patch("slow", metadata={"deletionTimestamp": "2026-01-01T00:00:30Z"})
    cluster.delete("quick")
    cluster.add(pod("replacement", cpu=2, priority=0, **insists, **WEB))
    cluster.settle()
    assert cluster.pending() == ["urgent", "replacement"]

    cluster.delete("slow")
    cluster.settle()
    assert (owners(cluster), cluster.removed("preempted")) == (["urgent"], [])


def test_a_resync_at_rest_looks_again_and_writes_nothing(cluster):
    cluster.add(
        node("n1", cpu=4),
        reservation("adopting", cpu=2, owners=WEB, adopts=True),
        reservation("used-up", cpu=1, owners={"app": "job"}, once=True),
        reservation("too-big", cpu=8, owners=WEB),
        pod("a", cpu=1, on="n1", **WEB),
        pod("job", cpu=1, app="job"),
    )
    cluster.settle()
    phases = [status(cluster, name)["phase"] for name in ("adopting", "used-up", "too-big")]
    assert phases == ["Available", "Succeeded", "Pending"]

    controller = cluster.engine._reservations
    cluster.state.now += 60
    controller.resync()
    assert controller.has_work
    assert cluster.decide() == []


def test_a_move_is_given_up_if_another_scheduler_fills_the_node_before_it_is_written(cluster):
    cluster.add(node("n1", cpu=2), reservation("r", cpu=2, owners=WEB, adopts=True))
    cluster.settle()
    cluster.add(node("n2", cpu=2), pod("a", cpu=1, on="n2", **WEB))
    cluster.watch()
    annotation = cluster.decide()
    cluster.add(pod("theirs", cpu=1, on="n2"))
    cluster.land(*annotation)
    cluster.settle()

    assert cluster.node_of("Reservation/r") == "n1"


def test_an_owner_is_not_bound_to_a_node_that_was_cordoned_while_its_binding_waited(cluster):
    cluster.add(node("n1", cpu=4), reservation("r", cpu=4, owners=WEB), pod("web", cpu=4, **WEB))
    cluster.watch()
    (arrival,) = cluster.decide()
    cluster.patch("Node/n1", spec={"unschedulable": True})
    cluster.land(arrival)
    cluster.settle()

    assert (cluster.node_of("Reservation/r"), cluster.node_of("web")) == ("n1", None)
