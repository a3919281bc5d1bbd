"""A member cluster, and the parts of Karmada that serve it. Each step may lag by any amount."""

import json
from collections import Counter
from functools import cache
from itertools import count

from moorage.api.core.pod import Pod
from moorage.api.core.workloads import Deployment
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.clusters import MemberCluster
from moorage.simulation import Cluster, Simulation
from tests.faults.facts import Snapshots
from tests.support import fleets
from tests.support.builders import deployment
from tests.support.stories import START

_decode = cache(json.loads)  # The same few statuses are read at every step.


class MemberStandIn:
    def __init__(self, name, hub, link):
        self.name, self.cluster = name, Cluster(START)
        self.is_up = True
        self._hub, self._link = hub, link
        self._simulation = Simulation(self.cluster)
        self._serials = count(1)
        self._summarised = self._reported = None
        self._counted = Counter()  # The pods of each workload in its latest summary.
        self._counted_by = {}  # The same, as of each version of its `Cluster`.
        self._snapshots = Snapshots(self.cluster)

    @property
    def registration(self):
        return self._hub.table(MemberCluster).get(("", self.name))

    def snapshot(self):
        return self._snapshots.take()

    def register(self):
        self.deliver()
        document = fleets.member(self.name)
        document["status"]["resourceSummary"] = self._new_summary()
        self._hub.create(document)
        self._note_version()

    def edit(self, **patch):
        self._hub.patch(self.registration, patch)
        self._note_version()

    def fail(self):
        self.is_up = False
        self.edit(status={"conditions": [{"type": "Ready", "status": "False"}]})

    def recover(self):
        self.is_up = True
        self.deliver()
        ready = [{"type": "Ready", "status": "True"}]
        self.edit(status={"conditions": ready, "resourceSummary": self._new_summary()})

    def steps(self):
        if not (self.is_up and self.registration):
            return []
        return [self.deliver, self._simulation.settle, self.summarise, self.report]

    def deliver(self):
        """Copies follow the bindings, and pods their copies. An evicted copy stays as it was."""
        cluster, wanted = self.cluster, {}
        copies = {stored.record.name: stored for stored in cluster.table(Deployment).values()}
        for binding in self._hub.objects(ResourceBinding):
            name = binding.resource.name
            if self.name in binding.clusters:
                wanted[name] = binding
            elif binding.keeps_copy_in(self.name):
                copies.pop(name, None)
        for name, binding in wanted.items():
            replicas = binding.clusters[self.name]
            if name not in copies:
                cluster.create(deployment(name, replicas, spec=binding.pod_spec))
            elif copies[name].workload.spec.replicas != replicas:
                cluster.patch(copies[name], {"spec": {"replicas": replicas}})
        for name in sorted(copies.keys() - wanted):
            cluster.delete(copies[name])
        self._simulation.stand_ins.run()
        self.report()

    def summarise(self, *, regardless=False):
        """Live summaries never stand still, so any change is followed by a new one."""
        if regardless or self._summarised != self._state():
            self.edit(status={"resourceSummary": self._new_summary()})

    def report(self):
        """Tell each binding of its pods, but of none that the hub has yet to see in a summary."""
        stored = self.registration
        shown = stored and self._link.shown.get(stored.record.uid)
        state = len(self._hub.events), len(self.cluster.events), shown
        if state == self._reported:
            return
        self._reported, running = state, self._pods()
        seen = self._counted_by.get(shown, {})
        for binding in list(self._hub.table(ResourceBinding).values()):
            name = binding.record.resource.name
            statuses = binding.record.status.aggregated_status
            by_cluster = {item.cluster_name: _decode(bytes(item.status)) for item in statuses}
            replicas = min(running[name], self._counted[name], seen.get(name, 0))
            if replicas != by_cluster.get(self.name, {}).get("replicas", 0):
                by_cluster[self.name] = {"replicas": replicas}
                statuses = [{"clusterName": k, "status": v} for k, v in by_cluster.items()]
                self._hub.patch(binding, {"status": {"aggregatedStatus": statuses}})

    def _pods(self):
        return Counter(pod.shape.labels["app"] for pod in self.cluster.objects(Pod))

    def _state(self):
        bindings = self._hub.objects(ResourceBinding)
        assigned = [binding.generation for binding in bindings if self.name in binding.clusters]
        return len(self.cluster.events), assigned

    def _new_summary(self):
        inside = self.snapshot()
        pods = inside.pods.values()
        self._summarised, self._counted = self._state(), self._pods()
        cpus = sum(node.size["cpu"] for node in inside.nodes.values())
        return {
            "allocatable": {"cpu": str(cpus), "pods": "1000", "memory": str(next(self._serials))},
            "allocated": {"cpu": str(sum(pod.requests["cpu"] for pod in pods if pod.node))},
            "allocating": {"cpu": str(sum(pod.requests["cpu"] for pod in pods if not pod.node))},
        }

    def _note_version(self):
        self._counted_by[self.registration.record.version] = self._counted
