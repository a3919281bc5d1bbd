"""Evict bindings from tainted clusters one at a time, at the pace of Karmada's taint manager."""

import math

from moorage.api.actions import Notice
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.policies import Placement
from moorage.api.wording import some
from moorage.fleet.cache import FleetCache
from moorage.fleet.failover import PRODUCER, TAINT_UNTOLERATED, evict, preserved_state
from moorage.fleet.notices import EVICTION_FAILED, bound_object


class TaintEvictor:
    """With `needs_state`, an eviction waits for any state that its policy preserves."""

    def __init__(self, cache: FleetCache, interval_seconds: float, *, needs_state: bool) -> None:
        self._cache, self._interval, self._needs_state = cache, interval_seconds, needs_state
        self._next_turn = -math.inf
        self._has_karmada_evicted = False

    @property
    def next_wake(self) -> float:
        return self._next_turn if self._cache.to_evict else math.inf

    def has_turn(self, now: float) -> bool:
        """Whether a binding waits to be evicted, and the time for the next eviction has come."""
        return self.next_wake <= now

    def observe(self, binding: ResourceBinding) -> None:
        """Look at a binding before the cache has it. An eviction by Karmada uses up a turn too."""
        if binding.evictions and (before := self._cache.bindings.get(binding.uid)):
            self._has_karmada_evicted |= any(
                task.reason == TAINT_UNTOLERATED and task.producer != PRODUCER
                for task in binding.evictions
                if task.from_cluster in before.clusters
            )

    def keep_up(self, now: float) -> None:
        if self._has_karmada_evicted:
            self._has_karmada_evicted = False
            self.end_turn(now)

    def end_turn(self, now: float) -> None:
        self._next_turn = now + self._interval

    def evict(self, binding: ResourceBinding, placement: Placement, now: float) -> ResourceBinding:
        """Return the binding less the clusters that it leaves now, and queue it for the others."""
        cache, uid = self._cache, binding.uid
        for deadline in cache.filters.deadlines(placement.tolerations).values():
            if deadline > now:
                cache.to_count.add_at(uid, deadline)
        for cluster in cache.filters.overdue(placement, now):
            if cluster not in binding.clusters or self._interval == math.inf:
                continue
            state, missing = preserved_state(binding, cluster)
            if missing and self._needs_state:
                why = f"It stays on {cluster} until its status there gives {some(missing)}."
                cache.to_evict.writes.notify(Notice(bound_object(binding), EVICTION_FAILED, why))
            elif now < self._next_turn:
                cache.to_evict.add(uid)
            else:
                binding = evict(binding, cluster, state, now)
        return binding
