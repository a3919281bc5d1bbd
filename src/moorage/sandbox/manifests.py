"""Checks the user's objects, and prepares them for creation in a new cluster."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage import simulation
from moorage.api.core.storage import DEFAULT_CLASS
from moorage.api.meta.objects import Document, Json, Note
from moorage.api.meta.selectors import HOSTNAME, ZONE
from moorage.sandbox.kubelets import FINISHED
from moorage.sandbox.volumes import DRIVER
from moorage.simulation.apiserver.stored import StoredObject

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


_DEFAULT_DESCRIPTION = "3 nodes of 8 CPUs and 32Gi in 3 zones"

_DEFAULT_STORAGE_CLASS: Json = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "standard", "annotations": {DEFAULT_CLASS: "true"}},
    "provisioner": DRIVER,
    "volumeBindingMode": "WaitForFirstConsumer",
}

_DEFAULT_NODES: tuple[Json, ...] = tuple(
    {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": f"node-{letter}",
            "labels": {
                HOSTNAME: f"node-{letter}",
                ZONE: f"zone-{letter}",
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
            },
        },
        "status": {
            "capacity": {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}
        },
    }
    for letter in "abc"
)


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
        if reason := _why_left_out(manifest):
            notes.append(Note("skipped", f"{manifest}: {reason}."))
        else:
            manifests.append(manifest)
    return _in_order(manifests)


def with_defaults(manifests: list[Manifest], notes: list[Note]) -> list[Manifest]:
    """Add default nodes and a default storage class, where the input needs them."""
    return _in_order(
        manifests + _missing_defaults({manifest.kind for manifest in manifests}, notes)
    )


def _in_order(manifests: list[Manifest]) -> list[Manifest]:
    return sorted(manifests, key=lambda manifest: _RANKS.get(manifest.kind, len(_RANKS)))


def _why_left_out(manifest: Manifest) -> str:
    if manifest.kind == _POD and (manifest.body.get("status") or {}).get("phase") in FINISHED:
        return "it has finished, and here it would run again"
    if manifest.kind == ("apiregistration.k8s.io", "APIService"):
        return "no container runs here that could serve it"
    return ""


def _missing_defaults(kinds: set[tuple[str, str]], notes: list[Note]) -> list[Manifest]:
    if _NODE in kinds:
        return []
    if _NODE_POOL in kinds:
        return [] if _STORAGE_CLASS in kinds else [Manifest(_DEFAULT_STORAGE_CLASS, "sandbox")]
    added, text = list(_DEFAULT_NODES), _DEFAULT_DESCRIPTION
    if _STORAGE_CLASS not in kinds:
        added.append(_DEFAULT_STORAGE_CLASS)
        text += ", and a default storage class"
    notes.append(Note("assumed", f"{text}. To have others, give a file with Node objects."))
    return [Manifest(body, "sandbox") for body in added]
