"""Pools launch, borrow and reclaim for a gang only if it then reaches its minimum."""

import pytest

from tests.support.builders import (
    HOSTNAME,
    ZONE,
    budget,
    deployment,
    node,
    patched,
    pod,
    priority_class,
    reservation,
)
from tests.support.clouds import DO_NOT_DISRUPT, POOL, TYPE, cohort, machine, neighbours
from tests.support.gang_jobs import (
    GPU,
    gang_job,
    gpu_catalog,
    gpu_pool,
    kubernetes_group,
    plugins_training,
    training,
)

EIGHT = {"resources": {GPU: "8"}}
ONE_NODE = {"containers": [{"name": "app", "image": "app", "resources": {"limits": {GPU: "8"}}}]}


def serving(name, replicas, team=None, **rest):
    """Build a Deployment whose pods take a node each."""
    return deployment(name, replicas, node_selector=team and {"team": team}, spec=ONE_NODE, **rest)


def test_a_limit_that_is_one_node_short_buys_nothing_and_says_so(cluster):
    cluster.add(gpu_catalog(), gpu_pool(gpus=24), *training("train", 4))
    cluster.settle()

    assert cluster.names("NodeClaim") == []
    assert cluster.why_waiting().endswith(
        "launch: no node is launched for part of a gang, and with 3 new nodes it would still lack "
        f"1 member; NodePool/gpu is at its {GPU} limit (0 of 24 in use, 32 more needed)."
    )


def test_free_room_on_present_nodes_counts(cluster):
    cluster.add(gpu_catalog(), gpu_pool(gpus=24), node("own", **EIGHT), *training("train", 4))
    cluster.settle()

    assert (cluster.pending(), cluster.nodes()) == ([], {"gpu8": 3, None: 1})
    assert not any("moorage.dev/awaited-by" in str(claim) for claim in cluster.all("NodeClaim"))


def test_a_reservation_counts_and_is_not_used_up_in_vain(cluster):
    held = reservation("held", owners={"app": "train"}, cpu=1, **EIGHT)
    cluster.add(gpu_catalog(), gpu_pool(gpus=8), node("own", **EIGHT), held, *training("train", 3))
    cluster.settle()
    assert (cluster.names("NodeClaim"), cluster.node_of("Reservation/held")) == ([], "own")

    cluster.add(gpu_pool(gpus=16))
    cluster.settle()
    assert (cluster.pending(), len(cluster.names("NodeClaim"))) == ([], 2)


def test_an_offerings_stock_counts(cluster):
    cluster.add(gpu_catalog(a=(20, 2), b=(30, 1)), gpu_pool(), *training("train", 4))
    cluster.settle()

    assert cluster.names("NodeClaim") == []
    assert "sold-out" in cluster.why_waiting()


def test_members_beyond_the_minimum_get_what_is_left(cluster):
    cluster.add(gpu_catalog(), gpu_pool(gpus=32), *training("train", 6, minimum=3))
    cluster.settle()

    assert (len(cluster.pending()), cluster.nodes()) == (2, {"gpu8": 4})


def test_a_launcher_that_no_node_takes_keeps_the_workers_from_theirs(cluster):
    launcher = gang_job("launcher", 1, group="train", gpus=0, team="nobody")
    cluster.add(gpu_catalog(), gpu_pool(), launcher, *training("train", 2, minimum=3))
    cluster.settle()

    assert cluster.names("NodeClaim") == []
    assert "has no node that suits the pod" in cluster.why_waiting(app="train")


@pytest.mark.parametrize("objects", [[gang_job("train", 2)], training("train", 2, minimum=3)])
def test_nothing_is_bought_for_a_gang_that_lacks_its_group_or_its_pods(cluster, objects):
    cluster.add(gpu_catalog(), gpu_pool(), *objects)
    cluster.settle()

    assert cluster.names("NodeClaim") == []


def test_scarce_quota_goes_by_age_and_a_gang_that_cannot_have_it_blocks_nobody(cluster):
    cluster.add(gpu_catalog(), gpu_pool(gpus=0))
    for work in (training("huge", 9), [serving("early", 1)], training("pair", 2)):
        cluster.add(*work)
        cluster.settle()
        cluster.wait(60)
    cluster.add(serving("late", 2), gpu_pool(gpus=32))
    cluster.settle()

    running = {app: cluster.placement(app=app).total() for app in ("huge", "early", "pair", "late")}
    assert running == {"huge": 0, "early": 1, "pair": 2, "late": 1}


def test_small_gangs_share_a_node(cluster):
    gangs = (item for name in "abcd" for item in training(name, 2, gpus=1))
    cluster.add(gpu_catalog(), gpu_pool(), *gangs)
    cluster.settle()

    assert (cluster.pending(), cluster.nodes()) == ([], {"gpu8": 1})


def test_it_takes_the_cheapest_domain_that_holds_all_of_it(cluster):
    zones = gpu_catalog(a=(10, 2), b=30, c=20)
    cluster.add(zones, gpu_pool(), *training("train", 3, within=ZONE))
    cluster.settle()

    assert cluster.places() == cluster.nodes(ZONE) == {"c": 3}


def test_room_that_is_there_makes_its_domain_cheaper(cluster):
    present = [node(name, zone="b", **EIGHT) for name in ("b1", "b2")]
    cluster.add(gpu_catalog(a=20, b=30), gpu_pool(), *present, *training("train", 3, within=ZONE))
    cluster.settle()

    assert (cluster.places(), len(cluster.names("NodeClaim"))) == ({"b": 3}, 1)


def test_prepaid_quota_makes_its_domain_cheaper(cluster):
    pools = gpu_pool("paid", 16, only={ZONE: ["b"]}), gpu_pool("hourly", 16)
    shared = cohort({"nodePool": "paid", "prepaid": True}, "hourly")
    cluster.add(gpu_catalog(a=20, b=30), *pools, shared, *training("train", 2, within=ZONE))
    cluster.settle()

    assert (cluster.places(), cluster.hourly()) == ({"b": 2}, 0)


def test_a_later_member_is_launched_for_in_the_gangs_domain(cluster):
    zones, gang = gpu_catalog(a=20, b=30), training("train", 1, within=ZONE)
    cluster.add(zones, gpu_pool(), node("own", zone="b", **EIGHT), *gang)
    cluster.settle()
    cluster.patch("Job/train", spec={"parallelism": 2})
    cluster.settle()

    assert cluster.places() == {"b": 2}


def test_no_domain_has_enough_although_they_have_in_total(cluster):
    cluster.add(gpu_catalog(a=(20, 2), b=(30, 2)), gpu_pool(), *training("train", 3, within=ZONE))
    cluster.settle()

    assert cluster.names("NodeClaim") == []
    assert "with 2 new nodes in a it would still lack 1 member" in cluster.why_waiting()


def test_a_domain_may_be_a_label_that_the_pool_leaves_open(cluster):
    racks = gpu_pool(only={"rack": ["r1", "r2"]})
    present = node("own", rack="r2", **EIGHT)
    cluster.add(gpu_catalog(), racks, present, *training("train", 3, within="rack"))
    cluster.settle()

    assert cluster.places("rack") == cluster.nodes("rack") == {"r2": 3}


def test_nothing_is_launched_for_a_label_that_new_nodes_are_not_known_to_have(cluster):
    cluster.add(gpu_catalog(), gpu_pool(), *training("train", 2, within="rack"))
    cluster.settle()

    assert cluster.names("NodeClaim") == []
    assert "known to have the label rack" in cluster.why_waiting()


def test_a_domain_of_one_node_takes_a_type_that_holds_everyone(cluster):
    small = machine("gpu4", 16, 5, resources={GPU: "4"})
    cluster.add(gpu_catalog(small), gpu_pool(), *training("train", 2, gpus=4, within=HOSTNAME))
    cluster.settle()

    assert cluster.places(TYPE) == {"gpu8": 2}


def test_members_that_must_be_together_leave_a_present_node_that_is_a_dead_end(cluster):
    gang = training("train", 2, spec=neighbours("train", ZONE))
    cluster.add(gpu_catalog(), gpu_pool(), node("own", zone="far", **EIGHT), *gang)
    cluster.settle()

    assert cluster.places() == {"a": 2}


def test_a_launch_beats_preempting(cluster):
    busy = node("own", **EIGHT), pod("low", on="own", spec=ONE_NODE)
    group, job = plugins_training("train", 2, priority_class="high")
    cluster.add(gpu_catalog(), gpu_pool(), priority_class("high", 9), *busy, group, job)
    cluster.settle()

    assert (cluster.pending(), cluster.removed()) == ([], [])


def lending(cluster, borrower, *, lent=32, reclaim="Any"):
    """Let `red`, which has no quota, run `borrower` on that of `blue`."""
    pools = gpu_pool("red", 0), gpu_pool("blue", lent), cohort("red", "blue", reclaim=reclaim)
    cluster.add(gpu_catalog(), *pools, *borrower)
    cluster.settle()
    assert not cluster.pending()


def test_a_lender_reclaims_all_that_its_gang_lacks_and_no_more(cluster):
    lending(cluster, [serving("guest", 3, "red")])
    cluster.add(*training("train", 3, team="blue"))
    cluster.settle()

    assert cluster.nodes(POOL) == {"blue": 3, "red": 1}
    assert len(cluster.removed("evicted")) == 2


def test_nobody_is_evicted_for_a_gang_that_would_still_be_short(cluster):
    kept = pod("kept", annotations=DO_NOT_DISRUPT, node_selector={"team": "red"}, spec=ONE_NODE)
    lending(cluster, [serving("guest", 2, "red"), kept])
    cluster.add(*training("train", 4, team="blue"), *training("huge", 5, team="blue"))
    cluster.settle()

    assert (cluster.nodes(POOL), cluster.removed()) == ({"red": 3}, [])


@pytest.mark.parametrize(
    ("guest", "evicted"),
    [
        (training("guest", 3, team="red", whole=True), 3),
        (training("guest", 3, team="red"), 1),
        (plugins_training("guest", 3, team="red"), 3),
        (plugins_training("guest", 3, minimum=2, team="red"), 1),
    ],
    ids=["all", "single", "no mode", "no mode, above its minimum"],
)
def test_reclaim_takes_a_gang_whole_unless_it_may_lose_a_member(cluster, guest, evicted):
    lending(cluster, guest, lent=24)
    cluster.add(serving("owner", 1, "blue"))
    cluster.settle()

    assert not cluster.pending(app="owner")
    assert len(cluster.removed("evicted")) == len(cluster.pending(app="guest")) == evicted


def test_what_protects_one_member_protects_a_whole_gang_from_reclaim(cluster):
    guest = training("guest", 3, team="red", whole=True)
    lending(cluster, [*guest, budget("guest", min_available=2, app="guest")], lent=24)
    cluster.add(serving("owner", 1, "blue"))
    cluster.settle()

    assert cluster.removed() == []


def test_reclaim_takes_a_lone_pod_before_a_gang(cluster):
    lending(cluster, [serving("lone", 1, "red")], lent=24)
    cluster.wait(60)
    cluster.add(*training("guest", 2, team="red", whole=True))
    cluster.settle()
    cluster.add(serving("owner", 1, "blue"))
    cluster.settle()

    assert [name.partition("-")[0] for name in cluster.removed("evicted")] == ["lone"]


@pytest.mark.parametrize(
    ("gang", "is_moved"),
    [
        (training("train", 2, gpus=4), True),
        (training("train", 2, gpus=4, whole=True), False),
        (training("train", 2, gpus=4, within=ZONE), False),
        (plugins_training("train", 2, gpus=4), False),
        (plugins_training("train", 2, gpus=4, minimum=1), True),
    ],
    ids=["single", "all", "topology", "no mode", "minimum of 1"],
)
@pytest.mark.parametrize("cause", ["saving", "drift"])
def test_members_are_moved_only_if_their_policy_allows(cluster, gang, is_moved, cause):
    dear = machine("gpu4", 16, 9, resources={GPU: "4"})
    cluster.add(gpu_catalog(dear), gpu_pool(consolidate_after="0s"), *gang)
    cluster.settle()
    cluster.wait("1h")
    relabelled = patched(gpu_pool(), spec={"template": {"metadata": {"labels": {"image": "2"}}}})
    cluster.add(gpu_catalog(dear, a=10) if cause == "saving" else relabelled)
    cluster.restart()
    cluster.settle()

    assert (bool(cluster.removed("evicted")), cluster.pending()) == (is_moved, [])


def test_a_gang_is_consolidated_once_its_group_allows_it(cluster):
    dear, gang = machine("gpu4", 16, 9, resources={GPU: "4"}), gang_job("train", 2, gpus=4)
    pools = gpu_catalog(dear), gpu_pool(consolidate_after="0s")
    cluster.add(*pools, kubernetes_group("train", 2, whole=True), gang)
    cluster.settle()
    cluster.add(gpu_catalog(dear, a=10))
    cluster.settle()
    single = {"disruptionMode": {"all": None, "single": {}}}
    cluster.patch("PodGroup/train", spec=single)
    cluster.settle()

    assert cluster.nodes() == {"gpu8": 1}
