"""What a storage driver would do, for every class that names one."""

from moorage.api.documents import Json
from moorage.api.selectors import HOSTNAME, ZONE
from moorage.api.storage import SELECTED_NODE
from moorage.sandbox.client import Client

DRIVER = "sandbox.moorage.dev"
VOLUMES = "/api/v1/persistentvolumes"

# The volume controller sets this once it is time to provision, so after a node is selected.
_WANTED_FROM = "volume.kubernetes.io/storage-provisioner"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


def tend_claim(client: Client, claim: Json) -> None:
    metadata, spec = claim["metadata"], claim["spec"]
    annotations = metadata.get("annotations", {})
    provisioner, class_name = annotations.get(_WANTED_FROM), spec.get("storageClassName")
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
        # Provisioners from before CSI have names that no driver may have.
        "csi": {"driver": DRIVER if "/" in provisioner else provisioner, "volumeHandle": name},
        "nodeAffinity": _reach(client, annotations.get(SELECTED_NODE)),
    }
    marked = {"name": name, "annotations": {_PROVISIONED_BY: provisioner}}
    client.create_if_absent(VOLUMES, {"metadata": marked, "spec": volume})


def tend_volume(client: Client, volume: Json) -> None:
    metadata = volume["metadata"]
    is_released = volume["status"].get("phase") == "Released"
    is_disposable = volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    if is_released and is_disposable and "deletionTimestamp" not in metadata:
        client.request("DELETE", f"{VOLUMES}/{metadata['name']}")


def _reach(client: Client, node: str | None) -> Json | None:
    """A volume made for a node serves that node's zone, or else the node alone."""
    if not node:
        return None
    labels = client.request("GET", f"/api/v1/nodes/{node}")["metadata"].get("labels", {})
    for key in (ZONE, HOSTNAME):
        if key in labels:
            rule = {"key": key, "operator": "In", "values": [labels[key]]}
            return {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
    return None
