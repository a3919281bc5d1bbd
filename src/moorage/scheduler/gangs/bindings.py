"""Send a gang's bindings together, and release the bound part of one that cannot be finished.

The API server binds one pod at a time. So each binding notes on its pod when the gang's bindings
began, and names other pods that are bound with it: the next few, in a ring, and the last. A pod is
never unbound again, so one that is named and has no node, or was seen to be deleted without one,
proves that the gang was left half bound. A gang that ran whole and then shrank has no such pod.
"""

import math
from collections.abc import Callable

from moorage.api.actions import Bind, Delete, Notice, Patch
from moorage.api.core.pod import Pod
from moorage.api.gangs.membership import BOUND_WITH, BoundWith
from moorage.api.wording import counted
from moorage.ledger.gangs import Gang
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.ledger.workqueue import WorkQueue
from moorage.scheduler.binder import Binder

# After a restart, the pools get at least this long to find nodes for the rest of a gang.
_GRACE_SECONDS = 30
_LOOK_AGAIN_SECONDS = 10
# With several, the proof of a break outlives the deletion of some of the bound pods.
_NAMED_FOLLOWERS = 7


class GangBindings:
    """Follows one gang's bindings. With an infinite `timeout`, as in a plan, none is released."""

    def __init__(
        self, gang: Gang, ledger: Ledger, binder: Binder, queue: WorkQueue[Gang], timeout: float
    ) -> None:
        self._gang, self._ledger, self._binder = gang, ledger, binder
        self._queue, self._writes, self._timeout = queue, queue.writes, timeout
        self._refused: set[str] = set()  # The API server refused these pods' last bindings.
        self._releasing: set[str] = set()
        self._began: int | None = None  # In milliseconds, while the bindings are unfinished.
        # The last bindings counted on these pods, and none of them is known to have missed its own.
        self._counted_on: dict[str, Pod] = {}
        self._were_enough = False  # They make the minimum, as it was when that was last asked.
        self._deadline = math.inf

    @property
    def is_unfinished(self) -> bool:
        """Whether some members have room or a node, and wait for the rest to get theirs."""
        return self._began is not None or bool(self.unsent())

    def unsent(self) -> list[PodInfo]:
        """Return the members that have room, and whose bindings have not been sent."""
        has_unsent = self._binder.has_unsent
        return [member for uid, member in self._gang.placed.items() if has_unsent(uid)]

    def is_in_doubt(self) -> bool:
        """Say whether some member's binding has failed in a way that leaves its fate unknown."""
        return any(map(self._writes.is_outcome_unknown, self._being_bound()))

    def has_run_out(self, now: float) -> bool:
        """Say whether its time is up, and the reason is a binding that has already failed."""
        is_overdue = self._began is not None and now >= self._deadline
        return is_overdue and any(map(self._is_left_behind, self._refused))

    def note_refusal(self, uid: str) -> None:
        self._refused.add(uid)
        self._stop_counting_on(uid)

    def send(self, now: float, withdraw: Callable[[Pod], None]) -> list[PodInfo]:
        """Send the bindings that are ready if they reach the minimum, and return their members."""
        gang, binder = self._gang, self._binder
        ready = [binder.held[uid] for uid in gang.placed if uid in binder.held]
        # Beside a pod that is about to be deleted, new members would start as if they were whole.
        if not ready or self._releasing:
            return []
        sent = [member.pod for member in gang.staying() if not binder.has_unsent(member.pod.uid)]
        if gang.shortfall_of([*sent, *(member.pod for member in ready)]):
            return []
        if lost := [member.pod for member in ready if not binder.is_still_good(member)]:
            for pod in lost:
                withdraw(pod)
            return []
        if notes := self._notes(ready, now):
            # A pod that has been refused goes first and alone, so a new refusal breaks no gang.
            if self._refused.intersection(self._being_bound()):
                return []
            ready = [member for member in ready if member.pod.uid in self._refused][:1] or ready
            self._counted_on = {pod.uid: pod for pod in (*sent, *(one.pod for one in ready))}
            self._were_enough = not gang.shortfall_of(self._counted_on.values())
        for member in ready:
            binder.send_held(member.pod.uid, notes.get(member.pod.uid))
        return ready

    def follow(self, now: float) -> None:
        """Work out from the members whether the gang is half bound."""
        gang = self._gang
        self._refused.intersection_update(gang.members)
        self._releasing.intersection_update(gang.members)
        if self._timeout == math.inf:
            gang.never_bound.clear()
            return
        if gang.never_bound and self._began is None:
            notes = (pod.bound_with.uids for pod in gang.bound() if pod.bound_with)
            gang.never_bound &= set(self._counted_on).union(*notes)
        bound = [pod for pod in gang.bound() if pod.uid not in self._releasing]
        witnesses = [pod for pod in bound if self._proves_a_break(pod)]
        for uid in list(filter(self._is_left_behind, self._counted_on)):
            self._stop_counting_on(uid)
        # A member that has gone since its binding was sent may well have run with all the others.
        is_settled = not self._being_bound()
        if (is_settled and self._were_enough) or self._is_enough(bound):
            self._began = None
            for pod in witnesses:  # Or its note would mislead once the gang has shrunk.
                self._queue.send(
                    gang, Patch(pod, {"metadata": {"annotations": {BOUND_WITH: None}}})
                )
            return
        if witnesses and self._began is None:
            self._begin(max(pod.bound_with.began for pod in witnesses if pod.bound_with), now)
        if self._began is not None and is_settled and not (self._bound_part() or self.unsent()):
            self._began = None

    def release_if_due(self, now: float, *, is_preempting: bool) -> None:
        """Delete the bound part of a half-bound gang whose time is up, unless help is near."""
        gang = self._gang
        if self._began is not None and self._queue.has_come(gang, self._deadline, now):
            self._queue.add_at(gang, now + _LOOK_AGAIN_SECONDS)
            if not (gang.is_placed or is_preempting or self._being_bound()):
                self._start_release()
            for uid in filter(self._writes.is_outcome_unknown, self._being_bound()):
                self._call_off(gang.members[uid], now)
        doomed = [gang.members[uid] for uid in sorted(self._releasing)]
        # The pods whose notes prove the break go last, in case this is interrupted too.
        for pod in [pod for pod in doomed if not self._proves_a_break(pod)] or doomed:
            self._queue.send(gang, Delete(pod))

    def _stop_counting_on(self, uid: str) -> None:
        if self._counted_on.pop(uid, None):
            self._were_enough = self._is_enough([*self._counted_on.values()])

    def _is_enough(self, pods: list[Pod]) -> bool:
        return self._gang.is_declared and not self._gang.shortfall_of(pods)

    def _call_off(self, pod: Pod, now: float) -> None:
        """Change a pod, so that its binding has either landed by then or never can."""
        self._refused.add(pod.uid)
        if type(self._writes.in_flight(pod.uid)) is Bind:
            note = str(BoundWith(int(now * 1000), ()))
            self._writes.send(Patch(pod, {"metadata": {"annotations": {BOUND_WITH: note}}}))

    def _start_release(self) -> None:
        gang = self._gang
        count, minimum = len(gang.bound()), gang.rules.minimum
        note = (
            f"Deleted to free its room: gang {gang.key} has had {counted(count, 'bound pod')} of "
            f"the {minimum} that it needs for {self._timeout:g} seconds, and cannot be finished."
        )
        for pod in self._bound_part():
            self._releasing.add(pod.uid)
            gang.leaving.add(pod.uid)
            self._writes.notify(Notice(pod, "GangReleased", note))

    def _notes(self, ready: list[PodInfo], now: float) -> dict[str, BoundWith]:
        """Return a note for each binding, or none if no gang can be left half bound by them."""
        staying = [pod for pod in self._gang.bound() if pod.uid not in self._gang.leaving]
        lacking = self._gang.shortfall_of(staying)
        if self._timeout == math.inf or not lacking or (lacking == 1 and self._began is None):
            return {}
        if self._began is None:
            earlier = (pod.bound_with.began for pod in self._gang.bound() if pod.bound_with)
            self._begin(max(int(now * 1000), max(earlier, default=0) + 1), now)
        assert self._began is not None
        uids = [*(member.pod.uid for member in ready), *self._being_bound()]
        ring, last = uids + uids[:_NAMED_FOLLOWERS], uids[len(ready) - 1]
        notes = {}
        for index, uid in enumerate(uids[: len(ready)]):
            followers = ring[index + 1 : index + 1 + _NAMED_FOLLOWERS]
            notes[uid] = BoundWith(self._began, tuple(dict.fromkeys((*followers, last))))
        return notes

    def _begin(self, began: int, now: float) -> None:
        self._began = began
        due = min(began / 1000, now) + self._timeout
        self._deadline = max(due, now + min(self._timeout, _GRACE_SECONDS))
        self._queue.add_at(self._gang, self._deadline)

    def _bound_part(self) -> list[Pod]:
        """Return the pods that the unfinished bindings have bound. Older members are spared."""
        noted = ((pod, pod.bound_with) for pod in self._gang.bound())
        pods = (pod for pod, note in noted if note and note.began == self._began)
        return [pod for pod in pods if pod.uid not in self._releasing]

    def _being_bound(self) -> list[str]:
        """Return the uids of the members whose bindings have been sent, and not yet seen."""
        unbound = (uid for uid, member in self._gang.placed.items() if not member.pod.node)
        return [uid for uid in unbound if not self._binder.has_unsent(uid)]

    def _proves_a_break(self, pod: Pod) -> bool:
        return bool(pod.bound_with and any(map(self._is_left_behind, pod.bound_with.uids)))

    def _is_left_behind(self, uid: str) -> bool:
        member = self._gang.members.get(uid)
        if member is None or member.node:
            return uid in self._gang.never_bound
        return uid not in self._gang.placed or self._binder.has_unsent(uid)
