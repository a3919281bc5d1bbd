"""Compare a plan of pods with device claims with kube-scheduler's rate of decisions for them.

Every node has 8 GPUs, described as NVIDIA's driver describes them, and every pod asks for one
through a ResourceClaimTemplate. The plan is timed as a whole process, in which it also reads the
files, makes the claims and writes their allocations. For kube-scheduler the real controller has
made the claims beforehand, and only filtering and scoring count, as in `race.py decide`.

Needs Linux and the `sandbox` extra. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from pathlib import Path

from measuring import MOORAGE, Targets, measure
from process_usage import settle
from race import positive
from racing import SCHEDULER_NAME, Race, fresh_race
from workloads.objects import Json, digest, manifest
from workloads.tidy import TidyWorkload, write_list

SPEEDUP = 20
DEVICES_PER_NODE = 8
DRIVER = "gpu.nvidia.com"
_API = "resource.k8s.io/v1"
_CLAIMS = f"/apis/{_API}/namespaces/default/resourceclaims"
_CONTROLLERS = "resourceclaim-controller,serviceaccount-controller"


def _selectors(expression: str) -> list[Json]:
    return [{"cel": {"expression": expression}}]


class DeviceWorkload(TidyWorkload):
    """The tidy workload `basic`, with a claim in each pod."""

    def __init__(self, nodes: int, pods: int) -> None:
        super().__init__("basic", nodes, pods, SCHEDULER_NAME)

    def pod(self, index: int) -> Json:
        pod = super().pod(index)
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
        pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]
        return pod

    def device_objects(self) -> dict[str, list[Json]]:
        """Return the class, the template and the slices, by the path of their collections."""
        is_gpu = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
        is_large = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0"
        exactly = {"deviceClassName": DRIVER, "selectors": _selectors(is_large)}
        claim = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
        device_class = manifest(_API, "DeviceClass", DRIVER, spec={"selectors": _selectors(is_gpu)})
        template = manifest(_API, "ResourceClaimTemplate", "gpu", "default", spec={"spec": claim})
        return {
            f"/apis/{_API}/deviceclasses": [device_class],
            f"/apis/{_API}/namespaces/default/resourceclaimtemplates": [template],
            f"/apis/{_API}/resourceslices": list(map(self._slice, range(self.node_count))),
        }

    def _slice(self, index: int) -> Json:
        node = self.node(index)["metadata"]["name"]
        devices = [
            {
                "name": f"gpu-{number}",
                "attributes": {
                    "architecture": {"string": "Hopper"},
                    "brand": {"string": "Nvidia"},
                    "cudaComputeCapability": {"version": "9.0.0"},
                    "cudaDriverVersion": {"version": "12.8.0"},
                    "driverVersion": {"version": "570.86.15"},
                    "productName": {"string": "NVIDIA H100 80GB HBM3"},
                    "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{number // 2:02x}"},
                    "type": {"string": "gpu"},
                    "uuid": {"string": f"GPU-{digest(f'{node}/{number}', 32)}"},
                },
                "capacity": {"memory": {"value": "81559Mi"}},
            }
            for number in range(DEVICES_PER_NODE)
        ]
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "pool": pool, "nodeName": node, "devices": devices}
        return manifest(_API, "ResourceSlice", f"{node}-{DRIVER}", spec=spec)


class DeviceRace(Race):
    async def _populate(self) -> str:
        """Also create the devices, and wait until the controller has made every pod's claim."""
        assert isinstance(self._workload, DeviceWorkload)
        for path, objects in self._workload.device_objects().items():
            await self._create_all(path, iter(objects))
        version = await super()._populate()
        async with asyncio.timeout(10 * self._options.stall_timeout):
            while self._count(_CLAIMS) < self._options.pods:
                await asyncio.sleep(1)
        await settle(self._servers)
        return version


async def decision_rate(workload: DeviceWorkload, options: argparse.Namespace) -> float:
    async with fresh_race(workload, options, DeviceRace, controllers=_CONTROLLERS) as race:
        return await race.time_decisions()


def write_input(workload: DeviceWorkload, folder: Path) -> None:
    write_list(workload, folder / "cluster.json")
    objects = (item for items in workload.device_objects().values() for item in items)
    (folder / "devices.json").write_text("\n".join(map(json.dumps, objects)))


def count_served(result: Path) -> int:
    """Count the devices that are allocated on their pod's node. One given twice counts once."""
    items = json.loads(result.read_bytes())["items"]
    pods = (item for item in items if item["kind"] == "Pod")
    node_of = {pod["metadata"]["uid"]: pod["spec"].get("nodeName") for pod in pods}
    statuses = (item.get("status", {}) for item in items if item["kind"] == "ResourceClaim")
    served = {
        (device["pool"], device["device"])
        for status in statuses
        if "allocation" in status
        for device in status["allocation"]["devices"]["results"]
        if node_of[status["reservedFor"][0]["uid"]] == device["pool"]
    }
    return len(served)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=positive, default=500)
    parser.add_argument("--pods", type=positive, default=4000)
    parser.add_argument("--repeat", type=positive, default=3, help="take the median of these plans")
    parser.set_defaults(stall_timeout=60, percent_of_nodes=0)
    options, targets = parser.parse_args(), Targets()
    workload = DeviceWorkload(options.nodes, options.pods)
    theirs = asyncio.run(decision_rate(workload, options))
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "input").mkdir()
        write_input(workload, folder)
        measure(*MOORAGE, "plan", folder, "-o", "json", output=(result := Path(name) / "out.json"))
        plan, served = (
            measure(*MOORAGE, "plan", folder, repeat=options.repeat),
            count_served(result),
        )
    ours, servable = (
        options.pods / plan.seconds,
        min(options.pods, options.nodes * DEVICES_PER_NODE),
    )
    detail = f"{ours:,.0f} against {theirs:,.0f} pods/s, in {plan.seconds:.2f} s"
    targets.at_least("pods with a device of their own", served, servable)
    targets.at_least("pods with claims, times kube-scheduler", ours / theirs, SPEEDUP, detail)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
