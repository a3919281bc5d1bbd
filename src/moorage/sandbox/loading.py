"""Create manifests in a control plane."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from urllib.parse import quote

from moorage.api.crds import custom_resource_definitions
from moorage.api.documents import Json, Note
from moorage.api.errors import InputError
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.errors import RequestError
from moorage.sandbox.manifests import CRD, NODE_CLAIM, Manifest

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_CRD_SECONDS = 30
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LONGEST_LAST_APPLIED = 128 * 1024  # Half of what all of an object's annotations may take.


def load(plane: ControlPlane, manifests: Sequence[Manifest], notes: list[Note]) -> None:
    """A CRD among them takes the place of ours. Raises `InputError`."""
    ours = [Manifest(crd, "sandbox") for crd in custom_resource_definitions()]
    definitions = {each.name: each for each in (*ours, *manifests) if each.kind == CRD}
    for definition in definitions.values():
        _create(plane, _CRDS, definition)
    for definition in definitions.values():
        _wait_until_served(plane, definition)

    ensure_namespace = cache(plane.create_namespace)
    served = cache(lambda api_version: _discover(plane, api_version))
    unknown: Counter[str] = Counter()
    for manifest in manifests:
        api_version, kind = manifest.body["apiVersion"], manifest.body["kind"]
        if not (resource := served(api_version).get(kind)):
            unknown[f"{kind} ({api_version})"] += 1
        elif manifest.kind != CRD:
            scope = ""
            if resource["namespaced"]:
                with _blamed_on(manifest):
                    ensure_namespace(manifest.namespace)
                scope = f"/namespaces/{manifest.namespace}"
            _create(plane, f"{_root(api_version)}{scope}/{resource['name']}", manifest)
    for kind, count in unknown.items():
        text = f"{count:,} of kind {kind}, which the API server lacks. Give its CRD to have them."
        notes.append(Note("skipped", text))


def _create(plane: ControlPlane, collection: str, manifest: Manifest) -> None:
    body, path = _as_applied(manifest.body), f"{collection}/{quote(manifest.name, safe='')}"
    with _blamed_on(manifest):
        if not plane.client.create_if_absent(collection, body):  # Such as the default namespace.
            plane.request("PATCH", path, body)
        if manifest.kind == NODE_CLAIM and body.get("status"):  # It names the claim's node.
            plane.request("PATCH", f"{path}/status", {"status": body["status"]})


def _wait_until_served(plane: ControlPlane, definition: Manifest) -> None:
    spec, deadline = definition.body["spec"], time.monotonic() + _CRD_SECONDS
    for version in (each["name"] for each in spec["versions"] if each.get("served")):
        while spec["names"]["kind"] not in _discover(plane, f"{spec['group']}/{version}"):
            if time.monotonic() > deadline:
                raise InputError(f"{definition}: it is not served. Does another have its names?")
            time.sleep(0.05)


def _as_applied(body: Json) -> Json:
    """With the record that lets a later `kubectl apply` see what the user has since removed."""
    record = json.dumps(body)
    if len(record) > _LONGEST_LAST_APPLIED:
        return body
    annotations = body["metadata"].get("annotations", {}) | {_LAST_APPLIED: record}
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


def _discover(plane: ControlPlane, api_version: str) -> dict[str, Json]:
    try:
        resources = plane.request("GET", _root(api_version)).get("resources", [])
    except RequestError:
        return {}
    return {each["kind"]: each for each in resources if "/" not in each["name"]}


def _root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"


@contextmanager
def _blamed_on(manifest: Manifest) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise InputError(f"{manifest}: the API server refused it. {error}") from None
