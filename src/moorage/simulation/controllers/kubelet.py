"""A stand-in that starts bound pods, marks gated ones, and deletes those whose node is gone."""

from moorage.api.core.node import Node
from moorage.api.core.pod import GATED, Pod, PodScheduledCondition
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.controllers.changes import EventBatch

_GATED_CONDITION = PodScheduledCondition(
    GATED, "Scheduling is blocked due to non-empty scheduling gates"
)


class Kubelet:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def react(self, changes: EventBatch) -> None:
        gated = {shape for shape in changes.shapes if shape.needs.spec.scheduling_gates}
        for pod in changes.pods:
            if (not pod.phase and pod.node) or (gated and pod.shape in gated):
                self._update_status(pod)
        nodes = self._cluster.table(Node)
        if gone := {node.name for node in changes.deleted(Node) if node.key not in nodes}:
            for stored in list(self._cluster.table(Pod).values()):
                if stored.pod.node in gone and stored.record.key in self._cluster.table(Pod):
                    self._cluster.delete(stored, "node deleted")

    def _update_status(self, seen: Pod) -> None:
        cluster = self._cluster
        stored = cluster.table(Pod).get(seen.key)
        if stored is None or stored.record is not seen:
            return  # The pod has changed since, and a later event will cover it.
        if seen.node:
            if not seen.phase:
                cluster.amend(stored, phase="Running", started=seen.started or cluster.now)
        elif not (seen.finished or (seen.condition and seen.condition.reason == GATED)):
            cluster.amend(stored, condition=_GATED_CONDITION, phase=seen.phase or "Pending")
