"""StatefulSets: a pod for each ordinal, each with its own claims.

All missing pods are made at once, lowest first, whatever the `podManagementPolicy`. A cluster
would wait for each in turn, but then one pending pod would hide how many more do not fit.
"""

from moorage.api.core.pod import Pod
from moorage.api.core.storage import PersistentVolumeClaim
from moorage.api.meta.objects import Json, Note
from moorage.api.meta.wire import decode
from moorage.simulation.apiserver.owner_refs import controller_reference
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.controllers.pod_maker import PodMaker
from moorage.simulation.controllers.volumes import Volumes, claim_from
from moorage.simulation.json_values import dig


def ordinal_of(pod: str, stateful_set: str) -> int | None:
    stem, _, digits = pod.rpartition("-")
    return int(digits) if stem == stateful_set and digits.isascii() and digits.isdigit() else None


def sync_stateful_set(volumes: Volumes, maker: PodMaker) -> None:
    cluster, record, spec = maker.cluster, maker.owner.record, maker.workload.spec
    ordinals = range(spec.ordinals.start, spec.ordinals.start + spec.replicas)
    templates = [decode(raw, Json) for raw in spec.volume_claim_templates]
    for stored in maker.pods():
        ordinal = ordinal_of(stored.record.name, record.name)
        if ordinal is None or stored.pod.terminating:
            continue
        if ordinal not in ordinals:
            cluster.delete(stored, "scaled down")
            if spec.persistent_volume_claim_retention_policy.when_scaled == "Delete":
                _drop_claims(maker, templates, stored.record.name)
        elif stored.pod.finished or _is_due_for_update(maker, stored, ordinal):
            cluster.delete(stored, "replaced")
    for ordinal in ordinals:
        name = f"{record.name}-{ordinal}"
        pod = cluster.get(Pod, (record.namespace, name))
        if pod is None or not pod.node:
            _make_claims(maker, volumes, templates, name)
        if pod is None:
            maker.make(_identity(maker, templates, name, ordinal), name)
        elif pod.terminating:
            text = f"{record} cannot replace {name} until that pod has finished terminating."
            cluster.note(Note("warning", text))


def _is_due_for_update(maker: PodMaker, stored: StoredObject, ordinal: int) -> bool:
    if not maker.is_outdated(stored):
        return False
    spec = maker.workload.spec
    partition = spec.update_strategy.rolling_update.partition
    if spec.update_strategy.type == "OnDelete" or ordinal - spec.ordinals.start < partition:
        maker.note_held_back()
        return False
    return True


def _claim_name(template: Json, pod: str) -> str:
    return f"{template['metadata']['name']}-{pod}"


def _make_claims(maker: PodMaker, volumes: Volumes, templates: list[Json], pod: str) -> None:
    cluster, record, spec = maker.cluster, maker.owner.record, maker.workload.spec
    for template in templates:
        key = record.namespace, _claim_name(template, pod)
        volumes.assume_provisioned(key)
        if key not in cluster.table(PersistentVolumeClaim):
            selected = decode(spec.selector, Json).get("matchLabels") or {}
            metadata: Json = {"labels": (dig(template, "metadata", "labels") or {}) | selected}
            if spec.persistent_volume_claim_retention_policy.when_deleted == "Delete":
                metadata["ownerReferences"] = [controller_reference(record)]
            cluster.create(claim_from(template, *key, metadata), maker.owner)


def _drop_claims(maker: PodMaker, templates: list[Json], pod: str) -> None:
    cluster, namespace = maker.cluster, maker.owner.record.namespace
    for template in templates:
        key = namespace, _claim_name(template, pod)
        if claim := cluster.table(PersistentVolumeClaim).get(key):
            cluster.delete(claim, "scaled down")


def _identity(maker: PodMaker, templates: list[Json], name: str, ordinal: int) -> Json:
    """Return the patch that gives a pod its ordinal, hostname and claims."""
    labels = {
        "apps.kubernetes.io/pod-index": str(ordinal),
        "controller-revision-hash": f"{maker.owner.record.name}-{maker.template_hash}",
        "statefulset.kubernetes.io/pod-name": name,
    }
    spec: Json = {"hostname": name, "subdomain": maker.workload.spec.service_name or None}
    if templates:
        claims = {
            template["metadata"]["name"]: _claim_name(template, name) for template in templates
        }
        given = maker.prototype["spec"].get("volumes") or ()
        spec["volumes"] = [
            *({"name": key, "persistentVolumeClaim": {"claimName": claims[key]}} for key in claims),
            *(volume for volume in given if dig(volume, "name") not in claims),
        ]
    return {"metadata": {"labels": labels}, "spec": spec}
