"""Wakes the controller of each workload that a change could affect."""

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
from moorage.api.meta.objects import Object
from moorage.simulation.apiserver.admission import Admission
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.controllers.adoption import OrphanAdoption
from moorage.simulation.controllers.changes import EventBatch
from moorage.simulation.controllers.daemon_sets import sync_daemon_set
from moorage.simulation.controllers.deployments import sync_deployment
from moorage.simulation.controllers.jobs import sync_job
from moorage.simulation.controllers.pod_maker import PodMaker
from moorage.simulation.controllers.replica_sets import sync_replica_set
from moorage.simulation.controllers.sidecars import Sidecars
from moorage.simulation.controllers.stateful_sets import sync_stateful_set
from moorage.simulation.controllers.volumes import Volumes
from moorage.simulation.kinds import Reference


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
            if all(stored.is_propagated for table in tables for stored in table.values()):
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
            found = (cluster.find(reference) for reference in due if reference.is_a(object_type))
            for stored in sorted(filter(None, found), key=lambda stored: stored.rank):
                is_left_alone = stored.is_propagated or stored.is_held
                if stored.workload and not (stored.workload.terminating or is_left_alone):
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
            for object_type in (Deployment, Rollout):
                due[
                    Reference(object_type.kind.group, object_type.kind.name, record.namespace, stem)
                ] = None
        return due

    def _maker(self, stored: StoredObject) -> PodMaker:
        reference = Reference.to(stored.record)
        maker = self._makers.get(reference)
        if maker is None or maker.workload is not stored.workload:
            maker = self._makers[reference] = self.new_maker(stored)
        return maker
