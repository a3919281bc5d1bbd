"""The nodes that a change to their pool makes drift. Those that had drifted before are kept."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.karpenter.spec import NodeClaimTemplate
from moorage.pools.disruption.candidates import has_drifted
from moorage.pools.state import Machine
from moorage.questions.diff.result import DriftedNode
from moorage.questions.plan.result import Summary
from moorage.questions.world import LoadedInput, World


class DriftCheck:
    def __init__(self, before: World, after: LoadedInput) -> None:
        claims = set()
        # By cluster and name, and whether AFTER's input has the node. If not, BEFORE launched it.
        self._nodes: dict[tuple[str, str], bool] = {}
        for place, machine in _reached(before, after):
            cluster = after.clusters[place]
            if machine.claim and (claim := cluster.get(NodeClaim, machine.claim.key)):
                claims.add(claim.uid)
            if node := machine.node:
                self._nodes[place, node.name] = node.key in cluster.table(Node)
        self.claims = frozenset(claims)

    def outcome(self, after: World, before: Summary) -> list[DriftedNode]:
        def is_kept(place: str, name: str) -> bool:
            nodes = after.clusters[place].cluster.table(Node)
            return self._nodes[place, name] and ("", name) in nodes

        return [
            DriftedNode(place, f"Node/{node.name}", node.group, not is_kept(place, node.name))
            for place, plan in before.clusters.items()
            for node in plan.nodes
            if (place, node.name) in self._nodes
        ]


def _reached(before: World, after: LoadedInput) -> Iterator[tuple[str, Machine]]:
    for place, simulation in before.clusters.items():
        provisioning, cluster = simulation.engine.provisioning, after.clusters.get(place)
        if provisioning and cluster is not None:
            inventory = provisioning.pools.store.inventory
            for machine in inventory.machines:
                old = inventory.pools.get(machine.pool)
                new = cluster.get(NodePool, ("", machine.pool))
                if old and new and _is_made_to_drift(machine, old, new):
                    yield place, machine


def _is_made_to_drift(machine: Machine, old: NodePool, new: NodePool) -> bool:
    labels, claim = machine.labels, machine.claim
    if old.requirements.matches(labels) and not new.requirements.matches(labels):
        return True
    was, now = _hashed(old), _hashed(new)
    if was == now or claim is None:
        return was != now
    # Karpenter has yet to write the new hash, and only the two pools show what was taken out.
    marks = (
        (labels, was.metadata.labels, now.metadata.labels),
        (claim.annotations, was.metadata.annotations, now.metadata.annotations),
    )
    return has_drifted(claim, labels, new) or any(
        wanted.get(key) not in (earlier.get(key), own.get(key))
        for own, earlier, wanted in marks
        for key in earlier | wanted
    )


def _hashed(pool: NodePool) -> NodeClaimTemplate:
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
