"""Find mistakes in manifests: stray fields, and quantities that are valid but surely not meant."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import Raw

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, Shape
from moorage.api.errors import FieldError
from moorage.api.meta.objects import Json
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
            for alike in (
                _group_alike(table)
                if of is Pod
                else ([stored] for stored in table if stored.source)
            ):
                for text in _mistakes(alike[0], schema):
                    yield from (Finding(with_origin(stored), text) for stored in alike)


def _group_alike(pods: Iterable[StoredObject]) -> Iterable[list[StoredObject]]:
    """Group the pods that were written alike, so that only one of each group is checked.

    Decoding every pod again would cost as much as planning it. Equal shapes are not enough, because
    a shape leaves out the stray fields.
    """
    groups: defaultdict[Hashable, list[StoredObject]] = defaultdict(list)
    latest: dict[Shape, tuple[bytes, list[StoredObject]]] = {}
    for stored in pods:
        pod, source = stored.parsed, stored.source
        if source is None or type(pod) is not Pod:
            continue  # The plan made it, from a template that is checked itself.
        if pod.version and source.json is stored.json:
            groups[pod.shape.needs].append(stored)  # An API server left it no stray fields.
            continue
        text, known = _anonymous(stored.json, pod), latest.get(pod.shape)
        if known is None or known[0] != text:  # Skip the costly lookup if the text repeats.
            known = latest[pod.shape] = text, groups[pod.shape, text.translate(None, b"0123456789")]
        known[1].append(stored)
    return groups.values()


def _anonymous(json: Raw, pod: Pod) -> bytes:
    """Return a pod's JSON without its name, uid and node, which differ between replicas."""
    text = bytes(json)
    for own in filter(None, (pod.name, pod.uid, pod.node)):
        text = text.replace(f'"{own}"'.encode(), b"", 1)
    return text


def _mistakes(stored: StoredObject, schema: Schema) -> list[str]:
    whole = decode(stored.json, Json)
    mistakes = list(_odd_quantities(stored, whole))
    # An object from an API server has no stray fields, and may have newer ones than Moorage knows.
    # So only a manifest that was applied on top of it is checked for them.
    if stored.parsed.version:
        if stored.source is None or stored.source.json is stored.json:
            return mistakes
        whole = decode(stored.source.json, Json)
    return (
        mistakes
        if dig(whole, "metadata", "resourceVersion")
        else stray_fields(whole, schema) + mistakes
    )


def _odd_quantities(stored: StoredObject, whole: Json) -> Iterator[str]:
    if isinstance(stored.record, Node):
        return odd_node_quantities(whole)
    if isinstance(stored.record, Pod):
        return odd_pod_quantities(whole.get("spec"), "spec")
    return odd_pod_quantities(dig(whole, "spec", "template", "spec"), "spec.template.spec")


_BUILT_IN = (CPU, MEMORY, "ephemeral-storage", PODS)
_NICKNAMES = {"mem": MEMORY, "ram": MEMORY, "gpu": "nvidia.com/gpu", "storage": "ephemeral-storage"}
# A request of this many CPUs is more likely a forgotten `m`. Nodes are exempt from this check.
_MANY_CPUS = 100
_TOO_FEW_BYTES = 2**20


def odd_pod_quantities(spec: Any, path: str) -> Iterator[str]:
    """Check a pod spec. It may be malformed, since a template with no replicas is not parsed."""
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
            if isinstance(value, Quantity) and (oddity := _oddity(name, value, of_node)):
                yield f"{path}.{name}{oddity}"


@lru_cache(maxsize=4096)
def _oddity(name: str, value: Quantity, of_node: bool) -> str:
    """Return the rest of a warning that starts with the field's path, or "" if all looks right."""
    try:
        millis = parse_millis(value, name)
    except FieldError:
        return ""  # Refusing it is the parser's job.
    text = str(value).strip()
    if name == CPU:
        return _odd_cpu(text, millis, of_node)
    if "/" not in name and name not in _BUILT_IN and not name.startswith("hugepages-"):
        meant = _NICKNAMES.get(name.lower()) or closest(name, _BUILT_IN)
        return f" is not a resource that Kubernetes knows: did you mean {meant}?" if meant else ""
    if "/" in name:
        return _odd_devices(name, text, millis)
    return _odd_bytes(text, millis) if is_bytes(name) else ""


def _odd_devices(name: str, text: str, millis: int) -> str:
    if not millis % 1000 or "kubernetes.io/" in name:
        return ""
    return f": {text} is counted as {millis // 1000 + 1}. An API server takes only whole numbers."


def _odd_cpu(text: str, millis: int, of_node: bool) -> str:
    if millis and text.endswith(("i", "k", "M", "G", "T")):
        return f": {shown(text)} means {millis // 1000:,} CPUs. Write CPU like 500m or 2."
    if millis >= _MANY_CPUS * 1000 and text.isdigit() and not of_node:
        return f": {text} means {int(text):,} whole CPUs. Did you mean {text}m?"
    return ""


def _odd_bytes(text: str, millis: int) -> str:
    if not 0 < millis < _TOO_FEW_BYTES * 1000:
        return ""  # The API server itself writes 1.1Gi as 1181116006400m.
    size = f"{millis / 1000:,g} byte{'' if millis == 1000 else 's'}"
    if text.endswith("m"):
        return f": {text} means {size}. Did you mean {text[:-1]}Mi?"
    if text.replace(".", "").isdigit():
        return f": {text} means {size}. Add a unit, such as Mi or Gi."
    return ""
