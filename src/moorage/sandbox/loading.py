"""Create manifests in a control plane."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from urllib.parse import quote

from moorage.api.errors import InputError
from moorage.api.meta.objects import Json, Note
from moorage.sandbox.client import collection_of
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.errors import RequestError
from moorage.sandbox.manifests import CRD, Manifest

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_CRD_SECONDS = 30
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LONGEST_LAST_APPLIED = 128 * 1024  # This is half of the limit for an object's annotations.
# These keep their status: a NodeClaim's names its node, and a Cluster's holds its summary.
_WITH_STATUS = (("karpenter.sh", "NodeClaim"), ("cluster.karmada.io", "Cluster"))


def load(
    plane: ControlPlane, manifests: Sequence[Manifest], notes: list[Note], crds: Sequence[Json]
) -> None:
    """Create `crds`, then the manifests. A CRD in the manifests replaces one of the same name."""
    ours = [Manifest(crd, "sandbox") for crd in crds]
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
    annotations = body["metadata"].get("annotations", {}) | {_LAST_APPLIED: record}
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


@contextmanager
def _as_input_error(manifest: Manifest) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise InputError(f"{manifest}: the API server refused it. {error}") from None
