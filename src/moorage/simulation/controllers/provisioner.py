"""Makes a volume for a claim, reachable from where its driver would most likely put it."""

import re

import msgspec

from moorage.api.core.node import Node
from moorage.api.core.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from moorage.api.meta.objects import Json, Note
from moorage.api.meta.quantity import format_amount
from moorage.api.meta.selectors import HOSTNAME, ZONE, NodeTerm, Requirement
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.json_values import dig

_ASSUMED_DRIVER = "assumed.moorage.dev"
_NODE_LOCAL_DRIVER = re.compile("local|hostpath|lvm|zfs")
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


def claim_reference(claim: PersistentVolumeClaim) -> Json:
    kind = {"apiVersion": "v1", "kind": claim.kind.name}
    return kind | {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}


def provision(
    cluster: Cluster, claim: PersistentVolumeClaim, storage_class: StorageClass | None
) -> PersistentVolume:
    name = f"pvc-{cluster.identities.new_uid()}"
    policy = cluster.document(storage_class).get("reclaimPolicy") if storage_class else None
    spec: Json = {
        "accessModes": sorted(claim.access_modes),
        "capacity": {"storage": format_amount("storage", claim.size)},
        "claimRef": claim_reference(claim),
        "csi": {
            "driver": storage_class.driver if storage_class else _ASSUMED_DRIVER,
            "volumeHandle": name,
        },
        "persistentVolumeReclaimPolicy": policy or "Delete",
        "storageClassName": claim.class_name or "",
        "volumeMode": claim.volume_mode,
    }
    if storage_class and (terms := _reach(cluster, claim, storage_class)):
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": msgspec.to_builtins(terms)}}
    document = {"apiVersion": "v1", "kind": PersistentVolume.kind.name, "metadata": {"name": name}}
    document |= {"spec": spec, "status": {"phase": "Bound"}}
    volume = cluster.create(document, cluster.stored(claim)).record
    assert isinstance(volume, PersistentVolume)
    return volume


def _reach(
    cluster: Cluster, claim: PersistentVolumeClaim, storage_class: StorageClass
) -> tuple[NodeTerm, ...]:
    """Return the node affinity of a new volume, and note what was assumed."""
    node = cluster.get(Node, ("", claim.selected_node))
    ties = (
        volume_topology(node, claim, storage_class, _reported_keys(cluster, storage_class, node))
        if node
        else ()
    )
    keys = ", ".join(requirement.key for requirement in ties)
    where = f"the chosen node's {keys}" if ties else "any node that the class allows"
    cluster.note(
        Note("assumed", f"New volumes of {storage_class} are taken as provisioned, for {where}.")
    )
    return (NodeTerm(ties),) if ties else storage_class.node_terms


def volume_topology(
    node: Node,
    claim: PersistentVolumeClaim,
    storage_class: StorageClass,
    reported_keys: list[str] | None = None,
) -> tuple[Requirement, ...]:
    """Return the labels of `node` that any node must share to reach a volume made for it."""
    keys = _likely_keys(claim, storage_class) if reported_keys is None else reported_keys
    return tuple(Requirement(key, "In", (node.labels[key],)) for key in keys if key in node.labels)


def _reported_keys(cluster: Cluster, storage_class: StorageClass, node: Node) -> list[str] | None:
    if drivers := cluster.get(CSINode, node.key):
        for driver in dig(cluster.document(drivers), "spec", "drivers") or ():
            keys = dig(driver, "topologyKeys")
            if dig(driver, "name") == storage_class.driver and isinstance(keys, list):
                return list(map(str, keys))
    return None


def _likely_keys(claim: PersistentVolumeClaim, storage_class: StorageClass) -> list[str]:
    if _NODE_LOCAL_DRIVER.search(storage_class.driver):
        return [HOSTNAME]
    if claim.access_modes & _SHARED_MODES:
        return []
    allowed = (
        requirement.key
        for term in storage_class.node_terms
        for requirement in term.match_expressions
    )
    return list(dict.fromkeys(allowed)) or [ZONE]
