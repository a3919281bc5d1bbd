"""A stand-in for the storage driver of every StorageClass, which creates and deletes volumes."""

import msgspec

from moorage.api.core.node import parse_node
from moorage.api.core.storage import PersistentVolumeClaim, StorageClass, parse_claim, parse_class
from moorage.api.meta.objects import Json
from moorage.api.meta.selectors import NodeTerm
from moorage.sandbox.client import BlockingClient
from moorage.simulation.controllers.provisioner import volume_topology
from moorage.simulation.json_values import to_raw

DRIVER = "sandbox.moorage.dev"
VOLUMES = "/api/v1/persistentvolumes"

# The volume controller sets this annotation when the claim is ready to be provisioned.
_STORAGE_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


def reconcile_claim(client: BlockingClient, claim: Json) -> None:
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
        "nodeAffinity": _node_affinity(
            client, parse_claim(to_raw(claim), ""), parse_class(to_raw(storage_class), "")
        ),
    }
    volume_metadata = {"name": name, "annotations": {_PROVISIONED_BY: provisioner}}
    client.create_if_absent(VOLUMES, {"metadata": volume_metadata, "spec": volume})


def reconcile_volume(client: BlockingClient, volume: Json) -> None:
    metadata = volume["metadata"]
    is_released = volume["status"].get("phase") == "Released"
    is_disposable = volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    if is_released and is_disposable and "deletionTimestamp" not in metadata:
        client.request("DELETE", f"{VOLUMES}/{metadata['name']}")


def _node_affinity(
    client: BlockingClient, claim: PersistentVolumeClaim, storage_class: StorageClass
) -> Json | None:
    """Return the new volume's node affinity, by the same rule that a plan uses."""
    terms = storage_class.node_terms
    if claim.selected_node:
        node = parse_node(to_raw(client.request("GET", f"/api/v1/nodes/{claim.selected_node}")), "")
        if requirements := volume_topology(node, claim, storage_class):
            terms = (NodeTerm(requirements),)
    return {"required": {"nodeSelectorTerms": msgspec.to_builtins(terms)}} if terms else None
