"""Ask for more replicas of something, as a user would."""

from moorage.api.core.pod import Pod
from moorage.api.core.workloads import DaemonSet, Job
from moorage.api.errors import InputError
from moorage.api.meta.objects import Json
from moorage.questions.targets import Target
from moorage.questions.world import World
from moorage.simulation import Cluster, StoredObject
from moorage.simulation.controllers.copies import copy_pod


def scale_up(world: World, target: Target, count: int) -> None:
    cluster = world.clusters[target.cluster].cluster
    if target.template_owner and (owner := cluster.find(target.template_owner)):
        cluster.patch(owner, {"spec": _scaled(owner, count)})
    elif target.binding:
        binding = target.binding_in(world)
        if not binding.has_replicas:
            raise InputError(f"{target} has no replicas, so there are none to count")
        cluster.patch(cluster.stored(binding), {"spec": {"replicas": binding.replicas + count}})
    elif reservation := target.reservation(cluster):
        document = cluster.document(reservation)
        copied = {key: document["metadata"].get(key) or {} for key in ("labels", "annotations")}
        metadata = {"generateName": f"{reservation.name}-", **copied}
        for _ in range(count):
            cluster.create(document | {"metadata": metadata, "status": {}})
    else:
        original = _model(cluster, target)
        document = original.document()
        for _ in range(count):
            copy_pod(cluster, original, document)


def _scaled(owner: StoredObject, count: int) -> Json:
    """Return the patch to a workload's spec that gives it `count` more pods."""
    workload = owner.workload
    assert workload
    if isinstance(owner.record, DaemonSet):
        raise _one_per_node(owner.record)
    if not isinstance(owner.record, Job):
        return {"replicas": workload.spec.replicas + count}
    completions = workload.spec.completions
    return {
        "parallelism": workload.parallelism + count,
        "completions": None if completions is None else completions + count,
    }


def _model(cluster: Cluster, target: Target) -> StoredObject:
    """Return the pod to copy: the one that was named, or else the workload's newest."""
    named = cluster.table(Pod).get(target.subject[1:]) if target.subject.kind == "Pod" else None
    pods = [
        pod for pod_set in target.pod_sets(cluster) for pod in pod_set.running + pod_set.pending
    ]
    if not (named or pods):
        raise InputError(f"{target} is gone once the plan has settled; ask `explain` why")
    model = named or cluster.stored(max(pods, key=lambda pod: pod.created))
    if model.pod.shape.is_daemon_or_static:
        raise _one_per_node(target)
    return model


def _one_per_node(subject: object) -> InputError:
    return InputError(f"{subject} has one pod for each node, and no replicas to count")
