"""The hub's ledger: clusters, policies and bindings, and the room that follows from them."""

from moorage.api.karmada.bindings import Binding
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.policies import PropagationPolicy
from moorage.api.meta.objects import Key
from moorage.fleet.agenda import Agenda
from moorage.fleet.clusters import ClusterTable
from moorage.fleet.estimator import AvailableReplicas, ReplicaEstimator
from moorage.fleet.filters import ClusterFilters


class FleetCache:
    """Changes are noted as they come, and worked in together by `catch_up`."""

    def __init__(self, agenda: Agenda, patience_seconds: float | None) -> None:
        self._agenda, self._patience = agenda, patience_seconds
        self.bindings: dict[str, Binding] = {}  # By uid, as observed.
        self.decided: dict[str, Binding] = {}  # As writes in flight will leave them.
        self._clusters: dict[str, MemberCluster] = {}
        self._incremental: set[Key] = set()
        self._estimators: dict[str, ReplicaEstimator] = {}
        self._uncounted: dict[str, None] = {}
        self._is_roster_stale = self._are_summaries_stale = False
        self.has_freed = False  # Something happened that may help a binding which waits.
        self.filters = ClusterFilters(ClusterTable(()))
        self.available = AvailableReplicas(self.filters.table, {}, patience_seconds)

    def is_incremental(self, binding: Binding) -> bool:
        return binding.policy in self._incremental

    def set_estimator(self, cluster: str, estimator: ReplicaEstimator | None) -> None:
        if before := self._estimators.pop(cluster, None):
            for binding in self.bindings.values():
                before.expect(binding, 0)
        if estimator:
            self._estimators[cluster] = estimator
        self._is_roster_stale = True

    def set_cluster(self, cluster: MemberCluster, exists: bool) -> None:
        before = self._clusters.pop(cluster.name, None)
        if exists:
            self._clusters[cluster.name] = cluster
        if not (exists and before and before.profile == cluster.profile):
            self._is_roster_stale = True
        elif (before.mark, before.grades) != (cluster.mark, cluster.grades):
            self._are_summaries_stale = True

    def set_policy(self, policy: PropagationPolicy, exists: bool) -> None:
        if (exists and policy.incremental) != (policy.key in self._incremental):
            self._incremental ^= {policy.key}
            self.has_freed = True

    def set_binding(self, binding: Binding, exists: bool) -> None:
        uid = binding.uid
        if exists:
            self.bindings[uid] = binding
            self.decided.pop(uid, None)
            self.revisit(uid)
        elif self.bindings.pop(uid, None):
            self.decided.pop(uid, None)
            self._uncounted.pop(uid, None)
            self._agenda.forget(uid)
            self.available.forget(binding)
            self.has_freed = True

    def revisit(self, uid: str) -> None:
        if uid in self.bindings:
            self._uncounted[uid] = None

    def decide(self, decided: Binding, now: float) -> None:
        """It takes its new room at once, and keeps the old until the write is seen."""
        self.decided[decided.uid] = decided
        self.available.count(self.bindings[decided.uid], now, decided=decided)

    def undo(self, uid: str) -> None:
        if self.decided.pop(uid, None):
            self.revisit(uid)

    def catch_up(self, now: float) -> None:
        if self._is_roster_stale:
            self.filters = ClusterFilters(ClusterTable(self._clusters.values()))
            self.available = AvailableReplicas(self.filters.table, self._estimators, self._patience)
            self._uncounted = dict.fromkeys(self.bindings)
        elif self._are_summaries_stale:
            self.available.report(self._clusters.values())
            self._uncounted |= dict.fromkeys(self.available.entries)
        self.has_freed |= self._is_roster_stale or self._are_summaries_stale
        self._is_roster_stale = self._are_summaries_stale = False
        uncounted, self._uncounted = self._uncounted, {}
        for uid in uncounted:
            binding = self.bindings[uid]
            self.has_freed |= self.available.count(binding, now, decided=self.decided.get(uid))
            self._agenda.add(binding)
            if self._patience is not None:
                expiry = self.available.expiry(binding.unreported)
                if expiry > now:
                    self._agenda.remind(uid, expiry)
