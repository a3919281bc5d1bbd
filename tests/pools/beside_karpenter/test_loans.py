"""How limits move with a loan, and what becomes of them when quotas change."""

import json

import pytest
from msgspec.structs import replace

from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.meta.objects import Deleted
from moorage.pools.karpenter.handback import handing_back
from tests.support.beside_karpenter import (
    BORROWED_FROM,
    DO_NOT_DISRUPT,
    GUARDED,
    PREPAID,
    QUOTA,
    our_pod,
    our_reservation,
    step_of,
    two_teams,
)
from tests.support.builders import patched
from tests.support.cohorts import cohort_of, team_pool
from tests.support.slow_motion import SlowMotion


@pytest.fixture
def teams():
    """`general` has spent its own quota."""
    story = two_teams()
    story.fill("general", "own")
    return story


def quota_record(story, pool):
    record = story.annotations(f"NodePool/{pool}").get(QUOTA)
    return record and json.loads(record)


def test_a_loan_is_debited_then_claimed_and_credited_once_it_has_launched(teams):
    teams.add(our_pod("web", "general"))
    teams.run(30)
    assert teams.steps() == ["limit committed to 4", "claim in general"]
    assert not teams.is_marked("web")

    (claim,) = teams.our_claims()
    teams.launch(claim)
    teams.run()
    assert teams.steps() == ["limit general to 8"]

    teams.register(claim)
    teams.run()
    assert teams.steps() == ["bind web"]
    assert teams.annotations(f"Node/{claim}")[BORROWED_FROM] == "committed"
    assert quota_record(teams, "committed") == {"nominal": {"cpu": "8"}, "written": {"cpu": "4"}}
    assert quota_record(teams, "general") == {"nominal": {"cpu": "4"}, "written": {"cpu": "8"}}
    status = teams.get("Cohort/shared")["status"]
    assert (status["usage"], status["borrowed"], status["lent"]) == ("cpu=8", "cpu=4", "cpu=4")


def test_a_settled_loan_needs_no_more_writes_even_after_a_restart(teams):
    teams.borrow("web")
    teams.sent.clear()

    teams.run(3600)
    teams.restart()
    teams.run(3600)

    assert teams.sent == []


def test_the_claim_waits_until_the_debit_is_seen(teams):
    teams.add(our_pod("web", "general"))
    debit = teams.run(until="limit committed to 4")
    teams.unwatched = {"NodePool"}
    teams.serve(debit)
    teams.run(30)
    assert teams.steps() == ["limit committed to 4"]

    teams.unwatched = set()
    teams.run()
    assert teams.steps() == ["claim in general"]


def test_the_claim_waits_until_karpenters_own_claims_have_launched(teams):
    theirs = teams.karpenter_claims("committed")
    teams.add(our_pod("web", "general"))
    teams.run(30)
    assert teams.our_claims() == []

    teams.launch(theirs)
    teams.run()
    assert teams.steps() == ["limit committed to 4", "claim in general"]


def test_a_claim_of_karpenters_that_is_stuck_holds_a_loan_up_for_only_a_minute(teams):
    teams.karpenter_claims("committed")
    teams.add(our_pod("web", "general"))
    teams.run(55)
    assert teams.our_claims() == []

    teams.run(10)
    assert len(teams.our_claims()) == 1


def test_quota_that_karpenter_took_during_the_debit_is_not_claimed_again(teams):
    teams.fill("committed", "first")
    teams.add(our_pod("web", "general"))
    debit = teams.run(until="limit committed to 4")
    teams.fill("committed", "second")
    teams.serve(debit)
    teams.run(30)

    assert teams.steps() == ["limit committed to 4", "limit committed to 8"]
    assert teams.is_marked("web")


def test_a_debit_is_undone_if_the_pod_goes_before_its_claim_is_made(teams):
    teams.add(our_pod("web", "general"))
    debit = teams.run(until="limit committed to 4")
    teams.delete("web")
    teams.serve(debit)
    teams.run()

    assert teams.steps() == ["limit committed to 4", "limit committed to 8"]
    assert quota_record(teams, "committed") is None


def test_pods_that_arrive_together_borrow_no_more_than_there_is(teams):
    teams.add(*(our_pod(f"web-{number}", "general") for number in range(3)))
    teams.run_with_cloud(60)

    assert len(teams.our_claims()) == 2
    assert teams.limits() == {"committed": 0, "general": 12}
    assert teams.pending() == ["web-2"]


def test_the_borrower_is_lowered_as_its_node_goes_and_the_lender_raised_once_it_is_gone(teams):
    node = teams.borrow("web")
    teams.delete("web")
    teams.karpenter_deletes(node)
    teams.run(60)
    assert teams.steps() == ["limit general to 4"]

    teams.terminate(node)
    teams.run()
    assert teams.steps() == ["limit committed to 8"]
    assert quota_record(teams, "committed") is quota_record(teams, "general") is None


def test_the_lender_is_raised_only_once_the_borrowers_lower_limit_is_seen(teams):
    teams.terminate(teams.borrow("web"))
    lowering = teams.run(until="limit general to 4")
    teams.unwatched = {"NodePool"}
    teams.serve(lowering)
    teams.run(60)
    assert teams.steps() == ["limit general to 4"]

    teams.unwatched = set()
    teams.run()
    assert teams.steps() == ["limit committed to 8"]


def test_the_lender_is_not_raised_while_a_credit_may_still_land(teams):
    teams.add(our_pod("web", "general"))
    teams.run()
    (claim,) = teams.our_claims()
    teams.launch(claim)
    credit = teams.run(until="limit general to 8")
    teams.delete("web")
    teams.terminate(claim)
    teams.run(30)
    assert teams.limits() == {"committed": 4, "general": 4}

    teams.serve(credit)
    teams.run()
    assert teams.limits() == {"committed": 8, "general": 4}


def test_a_loan_ends_when_the_borrowers_own_node_goes(teams):
    node = teams.borrow("web")
    teams.terminate(teams.node_of("own"))
    teams.run()

    assert teams.steps() == ["limit general to 4", "limit committed to 8"]
    assert BORROWED_FROM not in teams.annotations(f"Node/{node}")


def test_a_loan_that_ended_while_moorage_was_down_is_undone(teams):
    teams.terminate(teams.borrow("web"))
    teams.restart()
    teams.run()

    assert teams.steps() == ["limit general to 4", "limit committed to 8"]


def test_limits_that_someone_edits_are_a_new_nominal_quota(teams):
    teams.borrow("web")
    teams.total_quota = None  # The edit itself overshoots, until Moorage writes again.
    teams.patch("NodePool/committed", spec={"limits": {"cpu": "16"}})
    teams.run()

    assert teams.limits() == {"committed": 12, "general": 8}
    assert quota_record(teams, "committed")["nominal"] == {"cpu": "16"}


def test_a_quota_in_the_cohort_outlasts_a_tool_that_puts_limits_back(teams):
    teams.add(
        cohort_of(PREPAID | {"quota": {"cpu": "8"}}, {"nodePool": "general", "quota": {"cpu": "4"}})
    )
    teams.borrow("web")
    teams.total_quota = None
    teams.patch("NodePool/committed", spec={"limits": {"cpu": "100"}})
    teams.run()

    assert teams.limits() == {"committed": 4, "general": 8}


def test_a_quota_cut_below_what_is_in_use_removes_no_node(teams):
    teams.fill("committed", "first")
    teams.borrow("web")

    teams.add(cohort_of(PREPAID | {"quota": {"cpu": "4"}}, "general"))
    teams.run(600)

    assert teams.steps() == ["limit general to 4"]
    assert teams.limits() == {"committed": 4, "general": 4}
    assert teams.pending() == teams.removed() == []


def test_the_excess_after_a_cut_comes_out_of_the_other_members_idle_quota(teams):
    teams.run(301)
    teams.patch("NodePool/general", spec={"limits": {"cpu": "2"}})
    teams.run(600)

    assert teams.steps() == ["limit committed to 6", "limit general to 4"]


@pytest.mark.parametrize("who_stays", [["general"], [PREPAID], []])
def test_pools_that_leave_a_cohort_get_their_quota_back_borrowers_first(teams, who_stays):
    node = teams.borrow("web")
    if who_stays:
        teams.add(cohort_of(*who_stays))
    else:
        teams.delete("Cohort/shared")
    teams.run(600)

    assert teams.steps() == ["limit general to 4", "limit committed to 8"]
    assert quota_record(teams, "committed") is quota_record(teams, "general") is None
    assert teams.node_of("web") == node


def test_a_pool_outside_the_cohort_neither_lends_nor_borrows(teams):
    teams.add(team_pool("apart", 4))
    teams.total_quota = 16
    teams.fill("apart", "inside")
    teams.add(our_pod("web", "apart"))
    teams.run(60)

    assert teams.steps() == []
    assert teams.is_marked("web")


def test_a_dissolved_cohorts_lender_is_raised_only_once_its_borrower_is_seen_lowered(teams):
    teams.borrow("web")
    teams.delete("Cohort/shared")
    lowering = teams.run(until="limit general to 4")
    teams.run(60)
    assert teams.steps() == []

    teams.serve(lowering)
    teams.run()
    assert teams.steps() == ["limit general to 4", "limit committed to 8"]


def test_a_claim_that_cannot_finish_terminating_holds_up_no_other_cohort(teams):
    teams.total_quota = 20
    teams.add(team_pool("lender", 4), team_pool("borrower", 4))
    teams.add(patched(cohort_of("lender", "borrower"), metadata={"name": "other"}))
    teams.fill("borrower", "first")
    teams.run(301)
    stuck, ending = teams.borrow("job", "borrower"), teams.borrow("web")
    teams.delete("job")
    teams.karpenter_deletes(stuck)
    # With its lender's quota cut, the claim is in excess of the other cohort's quotas.
    cut = cohort_of({"nodePool": "lender", "quota": {"cpu": "0"}}, "borrower")
    teams.add(patched(cut, metadata={"name": "other"}))
    teams.run(60)

    teams.terminate(ending)
    teams.run(60)

    assert (teams.limits()["committed"], teams.limits()["general"]) == (8, 4)


def hand_back(story):
    for patch, _ in handing_back(stored.record for stored in story.state):
        story.store(patch)


def test_handback_restores_the_limits_borrowers_first_and_keeps_borrowed_nodes(teams):
    node = teams.borrow("web")
    hand_back(teams)

    assert teams.steps() == ["limit general to 4", "limit committed to 8"]
    assert quota_record(teams, "committed") is quota_record(teams, "general") is None
    assert teams.node_of("web") == node


def test_handback_lifts_the_taint_of_a_node_whose_pod_never_came(teams):
    teams.add(our_pod("web", "general"))
    teams.run()
    node = teams.bring_up(*teams.our_claims())
    assert teams.get(f"Node/{node}")["spec"]["taints"]

    hand_back(teams)

    assert not teams.get(f"Node/{node}")["spec"].get("taints")


def test_handback_keeps_limits_that_someone_has_edited_since(teams):
    teams.borrow("web")
    teams.patch("NodePool/committed", spec={"limits": {"cpu": "2"}})
    hand_back(teams)

    assert teams.limits() == {"committed": 2, "general": 4}


def test_handback_lifts_only_moorages_do_not_disrupt(teams):
    users = teams.node_of("own")
    teams.patch(f"Node/{users}", metadata={"annotations": {DO_NOT_DISRUPT: "true"}})
    teams.add(our_reservation("db", "committed"))
    teams.run_with_cloud(15)
    ours = teams.node_of("Reservation/db")
    assert GUARDED in teams.annotations(f"Node/{ours}")

    hand_back(teams)

    assert teams.annotations(f"Node/{ours}").keys().isdisjoint({DO_NOT_DISRUPT, GUARDED})
    assert teams.annotations(f"Node/{users}")[DO_NOT_DISRUPT] == "true"


def test_handback_calls_a_drain_off(teams):
    teams.add(cohort_of(PREPAID, "general", reclaim="Any"))
    teams.fill("committed", "first")
    node = teams.borrow("web")
    before = teams.get(f"Node/{node}")["spec"]
    teams.add(our_pod("second", "committed"))
    teams.run(until="evict web")
    assert teams.draining() == [node]

    hand_back(teams)

    assert teams.draining() == []
    assert {
        key: value for key, value in teams.get(f"Node/{node}")["spec"].items() if value
    } == before
    assert teams.limits() == {"committed": 8, "general": 4}


def test_a_node_that_outlasts_its_claim_in_the_watch_does_not_undo_a_debit(teams):
    teams.fill("committed", "first")
    leaving = teams.fill("committed", "second")
    owner = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": leaving, "uid": "u"}
    teams.patch(f"Node/{leaving}", metadata={"ownerReferences": [owner]})
    teams.delete("second")
    teams.patch(f"Node/{leaving}", spec={"unschedulable": True})
    teams.karpenter_deletes(leaving)
    teams.add(our_pod("web", "general"))
    teams.serve(teams.run(until="claim in general"))
    teams.run()

    assert teams.steps() == ["limit committed to 4", "claim in general"]

    teams.delete(f"NodeClaim/{leaving}")
    SlowMotion.watch(teams, NodeClaim)

    assert list(filter(None, map(step_of, teams.decide()))) == []


def test_a_node_counts_again_when_a_claim_of_the_same_name_replaces_its_own(teams):
    teams.fill("committed", "first")
    name = teams.fill("committed", "second")
    owner = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": name, "uid": "u"}
    teams.patch(f"Node/{name}", metadata={"ownerReferences": [owner]})
    teams.run()
    claim = teams.state.get(NodeClaim, ("", name))
    teams.engine.observe([Deleted(claim), replace(claim, uid="again")])

    teams.add(our_pod("web", "general"))
    teams.run()

    assert teams.steps() == []


def test_a_borrower_is_credited_while_a_node_of_its_own_is_slow_to_go(teams):
    teams.fill("committed", "first")
    teams.karpenter_deletes(teams.fill("general", "leaving"))
    teams.add(our_pod("web", "general"))
    teams.run()
    teams.bring_up(*teams.our_claims())
    teams.run()

    assert teams.limits() == {"committed": 4, "general": 8}
