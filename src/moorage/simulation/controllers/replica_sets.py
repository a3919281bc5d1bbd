"""ReplicaSets and ReplicationControllers: keep a number of equal pods."""

from collections import Counter
from collections.abc import Callable

from moorage.api.core.pod import Pod
from moorage.api.core.workloads import HASH_LABELS
from moorage.api.koordinator.annotations import parse_integer
from moorage.api.meta.objects import read_metadata
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.controllers.pod_maker import PodMaker, is_active

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_PHASE_ORDER = {"Pending": 0, "Unknown": 1}


def sync_replica_set(maker: PodMaker) -> None:
    if maker.active_uids is None:
        maker.active_uids = _trim(maker)
    maker.make_alike(maker.workload.spec.replicas - len(maker.active_uids), {})


def _trim(maker: PodMaker) -> set[str]:
    """Remove the pods that are outdated or too many, and return the uids of the rest."""
    cluster, owner = maker.cluster, maker.owner
    above = cluster.ownership.controller(owner.owners, owner.record.namespace)
    # A Deployment or Rollout makes a new ReplicaSet for a new template, so this one's pods are
    # current.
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
        cost = parse_integer(read_metadata(stored.json).annotations.get(_DELETION_COST, ""))
        return (
            bool(pod.node),
            _PHASE_ORDER.get(pod.phase, 2),
            not pod.not_ready,
            cost or 0,
            -crowding[pod.node],
            -pod.started,
            -pod.created,
        )

    to_delete = sorted(active, key=worth, reverse=True)[wanted:] if wanted else active
    for stored in reversed(to_delete):
        cluster.delete(stored, "scaled down")
