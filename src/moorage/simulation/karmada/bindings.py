"""The binding that Karmada makes for an object and its policy."""

from functools import lru_cache

import msgspec
from msgspec import Raw

from moorage.api.core.pod_spec import REQUIRED, PodSpec, PodStatus
from moorage.api.core.requests import add_up_requests
from moorage.api.core.workloads import ABSENT, DaemonSet, Job, Workload
from moorage.api.karmada.bindings import Binding
from moorage.api.karmada.policies import Policy
from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Object
from moorage.api.meta.quantity import format_resources
from moorage.api.meta.wire import EMPTY_OBJECT, Wire, decode
from moorage.simulation.controllers.references import controller_reference
from moorage.simulation.json_values import dig, to_raw

# What Karmada's detector keeps up to date. The rest is the scheduler's, or the user's.
DETECTED_FIELDS = (
    "resource", "replicas", "replicaRequirements", "placement", "schedulerName", "schedulePriority",
)  # fmt: skip


class _Container(Wire, frozen=True):
    resources: Raw = EMPTY_OBJECT


class _Needs(Wire, frozen=True):
    """All that Karmada reads of a pod's spec. It knows neither sidecars nor a pod's resources."""

    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    overhead: Raw = ABSENT
    affinity: Raw = ABSENT
    node_selector: Raw = ABSENT
    tolerations: Raw = ABSENT


class _Template(Wire, frozen=True):
    spec: _Needs = _Needs()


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
        needs = decode(workload.spec.template or EMPTY_OBJECT, _Template).spec
        if requirements := _requirements(msgspec.json.encode(needs)):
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


@lru_cache(maxsize=1024)
def _requirements(needs: bytes) -> Raw | None:
    requests = format_resources(add_up_requests(decode(needs, PodSpec), PodStatus()).amounts)
    choice = decode(needs, _NodeChoice)
    claim = {
        "hardNodeAffinity": dig(choice.affinity, "nodeAffinity", REQUIRED),
        "nodeSelector": choice.node_selector,
        "tolerations": choice.tolerations,
    }
    requirements = _given({"nodeClaim": _given(claim), "resourceRequest": requests})
    return to_raw(requirements) if requirements else None


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
