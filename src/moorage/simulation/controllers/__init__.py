"""Stand-ins for Kubernetes' controllers, each reduced to what can change a placement."""

from moorage.api.errors import MoorageError
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.controllers.budgets import Budgets
from moorage.simulation.controllers.changes import EventBatch, StandIn
from moorage.simulation.controllers.cloud import Cloud
from moorage.simulation.controllers.pod_lifecycle import Kubelet, PodReplacer
from moorage.simulation.controllers.volumes import Volumes
from moorage.simulation.controllers.workloads import Workloads

_MAX_ROUNDS = 100


class StandIns:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._watched = 0
        volumes = Volumes(cluster)
        self.workloads = Workloads(cluster, volumes)
        self.members: list[StandIn] = [
            Cloud(cluster),
            Kubelet(cluster),
            self.workloads,
            PodReplacer(cluster),
            volumes,
            Budgets(cluster),
        ]

    def run(self) -> None:
        """React to the cluster's new events, and to the events that this causes."""
        log = self._cluster.events
        for _ in range(_MAX_ROUNDS):
            if self._watched == len(log):
                return
            changes = EventBatch(log[self._watched :])
            self._watched = len(log)
            for member in self.members:
                member.react(changes)
        raise does_not_settle(f"last change: {log[-1]!s:.200}")


def does_not_settle(evidence: str) -> MoorageError:
    plea = "This is a bug in Moorage: please report it, with the input."
    return MoorageError(f"The plan does not settle ({evidence}). {plea}")
