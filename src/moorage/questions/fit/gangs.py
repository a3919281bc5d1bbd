"""Count whole gangs, since a part of one is of no use: plan copies of it until one fails."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.gangs.groups import KubernetesPodGroup
from moorage.api.gangs.membership import GangKey
from moorage.api.meta.objects import Json, Key
from moorage.engine.gang_room import in_each_domain
from moorage.questions.answers import ClusterShare, FitLimit, FitResult
from moorage.questions.fit.search import (
    MOST_PLANNED,
    Baseline,
    TrialResult,
    guess_room,
    in_groups,
    search,
)
from moorage.questions.targets import COPIED_GANG, Target
from moorage.questions.trial import on_a_copy
from moorage.questions.world import World
from moorage.simulation import Cluster
from moorage.simulation.controllers.pod_lifecycle import copy_pod
from moorage.simulation.json_values import merge_patch

if TYPE_CHECKING:
    from moorage.api.karmada.bindings import ResourceBinding

_MOST_IN_A_FLEET = 1000  # Each takes a binding of its own.


class GangModel(NamedTuple):
    """The gang that is copied."""

    key: GangKey
    topology_key: str  # Its group's. Members that name a key of their own keep that.
    size: int
    pods: Sequence[Pod] = ()
    bindings: "Sequence[ResourceBinding]" = ()  # In a fleet, it has these in place of pods.


def gang_to_copy(world: World, target: Target) -> GangModel | None:
    """Return the target's gang. There is none if its own replicas are gangs, or are lone pods."""
    simulation = world.clusters[target.cluster]
    cluster = simulation.cluster
    if target.binding:
        assert world.fleet
        if not (found := world.fleet.hub.inspect.gang_of(target.binding_in(world))):
            return None
        key, rules, bindings = found
        size = sum(binding.replicas for binding in bindings)
        return GangModel(key, rules.topology_key, size, bindings=bindings)
    if not (gangs := simulation.engine.inspect.gangs()):
        return None
    keys = {pod.shape.gang.key for pod in target.pods(cluster) if pod.shape.gang} & gangs.keys()
    if not keys or (
        not target.gang and (len(keys) > 1 or target.workload.kind == "LeaderWorkerSet")
    ):
        return None
    gang = gangs[min(keys)]
    if gang.group and gang.rules.minimum <= 1 and not gang.topology_key:
        return None
    return GangModel(gang.key, gang.rules.topology_key, len(gang.members), gang.members)


def count_gangs(world: World, target: Target, gang: GangModel, *, keeps_nodes: bool) -> FitResult:
    target = target._replace(gang=gang.key)
    baseline = Baseline(world, target, keeps_nodes=keeps_nodes)
    room = (_in_fleet if target.binding else _in_cluster)(world, target, gang, baseline)
    return replace(room, gang_size=gang.size)


def _in_cluster(world: World, target: Target, gang: GangModel, baseline: Baseline) -> FitResult:
    simulation = world.clusters[target.cluster]
    cluster = simulation.cluster
    simulation.stand_ins.stop_operators()  # They know their pods by labels, which the copies share.

    def attempt(copies: int) -> TrialResult:
        documents, wanted = list(map(cluster.document, gang.pods)), len(cluster.table(Pod))
        for number in range(copies):
            name = _add_group(gang, number, [cluster])
            for pod, document in zip(gang.pods, documents, strict=True):
                copy_pod(cluster, cluster.stored(pod), merge_patch(document, _as_copy(name)))
        is_refused = len(cluster.table(Pod)) < wanted + copies * gang.size
        simulation.settle()
        shares, stop = baseline.compare({})
        if is_refused:
            stop = FitLimit(message="A ResourceQuota would refuse its pods.")
        elif sum(share.replicas for share in shares) < copies * gang.size:
            stop = stop or FitLimit(message="Some of its pods would be removed again.")
        return TrialResult([in_groups(share, gang.size) for share in shares], stop)

    guess, is_endless = on_a_copy(partial(_guess, world, target, gang))
    return search(target, attempt, guess, max(1, MOST_PLANNED // gang.size), lambda _: is_endless)


def _guess(world: World, target: Target, gang: GangModel) -> tuple[int, bool]:
    """Return about how many gangs fit, and whether every kind of member has room without end."""
    inspector, guesses = world.clusters[target.cluster].engine.inspect, []
    key = inspector.gangs()[gang.key].topology_key
    samples = {pod.shape.needs: pod for pod in gang.pods}
    for needs, number in Counter(pod.shape.needs for pod in gang.pods).items():
        pods, is_endless = guess_room(world, target, samples[needs])
        if is_endless and key:
            confined = in_each_domain(samples[needs], key, inspector.domains(key))
            is_endless = any(guess_room(world, target, pod)[1] for pod in confined)
        guesses.append((pods // number, is_endless))
    return min(guesses)[0], all(is_endless for _, is_endless in guesses)


def _in_fleet(world: World, target: Target, gang: GangModel, baseline: Baseline) -> FitResult:
    # Most plans have no fleet.
    from moorage.questions.members import member_rooms
    from moorage.questions.plan.fleet import why_unscheduled

    hub, original = world.local.cluster, target.binding_in(world)
    rooms = {item.name: item.replicas for item in member_rooms(world, original) if item.is_allowed}
    estimates = {name: room or 0 for name, room in rooms.items() if name not in world.clusters}
    endless = {name for name, room in rooms.items() if room is None}

    def attempt(copies: int) -> TrialResult:
        names, clusters = count(), [simulation.cluster for simulation in world.clusters.values()]
        groups = [_add_group(gang, number, clusters) for number in range(copies)]
        added = [
            _copy_workload(hub, part, name, next(names))
            for name in groups
            for part in gang.bindings
        ]
        world.settle()
        shares, stop = baseline.compare({})
        assigned, messages = Counter[str](), []
        for binding in filter(None, (hub.get(type(original), key) for key in added)):
            assigned.update(binding.clusters)
            messages += [] if binding.is_scheduled else [why_unscheduled(binding)]
        for name, room in estimates.items():
            shares.append(
                ClusterShare(cluster=name, on_present_nodes=assigned[name], is_estimated=True)
            )
            if original.is_duplicated and assigned[name] > room:
                messages.append(f"Its policy would give Cluster/{name} more than its room.")
        stop = stop or (FitLimit(message=messages[0]) if messages else None)
        return TrialResult([in_groups(share, gang.size) for share in shares], stop)

    def is_unlimited(trial: TrialResult) -> bool:
        used = {share.cluster for share in trial.shares if share.replicas}
        return bool(used & endless) and (not original.is_duplicated or used <= endless)

    guess = sum((room or 0) // gang.size for room in rooms.values()) + bool(endless)
    most = max(1, min(_MOST_IN_A_FLEET, MOST_PLANNED // gang.size))
    return search(target, attempt, guess, most, is_unlimited)


def _add_group(gang: GangModel, number: int, clusters: list[Cluster]) -> str:
    """Declare a gang that needs all of its pods, and return its name."""
    name, kind = f"{COPIED_GANG}{number + 1}", KubernetesPodGroup.kind
    topology = [{"key": gang.topology_key}] if gang.topology_key else []
    spec = {
        "schedulingPolicy": {"gang": {"minCount": gang.size}},
        "schedulingConstraints": {"topology": topology},
    }
    # In this version, a group leaves the priority to its pods, as the other forms do.
    type_meta = {"apiVersion": f"{kind.group}/v1alpha2", "kind": kind.name}
    metadata = {"name": name, "namespace": gang.key.namespace}
    for cluster in clusters:
        cluster.create(type_meta | {"metadata": dict(metadata), "spec": spec})
    return name


def _as_copy(group: str) -> Json:
    """Return a patch to a pod. The original's controller would remove one that it could adopt."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": group, "uid": group}
    return {
        "metadata": {"ownerReferences": [owner | {"controller": True}]},
        "spec": _joining(group),
    }


def _joining(group: str) -> Json:
    """Return a patch to a pod's spec. This form counts before any other that the pod has."""
    return {"schedulingGroup": {"podGroupName": group}}


def _copy_workload(hub: Cluster, binding: "ResourceBinding", group: str, number: int) -> Key:
    """Add a like workload, and return its binding. Its policy may select only by name."""
    from moorage.simulation.karmada.detector import DETECTED_FIELDS, binding_name, source_of

    source = source_of(hub, binding)
    assert source
    name, workload, bound = f"{COPIED_GANG}{number + 1}", source.document(), hub.document(binding)

    def copied(document: Json, name: str, spec: Json) -> Json:
        metadata = {key: document["metadata"].get(key) or {} for key in ("namespace", "labels")}
        type_meta = {key: document[key] for key in ("apiVersion", "kind")}
        return type_meta | {"metadata": metadata | {"name": name}, "spec": spec}

    spec = merge_patch(workload["spec"], {"template": {"spec": _joining(group)}})
    record = hub.create(copied(workload, name, spec)).record
    spec = {field: bound["spec"][field] for field in DETECTED_FIELDS if field in bound["spec"]}
    spec = merge_patch(spec, {"resource": {"name": name, "uid": record.uid}})
    return hub.create(copied(bound, binding_name(record), spec)).record.key
