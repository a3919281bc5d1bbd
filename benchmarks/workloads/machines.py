"""Nodes of common EC2 types, with their NodeClaims and pools."""

import random
from collections.abc import Iterable, Iterator

from moorage.api.meta.quantity import parse_resources
from workloads.apps import DAEMON_CPU, DAEMON_MIB, DAEMON_SETS, App
from workloads.objects import (
    HOSTNAME,
    INSTANCE_TYPE,
    ZONE,
    Json,
    digest,
    manifest,
    requirement,
    stored,
    true_conditions,
)

ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
# A pool allows the amd64 types of these categories that are newer than this generation.
CATEGORIES, OLD_GENERATION = ("c", "m", "r"), 2
_TYPES = ("m5.2xlarge", "m5.2xlarge", "m6i.2xlarge", "c5.4xlarge", "r5.2xlarge", "m5.4xlarge")
_NODE_CLASS = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}


def room_of(instance_type: Json) -> tuple[int, int, int]:
    """Return a type's allocatable millicores, MiB and pods."""
    capacity, overhead = (
        parse_resources(instance_type[key], key) for key in ("capacity", "overhead")
    )
    cpu, memory, pods = (capacity[key] - overhead.get(key, 0) for key in ("cpu", "memory", "pods"))
    return cpu, memory >> 20, pods


class Machine:
    """A node that runs the DaemonSets, and is being filled with applications."""

    def __init__(self, name: str, instance_type: Json, zone: str, pool: str) -> None:
        self.name, self.type, self.zone, self.pool = name, instance_type, zone, pool
        self.cpu, self.memory, self._pods = room_of(instance_type)
        self.cpu_used, self._memory_used = DAEMON_SETS * DAEMON_CPU, DAEMON_SETS * DAEMON_MIB
        self._apps: set[str] = set()

    def takes(self, app: App, fill: float) -> bool:
        return (
            self.cpu_used + app.cpu <= fill * self.cpu
            and self._memory_used + app.memory <= self.memory
            and DAEMON_SETS + len(self._apps) < self._pods
            and app.name not in self._apps
        )

    def add(self, app: App) -> None:
        self.cpu_used += app.cpu
        self._memory_used += app.memory
        self._apps.add(app.name)


def machines_of(count: int, catalog: Json, pool: str = "") -> list[Machine]:
    types = {entry["name"]: entry for entry in catalog["spec"]["instanceTypes"]}
    return [
        Machine(f"node-{index}", types[_TYPES[index // 3 % len(_TYPES)]], ZONES[index % 3], pool)
        for index in range(count)
    ]


def nodes(machines: Iterable[Machine], lean: bool) -> Iterator[Json]:
    """Yield each machine's node, after its NodeClaim if it is in a pool."""
    for machine in machines:
        name, capacity = machine.name, machine.type["capacity"]
        labels = {**machine.type["labels"], INSTANCE_TYPE: machine.type["name"], ZONE: machine.zone}
        labels |= {"topology.ebs.csi.aws.com/zone": machine.zone, "kubernetes.io/os": "linux"}
        labels["karpenter.sh/capacity-type"] = "on-demand"
        allocatable = {**capacity, "cpu": f"{machine.cpu}m", "memory": f"{machine.memory}Mi"}
        size = {"capacity": capacity, "allocatable": allocatable}
        provider = {"providerID": f"aws:///{machine.zone}/i-{digest(name, 17)}"}
        claim = None
        if machine.pool:
            labels["karpenter.sh/nodepool"] = machine.pool
            yield (claim := stored(_claim(machine, dict(labels), size | provider), lean=lean))
            labels |= {"karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"}
        status = {**size, "conditions": true_conditions("Ready")}
        if not lean:
            status["images"] = list(map(_image, random.Random(name).sample(range(1000), 30)))
        metadata = {"labels": {**labels, HOSTNAME: name}}
        node = manifest("v1", "Node", name, metadata=metadata, spec=provider, status=status)
        yield stored(node, claim, lean=lean)


def _claim(machine: Machine, labels: Json, status: Json) -> Json:
    wanted = requirement(INSTANCE_TYPE, "In", machine.type["name"])
    stages = true_conditions("Launched", "Registered", "Initialized", "Ready")
    return manifest(
        "karpenter.sh/v1",
        "NodeClaim",
        machine.name,
        metadata={"labels": labels},
        spec={"nodeClassRef": _NODE_CLASS, "requirements": [wanted], "expireAfter": "Never"},
        status={**status, "nodeName": machine.name, "conditions": stages},
    )


def _image(app: int) -> Json:
    name = f"registry.example.com/team-{app // 25}/app-{app}:1.0"
    return {"names": [name], "sizeBytes": 2 * 10**8}


def pool(name: str, cpu_limit: int = 0, *, is_tainted: bool = False) -> Json:
    """Return a pool that allows what the one in Karpenter's getting-started guide does."""
    requirements = [
        requirement("kubernetes.io/arch", "In", "amd64"),
        requirement("karpenter.sh/capacity-type", "In", "on-demand"),
        requirement("karpenter.k8s.aws/instance-category", "In", *CATEGORIES),
        requirement("karpenter.k8s.aws/instance-generation", "Gt", str(OLD_GENERATION)),
    ]
    template = {"nodeClassRef": _NODE_CLASS, "requirements": requirements, "expireAfter": "Never"}
    if is_tainted:
        template["taints"] = [{"key": "pool", "value": name, "effect": "NoSchedule"}]
    disruption = {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s"}
    spec: Json = {"template": {"spec": template}, "disruption": disruption}
    if cpu_limit:
        spec["limits"] = {"cpu": str(cpu_limit)}
    return manifest("karpenter.sh/v1", "NodePool", name, spec=spec)
