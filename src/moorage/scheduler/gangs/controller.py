"""Place each gang as a whole or preempt for it, and keep one that cannot start from taking room."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from moorage.api.actions import Notice
from moorage.api.core.pod import UNSCHEDULABLE, WAITING_FOR_GANG, Pod, PodScheduledCondition
from moorage.api.gangs.groups import PodGroup
from moorage.api.reasons import GangReason, GangRule
from moorage.ledger.gangs import Gang
from moorage.ledger.workqueue import WorkQueue
from moorage.ledger.writes import Writes
from moorage.placement.gangs.preemption import GangPreemption
from moorage.placement.gangs.search import GangAttempt, GangSearch, Placements
from moorage.placement.trial import assume_in_trial
from moorage.reservations.controller import ReservationController
from moorage.scheduler.gangs import status
from moorage.scheduler.gangs.bindings import GangBindings
from moorage.scheduler.gangs.victims import GangVictims

if TYPE_CHECKING:
    from moorage.scheduler.scheduler import GangSettings, Scheduler


class _GangState:
    """What is remembered of a gang from step to step. None of it is needed after a restart."""

    def __init__(self, bindings: GangBindings, victims: GangVictims) -> None:
        self.bindings, self.victims = bindings, victims
        self.seen: object = None  # The gang, when its members were last queued or parked.
        # Each of these holds for as long as the ledger and the gang are as its first part says.
        self.failure: tuple[object, GangAttempt] | None = None
        self.words: tuple[object, PodScheduledCondition] | None = None
        self.preempted_in_vain: object = None
        self.conditions: dict[str, status.GroupCondition] = {}  # For its group, by type.
        self.warned_at = -1  # The gang's revision when its settings were last checked.
        self._group_uid = ""

    def follow_group(self, group: PodGroup | None) -> None:
        """Drop the conditions that were meant for an earlier group of the same name."""
        if group and self._group_uid != group.uid:
            if self._group_uid:
                self.conditions.clear()
            self._group_uid = group.uid


class GangScheduler:
    """Takes over from the scheduler whenever a pod's gang has yet to reach its minimum."""

    def __init__(
        self,
        scheduler: "Scheduler",
        writes: Writes,
        reservations: ReservationController,
        settings: "GangSettings",
    ) -> None:
        self._scheduler, self._ledger, self._pods = scheduler, scheduler.ledger, scheduler.queue
        self._writes, self._reservations, self._settings = writes, reservations, settings
        self._preemptors = scheduler.preemptors
        self.queue: WorkQueue[Gang] = WorkQueue(writes)
        self._states: dict[Gang, _GangState] = {}
        self._awaiting_nodes: dict[Gang, None] = {}  # These keep their room although short.

    @property
    def has_work(self) -> bool:
        return bool(self.queue or self._no_longer_awaiting())

    def review(self, now: float) -> None:
        """Look at the gangs that have changed. Those that have begun to bind go before any pod."""
        changed = self._ledger.gangs.changed
        self.queue.advance(now)
        gangs = dict.fromkeys((*changed, *self.queue.pop_all(), *self._no_longer_awaiting()))
        changed.clear()
        for gang in gangs:
            self._awaiting_nodes.pop(gang, None)
            if gang.members:
                self._review(gang, self._state_of(gang), now)
            else:
                self._retire(gang, now)

    def place(self, gang: Gang, first: Pod, now: float) -> bool:
        """Place, preempt for or park the gang of the pod that is next. Return False to end here."""
        scheduler, state = self._scheduler, self._state_of(gang)
        if gang.obstacle():
            self._give_up(gang)
            self._park(gang)
            return True
        attempt = self.attempt(gang)
        if not attempt.shortfall:
            if not self.commit(gang, attempt, now):
                self._requeue_unsent(gang)
                for pod in gang.pending():
                    self._pods.withdraw(pod.uid)  # It is queued again when the write has ended.
                state.seen = None
            return True
        pending = gang.pending()
        awaits_victims = any(map(self._preemptors.awaits_victims, pending))
        is_awaiting = gang.key in self._ledger.nominations.gangs_awaiting_nodes
        if is_awaiting and attempt.placements and not awaits_victims:
            # As after a restart, it takes back the room on the nodes that have come for it.
            self._assume(gang, attempt.placements, now)
            return True
        may_preempt = not awaits_victims and self._could_preempt(gang)
        if may_preempt:
            self._reservations.adopt(now, self._pods.shapes)  # Adoption may spare the victims.
        if now < self._reservations.releasing_until():
            scheduler.stall(first)
            return False
        shapes = (pod.shape for pod in pending if not pod.shape.reservation_options.affinity)
        defers = may_preempt and any(map(scheduler.unschedulable.may_get_a_node, shapes))
        if not awaits_victims:
            self._give_up(gang)
        has_preempted = may_preempt and not defers and self._preempt(gang, now)
        self._park(gang, defers_preemption=defers)
        return not has_preempted

    def attempt(self, gang: Gang) -> GangAttempt:
        """Return where the pending members would go now, without taking any room."""
        state, version = self._state_of(gang), self._version(gang)
        if state.failure and state.failure[0] == version:
            return state.failure[1]
        attempt = self._search(gang, gang.pending())
        state.failure = (version, attempt) if attempt.shortfall else None
        return attempt

    def commit(self, gang: Gang, attempt: GangAttempt, now: float) -> bool:
        """Commit, unless the gang lacks room or needs a member to which a write has just failed."""
        if attempt.shortfall or self._state_of(gang).bindings.is_in_doubt():
            return False
        can_bind = self._scheduler.can_bind
        if backing_off := [pod for pod, _ in attempt.placements if not can_bind(pod)]:
            for pod in backing_off:
                self.queue.add_when_written(gang, pod.uid)
            attempt = self._search(gang, list(filter(can_bind, gang.pending())))
        if not attempt.shortfall:
            self._assume(gang, attempt.placements, now)
        return not attempt.shortfall

    def why_unplaced(self, gang: Gang) -> GangReason | None:
        """Return why a gang does not reach its minimum, or None if it does or would."""
        if obstacle := gang.obstacle():
            return obstacle
        if not (attempt := self.attempt(gang)).shortfall:
            return None
        found = len(list(gang.staying())) + len(attempt.placements)
        rule = GangRule.NO_DOMAIN if gang.topology_key else GangRule.NO_ROOM
        member = attempt.left[0].name if attempt.left else ""
        needed = found + attempt.shortfall
        return GangReason(rule, str(gang.key), gang.topology_key, found, needed, member)

    @contextmanager
    def as_far_as_it_fits(self, gang: Gang) -> Iterator[list[Pod]]:
        """Open a trial in which the members that fit are placed, and yield those that do not."""
        attempt = self.attempt(gang)
        with self._as_seen_by(gang):
            for pod, placement in attempt.placements:
                assume_in_trial(self._ledger, pod, placement)
            yield attempt.left

    def condition(self, gang: Gang) -> PodScheduledCondition:
        """Return what the pending members of an unplaced gang are told."""
        state, version = self._state_of(gang), self._version(gang)
        if state.words is None or state.words[0] != version:
            state.words = version, self._explain(gang, state)
        return state.words[1]

    def note_refusal(self, pod: Pod) -> None:
        if gang := self._ledger.gangs.gang_of.get(pod.uid):
            self._state_of(gang).bindings.note_refusal(pod.uid)

    def evict(self, gang: Gang, victim: Pod, by: Pod, now: float) -> None:
        state = self._state_of(gang)
        state.victims.evict(victim, by, now)
        if gang.rules.is_disrupted_whole:
            state.conditions[status.DISRUPTION_TARGET] = status.IS_PREEMPTED

    def _review(self, gang: Gang, state: _GangState, now: float) -> None:
        bindings, is_ours = state.bindings, self._is_ours(gang)
        state.follow_group(gang.group)
        if is_ours:
            state.victims.resume()
        state.victims.follow(now)
        if is_ours or any(shape.needs.scheduler == self._settings.beside for shape in gang.shapes):
            bindings.follow(now)
        else:
            gang.never_bound.clear()
        if not gang.is_placed and bindings.is_unfinished:
            self._finish_or_give_up(gang, now)
        self._send(gang, now)
        is_preempting = any(uid in self._preemptors.nominated for uid in gang.members)
        bindings.release_if_due(now, is_preempting=is_preempting)
        if is_ours:
            self._wake_members(gang, state)
            self._warn(gang, state)
            if gang.is_placed and not gang.leaving and not gang.shortfall_of(gang.bound()):
                state.conditions = {one.type: one for one in (status.IS_SCHEDULED, status.IS_BACK)}
        self._write_status(gang, state, now)

    def _retire(self, gang: Gang, now: float) -> None:
        """Forget a gang that has no members left, once its group has heard of its preemption."""
        if state := self._states.get(gang):
            state.conditions.pop(status.SCHEDULED, None)  # That is for its next members to say.
            state.follow_group(self._ledger.gangs.group_of(gang.key))
            if self._write_status(gang, state, now):
                return
        self.queue.forget(gang)
        self._states.pop(gang, None)

    def _finish_or_give_up(self, gang: Gang, now: float) -> None:
        has_run_out = self._state_of(gang).bindings.has_run_out(now)
        may_finish = self._is_ours(gang) and not (has_run_out or gang.obstacle())
        if not (may_finish and self.commit(gang, self.attempt(gang), now)):
            self._requeue_unsent(gang)

    def _requeue_unsent(self, gang: Gang) -> None:
        """Take back the members that wait for the rest, unless the pools are getting them nodes."""
        if gang.key in self._ledger.nominations.gangs_awaiting_nodes and not gang.obstacle():
            self._awaiting_nodes[gang] = None
            return
        for member in self._state_of(gang).bindings.unsent():
            self._scheduler.requeue(member.pod)

    def _no_longer_awaiting(self) -> list[Gang]:
        awaiting = self._ledger.nominations.gangs_awaiting_nodes
        return [gang for gang in self._awaiting_nodes if gang.key not in awaiting]

    def _give_up(self, gang: Gang) -> None:
        """Give back all the room that the gang has, but for that of members which may be bound."""
        self._requeue_unsent(gang)
        self._drop_nominations(gang)

    def _drop_nominations(self, gang: Gang) -> None:
        if self._preemptors.nominated:
            for pod in gang.pending():
                if pod.uid in self._pods.pods:
                    self._preemptors.nominate(pod, "")

    def _send(self, gang: Gang, now: float) -> None:
        state = self._state_of(gang)
        if state.victims.marks_the_group and not state.victims and state.bindings.unsent():
            state.conditions[status.DISRUPTION_TARGET] = status.IS_BACK
        if gang.group and state.victims.holds_bindings:
            self.queue.add_when_written(gang, gang.group.uid)
            return
        for member in state.bindings.send(now, self._scheduler.requeue):
            if member.allocation and (hold := self._ledger.hold_of(member)):
                self._reservations.note_joining(hold, now)

    def _wake_members(self, gang: Gang, state: _GangState) -> None:
        """Have the pending members tried again, if the gang has changed since they last were."""
        if state.seen == (seen := _snapshot(gang)):
            return
        state.seen, has_obstacle = seen, gang.obstacle() is not None
        for pod in gang.pending():
            if pod_class := self._pods.class_of.get(pod.uid):
                pod_class.explained_generation = -1
                if has_obstacle != (pod_class.other_reason == WAITING_FOR_GANG):
                    pod_class.explained_at = -math.inf  # Autoscalers act on the reason.
                self._scheduler.unschedulable.turns.wake(pod_class)
            elif pod.uid in self._pods.pods and not self._pods.is_queued(pod.uid):
                self._pods.push(pod)

    def _park(self, gang: Gang, *, defers_preemption: bool = False) -> None:
        for pod in gang.pending():
            if pod.uid in self._pods.pods:
                pod_class = self._scheduler.park(pod, self._scheduler.selection_for(pod))
                pod_class.defers_preemption = defers_preemption
        self._state_of(gang).seen = _snapshot(gang)

    def _search(self, gang: Gang, pods: list[Pod]) -> GangAttempt:
        nominated = self._preemptors.nominated
        rows = {pod.uid: self._ledger.pods[pod.uid].row for pod in pods if pod.uid in nominated}
        search = GangSearch(self._ledger, gang, pods, self._scheduler.selection_for)
        with self._as_seen_by(gang):
            attempt = search.best(rows)
        self._scheduler.preemptor.work += search.tries if attempt.shortfall else 0
        return attempt

    def _assume(self, gang: Gang, placements: Placements, now: float) -> None:
        """Take the room that a search has found, and bind the members once all are ready."""
        self._drop_nominations(gang)
        for pod, placement in placements:
            self._pods.withdraw(pod.uid)
            # A remembered search may hold an older version of the pod, which cannot be bound.
            self._scheduler.assume(gang.members[pod.uid], placement, now)
        for pod in gang.pending():
            if pod.uid in self._pods.pods:
                self._pods.push(pod)  # From now on, it is placed like a lone pod.
        self._send(gang, now)

    def _preempt(self, gang: Gang, now: float) -> bool:
        scheduler, state = self._scheduler, self._state_of(gang)
        if state.preempted_in_vain == (version := self._version(gang)):
            return False
        search = GangSearch(self._ledger, gang, gang.pending(), scheduler.selection_for)
        with self._as_seen_by(gang):
            candidate = GangPreemption(search, scheduler.preemptor, now).choose()
        scheduler.preemptor.work += search.tries
        if candidate is None or not candidate.placements:
            state.preempted_in_vain = version
            return False
        # Every member's room is kept, also where nobody is evicted, until all of it is free.
        for pod, placement in candidate.placements:
            self._preemptors.nominate(pod, self._ledger.nodes.names[placement.row], placement.hold)
        condition = self.condition(gang)
        for pod, _ in candidate.placements:
            scheduler.unschedulable.set_condition(pod, condition)
        scheduler.evict(candidate.victims, candidate.placements[0][0], now)
        return True

    def _explain(self, gang: Gang, state: _GangState) -> PodScheduledCondition:
        if obstacle := gang.obstacle():
            return PodScheduledCondition(WAITING_FOR_GANG, str(obstacle))
        if (reason := self.why_unplaced(gang)) is None:
            return PodScheduledCondition(UNSCHEDULABLE, f"gang {gang.key} waits to be tried again.")
        wanted = status.GroupCondition(status.SCHEDULED, "False", UNSCHEDULABLE, str(reason))
        state.conditions[wanted.type] = wanted
        self.queue.add(gang)
        sentences = [str(reason)]
        with self.as_far_as_it_fits(gang) as left:
            for pod in left[:1]:
                selection = self._scheduler.selection_for(pod)
                diagnosis = selection.diagnose()
                diagnosis.remarks[:0] = selection.fit.reservations_in_the_way(diagnosis)
                message = diagnosis.message(self._ledger.nodes.count).removesuffix(".")
                sentences.append(f"For its member {pod.name}, {message}.")
        if any(uid in self._preemptors.nominated for uid in gang.members):
            sentences.append("preemption: waiting for its victims to terminate.")
        elif self._could_preempt(gang):
            sentences.append("preemption: would not make room for the gang.")
        return PodScheduledCondition(UNSCHEDULABLE, " ".join(sentences))

    def _warn(self, gang: Gang, state: _GangState) -> None:
        if state.warned_at != gang.revision and gang.is_placed:
            state.warned_at = gang.revision
            if fields := gang.unheeded():
                note = f"Gang {gang.key} is placed without regard to {'; '.join(fields)}."
                self._writes.notify(Notice(gang.subject, "GangFieldsIgnored", note))

    def _write_status(self, gang: Gang, state: _GangState, now: float) -> bool:
        """Bring the group's conditions up to date, and say whether they were behind."""
        group = self._ledger.gangs.group_of(gang.key)
        if patch := status.status_patch(group, [*state.conditions.values()], now):
            self.queue.send(gang, patch)
        return patch is not None

    def _could_preempt(self, gang: Gang) -> bool:
        policies = (shape.needs.spec.preemption_policy for shape in gang.shapes)
        has_lower = min(self._ledger.priorities, default=gang.priority) < gang.priority
        return has_lower and gang.rules.may_preempt and "Never" not in policies

    @contextmanager
    def _as_seen_by(self, gang: Gang) -> Iterator[None]:
        """Hide from the ledger the gang's own nominations, and those of lower priority."""
        with self._ledger.trial():
            for uid in self._preemptors.nominated:
                nominee = self._ledger.pods.get(uid)
                if nominee and (uid in gang.members or nominee.pod.priority < gang.priority):
                    self._ledger.remove(nominee)
            yield

    def _version(self, gang: Gang) -> object:
        """Return a value that changes with anything that a search reads."""
        ledger, reservations = self._ledger, self._reservations.cache.revision
        return ledger.generation, ledger.gangs.revision, reservations, _snapshot(gang)

    def _is_ours(self, gang: Gang) -> bool:
        return any(self._scheduler.serves(shape.needs.scheduler) for shape in gang.shapes)

    def _state_of(self, gang: Gang) -> _GangState:
        if (state := self._states.get(gang)) is None:
            binder, timeout = self._scheduler.binder, self._settings.timeout
            bindings = GangBindings(gang, self._ledger, binder, self.queue, timeout)
            victims = GangVictims(gang, self.queue, is_live=timeout < math.inf)
            state = self._states[gang] = _GangState(bindings, victims)
        return state


def _snapshot(gang: Gang) -> tuple[int, int, int]:
    return gang.revision, len(gang.placed), len(gang.leaving)
