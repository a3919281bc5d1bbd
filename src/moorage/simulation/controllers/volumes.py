"""The volume controllers: make ephemeral claims, provision volumes, and bind the two."""

import re
from collections import defaultdict

import msgspec

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.storage import (
    BIND_COMPLETED,
    BOUND_BY_CONTROLLER,
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from moorage.api.meta.objects import Json, Key, Note
from moorage.api.meta.quantity import format_amount
from moorage.api.meta.selectors import HOSTNAME, ZONE, NodeTerm, Requirement
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import controller_reference
from moorage.simulation.controllers.changes import EventBatch
from moorage.simulation.json_values import dig
from moorage.simulation.kinds import type_meta

_ASSUMED_DRIVER = "assumed.moorage.dev"
_NODE_LOCAL_DRIVER = re.compile("local|hostpath|lvm|zfs")
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


class Volumes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._unbound: dict[Key, None] = {}
        self._from_templates: set[Key] = set()
        # This maps a claim to the volume whose claimRef names it.
        self._prebound: dict[Key, Key] = {}
        self._free: defaultdict[str, dict[Key, None]] = defaultdict(dict)  # By class.

    def assume_provisioned(self, claim: Key) -> None:
        """Record that a claim is a StatefulSet's, so that it gets a volume even without a class."""
        self._from_templates.add(claim)

    def react(self, changes: EventBatch) -> None:
        if ephemeral := {shape for shape in changes.shapes if shape.ephemeral_claims}:
            for pod in changes.pods:
                if pod.shape in ephemeral and not pod.node:
                    self._make_ephemeral_claims(pod)
        for claim in changes.deleted(PersistentVolumeClaim):
            self._reclaim(claim)
        written = changes.written(PersistentVolumeClaim)
        due = dict.fromkeys(claim.key for claim in written if not claim.bound)
        self._unbound |= due
        has_new_supply = changes.touch(StorageClass)
        for volume in changes.written(PersistentVolume):
            if volume.claim:
                key = volume.claim.namespace, volume.claim.name
                self._prebound[key] = volume.key
                due[key] = None
            else:
                self._free[volume.class_name][volume.key] = None
                has_new_supply = True
        for key in list(self._unbound if has_new_supply else due):
            current = self._cluster.get(PersistentVolumeClaim, key)
            if current is None or current.bound:
                self._unbound.pop(key, None)
            elif not (current.terminating or current.lost):
                self._serve(current)

    def _make_ephemeral_claims(self, pod: Pod) -> None:
        cluster = self._cluster
        if cluster.get(Pod, pod.key) is not pod or pod.finished or pod.terminating:
            return
        stored, claims = cluster.stored(pod), cluster.table(PersistentVolumeClaim)
        for volume in stored.document()["spec"]["volumes"]:
            name = f"{pod.name}-{dig(volume, 'name')}"
            if dig(volume, "ephemeral") is None or (pod.namespace, name) in claims:
                continue
            template = dig(volume, "ephemeral", "volumeClaimTemplate")
            owned = {"ownerReferences": [controller_reference(pod)]}
            cluster.create(claim_from(template, pod.namespace, name, owned), stored)

    def _serve(self, claim: PersistentVolumeClaim) -> None:
        """Take an unbound claim one step on: give it the default class, or bind it to a volume."""
        cluster = self._cluster
        wants_default = claim.class_name is None and not claim.volume_name
        classes = cluster.objects(StorageClass) if wants_default else ()
        if defaults := [found for found in classes if found.is_default]:
            newest = min(defaults, key=lambda default: (-default.created, default.name))
            cluster.patch(cluster.stored(claim), {"spec": {"storageClassName": newest.name}})
            return
        storage_class = cluster.get(StorageClass, ("", claim.class_name or ""))
        waits = storage_class is not None and storage_class.waits_for_consumer
        volume = self._prebound_volume(claim)
        if volume is None and not claim.volume_name:
            volume = None if waits else self._smallest_free(claim)
            if volume is None and self._gets_provisioned(claim, storage_class):
                volume = provision(cluster, claim, storage_class)
        if volume:
            self._bind(claim, volume)

    def _prebound_volume(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """Return the volume that the claim names or that names the claim, if they can be bound."""
        key = ("", claim.volume_name) if claim.volume_name else self._prebound.get(claim.key)
        volume = self._cluster.get(PersistentVolume, key) if key else None
        if volume is None:
            return None
        if claim.volume_name and volume.is_for(claim):
            return volume
        return volume if volume.suits(claim) and (claim.volume_name or volume.claim) else None

    def _smallest_free(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        keys = self._free[claim.class_name or ""]
        volumes = filter(None, (self._cluster.get(PersistentVolume, key) for key in keys))
        suitable = (volume for volume in volumes if volume.suits(claim))
        return min(suitable, key=lambda free: (len(free.access_modes), free.size), default=None)

    def _gets_provisioned(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass | None
    ) -> bool:
        if storage_class:
            is_due = claim.selected_node or not storage_class.waits_for_consumer
            return bool(storage_class.driver and is_due)
        if claim.class_name:
            why = f"StorageClass/{claim.class_name} is not in the input, so its claims"
        elif claim.key in self._from_templates:
            why = "StatefulSets' claims that have no storage class"
        else:
            return False
        self._cluster.note(Note("assumed", f"{why} are taken as provisioned, for any node."))
        return True

    def _bind(self, claim: PersistentVolumeClaim, volume: PersistentVolume) -> None:
        cluster, bound = self._cluster, {"phase": "Bound"}
        self._free[volume.class_name].pop(volume.key, None)
        reference = {"claimRef": claim_reference(claim)}
        cluster.patch(cluster.stored(volume), {"spec": reference, "status": bound})
        marks = [BIND_COMPLETED] if claim.volume_name else [BIND_COMPLETED, BOUND_BY_CONTROLLER]
        patch = {
            "metadata": {"annotations": dict.fromkeys(marks, "yes")},
            "spec": {"volumeName": volume.name},
            "status": bound,
        }
        cluster.patch(cluster.stored(claim), patch)

    def _reclaim(self, claim: PersistentVolumeClaim) -> None:
        cluster = self._cluster
        volume = cluster.get(PersistentVolume, ("", claim.volume_name))
        if volume and volume.is_for(claim):
            stored = cluster.stored(volume)
            if dig(stored.document(), "spec", "persistentVolumeReclaimPolicy") == "Delete":
                cluster.delete(stored, "owner deleted")
            else:
                cluster.patch(stored, {"status": {"phase": "Released"}})


def claim_from(template: Json | None, namespace: str, name: str, metadata: Json) -> Json:
    """Return a new claim, with the template's labels and annotations unless `metadata` has any."""
    marks = {field: dig(template, "metadata", field) for field in ("labels", "annotations")}
    given = {field: value for field, value in (marks | metadata).items() if value}
    return type_meta(PersistentVolumeClaim) | {
        "metadata": {"name": name, "namespace": namespace} | given,
        "spec": dig(template, "spec") or {},
        "status": {"phase": "Pending"},
    }


def claim_reference(claim: PersistentVolumeClaim) -> Json:
    return type_meta(type(claim)) | {
        "namespace": claim.namespace,
        "name": claim.name,
        "uid": claim.uid,
    }


def provision(
    cluster: Cluster, claim: PersistentVolumeClaim, storage_class: StorageClass | None
) -> PersistentVolume:
    name = f"pvc-{cluster.identities.new_uid()}"
    driver = storage_class.driver if storage_class else _ASSUMED_DRIVER
    policy = cluster.document(storage_class).get("reclaimPolicy") if storage_class else None
    spec: Json = {
        "accessModes": sorted(claim.access_modes),
        "capacity": {"storage": format_amount("storage", claim.size)},
        "claimRef": claim_reference(claim),
        "csi": {"driver": driver, "volumeHandle": name},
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
    ties: tuple[Requirement, ...] = ()
    if node := cluster.get(Node, ("", claim.selected_node)):
        reported = _reported_keys(cluster, storage_class, node)
        ties = volume_topology(node, claim, storage_class, reported)
    keys = ", ".join(requirement.key for requirement in ties)
    where = f"the chosen node's {keys}" if ties else "any node that the class allows"
    text = f"New volumes of {storage_class} are taken as provisioned, for {where}."
    cluster.note(Note("assumed", text))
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
    allowed = (rule.key for term in storage_class.node_terms for rule in term.match_expressions)
    return list(dict.fromkeys(allowed)) or [ZONE]
