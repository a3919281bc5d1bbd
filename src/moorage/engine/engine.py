"""One cluster's ledger, and the order in which the deciders run."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from moorage.api.actions import Action, Bind
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.selecting import Namespace, SelectsPods
from moorage.api.core.workloads import DaemonSet
from moorage.api.events import Deleted, Event, Outcome, Result
from moorage.api.kinds import POOL_KINDS
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Key, Object
from moorage.engine.inspect import Inspector
from moorage.engine.settings import Settings
from moorage.ledger.ledger import Ledger
from moorage.ledger.storage import StorageObject
from moorage.ledger.writes import Writes
from moorage.placement.select import NodeSelections
from moorage.reservations.controller import ReservationController
from moorage.reservations.owners import names_a_pod
from moorage.scheduler.other_schedulers import OtherSchedulersPods
from moorage.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from moorage.engine.provisioning import Provisioning


class Counts(NamedTuple):
    nodes: int
    pending_pods: int
    unschedulable_pods: int
    writes_in_flight: int
    reservations: Counter[str]  # By phase.


class Engine:
    """Tell it of every object before asking it to decide."""

    def __init__(self, settings: Settings) -> None:
        self._ledger = Ledger()
        self._writes = Writes()
        self._selections = NodeSelections(self._ledger, settings.strategy)
        self._reservations = ReservationController(
            self._selections, self._writes, settings.serves, settings.reason_refresh_seconds
        )
        self._scheduler = Scheduler(
            self._selections,
            self._writes,
            self._reservations,
            settings.serves,
            settings.reason_refresh_seconds,
        )
        self._other_pods = OtherSchedulersPods(self._selections, settings.serves)
        self._held_deletions: dict[str, Deleted] = {}
        self._settings = settings
        self.provisioning: Provisioning | None = None  # From the first object of a pool's kinds.
        self._daemon_sets: dict[Key, DaemonSet] = {}  # Until then.
        self._paused_until = math.inf
        self.busy = False  # Another `decide` at the same time has more to do.

    @property
    def next_wake(self) -> float:
        """When to decide again, should nothing happen before."""
        scheduler = self._scheduler
        refresh = min(scheduler.unschedulable.next_refresh, self._reservations.next_refresh)
        return min(
            self._paused_until if self._paused_until < math.inf else refresh,
            self._writes.next_due,
            self.provisioning.next_wake if self.provisioning else math.inf,
            self._reservations.next_wake,
            scheduler.binder.next_deadline,
            scheduler.nominations.next_deadline,
        )

    @property
    def inspect(self) -> Inspector:
        pools = self.provisioning.pools if self.provisioning else None
        return Inspector(self._ledger, self._scheduler, self._reservations, pools)

    def counts(self) -> Counts:
        queue, reservations = self._scheduler.queue, self._reservations.cache.reservations
        return Counts(
            self._ledger.nodes.count,
            len(queue.pods),
            len(queue.line_of),
            len(self._writes),
            Counter(reservation.phase for reservation in reservations.values()),
        )

    def has_placed(self, pod: Pod) -> bool:
        """Whether the pod takes room, even if its binding has not been seen yet."""
        return pod.uid in self._ledger.pods

    def observe(self, events: Iterable[Event]) -> None:
        settle = self._writes.settle
        for event in events:
            if isinstance(event, Deleted):
                self._see_deletion(event)
            elif settle(event):
                self._see(event, exists=True)

    def learn(self, outcomes: Iterable[Outcome], now: float) -> None:
        for outcome in outcomes:
            action = outcome.action
            if self._writes.learn(outcome, now):
                self._undo(action)
            elif outcome.result is Result.DONE and isinstance(action, Bind) and action.allocation:
                # The watch may never show this, if the pod is deleted while it is down.
                bound = replace(action.target, node=action.node, allocation=action.allocation)
                self._reservations.note_grant(bound)
            if deletion := self._held_deletions.pop(action.target.uid, None):
                self._see_deletion(deletion)

    def decide(self, now: float, limit: int = 1000) -> list[Action]:
        """Reservations come first, then pods, then adoption, and last the reasons for waiting."""
        reservations, scheduler = self._reservations, self._scheduler
        for rested in self._writes.advance(now):
            self._retry(rested)
        if scheduler.nominations.expire(now):
            self._ledger.changes.everything = True
        scheduler.now = now
        if self.provisioning:
            self.provisioning.prepare(now)
        self._follow_changes()
        reservations.advance(now)
        scheduler.review_held(now)
        self._follow_changes()

        is_through = scheduler.place(now, limit) and not scheduler.queue
        if is_through:
            is_through = self._wind_up(now)
        releasing_until = reservations.releasing_until()
        self._paused_until = releasing_until if now < releasing_until else math.inf
        has_pods_to_try = bool(scheduler.queue) or not is_through
        self.busy = reservations.has_work or (has_pods_to_try and not scheduler.is_stalled)
        self._selections.trim(idle=not scheduler.queue)
        return self._writes.take()

    def keep_up(self, now: float) -> None:
        """In place of `decide`, for an engine that only measures room."""
        if self.provisioning:
            self.provisioning.prepare(now)
        self._follow_changes()
        self._reservations.advance(now)
        self._selections.trim(idle=True)
        self._writes.take()

    def _wind_up(self, now: float) -> bool:
        """False if the pools have more to do."""
        reservations, scheduler = self._reservations, self._scheduler
        scheduler.unschedulable.wake_stale(now)
        if not scheduler.queue:
            reservations.adopt(now)
        self._follow_changes()
        reservations.wake_stale(now)
        if not (scheduler.queue or reservations.has_work or now < reservations.releasing_until()):
            if self.provisioning and self.provisioning.run(now):
                return False
            if not (self.provisioning and self.provisioning.is_gathering):
                reservations.report(now)
                scheduler.unschedulable.report(now)
        return True

    def _follow_changes(self) -> None:
        changes = self._ledger.take_changes()
        self._reservations.follow(changes)
        self._scheduler.unschedulable.follow(changes)

    def _see_deletion(self, deletion: Deleted) -> None:
        uid = deletion.last.uid
        if self._writes.awaits_grant(uid):
            # After a dropped watch, only the reply can tell whether it used a reservation up.
            self._held_deletions[uid] = deletion
        else:
            self._writes.forget(uid)
            self._see(deletion.last, exists=False)

    def _see(self, item: Object, exists: bool) -> None:
        ledger = self._ledger
        if isinstance(item, Pod):
            self._see_pod(item, exists and not item.finished)
        elif isinstance(item, Node):
            ledger.set_node(item.name, item if exists else None)
            if self.provisioning:
                self.provisioning.pools.see(item, exists)
        elif isinstance(item, Reservation):
            self._see_reservation(item, exists)
        elif isinstance(item, SelectsPods):
            ledger.selectors.set_selector(item, exists)
        elif isinstance(item, Namespace):
            ledger.set_namespace(item, exists)
        elif isinstance(item, StorageObject):
            ledger.set_storage(item, exists)
        elif self._settings.provisioner and item.kind in POOL_KINDS:
            self._see_pool_object(item, exists)

    def _see_pool_object(self, item: Object, exists: bool) -> None:
        if self.provisioning is None and isinstance(item, DaemonSet):
            self._daemon_sets[item.key] = item
            if not exists:
                del self._daemon_sets[item.key]
            return
        if self.provisioning is None:
            # Imported late, since most plans have no pools.
            from moorage.engine.provisioning import Provisioning

            known = [*filter(None, self._ledger.nodes.nodes), *self._daemon_sets.values()]
            self._daemon_sets.clear()
            self.provisioning = Provisioning(
                self._selections,
                self._writes,
                self._scheduler,
                self._reservations,
                self._other_pods,
                self._settings,
                known,
            )
        self.provisioning.pools.see(item, exists)

    def _see_pod(self, pod: Pod, exists: bool) -> None:
        if self._settings.scheduler_names and self._settings.provisioner:
            self._other_pods.see(pod, exists)
        if not exists:
            self._scheduler.forget(pod)
        elif pod.node:
            self._scheduler.see_bound(pod)
        else:
            self._scheduler.see_unbound(pod)
        if pod.node:
            self._reservations.observe_pod(pod, exists=exists)

    def _see_reservation(self, reservation: Reservation, exists: bool) -> None:
        if not exists:
            self._reservations.delete(reservation.uid)
            return
        before = self._reservations.cache.reservations.get(reservation.uid)
        self._reservations.upsert(reservation)
        is_news = before is None or before.owners != reservation.owners
        if is_news and any(map(names_a_pod, reservation.owners)):
            self._scheduler.queue.break_up_lines()  # The named pod no longer speaks for its line.

    def _undo(self, action: Action) -> None:
        target = action.target
        if isinstance(action, Bind):
            self._scheduler.undo(action.target)
        elif isinstance(target, Reservation):
            self._reservations.undo(target.uid)
        elif isinstance(target, Pod) and target.node:
            self._see_pod(target, exists=True)
        elif self.provisioning:
            self.provisioning.pools.undo(action)

    def _retry(self, target: Object) -> None:
        if isinstance(target, Reservation):
            self._reservations.enqueue(target.uid)
        elif not isinstance(target, Pod):
            self._scheduler.binder.enqueue()
            if self.provisioning:
                self.provisioning.pools.retry()
        elif (pod_info := self._ledger.pods.get(target.uid)) and pod_info.pod.node:
            self._reservations.observe_pod(pod_info.pod)
        else:
            self._scheduler.retry(target.uid)
