"""Workloads adopt the pods and ReplicaSets that match their selector and have no controller."""

from collections import defaultdict

from moorage.api.core.pod import Pod, Shape
from moorage.api.core.selecting import ReplicaSet, ReplicationController, StatefulSet
from moorage.api.core.workloads import DaemonSet, Deployment
from moorage.api.meta.objects import Key, find_controller
from moorage.api.meta.selectors import Labels, SelectorIndex
from moorage.simulation.apiserver.owner_refs import controller_reference
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.controllers.changes import EventBatch
from moorage.simulation.controllers.stateful_sets import ordinal_of
from moorage.simulation.kinds import Reference

_POD_ADOPTERS = (ReplicaSet, ReplicationController, StatefulSet, DaemonSet)


class OrphanAdoption:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._orphans: dict[Shape, dict[Key, None]] = {}
        # The key is a namespace, and whether the workloads adopt pods (or else ReplicaSets).
        self._adopters: defaultdict[tuple[str, bool], SelectorIndex[Reference]] = defaultdict(
            SelectorIndex
        )

    def react(self, changes: EventBatch) -> None:
        for record in (
            written
            for object_type in (Deployment, *_POD_ADOPTERS)
            for written in changes.written(object_type)
        ):
            stored = self._cluster.find(reference := Reference.to(record))
            if stored and stored.workload:
                index = self._adopters[record.namespace, isinstance(record, _POD_ADOPTERS)]
                index.add(reference, stored.workload.selector)
        if changes.touch(Deployment, ReplicaSet):
            self._adopt_replica_sets()
        due = [shape for shape in changes.shapes if shape.labels and not shape.controller]
        if due:
            self._orphans |= {shape: {} for shape in due if shape not in self._orphans}
            for pod in changes.pods:
                if pod.shape in self._orphans:
                    self._orphans[pod.shape][pod.key] = None
        for shape in list(self._orphans) if changes.touch(*_POD_ADOPTERS) else due:
            for owner in self._selecting(shape.namespace, shape.labels, of_pods=True):
                self._adopt_pods(owner, shape)

    def _selecting(self, namespace: str, labels: Labels, *, of_pods: bool) -> list[StoredObject]:
        candidates = self._adopters[namespace, of_pods].candidates(labels)
        return [
            stored
            for stored in map(self._cluster.find, candidates)
            if stored and stored.workload and not stored.workload.terminating
            if stored.workload.selector.matches(labels)
        ]

    def _adopt_pods(self, owner: StoredObject, shape: Shape) -> None:
        record = owner.record
        for key in list(self._orphans[shape]):
            if isinstance(record, StatefulSet) and ordinal_of(key[1], record.name) is None:
                continue
            del self._orphans[shape][key]
            stored = self._cluster.table(Pod).get(key)
            if stored and stored.pod.shape is shape and not stored.pod.terminating:
                self._give(stored, owner)

    def _adopt_replica_sets(self) -> None:
        for stored in self._cluster.table(ReplicaSet).values():
            if stored.workload and not find_controller(stored.owners):
                namespace, labels = stored.record.namespace, stored.workload.labels
                if owners := self._selecting(namespace, labels, of_pods=False):
                    self._give(stored, owners[0])

    def _give(self, orphan: StoredObject, owner: StoredObject) -> None:
        others = orphan.document()["metadata"].get("ownerReferences") or []
        references = [*others, controller_reference(owner.record)]
        self._cluster.patch(orphan, {"metadata": {"ownerReferences": references}})
