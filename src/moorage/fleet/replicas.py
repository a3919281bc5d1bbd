"""Relate bindings to pods: find a pod's workload, and build a pod like a binding's replicas."""

import msgspec
from msgspec import Raw

from moorage.api.core.pod import Pod
from moorage.api.core.pod_parser import PodParser
from moorage.api.core.workloads import HASH_LABELS
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.meta.documents import Json

WorkloadKey = tuple[str, str, str]  # Kind, namespace and name.


def workload_of_binding(binding: ResourceBinding) -> WorkloadKey:
    return binding.resource.kind, binding.namespace, binding.resource.name


def workload_of_pod(pod: Pod) -> WorkloadKey:
    controller = pod.shape.controller
    if controller is None:
        return pod.kind.name, pod.namespace, pod.name
    if controller.kind == "ReplicaSet":
        for workload_type, label in HASH_LABELS.items():
            if label in pod.shape.labels:
                return workload_type.kind.name, pod.namespace, controller.name.rpartition("-")[0]
    return controller.kind, pod.namespace, controller.name


def model_pod(parser: PodParser, binding: ResourceBinding, template: Json | None) -> Pod:
    """Build a pod like the workload's next one.

    Without the workload's template, only its requests and its choice of nodes are known.
    """
    template = template or {"spec": binding.pod_spec}
    metadata = (template.get("metadata") or {}) | {"name": f"{binding.resource.name}-next"}
    # Ephemeral volumes are left out, on the assumption that they can be provisioned.
    volumes = template["spec"].get("volumes") or ()
    spec = template["spec"] | {"volumes": [item for item in volumes if "ephemeral" not in item]}
    pod = {"metadata": metadata | {"namespace": binding.namespace}, "spec": spec}
    return parser.parse(Raw(msgspec.json.encode(pod)), binding.namespace)
