"""What looks wrong in valid input, and what a plan leaves out."""

from itertools import chain

from moorage.api.documents import Note
from moorage.questions.reservations import Tenancy
from moorage.questions.summary import Summary
from moorage.questions.warnings.findings import collapse
from moorage.questions.warnings.kinds import check_kinds
from moorage.questions.warnings.manifests import check_manifests
from moorage.questions.warnings.nodes import check_nodes
from moorage.questions.warnings.reservations import check_reservations
from moorage.simulation import Cluster


def find_warnings(cluster: Cluster, tenancy: Tenancy, summary: Summary) -> list[Note]:
    return collapse(
        chain(
            check_kinds(cluster),
            check_nodes(cluster, summary),
            check_reservations(tenancy, cluster.now),
            check_manifests(cluster),
        )
    )
