"""Karpenter, the cloud behind it and another scheduler, slow and fallible. It uses no pool code."""

from itertools import count

from moorage.api.actions import Bind
from moorage.api.core.node import Node
from moorage.api.core.pod import UNSCHEDULABLE, Pod, PodScheduledCondition
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.meta.times import format_time
from tests.faults.pools.facts import DO_NOT_DISRUPT, INSTANCE_TYPE, POOL, is_marked, may_run
from tests.support.builders import HOSTNAME, ZONE, manifest
from tests.support.cohorts import FAMILY, TYPES, capacity_of

OTHER_SCHEDULER = "other"
_LONGEST_PASS_SECONDS = 60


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
            self._wind_down(stored, node, snapshot.pods_on(claim.name))
        elif not claim.launched:
            self._launch(claim, stored)
        elif "nodeName" not in claim.status:
            self._register(claim, stored)
        elif node is None:
            self.terminate(claim.name)
        elif not claim.initialized:
            cluster.patch(node, {"spec": {"taints": None}})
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
        taints = [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]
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

    def _wind_down(self, stored, node, pods):
        cluster = self._cluster
        if node is None:
            cluster.delete(stored)
        elif not node.record.taints:
            taint = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
            cluster.patch(node, {"spec": {"taints": [taint]}})
        else:
            for pod in pods:
                cluster.delete(cluster.table(Pod)["default", pod.name], "evicted")
            cluster.delete(node)


class Karpenter:
    """Buys within the limits that it read when its pass began, and deletes empty nodes."""

    def __init__(self, harness, cloud, random, trace):
        self._harness, self._cloud, self._random, self._trace = harness, cloud, random, trace
        self._serials = count(1)
        self._pass = None  # When it began, and what it will buy.

    def step(self):
        snapshot = self._harness.snapshot()
        if self._pass is None and all(each.launched for each in snapshot.live_claims):
            purchases, wanted = self._pack(snapshot)
            self._pass = (snapshot.now, purchases) if purchases else None
            self._delete_empty_nodes(snapshot, wanted)
        if self._pass and (self._harness.is_calm or self._random.random() < 0.5):
            (began, purchases), self._pass = self._pass, None
            for pool, instance_type in purchases:
                is_above = snapshot.usage(pool.name) > snapshot.pools[pool.name].limit
                if not is_above and snapshot.now < began + _LONGEST_PASS_SECONDS:
                    self._buy(pool, instance_type)

    def _pack(self, snapshot):
        """Largest pod first, into the first place that takes it. It cannot see reservations."""
        places = []
        for claim in snapshot.live_claims:
            node = snapshot.nodes.get(claim.name)
            if not (node and node.spec.get("unschedulable")):
                used = sum(pod.requests["cpu"] for pod in snapshot.pods_on(claim.name))
                places.append({"name": claim.name, "labels": claim.labels, "cpu": claim.cpu - used})
        left = {name: pool.limit - snapshot.usage(name) for name, pool in snapshot.pools.items()}
        purchases, wanted = [], set()
        for pod in sorted(filter(is_marked, snapshot.waiting), key=lambda p: -p.requests["cpu"]):
            cpu = pod.requests["cpu"]
            place = next((p for p in places if p["cpu"] >= cpu and may_run(pod, p["labels"])), None)
            offers = (
                (pool, name)
                for pool in snapshot.pools.values()
                for name in pool.types_for(pod)
                if TYPES[name][0] <= left[pool.name]
            )
            if place is None and (offer := next(offers, None)):
                pool, size = offer[0], TYPES[offer[1]][0]
                left[pool.name] -= size
                purchases.append(offer)
                places.append(place := {"name": "", "labels": pool.node_labels, "cpu": size})
            if place:
                place["cpu"] -= cpu
                wanted.add(place["name"])
        return purchases, wanted

    def _buy(self, pool, instance_type):
        name = f"{pool.name}-k{next(self._serials)}"
        self._trace("Karpenter buys", f"{name}, of type {instance_type}")
        # It may get another type of the same size than the cheapest, which Moorage would expect.
        alike = [each for each in pool.types if TYPES[each][0] == TYPES[instance_type][0]]
        requirement = {"key": INSTANCE_TYPE, "operator": "In", "values": alike}
        spec = pool.spec["template"]["spec"] | {"requirements": [requirement]}
        labels = pool.node_labels | {POOL: pool.name}
        self._harness.cluster.create(
            manifest("karpenter.sh/v1", "NodeClaim", name, labels=labels, spec=spec)
        )

    def _delete_empty_nodes(self, snapshot, wanted):
        for claim in snapshot.live_claims:
            node = snapshot.nodes.get(claim.name)
            is_empty = claim.initialized and node and not snapshot.pods_on(claim.name)
            is_spared = not is_empty or claim.name in wanted or DO_NOT_DISRUPT in node.annotations
            if not is_spared and (self._harness.is_calm or self._random.random() < 0.3):
                self._trace("Karpenter deletes", claim.name)
                self._cloud.terminate(claim.name)


def schedule_other_pods(harness):
    """Bind the other scheduler's pods where there is room, and mark the rest."""
    cluster = harness.cluster
    for pod in harness.snapshot().waiting:
        if pod.spec.get("schedulerName") == OTHER_SCHEDULER:
            snapshot, stored = harness.snapshot(), cluster.table(Pod)["default", pod.name]
            nodes = [
                name
                for name, node in snapshot.nodes.items()
                if not (node.spec.get("taints") or node.spec.get("unschedulable"))
                if may_run(pod, node.labels) and snapshot.free(name, "cpu") >= pod.requests["cpu"]
            ]
            if nodes:
                cluster.apply([Bind(stored.pod, nodes[0])])
            elif not is_marked(pod):
                cluster.amend(
                    stored,
                    condition=PodScheduledCondition(UNSCHEDULABLE, "no room"),
                    phase="Pending",
                )
