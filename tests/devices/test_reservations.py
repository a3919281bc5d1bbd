"""A reservation holds no device of a claim, and never seems to."""

import pytest

from tests.support.builders import deployment, node, pod, reservation, reservation_set
from tests.support.clouds import CloudStory, catalog, machine, pool
from tests.support.devices import (
    DRIVER,
    claim_template,
    device,
    device_class,
    resource_slice,
    using,
)

GPU = "example.com/gpu"
OWN = using(template="gpu")
ML = {"app": "ml"}
DRIVEN = machine("driven", 4, 1, resourceSlices=[{"driver": DRIVER, "devices": [device("gpu")]}])


@pytest.fixture
def story():
    story = CloudStory()
    story.add(device_class(extendedResourceName=GPU), claim_template())
    return story


def status(story, name="spare"):
    story.settle()
    return story.get(f"Reservation/{name}")["status"]


@pytest.mark.parametrize("nodes", [[], [node("n1"), resource_slice("n1")]], ids=["none", "one"])
@pytest.mark.parametrize(
    ("asks", "advice"),
    [
        ({"spec": {"template": {"spec": OWN}}}, "set that to []"),
        ({"resources": {GPU: 1}}, "remove"),
    ],
    ids=["claim", "backed"],
)
def test_it_stays_pending_says_what_to_do_and_buys_no_node(story, nodes, asks, advice):
    story.add(*nodes, catalog(DRIVEN), pool(), reservation("spare", cpu=1, owners=ML, **asks))

    assert status(story)["phase"] == "Pending"
    assert advice in status(story)["conditions"][0]["message"]
    assert not story.all("NodeClaim")


def test_it_holds_a_backed_resource_where_a_device_plugin_lists_it(story):
    story.add(catalog(DRIVEN, machine("plugin", 4, 2, resources={GPU: "1"})), pool())
    story.add(reservation("spare", resources={GPU: 1}, owners=ML))
    assert (status(story)["phase"], story.nodes()) == ("Pending", {})

    story.add(node("shows-the-plugin", resources={GPU: "1"}, cordoned=True))
    assert (status(story)["phase"], story.nodes()["plugin"]) == ("Available", 1)


@pytest.mark.parametrize(
    "change",
    [
        ("Node/n1", {"status": {"allocatable": {GPU: "0"}}}),
        ("Reservation/spare", {"spec": {"template": {"spec": OWN}}}),
    ],
    ids=["the plugin goes", "it gets a claim"],
)
def test_one_that_is_available_is_not_intact_once_it_does_not_hold_its_devices(story, change):
    story.add(node("n1", resources={GPU: "1"}), reservation("spare", resources={GPU: 1}, owners=ML))
    assert status(story)["phase"] == "Available"
    story.patch(change[0], **change[1])

    assert ("Intact", "False") in [
        (one["type"], one["status"]) for one in status(story)["conditions"]
    ]


@pytest.mark.parametrize("asks", [{"spec": OWN}, {"resources": {GPU: 1}}], ids=["claim", "backed"])
def test_an_owner_uses_reserved_cpu_only_on_a_node_that_has_its_device(story, asks):
    story.add(node("bare"), node("gpus"), resource_slice("gpus"))
    story.add(*(reservation(name, cpu=4, owners=ML, on=name) for name in ("bare", "gpus")))
    story.add(*(pod(name, cpu=1, **asks, **ML) for name in ("first", "second")))
    story.settle()

    assert (story.reservation_of("first"), story.pending()) == ("gpus", ["second"])


def test_a_set_for_a_workload_with_claims_reserves_the_rest_once_it_is_told_to(story):
    workload = deployment("ml", 0, cpu=1, spec=OWN)
    story.add(node("n1"), resource_slice("n1"), workload, reservation_set("ml", target=workload))
    story.settle()
    [member] = story.names("Reservation")
    assert "set that to []" in str(status(story, member))
    assert not story.get("ReservationSet/ml")["status"].get("availableReplicas")

    without = {"spec": {"template": {"spec": {"resourceClaims": []}}}}
    story.patch("ReservationSet/ml", spec={"template": without})
    story.settle()
    assert story.get("ReservationSet/ml")["status"]["availableReplicas"] == 1
