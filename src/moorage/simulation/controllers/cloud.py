"""A stand-in for Karpenter's node lifecycle and the cloud. A NodeClaim gets its node at once."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from moorage.api.core.node import Node, features_by_pool
from moorage.api.errors import FieldError
from moorage.api.karpenter.labels import (
    AWAITED_BY,
    AWAITED_DRIVERS,
    LAST_POD_EVENT,
    OWN_TEMPLATE_HASH,
    PACKED_FOR,
    PACKED_FROM,
    POOL,
    READY_LABELS,
)
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.meta.objects import Json, Note
from moorage.api.meta.quantity import format_resources
from moorage.api.meta.selectors import HOSTNAME
from moorage.api.meta.times import format_time
from moorage.api.moorage.instance_catalog import InstanceCatalog, InstanceType
from moorage.api.wording import some
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.controllers.changes import EventBatch
from moorage.simulation.controllers.csi_drivers import driver_reports
from moorage.simulation.json_values import merge_patch

if TYPE_CHECKING:
    from moorage.pools.offerings import Catalog
    from moorage.pools.offerings.model import NodeModel

_STAGES = ("Launched", "Registered", "Initialized", "Ready")
_WITHOUT_CLAIM_ANNOTATIONS = dict.fromkeys(
    (AWAITED_BY, AWAITED_DRIVERS, LAST_POD_EVENT, OWN_TEMPLATE_HASH, PACKED_FOR, PACKED_FROM)
)


class Cloud:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._model: NodeModel | None = None  # It is made at the first launch.

    def react(self, changes: EventBatch) -> None:
        cluster = self._cluster
        if self._model:
            self._follow(self._model, changes)
        has_lost_nodes = changes.deleted(Node) and cluster.table(NodeClaim)
        if not (has_lost_nodes or changes.touch(NodeClaim, InstanceCatalog)):
            return
        nodes = cluster.table(Node)
        all_nodes = cluster.objects(Node)
        by_id = {node.pool_info.provider_id: node.name for node in all_nodes if node.pool_info}

        def node_key(claim: NodeClaim) -> tuple[str, str]:
            return "", (claim.provider_id and by_id.get(claim.provider_id)) or claim.node_name

        for claim in changes.deleted(NodeClaim):
            if stored := nodes.get(node_key(claim)):
                cluster.delete(stored)
        waiting = []
        for claim in cluster.objects(NodeClaim):
            if not (claim.terminating or node_key(claim) in nodes):
                # It had a node, which is now gone.
                if claim.node_name or claim.initialized is not None:
                    cluster.delete(cluster.stored(claim))
                else:
                    waiting.append(claim)
        if waiting:
            self._launch(waiting)

    def _follow(self, model: "NodeModel", changes: EventBatch) -> None:
        for kind in model.KINDS:
            for changed in (*changes.deleted(kind), *changes.written(kind)):
                current = self._cluster.get(kind, changed.key)
                model.observe(current or changed, exists=current is not None)

    def _launch(self, claims: list[NodeClaim]) -> None:
        # Imported late, since most plans have no pools.
        from moorage.pools.offerings.model import NodeModel

        cluster = self._cluster
        model = self._model = self._model or NodeModel.of(cluster.objects)
        for claim in claims:
            name = claim.name
            if ("", name) in cluster.table(Node):
                name = cluster.new_name(Node, "", f"{name}-")
            if launched := launch(claim, model.catalog, name, cluster.now):
                stored = cluster.stored(claim)
                cluster.patch(stored, launched.claim_patch)
                declare_features(launched.node, cluster)
                cluster.create(launched.node, stored)
                limits = model.attach_limits.of(launched.type) if launched.type else {}
                for report in driver_reports(launched.node, limits, cluster.objects):
                    self._publish(report, stored)
                for published in launched.slices():
                    self._publish(published, stored)

    def _publish(self, report: Json, claim: StoredObject) -> None:
        if class_name := report.get("storageClassName"):
            text = f"New nodes are taken to have room for volumes of StorageClass/{class_name}."
            self._cluster.note(Note("assumed", text))
        with suppress(FieldError):  # The input may have a CSINode of that name, and no such node.
            self._cluster.create(report, claim)


def declare_features(node: Json, cluster: Cluster) -> None:
    """Give a new node the features that pods need, unless the nodes of its pool lack them."""
    if needed := cluster.parser.pods.features:
        pool = node["metadata"]["labels"].get(POOL, "")
        declared = features_by_pool(cluster.objects(Node)).get(pool, needed)
        node["status"]["declaredFeatures"] = sorted(declared)
        if declared is needed:
            text = f"New nodes are taken to declare {some(sorted(needed))}."
            cluster.note(Note("assumed", text))


class Launched(NamedTuple):
    claim_patch: Json  # This patch includes the claim's status.
    node: Json  # The node is ready, and has no startup taints.
    type: InstanceType | None  # None if no catalog lists it.

    def slices(self) -> Iterable[Json]:
        return slices_of(self.node, self.type) if self.type else ()


def slices_of(node: Json, instance_type: InstanceType) -> Iterable[Json]:
    """Return the ResourceSlices that a new node's device drivers publish."""
    if not instance_type.slices:
        return ()
    from moorage.simulation.controllers import device_drivers  # Most types have none.

    return device_drivers.published_slices(node, instance_type.slices)


def launch(claim: NodeClaim, catalog: "Catalog", node_name: str, now: float) -> Launched | None:
    """Return the node for a claim, or None if neither the catalog nor the claim gives its size."""
    from moorage.pools.nodeclaim.template import owner_reference  # Most plans have no pools.

    labels, capacity = dict(claim.labels), claim.capacity
    allocatable = claim.allocatable or capacity
    if product := catalog.offering_for(claim):
        labels = {**product.labels, **labels}
        if not capacity:
            capacity, allocatable = product.type.capacity, product.type.allocatable
    if not capacity:
        return None
    provider_id, time = claim.provider_id or f"moorage://{node_name}", format_time(now)
    size = {"capacity": format_resources(capacity), "allocatable": format_resources(allocatable)}
    since = {"message": "", "lastTransitionTime": time}
    conditions = [{"type": stage, "status": "True", "reason": stage} | since for stage in _STAGES]
    status = {"providerID": provider_id, "nodeName": node_name, "conditions": conditions, **size}
    taints = {"taints": list(msgspec.to_builtins(claim.spec.taints))} if claim.spec.taints else {}
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": node_name,
            "ownerReferences": [owner_reference(claim)],
            "labels": labels | READY_LABELS | {HOSTNAME: node_name},
            "annotations": merge_patch(dict(claim.annotations), _WITHOUT_CLAIM_ANNOTATIONS),
        },
        "spec": {"providerID": provider_id, **taints},
        "status": {**size, "conditions": [{"type": "Ready", "status": "True"}]},
    }
    claim_patch = {"metadata": {"labels": labels}, "status": status}
    return Launched(claim_patch, node, product.type if product else None)
