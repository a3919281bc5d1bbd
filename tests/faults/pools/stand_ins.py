"""Slow and fallible stand-ins for the cloud, Karpenter and another scheduler."""

from collections import Counter
from itertools import count
from typing import NamedTuple

from moorage.api.actions import Bind
from moorage.api.core.node import Node
from moorage.api.core.pod import UNSCHEDULABLE, Pod, PodScheduledCondition
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.meta.times import format_time
from tests.faults.pools.catalog import RESOURCES, SIZES, capacity_of
from tests.faults.pools.facts import (
    DO_NOT_DISRUPT,
    INSTANCE_TYPE,
    POOL,
    fits,
    has_other_scheduler,
    is_unschedulable,
    may_run,
    taint_keys,
    takes_pods,
    total_requests,
)
from tests.support.builders import HOSTNAME, ZONE, manifest
from tests.support.cohorts import FAMILY

_NOT_READY = "node.kubernetes.io/not-ready"
_DISRUPTED = "karpenter.sh/disrupted"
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
            self._wind_down(stored, node, snapshot)
        elif not claim.launched:
            self._launch(claim, stored)
        elif not claim.registered:
            self._register(claim, stored)
        elif node is None:
            self.terminate(claim.name)
        elif not claim.initialized:
            taints = snapshot.nodes[claim.name].spec["taints"]
            kept = [taint for taint in taints if taint["key"] != _NOT_READY]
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
        taints = [{"key": _NOT_READY, "effect": "NoSchedule"}]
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
        elif _DISRUPTED not in taint_keys(snapshot.nodes[name]):
            taints = snapshot.nodes[name].spec.get("taints", [])
            taint = {"key": _DISRUPTED, "effect": "NoSchedule"}
            cluster.patch(node, {"spec": {"taints": [*taints, taint]}})
        elif snapshot.pods_on(name):
            for pod in snapshot.staying_on(name):
                self._harness.evict(pod)
        else:
            cluster.delete(node)


class _Bin(NamedTuple):
    """A node that exists or is planned, as Karpenter packs it."""

    name: str
    labels: dict
    free: Counter


def _will_take_pods(node):
    return not node or not (node.spec.get("unschedulable") or taint_keys(node) - {_NOT_READY})


class Karpenter:
    """Buys within the limits that it read when its pass began, and deletes empty nodes."""

    def __init__(self, harness, cloud, random, trace):
        self._harness, self._cloud, self._random, self._trace = harness, cloud, random, trace
        self._serials = count(1)
        self._pass = None  # When it began, and what it will buy.

    def step(self):
        snapshot = self._harness.snapshot()
        if self._pass is None and all(claim.launched for claim in snapshot.live_claims):
            purchases, wanted = self._pack(snapshot)
            self._pass = (snapshot.now, purchases) if purchases else None
            self._delete_empty_nodes(snapshot, wanted)
        if self._pass and (self._harness.is_calm or self._random.random() < 0.5):
            (began, purchases), self._pass = self._pass, None
            for pool, instance_type in purchases:
                is_above = snapshot.is_overdrawn([pool.name])
                if not is_above and snapshot.now < began + _LONGEST_PASS_SECONDS:
                    self._buy(pool, instance_type)

    def _pack(self, snapshot):
        """Return what to launch, and the names of the nodes that waiting pods are expected on.

        The largest pod goes first, onto the first node that takes it. Reservations are not seen.
        """
        pods = sorted(filter(is_unschedulable, snapshot.waiting), key=lambda p: -p.requests["cpu"])
        if not pods:
            return [], set()
        bins = [
            _Bin(
                claim.name,
                claim.labels,
                Counter(claim.size) - total_requests(snapshot.pods_on(claim.name)),
            )
            for claim in snapshot.live_claims
            if _will_take_pods(snapshot.nodes.get(claim.name))
        ]
        headroom = {
            pool: {resource: snapshot.headroom(pool, resource) for resource in RESOURCES}
            for pool in snapshot.pools
        }
        purchases, wanted = [], set()
        for pod in pods:
            suitable = (b for b in bins if fits(pod.requests, b.free) and may_run(pod, b.labels))
            offers = (
                (pool, name)
                for pool in snapshot.pools.values()
                for name in pool.types_for(pod)
                if all(
                    SIZES[name][resource] <= left for resource, left in headroom[pool.name].items()
                )
            )
            chosen = next(suitable, None)
            if chosen is None and (offer := next(offers, None)):
                pool, size = offer[0], SIZES[offer[1]]
                for resource in RESOURCES:
                    headroom[pool.name][resource] -= size[resource]
                purchases.append(offer)
                bins.append(chosen := _Bin("", pool.node_labels, Counter(size)))
            if chosen:
                chosen.free.subtract(pod.requests)
                wanted.add(chosen.name)
        return purchases, wanted

    def _buy(self, pool, instance_type):
        name = f"{pool.name}-k{next(self._serials)}"
        self._trace("Karpenter buys", f"{name}, of type {instance_type}")
        # It may get another type of the same size than the cheapest, which Moorage would expect.
        alike = [other for other in pool.types if SIZES[other] == SIZES[instance_type]]
        requirement = {"key": INSTANCE_TYPE, "operator": "In", "values": alike}
        spec = pool.spec["template"]["spec"] | {"requirements": [requirement]}
        labels = pool.node_labels | {POOL: pool.name}
        self._harness.cluster.create(
            manifest("karpenter.sh/v1", "NodeClaim", name, labels=labels, spec=spec)
        )
        self._harness.history.add_claim(name)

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
