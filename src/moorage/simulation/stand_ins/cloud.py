"""Karpenter's node lifecycle and the cloud behind it: a claim has its node at once."""

from moorage.api.catalogs import InstanceCatalog
from moorage.api.nodes import Node
from moorage.api.pools import NodeClaim
from moorage.simulation.cluster import Cluster
from moorage.simulation.stand_ins.changes import Changes


class Cloud:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def react(self, changes: Changes) -> None:
        cluster = self._cluster
        if not (
            changes.touch(NodeClaim, InstanceCatalog)
            or (changes.deleted(Node) and cluster.table(NodeClaim))
        ):
            return
        nodes = cluster.table(Node)
        by_id = {n.pooled.provider_id: n.name for n in cluster.objects(Node) if n.pooled}

        def node_key(claim: NodeClaim) -> tuple[str, str]:
            return "", (claim.provider_id and by_id.get(claim.provider_id)) or claim.node_name

        for claim in changes.deleted(NodeClaim):
            if stored := nodes.get(node_key(claim)):
                cluster.delete(stored)
        waiting = []
        for claim in cluster.objects(NodeClaim):
            if not (claim.terminating or node_key(claim) in nodes):
                if claim.node_name or claim.initialized is not None:  # Its machine is gone.
                    cluster.delete(cluster.stored(claim))
                else:
                    waiting.append(claim)
        if waiting:
            self._launch(waiting)

    def _launch(self, claims: list[NodeClaim]) -> None:
        # Imported late, since most plans have no pools.
        from moorage.pools.catalog import catalog_of
        from moorage.pools.launching import launch

        cluster = self._cluster
        catalog = catalog_of(cluster.objects(InstanceCatalog))
        for claim in claims:
            name = claim.name
            if ("", name) in cluster.table(Node):
                name = cluster.new_name(Node, "", f"{name}-")
            if launched := launch(claim, catalog, name, cluster.now):
                stored = cluster.stored(claim)
                cluster.patch(stored, launched.claim_patch)
                cluster.create(launched.node, stored)
