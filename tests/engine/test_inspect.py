"""The engine's read interface."""

import pytest

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.reasons import FilterReason, FilterRule, LaunchRule, QuotaShortage
from tests.support.builders import HOSTNAME, node, pod, reservation
from tests.support.clouds import KEPT, catalog, machine, pool
from tests.support.slow_motion import SlowMotion

APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
        ]
    }
}


def settled(*objects, **settings):
    cluster = SlowMotion(**settings)
    cluster.add(*objects)
    cluster.settle()
    return cluster


def stored_pod(cluster, name):
    return cluster.state.get(Pod, ("default", name))


def test_a_diagnosis_gives_its_reasons_as_values():
    cluster = settled(
        node("small", cpu=1),
        node("tainted", taints=["team=x"]),
        catalog(machine("m.4", 4, 0.2)),
        pool(limits={"cpu": "2"}, disruption=KEPT),
        pod("big", cpu=2),
        provisioner="full",
    )

    diagnosis = cluster.engine.inspect.diagnose(stored_pod(cluster, "big"))

    assert {found.reason: found.nodes for found in diagnosis.rejections} == {
        FilterReason(FilterRule.TAINT): 1,
        FilterReason(FilterRule.RESOURCES, "cpu"): 1,
    }
    (reason,) = diagnosis.launch_reasons
    assert (reason.pool, reason.rule) == ("general", LaunchRule.LIMIT)
    assert reason.shortage == QuotaShortage("cpu", usage=0, nominal=2000, lent=0, needed=4000)
    assert not diagnosis.preemption_may_help


@pytest.mark.parametrize(("rules", "more"), [({}, 7), ({"affinity": APART}, 1)])
def test_finding_what_would_fill_the_nodes_leaves_them_as_they_were(rules, more):
    web = pod("web", cpu=1, app="web")
    web["spec"] |= rules
    cluster = settled(node("n1"), node("n2"), web)
    inspector, model = cluster.engine.inspect, stored_pod(cluster, "web")

    filling = inspector.fill(model)

    assert filling.pods == inspector.spare_replicas(model, 0) == more
    assert inspector.free("cpu", inspector.nodes()) == [3000, 4000]
    cluster.engine.observe(filling.objects)
    assert inspector.spare_replicas(model, 0) == 0


def test_a_node_in_flight_and_what_waits_for_it_are_not_taken_for_present():
    cluster = settled(node("n1"), node("n2"), pod("web", cpu=1), provisioner="full")
    nodes = {stored.uid for stored in cluster.state.objects(Node)}
    cluster.add(catalog(machine("m.16", 16, 0.8)), pool(disruption=KEPT))
    cluster.add(pod("big", cpu=5), reservation("held", cpu=5, owners={"app": "db"}))
    cluster.settle()  # No cloud delivers the node.
    inspector, web = cluster.engine.inspect, stored_pod(cluster, "web")

    ranking = inspector.rank_nodes(web, earlier=nodes)

    assert inspector.pools.claims_in_flight() >= 1
    assert (ranking.candidates, ranking.runner_up, ranking.ties) == (2, "n2", 1)
    assert [present.name for present in inspector.allowed_nodes(web)] == ["n1", "n2"]
    assert inspector.fill(web).pods == 7
