"""Works out which workloads a change affects, and wakes their controllers."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from moorage.api.core.admission import LimitRange, PriorityClass, RuntimeClass
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, Shape
from moorage.api.core.selecting import ReplicaSet, ReplicationController, StatefulSet
from moorage.api.core.workloads import WORKLOADS, DaemonSet, Deployment, Job, Rollout
from moorage.api.errors import FieldError
from moorage.api.meta.objects import Key, Object, find_controller
from moorage.api.meta.selectors import Labels, SelectorIndex
from moorage.simulation.apiserver.admission import Admission
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject, controller_reference
from moorage.simulation.controllers.changes import EventBatch
from moorage.simulation.controllers.identities import ordinal_of, sync_daemon_set, sync_stateful_set
from moorage.simulation.controllers.pod_maker import PodMaker, Sidecars
from moorage.simulation.controllers.replicas import sync_deployment, sync_job, sync_replica_set
from moorage.simulation.controllers.volumes import Volumes
from moorage.simulation.kinds import Reference

_POD_ADOPTERS = (ReplicaSet, ReplicationController, StatefulSet, DaemonSet)


class Workloads:
    def __init__(self, cluster: Cluster, volumes: Volumes) -> None:
        self._cluster = cluster
        self._controllers: dict[type[Object], Callable[[PodMaker], None]] = {
            Rollout: sync_deployment,
            Deployment: sync_deployment,
            ReplicaSet: sync_replica_set,
            ReplicationController: sync_replica_set,
            StatefulSet: partial(sync_stateful_set, volumes),
            DaemonSet: sync_daemon_set,
            Job: sync_job,
        }
        self._adoption = OrphanAdoption(cluster)
        self._sidecars = Sidecars(cluster)
        self._admission = Admission(cluster)
        self._makers: dict[Reference, PodMaker] = {}
        self._known: dict[str, Shape] = {}  # This has each pod's last seen shape, by uid.
        self._shapes: set[Shape] = set()
        self._is_started = False

    def react(self, changes: EventBatch) -> None:
        cluster = self._cluster
        if not self._is_started:
            # Many dumps hold only nodes and pods, which need none of this.
            tables = map(cluster.table, WORKLOADS)
            is_idle = all(stored.is_propagated for table in tables for stored in table.values())
            if is_idle and not cluster.has_operators:
                return
            self._is_started = True
            changes = EventBatch([stored.record for stored in cluster])
        if changes.touch(PriorityClass, RuntimeClass, LimitRange):
            self._admission = Admission(cluster)
            self._makers.clear()
        self._adoption.react(changes)
        due = self._woken_by_pods(changes) | self._woken_by_others(changes)
        # Owners go first, so that a ReplicaSet acts on the size that its Deployment gives it.
        for object_type, control in self._controllers.items():
            if cluster.ignores(object_type.kind.full_name):
                continue
            found = (cluster.find(reference) for reference in due if reference.is_a(object_type))
            for stored in sorted(filter(None, found), key=lambda stored: stored.rank):
                is_left_alone = stored.is_propagated or stored.is_held
                if stored.workload and not (stored.workload.terminating or is_left_alone):
                    if cluster.quotas:
                        cluster.quotas.forget(stored.record)
                    try:
                        control(self._maker(stored))
                    except FieldError as error:
                        raise stored.refuse(error.under("spec.template")) from None

    def new_maker(self, workload: StoredObject) -> PodMaker:
        return PodMaker(self._cluster, workload, self._admission, self._sidecars)

    def _woken_by_pods(self, changes: EventBatch) -> dict[Reference, None]:
        """Return the controllers of pods that appeared, changed shape, finished or were deleted."""
        cluster, known = self._cluster, self._known
        samples: dict[Shape, Pod] = {}
        lost: defaultdict[Shape, list[str]] = defaultdict(list)
        found: defaultdict[Shape, list[str]] = defaultdict(list)
        for pod in changes.pods:
            if (before := known.get(pod.uid)) is not pod.shape or pod.finished:
                if before:
                    samples[before] = replace(pod, shape=before)
                    lost[before].append(pod.uid)
                    found[before].append(pod.uid)
                known[pod.uid] = pod.shape
                samples[pod.shape] = pod
                found[pod.shape].append(pod.uid)
            elif pod.shape.gang and pod.node and _is_stateful(pod):
                samples[pod.shape] = pod  # Its set may have waited for this binding.
        for pod in changes.deleted(Pod):
            known.pop(pod.uid, None)
            lost[pod.shape].append(pod.uid)
            samples[pod.shape] = pod
        due: dict[Reference, None] = {}
        for shape, pod in samples.items():
            chain = cluster.controllers_of(pod)
            if chain and (maker := self._makers.get(chain[0])):
                maker.notice(lost[shape], found[shape])
            if shape not in self._shapes:
                self._shapes.add(shape)
                self._sidecars.learn(shape, chain[:2])
            # If the pod's ReplicaSet is missing, the Deployment above it is woken instead.
            due |= dict.fromkeys(chain[:1] if chain and cluster.find(chain[0]) else chain[:2])
        return due

    def _woken_by_others(self, changes: EventBatch) -> dict[Reference, None]:
        cluster = self._cluster
        records = [record for object_type in WORKLOADS for record in changes.written(object_type)]
        if changes.touch(Node):
            records += cluster.objects(DaemonSet)
        if changes.written(Deployment):
            records += cluster.objects(Rollout)
        due = dict.fromkeys(map(Reference.to, records))
        for record in changes.deleted(ReplicaSet):
            stem = record.name.rpartition("-")[0]
            for kind in (Deployment.kind, Rollout.kind):
                due[Reference(kind.group, kind.name, record.namespace, stem)] = None
        return due

    def _maker(self, stored: StoredObject) -> PodMaker:
        reference = Reference.to(stored.record)
        maker = self._makers.get(reference)
        if maker is None or maker.workload is not stored.workload:
            maker = self._makers[reference] = self.new_maker(stored)
        return maker


def _is_stateful(pod: Pod) -> bool:
    return pod.shape.controller is not None and pod.shape.controller.kind == StatefulSet.kind.name


class OrphanAdoption:
    """Gives the pods and ReplicaSets that have no controller to a workload that selects them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._orphans: dict[Shape, dict[Key, None]] = {}
        self._orphaned_sets: dict[Key, None] = {}  # These ReplicaSets may have no controller.
        # The key is a namespace, and whether the workloads adopt pods (or else ReplicaSets).
        self._adopters = defaultdict[tuple[str, bool], SelectorIndex[Reference]](SelectorIndex)

    def react(self, changes: EventBatch) -> None:
        adopters = (Deployment, *_POD_ADOPTERS)
        for record in (written for kind in adopters for written in changes.written(kind)):
            stored = self._cluster.find(reference := Reference.to(record))
            if stored and stored.workload:
                index = self._adopters[record.namespace, isinstance(record, _POD_ADOPTERS)]
                index.add(reference, stored.workload.selector)
        self._orphaned_sets |= dict.fromkeys(record.key for record in changes.written(ReplicaSet))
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
        for key in list(self._orphaned_sets):
            stored = self._cluster.table(ReplicaSet).get(key)
            if not (stored and stored.workload) or find_controller(stored.owners):
                del self._orphaned_sets[key]
            elif owners := self._selecting(key[0], stored.workload.labels, of_pods=False):
                self._give(stored, owners[0])

    def _give(self, orphan: StoredObject, owner: StoredObject) -> None:
        others = orphan.document()["metadata"].get("ownerReferences") or []
        references = [*others, controller_reference(owner.record)]
        self._cluster.patch(orphan, {"metadata": {"ownerReferences": references}})
