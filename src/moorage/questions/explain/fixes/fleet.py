"""Propose to let a binding use more clusters, or to give the fleet another."""

from collections.abc import Iterator

from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.policies import ClusterPropagationPolicy, PropagationPolicy
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import PODS, format_resources
from moorage.api.reasons import FilterRule
from moorage.api.wording import format_taint, listed, some
from moorage.engine.inspect.fleet import MemberRoom
from moorage.questions.explain.fixes import (
    FixCandidates,
    FixStep,
    ObjectChange,
    partial_manifest,
    unique_fixes,
    whole_manifest,
)
from moorage.questions.explain.fixes.rules import is_failure_taint, toleration_of
from moorage.simulation import Cluster
from moorage.simulation.json_values import dig, merge_patch


def ease_policy(
    hub: Cluster, binding: ResourceBinding, members: list[MemberRoom]
) -> Iterator[FixCandidates]:
    key = binding.policy
    policy = (
        hub.table(PropagationPolicy if key[0] else ClusterPropagationPolicy).get(key)
        if key
        else None
    )
    if policy is None:
        return
    placement = dig(policy.document(), "spec", "placement") or {}

    def changed(step: str, patch: Json) -> FixStep:
        document = whole_manifest(policy, {"placement": patch})
        return FixStep(f"{step} in {policy.record}.", [ObjectChange("", document)])

    def refused_by(rule: FilterRule) -> list[str]:
        return [member.name for member in members if member.refusal and member.refusal.rule is rule]

    tainted = [hub.get(MemberCluster, ("", name)) for name in refused_by(FilterRule.CLUSTER_TAINT)]
    taints = {
        format_taint(taint): taint
        for cluster in tainted
        if cluster
        for taint in cluster.profile.taints
        if taint.is_hard
    }
    if taints := {text: taint for text, taint in taints.items() if not is_failure_taint(taint)}:
        added = [*(placement.get("clusterTolerations") or ()), *map(toleration_of, taints.values())]
        yield [changed(f"Tolerate {some(list(taints))}", {"clusterTolerations": added})]
    if left_out := refused_by(FilterRule.CLUSTER_AFFINITY):
        named = dig(placement, "clusterAffinity", "clusterNames")
        yield [
            *(
                changed(
                    f"Add {name} to clusterNames",
                    {"clusterAffinity": {"clusterNames": [*named, name]}},
                )
                for name in (left_out[:3] if named else ())
            ),
            changed(
                "Drop the cluster affinity", dict.fromkeys(("clusterAffinity", "clusterAffinities"))
            ),
        ]
    if placement.get("spreadConstraints"):
        yield [changed("Drop the spreadConstraints", {"spreadConstraints": None})]


def add_cluster(
    hub: Cluster, binding: ResourceBinding, members: list[MemberRoom], short: int
) -> FixCandidates:
    """Add a cluster with room for `short` replicas, labelled like one that the binding may use."""
    usable = [member.name for member in members if member.is_allowed]
    if not usable:
        return []
    model = hub.table(MemberCluster)["", usable[0]]
    document, names = model.document(), {member.name for member in members}
    name = next(
        f"added-{number}" for number in range(1, len(names) + 2) if f"added-{number}" not in names
    )

    def fix_step(replicas: int) -> FixStep:
        size = {
            resource: amount * replicas
            for resource, amount in {**binding.requests, PODS: 1}.items()
        }
        status = {key: dig(document, "status", key) for key in ("conditions", "apiEnablements")}
        status["resourceSummary"] = {"allocatable": format_resources(size)}
        metadata = {"name": name, "labels": dig(document, "metadata", "labels")}
        spec = {
            key: dig(document, "spec", key) for key in ("syncMode", "provider", "region", "zones")
        }
        cluster = merge_patch(
            partial_manifest(model, {}), {"metadata": metadata, "spec": spec, "status": status}
        )
        return FixStep(
            f"Add a cluster like {usable[0]}, with {listed(size)} free.",
            [ObjectChange("", cluster)],
        )

    return unique_fixes(map(fix_step, (short, binding.replicas)))
