"""A member cluster that is planned down to its pods, and the copies that Karmada applies to it."""

import numpy as np

from moorage.api.core.pod import Pod
from moorage.api.core.workloads import HASH_LABELS
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.meta.objects import Json, Key, read_metadata
from moorage.api.meta.selectors import Labels
from moorage.engine import Settings
from moorage.engine.member_estimator import AccurateEstimator, model_pod
from moorage.fleet.assignment import has_odd_hash, webster
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.apiserver.template_hash import fingerprint
from moorage.simulation.apiserver.three_way_merge import LAST_APPLIED
from moorage.simulation.apiserver.validation import check_replicas
from moorage.simulation.json_values import dig, merge_patch
from moorage.simulation.karmada.detector import source_of
from moorage.simulation.run import Simulation


class PlannedMember:
    def __init__(self, name: str, cluster: Cluster, hub: Cluster, settings: Settings) -> None:
        self.name, self.cluster, self._hub = name, cluster, hub
        self.simulation = Simulation(cluster, settings)
        self.estimator = AccurateEstimator(self.simulation.engine, self._model_of)
        self._watched = 0
        self._models: dict[Key, Pod] = {}

    def settle(self) -> bool:
        """Run the member until nothing changes, and return whether it may now fit more replicas."""
        self.simulation.settle()
        log = self.cluster.events
        events, self._watched = log[self._watched :], len(log)
        return self.estimator.observe(events)

    @property
    def is_settled(self) -> bool:
        return self._watched == len(self.cluster.events)

    def forget_models(self) -> None:
        self._models.clear()

    def deliver(self, binding: ResourceBinding, exists: bool) -> None:
        """Create, update or delete the member's copy of an object, to match its binding."""
        copy, source = source_of(self.cluster, binding), source_of(self._hub, binding)
        if exists and binding.suspension.dispatching:
            return
        if exists and self.name in binding.clusters:
            if source:
                self._apply(copy_for(self.name, binding, source.document()), copy)
                # The hub's workloads were checked against the replica limit, but a binding from the
                # input may assign more than its workload has.
                if source.workload and binding.clusters[self.name] > source.workload.spec.replicas:
                    check_replicas(self.cluster)
        elif copy and delivered_by(read_metadata(copy.json).annotations) == binding.key:
            is_leaving = any(task.from_cluster == self.name for task in binding.evictions)
            if not (exists and is_leaving):
                self.cluster.delete(copy)

    def _apply(self, wanted: Json, copy: StoredObject | None) -> None:
        cluster = self.cluster
        if copy is None:
            cluster.create(wanted)
        else:
            before = copy.document()
            after = (
                before | wanted | {"metadata": merge_patch(before["metadata"], wanted["metadata"])}
            )
            if after == before:
                return
            old, new = (dig(version, "spec", "template") for version in (before, after))
            copy.template_changed |= fingerprint(old) != fingerprint(new)
            cluster.update(copy, after)

    def _model_of(self, binding: ResourceBinding) -> Pod:
        if binding.key not in self._models:
            template = self._admitted_template(source_of(self._hub, binding))
            self._models[binding.key] = model_pod(self.cluster.parser.pods, binding, template)
        return self._models[binding.key]

    def _admitted_template(self, source: StoredObject | None) -> Json | None:
        """Return the workload's pod as this member would admit it, with defaults and sidecars."""
        if not (source and source.workload and source.workload.spec.template):
            return None
        maker = self.simulation.stand_ins.workloads.new_maker(source)
        label = HASH_LABELS.get(type(source.record))
        labels = {label: maker.template_hash} if label else {}
        template: Json = merge_patch(maker.prototype, {"metadata": {"labels": labels}})
        return template


_NAME = "resourcebinding.karmada.io/name"
_NAMESPACE = "resourcebinding.karmada.io/namespace"
_MANAGED = {"karmada.io/managed": "true"}


def delivered_by(annotations: Labels) -> Key | None:
    """Return the key of the binding that put an object in a member, if one did."""
    return (annotations.get(_NAMESPACE, ""), annotations[_NAME]) if _NAME in annotations else None


def copy_for(cluster: str, binding: ResourceBinding, source: Json) -> Json:
    """Return the copy of `source` that a cluster gets, with its share of the replicas."""
    metadata = source["metadata"]
    marks = {_NAME: binding.name, _NAMESPACE: binding.namespace, LAST_APPLIED: None}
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


def _completions(binding: ResourceBinding, total: int) -> dict[str, int]:
    names = sorted(binding.clusters)
    weights = np.array([binding.clusters[name] or 1 for name in names], dtype=np.int64)
    shares = webster(total, weights, lambda: has_odd_hash(binding.resource.uid))
    return dict(zip(names, shares.tolist(), strict=True))
