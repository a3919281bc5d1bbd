"""Workloads take over what matches their selector and has no controller."""

from moorage.api.groups import ReplicaSet, ReplicationController, StatefulSet
from moorage.api.objects import Key, Object, find_controller
from moorage.api.pods import Pod, Shape
from moorage.api.workloads import DaemonSet, Deployment
from moorage.simulation.cluster import Cluster
from moorage.simulation.stand_ins.changes import Changes
from moorage.simulation.stand_ins.references import controller_reference
from moorage.simulation.stand_ins.selector_index import SelectorIndex
from moorage.simulation.stand_ins.stateful_sets import ordinal_of
from moorage.simulation.stored import Stored

_POD_ADOPTERS = (ReplicaSet, ReplicationController, StatefulSet, DaemonSet)


class Adoption:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._orphans: dict[Shape, dict[Key, None]] = {}
        self._adopters: SelectorIndex[Object] = SelectorIndex()
        self._indexed: set[str] = set()

    def react(self, changes: Changes) -> None:
        if changes.touch(Deployment, ReplicaSet):
            self._adopt_replica_sets()
        due = [shape for shape in changes.shapes if shape.labels and not shape.controller]
        if due:
            self._orphans |= {shape: {} for shape in due if shape not in self._orphans}
            for pod in changes.pods:
                if pod.shape in self._orphans:
                    self._orphans[pod.shape][pod.key] = None
        if self._index_new_adopters(changes):
            due = list(self._orphans)
        for shape in due:
            for adopter in self._adopters.matching(shape.namespace, shape.labels):
                self._adopt_pods(adopter, shape)

    def _index_new_adopters(self, changes: Changes) -> bool:
        known = len(self._indexed)
        for record in (each for of in _POD_ADOPTERS for each in changes.written(of)):
            stored = self._cluster.table(type(record)).get(record.key)
            if stored and stored.workload and stored.record.uid not in self._indexed:
                self._indexed.add(stored.record.uid)
                self._adopters.add(record.namespace, stored.workload.selector, stored.record)
        return len(self._indexed) > known

    def _adopt_pods(self, adopter: Object, shape: Shape) -> None:
        owner = self._cluster.table(type(adopter)).get(adopter.key)
        if not (owner and owner.workload) or owner.workload.terminating:
            return
        for key in list(self._orphans[shape]):
            if isinstance(adopter, StatefulSet) and ordinal_of(key[1], adopter.name) is None:
                continue
            del self._orphans[shape][key]
            stored = self._cluster.table(Pod).get(key)
            if stored and stored.pod.shape is shape and not stored.pod.terminating:
                self._give(stored, owner)

    def _adopt_replica_sets(self) -> None:
        cluster = self._cluster
        orphans = [s for s in cluster.table(ReplicaSet).values() if not find_controller(s.owners)]
        if not orphans:
            return
        deployments: SelectorIndex[Stored] = SelectorIndex()
        for stored in cluster.table(Deployment).values():
            if stored.workload and not stored.workload.terminating:
                deployments.add(stored.record.namespace, stored.workload.selector, stored)
        for orphan in orphans:
            assert orphan.workload
            if owners := deployments.matching(orphan.record.namespace, orphan.workload.labels):
                self._give(orphan, owners[0])

    def _give(self, orphan: Stored, owner: Stored) -> None:
        others = orphan.document()["metadata"].get("ownerReferences") or []
        references = [*others, controller_reference(owner.record)]
        self._cluster.patch(orphan, {"metadata": {"ownerReferences": references}})
