"""The workloads that keep a number of pods: ReplicaSets, Deployments, Rollouts and Jobs.

A Deployment or Rollout is shown as it is once its rollout has finished.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

import msgspec

from moorage.api.core.pod import Pod
from moorage.api.core.selecting import ReplicaSet
from moorage.api.core.workloads import HASH_LABELS, Deployment, Rollout, Workload
from moorage.api.gangs.groups import KubernetesPodGroup
from moorage.api.koordinator.annotations import parse_integer
from moorage.api.meta.objects import Json, Note, read_metadata
from moorage.api.meta.wire import decode, shown
from moorage.simulation.apiserver.names import fingerprint, make_same_pods
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject, controller_reference
from moorage.simulation.controllers.pod_groups import DeclaredGang, sync_group
from moorage.simulation.controllers.pod_maker import PodMaker, is_active, predates
from moorage.simulation.json_values import merge_patch
from moorage.simulation.kinds import Reference, type_meta

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_PHASE_ORDER = {"Pending": 0, "Unknown": 1}

_INDEX = "batch.kubernetes.io/job-completion-index"
_DEFAULT_BACKOFF_LIMIT = 6
_INTERVAL = re.compile(r"(\d{1,10})(?:-(\d{1,10}))?", re.ASCII)


def sync_replica_set(maker: PodMaker) -> None:
    if maker.active_uids is None:
        maker.active_uids = _trim(maker)
    maker.make_alike(maker.workload.spec.replicas - len(maker.active_uids), {})


def _trim(maker: PodMaker) -> set[str]:
    """Remove the pods that are outdated or too many, and return the uids of the rest."""
    cluster, owner = maker.cluster, maker.owner
    above = cluster.ownership.controller(owner.owners, owner.record.namespace)
    # A Deployment or Rollout makes a new ReplicaSet for a new template, so these pods are current.
    is_revision = above is not None and above.is_a(*HASH_LABELS) and not owner.template_changed
    active = list(filter(is_active, maker.pods()))
    if not is_revision:
        active = drop_outdated(cluster, active, maker.is_outdated)
    scale_down(cluster, active, maker.workload.spec.replicas)
    return {stored.record.uid for stored in active if stored.record.key in cluster.table(Pod)}


def drop_outdated(
    cluster: Cluster, pods: list[StoredObject], is_outdated: Callable[[StoredObject], bool]
) -> list[StoredObject]:
    """Remove the pods of an older template, and return the rest."""
    current = []
    for stored in pods:
        if is_outdated(stored):
            cluster.delete(stored, "replaced")
        else:
            current.append(stored)
    return current


def scale_down(cluster: Cluster, active: list[StoredObject], wanted: int) -> None:
    """Remove the pods beyond `wanted`, in the ReplicaSet controller's order."""
    if len(active) <= wanted:
        return
    crowding = Counter(stored.pod.node for stored in active)

    def worth(stored: StoredObject) -> tuple[float, ...]:
        pod = stored.pod
        return (
            bool(pod.node),
            _PHASE_ORDER.get(pod.phase, 2),
            not pod.not_ready,
            _annotated_number(stored, _DELETION_COST) or 0,
            -crowding[pod.node],
            -pod.started,
            -pod.created,
        )

    to_delete = sorted(active, key=worth, reverse=True)[wanted:] if wanted else active
    for stored in reversed(to_delete):
        cluster.delete(stored, "scaled down")


def _annotated_number(stored: StoredObject, key: str) -> int | None:
    return parse_integer(read_metadata(stored.json).annotations.get(key, ""))


def sync_deployment(maker: PodMaker) -> None:
    """Give all replicas to the ReplicaSet of the current template, and scale the others to 0."""
    cluster, owner, spec = maker.cluster, maker.owner, maker.workload.spec
    source = template_source(cluster, owner)
    if source is None:
        return
    revisions = [
        stored for stored in cluster.dependents(owner) if isinstance(stored.record, ReplicaSet)
    ]
    current = _current_revision(owner, source, revisions)
    # A dump may hold a Deployment's pods without their ReplicaSets.
    strays = list(filter(is_active, cluster.strays(owner)))
    if spec.paused and current is None:
        text = f"{owner.record} is paused, so its template is not rolled out."
        cluster.note(Note("warning", text))
        current = max(revisions, key=_size_and_age, default=None)
    else:
        strays = drop_outdated(cluster, strays, lambda stray: predates(stray, source))
    scale_down(cluster, strays, spec.replicas)
    wanted = max(0, spec.replicas - len(strays))
    if not (current or spec.paused) and wanted and not _admits_revision(maker, source, wanted):
        return
    for revision in revisions:
        if revision is not current:
            _retire(cluster, revision)
    if current:
        scale(cluster, current, wanted)
    elif wanted and not spec.paused:
        create_revision(cluster, owner, wanted)


def _admits_revision(maker: PodMaker, source: StoredObject, replicas: int) -> bool:
    """Whether the quotas let the workload have one more ReplicaSet."""
    quotas, record = maker.cluster.quotas, maker.owner.record
    if quotas is None:
        return True
    pod = quotas.model_pod(_workload(source).spec.template, record)
    revision = ReplicaSet("", record.namespace, selector=maker.workload.selector)
    return bool(quotas.admit(record, [revision], pod, pods_each=replicas))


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
        why = f"Its template, {reference}, is not in the input, so it gets no new pods."
        cluster.report_uncounted(owner.as_uncounted(why, "Add that object."))
        return None
    if named.scale_down in ("onsuccess", "progressively"):
        scale(cluster, source, 0)
    return source


def _current_revision(
    owner: StoredObject, source: StoredObject, revisions: list[StoredObject]
) -> StoredObject | None:
    if not revisions:
        return None
    wanted = _template(source)
    # The largest and newest is usually the current one, which saves comparing the old ones.
    for revision in sorted(revisions, key=_size_and_age, reverse=True):
        if make_same_pods(_template(revision), wanted):
            return revision
    # Argo adds labels and affinities to its ReplicaSets, but says which one is current.
    named = f"{owner.record.name}-{_workload(owner).status.current_pod_hash}"
    known = (revision for revision in revisions if revision.record.name == named)
    return None if source.template_changed else next(known, None)


def _size_and_age(revision: StoredObject) -> tuple[int, float]:
    return _workload(revision).spec.replicas, revision.record.created


def _retire(cluster: Cluster, revision: StoredObject) -> None:
    scale(cluster, revision, 0)
    for stored in cluster.dependents(revision):
        if stored.record.kind.name == "Pod" and is_active(stored):
            cluster.delete(stored, "replaced")


def scale(cluster: Cluster, stored: StoredObject, replicas: int) -> None:
    if _workload(stored).spec.replicas != replicas:
        cluster.patch(stored, {"spec": {"replicas": replicas}})


def create_revision(cluster: Cluster, owner: StoredObject, replicas: int) -> StoredObject:
    """Create a ReplicaSet for the workload's current template."""
    source = template_source(cluster, owner) or owner
    record, template = owner.record, _template(source)
    revision = fingerprint(template)
    while (record.namespace, f"{record.name}-{revision}") in cluster.table(ReplicaSet):
        revision = fingerprint({"collision": revision})
    label = {HASH_LABELS[type(record)]: revision}
    template = merge_patch(template, {"metadata": {"labels": label}})
    selector = msgspec.json.decode(_workload(source).spec.selector)
    selector = merge_patch(selector, {"matchLabels": label})
    metadata = {
        "name": f"{record.name}-{revision}",
        "namespace": record.namespace,
        "labels": template["metadata"]["labels"],
        "ownerReferences": [controller_reference(record)],
    }
    spec = {"replicas": replicas, "selector": selector, "template": template}
    return cluster.create(type_meta(ReplicaSet) | {"metadata": metadata, "spec": spec}, owner)


def sync_job(maker: PodMaker) -> None:
    """Run as many pods at once as `parallelism` and the work that is left allow."""
    cluster, job, pods = maker.cluster, maker.workload, maker.pods()
    if job.job_ended:
        return
    if job.is_managed_elsewhere:
        text = f"is managed by {shown(job.spec.managed_by)}, so it gets no pods here."
        cluster.note(Note("skipped", f"{maker.owner.record} {text}"))
        return
    if job.spec.suspend:
        cluster.note(Note("skipped", f"{maker.owner.record} is suspended, so it has no pods."))
    active = drop_outdated(cluster, list(filter(is_active, pods)), maker.is_outdated)
    succeeded = [stored for stored in pods if stored.pod.phase == "Succeeded"]
    failed = max(job.status.failed, sum(stored.pod.phase == "Failed" for stored in pods))
    done = max(job.status.succeeded, len(succeeded))
    is_stopped = job.spec.suspend or _has_given_up(job, failed)
    wanted = 0 if is_stopped else _wanted(job, done, len(active))
    scale_down(cluster, active, wanted)
    if job.awaits_terminating_pods:
        active += (stored for stored in pods if stored.pod.terminating and not stored.pod.finished)
    missing = max(0, wanted - len(active))
    common = merge_patch(_labels(maker), _sync_pod_group(maker, active) if wanted else {})
    if job.spec.completion_mode == "NonIndexed":
        maker.make_alike(missing, common)
        return
    for index in islice(_open_indexes(job, active + succeeded), missing):
        marks = {_INDEX: str(index)}
        patch = merge_patch(common, {"metadata": {"labels": marks, "annotations": marks}})
        maker.make(patch, prefix=f"{maker.owner.record.name}-{index}-")


def _sync_pod_group(maker: PodMaker, active: list[StoredObject]) -> Json:
    """Give a Job with `spec.scheduling` its PodGroup, and return the patch that joins a pod."""
    job = maker.workload
    if job.spec.scheduling is None or (pod := maker.prototype["spec"]).get("schedulingGroup"):
        return {}
    spec = job.spec.scheduling.group_spec(job.parallelism)
    spec |= {field: pod[field] for field in ("priority", "priorityClassName") if pod.get(field)}
    gang = DeclaredGang(KubernetesPodGroup, spec)
    return sync_group(maker.cluster, maker.owner, gang, [stored.pod for stored in active])


def _has_given_up(job: Workload, failed: int) -> bool:
    limit = job.spec.backoff_limit
    if limit is None and job.spec.backoff_limit_per_index is not None:
        return False
    return failed > (_DEFAULT_BACKOFF_LIMIT if limit is None else limit)


def _wanted(job: Workload, done: int, active: int) -> int:
    completions = job.spec.completions
    if completions is None:  # The Job is a work queue: once one pod succeeds, no new ones start.
        return min(active, job.parallelism) if done else job.parallelism
    return max(0, min(job.parallelism, completions - done))


def _labels(maker: PodMaker) -> Json:
    record = maker.owner.record
    if maker.workload.spec.manual_selector:
        return {}
    labels = {"controller-uid": record.uid, "job-name": record.name}
    labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
    return {"metadata": {"labels": labels}}


def _open_indexes(job: Workload, pods: list[StoredObject]) -> Iterator[int]:
    """Yield, lowest first, the indexes that have no pod and have neither completed nor failed."""
    taken = {_annotated_number(stored, _INDEX) for stored in pods}
    ended = _INTERVAL.findall(f"{job.status.completed_indexes},{job.status.failed_indexes}")
    total, start = job.spec.completions or 0, 0
    for low, high in [*sorted((int(low), int(high or low)) for low, high in ended), (total, total)]:
        yield from (index for index in range(start, min(low, total)) if index not in taken)
        start = max(start, high + 1)
