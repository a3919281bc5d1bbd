"""Pods and the nodes that are still launching."""

import pytest

from tests.support.builders import manifest, node, pod
from tests.support.clouds import KEPT, POOL, CloudStory, catalog, machine, pool
from tests.support.slow_motion import SlowMotion


def launching(mode):
    """A half-used node, and a large one on its way for the pod `big`. No cloud delivers it."""
    cluster = SlowMotion(provisioner=mode)
    cluster.add(catalog(machine("m.16", 16, 0.8)), pool(disruption=KEPT))
    cluster.add(node("ready", cpu=6), pod("busy", cpu=4, on="ready"), pod("big", cpu=5))
    if mode == "karpenter":
        size = {"cpu": "16", "memory": "64Gi", "pods": "30"}
        status = {"providerID": "cloud://1", "capacity": size, "allocatable": size}
        spec, labels = pool()["spec"]["template"]["spec"], {POOL: "general"}
        cluster.add(
            manifest("karpenter.sh/v1", "NodeClaim", "k1", labels=labels, spec=spec, status=status)
        )
    cluster.settle()
    return cluster


@pytest.mark.parametrize("mode", ["full", "karpenter"])
def test_a_pod_takes_a_ready_node_before_one_that_is_launching(mode):
    cluster = launching(mode)
    cluster.add(pod("small", cpu=1))
    cluster.settle()

    assert (cluster.node_of("small"), cluster.node_of("big")) == ("ready", None)


def test_a_claim_that_lost_its_node_is_deleted_only_once_its_pods_are_gone():
    bought = CloudStory()
    bought.add(catalog(machine("m.4", 4, 0.2)), pool(disruption=KEPT), pod("web", cpu=1))
    bought.settle()
    cluster = SlowMotion(provisioner="full")
    cluster.state = bought.state
    cluster.wait("1h")
    cluster.delete(f"Node/{cluster.node_of('web')}")
    cluster.restart()
    cluster.settle()
    assert len(cluster.names("NodeClaim")) == 1

    cluster.delete("web")
    for _ in range(2):
        cluster.wait(10)
        cluster.settle()
    assert cluster.names("NodeClaim") == []
