"""Objects that a plan passes through, although they would change what runs."""

from collections.abc import Iterator, Mapping
from typing import Any

from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Kind
from moorage.api.meta.wire import decode
from moorage.questions.warnings.fields import closest
from moorage.questions.warnings.findings import Finding, with_origin
from moorage.simulation import Cluster, Reference, StoredObject
from moorage.simulation.json_values import dig
from moorage.simulation.kinds import Unmodelled

_SCALES = "autoscalers are not run, so workloads keep the replicas and requests that they have."
_OVERRIDES = "overrides are not applied, so each member gets the object as the hub has it."
_NOT_APPLIED = {
    ("", "ResourceQuota"): "quotas are not applied, so a cluster may refuse pods that are planned.",
    ("autoscaling", "HorizontalPodAutoscaler"): _SCALES,
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"): _SCALES,
    ("keda.sh", "ScaledObject"): _SCALES,
    ("policy.karmada.io", "OverridePolicy"): _OVERRIDES,
    ("policy.karmada.io", "ClusterOverridePolicy"): _OVERRIDES,
    ("policy.karmada.io", "ClusterTaintPolicy"): "it is not run, so taint the Cluster yourself.",
    (
        "policy.karmada.io",
        "FederatedResourceQuota",
    ): "quotas are not applied to a fleet's replicas.",
    ("batch", "CronJob"): (
        "schedules are not run, so no new Job is planned. To plan one, add the output of "
        "`kubectl create job NAME --from=cronjob/NAME --dry-run=client -o yaml`."
    ),
}
# Each of these holds pod templates and replicas that make no pods.
_INERT = ("CustomResourceDefinition", "ControllerRevision", "ConfigMap", "Secret")
_DEEPEST_TEMPLATE = 8


def check_kinds(cluster: Cluster) -> Iterator[Finding]:
    known = cluster.kinds.known()
    modelled = {of.kind.name: of.kind for of in known if not issubclass(of, Unmodelled)}
    for of in known:
        kind, objects = of.kind, cluster.table(of).values()
        if not issubclass(of, Unmodelled):
            yield from _under_other_versions(kind, list(objects))
        elif text := _NOT_APPLIED.get((kind.group, kind.name)):
            yield from (Finding(with_origin(stored), text, "skipped") for stored in objects)
        elif meant := _mistaken_for(kind, modelled):
            text = (
                f"{kind.api_version} has no kind {kind.name}, so it is left out of the plan. "
                f"Did you mean apiVersion: {meant.api_version}, kind: {meant.name}?"
            )
            yield from (Finding(with_origin(stored), text) for stored in objects)
        elif kind.name not in _INERT:
            text = (
                f"the controller of {kind.name} ({kind.api_version}) is not run, so the pods "
                "that it would make are not in the plan."
            )
            for stored in objects:
                if _makes_pods(stored) and not _has_made_some(cluster, stored):
                    yield Finding(with_origin(stored), text, "skipped")


def _under_other_versions(kind: Kind, objects: list[StoredObject]) -> Iterator[Finding]:
    current = kind.api_version
    for stored in objects:
        if stored.source and stored.source.api_version != current:
            yield Finding(
                with_origin(stored),
                f"a current cluster has no {kind.name} in {stored.source.api_version}. "
                f"It is read as {current}; change its apiVersion to that.",
            )


def _mistaken_for(kind: Kind, modelled: Mapping[str, Kind]) -> Kind | None:
    """Other projects may reuse a kind's name, but their groups are domains of their own."""
    meant = modelled.get(closest(kind.name, modelled))
    if meant is None:
        return None
    if meant.name == kind.name:
        return meant if "." not in kind.group or closest(kind.group, [meant.group]) else None
    # Real kinds lie close together too, such as Service and ServiceAccount.
    is_slip = meant.group == kind.group and abs(len(meant.name) - len(kind.name)) <= 2
    return meant if is_slip else None


def _makes_pods(stored: StoredObject) -> bool:
    spec = decode(stored.json, Json).get("spec")
    replicas = dig(spec, "replicas")
    return replicas > 0 if isinstance(replicas, int) else _has_template(spec, _DEEPEST_TEMPLATE)


def _has_template(value: Any, depth: int, *, in_template: bool = False) -> bool:
    if depth and isinstance(value, list):
        return any(_has_template(item, depth - 1, in_template=in_template) for item in value)
    if depth and isinstance(value, dict):
        return (in_template and "containers" in value) or any(
            _has_template(item, depth - 1, in_template=in_template or "template" in key.lower())
            for key, item in value.items()
        )
    return False


def _has_made_some(cluster: Cluster, stored: StoredObject) -> bool:
    """In a dump, an operator's pods or workloads are there beside it."""
    made = cluster.ownership.dependents(Reference.to(stored.record))
    return any(each.workload or each.record.kind.name == "Pod" for each in made)
