"""The scheduler of a fleet. It is driven like an `Engine`, with the objects of Karmada's hub."""

import math
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from moorage.api.actions import Action, Notice, Outcome, Patch, Result
from moorage.api.gangs.groups import PodGroup
from moorage.api.gangs.membership import Membership
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.policies import INCREMENTAL_KINDS, Placement, PropagationPolicy
from moorage.api.karmada.quotas import FederatedResourceQuota
from moorage.api.meta.objects import Deleted, Event, Object
from moorage.engine.engine import Settings
from moorage.engine.inspect.fleet import FleetInspector
from moorage.fleet.cache import FleetCache
from moorage.fleet.candidates import NO_CLUSTER_FIT, SCHEDULER_ERROR
from moorage.fleet.denials import Denial, denial_message, is_denial
from moorage.fleet.estimator import ReplicaEstimator
from moorage.fleet.evictor import TaintEvictor
from moorage.fleet.failover import without_gone
from moorage.fleet.gangs import WorkloadKey
from moorage.fleet.notices import status_notices
from moorage.fleet.patches import assignment_patch, status_patch
from moorage.fleet.scheduler import (
    SUCCESS,
    ScheduleResult,
    group_in_use,
    is_due,
    schedule,
    schedule_within_quota,
)
from moorage.ledger.writes import Writes

# These fields of a binding must be unchanged for an earlier result to still hold.
_terms = attrgetter("clusters", "replicas", "placement", "triggered")
_ONLY_WHOLE = (
    "A {kind} is delivered only whole, since it may not be safe to divide it again; "
    f"the policy's annotation {INCREMENTAL_KINDS} can allow that."
)


class FleetCounts(NamedTuple):
    clusters: int
    bindings: int
    unscheduled_bindings: int
    pending_replicas: int
    writes_in_flight: int


class FleetScheduler:
    """Assigns bindings to clusters. It must observe every object before it first decides."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._writes = Writes()
        self._cache = FleetCache(self._writes, settings.unreported_seconds)
        self._is_plan = settings.unreported_seconds is None
        self._evictor = TaintEvictor(
            self._cache, settings.eviction_interval_seconds, needs_state=not self._is_plan
        )
        # These results were sent as assignments, and their status is still to be written. Beside
        # each is the binding as its assignment should leave it.
        self._awaiting_status: dict[str, tuple[ResourceBinding, ScheduleResult]] = {}
        self._waiting: dict[str, None] = {}  # The bindings whose result depends on room.
        self._reported_at: dict[str, float] = {}
        self._has_room_changed = False
        self._next_resync: float | None = None  # The first `decide` sets it.
        self.busy = False  # Whether `decide` should be called again at once.

    @property
    def next_wake(self) -> float:
        resync = self._next_resync or math.inf
        timers = self._writes.next_due, self._cache.to_count.next_wake, self._evictor.next_wake
        return min(*timers, resync)

    @property
    def inspect(self) -> FleetInspector:
        return FleetInspector(self._cache)

    def counts(self) -> FleetCounts:
        cache = self._cache
        waiting = (cache.bindings[uid] for uid in self._waiting)
        short = [binding for binding in waiting if not binding.is_scheduled]
        pending = sum(max(0, item.replicas - sum(item.clusters.values())) for item in short)
        clusters = len(cache.filters.table)
        return FleetCounts(clusters, len(cache.bindings), len(short), pending, len(self._writes))

    def set_estimator(self, cluster: str, estimator: ReplicaEstimator | None) -> None:
        """Measure a member's room with this estimator, or with None go back to its summary."""
        self._cache.set_estimator(cluster, estimator)

    def set_gang(self, workload: WorkloadKey, membership: Membership | None) -> None:
        """Note which gang a workload's pod template names, if any."""
        self._cache.gangs.set_membership(workload, membership)

    def room_changed(self, *, may_have_grown: bool) -> None:
        """Take note that something changed in a member that has an estimator."""
        self._cache.has_freed |= may_have_grown
        self._has_room_changed = True

    def observe(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Deleted):
                uid = event.last.uid
                self._writes.forget(uid)
                for by_uid in (self._awaiting_status, self._waiting, self._reported_at):
                    by_uid.pop(uid, None)
                self._cache_object(event.last, exists=False)
            elif self._writes.settle(event):
                self._cache_object(event, exists=True)

    def learn(self, outcomes: Iterable[Outcome], now: float) -> None:
        for outcome in outcomes:
            patch, uid = outcome.action, outcome.action.target.uid
            assert isinstance(patch, Patch)
            if has_failed := self._writes.learn(outcome, now):
                self._cache.undo(uid)
                self._awaiting_status.pop(uid, None)
            if patch.status:
                if outcome.result is Result.DONE and not self._is_plan:
                    for notice in status_notices(*_before_and_after(patch), now):
                        self._writes.notify(notice)
            elif is_denial(outcome) and (has_failed or self._writes.in_flight(uid) is patch):
                self._note_denial(patch, outcome.error, now)

    def take_notices(self) -> list[Notice]:
        return self._writes.take_notices()

    def decide(self, now: float, limit: int = 1000) -> list[Action]:
        """Reconcile the queued bindings, and return writes to at most `limit` of them."""
        cache, queue, writes = self._cache, self._cache.to_schedule, self._writes
        writes.advance(now)
        if self._next_resync is None or self._next_resync <= now:
            self._next_resync = now + self._settings.resync_seconds
            cache.denials.forget_all()
            cache.resync()
        cache.catch_up(now)
        # Less room mostly changes only the messages, so that waits until the queue is empty.
        if cache.has_freed or (self._has_room_changed and not queue):
            cache.has_freed = self._has_room_changed = False
            for uid in self._waiting:
                queue.add(uid)
        self._evictor.keep_up(now)
        while limit and (next_up := cache.to_evict if self._evictor.has_turn(now) else queue):
            binding = cache.bindings[next_up.pop()]
            if patch := self._reconcile(binding, now):
                writes.send(patch)
                limit -= 1
        self.busy = bool(queue) or (self._has_room_changed and bool(self._waiting))
        return writes.take()

    def would_assign(self, binding: ResourceBinding, now: float) -> int:
        """Return how many replicas the binding would get if its policy were incremental."""
        if binding.unsupported:
            return 0
        denial = self._cache.denials.standing(binding, now)
        return sum(
            self._schedule(binding, binding, denial, now, incremental=True).clusters.values()
        )

    def _note_denial(self, patch: Patch, error: str, now: float) -> None:
        before, after = _before_and_after(patch)
        self._cache.denials.add(before, after.clusters, error, now)
        if not self._writes.in_flight(before.uid):
            self._writes.forget(before.uid)  # The denial backs off, but lets the status through.
        elif "spec" in patch.patch:
            # An earlier attempt may still land. A status with the same guard makes sure that it
            # either has or never will, so the write is not repeated for ever.
            refusal = self._refuse(before, SCHEDULER_ERROR, denial_message(error))
            if status := status_patch(before, refusal, now, is_new=False):
                self._writes.send(status)

    def _cache_object(self, item: Object, exists: bool) -> None:
        if isinstance(item, ResourceBinding):
            self._evictor.observe(item)
            self._cache.set_binding(item, exists)
        elif isinstance(item, MemberCluster):
            self._cache.set_cluster(item, exists)
        elif isinstance(item, PropagationPolicy):
            self._cache.set_policy(item, exists)
        elif isinstance(item, FederatedResourceQuota):
            self._cache.set_quota(item, exists)
        elif isinstance(item, PodGroup):
            self._cache.gangs.set_group(item, exists)

    def _reconcile(self, binding: ResourceBinding, now: float) -> Patch | None:
        """Return the binding's next write. If one is in flight, its end requeues the binding."""
        uid, placement = binding.uid, binding.placement
        is_paused = binding.terminating or binding.suspension.scheduling
        if placement is None or is_paused or not self._settings.serves(binding.scheduler):
            self._waiting.pop(uid, None)
            return None
        if not self._writes.can_write(uid):
            return None
        if binding.unsupported:
            message = f"The binding is left as it is: {binding.unsupported}."
            return self._report(binding, self._refuse(binding, SCHEDULER_ERROR, message), now)
        if awaiting := self._awaiting_status.pop(uid, None):
            decided, result = awaiting
            still_holds = _terms(decided) == _terms(binding)
            if still_holds and (patch := status_patch(binding, result, now, is_new=True)):
                return patch
        return self._reschedule(binding, placement, now)

    def _reschedule(
        self, binding: ResourceBinding, placement: Placement, now: float
    ) -> Patch | None:
        cache, uid = self._cache, binding.uid
        present = without_gone(binding, cache.filters.table.staying)
        kept = self._evictor.evict(present, placement, now)
        if denial := cache.denials.standing(binding, now):
            cache.to_count.add_at(uid, denial.retry_at)
        is_divided_gang = len(kept.clusters) > 1 and cache.gangs.is_whole(kept)
        if was_due := is_divided_gang or is_due(kept, placement):
            incremental = cache.is_incremental(binding)
            result = self._schedule(binding, kept, denial, now, incremental=incremental)
        else:
            result = ScheduleResult(kept.clusters, group_in_use(kept, cache.filters))
        if result.reason != SUCCESS or self._follows_room(binding, placement):
            self._waiting[uid] = None
        else:
            self._waiting.pop(uid, None)
        unreported = cache.available.record(binding, result.clusters, now)
        patch = assignment_patch(binding, result, kept.evictions, unreported)
        if patch and denial and not denial.permits(binding, result.clusters):
            if "spec" in patch.patch:  # Without its annotations alone, the result is still true.
                result = self._refuse(binding, denial.reason, denial.message)
            return self._report(binding, result, now)
        if patch is None:
            if not denial:
                cache.denials.forget(uid)
            return self._report(binding, result, now)
        assert isinstance(patch.result, ResourceBinding)
        cache.decide(patch.result, now)
        if kept is not present:
            self._evictor.end_turn(now)
        # Any other result is worked out again for the status, in case room has appeared meanwhile.
        if was_due and result.reason == SUCCESS:
            self._awaiting_status[uid] = patch.result, result
        self._has_room_changed = True
        return patch

    def _schedule(
        self,
        binding: ResourceBinding,
        kept: ResourceBinding,
        denial: Denial | None,
        now: float,
        *,
        incremental: bool,
    ) -> ScheduleResult:
        """Schedule what is `kept` of a binding after its evictions, within any quota."""
        cache = self._cache
        filters, available = cache.filters, cache.available
        in_parts = incremental and cache.is_divisible(binding)
        mates, kept = cache.gang_mates(binding), cache.gangs.with_topology(kept)
        result = schedule(kept, filters, available, now, incremental=in_parts, gang_mates=mates)
        if denial and denial.excess and not denial.permits(binding, result.clusters):
            if not in_parts:
                return self._refuse(kept, denial.reason, denial.message)
            most = max(denial.allowed, sum(binding.clusters.values()))
            return schedule_within_quota(kept, filters, available, now, denial, most)
        is_short = result.reason not in (SUCCESS, NO_CLUSTER_FIT) and binding.replicas > 1
        if is_short and incremental and not in_parts and mates is None:
            why = _ONLY_WHOLE.format(kind=binding.resource.kind)
            return result._replace(message=f"{result.message.rstrip('.')}. {why}")
        return result

    def _refuse(self, binding: ResourceBinding, reason: str, message: str) -> ScheduleResult:
        self._waiting[binding.uid] = None
        group = group_in_use(binding, self._cache.filters)
        return ScheduleResult(binding.clusters, group, reason, message)

    def _follows_room(self, binding: ResourceBinding, placement: Placement) -> bool:
        """Say whether a change of room reschedules the binding even though it is whole.

        Room decides the regions of a duplicated workload. Only a plan follows it, since live it
        changes too often.
        """
        return self._is_plan and binding.is_duplicated and "region" in placement.spread

    def _report(self, binding: ResourceBinding, result: ScheduleResult, now: float) -> Patch | None:
        """Return the status patch, unless it only rewords a failure that was reported lately."""
        patch = status_patch(binding, result, now, is_new=False)
        if patch and result.reason != SUCCESS:
            last = self._reported_at.get(binding.uid, -math.inf)
            due = last + self._settings.reason_refresh_seconds
            before, group = binding.scheduled, binding.status.scheduler_observing_affinity_name
            if now < due and before and (before.reason, group) == (result.reason, result.group):
                self._cache.to_count.add_at(binding.uid, due)
                return None
            self._reported_at[binding.uid] = now
        return patch


def _before_and_after(patch: Patch) -> tuple[ResourceBinding, ResourceBinding]:
    assert isinstance(patch.target, ResourceBinding)
    assert isinstance(patch.result, ResourceBinding)
    return patch.target, patch.result
