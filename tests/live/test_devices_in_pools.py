"""The sandbox buys nodes for device claims, on a real API server with its controllers."""

import json

import pytest

from moorage.sandbox.cluster import running_cluster
from moorage.sandbox.manifests import prepare
from tests.support.builders import deployment, documents
from tests.support.clouds import TYPE, catalog, machine, pool
from tests.support.devices import DRIVER, claim_template, device, device_class, devices_of, using
from tests.support.live import eventually

pytestmark = pytest.mark.live

GPU = "example.com/gpu"


def test_nodes_are_bought_for_claims_publish_their_devices_and_take_them_when_they_go():
    devices = [device(f"gpu-{n}", capacity={"memory": "80Gi"}, model="a") for n in range(2)]
    two = machine("two", 8, 2, resourceSlices=[{"driver": DRIVER, "devices": devices}])
    objects = documents(
        catalog(machine("plain", 8, 0.1), two),
        pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}),
        device_class(extendedResourceName=GPU),
        claim_template(),
        deployment("claims", 3, spec=using(template="gpu")),
        deployment("backed", 1, spec={"containers": [limited(GPU)]}),
    )
    with running_cluster(prepare(objects, []), "pack", []) as plane:

        def listed(what):
            return json.loads(plane.kubectl("get", what, "-o", "json"))["items"]

        eventually(lambda: [pod["status"]["phase"] for pod in listed("pods")] == ["Running"] * 4)
        bought = [claim["metadata"]["labels"][TYPE] for claim in listed("nodeclaims")]
        given = [name for claim in listed("resourceclaims") for name in devices_of(claim)]
        assert (bought, len(given), len(set(given))) == (["two", "two"], 4, 4)
        eventually(lambda: "awaited-drivers" not in str(listed("nodeclaims")))

        plane.kubectl("delete", "deployments", "--all")
        eventually(lambda: not (listed("nodeclaims") or listed("resourceslices")))


def limited(resource):
    return {"name": "app", "image": "app", "resources": {"limits": {resource: "1"}}}
