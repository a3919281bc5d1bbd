"""Uniform nodes and pending pods, on which Moorage is compared with kube-scheduler."""

import math
import uuid
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from workloads.objects import HOSTNAME, ZONE, Json, digest

WORKLOADS = ("basic", "mixed", "spread", "anti-affinity")
POOL = "example.com/pool"
GPU = "nvidia.com/gpu"
ZONES = ("zone-a", "zone-b", "zone-c")
CREATED = "2025-01-01T00:00:00Z"


class Pool(NamedTuple):
    name: str
    cores: int
    memory_gib: int
    gpus: int = 0
    tainted: bool = False


GENERAL = Pool("general", 32, 128)
COMPUTE = Pool("compute", 48, 96)
MEMORY = Pool("memory", 32, 256, tainted=True)
ACCELERATED = Pool("gpu", 64, 512, gpus=8, tainted=True)
MIXED_POOLS = [ACCELERATED] + [MEMORY] * 3 + [COMPUTE] * 4 + [GENERAL] * 12


def _uid(text: str) -> str:
    return str(uuid.UUID(digest(text, 32), version=4))


@dataclass(frozen=True)
class TidyWorkload:
    """Makes nodes and pending pods. From 20 nodes up, 30 pods for each node all fit."""

    name: str
    node_count: int
    pod_count: int
    scheduler: str

    @property
    def deployment_count(self) -> int:
        if self.name == "basic":
            return 1
        if self.name == "mixed":
            return max(400, self.pod_count // 50)
        replicas = max(1, min(30, self.node_count // 2))
        return math.ceil(self.pod_count / replicas)

    def node(self, index: int) -> Json:
        pool = MIXED_POOLS[index % len(MIXED_POOLS)] if self.name == "mixed" else GENERAL
        name = f"node-{index:05d}"
        capacity = {
            "cpu": str(pool.cores),
            "memory": f"{pool.memory_gib}Gi",
            "ephemeral-storage": "200Gi",
            "pods": "110",
        }
        if pool.gpus:
            capacity[GPU] = str(pool.gpus)
        reserved = {"cpu": f"{pool.cores * 1000 - 200}m", "memory": f"{pool.memory_gib - 2}Gi"}
        labels = {
            HOSTNAME: name,
            ZONE: ZONES[index % len(ZONES)],
            POOL: pool.name,
            "kubernetes.io/arch": "amd64",
            "kubernetes.io/os": "linux",
            "node.kubernetes.io/instance-type": f"{pool.name}-{pool.cores}",
            "topology.kubernetes.io/region": "region-1",
        }
        taint = {"key": POOL, "value": pool.name, "effect": "NoSchedule"}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": [taint]} if pool.tainted else {},
            "status": {
                "capacity": capacity,
                "allocatable": capacity | reserved,
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            },
        }

    def pod(self, index: int) -> Json:
        """Return a pod. Consecutive pods belong to different Deployments."""
        replica, deployment = divmod(index, self.deployment_count)
        app = f"app-{deployment:05d}"
        revision = digest(app, 10)
        owner = f"{app}-{revision}"
        requests, constraints = self._shape(deployment, app)
        probe = {"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 10}
        container = {
            "name": "app",
            "image": f"example.com/shop/{app}:1.{deployment % 40}.0",
            "args": ["serve", "--port=8080"],
            "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
            "env": [
                {"name": "LOG_LEVEL", "value": "info"},
                {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            ],
            "resources": {
                "requests": requests,
                "limits": {key: value for key, value in requests.items() if key != "cpu"},
            },
            "readinessProbe": probe,
            "livenessProbe": probe,
            "volumeMounts": [{"name": "config", "mountPath": "/etc/app", "readOnly": True}],
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": f"{owner}-{replica:05x}",
                "generateName": f"{owner}-",
                "namespace": "default",
                "labels": {"app": app, "pod-template-hash": revision},
                "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"},
                "ownerReferences": [
                    {
                        "apiVersion": "apps/v1",
                        "kind": "ReplicaSet",
                        "name": owner,
                        "uid": _uid(owner),
                        "controller": True,
                    }
                ],
            },
            "spec": {
                "schedulerName": self.scheduler,
                "containers": [container],
                "volumes": [{"name": "config", "configMap": {"name": app}}],
                **constraints,
            },
        }

    def _shape(self, deployment: int, app: str) -> tuple[dict[str, str], Json]:
        """Return a Deployment's resource requests and placement constraints."""
        requests = {"cpu": "250m", "memory": "512Mi"}
        selector = {"matchLabels": {"app": app}}
        if self.name == "basic":
            return requests, {}
        if self.name == "spread":
            rule = {"topologyKey": ZONE, "labelSelector": selector}
            skew = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
            return requests, {"topologySpreadConstraints": [rule | skew]}
        if self.name == "anti-affinity":
            rule = {"topologyKey": HOSTNAME, "labelSelector": selector}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}
            return requests, {"affinity": {"podAntiAffinity": required}}

        requests = {
            "cpu": f"{50 * (1 + deployment % 19)}m",
            "memory": f"{128 * (1 + deployment % 23)}Mi",
        }
        if deployment % 200 == 199:
            requests[GPU] = "1"
            pool = ACCELERATED
        elif deployment % 10 < 3:
            pool = (GENERAL, COMPUTE, MEMORY)[deployment % 10]
        elif deployment % 10 == 3:
            return requests, {"nodeSelector": {ZONE: ZONES[deployment % len(ZONES)]}}
        else:
            return requests, {}
        constraints: Json = {"nodeSelector": {POOL: pool.name}}
        if pool.tainted:
            constraints["tolerations"] = [{"key": POOL, "value": pool.name, "effect": "NoSchedule"}]
        return requests, constraints


def _as_stored(item: Json) -> Json:
    """Add the fields that the API server fills in, so that a file resembles an export."""
    metadata = item["metadata"]
    metadata |= {"uid": _uid(metadata["name"]), "creationTimestamp": CREATED}
    if item["kind"] == "Pod":
        item["status"] = {"phase": "Pending", "qosClass": "Burstable"}
        spec = item["spec"]
        spec |= {
            "dnsPolicy": "ClusterFirst",
            "preemptionPolicy": "PreemptLowerPriority",
            "priority": 0,
            "restartPolicy": "Always",
            "serviceAccountName": "default",
            "terminationGracePeriodSeconds": 30,
        }
        spec.setdefault("tolerations", []).extend(
            {
                "key": f"node.kubernetes.io/{condition}",
                "operator": "Exists",
                "effect": "NoExecute",
                "tolerationSeconds": 300,
            }
            for condition in ("not-ready", "unreachable")
        )
    return item


def write_list(workload: TidyWorkload, path: Path) -> None:
    """Stream the workload out as one List, in constant memory."""
    nodes = map(workload.node, range(workload.node_count))
    pods = map(workload.pod, range(workload.pod_count))
    with path.open("wb") as file:
        file.write(b'{"apiVersion":"v1","kind":"List","items":[')
        for position, item in enumerate(chain(nodes, pods)):
            file.write(b",\n" if position else b"\n")
            file.write(msgspec.json.encode(_as_stored(item)))
        file.write(b"\n]}\n")
