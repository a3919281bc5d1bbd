"""Check the user's objects, and make them fit to be created in a new cluster."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage.api.documents import Document, Json, Note
from moorage.api.errors import FieldError, InputError
from moorage.api.objects import Metadata
from moorage.api.parser import KINDS, Parser
from moorage.api.wire import Wire, decode
from moorage.sandbox import starter

CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")
_NODE = ("", "Node")
_POD = ("", "Pod")
_STORAGE_CLASS = ("storage.k8s.io", "StorageClass")

# What others depend on comes first, and what a controller would adopt comes before it.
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
_READ_BY_ENGINE = {(kind.api_version, kind.name): kind for kind in KINDS}
# The rest of the metadata is a server's record, or names objects by uids that they will not keep.
_KEPT_METADATA = ("name", "generateName", "namespace", "labels", "annotations")


class Manifest(NamedTuple):
    body: Json
    origin: str

    @property
    def kind(self) -> tuple[str, str]:
        """Its group and name."""
        return self.body["apiVersion"].rpartition("/")[0], self.body["kind"]

    @property
    def name(self) -> str:
        return str(self.body["metadata"].get("name") or "")

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"].get("namespace") or "default")

    def __str__(self) -> str:
        return f"{self.origin}: {self.body['kind']}/{self.name}".removesuffix("/")


class _Described(Wire, frozen=True):
    metadata: Metadata
    spec: Json = {}
    status: Json = {}


def prepare(documents: Iterable[Document], notes: list[Note]) -> list[Manifest]:
    """Each object once, in an order that the API server accepts. Raises `InputError`."""
    parser = Parser()
    latest: dict[object, Manifest] = {}
    for index, document in enumerate(documents):
        manifest = _checked(document, parser)
        identity = (manifest.kind, manifest.namespace, manifest.name or index)
        if earlier := latest.get(identity):
            _lay_over(earlier.body, manifest.body)
        latest[identity] = manifest
    manifests = []
    for manifest in latest.values():
        if reason := _why_left_out(manifest):
            notes.append(Note("skipped", f"{manifest}: {reason}."))
        else:
            manifests.append(manifest)
    manifests += _missing_machines({manifest.kind for manifest in manifests}, notes)
    return sorted(manifests, key=lambda manifest: _RANKS.get(manifest.kind, len(_RANKS)))


def _checked(document: Document, parser: Parser) -> Manifest:
    body = decode(document.json, Json)
    given = body.get("metadata")
    metadata = given if isinstance(given, dict) else {}
    body |= {
        "apiVersion": document.api_version,
        "kind": document.kind,
        "metadata": {key: metadata[key] for key in _KEPT_METADATA if metadata.get(key)},
    }
    manifest = Manifest(body, document.origin)
    try:
        decode(document.json, _Described)
        if not (manifest.name or "generateName" in body["metadata"]):
            raise FieldError("metadata.name", "is required")
        if kind := _READ_BY_ENGINE.get((document.api_version, document.kind)):
            parser.parse(kind, document.json)
    except FieldError as error:
        raise InputError(f"{manifest}: {error}") from None
    return manifest


def _lay_over(earlier: Json, later: Json) -> None:
    if earlier.get("status") and not later.get("status"):
        later["status"] = earlier["status"]
    if later.get("spec") and "replicas" in (earlier.get("spec") or {}):
        later["spec"].setdefault("replicas", earlier["spec"]["replicas"])


def _why_left_out(manifest: Manifest) -> str:
    phase = (manifest.body.get("status") or {}).get("phase")
    if manifest.kind == _POD and phase in ("Succeeded", "Failed"):
        return "it has finished, and here it would run again"
    if manifest.kind == ("apiregistration.k8s.io", "APIService"):
        return "no container runs here that could serve it"
    return ""


def _missing_machines(kinds: set[tuple[str, str]], notes: list[Note]) -> list[Manifest]:
    if _NODE in kinds:
        return []
    added, text = list(starter.NODES), starter.DESCRIPTION
    if _STORAGE_CLASS not in kinds:
        added.append(starter.STORAGE_CLASS)
        text += ", and a default storage class"
    notes.append(Note("assumed", f"{text}. To have others, give a file with Node objects."))
    return [Manifest(body, "sandbox") for body in added]
