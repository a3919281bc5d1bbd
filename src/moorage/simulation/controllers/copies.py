"""A stand-in for controllers that a plan cannot run: a removed pod returns as a pending copy."""

from moorage.api.core.pod import Pod
from moorage.api.core.selecting import StatefulSet
from moorage.api.koordinator.annotations import ADOPTED, ALLOCATED
from moorage.api.meta.objects import Json
from moorage.simulation.apiserver.store import Cluster, Removal
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.controllers.changes import EventBatch
from moorage.simulation.json_values import dig

_MIRROR = "kubernetes.io/config.mirror"
_REPLACED_AFTER = ("preempted", "evicted", "deleted", "node deleted")
_KEPT_METADATA = ("generateName", "namespace", "labels", "ownerReferences")


class PodReplacer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._seen = 0

    def react(self, changes: EventBatch) -> None:
        removals = self._cluster.removed[self._seen :]
        self._seen += len(removals)
        for removal in removals:
            if self._would_come_back(removal):
                document = removal.stored.document()
                if not dig(document, "metadata", "annotations", _MIRROR):
                    copy_pod(self._cluster, removal.stored, document)

    def _would_come_back(self, removal: Removal) -> bool:
        pod = removal.stored.record
        if not isinstance(pod, Pod) or removal.cause not in _REPLACED_AFTER:
            return False
        if not pod.shape.controller or pod.shape.is_daemon_or_static:
            return False
        # If the pod's workload is in the input, that workload's own stand-in replaces the pod.
        chain = self._cluster.controllers_of(pod)
        present = next(filter(None, map(self._cluster.find, chain)), None)
        return not (pod.finished or pod.terminating or (present and present.workload))


def copy_pod(cluster: Cluster, original: StoredObject, document: Json) -> StoredObject:
    """Add a pending pod like the original, whose JSON is `document`."""
    pod, old = original.pod, document["metadata"]
    metadata: Json = {field: old[field] for field in _KEPT_METADATA if old.get(field)}
    marks = (old.get("annotations") or {}).items()
    if annotations := {key: text for key, text in marks if key not in (ALLOCATED, ADOPTED)}:
        metadata["annotations"] = annotations
    controller = pod.shape.controller
    is_stateful = controller is not None and controller.kind == StatefulSet.kind.name
    if is_stateful and pod.key not in cluster.table(Pod):
        name = pod.name
    else:
        prefix = str(metadata.setdefault("generateName", f"{(controller or pod).name}-"))
        name = cluster.new_name(Pod, pod.namespace, prefix)
    spec = {key: value for key, value in document["spec"].items() if key != "nodeName"}
    copy = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name} | metadata}
    return cluster.create(copy | {"spec": spec, "status": {"phase": "Pending"}}, original)
