"""Room that is estimated, because a member's pools can launch far more than is wanted."""

import random

import pytest

import moorage
from moorage.api.core.pod import Pod
from tests.support.asking import fit
from tests.support.builders import HOSTNAME, ZONE, deployment, node, pod
from tests.support.clouds import (
    TYPE,
    CloudStory,
    catalog,
    machine,
    neighbours,
    pool,
    preferring,
    spread,
)
from tests.support.fleets import inside, member, policy

TERM = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOSTNAME}
WISH = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": TERM}]}
RATHER_APART = {"affinity": {"podAntiAffinity": WISH}}
APART = neighbours("web", HOSTNAME, kind="podAntiAffinity")
EVEN = spread("web", ZONE)


def ample_and_exact(objects, wanted, **spec):
    cluster = CloudStory()
    cluster.add(*objects, pod("web", app="web", phase="Succeeded", **spec))
    cluster.settle()
    inspector, model = (
        cluster.simulation.engine.inspect,
        cluster.state.get(Pod, ("default", "web")),
    )
    return inspector.ample_replicas(model, wanted, ()), inspector.spare_replicas(model, wanted)


def test_an_estimate_is_close_to_the_exact_count():
    estimated = 0
    for seed in range(20):
        rng = random.Random(seed)
        types = [
            machine(f"c{cpus}", cpus, cpus * rng.uniform(0.8, 1.2), zones="abc")
            for cpus in rng.sample([2, 4, 8, 16], 2)
        ]
        rules = [{}, APART, EVEN, RATHER_APART, EVEN | RATHER_APART][seed % 5]
        limit = rng.randint(400, 600) * (3 if rules is APART else 1)
        objects = [catalog(*types), pool(limits={"cpu": str(limit)}), node("n", cpu=6, zone="a")]
        size = f"{rng.randint(700, 1900)}m"
        ample, exact = ample_and_exact(objects, rng.randint(1, 20), cpu=size, spec=rules)
        if ample is not None:
            estimated += 1
            # The solver leaves room unused for pods that are both spread and rather apart.
            error = 0.2 if rules == EVEN | RATHER_APART else 0.03
            assert ample == pytest.approx(exact, rel=error), seed
    assert estimated >= 15


SMALL, HUGE = machine("small", 2, 1, zones="ab"), machine("huge", 500, 200, zones="ab")
ROOMY = machine("roomy", 600, 1, zones="ab", resources={"pods": "600"})
FULL = [node(zone, cpu="1m", zone=zone) for zone in "ab"]


@pytest.mark.parametrize(
    ("objects", "rules", "fitting"),
    [
        pytest.param([catalog(ROOMY), *FULL], EVEN, 1, id="one node cannot be in two zones"),
        pytest.param([catalog(SMALL), node("n", cpu="1m", zone="c")], EVEN, 2, id="a full zone"),
        pytest.param([catalog(SMALL, HUGE)], neighbours("web", HOSTNAME), 30, id="affinity"),
        pytest.param(
            [catalog(SMALL)], neighbours("web", ZONE, kind="podAntiAffinity"), 2, id="one a zone"
        ),
        pytest.param([catalog(machine("rare", 2, 1, reserved=1))], {}, 1000, id="a stock"),
        pytest.param([catalog(SMALL, HUGE)], preferring(TYPE, "huge"), 60, id="a preference"),
    ],
)
def test_room_is_counted_where_more_than_the_limit_decides_it(objects, rules, fitting):
    ample, exact = ample_and_exact([*objects, pool(limits={"cpu": "1000"})], 5, cpu=1, spec=rules)
    assert ample is None
    assert exact == fitting


def test_ample_room_weighs_as_exact_room_does_and_all_that_is_delivered_is_bound():
    objects = [catalog(machine("c4", 4, 1, zones="ab")), pool(limits={"cpu": "900"})]
    hub = [member("b", 90), deployment("web", 22, cpu=1, spec=EVEN)]
    result = moorage.plan(hub, policy(), clusters={"a": objects}, now="2026-01-01T00:00:00Z")
    assert result.assigned == {"Deployment/default/web": {"a": 20, "b": 2}}
    assert result.members["a"].pending == {}


def test_a_member_with_ample_room_ends_up_consolidated():
    types = catalog(machine("c1", 1, 1), machine("c4", 4, 2))
    objects = [types, pool(limits={"cpu": "900"}, disruption={"consolidateAfter": "0s"})]
    hub = [deployment(f"web-{number}", cpu=1) for number in range(4)]
    result = moorage.plan(hub, policy(), clusters={"a": objects}, now="2026-01-01T00:00:00Z")
    nodes = [item for item in result.objects() if item["kind"] == "Node"]
    assert [item["metadata"]["labels"][TYPE] for item in nodes] == ["c4"]


def test_an_answer_shows_the_count_and_not_the_estimate():
    objects = [catalog(machine("c4", 4, 1, zones="abc")), pool(limits={"cpu": "404"})]
    ample, exact = ample_and_exact(objects, 1, cpu=1, spec=EVEN)
    web = deployment("web", 0, cpu=1, spec=EVEN)

    room = fit("Deployment/web", member("a"), *inside("a", *objects), policy(), web)

    assert ample < exact == room["replicas"]
