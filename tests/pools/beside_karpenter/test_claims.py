"""Which claims Moorage makes beside Karpenter, and how it looks after them."""

import pytest

from moorage.api.actions import Result
from tests.support.beside_karpenter import (
    BORROWED_FROM,
    DO_NOT_DISRUPT,
    GUARDED,
    UNSCHEDULABLE,
    our_pod,
    our_reservation,
    two_teams,
)
from tests.support.builders import patched, priority_class
from tests.support.cohorts import cohort_of, team_pool

GUARD = {DO_NOT_DISRUPT: "true", GUARDED: "true"}


@pytest.fixture
def teams():
    return two_teams()


def guard_on(story, subject):
    return {key: value for key, value in story.annotations(subject).items() if key in GUARD}


def test_a_pod_within_nominal_quota_is_marked_and_left_to_karpenter(teams):
    teams.add(our_pod("web", "general"))
    teams.run()

    assert teams.is_marked("web")
    assert "launch: left to Karpenter" in teams.why_pending("web")

    teams.run(600)
    assert teams.steps() == []

    node = teams.bring_up(teams.karpenter_claims("general"))
    teams.run()
    assert teams.steps() == ["bind web"]
    assert teams.node_of("web") == node
    assert guard_on(teams, f"Node/{node}") == {}


def test_quota_that_karpenter_is_about_to_need_is_not_lent(teams):
    teams.fill("general", "own")
    teams.fill("committed", "first")
    teams.add(our_pod("borrower", "general"), our_pod("second", "committed"))
    teams.run(300)

    assert teams.steps() == []
    assert "left to Karpenter" in teams.why_pending("second")

    teams.delete("second")
    teams.run()
    assert teams.steps() == ["limit committed to 4", "claim in general"]


def test_what_karpenter_will_not_need_is_lent_meanwhile(teams):
    teams.fill("general", "own")
    teams.add(our_pod("borrower", "general"), our_pod("first", "committed"))
    teams.run()

    assert teams.steps() == ["limit committed to 4", "claim in general"]


def test_empty_nodes_and_a_pools_status_are_left_to_karpenter(teams):
    teams.patch("NodePool/general", spec={"disruption": {"consolidateAfter": "0s"}})
    teams.bring_up(teams.karpenter_claims("general"))
    teams.run(3600)

    assert teams.steps() == []
    assert "status" not in teams.get("NodePool/general")


def test_a_claim_of_karpenters_that_never_launches_is_not_moorages_to_delete(teams):
    teams.karpenter_claims("general")
    teams.run(3600)

    assert teams.steps() == []


def test_a_pending_reservation_gets_a_claim_within_nominal_quota(teams):
    teams.add(our_reservation("db", "committed"))
    teams.run_with_cloud(15)

    assert teams.steps() == ["claim in committed"]
    assert [teams.node_of("Reservation/db")] == teams.our_claims()


def test_a_pending_reservation_borrows_like_a_pod(teams):
    teams.fill("general", "own")
    teams.add(our_reservation("db", "general"))
    teams.run_with_cloud(15)

    assert teams.steps() == ["limit committed to 4", "claim in general", "limit general to 8"]
    assert [teams.node_of("Reservation/db")] == teams.our_claims()


def test_a_pod_kept_out_only_by_reserved_room_gets_a_claim(teams):
    reserved = teams.bring_up(teams.karpenter_claims("committed"))
    teams.add(our_reservation("db", "committed"))
    teams.run()
    assert teams.node_of("Reservation/db") == reserved

    teams.add(our_pod("outsider", "committed"))
    teams.run_with_cloud(15)

    assert teams.steps() == ["claim in committed", "bind outsider"]
    assert teams.node_of("outsider") != reserved


def test_prepaid_first_buys_on_prepaid_quota_before_karpenter_hears_of_the_pod():
    teams = two_teams(order="PrepaidFirst")
    teams.add(our_pod("web", "general"))

    for _ in range(3):
        assert not teams.is_marked("web")
        teams.run_with_cloud(5)

    assert teams.steps() == [
        "limit committed to 4",
        "claim in general",
        "limit general to 8",
        "bind web",
    ]
    node = teams.node_of("web")
    assert teams.type_of(node) == "m4"  # A c4 lists for less, but only m is prepaid.
    assert teams.annotations(f"Node/{node}")[BORROWED_FROM] == "committed"
    assert teams.annotations(f"Node/{node}")["moorage.dev/price"] == "0"


def test_prepaid_first_leaves_a_pod_to_karpenter_once_prepaid_quota_is_spent():
    teams = two_teams(order="PrepaidFirst")
    teams.fill("committed", "first")
    teams.fill("committed", "second")
    teams.add(our_pod("web", "general"))
    teams.run()

    assert teams.steps() == []
    assert "left to Karpenter" in teams.why_pending("web")


def test_prepaid_first_does_not_race_karpenter_for_another_schedulers_pod():
    teams = two_teams(order="PrepaidFirst")
    teams.add(our_pod("theirs", "general", scheduler="other", status=UNSCHEDULABLE))
    teams.run(60)

    assert teams.steps() == []


def test_another_schedulers_pod_borrows_once_it_is_marked_and_is_never_bound(teams):
    teams.fill("general", "own")
    teams.add(our_pod("theirs", "general", scheduler="other"))
    teams.run(60)
    assert teams.steps() == []

    teams.patch("theirs", status=UNSCHEDULABLE)
    teams.run_with_cloud(120)

    assert teams.steps() == ["limit committed to 4", "claim in general", "limit general to 8"]
    assert [write for write in teams.sent if write.target.name == "theirs"] == []


def taints_on(story, subject):
    return story.get(subject)["spec"].get("taints") or []


def test_a_node_for_an_unmarked_pod_shows_karpenter_no_room_until_the_pod_is_bound(teams):
    """If Moorage stopped, Karpenter would move a running pod there and delete that pod's node."""
    awaiting = [{"key": "moorage.dev/awaiting-pods", "effect": "PreferNoSchedule"}]
    teams.fill("general", "own")
    teams.add(our_pod("web", "general"))
    teams.run()
    (claim,) = teams.our_claims()
    assert taints_on(teams, f"NodeClaim/{claim}") == awaiting

    teams.bring_up(claim)
    teams.restart()
    binding = teams.run(until="bind web")
    teams.run()
    assert taints_on(teams, f"Node/{claim}") == awaiting

    teams.serve(binding)
    teams.run()
    assert taints_on(teams, f"Node/{claim}") == []


def test_a_node_for_a_marked_pod_has_no_taint_so_that_karpenter_counts_the_pod_there(teams):
    teams.fill("general", "own")
    teams.add(our_pod("web", "general", scheduler="other", status=UNSCHEDULABLE))
    teams.run()

    (claim,) = teams.our_claims()
    assert taints_on(teams, f"NodeClaim/{claim}") == []


def test_a_claim_and_its_node_are_guarded_until_their_pod_is_bound(teams):
    teams.fill("general", "own")
    teams.add(our_pod("web", "general"))
    teams.run()
    (claim,) = teams.our_claims()
    assert guard_on(teams, f"NodeClaim/{claim}") == GUARD

    teams.bring_up(claim)
    binding = teams.run(until="bind web")
    teams.run()
    assert guard_on(teams, f"NodeClaim/{claim}") == guard_on(teams, f"Node/{claim}") == GUARD

    teams.serve(binding)
    teams.run()
    assert guard_on(teams, f"NodeClaim/{claim}") == guard_on(teams, f"Node/{claim}") == {}


def test_the_guard_is_lifted_from_a_node_whose_pod_has_gone(teams):
    teams.fill("general", "own")
    teams.add(our_pod("web", "general"))
    teams.run()
    teams.delete("web")
    teams.run_with_cloud(15)

    (claim,) = teams.our_claims()
    assert guard_on(teams, f"NodeClaim/{claim}") == guard_on(teams, f"Node/{claim}") == {}


def test_any_node_is_guarded_while_it_holds_a_reservation(teams):
    node = teams.bring_up(teams.karpenter_claims("committed"))
    teams.add(our_reservation("db", "committed"))
    teams.run()
    assert guard_on(teams, f"Node/{node}") == GUARD

    teams.restart()
    teams.run()
    assert guard_on(teams, f"Node/{node}") == GUARD

    teams.delete("Reservation/db")
    teams.run()
    assert guard_on(teams, f"Node/{node}") == {}


def test_a_do_not_disrupt_that_was_there_first_is_left_alone(teams):
    node = teams.bring_up(teams.karpenter_claims("committed"))
    teams.patch(f"Node/{node}", metadata={"annotations": {DO_NOT_DISRUPT: "true"}})
    teams.add(our_reservation("db", "committed"))
    teams.run()
    assert teams.node_of("Reservation/db") == node

    teams.delete("Reservation/db")
    teams.run()
    assert guard_on(teams, f"Node/{node}") == {DO_NOT_DISRUPT: "true"}


def test_a_do_not_disrupt_from_the_pools_template_is_left_alone(teams):
    template = {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}}
    teams.patch("NodePool/general", spec={"template": template})
    teams.fill("general", "own")
    node = teams.borrow("web")

    assert guard_on(teams, f"Node/{node}") == {DO_NOT_DISRUPT: "true"}
    assert guard_on(teams, f"NodeClaim/{node}") == {DO_NOT_DISRUPT: "true"}


def test_deleting_the_guarded_annotation_keeps_a_node_for_good(teams):
    node = teams.bring_up(teams.karpenter_claims("committed"))
    teams.add(our_reservation("db", "committed"))
    teams.run()

    teams.patch(f"Node/{node}", metadata={"annotations": {GUARDED: None}})
    teams.run()
    teams.delete("Reservation/db")
    teams.run()

    assert guard_on(teams, f"Node/{node}") == {DO_NOT_DISRUPT: "true"}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_claim_that_is_not_launched_in_a_minute_is_deleted(teams, restarts):
    teams.fill("general", "own")
    teams.add(our_pod("web", "general"))
    teams.serve(teams.run(until="claim in general"))
    teams.steps()

    teams.run(30)
    if restarts:
        teams.restart()
    teams.run(29)
    assert teams.steps() == []

    teams.run(2)
    assert teams.steps()[0] == "delete NodeClaim"


def test_a_claim_that_has_launched_may_take_longer_to_get_its_node(teams):
    teams.fill("general", "own")
    teams.add(our_pod("web", "general"))
    teams.run()
    (claim,) = teams.our_claims()
    teams.launch(claim)
    teams.run(600)
    teams.register(claim)
    teams.run()

    assert teams.our_claims() == [claim]
    assert teams.node_of("web") == claim


def fail_the_only_offering(teams):
    """Only an m4 is both large enough and prepaid, and its launch fails."""
    teams.fill("general", "own")
    teams.add(our_pod("web", "general"))
    teams.run()
    teams.terminate(*teams.our_claims())
    teams.steps()


def test_an_offering_that_failed_is_avoided_for_three_minutes(teams):
    fail_the_only_offering(teams)

    teams.run(179)
    assert teams.steps() == ["limit committed to 8"]
    assert teams.is_marked("web")

    teams.run(5)
    assert teams.steps() == ["limit committed to 4", "claim in general"]


def test_an_offering_whose_claim_stalled_is_avoided_too(teams):
    teams.fill("general", "own")
    teams.add(our_pod("web", "general"))
    teams.serve(teams.run(70, until="delete NodeClaim"))
    teams.run()
    teams.terminate(*teams.our_claims())
    teams.run(170)

    assert teams.our_claims() == []
    assert teams.limits() == {"committed": 8, "general": 4}


def test_a_restart_forgets_which_offerings_failed(teams):
    fail_the_only_offering(teams)
    teams.run()

    teams.restart()
    teams.run()

    assert [teams.type_of(claim) for claim in teams.our_claims()] == ["m4"]


def test_the_next_cheapest_offering_replaces_one_that_failed(teams):
    teams.add(our_reservation("db", "general"))
    teams.run()
    (first,) = teams.our_claims()
    assert teams.type_of(first) == "c4"

    teams.terminate(first)
    teams.run()

    assert [teams.type_of(claim) for claim in teams.our_claims()] == ["m4"]


def test_after_90_seconds_without_its_claim_a_pod_is_marked(teams):
    teams.fill("general", "own")
    teams.add(our_pod("web", "general"))
    teams.run(until="limit committed to 4")  # The debit hangs.

    teams.run(85)
    assert not teams.is_marked("web")

    teams.run(10)
    assert teams.is_marked("web")
    assert teams.our_claims() == []


def test_after_90_seconds_without_its_claim_a_pod_may_preempt(teams):
    teams.fill("general", "own")
    teams.add(priority_class("high", 100), our_pod("web", "general", priority_class="high"))
    teams.run(until="limit committed to 4")  # The debit hangs.

    teams.run(85)
    assert teams.steps() == []

    teams.run(10)
    assert teams.steps() == ["preempt own", "bind web"]


def test_a_pod_left_to_karpenter_preempts_only_after_90_seconds(teams):
    teams.fill("committed", "first")
    teams.add(priority_class("high", 100), our_pod("web", "committed", priority_class="high"))

    teams.run(85)
    assert teams.steps() == []

    teams.run(10)
    assert teams.steps() == ["preempt first", "bind web"]


@pytest.mark.parametrize("order", ["OwnQuotaFirst", "PrepaidFirst"])
def test_a_refused_claim_is_asked_for_again_and_its_pod_is_marked_only_after_90_seconds(order):
    teams = two_teams(order=order)
    if order == "OwnQuotaFirst":
        teams.fill("general", "own")
    teams.add(our_pod("web", "general"))
    start = teams.state.now

    while teams.state.now < start + 80:
        teams.reply(teams.run(15, until="claim in general"), Result.REJECTED)
        assert not teams.is_marked("web")
    assert teams.steps() == ["limit committed to 4"]

    teams.run(start + 95 - teams.state.now)
    assert teams.is_marked("web")
    assert teams.steps() == ["limit committed to 8"]


def test_prepaid_quota_that_does_not_come_first_is_left_to_karpenter(teams):
    """The pod also suits a PrepaidFirst cohort, which has no prepaid quota left."""
    teams.total_quota = None
    teams.add(team_pool("spent", 4, family="m"), team_pool("eager", 4))
    eager = cohort_of({"nodePool": "spent", "prepaid": True}, "eager", order="PrepaidFirst")
    teams.add(patched(eager, metadata={"name": "eager"}))
    teams.fill("spent", "first")
    teams.add(our_pod("web", None))
    teams.run(30)

    assert teams.steps() == []
    assert "left to Karpenter" in teams.why_pending("web")


@pytest.mark.parametrize(
    ("reserved_pool", "steps"), [("committed", []), ("general", ["claim in general"])]
)
def test_another_schedulers_pod_is_kept_out_only_by_a_reserved_node_that_suits_it(
    teams, reserved_pool, steps
):
    teams.patch("NodePool/general", spec={"limits": {"cpu": "12"}})
    teams.total_quota = None
    teams.bring_up(teams.karpenter_claims(reserved_pool))
    teams.add(our_reservation("db", reserved_pool))
    teams.run()
    # The first of the two pods is about to fill this node, so the second needs another.
    teams.bring_up(teams.karpenter_claims("general"))
    for name in ("first", "second"):
        teams.add(our_pod(name, "general", scheduler="other", status=UNSCHEDULABLE))
    teams.run(30)

    assert teams.steps() == steps


def test_a_reservation_that_grows_while_its_loan_is_debited_gets_a_larger_node(teams):
    teams.fill("general", "own")
    teams.add(our_reservation("db", "general", cpu=2))
    debit = teams.run(until="limit committed to 6")
    teams.add(our_reservation("db", "general", cpu=4))
    teams.serve(debit)
    teams.run_with_cloud(300)

    assert teams.node_of("Reservation/db")


def test_room_reserved_on_a_node_that_is_only_planned_keeps_no_pod_from_karpenter(teams):
    teams.fill("general", "own")
    teams.add(team_pool("apart", 4), our_reservation("db", "general"))
    teams.total_quota += 4
    teams.run(until="limit committed to 4")
    teams.add(our_pod("web", None))
    teams.run()

    assert teams.steps() == []
    assert "left to Karpenter" in teams.why_pending("web")


def test_planning_ends_when_a_pod_takes_the_room_planned_for_another_schedulers(teams):
    teams.fill("general", "own")
    teams.fill("committed", "first")
    teams.add(our_pod("theirs", "general", scheduler="other", status=UNSCHEDULABLE))
    teams.wait(1)
    teams.add(our_pod("web", "general"))
    teams.restart()
    teams.watch()
    teams.engine.decide(teams.state.now)
    teams.wait(1)

    for _ in range(20):
        teams.engine.decide(teams.state.now)

    assert not teams.engine.busy


def test_a_planned_claim_is_left_to_karpenter_once_an_owner_fills_the_reserved_room(teams):
    teams.bring_up(teams.karpenter_claims("committed"))
    teams.add(our_reservation("db", "committed"))
    teams.run()
    unlaunched = teams.karpenter_claims("general")
    teams.add(our_pod("web", "committed"))
    teams.run()
    teams.add(our_pod("owner", "committed", app="db"))
    teams.run(70)

    assert "providerID" not in teams.get(f"NodeClaim/{unlaunched}").get("status", {})
    assert teams.our_claims() == []
    assert "left to Karpenter" in teams.why_pending("web")


def test_a_planned_claim_is_dropped_when_room_comes_free_on_a_node_that_is_launching(teams):
    teams.fill("general", "own")
    teams.add(our_pod("first", "general"))
    teams.run()
    teams.add(our_pod("second", "general"))
    debit = teams.run(until="limit committed to 0")
    teams.delete("first")
    teams.serve(debit)
    teams.run()

    assert len(teams.our_claims()) == 1
    assert teams.limits()["committed"] == 4


def test_a_planned_claim_is_dropped_when_room_comes_free_on_one_that_is_still_being_created():
    story = two_teams()
    story.fill("general", "own")
    story.add(our_pod("first", "general"))
    story.run(until="claim in general")  # Its request stays unanswered.
    story.add(our_pod("second", "general"))
    debit = story.run(until="limit committed to 0")
    story.delete("first")
    story.serve(debit)
    story.run()

    assert story.our_claims() == []
