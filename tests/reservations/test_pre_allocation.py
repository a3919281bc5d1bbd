import pytest

from tests.support.builders import node, pod, reservation

WEB = {"app": "web"}
REQUIRED = {"scheduling.koordinator.sh/pre-allocation-required": "true"}
OFFERED = {"pod.koordinator.sh/is-pre-allocatable": "true"}
RANK = "pod.koordinator.sh/pre-allocatable-priority"


def pre_allocating(*, cpu, owners=WEB, how=None, **rest):
    spec = {"preAllocation": True, "preAllocationPolicy": how}
    return reservation("r", cpu=cpu, owners=owners, spec=spec, **rest)


def taken(cluster):
    return sorted(member.name for member in cluster.pods() if member.allocation)


def message(cluster):
    return cluster.get("Reservation/r")["status"]["conditions"][0]["message"]


@pytest.mark.parametrize("policy", [None, "Aligned", "Restricted"])
def test_it_takes_the_one_pod_that_fills_it_best_under_any_policy(cluster, policy):
    cluster.add(node("n1", cpu=8), pre_allocating(cpu=3, policy=policy))
    cluster.add(*(pod(f"of-{cpu}", cpu=cpu, on="n1", **WEB) for cpu in (1, 2, 4)))
    cluster.settle()

    assert taken(cluster) == ["of-2"]


def test_with_several_allowed_it_stops_once_the_node_fits(cluster):
    cluster.add(node("n1", cpu=6), pre_allocating(cpu=4, how={"enableMultiple": True}))
    cluster.add(pod("a", cpu=2, on="n1", **WEB), *(pod(n, cpu=1, on="n1", **WEB) for n in "bcd"))
    cluster.settle()

    assert taken(cluster) == ["a", "b"]


def test_with_several_allowed_it_skips_a_pod_that_would_overflow(cluster):
    cluster.add(node("n1", cpu=6), pre_allocating(cpu=4, how={"enableMultiple": True}))
    cluster.add(*(pod(f"of-{cpu}", cpu=cpu, on="n1", **WEB) for cpu in (1, 2, 3)))
    cluster.settle()

    assert taken(cluster) == ["of-1", "of-3"]


def test_cluster_mode_takes_the_highest_ranked_pod_on_offer_whoever_owns_it(cluster):
    cluster.add(node("n1", cpu=6), pre_allocating(cpu=2, how={"mode": "Cluster"}))
    cluster.add(pod("owner", cpu=2, on="n1", **WEB))
    for name, rank in (("low", "1"), ("high", "9")):
        cluster.add(pod(name, cpu=2, on="n1", labels=OFFERED, annotations={RANK: rank}))
    cluster.settle()

    assert taken(cluster) == ["high"]


def test_with_no_candidate_it_is_placed_as_usual_and_never_adopts_later(cluster):
    cluster.add(node("n1"), pre_allocating(cpu=2))
    cluster.settle()
    cluster.add(pod("late", cpu=1, on="n1", **WEB))
    cluster.settle()

    assert (cluster.node_of("Reservation/r"), taken(cluster)) == ("n1", [])


def test_one_that_requires_a_pod_waits_for_it_and_says_so(cluster):
    cluster.add(node("n1", cpu=2), node("n2", cpu=2), pre_allocating(cpu=2, labels=REQUIRED))
    cluster.add(pod("small", cpu=1, on="n2", **WEB), pod("filler", cpu=1, on="n2"))
    cluster.settle()
    assert message(cluster) == (
        "0/2 nodes are available: "
        "1 node(s) no pod match reservation with pre allocation required, "
        "1 node(s) no pod(s) to meet the pre-allocation requirements."
    )

    cluster.add(pod("web", cpu=2, **WEB))
    cluster.settle()
    assert (cluster.node_of("Reservation/r"), taken(cluster)) == ("n1", ["web"])


def test_it_finds_pods_through_label_selectors_only(cluster):
    cluster.add(node("n1", cpu=2), pod("web", cpu=2, on="n1"))
    cluster.add(pre_allocating(cpu=2, owners=[{"object": {"name": "web"}}]))
    cluster.settle()

    assert (cluster.node_of("Reservation/r"), taken(cluster)) == (None, [])


def test_it_passes_over_a_pod_that_was_once_in_another_reservation(cluster):
    mark = {"scheduling.koordinator.sh/reservation-allocated": '{"name":"old","uid":"gone"}'}
    cluster.add(node("n1", cpu=2), pod("web", cpu=2, on="n1", annotations=mark, **WEB))
    cluster.add(pre_allocating(cpu=2))
    cluster.settle()

    assert cluster.node_of("Reservation/r") is None


def test_it_does_not_use_up_a_single_use_reservation(cluster):
    cluster.add(node("n1", cpu=2), pod("web", cpu=2, on="n1", **WEB))
    cluster.add(pre_allocating(cpu=2, once=True))
    cluster.settle()

    assert (cluster.node_of("Reservation/r"), taken(cluster)) == ("n1", ["web"])
