"""Small applications with the rules, budgets, volumes and Services that real ones have."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice

from workloads.objects import HOSTNAME, ZONE, Json, digest, manifest

DAEMON_SETS, DAEMON_CPU, DAEMON_MIB = 15, 20, 48
DAEMON_NAMESPACE = "kube-system"
_RULES = ("soft-anti", "soft-anti", "hard-anti", "zone-spread", "zone-spread+soft-anti")


@dataclass
class App:
    name: str
    namespace: str = "default"
    replicas: int = 1
    cpu: int = 100  # In millicores.
    memory: int = 128  # In MiB.
    rule: str = ""
    kind: str = "Deployment"
    has_budget: bool = False
    has_service: bool = False
    pod_spec: Json = field(default_factory=dict)

    @property
    def selector(self) -> Json:
        return {"matchLabels": {"app": self.name}}

    @property
    def resources(self) -> Json:
        return {"requests": {"cpu": f"{self.cpu}m", "memory": f"{self.memory}Mi"}}


def draw_apps(*, tidy: bool = False, prefix: str = "app") -> Iterator[App]:
    """Yield applications without end. Tidy ones have no rules, budgets or volumes."""
    draw = random.Random(prefix)
    for index in count():
        app = App(
            f"{prefix}-{index}",
            f"team-{index // 25}",
            replicas=draw.randint(1, 5),
            cpu=draw.choice((50, 100, 100, 200, 250, 250, 500, 500, 750, 1000, 2000)),
            memory=draw.choice((128, 256, 256, 384, 512, 512, 1024, 1536, 2048, 4096)),
            rule=draw.choice(_RULES),
            kind="StatefulSet" if index % 10 == 9 else "Deployment",
            has_service=True,
        )
        app.has_budget = app.replicas > 1 and index % 2 == 0
        if tidy:
            app.rule, app.kind, app.has_budget = "", "Deployment", False
        yield app


def first_apps(number: int, *, tidy: bool = False, prefix: str = "app") -> list[App]:
    return list(islice(draw_apps(tidy=tidy, prefix=prefix), number))


def misfits(number: int) -> list[App]:
    """Return applications that are in turn too big for any node, or select none."""
    apps = first_apps(number, prefix="misfit")
    for index, app in enumerate(apps):
        app.kind = "Deployment"
        if index % 2:
            app.cpu = 2_000_000 + index
        else:
            app.pod_spec = {"nodeSelector": {"accelerator": f"model-{index}"}}
    return apps


def daemons() -> list[App]:
    spec = {"tolerations": [{"operator": "Exists"}], "priorityClassName": "system-node-critical"}
    size = {"cpu": DAEMON_CPU, "memory": DAEMON_MIB}
    return [
        App(f"agent-{index}", DAEMON_NAMESPACE, kind="DaemonSet", pod_spec=spec, **size)
        for index in range(DAEMON_SETS)
    ]


def template_of(app: App, lean: bool) -> Json:
    """Return the pod template. A lean one has no probes, ports or environment."""
    image = f"registry.example.com/{app.namespace}/{app.name}:1.0"
    container: Json = {"name": "main", "image": image, "resources": app.resources}
    if not lean:
        probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
        container |= {"livenessProbe": probe, "readinessProbe": probe}
        container["ports"] = [{"name": "http", "containerPort": 8080, "protocol": "TCP"}]
        container["env"] = [
            {"name": f"SETTING_{index}", "value": digest(f"{app.name}{index}", 40)}
            for index in range(20)
        ]
    spec: Json = {"containers": [container], **app.pod_spec}
    term = {"topologyKey": HOSTNAME, "labelSelector": app.selector}
    if "hard-anti" in app.rule:
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spec["affinity"] = {"podAntiAffinity": required}
    if "soft-anti" in app.rule:
        weighted = {"weight": 100, "podAffinityTerm": term}
        preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [weighted]}
        spec["affinity"] = {"podAntiAffinity": preferred}
    if "zone-spread" in app.rule:
        spread = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [{**term, **spread, "topologyKey": ZONE}]
    labels = {"app": app.name, "app.kubernetes.io/managed-by": "Helm", "team": app.namespace}
    return {"metadata": {"labels": labels}, "spec": spec}


def storage_class() -> Json:
    mode = {"provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest("storage.k8s.io/v1", "StorageClass", "gp3", **mode)


def claim_spec() -> Json:
    size = {"requests": {"storage": "10Gi"}}
    return {"accessModes": ["ReadWriteOnce"], "storageClassName": "gp3", "resources": size}


def controller_of(app: App, lean: bool) -> Json:
    template = template_of(app, lean)
    if app.kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        counts = {"parallelism": app.replicas, "completions": app.replicas}
        spec = {**counts, "completionMode": "Indexed", "template": template}
        return manifest("batch/v1", "Job", app.name, app.namespace, spec=spec)
    spec = {"selector": app.selector, "template": template}
    if app.kind != "DaemonSet":
        spec["replicas"] = app.replicas
    if app.kind == "StatefulSet":
        spec["serviceName"] = app.name
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim_spec()}]
    return manifest("apps/v1", app.kind, app.name, app.namespace, spec=spec)


def companions_of(app: App) -> Iterator[Json]:
    if app.has_service:
        spec = {"selector": {"app": app.name}, "ports": [{"port": 80, "targetPort": 8080}]}
        yield manifest("v1", "Service", app.name, app.namespace, spec=spec)
    if app.has_budget:
        spec = {"selector": app.selector, "maxUnavailable": 1}
        yield manifest("policy/v1", "PodDisruptionBudget", app.name, app.namespace, spec=spec)


def manifests(apps: Iterable[App], lean: bool) -> Iterator[Json]:
    for app in apps:
        yield controller_of(app, lean)
        yield from companions_of(app)


def reservation_for(app: App, *, adopts: bool) -> Json:
    spec = {
        "ttl": "0s",
        "allocateOnce": False,
        "owners": [{"labelSelector": app.selector}],
        "template": {"spec": {"containers": [{"name": "main", "resources": app.resources}]}},
    }
    metadata = {"annotations": {"moorage.dev/bind-scheduled-pods": "true"}} if adopts else {}
    api_version = "scheduling.koordinator.sh/v1alpha1"
    return manifest(api_version, "Reservation", app.name, metadata=metadata, spec=spec)
