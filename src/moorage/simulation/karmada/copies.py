"""The copy of an object that Karmada applies to a member."""

import numpy as np

from moorage.api.karmada.bindings import Binding
from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Key
from moorage.api.meta.selectors import Labels
from moorage.fleet.webster import has_odd_hash, webster
from moorage.simulation.json_values import dig, merge_patch

_NAME = "resourcebinding.karmada.io/name"
_NAMESPACE = "resourcebinding.karmada.io/namespace"
_MANAGED = {"karmada.io/managed": "true"}
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def delivered_by(annotations: Labels) -> Key | None:
    """The binding that put an object in a member."""
    return (annotations.get(_NAMESPACE, ""), annotations[_NAME]) if _NAME in annotations else None


def copy_for(cluster: str, binding: Binding, source: Json) -> Json:
    metadata = source["metadata"]
    marks = {_NAME: binding.name, _NAMESPACE: binding.namespace, _LAST_APPLIED: None}
    copy = {key: value for key, value in source.items() if key != "status"}
    copy["metadata"] = {
        "name": metadata["name"],
        "namespace": binding.namespace,
        "labels": merge_patch(metadata.get("labels"), _MANAGED),
        "annotations": merge_patch(metadata.get("annotations"), marks),
    }
    if not binding.has_replicas:
        return copy
    sizes: Json = {"replicas": binding.clusters[cluster]}
    if binding.resource.kind == "Job":
        sizes = {"parallelism": binding.clusters[cluster]}
        if not binding.is_duplicated and (completions := dig(source, "spec", "completions")):
            sizes["completions"] = _completions(binding, completions)[cluster]
    return copy | {"spec": (source.get("spec") or {}) | sizes}


def _completions(binding: Binding, total: int) -> dict[str, int]:
    names = sorted(binding.clusters)
    weights = np.array([binding.clusters[name] or 1 for name in names], dtype=np.int64)
    shares = webster(total, weights, lambda: has_odd_hash(binding.resource.uid))
    return dict(zip(names, shares.tolist(), strict=True))
