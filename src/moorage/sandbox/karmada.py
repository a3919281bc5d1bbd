"""Stand-ins for the parts of Karmada other than its scheduler. They list, and keep no cache."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TypeVar

from moorage import simulation
from moorage.api.core.admission import PriorityClass
from moorage.api.core.node import Node, parse_node
from moorage.api.core.pod import Pod
from moorage.api.core.pod_parser import PodParser
from moorage.api.core.selecting import StatefulSet
from moorage.api.core.workloads import Deployment
from moorage.api.errors import FieldError
from moorage.api.karmada.bindings import BINDING_TYPES, ResourceBinding
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.policies import ClusterPropagationPolicy, PropagationPolicy
from moorage.api.kinds import ObjectParser, karmada_registry
from moorage.api.meta.objects import Document, Json, Key, Kind, Object
from moorage.api.meta.quantity import PODS, format_resources
from moorage.api.meta.times import format_time
from moorage.fleet.failover import lasting_evictions
from moorage.fleet.patches import as_json
from moorage.sandbox.client import BlockingClient, collection_of
from moorage.sandbox.errors import SandboxError, carrying_on
from moorage.sandbox.stand_ins import run_on_change
from moorage.simulation.json_values import dig, to_raw
from moorage.simulation.karmada.detector import bindings_in, detect, source_of
from moorage.simulation.karmada.member import copy_for, delivered_by
from moorage.simulation.karmada.run import EVERY_API

_PARSER = ObjectParser()
R = TypeVar("R", bound=Object)

HEALTHY = "Healthy"

_DIGEST = "sandbox.moorage.dev/delivered"
_REPORTED = ("replicas", "readyReplicas", "active", "succeeded")
# The hub's API server adds these labels to a Job, and the member's must add its own.
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")

_NOT_READY = {"key": "cluster.karmada.io/not-ready", "effect": "NoSchedule"}


@contextmanager
def karmada(hub: BlockingClient, members: Mapping[str, BlockingClient]) -> Iterator[None]:
    """Run the stand-ins. Each member has its own threads, so a dead one stalls no other."""
    with ExitStack() as stack:
        reconcile_hub(hub, members.keys())
        watched = _collections(hub, *karmada_registry(), Deployment)
        stack.enter_context(run_on_change(partial(reconcile_hub, hub, members.keys()), watched))
        for name, member in members.items():
            watched = _collections(hub, *BINDING_TYPES, Deployment)
            watched += _collections(member, Deployment)
            stack.enter_context(run_on_change(WorkApplier(hub, name, member).deliver, watched))
            report = partial(report_status, hub, name, member)
            report()  # The Cluster needs a status before the scheduler starts.
            stack.enter_context(run_on_change(report, _collections(member, Node, Pod)))
        yield


def _collections(client: BlockingClient, *types: type[Object]) -> list[tuple[BlockingClient, str]]:
    return [(client, collection_of(object_type.kind)) for object_type in types]


def reconcile_hub(hub: BlockingClient, members: Container[str]) -> None:
    """Play the hub's controllers, which date taints, end graceful evictions and make bindings."""
    for cluster in hub.items(MemberCluster.kind):
        _set_time_added(hub, cluster)
    bindings = _list_bindings(hub)
    for binding, document in bindings:
        _end_evictions(hub, binding, document, members)
    _reconcile_bindings(hub, bindings)


def list_parsed(hub: BlockingClient, object_type: type[R]) -> Iterator[tuple[R, Json]]:
    """Yield each object with its JSON, skipping malformed ones, which the scheduler reports."""
    for document in hub.items(object_type.kind):
        with suppress(FieldError):
            record = _PARSER.parse(object_type.kind, to_raw(document))
            assert isinstance(record, object_type)
            yield record, document


def _list_bindings(hub: BlockingClient) -> list[tuple[ResourceBinding, Json]]:
    return [pair for of in BINDING_TYPES for pair in list_parsed(hub, of)]


def _reconcile_bindings(hub: BlockingClient, bindings: list[tuple[ResourceBinding, Json]]) -> None:
    """Run the simulation's detector on a copy of the hub, and write back what it changes."""
    policies = [*list_parsed(hub, PropagationPolicy), *list_parsed(hub, ClusterPropagationPolicy)]
    wanted = [selector for policy, _ in policies for selector in policy.spec.resource_selectors]
    kinds = {(selector.api_version, selector.kind) for selector in wanted}
    kinds |= {(binding.resource.api_version, binding.resource.kind) for binding, _ in bindings}
    documents = [document for _, document in (*policies, *bindings)]
    documents += hub.items(PriorityClass.kind)
    for kind in filter(None, (hub.discover(*kind) for kind in kinds)):
        documents += hub.items(kind)
    inputs = [Document(obj["apiVersion"], obj["kind"], to_raw(obj), "hub") for obj in documents]
    copy = simulation.load(inputs, now=time.time())
    detect(copy)
    before = {binding.key: document for binding, document in bindings}
    for binding in bindings_in(copy):
        after, old = copy.document(binding), before.get(binding.key)
        collection = collection_of(binding.kind, binding.namespace)
        with carrying_on(binding):
            if old is None:
                del after["metadata"]["uid"]
                hub.request("POST", collection, after)
            elif source_of(copy, binding) is None and dig(old, "metadata", "ownerReferences"):
                hub.request("DELETE", f"{collection}/{binding.name}")
            elif after != old:
                hub.request("PUT", f"{collection}/{binding.name}", after)


def _set_time_added(hub: BlockingClient, cluster: Json) -> None:
    """Timestamp NoExecute taints as Karmada does, so that tolerationSeconds can run out."""
    taints, now = dig(cluster, "spec", "taints") or [], {"timeAdded": format_time(time.time())}
    dated = [now | taint if taint["effect"] == "NoExecute" else taint for taint in taints]
    if dated != taints:
        with carrying_on(f"Cluster/{cluster['metadata']['name']}"):
            hub.patch_unchanged(MemberCluster.kind, cluster, {"spec": {"taints": dated}})


def _end_evictions(
    hub: BlockingClient, binding: ResourceBinding, document: Json, members: Container[str]
) -> None:
    """Remove finished eviction tasks. A cluster that is not run here counts as healthy."""
    statuses = binding.status.aggregated_status
    healthy = {status.cluster_name for status in statuses if status.health == HEALTHY}
    is_healthy = all(name in healthy for name in binding.clusters if name in members)
    lasting = lasting_evictions(binding, is_healthy, time.time())
    if lasting != binding.evictions:
        with carrying_on(binding):
            patch = {"spec": {"gracefulEvictionTasks": as_json(lasting) or None}}
            hub.patch_unchanged(binding.kind, document, patch)


class WorkApplier:
    """Copies workloads from the hub to one member, and reports their status in their bindings."""

    def __init__(self, hub: BlockingClient, name: str, member: BlockingClient) -> None:
        self._hub, self._name, self._member = hub, name, member
        self._kinds = {Deployment.kind}  # These kinds are searched for copies with no binding.

    def deliver(self) -> None:
        by_kind: dict[Kind, list[tuple[ResourceBinding, Json]]] = {kind: [] for kind in self._kinds}
        for binding, document in _list_bindings(self._hub):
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
            is_suspended = binding.suspension.holds_back(self._name)
            is_assigned = self._name in binding.clusters
            is_kept = is_suspended or binding.keeps_copy_in(self._name)
            copy = copies.pop(key, None) if is_kept else None
            with carrying_on(f"{binding} in {self._name}"):
                if is_assigned and key in sources and not is_suspended:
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
            if namespace := metadata.get("namespace", ""):
                self._member.create_namespace(namespace)
            collection = collection_of(kind, namespace)
            self._member.apply(f"{collection}/{metadata['name']}", wanted)

    def _report(self, binding: ResourceBinding, document: Json, copy: Json | None) -> None:
        before = dig(document, "status", "aggregatedStatus") or []
        after = [status for status in before if status["clusterName"] != self._name]
        if copy:
            after.append(_status_of(copy, self._name, binding.clusters[self._name]))
            after.sort(key=lambda status: status["clusterName"])
        if after != before:
            patch = {"status": {"aggregatedStatus": after or None}}
            self._hub.patch_unchanged(binding.kind, document, patch, "status")


def _by_key(objects: list[Json]) -> dict[Key, Json]:
    return {(obj["metadata"].get("namespace", ""), obj["metadata"]["name"]): obj for obj in objects}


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


def report_status(hub: BlockingClient, name: str, member: BlockingClient) -> None:
    """Write a member's readiness and resource summary to its Cluster."""
    try:
        found = {"apiEnablements": EVERY_API, "resourceSummary": _summary(member)}
    except SandboxError:
        found = {}
    path = f"{collection_of(MemberCluster.kind)}/{name}"
    if (cluster := hub.find(path)) is None:
        return
    before = cluster.get("status", {})
    after = before | found | {"conditions": [_ready(before, bool(found))]}
    taints = dig(cluster, "spec", "taints") or []
    wanted = [taint for taint in taints if not _NOT_READY.items() <= taint.items()]
    wanted += () if found else (_NOT_READY,)
    with carrying_on(f"Cluster/{name}"):
        if after != before:
            cluster = hub.request("PUT", f"{path}/status", cluster | {"status": after})
        if len(wanted) != len(taints):
            hub.patch_unchanged(MemberCluster.kind, cluster, {"spec": {"taints": wanted or None}})


def _ready(status: Json, is_ready: bool) -> Json:
    reason = "ClusterReady" if is_ready else "ClusterNotReachable"
    condition = {"type": "Ready", "status": str(is_ready), "reason": reason}
    same = (old for old in status.get("conditions", ()) if condition.items() <= old.items())
    return next(same, condition | {"lastTransitionTime": format_time(time.time())})


def _summary(member: BlockingClient) -> Json:
    sums = {part: Counter[str]() for part in ("allocatable", "allocated", "allocating")}
    for node in member.items(Node.kind):
        with suppress(FieldError):
            sums["allocatable"].update(parse_node(to_raw(node), "").allocatable)
    parser = PodParser()
    for document in member.items(Pod.kind):
        with suppress(FieldError):
            if not (pod := parser.parse(to_raw(document), "")).finished:
                part = "allocated" if pod.node else "allocating"
                sums[part].update({**pod.shape.needs.requests, PODS: 1})
    return {part: format_resources(amounts) for part, amounts in sums.items() if amounts}
