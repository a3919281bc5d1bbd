"""Writes a member's readiness and resource summary to its Cluster, as Karmada does."""

import time
from collections import Counter
from contextlib import suppress

from moorage.api.core.node import Node, parse_node
from moorage.api.core.pod import Pod
from moorage.api.core.pod_parser import PodParser
from moorage.api.errors import FieldError
from moorage.api.karmada.clusters import ANY, MemberCluster
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import PODS, format_resources
from moorage.api.meta.times import format_time
from moorage.sandbox.client import BlockingClient, collection_of
from moorage.sandbox.errors import SandboxError, carrying_on
from moorage.simulation.json_values import dig, to_raw

_NOT_READY = {"key": "cluster.karmada.io/not-ready", "effect": "NoSchedule"}
_EVERY_API = [{"groupVersion": ANY, "resources": [{"name": ANY, "kind": ANY}]}]


def report_status(hub: BlockingClient, name: str, member: BlockingClient) -> None:
    try:
        found = {"apiEnablements": _EVERY_API, "resourceSummary": _summary(member)}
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
