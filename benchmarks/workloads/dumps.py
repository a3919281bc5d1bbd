"""Dumps of running clusters, in which every pod is bound and keeps all of its rules."""

import random
from collections.abc import Iterable, Iterator

from workloads.apps import (
    App,
    claim_spec,
    companions_of,
    controller_of,
    daemons,
    storage_class,
    template_of,
)
from workloads.machines import ZONES, Machine, nodes
from workloads.objects import (
    CREATED,
    ZONE,
    Json,
    digest,
    manifest,
    requirement,
    stored,
    true_conditions,
)

_TRIES = 200  # A replica looks at this many random nodes.
_NODE_CRITICAL = 2_000_001_000


def running_cluster(
    machines: list[Machine], fill: float, apps: Iterable[App], lean: bool
) -> Iterator[Json]:
    """Yield the nodes and DaemonSets, and then applications until `fill` of the CPU is taken."""
    yield storage_class()
    yield from nodes(machines, lean)
    for daemon in daemons():
        yield from _running_app(daemon, machines, lean)
    draw, misses, ceiling = random.Random(1), 0, min(1, fill + 0.25)
    by_zone = [[machine for machine in machines if machine.zone == zone] for zone in ZONES]
    to_fill = fill * sum(machine.cpu for machine in machines)
    to_fill -= sum(machine.cpu_used for machine in machines)
    for index, app in enumerate(apps):
        homes: list[Machine] = []
        for replica in range(app.replicas):
            tries = (draw.choice(by_zone[(index + replica) % len(ZONES)]) for _ in range(_TRIES))
            if not (home := next((tried for tried in tries if tried.takes(app, ceiling)), None)):
                misses += 1
                break
            home.add(app)
            homes.append(home)
        if homes:
            app.replicas = len(homes)
            yield from _running_app(app, homes, lean)
        to_fill -= app.cpu * len(homes)
        if to_fill <= 0 or misses > len(machines):
            return


def _running_app(app: App, homes: list[Machine], lean: bool) -> Iterator[Json]:
    yield (owner := stored(controller_of(app, lean), lean=lean))
    yield from (stored(companion, lean=lean) for companion in companions_of(app))
    template = template_of(app, lean)
    if app.kind == "Deployment":
        revision = {"pod-template-hash": digest(app.name, 10)}
        template["metadata"]["labels"] |= revision
        selector = {"matchLabels": {"app": app.name, **revision}}
        spec = {"replicas": app.replicas, "selector": selector, "template": template}
        name = f"{app.name}-{revision['pod-template-hash']}"
        replica_set = manifest("apps/v1", "ReplicaSet", name, app.namespace, spec=spec)
        yield (owner := stored(replica_set, owner, lean=lean))
    for ordinal, machine in enumerate(homes):
        name, spec = f"{owner['metadata']['name']}-{ordinal}", dict(template["spec"])
        if app.kind == "StatefulSet":
            claim = f"data-{name}"
            for item in _claim_and_volume(claim, app.namespace, machine.zone):
                yield stored(item, lean=lean)
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
        if app.kind == "DaemonSet":
            spec["priority"] = _NODE_CRITICAL
        spec["nodeName"] = machine.name
        conditions = true_conditions("Initialized", "Ready", "ContainersReady", "PodScheduled")
        status = {"phase": "Running", "startTime": CREATED, "conditions": conditions}
        if not lean:
            _add_runtime_fields(name, spec, status)
        parts = {"metadata": template["metadata"], "spec": spec, "status": status}
        yield stored(manifest("v1", "Pod", name, app.namespace, **parts), owner, lean=lean)


def _add_runtime_fields(name: str, spec: Json, status: Json) -> None:
    """Give a pod its service account's token and its container's status."""
    state = {"running": {"startedAt": CREATED}}
    ids = {"containerID": f"containerd://{digest(name, 64)}", "imageID": digest(name, 64)}
    status["containerStatuses"] = [{"name": "main", "ready": True, "state": state, **ids}]
    token = {"sources": [{"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}}]}
    volume = {"name": f"kube-api-access-{digest(name, 5)}", "projected": token}
    mount = {"name": volume["name"], "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
    spec["volumes"] = [*spec.get("volumes", ()), volume]
    spec["containers"] = [{**spec["containers"][0], "volumeMounts": [mount]}]


def _claim_and_volume(claim: str, namespace: str, zone: str) -> Iterator[Json]:
    name, bound = f"pvc-{digest(claim, 32)}", {"phase": "Bound"}
    metadata = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    parts = {"metadata": metadata, "spec": {**claim_spec(), "volumeName": name}, "status": bound}
    yield manifest("v1", "PersistentVolumeClaim", claim, namespace, **parts)
    term = {"matchExpressions": [requirement(ZONE, "In", zone)]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "10Gi"},
        "storageClassName": "gp3",
        "claimRef": {"namespace": namespace, "name": claim},
        "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    yield manifest("v1", "PersistentVolume", name, spec=spec, status=bound)
