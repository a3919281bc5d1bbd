"""Stand-ins for Kubernetes' controllers, each reduced to what can change a placement."""

from typing import TYPE_CHECKING

from moorage.api.errors import MoorageError
from moorage.api.kinds import AUTOSCALING_KINDS
from moorage.api.resource.claims import ResourceClaim, ResourceClaimTemplate
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.controllers.budgets import Budgets
from moorage.simulation.controllers.changes import EventBatch, StandIn
from moorage.simulation.controllers.cloud import Cloud
from moorage.simulation.controllers.pod_lifecycle import Kubelet, PodReplacer
from moorage.simulation.controllers.volumes import Volumes
from moorage.simulation.controllers.workloads import Workloads
from moorage.simulation.kinds import Reference

if TYPE_CHECKING:
    from moorage.simulation.controllers.autoscalers import Autoscalers
    from moorage.simulation.operators.controller import Operators

_MAX_ROUNDS = 100


class StandIns:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._watched = 0
        self.autoscales = True  # A question that sets replicas itself turns this off.
        self._autoscalers: Autoscalers | None = None
        self._has_quota_controller = self._has_claim_controller = False
        self.operators: Operators | None = None
        self._replacer = PodReplacer(cluster)
        volumes = Volumes(cluster)
        self.workloads = Workloads(cluster, volumes)
        self.members: list[StandIn] = [
            Cloud(cluster),
            Kubelet(cluster),
            self.workloads,
            self._replacer,
            volumes,
            Budgets(cluster),
        ]

    def run(self) -> None:
        """React to the cluster's new events, and to the events that this causes."""
        log = self._cluster.events
        self._start_optional()
        if self._autoscalers:
            self._autoscalers.scaled.clear()
        for _ in range(_MAX_ROUNDS):
            if self._watched == len(log):
                return
            changes = EventBatch(log[self._watched :])
            self._watched = len(log)
            if self._autoscalers and self.autoscales:
                self._autoscalers.react(changes)
            for member in self.members:
                member.react(changes)
        raise does_not_settle(f"last change: {log[-1]!s:.200}")

    def stop_operators(self) -> None:
        """Leave the operators' pods as they are, for a question that adds pods like them."""
        if self.operators:
            self.members.remove(self.operators)

    def has_autoscaler(self, target: StoredObject) -> bool:
        autoscalers = self._autoscalers
        return autoscalers is not None and Reference.to(target.record) in autoscalers.by_target

    def _start_optional(self) -> None:
        """Start the stand-ins of the kinds that many plans lack, once the cluster has some."""
        cluster = self._cluster
        if self._autoscalers is None and cluster.kinds.has_met(*AUTOSCALING_KINDS):
            from moorage.simulation.controllers.autoscalers import Autoscalers, JobCreators

            self._autoscalers = Autoscalers(cluster)
            self.members.insert(self.members.index(self.workloads), JobCreators(cluster))
        if self.operators is None and cluster.has_operators:
            from moorage.simulation.operators.controller import Operators

            # A copy of an evicted pod is truer than a pod from an expansion, so copies come first.
            self.operators = Operators(cluster, self.workloads.new_maker)
            self.members.insert(self.members.index(self._replacer) + 1, self.operators)
        has_claims = cluster.table(ResourceClaim) or cluster.table(ResourceClaimTemplate)
        if (
            has_claims or cluster.parser.pods.has_met_device_claims
        ) and not self._has_claim_controller:
            from moorage.simulation.controllers.resource_claims import ResourceClaims

            self._has_claim_controller = True
            self.members.append(ResourceClaims(cluster))
        if cluster.quotas and not self._has_quota_controller:
            from moorage.simulation.controllers.quotas import QuotaController

            self._has_quota_controller = True
            self.members.insert(0, QuotaController(cluster, cluster.quotas))


def does_not_settle(evidence: str) -> MoorageError:
    plea = "This is a bug in Moorage: please report it, with the input."
    return MoorageError(f"The plan does not settle ({evidence}). {plea}")
