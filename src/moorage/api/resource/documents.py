"""Write allocations in the API's form, and make the claim for a pod's extended resources."""

from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple
from uuid import NAMESPACE_OID, uuid5

import msgspec

from moorage.api.core.pod import Pod, PodRequirements
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import parse_amount
from moorage.api.meta.times import format_time
from moorage.api.resource.claims import (
    DELETE_PROTECTION,
    EXTENDED_RESOURCE_CLAIM,
    AllocatedDevice,
    DeviceAllocation,
    DeviceClaim,
    DeviceCriteria,
    DeviceRequest,
    ResourceClaim,
)

_UNITS = {
    **{unit: 1000**power for power, unit in enumerate(("m", "", *"kMGTPE"))},
    **{f"{unit}i": 1000 * 1024**power for power, unit in enumerate("KMGTPE", 1)},
}


def allocation_document(allocation: DeviceAllocation, claim_uid: str, now: float) -> Json:
    """Return a claim's `status.allocation`."""
    devices: Json = {}
    document: Json = {"devices": devices}
    if allocation.devices:
        devices["results"] = [_result(device, claim_uid) for device in allocation.devices]
    if allocation.config:
        devices["config"] = [
            {"source": entry.source, "opaque": msgspec.json.decode(entry.opaque)}
            | ({"requests": list(entry.requests)} if entry.requests else {})
            for entry in allocation.config
        ]
    if allocation.node_terms:
        document["nodeSelector"] = {"nodeSelectorTerms": as_json(allocation.node_terms)}
    if any(device.binding_conditions for device in allocation.devices):
        document["allocationTimestamp"] = format_time(now)
    return document


def as_json(structs: tuple[msgspec.Struct, ...]) -> list[Json]:
    """Return wire structs as JSON values, with lists where `to_builtins` would keep tuples."""
    values: list[Json] = msgspec.json.decode(msgspec.json.encode(structs))
    return values


def _result(device: AllocatedDevice, claim_uid: str) -> Json:
    driver, pool, name = device.id
    result: Json = {"request": device.request, "driver": driver, "pool": pool, "device": name}
    if device.admin_access:
        result["adminAccess"] = True
    if device.tolerations:
        result["tolerations"] = as_json(device.tolerations)
    if device.share is not None:
        result["shareID"] = str(uuid5(NAMESPACE_OID, f"{claim_uid} {device.request} {device.id}"))
    if device.share:
        result["consumedCapacity"] = {name: format_millis(amount) for name, amount in device.share}
    if device.binding_conditions:
        result["bindingConditions"] = list(device.binding_conditions)
    if device.failure_conditions:
        result["bindingFailureConditions"] = list(device.failure_conditions)
    return result


def format_millis(millis: int) -> str:
    """Write an amount exactly, in whichever unit makes the number smallest."""
    exact = ((millis // size, unit) for unit, size in _UNITS.items() if millis % size == 0)
    return "{}{}".format(*min(exact))


class ExtendedClaim(NamedTuple):
    """The claim that stands for a pod's requests of resources that DeviceClasses back."""

    spec: DeviceClaim
    mappings: list[Json]  # The pod's `requestMappings`: which container gets which request.

    def document(self, pod: Pod) -> Json:
        requests = [
            {
                "name": request.name,
                "exactly": {
                    "deviceClassName": request.criteria.class_name,
                    "allocationMode": "ExactCount",
                    "count": request.count,
                },
            }
            for (request,) in self.spec.requests
        ]
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        metadata = {
            "name": extended_claim_name(pod),
            "namespace": pod.namespace,
            "annotations": {EXTENDED_RESOURCE_CLAIM: "true"},
            "finalizers": [DELETE_PROTECTION],
            "ownerReferences": [owner | {"controller": True}],
        }
        header = {"apiVersion": ResourceClaim.kind.api_version, "kind": ResourceClaim.kind.name}
        return header | {"metadata": metadata, "spec": {"devices": {"requests": requests}}}


def extended_claim_name(pod: Pod) -> str:
    """The name follows from the pod, so that a repeated request cannot make a second claim."""
    suffix = blake2b(pod.uid.encode(), digest_size=4).hexdigest()
    return f"{pod.name[:200].rstrip('.')}-extended-resources-{suffix}"


@lru_cache(maxsize=256)
def extended_claim(needs: PodRequirements, classes: tuple[tuple[str, str], ...]) -> ExtendedClaim:
    """Return the claim for these resources, each of which is paired with its class.

    Containers that run together get devices of their own. An init container ends before the main
    containers start, so it uses theirs, and more only if those are too few.
    """
    containers = list(enumerate(needs.spec.init_containers + needs.spec.containers))
    first_main = len(needs.spec.init_containers)
    requests, mappings = [], []
    for resource, class_name in classes:
        reusable: list[DeviceRequest] = []
        for index, container in containers[first_main:] + containers[:first_main]:
            asked = container.resources.limits | container.resources.requests
            missing, used = parse_amount(asked.get(resource, 0), resource), []
            is_sidecar = index < first_main and container.restarts
            for request in reusable if index < first_main and not is_sidecar else ():
                if missing > 0:
                    used.append(request)
                    missing -= request.count or 0
            if missing > 0:
                name = f"container-{index}-request-{sorted(asked).index(resource)}"
                used.append(DeviceRequest(name, DeviceCriteria(class_name), missing))
                requests.append((used[-1],))
                reusable += [] if is_sidecar else used[-1:]
            mappings += [
                {"containerName": container.name, "resourceName": resource, "requestName": one.name}
                for one in used
            ]
    return ExtendedClaim(DeviceClaim(tuple(requests)), mappings)
