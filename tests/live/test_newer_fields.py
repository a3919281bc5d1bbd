"""A live scheduler holds what it cannot honour, on a server that has the newer fields."""

import pytest

from tests.support.builders import manifest
from tests.support.live import LiveCluster, eventually
from tests.support.replicas import add, node, node_of, pod, why_pending

pytestmark = pytest.mark.live

GPU = "example.com/gpu"


def test_a_pod_waits_while_only_a_device_class_backs_its_resource():
    train, with_plugin = pod("train"), node("plugin")
    train["spec"]["containers"][0]["resources"]["limits"] = {GPU: "1"}
    with_plugin["status"]["capacity"][GPU] = "1"
    gpus = manifest("resource.k8s.io/v1", "DeviceClass", "gpu", spec={"extendedResourceName": GPU})
    with LiveCluster(apiserver_args=["--feature-gates=DRAExtendedResource=true"]) as cluster:
        cluster.create(node("n1"), gpus, train)
        cluster.start_scheduler()
        eventually(lambda: f"only DeviceClass/gpu backs {GPU}" in why_pending(cluster, "train"))

        add(cluster, with_plugin)
        assert eventually(lambda: node_of(cluster, "train")) == "plugin"
