"""Keep another scheduler out of reserved room, and bind the owners that it refuses."""

import math
from collections.abc import Hashable, Iterator

from moorage.api.actions import Notice
from moorage.api.core.pod import UNSCHEDULABLE, Pod
from moorage.api.moorage.placeholder import PlaceholderSettings, is_placeholder
from moorage.ledger.gangs import Gang
from moorage.ledger.writes import Writes
from moorage.placement.select import NodeSelections, PodPlacement
from moorage.reservations.controller import ReservationController
from moorage.reservations.placeholder_size import RefusedPod
from moorage.reservations.placeholders import Placeholders
from moorage.scheduler.queue import service_order
from moorage.scheduler.scheduler import Scheduler

_EXPLAIN_INTERVAL_SECONDS = 5


class OtherScheduler:
    """Follows the pods that the other scheduler cannot place, and runs the placeholders.

    Those pods stay that scheduler's: Moorage neither preempts for them nor writes why they wait.
    """

    def __init__(
        self,
        selections: NodeSelections,
        writes: Writes,
        scheduler: Scheduler,
        reservations: ReservationController,
        settings: PlaceholderSettings,
    ) -> None:
        self._selections, self._ledger, self._writes = selections, selections.ledger, writes
        self._scheduler, self._cache, self._name = scheduler, reservations.cache, settings.scheduler
        self.placeholders = Placeholders(reservations, writes, settings)
        # Equal refused pods share a class, so that one attempt answers for all.
        self._classes: dict[Hashable, dict[str, Pod]] = {}
        self._key_of: dict[str, Hashable] = {}
        self._untried: dict[str, Pod] = {}  # That scheduler has not refused these yet.
        self._assumed: dict[str, Pod] = {}  # Moorage is binding these.
        self._tried_generation: int | None = None
        self._groups_revision = 0
        self._classes_reviewed: set[Hashable] = set()
        self._told: set[str] = set()  # These pods have heard that reservations keep them out.
        self._may_have_news = False
        self._next_explanation = -math.inf

    @property
    def has_work(self) -> bool:
        is_current = self._tried_generation == self._ledger.generation
        return bool(self.placeholders.queue or self._untried or (self._classes and not is_current))

    def observe(self, pod: Pod, exists: bool) -> None:
        self.placeholders.observe(pod, exists and is_placeholder(pod))
        if not self._name:
            return
        self._forget(pod.uid)
        if pod.node:
            self.placeholders.enqueue_on(self._ledger.nodes.row_of.get(pod.node, -1))
        elif exists and self._is_waiting(pod):
            self._add(pod)

    def regroup(self) -> None:
        """Sort the refused pods into classes again, since a reservation now names one of them."""
        for pod in [pod for pods in self._classes.values() for pod in pods.values()]:
            self._forget(pod.uid)
            self._add(pod)

    def step(self, now: float, limit: int) -> bool:
        """Bind up to `limit` owners, and review placeholders. Return False if more owners wait."""
        for pod in [pod for uid, pod in self._assumed.items() if uid not in self._ledger.pods]:
            self._scheduler.observe_unbound(pod)  # Its binding has been undone.
            self.observe(pod, exists=True)
        if self._groups_revision != self._ledger.gangs.revision:
            self._groups_revision = self._ledger.gangs.revision
            self._try_again()
        if self._tried_generation != self._ledger.generation:
            has_more = any(bound >= limit for bound, _ in enumerate(self._bind_owners(now), 1))
            self._tried_generation = None if has_more else self._ledger.generation
            self._may_have_news = True
        if self._classes.keys() != self._classes_reviewed:
            self._classes_reviewed = set(self._classes)
            self.placeholders.enqueue_occupied()
        self.placeholders.run(now, self._refused)
        if self._may_have_news and self._classes and now >= self._next_explanation:
            self._may_have_news, self._next_explanation = False, now + _EXPLAIN_INTERVAL_SECONDS
            self._explain_refusals()
        return self._tried_generation is not None

    def _is_waiting(self, pod: Pod) -> bool:
        needs = pod.shape.needs
        is_held_back = pod.terminating or needs.spec.scheduling_gates or is_placeholder(pod)
        return needs.scheduler == self._name and not is_held_back

    def _add(self, pod: Pod) -> None:
        self._try_again()
        if pod.condition is None or pod.condition.reason != UNSCHEDULABLE:
            self._untried[pod.uid] = pod
            return
        likeness = pod.uid if self._cache.owners.names(pod) else pod.shape
        key = self._key_of[pod.uid] = likeness, pod.nominated_node
        self._classes.setdefault(key, {})[pod.uid] = pod

    def _forget(self, uid: str) -> None:
        self._untried.pop(uid, None)
        self._assumed.pop(uid, None)
        self._told.discard(uid)
        if key := self._key_of.pop(uid, None):
            del self._classes[key][uid]
            if not self._classes[key]:
                del self._classes[key]

    def _try_again(self) -> None:
        self._tried_generation = None

    def _bind_owners(self, now: float) -> Iterator[Pod]:
        """Bind the owners that fit their reservations, and yield each."""
        rules_for = self._cache.owners.rules_for
        classes = [pods for pods in self._classes.values() if rules_for(_first(pods))]
        for pods in sorted(classes, key=lambda pods: service_order(_first(pods))):
            for pod in list(pods.values()):
                if pod.uid in self._assumed:
                    continue  # It has been bound with its gang.
                if not self._writes.can_write(pod.uid):
                    self._writes.when_writable(pod.uid, self, self._try_again)
                elif self._bind(pod, now):
                    yield pod
                else:
                    break
        for pod in list(self._untried.values()):
            is_untried = self._untried.pop(pod.uid, None)
            if is_untried and rules_for(pod) and self._would_preempt(pod) and self._bind(pod, now):
                yield pod

    def _would_preempt(self, pod: Pod) -> bool:
        """Say whether the pod needs its reservation, and its scheduler would evict for it instead.

        That scheduler evicts before it marks the pod, so its refusal is not waited for.
        """
        ordinary = self._selections.ordinary(pod.shape)
        may_preempt = self._scheduler.preemptor.could_help(ordinary)
        return may_preempt and self._writes.can_write(pod.uid) and ordinary.choose() is None

    def _bind(self, pod: Pod, now: float) -> bool:
        """Bind the pod if it gets idle reserved room. Free room is its scheduler's to give."""
        scheduler = self._scheduler
        if gang := scheduler.unplaced_gang_of(pod):
            return self._bind_gang(gang, now)
        placement = scheduler.choose(pod, scheduler.selection_for(pod))
        if not (placement and _takes_idle_room(pod, placement)):
            return False
        self._forget(pod.uid)
        self._assumed[pod.uid] = pod
        scheduler.assume(pod, placement, now)
        return True

    def _bind_gang(self, gang: Gang, now: float) -> bool:
        """Bind a gang that gets idle reserved room, also its members that need free room.

        Its own scheduler cannot use the reservations, and so could never bind it as a whole.
        """
        gangs, pending = self._scheduler.gangs, gang.pending()
        if gang.obstacle():
            return False
        attempt = gangs.attempt(gang)
        is_reserved = any(_takes_idle_room(*placed) for placed in attempt.placements)
        if not (is_reserved and gangs.commit(gang, attempt, now)):
            return False
        for pod in pending:
            if pod.uid in gang.placed:
                self._forget(pod.uid)
                self._assumed[pod.uid] = pod
        return True

    def _explain_refusals(self) -> None:
        """Tell the pods that only reservations keep out, which their scheduler cannot know."""
        for pods in self._classes.values():
            if not (untold := [pod for uid, pod in pods.items() if uid not in self._told]):
                continue
            selection = self._scheduler.selection_for(untold[0])
            for remark in selection.fit.reservations_in_the_way(selection.diagnose()):
                self._told.update(pods)
                for pod in untold:
                    self._writes.notify(Notice(pod, "ReservedForOthers", remark, is_warning=False))

    def _refused(self) -> list[RefusedPod]:
        pods = map(_first, self._classes.values())
        return [(pod, self._selections.ordinary(pod.shape).fit) for pod in pods]


def _takes_idle_room(pod: Pod, placement: PodPlacement) -> bool:
    return bool(placement.hold and any(map(placement.hold.left, pod.shape.needs.requests)))


def _first(pods: dict[str, Pod]) -> Pod:
    return next(iter(pods.values()))
