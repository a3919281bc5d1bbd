"""Copies workloads from the hub to one member, and reports their status in their bindings."""

import hashlib
import json

from moorage.api.core.selecting import StatefulSet
from moorage.api.core.workloads import Deployment
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.meta.objects import Json, Key, Kind
from moorage.sandbox.client import BlockingClient, collection_of
from moorage.sandbox.errors import carrying_on
from moorage.sandbox.karmada.detector import HEALTHY, list_parsed
from moorage.simulation.json_values import dig
from moorage.simulation.karmada.members import copy_for, delivered_by

_DIGEST = "sandbox.moorage.dev/delivered"
_REPORTED = ("replicas", "readyReplicas", "active", "succeeded")
# The hub's API server adds these labels to a Job, and the member's must add its own.
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


class WorkApplier:
    def __init__(self, hub: BlockingClient, name: str, member: BlockingClient) -> None:
        self._hub, self._name, self._member = hub, name, member
        self._kinds = {Deployment.kind}  # These kinds are searched for copies with no binding.

    def deliver(self) -> None:
        by_kind: dict[Kind, list[tuple[ResourceBinding, Json]]] = {kind: [] for kind in self._kinds}
        for binding, document in list_parsed(self._hub, ResourceBinding):
            if kind := self._hub.discover(binding.resource.api_version, binding.resource.kind):
                by_kind.setdefault(kind, []).append((binding, document))
        self._kinds.update(by_kind)
        for kind, bindings in by_kind.items():
            if self._member.discover(kind.api_version, kind.name):
                self._deliver_all(kind, bindings)

    def _deliver_all(self, kind: Kind, bindings: list[tuple[ResourceBinding, Json]]) -> None:
        sources, copies = _by_key(self._hub.items(kind)), _by_key(self._member.items(kind))
        for binding, document in bindings:
            key = binding.namespace, binding.resource.name
            is_leaving = any(task.from_cluster == self._name for task in binding.evictions)
            is_assigned = self._name in binding.clusters
            is_kept = is_assigned or is_leaving or binding.suspension.dispatching
            copy = copies.pop(key, None) if is_kept else None
            with carrying_on(f"{binding} in {self._name}"):
                if is_assigned and key in sources and not binding.suspension.dispatching:
                    self._apply(kind, copy_for(self._name, binding, sources[key]), copy)
                self._report(binding, document, copy if is_assigned else None)
        for (namespace, name), copy in copies.items():
            if delivered_by(dig(copy, "metadata", "annotations") or {}):
                path = f"{collection_of(kind, namespace)}/{name}?propagationPolicy=Background"
                self._member.delete_if_present(path)

    def _apply(self, kind: Kind, wanted: Json, copy: Json | None) -> None:
        _drop_hub_generated_fields(wanted)
        metadata = wanted["metadata"]
        digest = hashlib.sha256(json.dumps(wanted, sort_keys=True).encode()).hexdigest()[:16]
        metadata["annotations"][_DIGEST] = digest
        if dig(copy, "metadata", "annotations", _DIGEST) != digest:
            self._member.create_namespace(metadata["namespace"])
            self._member.apply(
                f"{collection_of(kind, metadata['namespace'])}/{metadata['name']}", wanted
            )

    def _report(self, binding: ResourceBinding, document: Json, copy: Json | None) -> None:
        before = dig(document, "status", "aggregatedStatus") or []
        after = [status for status in before if status["clusterName"] != self._name]
        if copy:
            after.append(_status_of(copy, self._name, binding.clusters[self._name]))
            after.sort(key=lambda status: status["clusterName"])
        if after != before:
            patch = {"status": {"aggregatedStatus": after or None}}
            self._hub.patch_unchanged(ResourceBinding.kind, document, patch, "status")


def _by_key(objects: list[Json]) -> dict[Key, Json]:
    return {(dig(obj, "metadata", "namespace"), obj["metadata"]["name"]): obj for obj in objects}


def _drop_hub_generated_fields(copy: Json) -> None:
    spec = copy.get("spec", {})
    if copy["kind"] == "Job" and not spec.get("manualSelector"):
        spec.pop("selector", None)
        for labels in (copy["metadata"]["labels"], dig(spec, "template", "metadata", "labels")):
            for label in _JOB_LABELS:
                labels.pop(label, None)
    elif copy["kind"] == "Service" and spec.get("clusterIP") != "None":
        spec.pop("clusterIP", None)
        spec.pop("clusterIPs", None)


def _status_of(copy: Json, cluster: str, assigned: int) -> Json:
    status = copy.get("status", {})
    has_replicas = copy["kind"] in (Deployment.kind.name, StatefulSet.kind.name)
    is_healthy = not has_replicas or status.get("readyReplicas", 0) >= assigned
    return {
        "clusterName": cluster,
        "applied": True,
        "health": HEALTHY if is_healthy else "Unhealthy",
        "status": {name: status[name] for name in _REPORTED if name in status},
    }
