"""Warn of objects that a plan ignores, although they would change what runs."""

from collections.abc import Iterator, Mapping
from typing import Any

from moorage.api.meta.objects import Json, Kind
from moorage.api.meta.wire import decode
from moorage.questions.warnings.fields import closest
from moorage.questions.warnings.findings import Finding, with_origin
from moorage.simulation import Cluster, Reference, StoredObject
from moorage.simulation.json_values import dig
from moorage.simulation.kinds import Unmodelled

_SCALES = "autoscalers are not run, so workloads keep the replicas and requests that they have."
_OVERRIDES = "overrides are not applied, so each member gets the object as the hub has it."
_FEDERATED = "quotas are not applied to a fleet's replicas."
_NOT_APPLIED = {
    ("", "ResourceQuota"): "quotas are not applied, so a cluster may refuse pods that are planned.",
    ("autoscaling", "HorizontalPodAutoscaler"): _SCALES,
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"): _SCALES,
    ("keda.sh", "ScaledObject"): _SCALES,
    ("policy.karmada.io", "OverridePolicy"): _OVERRIDES,
    ("policy.karmada.io", "ClusterOverridePolicy"): _OVERRIDES,
    ("policy.karmada.io", "ClusterTaintPolicy"): "it is not run, so taint the Cluster yourself.",
    ("policy.karmada.io", "FederatedResourceQuota"): _FEDERATED,
    ("batch", "CronJob"): (
        "schedules are not run, so no new Job is planned. To plan one, add the output of "
        "`kubectl create job NAME --from=cronjob/NAME --dry-run=client -o yaml`."
    ),
}
# These kinds may hold pod templates or replica counts, but never make pods.
_INERT = ("CustomResourceDefinition", "ControllerRevision", "ConfigMap", "Secret")
_DEEPEST_TEMPLATE = 8


def check_kinds(cluster: Cluster) -> Iterator[Finding]:
    known = cluster.kinds.known()
    modelled = {
        record_type.kind.name: record_type.kind
        for record_type in known
        if not issubclass(record_type, Unmodelled)
    }
    for record_type in known:
        kind, objects = record_type.kind, cluster.table(record_type).values()
        if not issubclass(record_type, Unmodelled):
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
    """Return the modelled kind that `kind` is probably a misspelling of, if there is one."""
    meant = modelled.get(closest(kind.name, modelled))
    if meant is None:
        return None
    if meant.name == kind.name:
        return meant if "." not in kind.group or closest(kind.group, [meant.group]) else None
    # Real kinds have similar names too, such as Service and ServiceAccount.
    is_typo = meant.group == kind.group and abs(len(meant.name) - len(kind.name)) <= 2
    return meant if is_typo else None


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
    """Whether the input has pods or workloads that this object owns, as a dump would."""
    made = cluster.ownership.dependents(Reference.to(stored.record))
    return any(owned.workload or owned.record.kind.name == "Pod" for owned in made)
