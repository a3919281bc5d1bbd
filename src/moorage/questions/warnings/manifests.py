"""Slips in pods, workloads, nodes and reservations, as they were written."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from msgspec import Raw

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, Shape
from moorage.api.meta.documents import Json
from moorage.api.meta.wire import decode
from moorage.questions.warnings.fields import stray_fields
from moorage.questions.warnings.findings import Finding, located
from moorage.questions.warnings.forms import FORMS, Form
from moorage.questions.warnings.quantities import odd_node_quantities, odd_pod_quantities
from moorage.simulation import Cluster, StoredObject
from moorage.simulation.json_values import dig


def check_manifests(cluster: Cluster) -> Iterator[Finding]:
    for of in cluster.kinds.known():
        if form := FORMS.get((of.kind.group, of.kind.name)):
            table = cluster.table(of).values()
            for alike in _group_alike(table) if of is Pod else ([s] for s in table if s.source):
                for text in _slips(alike[0], form):
                    yield from (Finding(located(stored), text) for stored in alike)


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


def _slips(stored: StoredObject, form: Form) -> list[str]:
    whole = decode(stored.json, Json)
    slips = list(_odd_quantities(stored, whole))
    # An API server drops the fields that it does not know, and may know newer ones than these.
    # What was laid over its object has not been through it.
    if stored.parsed.version:
        if stored.source is None or stored.source.json is stored.json:
            return slips
        whole = decode(stored.source.json, Json)
    return slips if dig(whole, "metadata", "resourceVersion") else stray_fields(whole, form) + slips


def _odd_quantities(stored: StoredObject, whole: Json) -> Iterator[str]:
    if isinstance(stored.record, Node):
        return odd_node_quantities(whole)
    if isinstance(stored.record, Pod):
        return odd_pod_quantities(whole.get("spec"), "spec")
    return odd_pod_quantities(dig(whole, "spec", "template", "spec"), "spec.template.spec")
