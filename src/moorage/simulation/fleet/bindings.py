"""The binding that Karmada makes for an object and its policy."""

from functools import lru_cache

from msgspec import Raw
from msgspec.structs import replace

from moorage.api.documents import Json
from moorage.api.karmada.bindings import Binding
from moorage.api.karmada.policies import Policy
from moorage.api.objects import Object
from moorage.api.pod_spec import REQUIRED, PodSpec, PodStatus, Requirements
from moorage.api.quantity import format_resources
from moorage.api.requests import add_up_requests
from moorage.api.wire import EMPTY_OBJECT, Wire, decode
from moorage.api.workloads import DaemonSet, Job, Workload
from moorage.simulation.json_values import dig
from moorage.simulation.stand_ins.references import controller_reference
from moorage.simulation.templates import anonymous

# What Karmada's detector keeps up to date. The rest is the scheduler's, or the user's.
DETECTED_FIELDS = (
    "resource", "replicas", "replicaRequirements", "placement", "schedulerName", "schedulePriority",
)  # fmt: skip


class _Template(Wire, frozen=True):
    spec: Raw = EMPTY_OBJECT


class _NodeChoice(Wire, frozen=True):
    affinity: Json = {}
    node_selector: Json = {}
    tolerations: tuple[Json, ...] = ()


def binding_name(record: Object) -> str:
    return f"{record.name}-{record.kind.name}".lower().replace(":", ".")


def binding_for(
    record: Object, api_version: str, workload: Workload | None, policy: Policy, priority: int
) -> Json:
    """Ready for `to_raw`: the parts that many bindings share are already encoded."""
    spec: Json = {
        "resource": {
            "apiVersion": api_version,
            "kind": record.kind.name,
            "namespace": record.namespace,
            "name": record.name,
            "uid": record.uid,
        },
        "placement": Raw(policy.placement.text),
        "schedulerName": policy.spec.scheduler_name,
    }
    if workload and not isinstance(record, DaemonSet):
        spec["replicas"] = (
            workload.parallelism if isinstance(record, Job) else workload.spec.replicas
        )
        if requirements := _requirements(workload.spec.template or EMPTY_OBJECT):
            spec["replicaRequirements"] = requirements
    if priority:
        spec["schedulePriority"] = {"priority": priority}
    return {
        "apiVersion": Binding.kind.api_version,
        "kind": Binding.kind.name,
        "metadata": {
            "name": binding_name(record),
            "namespace": record.namespace,
            "annotations": policy.claim(),
            "ownerReferences": [controller_reference(record)],
        },
        "spec": spec,
    }


def _requirements(template: Raw) -> Json:
    spec = decode(template, _Template).spec
    requests = _requests(anonymous(decode(spec, PodSpec)))
    choice = decode(spec, _NodeChoice)
    claim = {
        "hardNodeAffinity": dig(choice.affinity, "nodeAffinity", REQUIRED),
        "nodeSelector": choice.node_selector,
        "tolerations": choice.tolerations,
    }
    return _given({"nodeClaim": _given(claim), "resourceRequest": requests})


@lru_cache(maxsize=1024)
def _requests(pod_spec: bytes) -> dict[str, str]:
    spec = decode(pod_spec, PodSpec)
    # Karmada knows neither sidecars nor a pod's own resources.
    init = tuple(replace(each, restart_policy="") for each in spec.init_containers)
    plain = replace(spec, init_containers=init, resources=Requirements())
    return format_resources(add_up_requests(plain, PodStatus()).amounts)


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
