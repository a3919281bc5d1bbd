"""The hub's clusters, policies and bindings, and the members' room that follows from them."""

from itertools import count

from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.policies import PropagationPolicy
from moorage.api.karmada.quotas import FederatedResourceQuota
from moorage.api.meta.objects import Key
from moorage.fleet.denials import Denials
from moorage.fleet.estimator import AvailableReplicas, ReplicaEstimator
from moorage.fleet.filters import ClusterFilters, ClusterTable
from moorage.fleet.gangs import GangWorkloads
from moorage.fleet.workload_affinity import WorkloadGroups
from moorage.ledger.workqueue import WorkQueue
from moorage.ledger.writes import Writes

# Karmada changes nothing in these but their number of replicas, and that may change at any time.
# It also divides a Job's completions, which cannot change. Other kinds may reach each member whole.
_DIVISIBLE_KINDS = frozenset((
    "Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "ReplicationController",
    "CloneSet.apps.kruise.io", "StatefulSet.apps.kruise.io", "UnitedDeployment.apps.kruise.io",
    "Rollout.argoproj.io",
))  # fmt: skip


class FleetCache:
    """Notes changes as they come, and applies them together in `catch_up`."""

    def __init__(self, writes: Writes, unreported_seconds: float | None) -> None:
        self._timeout = unreported_seconds
        self.bindings: dict[str, ResourceBinding] = {}  # By uid, as observed.
        self.decided: dict[str, ResourceBinding] = {}  # As writes in flight will leave them.
        self._clusters: dict[str, MemberCluster] = {}
        self._incremental: dict[Key | None, frozenset[str]] = {}  # With the kinds that each adds.
        self._groups = WorkloadGroups()
        self.gangs = GangWorkloads()
        self.denials = Denials()
        self._estimators: dict[str, ReplicaEstimator] = {}
        # A binding that changed, or whose timer rang, is counted afresh and then scheduled.
        self.to_count: WorkQueue[str] = WorkQueue(writes)
        self.to_schedule = WorkQueue(writes, self._rank)
        self.to_evict = WorkQueue(writes, self._rank)  # These wait for their turn to be evicted.
        self._arrival_of: dict[str, int] = {}
        self._arrivals = count()
        self._is_table_stale = self._are_summaries_stale = False
        self.has_freed = False  # Whether something happened that may help a waiting binding.
        self.filters = ClusterFilters(ClusterTable(()), self._groups)
        self.available = AvailableReplicas(self.filters.table, {}, unreported_seconds)

    def is_incremental(self, binding: ResourceBinding) -> bool:
        return binding.policy in self._incremental

    def is_divisible(self, binding: ResourceBinding) -> bool:
        """Whether the workload comes to no harm when its replicas are divided a second time."""
        group = binding.resource.api_version.rpartition("/")[0]
        kind = f"{binding.resource.kind}.{group}".rstrip(".")
        is_known = kind in _DIVISIBLE_KINDS or kind in self._incremental.get(binding.policy, ())
        return is_known and not (binding.components or self.gangs.is_whole(binding))

    def gang_mates(self, binding: ResourceBinding) -> list[ResourceBinding] | None:
        """Return the other bindings of a gang as they will be, or None if this one is no gang's."""
        if not self.gangs.is_whole(binding):
            return None
        mates = self.gangs.mates(binding, self.bindings.values())
        return [self.decided.get(mate.uid, mate) for mate in mates]

    def set_estimator(self, cluster: str, estimator: ReplicaEstimator | None) -> None:
        if before := self._estimators.pop(cluster, None):
            for binding in self.bindings.values():
                before.expect(binding, 0)
        if estimator:
            self._estimators[cluster] = estimator
        self._is_table_stale = True

    def set_cluster(self, cluster: MemberCluster, exists: bool) -> None:
        before = self._clusters.pop(cluster.name, None)
        if exists:
            self._clusters[cluster.name] = cluster
        if not (exists and before and before.profile == cluster.profile):
            self._is_table_stale = True
        elif (before.mark, before.grades) != (cluster.mark, cluster.grades):
            self._are_summaries_stale = True

    def set_policy(self, policy: PropagationPolicy, exists: bool) -> None:
        before = self._incremental.pop(policy.key, None)
        if exists and policy.incremental:
            self._incremental[policy.key] = policy.incremental_kinds
        self.has_freed |= before != self._incremental.get(policy.key)

    def set_quota(self, quota: FederatedResourceQuota, exists: bool) -> None:
        for uid in self.denials.set_quota(quota, exists):
            self.to_count.add(uid)

    def set_binding(self, binding: ResourceBinding, exists: bool) -> None:
        uid = binding.uid
        if exists:
            self.bindings[uid] = binding
            self.decided.pop(uid, None)
            self._arrival_of.setdefault(uid, next(self._arrivals))
            self.to_count.add(uid)
        elif self.bindings.pop(uid, None):
            self.decided.pop(uid, None)
            del self._arrival_of[uid]
            for queue in (self.to_count, self.to_schedule, self.to_evict):
                queue.forget(uid)
            self.denials.forget(uid)
            self._schedule_all(self._groups.forget(uid))
            self.available.forget(binding)
            self.has_freed = True

    def decide(self, decided: ResourceBinding, now: float) -> None:
        """Count a new assignment at once, and keep counting the old one until the write is seen."""
        self.decided[decided.uid] = decided
        self._count(self.bindings[decided.uid], now)

    def undo(self, uid: str) -> None:
        """Give back the room of a refused write, and retry the binding after its back-off."""
        if self.decided.pop(uid, None):
            self.to_count.add(uid)
        self.to_count.add_when_written(uid, uid)

    def resync(self) -> None:
        for uid in self.bindings:
            self.to_count.add(uid)

    def catch_up(self, now: float) -> None:
        """Apply the noted changes, and queue the bindings that they concern for scheduling."""
        self.to_count.advance(now)
        for binding in self.gangs.take_changed(self.bindings.values()):
            self.to_count.add(binding.uid)
        if self._is_table_stale:
            self.filters = ClusterFilters(ClusterTable(self._clusters.values()), self._groups)
            self.available = AvailableReplicas(self.filters.table, self._estimators, self._timeout)
            self.resync()
        elif self._are_summaries_stale:
            self.available.report(self._clusters.values())
            for uid in self.available.entries:
                self.to_count.add(uid)
        self.has_freed |= self._is_table_stale or self._are_summaries_stale
        self._is_table_stale = self._are_summaries_stale = False
        for uid in self.to_count.pop_all():
            binding = self.bindings[uid]
            self.has_freed |= self._count(binding, now)
            self.to_schedule.add(uid)
            self.to_count.add_at(uid, self.available.next_look(binding, now))

    def _count(self, binding: ResourceBinding, now: float) -> bool:
        decided = self.decided.get(binding.uid)
        self._schedule_all(self._groups.count(binding, decided))
        return self.available.count(binding, now, decided=decided)

    def _schedule_all(self, uids: list[str]) -> None:
        for uid in uids:
            self.to_schedule.add(uid)

    def _rank(self, uid: str) -> tuple[int, float, int]:
        binding = self.bindings[uid]
        return -binding.priority, binding.created, self._arrival_of[uid]
