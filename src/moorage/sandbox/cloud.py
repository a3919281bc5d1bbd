"""A stand-in for the cloud and for Karpenter's node lifecycle. It never provisions or disrupts."""

import time
from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec import Raw

from moorage.api.core.node import Node
from moorage.api.errors import FieldError
from moorage.api.karpenter.nodepool import NodeClaim, parse_node_claim
from moorage.api.meta.objects import Json, Kind
from moorage.api.moorage.instance_catalog import InstanceCatalog, parse_catalog
from moorage.pools.offerings.catalog import Catalog, catalog_of
from moorage.sandbox.client import BlockingClient, collection_of
from moorage.simulation.controllers.cloud import launch
from moorage.simulation.json_values import to_raw

CLAIMS = collection_of(NodeClaim.kind)

_NODES = collection_of(Node.kind)
_TERMINATION = "karpenter.sh/termination"


def reconcile_claim(client: BlockingClient, claim: Json) -> None:
    """Launch a NodeClaim's node if a catalog offers one. When either is deleted, delete both."""
    metadata, node_name = claim["metadata"], claim.get("status", {}).get("nodeName")
    path = f"{CLAIMS}/{metadata['name']}"
    if "deletionTimestamp" in metadata:
        if node_name:
            _terminate(client, node_name)
        _remove_finalizer(client, NodeClaim.kind, claim)
    elif _TERMINATION not in (finalizers := metadata.get("finalizers", [])):
        patch = {"metadata": {"finalizers": [*finalizers, _TERMINATION]}}
        client.patch_unchanged(NodeClaim.kind, claim, patch)
    elif not node_name:
        _launch(client, path)
    elif not client.find(f"{_NODES}/{node_name}"):
        client.request("DELETE", path, {"preconditions": {"uid": metadata["uid"]}})


def reconcile_node(client: BlockingClient, node: Json) -> None:
    """Delete the NodeClaim of a launched node that is being deleted."""
    metadata = node["metadata"]
    if "deletionTimestamp" in metadata and _TERMINATION in metadata.get("finalizers", ()):
        for claim in client.items(NodeClaim.kind):
            if claim.get("status", {}).get("nodeName") == metadata["name"]:
                client.request("DELETE", f"{CLAIMS}/{claim['metadata']['name']}")
        _remove_finalizer(client, Node.kind, node)


def _launch(client: BlockingClient, path: str) -> None:
    # The watch may show a state from the middle of an earlier launch, so read the claim again.
    claim = parse_node_claim(to_raw(client.request("GET", path)), "")
    if claim.node_name or claim.terminating:
        return
    if launched := launch(claim, _catalog(client), claim.name, time.time()):
        client.request("PATCH", path, {"metadata": launched.claim_patch["metadata"]})
        # The status must name the node before it exists, or the two would count as two machines.
        client.request("PATCH", f"{path}/status", {"status": launched.claim_patch["status"]})
        launched.node["metadata"]["finalizers"] = [_TERMINATION]
        client.create_if_absent(_NODES, launched.node)


def _terminate(client: BlockingClient, node_name: str) -> None:
    if not client.find(path := f"{_NODES}/{node_name}"):
        return
    client.request("PATCH", path, {"spec": {"unschedulable": True}})
    pods = client.request("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={node_name}")
    for pod in (item["metadata"] for item in pods["items"]):
        client.delete_if_present(f"/api/v1/namespaces/{pod['namespace']}/pods/{pod['name']}")
    client.delete_if_present(path)


def _remove_finalizer(client: BlockingClient, kind: Kind, document: Json) -> None:
    if _TERMINATION in (finalizers := document["metadata"].get("finalizers", [])):
        others = [name for name in finalizers if name != _TERMINATION]
        client.patch_unchanged(kind, document, {"metadata": {"finalizers": others}})


def _catalog(client: BlockingClient) -> Catalog:
    listed = client.items(InstanceCatalog.kind)
    return catalog_of(filter(None, (_parsed(msgspec.json.encode(item)) for item in listed)))


@lru_cache(maxsize=8)
def _parsed(catalog: bytes) -> InstanceCatalog | None:
    with suppress(FieldError):  # The scheduler reports a malformed catalog.
        return parse_catalog(Raw(catalog), "")
    return None
