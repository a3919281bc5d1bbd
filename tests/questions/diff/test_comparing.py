from moorage.questions.diff.result import Pair
from tests.support.builders import (
    deployment,
    manifest,
    node,
    priority_class,
    reservation,
)
from tests.support.diffs import diff, dump, market, pool_of
from tests.support.fleets import inside, member, policy

SHOP = [market(old=0.2, new=0.3), pool_of("old")]


def counts(entries):
    return {change.subject: change.count for change in entries}


def test_more_replicas_cost_the_nodes_that_they_need():
    difference = diff([*SHOP, deployment("web", 2, cpu=2)], [deployment("web", 6, cpu=2)])

    price = difference.monthly_price
    assert (price.before, price.after, price.change) == (146, 438, 292)
    [group] = difference.changes.nodes
    assert (group.group, group.nodes, group.monthly_change) == (
        "main old (on-demand)",
        Pair(1, 3),
        292,
    )


def test_existing_nodes_are_kept_unless_asked_to_consolidate():
    cluster, fewer = dump(*SHOP, deployment("web", 6, cpu=2)), [deployment("web", 2, cpu=2)]

    assert diff(cluster, fewer).monthly_price.change == 0
    assert diff(cluster, fewer, consolidate=True).monthly_price.change == -292


def test_a_node_with_no_price_is_not_counted_as_free():
    difference = diff([*SHOP, deployment("web", 4, cpu=2)], [node("own")])

    assert difference.monthly_price.unpriced_nodes == Pair(0, 1)
    assert [change.monthly_change for change in difference.changes.nodes] == [None, -146]


def test_only_what_waits_because_of_the_change_is_newly_pending():
    before = [node("a"), deployment("huge", cpu=9), deployment("web", 5, cpu=1)]

    difference = diff(before, [deployment("web", 7, cpu=1)])

    assert not difference.fits
    assert difference.pending == Pair(2, 4)
    assert counts(difference.changes.newly_pending) == {"Deployment/default/web": 2}
    assert "Insufficient cpu" in difference.changes.newly_pending[0].why


def test_work_is_newly_placed_if_it_gets_room_and_not_if_it_is_given_up():
    before = [node("a"), deployment("web", 6, cpu=1)]

    placed = diff(before, [node("b", cpu=1)]).changes.newly_placed
    assert counts(placed) == {"Deployment/default/web": 1}
    assert diff(before, [deployment("web", 4, cpu=1)]).changes.newly_placed == []


def test_a_change_that_preempts_says_whom():
    urgent = priority_class("high", 10), deployment("urgent", cpu=2, priority_class="high")

    changes = diff(dump(node("a"), deployment("web", 4, cpu=1)), urgent).changes

    assert counts(changes.preempted) == {"Deployment/default/web": 2}
    assert changes.preempted[0].by == "Deployment/default/urgent"


def test_a_reservation_shows_what_it_holds_and_what_stands_idle():
    before = [node("a"), reservation("web", cpu=3, owners={"app": "web"})]

    [change] = diff(before, [deployment("web", 2, cpu=1)]).changes.reservations

    assert change.idle == Pair({"cpu": 3000}, {"cpu": 1000})
    assert not change.held.differs


def test_a_cohort_lends_what_a_pool_lacks():
    pools = [pool_of("old", name=name, limits={"cpu": "4"}) for name in ("main", "spare")]
    web = deployment("web", 2, cpu=3, node_selector={"karpenter.sh/nodepool": "main"})
    members = [{"nodePool": "main"}, {"nodePool": "spare"}]
    cohort = manifest("moorage.dev/v1alpha1", "Cohort", "all", spec={"members": members})

    changes = diff([market(old=0.2), *pools, web], [cohort]).changes

    borrower, lender = changes.loans
    assert borrower.borrowed == lender.lent == Pair({}, {"cpu": 4000})
    assert counts(changes.newly_placed) == {"Deployment/default/web": 1}


def test_a_fleet_shows_replicas_by_cluster_and_what_they_do_inside_a_member():
    hub = [policy(incremental=True), member("east"), member("west", cpu=4)]
    before = [*hub, *inside("east", node("a")), deployment("web", 4, cpu=1)]

    changes = diff(before, [deployment("web", 10, cpu=1)]).changes

    assert {change.cluster: change.replicas for change in changes.replicas} == {
        "east": Pair(2, 4),
        "west": Pair(2, 4),
    }
    assert [(change.count, change.unit) for change in changes.newly_pending] == [(2, "replica")]
    assert [(workload.cluster, workload.placed) for workload in changes.workloads] == [
        ("east", Pair(2, 4))
    ]
