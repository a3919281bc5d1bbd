"""Stand-ins for the parts of a cluster that need real machines: kubelets, storage and the cloud.

No container runs, so a pod lasts until it is deleted. One driver serves every StorageClass. The
cloud also plays Karpenter's node lifecycle, but never provisions or disrupts.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import TypeVar

import msgspec
from msgspec import Raw

from moorage.api.core.node import Node, parse_node
from moorage.api.core.pod import Pod
from moorage.api.core.storage import parse_claim, parse_class
from moorage.api.errors import FieldError
from moorage.api.karpenter.nodepool import NodeClaim, parse_node_claim
from moorage.api.kinds import ObjectParser
from moorage.api.meta.objects import Json, Kind, Object
from moorage.api.meta.selectors import NodeTerm
from moorage.api.meta.times import format_time
from moorage.api.resource.claims import ResourceClaim
from moorage.pools.offerings.model import NodeModel
from moorage.sandbox.client import BlockingClient, collection_of
from moorage.sandbox.devices import prepare_devices
from moorage.sandbox.errors import SandboxError, carrying_on
from moorage.simulation.controllers.cloud import launch
from moorage.simulation.controllers.csi_drivers import driver_reports
from moorage.simulation.controllers.volumes import volume_topology
from moorage.simulation.json_values import to_raw

R = TypeVar("R", bound=Object)

FINISHED = ("Succeeded", "Failed")
_STARTED = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")

DRIVER = "sandbox.moorage.dev"
_VOLUMES = "/api/v1/persistentvolumes"

# The volume controller sets this annotation when the claim is ready to be provisioned.
_STORAGE_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"

_CLAIMS = collection_of(NodeClaim.kind)

_NODES = collection_of(Node.kind)
_TERMINATION = "karpenter.sh/termination"

# A reconciler is called with an object whenever it changes, and again when the watch restarts.
Reconciler = Callable[[BlockingClient, Json], None]

_RECONNECT_SECONDS = 0.2
_BETWEEN_PASSES_SECONDS = 0.2
_RESYNC_SECONDS = 3


def _mark_ready(client: BlockingClient, node: Json) -> None:
    """Mark a node Ready, unless it already has a Ready condition."""
    conditions = node["status"].get("conditions", [])
    if not any(condition["type"] == "Ready" for condition in conditions):
        status = {"conditions": [*conditions, _true("Ready")]}
        client.patch_unchanged(Node.kind, node, {"status": status}, "status")


def _run_pod(client: BlockingClient, pod: Json) -> None:
    """Mark a bound pod Running at once, and finish a pod's deletion at once."""
    if not pod["spec"].get("nodeName"):
        return
    metadata, phase = pod["metadata"], pod["status"]["phase"]
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
    if "deletionTimestamp" not in metadata:
        if phase == "Pending":
            client.patch_unchanged(Pod.kind, pod, {"status": _running(pod)}, "status")
    elif phase not in FINISHED and metadata.get("finalizers"):
        # The Job controller may keep its finalizer until the pod has finished.
        client.patch_unchanged(Pod.kind, pod, {"status": {"phase": "Failed"}}, "status")
    elif metadata["deletionGracePeriodSeconds"]:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        client.request("DELETE", path, options)


def _running(pod: Json) -> Json:
    now = format_time(time.time())
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates", [])]
    started = dict.fromkeys((*_STARTED, *gates))
    kept = [old for old in pod["status"].get("conditions", []) if old["type"] not in started]
    running = {"ready": True, "started": True, "state": {"running": {"startedAt": now}}}
    containers = [{"name": own["name"], "image": own["image"]} for own in pod["spec"]["containers"]]
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [*kept, *map(_true, started)],
        "containerStatuses": [container | running for container in containers],
    }


def _true(condition: str) -> Json:
    return {"type": condition, "status": "True", "lastTransitionTime": format_time(time.time())}


def _provision_volume(client: BlockingClient, claim: Json) -> None:
    metadata, spec = claim["metadata"], claim["spec"]
    annotations = metadata.get("annotations", {})
    provisioner, class_name = annotations.get(_STORAGE_PROVISIONER), spec.get("storageClassName")
    if not (provisioner and class_name) or spec.get("volumeName"):
        return
    storage_class = client.request("GET", f"/apis/storage.k8s.io/v1/storageclasses/{class_name}")
    name = f"pvc-{metadata['uid']}"
    volume = {
        "storageClassName": class_name,
        "capacity": spec["resources"]["requests"],
        "accessModes": spec["accessModes"],
        "volumeMode": spec["volumeMode"],
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
        # In-tree provisioners have a slash in their name, which a CSI driver may not have.
        "csi": {"driver": DRIVER if "/" in provisioner else provisioner, "volumeHandle": name},
        "nodeAffinity": _node_affinity(client, claim, storage_class),
    }
    volume_metadata = {"name": name, "annotations": {_PROVISIONED_BY: provisioner}}
    client.create_if_absent(_VOLUMES, {"metadata": volume_metadata, "spec": volume})


def _reclaim_volume(client: BlockingClient, volume: Json) -> None:
    metadata = volume["metadata"]
    is_released = volume["status"].get("phase") == "Released"
    is_disposable = volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    if is_released and is_disposable and "deletionTimestamp" not in metadata:
        client.request("DELETE", f"{_VOLUMES}/{metadata['name']}")


def _node_affinity(client: BlockingClient, claim_json: Json, class_json: Json) -> Json | None:
    """Return the new volume's node affinity, by the same rule that a plan uses."""
    claim, storage_class = parse_claim(to_raw(claim_json), ""), parse_class(to_raw(class_json), "")
    terms = storage_class.node_terms
    if claim.selected_node:
        node = parse_node(to_raw(client.request("GET", f"/api/v1/nodes/{claim.selected_node}")), "")
        if requirements := volume_topology(node, claim, storage_class):
            terms = (NodeTerm(requirements),)
    return {"required": {"nodeSelectorTerms": msgspec.to_builtins(terms)}} if terms else None


def _reconcile_node_claim(client: BlockingClient, claim: Json) -> None:
    """Launch a NodeClaim's node if a catalog offers one. When either is deleted, delete both."""
    metadata, node_name = claim["metadata"], claim.get("status", {}).get("nodeName")
    path = f"{_CLAIMS}/{metadata['name']}"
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


def _finalize_node(client: BlockingClient, node: Json) -> None:
    """Delete the NodeClaim of a launched node that is being deleted."""
    metadata = node["metadata"]
    if "deletionTimestamp" in metadata and _TERMINATION in metadata.get("finalizers", ()):
        for claim in client.items(NodeClaim.kind):
            if claim.get("status", {}).get("nodeName") == metadata["name"]:
                client.request("DELETE", f"{_CLAIMS}/{claim['metadata']['name']}")
        _remove_finalizer(client, Node.kind, node)


def _launch(client: BlockingClient, path: str) -> None:
    # The watch may show a state from the middle of an earlier launch, so read the claim again.
    claim = parse_node_claim(to_raw(client.request("GET", path)), "")
    if claim.node_name or claim.terminating:
        return
    objects = partial(_objects, client)
    model = NodeModel.of(objects)
    if launched := launch(claim, model.catalog, claim.name, time.time()):
        client.request("PATCH", path, {"metadata": launched.claim_patch["metadata"]})
        # The status must name the node before it exists, or the two would count as two machines.
        client.request("PATCH", f"{path}/status", {"status": launched.claim_patch["status"]})
        limits = model.attach_limits.of(launched.type) if launched.type else {}
        for report in (*driver_reports(launched.node, limits, objects), *launched.slices()):
            kind = client.discover(report["apiVersion"], report["kind"])
            assert kind
            client.create_if_absent(
                collection_of(kind, report["metadata"].get("namespace", "")), report
            )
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


def _objects(client: BlockingClient, object_type: type[R]) -> list[R]:
    """List the objects of a kind. There are none if the server lacks its API."""
    listed = client.find(collection_of(object_type.kind)) or {"items": []}
    parsed = (_parse(object_type.kind, msgspec.json.encode(item)) for item in listed["items"])
    return [item for item in parsed if isinstance(item, object_type)]


@lru_cache(maxsize=1024)
def _parse(kind: Kind, document: bytes) -> Object | None:
    with suppress(FieldError):  # The scheduler reports a malformed object.
        return ObjectParser().parse(kind, Raw(document))
    return None


_RECONCILERS: tuple[tuple[str, Reconciler], ...] = (
    ("/api/v1/nodes", _mark_ready),
    ("/api/v1/pods", _run_pod),
    ("/api/v1/persistentvolumeclaims", _provision_volume),
    (_VOLUMES, _reclaim_volume),
    (collection_of(ResourceClaim.kind), prepare_devices),
    (_CLAIMS, _reconcile_node_claim),
    ("/api/v1/nodes", _finalize_node),
)


@contextmanager
def stand_ins(client: BlockingClient) -> Iterator[None]:
    """Run the stand-ins in background threads for as long as the block lasts."""

    def handle(reconcile: Reconciler, change: str, document: Json) -> None:
        if change != "DELETED":
            with carrying_on(f"{document['kind']}/{document['metadata']['name']}"):
                reconcile(client, document)

    watches = (partial(_watch, client, path, partial(handle, work)) for path, work in _RECONCILERS)
    with _in_background(watches):
        yield


@contextmanager
def run_on_change(
    work: Callable[[], None], collections: Iterable[tuple[BlockingClient, str]]
) -> Iterator[None]:
    """Call `work` soon after any of the collections changes, and also every few seconds."""
    changed = threading.Event()

    def repeat(stopped: threading.Event) -> None:
        while not stopped.is_set():
            changed.clear()
            with suppress(SandboxError), carrying_on("Karmada's stand-in"):
                work()
            stopped.wait(_BETWEEN_PASSES_SECONDS)
            changed.wait(_RESYNC_SECONDS)

    watches = (partial(_watch, *collection, lambda *_: changed.set()) for collection in collections)
    with _in_background((repeat, *watches)):
        yield


@contextmanager
def _in_background(loops: Iterable[Callable[[threading.Event], None]]) -> Iterator[None]:
    stopped = threading.Event()
    for loop in loops:
        threading.Thread(target=loop, args=(stopped,), daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _watch(
    client: BlockingClient,
    collection: str,
    handle: Callable[[str, Json], None],
    stopped: threading.Event,
) -> None:
    while not stopped.is_set():
        # The server may be down. The next watch starts with every object again.
        with suppress(SandboxError):
            for change, document in client.watch(collection):
                if stopped.is_set():
                    return
                handle(change, document)
        stopped.wait(_RECONNECT_SECONDS)
