"""A stand-in for the kubelets. No container runs, so a pod lasts until it is deleted."""

import time

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.meta.objects import Json
from moorage.api.meta.times import format_time
from moorage.sandbox.client import BlockingClient

FINISHED = ("Succeeded", "Failed")
_STARTED = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")


def reconcile_node(client: BlockingClient, node: Json) -> None:
    """Mark a node Ready, unless it already has a Ready condition."""
    conditions = node["status"].get("conditions", [])
    if not any(condition["type"] == "Ready" for condition in conditions):
        status = {"conditions": [*conditions, _true("Ready")]}
        client.patch_unchanged(Node.kind, node, {"status": status}, "status")


def reconcile_pod(client: BlockingClient, pod: Json) -> None:
    """Mark a bound pod Running at once, and finish a pod's deletion at once."""
    if not pod["spec"].get("nodeName"):
        return
    metadata, phase = pod["metadata"], pod["status"]["phase"]
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
    if "deletionTimestamp" not in metadata:
        if phase == "Pending":
            client.patch_unchanged(Pod.kind, pod, {"status": _running(pod)}, "status")
    elif phase not in FINISHED and metadata.get("finalizers"):
        # The Job controller may keep its finalizer until the pod has finished.
        client.patch_unchanged(Pod.kind, pod, {"status": {"phase": "Failed"}}, "status")
    elif metadata["deletionGracePeriodSeconds"]:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        client.request("DELETE", path, options)


def _running(pod: Json) -> Json:
    now = format_time(time.time())
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates", [])]
    started = dict.fromkeys((*_STARTED, *gates))
    kept = [
        condition
        for condition in pod["status"].get("conditions", [])
        if condition["type"] not in started
    ]
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [*kept, *map(_true, started)],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "ready": True,
                "started": True,
                "state": {"running": {"startedAt": now}},
            }
            for container in pod["spec"]["containers"]
        ],
    }


def _true(condition: str) -> Json:
    return {"type": condition, "status": "True", "lastTransitionTime": format_time(time.time())}
