import pytest

from tests.support.builders import ZONE, controller, node, pod, reservation

WEB = {"app": "web"}


def adopting(name="r", **rest):
    return reservation(name, adopts=True, **{"cpu": 2, "owners": WEB} | rest)


@pytest.mark.parametrize(
    "owner", [{"object": {"name": "web"}}, {"controller": controller("ReplicaSet/web")}]
)
def test_owners_named_without_labels_are_adopted_and_marked(cluster, owner):
    cluster.add(node("n1", cpu=2), pod("web", cpu=2, on="n1", owner="ReplicaSet/web"))
    cluster.add(adopting(owners=[owner]))
    cluster.settle()

    assert cluster.reservation_of("web") == "r"
    assert cluster.get("Pod/web")["metadata"]["annotations"]["moorage.dev/adopted"] == "true"


def test_opting_in_later_adopts_at_once(cluster):
    cluster.add(node("n1"), pod("web", cpu=2, on="n1", **WEB), reservation("r", cpu=2, owners=WEB))
    cluster.settle()
    cluster.add(adopting())
    cluster.settle()

    assert cluster.reservation_of("web") == "r"


def test_the_owner_of_an_expired_reservation_is_adopted_by_another(cluster):
    cluster.add(node("n1"), reservation("old", cpu=2, owners=WEB, ttl="1h"))
    cluster.add(pod("web", cpu=2, **WEB))
    cluster.settle()
    cluster.add(adopting())
    cluster.settle()
    cluster.wait("2h")
    cluster.settle()

    assert cluster.reservation_of("web") == "r"


def test_a_pod_must_fit_every_reserved_resource_even_under_aligned(cluster):
    cluster.add(node("n1"), pod("web", cpu=1, memory="2Gi", on="n1", **WEB))
    cluster.add(adopting(memory="1Gi", policy="Aligned"))
    cluster.settle()

    assert (cluster.node_of("Reservation/r"), cluster.reservation_of("web")) == ("n1", None)


def test_it_adopts_on_a_node_whose_pod_slots_are_all_taken(cluster):
    cluster.add(node("n1", cpu=2, pods=1), pod("old", cpu=2, on="n1", **WEB), adopting())
    cluster.settle()
    cluster.finish("old")
    cluster.add(pod("outsider"), pod("new", cpu=2, **WEB))
    cluster.settle()

    assert (cluster.reservation_of("new"), cluster.pending()) == ("r", ["outsider"])


def test_it_adopts_the_owner_that_has_its_host_port(cluster):
    cluster.add(node("n1"), pod("web", cpu=2, host_port=80, on="n1", **WEB), adopting(host_port=80))
    cluster.settle()

    assert cluster.reservation_of("web") == "r"


@pytest.mark.parametrize("obstacle", [{"zone": "b"}, {"taints": ["gpu"]}, {"cordoned": True}])
def test_it_moves_only_to_a_node_that_its_template_allows(cluster, obstacle):
    cluster.add(node("n1", zone="a"), adopting(node_selector={ZONE: "a"}))
    cluster.settle()
    cluster.add(node("n2", **{"zone": "a"} | obstacle), pod("web", cpu=2, on="n2", **WEB))
    cluster.settle()

    assert (cluster.node_of("Reservation/r"), cluster.reservation_of("web")) == ("n1", None)


def test_it_moves_as_soon_as_the_remainder_fits(cluster):
    cluster.add(node("n1"), adopting())
    cluster.settle()
    cluster.add(node("n2", cpu=2), pod("web", cpu=1, on="n2", **WEB), pod("filler", cpu=1, on="n2"))
    cluster.settle()
    assert cluster.node_of("Reservation/r") == "n1"

    cluster.finish("filler")
    cluster.settle()
    assert cluster.node_of("Reservation/r") == "n2"


def test_it_does_not_move_for_an_owner_that_another_can_adopt_in_place(cluster):
    cluster.add(node("n1"), node("n2"), adopting("far"))
    cluster.settle()
    cluster.add(adopting("near", on="n2"))
    cluster.settle()
    cluster.add(pod("web", cpu=2, on="n2", **WEB))
    cluster.settle()

    assert (cluster.reservation_of("web"), cluster.node_of("Reservation/far")) == ("near", "n1")


def test_it_follows_an_owner_that_was_bound_in_the_same_pass(cluster):
    cluster.add(node("n1", zone="a"), adopting())
    cluster.settle()
    cluster.add(node("n2", zone="b"), pod("web", cpu=2, node_selector={ZONE: "b"}, **WEB))
    cluster.settle()

    assert (cluster.node_of("Reservation/r"), cluster.reservation_of("web")) == ("n2", "r")


def test_room_that_adoption_frees_spares_a_victim(cluster):
    cluster.add(node("n1", cpu=5), adopting(), pod("lowly", cpu=1, on="n1", priority=0))
    cluster.settle()
    cluster.add(pod("web", cpu=2, on="n1", priority=9, **WEB), pod("urgent", cpu=1, priority=5))
    cluster.settle()

    assert (cluster.node_of("urgent"), cluster.removed("preempted")) == ("n1", [])


@pytest.mark.parametrize(
    "labels", [{"scheduling.koordinator.sh/reservation-ignored": "true"}, {"app": "other"}]
)
def test_outsiders_and_pods_that_ignore_reservations_are_not_adopted(cluster, labels):
    cluster.add(node("n1"), pod("web", cpu=2, on="n1", labels=WEB | labels), adopting())
    cluster.settle()

    assert cluster.reservation_of("web") is None


def test_on_a_full_node_it_finds_the_owners_that_together_cover_it(cluster):
    cluster.add(node("n1", cpu=7), adopting(cpu=4))
    cluster.add(
        *(pod(name, cpu=cpu, on="n1", **WEB) for name, cpu in zip("abc", (3, 2, 2), strict=True))
    )
    cluster.settle()

    assert [cluster.reservation_of(name) for name in "abc"] == [None, "r", "r"]


def test_of_equal_owners_it_adopts_the_one_that_would_otherwise_be_in_its_way(cluster):
    cluster.add(node("n1"), pod("a", cpu=2, on="n1", **WEB))
    cluster.add(pod("b", cpu=2, host_port=80, on="n1", **WEB), adopting(host_port=80))
    cluster.settle()

    assert [cluster.reservation_of(name) for name in "ab"] == [None, "r"]
