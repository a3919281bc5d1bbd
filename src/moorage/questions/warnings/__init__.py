"""Warn of input that is valid but looks wrong, and of what a plan leaves out."""

from collections.abc import Iterator
from itertools import chain

from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.objects import Note
from moorage.api.moorage.cohort import Cohort
from moorage.questions.plan.reservations import ReservationPods
from moorage.questions.plan.result import Summary
from moorage.questions.warnings.findings import Finding, collapse
from moorage.questions.warnings.kinds import check_kinds
from moorage.questions.warnings.manifests import check_manifests
from moorage.questions.warnings.nodes import check_nodes
from moorage.questions.warnings.reservations import check_reservations
from moorage.simulation import Cluster


def find_warnings(
    cluster: Cluster, reservation_pods: ReservationPods, summary: Summary
) -> list[Note]:
    return collapse(
        chain(
            check_kinds(cluster),
            check_nodes(cluster, summary),
            check_reservations(reservation_pods, cluster.now),
            _check_pools(cluster),
            check_manifests(cluster),
        )
    )


def _check_pools(cluster: Cluster) -> Iterator[Finding]:
    if cluster.table(NodePool) or cluster.table(Cohort):
        from moorage.questions.warnings.pools import check_pools  # Most plans have none.

        yield from check_pools(cluster)
