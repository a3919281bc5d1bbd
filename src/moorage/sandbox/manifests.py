"""Checks the user's objects, and creates them in a new cluster."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple
from urllib.parse import quote

from moorage import simulation
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.storage import DEFAULT_CLASS
from moorage.api.errors import InputError
from moorage.api.gangs.groups import KoordinatorPodGroup, SchedulerPluginsPodGroup, VolcanoPodGroup
from moorage.api.karpenter.node_class import AutoModeNodeClass, EC2NodeClass
from moorage.api.karpenter.node_overlay import NodeOverlay
from moorage.api.meta.objects import Document, Json, Kind, Note
from moorage.api.meta.selectors import HOSTNAME, ZONE
from moorage.api.resource.claims import DeviceClass, ResourceClaim
from moorage.api.resource.slices import ResourceSlice
from moorage.sandbox import devices
from moorage.sandbox.client import collection_of
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.errors import RequestError
from moorage.sandbox.stand_ins import DRIVER, FINISHED
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.apiserver.three_way_merge import LAST_APPLIED
from moorage.simulation.kinds import type_meta

CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")
_NODE = ("", "Node")
_NODE_POOL = ("karpenter.sh", "NodePool")
_POD = ("", "Pod")
_STORAGE_CLASS = ("storage.k8s.io", "StorageClass")

# Objects are created in this order: dependencies first, and pods before their controllers.
_ORDER = (
    CRD,
    ("", "Namespace"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("node.k8s.io", "RuntimeClass"),
    _STORAGE_CLASS,
    ("", "LimitRange"),
    _NODE,
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    _POD,
    ("apps", "ReplicaSet"),
)
_RANKS = {kind: rank for rank, kind in enumerate(_ORDER)}
# Other metadata is set by the server, or refers to uids that the new cluster will not have.
_KEPT_METADATA = ("name", "namespace", "labels", "annotations")


_DEFAULT_STORAGE_CLASS: Json = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "standard", "annotations": {DEFAULT_CLASS: "true"}},
    "provisioner": DRIVER,
    "volumeBindingMode": "WaitForFirstConsumer",
}

_DEFAULT_CAPACITY = {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}

_PLACED_ANEW = Note("assumed", "Pods with device claims are placed anew, and get new allocations.")

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_CRD_SECONDS = 30
# Moorage reads these kinds, and has no CRDs of its own for them.
_FOREIGN_KINDS = (
    EC2NodeClass.kind, AutoModeNodeClass.kind, NodeOverlay.kind,
    SchedulerPluginsPodGroup.kind, KoordinatorPodGroup.kind, VolcanoPodGroup.kind,
)  # fmt: skip
_LONGEST_LAST_APPLIED = 128 * 1024  # This is half of the limit for an object's annotations.
# These keep their status: a NodeClaim's names its node, and a Cluster's holds its summary.
_WITH_STATUS = (("karpenter.sh", "NodeClaim"), ("cluster.karmada.io", "Cluster"))


class Manifest(NamedTuple):
    body: Json
    origin: str

    @property
    def kind(self) -> tuple[str, str]:
        """The API group and the name of the object's kind."""
        return self.body["apiVersion"].rpartition("/")[0], self.body["kind"]

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"].get("namespace", "default"))

    def __str__(self) -> str:
        return f"{self.origin}: {self.body['kind']}/{self.name}"


def prepare(documents: Sequence[Document], notes: list[Note]) -> list[Manifest]:
    """Check and merge the documents as a plan does, and return them in order of creation."""
    return with_defaults(manifests_of(simulation.load(documents, now=time.time()), notes), notes)


def manifests_of(cluster: Iterable[StoredObject], notes: list[Note]) -> list[Manifest]:
    manifests = []
    for stored in cluster:
        body = stored.document()
        metadata = body["metadata"]
        body["metadata"] = {key: metadata[key] for key in _KEPT_METADATA if metadata.get(key)}
        manifest = Manifest(body, stored.origin)
        if isinstance(stored.record, ResourceClaim) and stored.record.owner:
            continue  # Its pod gets a new one.
        if isinstance(stored.record, Pod) and _has_devices(stored.record):
            del body["spec"]["nodeName"]
            notes += [] if _PLACED_ANEW in notes else [_PLACED_ANEW]
        if reason := _why_left_out(manifest):
            notes.append(Note("skipped", f"{manifest}: {reason}."))
        else:
            manifests.append(manifest)
    return _in_order(manifests)


def _has_devices(pod: Pod) -> bool:
    return bool(pod.node and (pod.shape.device_claims or pod.claim_names))


def with_defaults(manifests: list[Manifest], notes: list[Note]) -> list[Manifest]:
    """Add default nodes and a default storage class, where the input needs them."""
    kinds = {manifest.kind for manifest in manifests}
    return _in_order(manifests + _missing_defaults(kinds, notes))


def _in_order(manifests: list[Manifest]) -> list[Manifest]:
    return sorted(manifests, key=lambda manifest: _RANKS.get(manifest.kind, len(_RANKS)))


def _why_left_out(manifest: Manifest) -> str:
    if manifest.kind == _POD and (manifest.body.get("status") or {}).get("phase") in FINISHED:
        return "it has finished, and here it would run again"
    if manifest.kind == ("apiregistration.k8s.io", "APIService"):
        return "no container runs here that could serve it"
    return ""


def _default_node(letter: str) -> Json:
    name = f"node-{letter}"
    platform = {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
    metadata = {"name": name, "labels": {HOSTNAME: name, ZONE: f"zone-{letter}"} | platform}
    return type_meta(Node) | {"metadata": metadata, "status": {"capacity": _DEFAULT_CAPACITY}}


def _missing_defaults(kinds: set[tuple[str, str]], notes: list[Note]) -> list[Manifest]:
    if _NODE in kinds:
        return []
    if _NODE_POOL in kinds:
        return [] if _STORAGE_CLASS in kinds else [Manifest(_DEFAULT_STORAGE_CLASS, "sandbox")]
    added, text = list(map(_default_node, "abc")), "3 nodes of 8 CPUs and 32Gi in 3 zones"
    if _STORAGE_CLASS not in kinds:
        added.append(_DEFAULT_STORAGE_CLASS)
        text += ", and a default storage class"
    device_kinds = {name for group, name in kinds if group == ResourceSlice.kind.group}
    if device_kinds and ResourceSlice.kind.name not in device_kinds:
        added += [devices.example_slice(f"node-{letter}") for letter in "abc"]
        added += [] if DeviceClass.kind.name in device_kinds else [devices.example_class()]
        text += f". Each has {devices.EXAMPLE_DEVICES} devices of {devices.EXAMPLE_DRIVER}"
    notes.append(Note("assumed", f"{text}. To have others, give a file with Node objects."))
    return [Manifest(body, "sandbox") for body in added]


def load(
    plane: ControlPlane, manifests: Sequence[Manifest], notes: list[Note], crds: Sequence[Json]
) -> None:
    """Create `crds`, then the manifests. A CRD in the manifests replaces one of the same name."""
    given = {manifest.kind for manifest in manifests}
    foreign = [
        _open_definition(kind) for kind in _FOREIGN_KINDS if (kind.group, kind.name) in given
    ]
    ours = [Manifest(crd, "sandbox") for crd in (*crds, *foreign)]
    definitions = {crd.name: crd for crd in (*ours, *manifests) if crd.kind == CRD}
    for definition in definitions.values():
        _create(plane, _CRDS, definition)
    for definition in definitions.values():
        _wait_until_served(plane, definition)

    ensure_namespace = cache(plane.create_namespace)
    served = cache(plane.client.discover)
    unknown: Counter[str] = Counter()
    for manifest in manifests:
        api_version, kind = manifest.body["apiVersion"], manifest.body["kind"]
        if not (resource := served(api_version, kind)):
            unknown[f"{kind} ({api_version})"] += 1
        elif manifest.kind != CRD:
            if resource.namespaced:
                with _as_input_error(manifest):
                    ensure_namespace(manifest.namespace)
            _create(plane, collection_of(resource, manifest.namespace), manifest)
    for kind, count in unknown.items():
        text = f"{count:,} of kind {kind}, which the API server lacks. Give its CRD to have them."
        notes.append(Note("skipped", text))


def _open_definition(kind: Kind) -> Json:
    """Return a CRD that accepts any object of the kind, status included."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": kind.version, "served": True, "storage": True, "schema": schema}
    names = {"kind": kind.name, "plural": kind.plural}
    scope = "Namespaced" if kind.namespaced else "Cluster"
    marks = {"api-approved.kubernetes.io": "unapproved, a stand-in"}  # Groups in k8s.io need it.
    return {
        "apiVersion": f"{CRD[0]}/v1",
        "kind": CRD[1],
        "metadata": {"name": f"{kind.plural}.{kind.group}", "annotations": marks},
        "spec": {"group": kind.group, "scope": scope, "names": names, "versions": [version]},
    }


def _create(plane: ControlPlane, collection: str, manifest: Manifest) -> None:
    body, path = _as_applied(manifest.body), f"{collection}/{quote(manifest.name, safe='')}"
    with _as_input_error(manifest):
        # Some objects exist from the start, such as the default namespace.
        if not plane.client.create_if_absent(collection, body):
            plane.request("PATCH", path, body)
        if manifest.kind in _WITH_STATUS and body.get("status"):
            plane.request("PATCH", f"{path}/status", {"status": body["status"]})


def _wait_until_served(plane: ControlPlane, definition: Manifest) -> None:
    spec, deadline = definition.body["spec"], time.monotonic() + _CRD_SECONDS
    for version in (entry["name"] for entry in spec["versions"] if entry.get("served")):
        while not plane.client.discover(f"{spec['group']}/{version}", spec["names"]["kind"]):
            if time.monotonic() > deadline:
                raise InputError(f"{definition}: it is not served. Does another have its names?")
            time.sleep(0.05)


def _as_applied(body: Json) -> Json:
    """Add the last-applied annotation, so that a later `kubectl apply` can remove fields."""
    record = json.dumps(body)
    if len(record) > _LONGEST_LAST_APPLIED:
        return body
    annotations = body["metadata"].get("annotations", {}) | {LAST_APPLIED: record}
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


@contextmanager
def _as_input_error(manifest: Manifest) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise InputError(f"{manifest}: the API server refused it. {error}") from None
