"""Slips in pods, workloads, nodes and reservations, as they were written."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import Raw

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, Shape
from moorage.api.errors import FieldError
from moorage.api.meta.documents import Json
from moorage.api.meta.quantity import CPU, MEMORY, PODS, Quantity, is_bytes, parse_millis
from moorage.api.meta.wire import decode, shown
from moorage.questions.warnings.fields import SCHEMAS, Schema, closest, stray_fields
from moorage.questions.warnings.findings import Finding, with_origin
from moorage.simulation import Cluster, StoredObject
from moorage.simulation.json_values import dig


def check_manifests(cluster: Cluster) -> Iterator[Finding]:
    for of in cluster.kinds.known():
        if schema := SCHEMAS.get((of.kind.group, of.kind.name)):
            table = cluster.table(of).values()
            for alike in _group_alike(table) if of is Pod else ([s] for s in table if s.source):
                for text in _slips(alike[0], schema):
                    yield from (Finding(with_origin(stored), text) for stored in alike)


def _group_alike(pods: Iterable[StoredObject]) -> Iterable[list[StoredObject]]:
    """Reading every pod again would cost as much as planning it, so one stands for its like.

    A shape covers all the fields that were understood, but not the stray ones.
    """
    groups: defaultdict[Hashable, list[StoredObject]] = defaultdict(list)
    latest: dict[Shape, tuple[bytes, list[StoredObject]]] = {}
    for stored in pods:
        pod, source = stored.parsed, stored.source
        if source is None or type(pod) is not Pod:
            continue  # The plan made it, from a template that is checked itself.
        if pod.version and source.json is stored.json:
            groups[pod.shape.needs].append(stored)  # Only its quantities can be wrong.
            continue
        text, known = _anonymous(stored.json, pod), latest.get(pod.shape)
        if known is None or known[0] != text:  # Comparing is far cheaper than what follows.
            known = latest[pod.shape] = text, groups[pod.shape, text.translate(None, b"0123456789")]
        known[1].append(stored)
    return groups.values()


def _anonymous(json: Raw, pod: Pod) -> bytes:
    """A pod's text, less what tells one replica from another."""
    text = bytes(json)
    for own in filter(None, (pod.name, pod.uid, pod.node)):
        text = text.replace(f'"{own}"'.encode(), b"", 1)
    return text


def _slips(stored: StoredObject, schema: Schema) -> list[str]:
    whole = decode(stored.json, Json)
    slips = list(_odd_quantities(stored, whole))
    # An API server drops the fields that it does not know, and may know newer ones than these.
    # What was laid over its object has not been through it.
    if stored.parsed.version:
        if stored.source is None or stored.source.json is stored.json:
            return slips
        whole = decode(stored.source.json, Json)
    return (
        slips if dig(whole, "metadata", "resourceVersion") else stray_fields(whole, schema) + slips
    )


def _odd_quantities(stored: StoredObject, whole: Json) -> Iterator[str]:
    if isinstance(stored.record, Node):
        return odd_node_quantities(whole)
    if isinstance(stored.record, Pod):
        return odd_pod_quantities(whole.get("spec"), "spec")
    return odd_pod_quantities(dig(whole, "spec", "template", "spec"), "spec.template.spec")


_BUILT_IN = (CPU, MEMORY, "ephemeral-storage", PODS)
_NICKNAMES = {"mem": MEMORY, "ram": MEMORY, "gpu": "nvidia.com/gpu", "storage": "ephemeral-storage"}
# A request of this many CPUs is rarer than a forgotten `m`. Large nodes have them.
_MANY_CPUS = 100
_TOO_FEW_BYTES = 2**20


def odd_pod_quantities(spec: Any, path: str) -> Iterator[str]:
    """`spec` is a pod's, and may be malformed: nobody has parsed a template with no replicas."""
    if not isinstance(spec, dict):
        return
    yield from _odd_requirements(spec, path)
    for field in ("containers", "initContainers"):
        if isinstance(containers := spec.get(field), list):
            for index, container in enumerate(containers):
                yield from _odd_requirements(container, f"{path}.{field}[{index}]")


def odd_node_quantities(node: Json) -> Iterator[str]:
    status = node.get("status") or {}
    field = "allocatable" if status.get("allocatable") else "capacity"
    return _odd_amounts(status.get(field), f"status.{field}", of_node=True)


def _odd_requirements(holder: Any, path: str) -> Iterator[str]:
    if isinstance(holder, dict) and isinstance(resources := holder.get("resources"), dict):
        for field in ("requests", "limits"):
            yield from _odd_amounts(resources.get(field), f"{path}.resources.{field}")


def _odd_amounts(amounts: Any, path: str, *, of_node: bool = False) -> Iterator[str]:
    if isinstance(amounts, dict):
        for name, value in amounts.items():
            if isinstance(value, Quantity) and (doubt := _doubt(name, value, of_node)):
                yield f"{path}.{name}{doubt}"


@lru_cache(maxsize=4096)
def _doubt(name: str, value: Quantity, of_node: bool) -> str:
    try:
        millis = parse_millis(value, name)
    except FieldError:
        return ""  # Refusing it is the parser's job.
    text = str(value).strip()
    if name == CPU:
        return _doubt_cpu(text, millis, of_node)
    if "/" not in name and name not in _BUILT_IN and not name.startswith("hugepages-"):
        meant = _NICKNAMES.get(name.lower()) or closest(name, _BUILT_IN)
        return f" is not a resource that Kubernetes knows: did you mean {meant}?" if meant else ""
    if "/" in name:
        return _doubt_devices(name, text, millis)
    return _doubt_bytes(text, millis) if is_bytes(name) else ""


def _doubt_devices(name: str, text: str, millis: int) -> str:
    if not millis % 1000 or "kubernetes.io/" in name:
        return ""
    return f": {text} is counted as {millis // 1000 + 1}. An API server takes only whole numbers."


def _doubt_cpu(text: str, millis: int, of_node: bool) -> str:
    if millis and text.endswith(("i", "k", "M", "G", "T")):
        return f": {shown(text)} means {millis // 1000:,} CPUs. Write CPU like 500m or 2."
    if millis >= _MANY_CPUS * 1000 and text.isdigit() and not of_node:
        return f": {text} means {int(text):,} whole CPUs. Did you mean {text}m?"
    return ""


def _doubt_bytes(text: str, millis: int) -> str:
    if not 0 < millis < _TOO_FEW_BYTES * 1000:
        return ""  # The API server itself writes 1.1Gi as 1181116006400m.
    size = f"{millis / 1000:,g} byte{'' if millis == 1000 else 's'}"
    if text.endswith("m"):
        return f": {text} means {size}. Did you mean {text[:-1]}Mi?"
    if text.replace(".", "").isdigit():
        return f": {text} means {size}. Add a unit, such as Mi or Gi."
    return ""
