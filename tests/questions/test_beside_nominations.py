"""A nominated pod takes room on its node, although it has never been bound."""

import pytest

from tests.support.asking import explain, fit, plan
from tests.support.builders import HOSTNAME, deployment, node, pod

# The nominee waits for `old` to end, which in a plan it never does.
NOMINEE_ON_N1 = (
    node("n1", cpu=8),
    pod("old", cpu=4, on="n1", terminating=True, priority=0),
    pod(
        "next", cpu=6, priority=10, node_selector={HOSTNAME: "n1"},
        status={"nominatedNodeName": "n1"},
    ),
)  # fmt: skip


def test_a_node_whose_room_is_promised_to_a_nominee_was_no_candidate():
    objects = *NOMINEE_ON_N1, node("n2"), deployment("web", 1, cpu=1)

    landing = explain("Deployment/web", *objects)["landing"]

    assert landing["story"] == "No other node would take it: 1 Insufficient cpu."


def test_a_nominee_was_not_in_the_way_of_a_pod_of_higher_priority():
    objects = *NOMINEE_ON_N1, node("n2"), pod("urgent", cpu=1, priority=20)

    landing = explain("Pod/urgent", *objects)["landing"]

    assert (landing["candidates"], landing["runnerUp"]) == (2, "n1")


def test_a_nominee_is_not_in_its_own_way():
    (refusal,) = explain("Pod/next", *NOMINEE_ON_N1)["refusals"]

    assert refusal["rules"][0]["detail"] == "Needs 6; the nearest node, n1, has 4 free."


@pytest.mark.parametrize(("priority", "more"), [(0, 3), (10, 3), (20, 7)])
def test_fit_leaves_a_nominee_its_room_unless_the_pod_outranks_it(priority, more):
    objects = *NOMINEE_ON_N1, node("n2"), pod("web", cpu=1, priority=priority)

    assert fit("Pod/web", *objects)["replicas"] == more


@pytest.mark.parametrize("outage", ["lose", "drain"])
def test_an_outage_does_not_move_pods_into_a_nominees_room(outage):
    web = pod("web-1", cpu=1, on="n2", owner="ReplicaSet/web")

    result = plan(*NOMINEE_ON_N1, node("n2"), web, **{outage: ["Node/n2"]})

    assert result.placed == {"Pod/default/old": "n1"}
    assert len(result.pending) == 2
