"""Deployments and Argo Rollouts, shown as they are once a rollout has finished."""

import msgspec

from moorage.api.core.selecting import ReplicaSet
from moorage.api.core.workloads import HASH_LABELS, Deployment, Rollout, Workload
from moorage.api.meta.objects import Json, Note
from moorage.api.meta.wire import decode
from moorage.simulation.apiserver.owner_refs import controller_reference
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.apiserver.template_hash import fingerprint
from moorage.simulation.controllers.pod_maker import PodMaker, is_active, predates
from moorage.simulation.controllers.replica_sets import drop_outdated, scale_down
from moorage.simulation.json_values import merge_patch
from moorage.simulation.kinds import Reference


def sync_deployment(maker: PodMaker) -> None:
    """Give all replicas to the ReplicaSet of the current template, and scale the others to 0."""
    cluster, owner, spec = maker.cluster, maker.owner, maker.workload.spec
    source = template_source(cluster, owner)
    if source is None:
        return
    owned = cluster.ownership.dependents(Reference.to(owner.record))
    revisions = [stored for stored in owned if isinstance(stored.record, ReplicaSet)]
    current = _current_revision(owner, source, revisions)
    # A dump may hold a Deployment's pods without their ReplicaSets.
    strays = list(filter(is_active, cluster.strays(owner)))
    if spec.paused and current is None:
        cluster.note(
            Note("warning", f"{owner.record} is paused, so its template is not rolled out.")
        )
        current = max(revisions, key=_size_and_age, default=None)
    else:
        strays = drop_outdated(cluster, strays, lambda stray: predates(stray, source))
    scale_down(cluster, strays, spec.replicas)
    wanted = max(0, spec.replicas - len(strays))
    for revision in revisions:
        if revision is not current:
            _retire(cluster, revision)
    if current:
        scale(cluster, current, wanted)
    elif wanted and not spec.paused:
        cluster.create(_new_revision(cluster, owner, source, wanted), owner)


def start_revision(cluster: Cluster, owner: StoredObject) -> StoredObject:
    """Create a ReplicaSet for the workload's current template, with no replicas yet."""
    source = template_source(cluster, owner) or owner
    return cluster.create(_new_revision(cluster, owner, source, 0), owner)


def _workload(stored: StoredObject) -> Workload:
    assert stored.workload
    return stored.workload


def _template(stored: StoredObject) -> Json:
    return decode(_workload(stored).spec.template, Json)


def template_source(cluster: Cluster, owner: StoredObject) -> StoredObject | None:
    """Return the workload that holds the template: `owner`, or a Rollout's `workloadRef`."""
    named = _workload(owner).spec.workload_ref
    if named is None or not isinstance(owner.record, Rollout):
        return owner
    reference = Reference(Deployment.kind.group, named.kind, owner.record.namespace, named.name)
    source = cluster.find(reference)
    if source is None or source.workload is None:
        text = f"{owner.record} gets no new pods: its template, {reference}, is not in the input."
        cluster.note(Note("warning", text))
        return None
    if named.scale_down in ("onsuccess", "progressively"):
        scale(cluster, source, 0)
    return source


def _current_revision(
    owner: StoredObject, source: StoredObject, revisions: list[StoredObject]
) -> StoredObject | None:
    if not revisions:
        return None
    wanted = fingerprint(_template(source))
    # The largest and newest is usually the current one, which saves hashing the old ones.
    for revision in sorted(revisions, key=_size_and_age, reverse=True):
        if fingerprint(_template(revision)) == wanted:
            return revision
    # Argo adds labels and affinities to its ReplicaSets, but says which one is current.
    named = f"{owner.record.name}-{_workload(owner).status.current_pod_hash}"
    known = (revision for revision in revisions if revision.record.name == named)
    return None if source.template_changed else next(known, None)


def _size_and_age(revision: StoredObject) -> tuple[int, float]:
    return _workload(revision).spec.replicas, revision.record.created


def _retire(cluster: Cluster, revision: StoredObject) -> None:
    scale(cluster, revision, 0)
    for stored in cluster.ownership.dependents(Reference.to(revision.record)):
        if stored.record.kind.name == "Pod" and is_active(stored):
            cluster.delete(stored, "replaced")


def scale(cluster: Cluster, stored: StoredObject, replicas: int) -> None:
    if _workload(stored).spec.replicas != replicas:
        cluster.patch(stored, {"spec": {"replicas": replicas}})


def _new_revision(
    cluster: Cluster, owner: StoredObject, source: StoredObject, replicas: int
) -> Json:
    record, template = owner.record, _template(source)
    revision = fingerprint(template)
    while (record.namespace, f"{record.name}-{revision}") in cluster.table(ReplicaSet):
        revision = fingerprint({"collision": revision})
    label = {HASH_LABELS[type(record)]: revision}
    template = merge_patch(template, {"metadata": {"labels": label}})
    selector = msgspec.json.decode(_workload(source).spec.selector)
    return {
        "apiVersion": ReplicaSet.kind.api_version,
        "kind": ReplicaSet.kind.name,
        "metadata": {
            "name": f"{record.name}-{revision}",
            "namespace": record.namespace,
            "labels": template["metadata"]["labels"],
            "ownerReferences": [controller_reference(record)],
        },
        "spec": {
            "replicas": replicas,
            "selector": merge_patch(selector, {"matchLabels": label}),
            "template": template,
        },
    }
