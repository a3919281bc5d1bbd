"""What a sandbox needs for device claims: feature gates, example devices and a driver's reports."""

import time

from moorage.api.meta.objects import Json
from moorage.api.resource.claims import DeviceClass, ResourceClaim
from moorage.api.resource.slices import ResourceSlice
from moorage.sandbox.client import BlockingClient
from moorage.simulation.controllers.resource_claims import ready_reports
from moorage.simulation.json_values import dig
from moorage.simulation.kinds import type_meta

EXAMPLE_DRIVER = "gpu.example.com"
EXAMPLE_DEVICES = 8
# Kubernetes 1.34 has these off, and would drop the fields that belong to them.
_GATES = (
    "DRAConsumableCapacity", "DRADeviceBindingConditions", "DRADeviceTaints",
    "DRAExtendedResource", "DRAPartitionableDevices",
)  # fmt: skip
FEATURE_GATES = "--feature-gates=" + ",".join(f"{gate}=true" for gate in _GATES)


def example_class() -> Json:
    selector = {"cel": {"expression": f"device.driver == '{EXAMPLE_DRIVER}'"}}
    body = {"metadata": {"name": EXAMPLE_DRIVER}, "spec": {"selectors": [selector]}}
    return type_meta(DeviceClass) | body


def example_slice(node: str) -> Json:
    memory = {"memory": {"value": "80Gi"}}
    spec = {
        "driver": EXAMPLE_DRIVER,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "nodeName": node,
        "devices": [
            {"name": f"gpu-{index}", "attributes": {"index": {"int": index}}, "capacity": memory}
            for index in range(EXAMPLE_DEVICES)
        ],
    }
    return type_meta(ResourceSlice) | {"metadata": {"name": f"{node}-gpus"}, "spec": spec}


def prepare_devices(client: BlockingClient, claim: Json) -> None:
    """Report a claim's binding conditions as met, unless something has been reported already."""
    if not dig(claim, "status", "devices") and (reports := ready_reports(claim, time.time())):
        client.patch_unchanged(
            ResourceClaim.kind, claim, {"status": {"devices": reports}}, "status"
        )
