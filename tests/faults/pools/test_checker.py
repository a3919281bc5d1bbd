"""Each rule of the pools is broken by hand, to prove that it can fail and that exemptions end."""

import pytest

from moorage.api.actions import Bind, Delete, Evict, MarkUnschedulable, Patch, Result
from moorage.api.core.node import Node
from moorage.api.core.pod import UNSCHEDULABLE, Pod, PodScheduledCondition
from moorage.api.core.selecting import PodDisruptionBudget
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.koordinator.reservation import Reservation
from tests.faults.exemptions import Exemption
from tests.faults.pools.facts import DO_NOT_DISRUPT, DRAINING, OTHER_SCHEDULER
from tests.faults.pools.script import Script
from tests.support.builders import budget, reservation
from tests.support.cohorts import team_pod

NO_ROOM = PodScheduledCondition(UNSCHEDULABLE, "no room")
MARKED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
STRICT_BUDGET = budget("db", min_available=9, tier="db") | {"status": {"disruptionsAllowed": 0}}


def with_a_node(rule, pool="borrower", **options):
    script = Script(rule, **options)
    script.launch("n1", pool)
    script.bring_up()
    return script


def with_a_loan(rule):
    """The borrower has two nodes, and with them the whole of the lender's quota."""
    script = with_a_node(rule)
    script.set_limit("lender", 0)
    script.launch("loan", "borrower", lender="lender")
    script.set_limit("borrower", 8)
    script.bring_up()
    return script


def running(name, node, cpu=4, **rest):
    return team_pod(name, None, cpu, on=node, phase="Running", **rest)


def reserved_on(node):
    status = {"phase": "Available", "nodeName": node, "allocatable": {"cpu": "4"}}
    return reservation("r", owners={"app": "owner"}, cpu=4, status=status)


def test_it_catches_a_credit_without_a_debit():
    script = Script("limits_never_sum_above_the_quotas")
    script.set_limit("lender", 2)
    script.set_limit("borrower", 6)

    with script.is_caught():
        script.set_limit("borrower", 7)


def test_a_cut_excuses_a_credit_only_until_it_is_seen():
    script = Script("limits_never_sum_above_the_quotas")
    script.set_limit("lender", 0)
    script.cut_quota("lender", 1)
    script.set_limit("borrower", 6)
    assert script.exemptions == {Exemption.UNSEEN_EDIT}

    script.set_limit("borrower", 4)
    script.show()
    with script.is_caught():
        script.set_limit("borrower", 6)


def test_a_request_may_be_sent_again_only_until_its_claim_is_seen():
    script = Script("no_claim_is_made_twice")
    request = script.request("a", "borrower")
    script.write(request)
    script.decide(request)
    script.show()
    script.remove_claim("a")
    script.harness.serve(request)
    assert script.exemptions == {Exemption.DUPLICATE_CLAIM}

    script.show()
    script.remove_claim("a")
    with script.is_caught():
        script.write(request)


def test_karpenters_claim_excuses_a_launch_by_its_size_and_only_until_it_is_seen():
    for is_seen in (False, True):
        script = with_a_node("no_launch_past_a_limit")
        script.karpenter_launches("k1", "lender")
        if is_seen:
            script.show()
        else:
            script.launch("n2", "borrower")
            assert script.exemptions == {Exemption.UNSEEN_CLAIM}

        with script.is_caught():
            script.launch("n3", "borrower")


def test_a_draining_node_makes_way_for_its_own_replacement_alone():
    for name in ("replacement", "other"):
        script = with_a_loan("no_launch_past_a_limit")
        script.start_drain("n1", "Underutilized 2026-01-01T00:00:00Z replacement")
        script.show()
        if name == "replacement":
            script.launch(name, "borrower")
            assert script.exemptions == {Exemption.BEING_REPLACED}
        else:
            with script.is_caught():
                script.launch(name, "borrower")


def test_it_catches_a_loan_that_is_not_debited_even_after_an_overdraft():
    script = with_a_node("no_quota_is_lent_twice")
    script.karpenter_launches("k1", "borrower")
    script.show()
    script.remove_claim("k1")
    script.show()

    with script.is_caught():
        script.launch("n2", "borrower", lender="lender")


def test_it_catches_a_debit_that_is_undone_while_its_claim_is_in_flight():
    script = with_a_node("no_loan_in_flight_is_given_away")
    script.set_limit("lender", 0)
    script.launch("loan", "borrower", lender="lender")

    with script.is_caught():
        script.set_limit("lender", 4)


@pytest.mark.parametrize(
    "rule", ["no_second_node_for_one_pod", "no_pod_is_marked_beside_its_claim"]
)
@pytest.mark.parametrize(
    ("priority", "cpu", "is_excused"), [(10, 4, True), (0, 4, False), (10, 1, False)]
)
def test_a_pod_gives_up_its_claim_only_to_one_that_outranks_it_and_needs_the_room(
    rule, priority, cpu, is_excused
):
    script = Script(rule)
    script.add(team_pod("web", None, 3))
    script.launch("n1", "borrower", "web")
    script.add(team_pod("rival", None, cpu, priority=priority))

    def give_up():
        script.write(MarkUnschedulable(script.get(Pod, "web"), NO_ROOM))
        script.launch("n2", "lender", "web")

    if is_excused:
        give_up()
        assert script.exemptions == {Exemption.ROOM_TAKEN}
    else:
        with script.is_caught():
            give_up()


def test_a_reservation_justifies_claims_only_for_the_pods_that_it_keeps_out():
    script = with_a_node("karpenter_keeps_its_part")
    script.add(reserved_on("n1"), team_pod("kept-out", "borrower"), team_pod("plain", "lender"))
    script.launch("n2", "borrower", "kept-out")

    with script.is_caught():
        script.launch("n3", "lender", "plain")


def test_the_lead_consolidates_another_schedulers_pods_only_beside_its_own():
    script = with_a_node("karpenter_keeps_its_part", provisioner="lead")
    script.launch("n2", "lender")
    script.bring_up()
    other = {"spec": {"schedulerName": OTHER_SCHEDULER}, "cpu": 1}
    script.add(running("ours", "n1", 1), running("guest", "n1", **other))
    script.add(running("alone", "n2", **other))
    drain = {"metadata": {"annotations": {DRAINING: "Underutilized 2026-01-01T00:00:00Z n3"}}}
    script.write(Patch(script.get(Node, "n1"), drain))
    script.show()
    script.launch("n3", "borrower", "ours", "guest")

    with script.is_caught():
        script.write(Patch(script.get(Node, "n2"), drain))


@pytest.mark.parametrize(("pool", "status"), [("borrower", None), ("lender", MARKED)])
def test_prepaid_first_justifies_claims_only_on_prepaid_quota_for_unmarked_pods(pool, status):
    script = Script("karpenter_keeps_its_part", order="PrepaidFirst")
    script.add(team_pod("first", None), team_pod("second", None, status=status))
    script.launch("n1", "lender", "first")

    with script.is_caught():
        script.launch("n2", pool, "second")


def test_another_schedulers_pod_excuses_a_binding_only_until_it_is_seen():
    script = with_a_node("no_node_is_overcommitted")
    script.add(team_pod("first", None, 1), team_pod("second", None, 1))
    script.cluster.create(running("theirs", "n1", spec={"schedulerName": OTHER_SCHEDULER}))
    script.write(Bind(script.get(Pod, "first"), "n1"))
    assert script.exemptions == {Exemption.UNSEEN_BINDING}

    script.show()
    with script.is_caught():
        script.write(Bind(script.get(Pod, "second"), "n1"))


def test_it_catches_a_binding_to_a_draining_node():
    script = with_a_node("no_pod_is_bound_to_a_closed_node")
    script.start_drain("n1", "Empty")
    script.add(team_pod("web", None))

    with script.is_caught():
        script.write(Bind(script.get(Pod, "web"), "n1"))


def test_it_catches_an_eviction_without_a_drain():
    script = with_a_node("only_draining_nodes_lose_pods")
    script.add(running("web", "n1"))

    with script.is_caught():
        script.write(Evict(script.get(Pod, "web")))


@pytest.mark.parametrize(
    "tenant", [running("web", "n1"), reserved_on("n1")], ids=["pod", "reservation"]
)
def test_it_catches_the_deletion_of_a_node_that_is_in_use(tenant):
    script = with_a_node("only_empty_nodes_are_deleted")
    script.add(tenant)

    with script.is_caught():
        script.write(Delete(script.get(NodeClaim, "n1")))


@pytest.mark.parametrize("lifted", ["unschedulable", "taints"])
def test_it_catches_the_lifting_of_an_administrators_cordon_or_taint(lifted):
    script = with_a_node("cordons_and_taints_are_kept")
    taints = [{"key": "repairs", "effect": "NoSchedule"}]
    script.patch(Node, "n1", spec={"unschedulable": True, "taints": taints})

    with script.is_caught():
        script.write(Patch(script.get(Node, "n1"), {"spec": {lifted: None}}))


def test_the_api_server_evicts_no_more_pods_than_a_budget_allows():
    script = with_a_node("only_draining_nodes_lose_pods")
    script.start_drain("n1", "Reclaimed")
    script.add(STRICT_BUDGET, *(running(name, "n1", 1, tier="db") for name in "ab"))
    script.patch(PodDisruptionBudget, "db", status={"disruptionsAllowed": 1})

    results = [script.write(Evict(script.get(Pod, name))) for name in "aab"]

    assert results == [Result.DONE, Result.DONE, Result.REJECTED]
    assert not script.get(Pod, "b").terminating


@pytest.mark.parametrize(
    ("rule", "change"),
    [
        ("limits_follow_the_quotas", lambda script: script.set_limit("lender", 5)),
        ("every_loan_is_settled", lambda script: script.set_limit("lender", 3)),
        ("no_pod_waits_beside_free_room", lambda script: script.add(team_pod("web", None))),
        ("claims_in_flight_are_guarded", lambda script: script.launch("n2", "lender")),
        ("nothing_is_left_half_done", lambda script: script.launch("n2", "lender")),
        ("nothing_is_left_half_done", lambda script: script.start_drain("n1", "Empty")),
        ("the_right_nodes_are_guarded", lambda script: script.add(reserved_on("n1"))),
        (
            "the_right_nodes_are_guarded",
            lambda script: script.patch(
                Node, "n1", metadata={"annotations": {DO_NOT_DISRUPT: "true"}}
            ),
        ),
        (
            "no_pod_waits_for_quota_that_is_there",
            lambda script: script.add(team_pod("web", "borrower", status=MARKED)),
        ),
    ],
)
def test_it_catches_a_state_in_which_the_engine_must_not_rest(rule, change):
    script = with_a_node(rule)
    script.check()

    change(script)
    with script.is_caught():
        script.check()


def test_it_catches_a_status_that_omits_a_node():
    script = Script("the_cohorts_status_is_true")
    script.check()

    script.launch("n1", "lender")
    with script.is_caught():
        script.check()


def test_it_catches_a_claim_that_is_left_to_stall():
    script = Script("needless_claims_are_deleted")
    script.launch("n1", "lender")
    script.check()

    script.cluster.now += 90
    with script.is_caught():
        script.check()


@pytest.mark.parametrize("rule", ["needless_claims_are_deleted", "no_overdraft_lasts"])
def test_it_catches_a_duplicate_that_is_left_to_overdraw_the_cohort(rule):
    script = with_a_node(rule, "lender")
    request = script.request("a", "borrower")
    script.write(request)
    script.remove_claim("a")
    script.show()
    script.launch("b", "borrower")
    script.check()

    script.harness.serve(request)
    script.show()
    with script.is_caught():
        script.check()


def test_a_lost_race_excuses_an_overdraft_only_if_no_loan_can_be_withdrawn():
    def lose_a_race(*pods):
        script = with_a_loan("no_overdraft_lasts")
        script.add(STRICT_BUDGET, *pods)
        script.karpenter_launches("k1", "lender")
        script.set_limit("borrower", 4)
        script.set_limit("lender", 4)
        return script

    script = lose_a_race(running("a", "n1", tier="db"), running("b", "loan", tier="db"))
    script.check()
    assert script.exemptions == {Exemption.LOST_RACE}

    script = lose_a_race(running("a", "n1", tier="db"), running("b", "loan"))
    with script.is_caught():
        script.check()


def test_a_cut_excuses_an_overdraft_only_for_the_claims_from_before_it():
    script = with_a_node("no_overdraft_lasts")
    script.cut_quota("borrower", 2)
    script.show()
    script.check()
    assert script.exemptions == {Exemption.QUOTA_CUT}

    script.remove_claim("n1")
    script.launch("n2", "borrower")
    with script.is_caught():
        script.check()


def test_a_reservation_excuses_a_lender_from_reclaiming_only_the_node_that_it_is_on():
    script = with_a_loan("every_lender_has_reclaimed")
    script.add(
        team_pod("web", "lender"),
        reserved_on("n1"),
        STRICT_BUDGET,
        running("db", "loan", tier="db"),
    )
    script.check()
    assert script.exemptions == {Exemption.PROTECTED_LOAN}

    script.cluster.delete(script.cluster.stored(script.get(Reservation, "r")))
    with script.is_caught():
        script.check()


def test_a_budget_excuses_an_unfinished_drain_only_while_it_refuses():
    script = with_a_node("nothing_is_left_half_done")
    script.add(STRICT_BUDGET, running("db", "n1", tier="db"))
    script.start_drain("n1", "Reclaimed")
    script.check()
    assert script.exemptions == {Exemption.EVICTION_REFUSED}

    script.patch(PodDisruptionBudget, "db", status={"disruptionsAllowed": 1})
    with script.is_caught():
        script.check()


def test_a_budget_excuses_the_replacement_of_a_called_off_drain_only_while_it_refuses():
    script = with_a_node("no_overdraft_lasts")
    script.launch("new", "borrower")
    script.bring_up()
    script.add(STRICT_BUDGET, running("db", "new", tier="db"))
    with script.is_caught():
        script.check()

    drain = {"annotations": {DRAINING: "Underutilized 2026-01-01T00:00:00Z new"}}
    script.write(Patch(script.get(Node, "n1"), {"metadata": drain}))
    script.patch(Node, "n1", metadata={"annotations": {DRAINING: None}})
    script.check()
    assert script.exemptions == {Exemption.PROTECTED_REPLACEMENT}

    script.patch(PodDisruptionBudget, "db", status={"disruptionsAllowed": 1})
    with script.is_caught():
        script.check()


def test_it_catches_a_replacement_that_is_deleted():
    script = with_a_node("no_replacement_is_taken_for_a_race")
    script.karpenter_launches("new", "borrower")
    script.show()
    script.decide(Delete(script.get(NodeClaim, "new")))

    script.harness.karpenter.replacements["n1"] = ["new"]
    with script.is_caught():
        script.decide(Delete(script.get(NodeClaim, "new")))


def test_it_catches_a_deletion_without_an_event():
    script = with_a_node("every_deletion_says_why")

    with script.is_caught():
        script.decide(Delete(script.get(NodeClaim, "n1")))


def test_it_catches_a_drifted_node_that_stays_unless_it_is_protected():
    script = with_a_node("drifted_nodes_are_replaced")
    script.add(STRICT_BUDGET, running("db", "n1", tier="db"))
    script.patch(NodePool, "borrower", spec={"template": {"metadata": {"labels": {"os": "new"}}}})
    script.check()

    script.patch(PodDisruptionBudget, "db", status={"disruptionsAllowed": 1})
    with script.is_caught():
        script.check()


@pytest.mark.parametrize("had_another_claim", [True, False])
def test_an_equal_may_take_a_duplicate_only_if_its_pod_had_another_claim(had_another_claim):
    script = Script("no_pod_is_marked_beside_its_claim")
    script.add(team_pod("web", None, 3), team_pod("rival", None, 4))
    script.write(request := script.request("n1", "borrower", "web"))
    script.remove_claim("n1")
    if had_another_claim:
        script.launch("n2", "lender", "web")
        script.remove_claim("n2")
    script.harness.serve(request)
    script.show()
    marking = MarkUnschedulable(script.get(Pod, "web"), NO_ROOM)

    if had_another_claim:
        script.write(marking)
        assert script.exemptions == {Exemption.ROOM_TAKEN}
    else:
        with script.is_caught():
            script.write(marking)
