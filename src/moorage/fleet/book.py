"""The hub's ledger: clusters, policies and bindings, and the room that follows from them."""

from moorage.api.karmada.bindings import Binding
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.policies import Policy
from moorage.api.meta.objects import Key
from moorage.fleet.agenda import Agenda
from moorage.fleet.filters import Filters
from moorage.fleet.rooms import Gauge, Rooms
from moorage.fleet.roster import Roster


class Book:
    """Changes are noted as they come, and worked in together by `catch_up`."""

    def __init__(self, agenda: Agenda, patience_seconds: float | None) -> None:
        self._agenda, self._patience = agenda, patience_seconds
        self.bindings: dict[str, Binding] = {}  # By uid, as observed.
        self.decided: dict[str, Binding] = {}  # As writes in flight will leave them.
        self._clusters: dict[str, MemberCluster] = {}
        self._incremental: set[Key] = set()
        self._gauges: dict[str, Gauge] = {}
        self._uncounted: dict[str, None] = {}
        self._is_roster_stale = self._are_summaries_stale = False
        self.has_freed = False  # Something happened that may help a binding which waits.
        self.filters = Filters(Roster(()))
        self.rooms = Rooms(self.filters.roster, {}, patience_seconds)

    def is_incremental(self, binding: Binding) -> bool:
        return binding.policy in self._incremental

    def set_gauge(self, cluster: str, gauge: Gauge | None) -> None:
        if before := self._gauges.pop(cluster, None):
            for binding in self.bindings.values():
                before.expect(binding, 0)
        if gauge:
            self._gauges[cluster] = gauge
        self._is_roster_stale = True

    def set_cluster(self, cluster: MemberCluster, exists: bool) -> None:
        before = self._clusters.pop(cluster.name, None)
        if exists:
            self._clusters[cluster.name] = cluster
        if not (exists and before and before.profile == cluster.profile):
            self._is_roster_stale = True
        elif (before.mark, before.grades) != (cluster.mark, cluster.grades):
            self._are_summaries_stale = True

    def set_policy(self, policy: Policy, exists: bool) -> None:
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
            self.rooms.forget(binding)
            self.has_freed = True

    def revisit(self, uid: str) -> None:
        if uid in self.bindings:
            self._uncounted[uid] = None

    def decide(self, decided: Binding, now: float) -> None:
        """It takes its new room at once, and keeps the old until the write is seen."""
        self.decided[decided.uid] = decided
        self.rooms.count(self.bindings[decided.uid], now, decided=decided)

    def undo(self, uid: str) -> None:
        if self.decided.pop(uid, None):
            self.revisit(uid)

    def catch_up(self, now: float) -> None:
        if self._is_roster_stale:
            self.filters = Filters(Roster(self._clusters.values()))
            self.rooms = Rooms(self.filters.roster, self._gauges, self._patience)
            self._uncounted = dict.fromkeys(self.bindings)
        elif self._are_summaries_stale:
            self.rooms.report(self._clusters.values())
            self._uncounted |= dict.fromkeys(self.rooms.entries)
        self.has_freed |= self._is_roster_stale or self._are_summaries_stale
        self._is_roster_stale = self._are_summaries_stale = False
        uncounted, self._uncounted = self._uncounted, {}
        for uid in uncounted:
            binding = self.bindings[uid]
            self.has_freed |= self.rooms.count(binding, now, decided=self.decided.get(uid))
            self._agenda.add(binding)
            if self._patience is not None:
                expiry = self.rooms.expiry(binding.unreported)
                if expiry > now:
                    self._agenda.remind(uid, expiry)
