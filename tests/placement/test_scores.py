from collections import Counter

from tests.support.builders import deployment, manifest, node, pod
from tests.support.plain_rules import PREFERRED
from tests.support.stories import Story


def test_replicas_spread_over_nodes_by_default(cluster):
    cluster.add(node("vast", cpu=64, memory="256Gi"), node("small", cpu=2, memory="4Gi"))
    cluster.add(deployment("web", 4, cpu="250m", memory="256Mi"))
    cluster.settle()

    assert cluster.placement() == {"vast": 2, "small": 2}


def test_replicas_spread_over_zones_by_default(cluster):
    cluster.add(node("a1", zone="a"), node("a2", zone="a"), node("b1", cpu=3, zone="b"))
    cluster.add(deployment("web", 2, cpu="100m"))
    cluster.settle()

    assert cluster.placement() == {"a1": 1, "b1": 1}


def test_bare_pods_spread_only_when_a_service_selects_them():
    def placement(*more):
        story = Story()
        story.add(node("vast", cpu=64, memory="256Gi"), node("small", cpu=2, memory="4Gi"), *more)
        story.add(*(pod(f"web-{index}", cpu="250m", app="web") for index in range(2)))
        story.settle()
        return story.placement()

    service = manifest("v1", "Service", "web", spec={"selector": {"app": "web"}})
    assert placement() == {"vast": 2}
    assert placement(service) == {"vast": 1, "small": 1}


def test_packing_fills_one_node_before_the_next():
    story = Story(strategy="pack")
    story.add(*(node(f"n{index}") for index in range(4)), deployment("web", 6, cpu=1))
    story.settle()

    assert sorted(story.placement().values()) == [2, 4]


def test_a_node_that_lists_no_memory_is_scored_by_cpu_alone(cluster):
    cluster.add(node("cpu-only", cpu=64, memory="0"), node("whole", cpu=1), pod("a", cpu="500m"))
    cluster.settle()

    assert cluster.node_of("a") == "cpu-only"


def test_a_large_cluster_is_filled_evenly(cluster):
    cluster.add(*(node(f"n{index}", zone="abc"[index // 200]) for index in range(600)))
    cluster.add(*(pod(f"p{index}", cpu=1) for index in range(900)))
    cluster.settle()

    loads = Counter(cluster.placement().values())
    assert max(loads) <= 3
    assert loads.total() >= 590


def test_a_large_cluster_still_honours_a_preference_for_one_node(cluster):
    gold = {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["gold"]}]}
    affinity = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": gold}]}}
    cluster.add(*(node(f"n{index}") for index in range(600)), node("n300x", tier="gold"))
    cluster.add(*(pod(f"p{index}", cpu=1, spec={"affinity": affinity}) for index in range(4)))
    cluster.settle()

    assert cluster.placement() == {"n300x": 4}
