import json

import pytest

from tests.support.builders import ZONE, node, patched, pod, reservation

WEB = {"app": "web"}
WITHHELD = {"node.koordinator.sh/reservation": '{"resources": {"cpu": "1"}}'}
CPU_ONLY = {"scheduling.koordinator.sh/reservation-restricted-options": '{"resources": ["cpu"]}'}
TAINTED = {"taints": [{"key": "team", "value": "ml", "effect": "NoSchedule"}]}


def insisting(name="web", *, cpu=1, memory=None, also=None, **affinity):
    annotations = {"scheduling.koordinator.sh/reservation-affinity": json.dumps(affinity)}
    return pod(name, cpu=cpu, memory=memory, annotations=annotations | (also or {}), **WEB)


def naming(name, **rest):
    annotations = {"scheduling.koordinator.sh/reservation-affinity": json.dumps({"name": name})}
    return pod("web", annotations=annotations, **WEB, **rest)


def test_what_is_withheld_goes_to_neither_owners_nor_outsiders(cluster):
    cluster.add(node("n1", cpu=3), reservation("r", cpu=3, owners=WEB, annotations=WITHHELD))
    cluster.add(*(pod(name, cpu=1, **WEB) for name in "abc"), pod("outsider", cpu=1))
    cluster.settle()

    assert cluster.pending() == ["c", "outsider"]


def test_adoption_leaves_what_is_withheld(cluster):
    cluster.add(node("n1", cpu=4), *(pod(name, cpu=1, on="n1", **WEB) for name in "abc"))
    cluster.add(reservation("r", cpu=3, owners=WEB, adopts=True, annotations=WITHHELD))
    cluster.settle()

    assert cluster.get("Reservation/r")["status"]["allocated"] == {"cpu": "2"}


@pytest.mark.parametrize(("options", "joins"), [(None, None), (CPU_ONLY, "r")])
def test_restricted_options_let_other_resources_overflow(cluster, options, joins):
    sizes = {"cpu": 2, "memory": "1Gi"}
    cluster.add(reservation("r", owners=WEB, policy="Restricted", annotations=options, **sizes))
    cluster.add(node("n1"), pod("web", cpu=1, memory="2Gi", **WEB))
    cluster.settle()

    assert (cluster.node_of("web"), cluster.reservation_of("web")) == ("n1", joins)


def test_reserved_pods_cap_the_owners_of_a_restricted_reservation(cluster):
    cluster.add(reservation("r", cpu=4, resources={"pods": 2}, owners=WEB, policy="Restricted"))
    cluster.add(node("n1"), *map(insisting, "abc"))
    cluster.settle()

    assert cluster.pending() == ["c"]
    assert "1 Reservation(s) Too many pods" in cluster.why_pending("c")


def test_an_owner_that_asks_for_nothing_reserved_joins_only_if_it_insists(cluster):
    cluster.add(node("n1"), reservation("r", cpu=1, owners=WEB))
    cluster.add(pod("plain", memory="1Gi", **WEB), insisting("keen", cpu=None, memory="1Gi"))
    cluster.settle()

    assert (cluster.reservation_of("plain"), cluster.reservation_of("keen")) == (None, "r")


def test_affinity_sees_the_nodes_labels_under_the_reservations_own(cluster):
    cluster.add(node("n1", zone="a", tier="gold"), node("n2", zone="b", tier="gold"))
    cluster.add(reservation("overridden", cpu=1, owners=WEB, on="n2", tier="tin"))
    cluster.add(reservation("wrong-zone", cpu=1, owners=WEB, on="n1"))
    cluster.add(reservation("right", cpu=3, owners=WEB, on="n2"))
    cluster.add(insisting(reservationSelector={"tier": "gold", ZONE: "b"}))
    cluster.settle()

    assert cluster.reservation_of("web") == "right"


def test_naming_a_reservation_overrides_its_taints(cluster):
    cluster.add(node("n1"), reservation("r", cpu=1, owners=WEB, spec=TAINTED), naming("r", cpu=1))
    cluster.settle()

    assert cluster.reservation_of("web") == "r"


def test_one_that_is_being_deleted_keeps_its_room_and_admits_nobody_new(cluster):
    cluster.add(node("n1", cpu=2), reservation("r", cpu=2, owners=WEB))
    cluster.settle()
    cluster.patch("Reservation/r", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    cluster.add(pod("web", cpu=1, **WEB))
    cluster.settle()

    assert "1 Reservation(s) is unschedulable" in cluster.why_pending("web")


EXACT = {"scheduling.koordinator.sh/exact-match-reservation": '{"resourceNames": ["cpu"]}'}


@pytest.mark.parametrize(
    ("spec", "owner", "remark"),
    [
        (None, insisting(reservationSelector={"a": "b"}), "didn't match affinity rules"),
        (None, naming("other", cpu=1), "didn't match the requested reservation name"),
        ({"unschedulable": True}, insisting(), "is unschedulable"),
        (None, insisting(also=EXACT), "is not exact matched"),
        (TAINTED, insisting(), "had untolerated taint {team: ml}"),
    ],
)
def test_a_refused_owner_is_told_why_in_koordinators_words(cluster, spec, owner, remark):
    cluster.add(node("n1"), reservation("r", cpu=2, owners=WEB, spec=spec), owner)
    cluster.settle()

    assert cluster.why_pending("web").startswith(
        "0/1 nodes are available: 1 node(s) no reservations match reservation affinity, "
        f"1 Reservation(s) {remark}, 1 Reservation(s) matched owner total."
    )


def test_an_owner_that_names_a_full_reservation_is_given_the_figures(cluster):
    cluster.add(node("n1", cpu=8), reservation("r", cpu=4, owners=WEB, policy="Restricted"))
    cluster.add(pod("first", cpu=3, **WEB), naming("r", cpu=2))
    cluster.settle()

    figures = "Reservation(s) Insufficient cpu, requested: 2000, used: 3000, capacity: 4000"
    assert figures in cluster.why_pending("web")


def test_an_aligned_owner_is_told_when_the_node_cannot_top_it_up(cluster):
    cluster.add(node("n1", cpu=2), reservation("r", cpu=1, owners=WEB), insisting(cpu=3))
    cluster.settle()

    assert "1 Insufficient cpu by node" in cluster.why_pending("web")


def test_a_pod_with_an_unreadable_affinity_waits_and_is_told_the_field(cluster):
    broken = {"annotations": {"scheduling.koordinator.sh/reservation-affinity": "{"}}
    cluster.add(node("n1"), patched(pod("web", cpu=1), metadata=broken))
    cluster.settle()

    assert "reservation-affinity" in cluster.why_pending("web")
