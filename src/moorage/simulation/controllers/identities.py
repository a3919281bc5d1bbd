"""The workloads whose pods have a fixed identity: a StatefulSet's ordinal, a DaemonSet's node."""

from collections import defaultdict
from functools import cache, partial

import msgspec
from msgspec.structs import replace

from moorage.api.core.node import CORDON, NOT_READY, UNREACHABLE, Node, Taint, Toleration
from moorage.api.core.pod import Pod, RequiredNodeAffinity
from moorage.api.core.pod_spec import REQUIRED
from moorage.api.core.requests import next_daemon_size
from moorage.api.core.storage import PersistentVolumeClaim
from moorage.api.meta.objects import Json, Note
from moorage.api.meta.quantity import CPU, MEMORY
from moorage.api.meta.selectors import NAME_FIELD, NodeSelector, NodeTerm, Requirement
from moorage.api.meta.wire import decode
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject, controller_reference
from moorage.simulation.controllers.pod_maker import PodMaker, is_active
from moorage.simulation.controllers.volumes import Volumes, claim_from
from moorage.simulation.json_values import dig, merge_patch, to_raw

_TOLERATIONS = (
    Toleration(NOT_READY, "Exists", effect="NoExecute"),
    Toleration(UNREACHABLE, "Exists", effect="NoExecute"),
    *(
        Toleration(f"node.kubernetes.io/{what}-pressure", "Exists", effect="NoSchedule")
        for what in ("disk", "memory", "pid")
    ),
    Toleration(CORDON.key, "Exists", effect="NoSchedule"),
)
_NO_NETWORK = Toleration("node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule")


def ordinal_of(pod: str, stateful_set: str) -> int | None:
    stem, _, digits = pod.rpartition("-")
    return int(digits) if stem == stateful_set and digits.isascii() and digits.isdigit() else None


def sync_stateful_set(volumes: Volumes, maker: PodMaker) -> None:
    """Make all missing pods at once, lowest ordinal first, whatever the `podManagementPolicy`.

    A cluster would wait for each, but then one pending pod would hide how many more do not fit.
    Only a gang is made to wait for its first pod, since one that needs more never starts.
    """
    cluster, record, spec = maker.cluster, maker.owner.record, maker.workload.spec
    ordinals = range(spec.ordinals.start, spec.ordinals.start + spec.replicas)
    templates = [decode(raw, Json) for raw in spec.volume_claim_templates]
    for stored in maker.pods():
        ordinal = ordinal_of(stored.record.name, record.name)
        if ordinal is None or stored.pod.terminating:
            continue
        is_partitioned = ordinal - ordinals.start < spec.update_strategy.rolling_update.partition
        if ordinal not in ordinals:
            cluster.delete(stored, "scaled down")
            if spec.persistent_volume_claim_retention_policy.when_scaled == "Delete":
                _drop_claims(maker, templates, stored.record.name)
        elif stored.pod.finished or maker.is_due_for_update(stored, is_partitioned):
            cluster.delete(stored, "replaced")
    for ordinal in ordinals:
        _sync_ordinal(maker, volumes, templates, ordinal)
        if ordinal == ordinals.start and awaits_first_member(cluster, maker.owner):
            break


def awaits_first_member(cluster: Cluster, stateful_set: StoredObject) -> bool:
    """Say whether a StatefulSet makes no second pod until its first, of a gang, is bound."""
    record, spec = stateful_set.record, stateful_set.workload and stateful_set.workload.spec
    if not spec or spec.pod_management_policy == "Parallel" or spec.replicas < 2:
        return False
    first, second = (
        cluster.get(Pod, (record.namespace, f"{record.name}-{spec.ordinals.start + index}"))
        for index in range(2)
    )
    return bool(first and first.shape.gang and not first.node and second is None)


def _sync_ordinal(maker: PodMaker, volumes: Volumes, templates: list[Json], ordinal: int) -> None:
    cluster, record = maker.cluster, maker.owner.record
    name = f"{record.name}-{ordinal}"
    pod = cluster.get(Pod, (record.namespace, name))
    if pod is None:
        _make_pod(maker, volumes, templates, ordinal)
        return
    if not pod.node:
        _create_claims(maker, _missing_claims(maker, volumes, templates, name))
    if pod.terminating:
        text = f"{record} cannot replace {name} until that pod has finished terminating."
        cluster.note(Note("warning", text))


def _make_pod(maker: PodMaker, volumes: Volumes, templates: list[Json], ordinal: int) -> None:
    """Make a pod and its claims, or neither if a quota refuses one of them."""
    name = f"{maker.owner.record.name}-{ordinal}"
    identity = _identity(maker, templates, name, ordinal)
    claims = _missing_claims(maker, volumes, templates, name)
    if maker.admitted(identity, claims=claims):
        _create_claims(maker, claims)
        maker.make(identity, name)


def _claim_name(template: Json, pod: str) -> str:
    return f"{template['metadata']['name']}-{pod}"


def _missing_claims(
    maker: PodMaker, volumes: Volumes, templates: list[Json], pod: str
) -> list[Json]:
    cluster, record, spec = maker.cluster, maker.owner.record, maker.workload.spec
    claims = []
    for template in templates:
        key = record.namespace, _claim_name(template, pod)
        volumes.assume_provisioned(key)
        if key not in cluster.table(PersistentVolumeClaim):
            selected = decode(spec.selector, Json).get("matchLabels") or {}
            metadata: Json = {"labels": (dig(template, "metadata", "labels") or {}) | selected}
            if spec.persistent_volume_claim_retention_policy.when_deleted == "Delete":
                metadata["ownerReferences"] = [controller_reference(record)]
            claims.append(claim_from(template, *key, metadata))
    return claims


def _create_claims(maker: PodMaker, claims: list[Json]) -> None:
    for claim in claims:
        maker.cluster.create(claim, maker.owner)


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
        claims = {claim["metadata"]["name"]: _claim_name(claim, name) for claim in templates}
        given = maker.prototype["spec"].get("volumes") or ()
        spec["volumes"] = [
            *({"name": key, "persistentVolumeClaim": {"claimName": claims[key]}} for key in claims),
            *(volume for volume in given if dig(volume, "name") not in claims),
        ]
    return {"metadata": {"labels": labels}, "spec": spec}


def sync_daemon_set(maker: PodMaker, *, surges: bool = False) -> None:
    """Give each eligible node one pod. With `surges`, an outdated pod stays beside the new one."""
    cluster = maker.cluster
    revision = {"controller-revision-hash": maker.template_hash, "pod-template-generation": "1"}
    tolerations = _tolerations(maker.prototype["spec"])
    patch = {"metadata": {"labels": revision}, "spec": {"tolerations": tolerations}}
    model = cluster.parser.pods.parse(to_raw(merge_patch(maker.prototype, patch)), "default")
    by_node: defaultdict[str, list[StoredObject]] = defaultdict(list)
    for stored in maker.pods():
        if not (surges and maker.is_outdated(stored)):
            by_node[_node_of(stored.pod)].append(stored)

    @cache
    def new_pod(is_in_pool: bool) -> tuple[Json, Pod]:
        sized = merge_patch(patch, _as_running(maker, model)) if is_in_pool else patch
        pinned = merge_patch(maker.prototype, merge_patch(sized, _pinned_to("any")))
        return sized, cluster.parser.pods.parse(to_raw(pinned), "default")

    needs = model.shape.needs.widened()
    by_taints = cache(partial(_by_taints, needs.tolerations))
    for node in cluster.objects(Node):
        is_selected = model.node in ("", node.name) and _selects(needs.nodes, node)
        may_start, may_stay = by_taints(node.taints) if is_selected else (False, False)
        present = _keep_one(maker, by_node.pop(node.name, []), may_stay)
        if may_start and not present:
            sized, parsed = new_pod(node.pool_info is not None)
            if parsed.shape.ephemeral_claims:  # These are named after each pod.
                maker.make(merge_patch(sized, _pinned_to(node.name)))
            else:
                maker.make_parsed(
                    merge_patch(sized, _pinned_to(node.name)), _moved(parsed, node.name)
                )
    for stored in (stored for pods in by_node.values() for stored in pods):
        if not stored.pod.node and _node_of(stored.pod):  # It waits for a node that is not there.
            cluster.delete(stored, "scaled down")


def _as_running(maker: PodMaker, model: Pod) -> Json:
    """Return a patch with the containers of a large current pod, if it is above the template.

    A pool sizes its nodes for that pod, which shows what webhooks and autoscalers add.
    """

    def size(pod: Pod) -> list[int]:
        return [pod.shape.needs.requests.get(name, 0) for name in (MEMORY, CPU)]

    current = [one for one in maker.pods() if is_active(one) and not maker.is_outdated(one)]
    current.sort(key=lambda stored: size(stored.pod))
    if not current or size((typical := next_daemon_size(current)).pod) <= size(model):
        return {}
    spec = typical.document()["spec"]
    return {"spec": {field: spec.get(field) for field in ("containers", "initContainers")}}


def _tolerations(spec: Json) -> list[Json]:
    added = (*_TOLERATIONS, _NO_NETWORK) if spec.get("hostNetwork") else _TOLERATIONS
    own = spec.get("tolerations") or []
    return own + [toleration for toleration in msgspec.to_builtins(added) if toleration not in own]


def _node_of(pod: Pod) -> str:
    if pod.node:
        return pod.node
    fields = (field for term in pod.shape.needs.nodes.terms for field in term.match_fields)
    return next((field.values[0] for field in fields if field.values), "")


def _selects(affinity: RequiredNodeAffinity, node: Node) -> bool:
    terms = affinity.terms
    has_affinity = not terms or any(term.matches(node.name, node.labels) for term in terms)
    return has_affinity and affinity.selector.matches(node.labels)


def _by_taints(tolerations: tuple[Toleration, ...], taints: tuple[Taint, ...]) -> tuple[bool, bool]:
    """Return whether a pod may start on a node with these taints, and whether one may stay."""
    effects = {taint.effect for taint in taints if not taint.is_tolerated(tolerations)}
    return effects <= {"PreferNoSchedule"}, "NoExecute" not in effects


def _keep_one(maker: PodMaker, pods: list[StoredObject], may_stay: bool) -> bool:
    """Keep at most one of a node's pods, preferring bound and old. Return whether any is left."""
    kept = waiting = False
    if len(pods) > 1:
        pods = sorted(pods, key=lambda stored: (not stored.pod.node, stored.record.created))
    for stored in pods:
        if stored.pod.terminating:
            waiting = True
        elif not may_stay or kept:
            maker.cluster.delete(stored, "scaled down")
        elif stored.pod.finished or maker.is_due_for_update(stored):
            maker.cluster.delete(stored, "replaced")
        else:
            kept = True
    return kept or waiting


def _pinned_to(node: str) -> Json:
    term = {"matchFields": [{"key": NAME_FIELD, "operator": "In", "values": [node]}]}
    return {"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}}


def _moved(pod: Pod, node: str) -> Pod:
    """Return a pinned pod as it would parse if it were pinned to this node."""
    terms, needs = (NodeTerm((), (Requirement(NAME_FIELD, "In", (node,)),)),), pod.shape.needs
    of_nodes = replace(needs.spec.affinity.node_affinity, required=NodeSelector(terms))
    spec = replace(needs.spec, affinity=replace(needs.spec.affinity, node_affinity=of_nodes))
    needs = replace(needs, spec=spec, nodes=replace(needs.nodes, terms=terms))
    return replace(pod, shape=replace(pod.shape, needs=needs))
