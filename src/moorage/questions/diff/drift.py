"""Find the nodes that drift because AFTER changes their pool. Earlier drift is left out."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.karpenter.nodepool import NodeClaim, NodeClaimTemplate, NodePool
from moorage.questions.diff.result import DriftedNode
from moorage.questions.plan.result import Summary
from moorage.questions.world import LoadedInput, World

if TYPE_CHECKING:
    from moorage.engine.inspect.pools import Machine


class DriftCheck:
    """Finds the drifted claims before AFTER is planned, and later tells which nodes went."""

    def __init__(self, before: World, after: LoadedInput) -> None:
        claims = set()
        # This maps the cluster and name of each drifted node to whether AFTER's input has it. If
        # not, the plan of BEFORE launched it.
        self._nodes: dict[tuple[str, str], bool] = {}
        for cluster_name, machine in _drifting_machines(before, after):
            cluster = after.clusters[cluster_name]
            if machine.claim and (claim := cluster.get(NodeClaim, machine.claim.key)):
                claims.add(claim.uid)
            if node := machine.node:
                self._nodes[cluster_name, node.name] = node.key in cluster.table(Node)
        self.claims = frozenset(claims)

    def outcome(self, after: World, before: Summary) -> list[DriftedNode]:
        def is_kept(cluster: str, name: str) -> bool:
            nodes = after.clusters[cluster].cluster.table(Node)
            return self._nodes[cluster, name] and ("", name) in nodes

        return [
            DriftedNode(cluster, f"Node/{node.name}", node.group, not is_kept(cluster, node.name))
            for cluster, plan in before.clusters.items()
            for node in plan.nodes
            if (cluster, node.name) in self._nodes
        ]


def _drifting_machines(before: World, after: LoadedInput) -> Iterator[tuple[str, "Machine"]]:
    """Yield each machine that drifts, with the name of its cluster."""
    for cluster_name, simulation in before.clusters.items():
        pools, cluster = simulation.engine.inspect.pools, after.clusters.get(cluster_name)
        if pools and cluster is not None:
            for machine in pools.machines():
                old = simulation.cluster.get(NodePool, ("", machine.pool))
                new = cluster.get(NodePool, ("", machine.pool))
                if old and new and _is_made_to_drift(machine, old, new):
                    yield cluster_name, machine


def _is_made_to_drift(machine: "Machine", old: NodePool, new: NodePool) -> bool:
    from moorage.engine.inspect.pools import has_drifted

    labels, claim = machine.labels, machine.claim
    if old.requirements.matches(labels) and not new.requirements.matches(labels):
        return True
    was, now = _hashed(old), _hashed(new)
    if was == now or claim is None:
        return was != now
    # Karpenter has not written the new hash yet, and a label or annotation that was removed shows
    # only when the two pools are compared.
    metadata = (
        (labels, was.metadata.labels, now.metadata.labels),
        (claim.annotations, was.metadata.annotations, now.metadata.annotations),
    )
    return has_drifted(claim, labels, new) or any(
        wanted.get(key) not in (earlier.get(key), own.get(key))
        for own, earlier, wanted in metadata
        for key in earlier | wanted
    )


def _hashed(pool: NodePool) -> NodeClaimTemplate:
    """Return the parts of a pool's template that Karpenter hashes, in a form that compares."""
    template = pool.spec.template
    spec = replace(
        template.spec,
        requirements=(),
        taints=tuple(sorted(template.spec.taints, key=str)),
        startup_taints=tuple(sorted(template.spec.startup_taints, key=str)),
        expire_after=str(pool.lifetime),
        termination_grace_period=str(pool.grace_period),
    )
    return replace(template, spec=spec)
