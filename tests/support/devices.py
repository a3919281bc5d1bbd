"""Build the objects of dynamic resource allocation as plain dicts, like those of `builders`."""

import msgspec

from moorage.api.kinds import ObjectParser, all_kinds
from tests.support.builders import manifest, patched

API = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
ATTRIBUTES = f"device.attributes['{DRIVER}']"
CAPACITY = f"device.capacity['{DRIVER}']"
_TYPES = {str: "string", int: "int", bool: "bool"}


def device(name, *, capacity=None, counters=None, taints=(), fields=None, **attributes):
    """Build a device. `counters` maps a set to amounts, and `fields` are merged over the rest."""
    typed = {
        key: value if isinstance(value, dict) else {_TYPES[type(value)]: value}
        for key, value in attributes.items()
    }
    consumed = [
        {"counterSet": group, "counters": _values(amounts)}
        for group, amounts in (counters or {}).items()
    ]
    parts = {
        "attributes": typed,
        "capacity": _values(capacity or {}),
        "consumesCounters": consumed,
        "taints": [{"key": key, "effect": "NoSchedule"} for key in taints],
    }
    return {"name": name} | {key: part for key, part in parts.items() if part} | (fields or {})


def resource_slice(node, devices=1, *, name=None, pool=None, counters=None, spec=None, **each):
    """Build a node's slice, or with no node one for all. `devices` is a list, or a number."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}", **each) for index in range(devices)]
    shared = [{"name": key, "counters": _values(part)} for key, part in (counters or {}).items()]
    fields = {
        "driver": DRIVER,
        "pool": {"name": pool or node, "generation": 1, "resourceSliceCount": 1},
        "nodeName": node,
        "allNodes": None if node else True,
        "devices": devices,
        "sharedCounters": shared or None,
    }
    built = manifest(API, "ResourceSlice", name or pool or node, spec=fields)
    return patched(built, spec=spec or {})


def device_class(name="gpu", *selectors, **spec):
    return manifest(API, "DeviceClass", name, spec={"selectors": _cel(selectors) or None} | spec)


def request(*selectors, name="gpu", of_class="gpu", **fields):
    """Build an `exactly` request. Other keywords are its fields, such as `count`."""
    exactly = {"deviceClassName": of_class, **fields}
    return {
        "name": name,
        "exactly": exactly | ({"selectors": _cel(selectors)} if selectors else {}),
    }


def first_available(*alternatives, name="gpu"):
    flat = [{"name": one["name"], **one["exactly"]} for one in alternatives]
    return {"name": name, "firstAvailable": flat}


def resource_claim(name, *requests, namespace=None, **devices):
    """Build a claim, by default for one device. Keywords are `constraints` and `config`."""
    spec = {"devices": {"requests": list(requests) or [request()], **devices}}
    return manifest(API, "ResourceClaim", name, namespace=namespace, spec=spec)


def claim_template(name="gpu", *requests, namespace=None, **devices):
    spec = {"spec": resource_claim(name, *requests, **devices)["spec"]}
    return manifest(API, "ResourceClaimTemplate", name, namespace=namespace, spec=spec)


def taint_rule(name, key="broken", **selector):
    spec = {"deviceSelector": selector, "taint": {"key": key, "effect": "NoSchedule"}}
    return manifest(API, "DeviceTaintRule", name, spec=spec)


def using(*claims, template=None):
    """Return a pod's `spec=` that names these claims, and that template."""
    entries = [{"name": name, "resourceClaimName": name} for name in claims]
    if template:
        entries.append({"name": "own", "resourceClaimTemplateName": template})
    return {"resourceClaims": entries}


def devices_of(claim):
    """Return a claim's allocated devices, each as `POOL/DEVICE`."""
    allocation = claim.get("status", {}).get("allocation") or {}
    results = allocation.get("devices", {}).get("results", ())
    return [f"{result['pool']}/{result['device']}" for result in results]


def parsed(built):
    [kind] = (kind for kind in all_kinds() if kind.name == built["kind"])
    return ObjectParser().parse(kind, msgspec.Raw(msgspec.json.encode(built)))


def _values(amounts):
    return {
        name: amount if isinstance(amount, dict) else {"value": str(amount)}
        for name, amount in amounts.items()
    }


def _cel(expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]
