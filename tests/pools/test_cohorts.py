"""Borrowing, prepaid quota and reclaim, as a plan shows them."""

import pytest

from moorage.api.errors import InputError
from tests.support.builders import budget, deployment, priority_class
from tests.support.clouds import (
    FAMILY,
    KEPT,
    POOL,
    TYPE,
    catalog,
    cohort,
    machine,
    pool,
)

FOURS = catalog(
    machine("m.4", 4, 0.2, labels={FAMILY: "m"}), machine("c.4", 4, 0.15, labels={FAMILY: "c"})
)
PREPAID = {"nodePool": "lender", "prepaid": True}


def pools(lender=8, borrower=4, **lenders_spec):
    return (
        pool("lender", limits={"cpu": str(lender)}, disruption=KEPT, **lenders_spec),
        pool("borrower", limits={"cpu": str(borrower)}, disruption=KEPT),
    )


def work(name, replicas, **keywords):
    """Each pod takes a node of the pool of the same name."""
    selector = {POOL: name} | keywords.pop("on", {})
    return deployment(name, replicas, cpu=3, node_selector=selector, **keywords)


def status_of(cluster, name):
    members = cluster.get("Cohort/shared")["status"]["members"]
    return next(each for each in members if each["nodePool"] == name)


def test_a_pool_borrows_what_is_idle_and_the_loan_follows_usage(cluster):
    cluster.add(FOURS, *pools(), cohort("lender", "borrower"), work("borrower", 2))
    cluster.settle()
    assert status_of(cluster, "borrower")["borrowed"] == {"cpu": "4"}
    assert status_of(cluster, "lender")["lent"] == {"cpu": "4"}

    cluster.patch("NodePool/borrower", spec={"limits": {"cpu": "8"}})
    cluster.settle()
    assert not status_of(cluster, "lender")["lent"]
    assert "borrowed-from" not in str(cluster.all("Node"))


def test_a_cohorts_quota_stands_for_the_pools_limits(cluster):
    members = {"nodePool": "lender", "quota": {"cpu": "0"}}, "borrower"
    cluster.add(FOURS, *pools(), cohort(*members), work("borrower", 3))
    cluster.settle()

    assert len(cluster.pending()) == 2


@pytest.mark.parametrize(
    ("members", "placed", "reason"),
    [
        (["lender", "borrower"], 3, "Cohort/shared has too little left to lend"),
        (
            ["lender", {"nodePool": "borrower", "borrowingLimit": {"cpu": "4"}}],
            2,
            "its borrowingLimit of 4",
        ),
        (
            [{"nodePool": "lender", "lendingLimit": {"cpu": "4"}}, "borrower"],
            2,
            "lender is held to its lendingLimit",
        ),
        ([PREPAID, "borrower"], 1, "the idle quota of lender is for other hardware"),
    ],
)
def test_a_pod_held_back_by_quota_is_told_which_limit_did_it(cluster, members, placed, reason):
    cluster.add(FOURS, *pools(only={FAMILY: ["m"]}), cohort(*members))
    cluster.add(work("borrower", 4, on={FAMILY: "c"}))
    cluster.settle()

    assert cluster.placement().total() == placed
    assert "NodePool/borrower is at its cpu limit" in cluster.why_waiting()
    assert reason in cluster.why_waiting()


@pytest.mark.parametrize(("order", "hourly"), [("OwnQuotaFirst", 0.15), ("PrepaidFirst", 0)])
def test_the_order_decides_whether_idle_prepaid_quota_is_used_first(cluster, order, hourly):
    cluster.add(FOURS, *pools(only={FAMILY: ["m"]}), cohort(PREPAID, "borrower", order=order))
    cluster.add(work("borrower", 2))
    cluster.settle()

    assert cluster.hourly() == hourly


def test_a_partly_prepaid_node_is_priced_by_its_cpus(cluster):
    cluster.add(FOURS, *pools(lender=3), cohort(PREPAID, "borrower", order="PrepaidFirst"))
    cluster.add(work("borrower", 1, on={TYPE: "m.4"}))
    cluster.settle()

    assert cluster.hourly() == 0.05


def test_paid_nodes_are_consolidated_onto_prepaid_quota_that_falls_idle(cluster):
    lender, _ = pools(only={FAMILY: ["m"]})
    cluster.add(FOURS, lender, pool("borrower", limits={"cpu": "8"}), work("borrower", 2))
    cluster.settle()
    cluster.add(cohort(PREPAID, "borrower", order="PrepaidFirst"))
    cluster.settle()

    assert cluster.hourly() == 0


def test_reclaim_drains_the_lowest_priority_and_no_more(cluster):
    cluster.add(FOURS, *pools(borrower=0), cohort("lender", "borrower", reclaim="Any"))
    urgent = deployment("urgent", cpu=3, node_selector={POOL: "borrower"}, priority_class="high")
    cluster.add(priority_class("high", 10), urgent, work("borrower", 1))
    cluster.settle()
    cluster.add(work("lender", 1))
    cluster.settle()

    assert cluster.pending() == cluster.pending(app="borrower") != []


def test_a_disruption_budget_blocks_reclaim(cluster):
    cluster.add(FOURS, *pools(lender=4), cohort("lender", "borrower", reclaim="Any"))
    cluster.add(work("borrower", 2), budget("all", min_available=2, app="borrower"))
    cluster.settle()
    cluster.add(work("lender", 1))
    cluster.settle()

    assert not cluster.removed()
    assert "0 of 4 in use, 4 lent" in cluster.why_waiting(app="lender")


def test_a_lending_limit_above_the_quota_is_bad_input(cluster):
    with pytest.raises(InputError, match="lendingLimit"):
        cluster.add(*pools(), cohort({"nodePool": "lender", "lendingLimit": {"cpu": "9"}}))


def test_a_lender_cannot_pass_its_loan_to_prepaid_quota_for_other_hardware(cluster):
    on_c, on_m = {FAMILY: "c"}, {FAMILY: "m"}
    middle = pool("middle", limits={"cpu": "4"}, disruption=KEPT)
    cluster.add(FOURS, *pools(lender=4, borrower=0, only={FAMILY: ["m"]}), middle)
    cluster.add(cohort(PREPAID, "middle", "borrower"), work("borrower", 1, on=on_c))
    cluster.settle()
    assert status_of(cluster, "middle")["lent"] == {"cpu": "4"}

    cluster.add(work("middle", 1, on=on_m))
    cluster.settle()

    assert "the idle quota of lender is for other hardware" in cluster.why_waiting(app="middle")
    assert status_of(cluster, "middle")["lent"] == {"cpu": "4"}
