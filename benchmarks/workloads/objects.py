"""Build Kubernetes objects, as a user writes them or as an API server returns them."""

import hashlib
import uuid
from typing import Any

Json = dict[str, Any]

NOW = "2026-06-01T00:00:00Z"  # The untidy clusters are to be planned as of this time.
CREATED = "2026-05-25T00:00:00Z"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **rest: Any) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    metadata |= rest.pop("metadata", {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def stored(item: Json, owner: Json | None = None, *, lean: bool) -> Json:
    """Add to an object what an API server adds. A lean one gets no `managedFields`."""
    metadata = item["metadata"]
    key = f"{item['kind']}/{metadata.get('namespace')}/{metadata['name']}"
    metadata |= {"uid": str(uuid.UUID(digest(key, 32))), "resourceVersion": "1000"}
    metadata["creationTimestamp"] = CREATED
    if owner:
        reference = {name: owner[name] for name in ("apiVersion", "kind")}
        reference |= {name: owner["metadata"][name] for name in ("name", "uid")}
        metadata["ownerReferences"] = [{**reference, "controller": True}]
    if not lean:
        entry = {"manager": "kube-controller-manager", "operation": "Update", "time": CREATED}
        fields = _fields_of({name: item[name] for name in ("spec", "status") if name in item})
        metadata["managedFields"] = [{**entry, "fieldsType": "FieldsV1", "fieldsV1": fields}]
    return item


def _fields_of(value: Any) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _fields_of(inner) for key, inner in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict) and "name" in value[0]:
        return {f'k:{{"name":"{item["name"]}"}}': _fields_of(item) for item in value}
    return {}


def true_conditions(*names: str) -> list[Json]:
    common = {"status": "True", "lastTransitionTime": CREATED}
    return [{"type": name, "reason": name, "message": "", **common} for name in names]


def requirement(key: str, operator: str, *values: str) -> Json:
    return {"key": key, "operator": operator, "values": list(values)}
