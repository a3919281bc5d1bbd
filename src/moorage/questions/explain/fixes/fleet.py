"""Propose to let a binding use more clusters, or to give the fleet another."""

from collections.abc import Iterator
from itertools import count

from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.policies import ClusterPropagationPolicy, PropagationPolicy
from moorage.api.karmada.quotas import FederatedResourceQuota
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import PODS, format_resources
from moorage.api.reasons import FilterRule
from moorage.api.wording import format_taint, listed, some
from moorage.engine.inspect.fleet import MemberRoom
from moorage.questions.explain import fixes
from moorage.questions.explain.fixes import FixCandidates, FixStep, unique_fixes
from moorage.questions.explain.fixes.rules import is_failure_taint, toleration_of
from moorage.simulation import Cluster
from moorage.simulation.json_values import dig, merge_patch


def ease_policy(
    hub: Cluster, binding: ResourceBinding, members: list[MemberRoom]
) -> Iterator[FixCandidates]:
    if not (key := binding.policy):
        return
    policy = hub.table(PropagationPolicy if key[0] else ClusterPropagationPolicy).get(key)
    if policy is None:
        return
    placement = dig(policy.document(), "spec", "placement") or {}

    def changed(step: str, patch: Json) -> FixStep:
        document = fixes.whole_manifest(policy, {"placement": patch})
        return FixStep(f"{step} in {policy.record}.", "", [document])

    def refused_by(rule: FilterRule) -> list[str]:
        return [member.name for member in members if member.refusal and member.refusal.rule is rule]

    tainted = [hub.get(MemberCluster, ("", name)) for name in refused_by(FilterRule.CLUSTER_TAINT)]
    found = (taint for cluster in tainted if cluster for taint in cluster.profile.taints)
    hard = {format_taint(taint): taint for taint in found if taint.is_hard}
    if taints := {text: taint for text, taint in hard.items() if not is_failure_taint(taint)}:
        added = [*(placement.get("clusterTolerations") or ()), *map(toleration_of, taints.values())]
        yield [changed(f"Tolerate {some(list(taints))}", {"clusterTolerations": added})]
    if left_out := refused_by(FilterRule.CLUSTER_AFFINITY):
        named = dig(placement, "clusterAffinity", "clusterNames")
        steps = []
        for name in left_out[:3] if named else ():
            patch = {"clusterAffinity": {"clusterNames": [*named, name]}}
            steps.append(changed(f"Add {name} to clusterNames", patch))
        no_affinity = dict.fromkeys(("clusterAffinity", "clusterAffinities"))
        yield [*steps, changed("Drop the cluster affinity", no_affinity)]
    if placement.get("spreadConstraints") and not binding.components:  # They keep a set together.
        yield [changed("Drop the spreadConstraints", {"spreadConstraints": None})]


def raise_quotas(hub: Cluster, binding: ResourceBinding, missing: int) -> FixCandidates:
    """Raise each limit of the namespace's quotas that is too low for the `missing` replicas."""
    texts, manifests = [], []
    for quota in hub.objects(FederatedResourceQuota):
        needed = {
            name: quota.used.get(name, 0) + binding.requests.get(name, 0) * missing
            for name in quota.overall
        }
        raised = {name: amount for name, amount in needed.items() if amount > quota.overall[name]}
        if raised and quota.namespace == binding.namespace:
            texts.append(f"{quota} to {listed(raised)}")
            overall = {"overall": format_resources(raised)}
            manifests.append(fixes.whole_manifest(hub.stored(quota), overall))
    return unique_fixes([FixStep(f"Raise {', and '.join(texts)}.", "", manifests)])


def add_cluster(
    hub: Cluster, binding: ResourceBinding, members: list[MemberRoom], short: int
) -> FixCandidates:
    """Add a cluster with room for `short` replicas, labelled like one that the binding may use."""
    usable = [member.name for member in members if member.is_allowed]
    if not usable:
        return []
    model = hub.table(MemberCluster)["", usable[0]]
    document, names = model.document(), {member.name for member in members}
    name = next(name for name in map("added-{}".format, count(1)) if name not in names)
    metadata = {"name": name, "labels": dig(document, "metadata", "labels")}
    spec = {key: dig(document, "spec", key) for key in ("syncMode", "provider", "region", "zones")}

    def fix_step(replicas: int) -> FixStep:
        one = {**binding.requests, PODS: binding.requests.get(PODS, 1)}
        size = {key: amount * replicas for key, amount in one.items()}
        status = {key: dig(document, "status", key) for key in ("conditions", "apiEnablements")}
        status["resourceSummary"] = {"allocatable": format_resources(size)}
        patch = {"metadata": metadata, "spec": spec, "status": status}
        cluster = merge_patch(fixes.partial_manifest(model, {}), patch)
        return FixStep(f"Add a cluster like {usable[0]}, with {listed(size)} free.", "", [cluster])

    return unique_fixes(map(fix_step, (short, binding.replicas)))
