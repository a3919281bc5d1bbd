"""DaemonSets: one pod for each node that the template allows."""

from collections import defaultdict

import msgspec

from moorage.api.core.node import CORDON, NOT_READY, UNREACHABLE, Node, Toleration
from moorage.api.core.pod import Pod, PodRequirements
from moorage.api.core.pod_spec import REQUIRED
from moorage.api.meta.objects import Json
from moorage.api.meta.selectors import NAME_FIELD
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.controllers.pod_maker import PodMaker
from moorage.simulation.json_values import merge_patch, to_raw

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


def sync_daemon_set(maker: PodMaker, *, surges: bool = False) -> None:
    """Give each eligible node one pod. With `surges`, an outdated pod stays beside the new one."""
    cluster = maker.cluster
    revision = {"controller-revision-hash": maker.template_hash, "pod-template-generation": "1"}
    patch = {
        "metadata": {"labels": revision},
        "spec": {"tolerations": _tolerations(maker.prototype["spec"])},
    }
    model = cluster.parser.pods.parse(to_raw(merge_patch(maker.prototype, patch)), "default")
    by_node: defaultdict[str, list[StoredObject]] = defaultdict(list)
    for stored in maker.pods():
        if not (surges and maker.is_outdated(stored)):
            by_node[_node_of(stored.pod)].append(stored)
    for node in cluster.objects(Node):
        may_start, may_stay = _suits(node, model)
        present = _keep_one(maker, by_node.pop(node.name, []), may_stay)
        if may_start and not present:
            maker.make(merge_patch(patch, _pinned_to(node)))
    for stored in (stored for pods in by_node.values() for stored in pods):
        if not stored.pod.node and _node_of(stored.pod):  # It waits for a node that is not there.
            cluster.delete(stored, "scaled down")


def _tolerations(spec: Json) -> list[Json]:
    added = (*_TOLERATIONS, _NO_NETWORK) if spec.get("hostNetwork") else _TOLERATIONS
    own = spec.get("tolerations") or []
    return own + [toleration for toleration in msgspec.to_builtins(added) if toleration not in own]


def _node_of(pod: Pod) -> str:
    terms = pod.shape.needs.nodes.terms
    named = (field.values[0] for term in terms for field in term.match_fields if field.values)
    return pod.node or next(named, "")


def _suits(node: Node, model: Pod) -> tuple[bool, bool]:
    """Return whether a pod like `model` may start on the node, and whether one may stay there."""
    needs = model.shape.needs
    if model.node not in ("", node.name) or not _is_chosen(node, needs):
        return False, False
    effects = {taint.effect for taint in node.taints if not taint.is_tolerated(needs.tolerations)}
    return effects <= {"PreferNoSchedule"}, "NoExecute" not in effects


def _is_chosen(node: Node, needs: PodRequirements) -> bool:
    terms = needs.nodes.terms
    return needs.nodes.selector.matches(node.labels) and (
        not terms or any(term.matches(node.name, node.labels) for term in terms)
    )


def _keep_one(maker: PodMaker, pods: list[StoredObject], may_stay: bool) -> bool:
    """Keep at most one of a node's pods, preferring bound and old. Return whether any is left."""
    kept = waiting = False
    for stored in sorted(pods, key=lambda stored: (not stored.pod.node, stored.record.created)):
        if stored.pod.terminating:
            waiting = True
        elif not may_stay or kept:
            maker.cluster.delete(stored, "scaled down")
        elif stored.pod.finished or _is_due_for_update(maker, stored):
            maker.cluster.delete(stored, "replaced")
        else:
            kept = True
    return kept or waiting


def _is_due_for_update(maker: PodMaker, stored: StoredObject) -> bool:
    outdated = maker.is_outdated(stored)
    if outdated and maker.workload.spec.update_strategy.type == "OnDelete":
        maker.note_held_back()
        return False
    return outdated


def _pinned_to(node: Node) -> Json:
    term = {"matchFields": [{"key": NAME_FIELD, "operator": "In", "values": [node.name]}]}
    return {"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}}
