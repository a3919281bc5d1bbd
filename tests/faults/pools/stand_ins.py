"""Slow and fallible stand-ins for the cloud and another scheduler."""

from moorage.api.actions import Bind
from moorage.api.core.node import Node
from moorage.api.core.pod import UNSCHEDULABLE, Pod, PodScheduledCondition
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.meta.times import format_time
from tests.faults.pools.catalog import capacity_of
from tests.faults.pools.facts import (
    DISRUPTED,
    INSTANCE_TYPE,
    NOT_READY,
    has_other_scheduler,
    is_unschedulable,
    may_run,
    taint_keys,
    takes_pods,
)
from tests.support.builders import HOSTNAME, ZONE, manifest
from tests.support.cohorts import FAMILY


class Cloud:
    """Takes each claim through launch, registration and initialization, and to its end."""

    def __init__(self, harness, random, trace):
        self._harness, self._cluster, self._random, self._trace = (
            harness,
            harness.cluster,
            random,
            trace,
        )
        self.failure_rate = 0
        self._stuck = set()

    def step(self):
        snapshot = self._harness.snapshot()
        for claim in snapshot.claims.values():
            if self._harness.is_calm or self._random.random() < 0.6:
                self._advance(claim, snapshot)

    def terminate(self, name):
        stored, now = self._cluster.table(NodeClaim)["", name], format_time(self._cluster.now)
        if not stored.record.terminating:
            self._cluster.patch(stored, {"metadata": {"deletionTimestamp": now}})

    def _advance(self, claim, snapshot):
        cluster = self._cluster
        stored, node = (cluster.table(of).get(("", claim.name)) for of in (NodeClaim, Node))
        if claim.terminating:
            self._wind_down(stored, node, snapshot)
        elif not claim.launched:
            self._launch(claim, stored)
        elif not claim.registered:
            self._register(claim, stored)
        elif node is None:
            self.terminate(claim.name)
        elif not claim.initialized:
            taints = snapshot.nodes[claim.name].spec["taints"]
            kept = [taint for taint in taints if taint["key"] != NOT_READY]
            cluster.patch(node, {"spec": {"taints": kept or None}})
            done = {"type": "Initialized", "status": "True"}
            done["lastTransitionTime"] = format_time(cluster.now)
            cluster.patch(stored, {"status": {"conditions": [done]}})

    def _launch(self, claim, stored):
        if claim.uid in self._stuck:
            return
        if not self._harness.is_calm and self._random.random() < self.failure_rate:
            self._trace("cloud fails", claim.name)
            if claim.packed_for and self._random.random() < 0.5:
                self._stuck.add(claim.uid)
            else:
                self.terminate(claim.name)
            return
        self._trace("cloud launches", claim.name)
        labels = {INSTANCE_TYPE: claim.type, FAMILY: claim.type[0], ZONE: "a"}
        labels["karpenter.sh/capacity-type"] = "on-demand"
        size = dict.fromkeys(("capacity", "allocatable"), capacity_of(claim.type))
        status = {"providerID": f"cloud://{claim.uid}", **size}
        self._cluster.patch(stored, {"metadata": {"labels": labels}, "status": status})

    def _register(self, claim, stored):
        taints = [*claim.spec.get("taints", ()), {"key": NOT_READY, "effect": "NoSchedule"}]
        node = manifest(
            "v1",
            "Node",
            claim.name,
            labels=claim.labels | {HOSTNAME: claim.name},
            annotations=claim.annotations,
            spec={"providerID": claim.status["providerID"], "taints": taints},
            status={key: claim.status[key] for key in ("capacity", "allocatable")},
        )
        owner = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": claim.name}
        node["metadata"]["ownerReferences"] = [owner | {"uid": claim.uid}]
        self._cluster.create(node)
        self._cluster.patch(stored, {"status": {"nodeName": claim.name}})

    def _wind_down(self, stored, node, snapshot):
        """Taint the node, evict its pods as their budgets allow, and delete it once it is empty."""
        cluster, name = self._cluster, stored.record.name
        if node is None:
            cluster.delete(stored)
        elif DISRUPTED not in taint_keys(snapshot.nodes[name]):
            taints = snapshot.nodes[name].spec.get("taints", [])
            taint = {"key": DISRUPTED, "effect": "NoSchedule"}
            cluster.patch(node, {"spec": {"taints": [*taints, taint]}})
        elif snapshot.pods_on(name):
            for pod in snapshot.staying_on(name):
                self._harness.evict(pod)
        else:
            cluster.delete(node)


def schedule_other_pods(harness):
    """Bind the other scheduler's pods where there is room, and mark the rest."""
    cluster = harness.cluster
    for pod in harness.snapshot().waiting:
        if has_other_scheduler(pod):
            snapshot, stored = harness.snapshot(), cluster.table(Pod)["default", pod.name]
            nodes = [
                name
                for name, node in snapshot.nodes.items()
                if takes_pods(node) and may_run(pod, node.labels)
                if all(snapshot.free(name, resource) >= n for resource, n in pod.requests.items())
            ]
            if nodes:
                cluster.apply([Bind(stored.pod, nodes[0])])
            elif not is_unschedulable(pod):
                cluster.amend(
                    stored,
                    condition=PodScheduledCondition(UNSCHEDULABLE, "no room"),
                    phase="Pending",
                )
