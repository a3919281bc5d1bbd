"""Evict the members of a gang that is preempted. One that goes whole must not stop half way.

Live, such a gang's group gets the condition DisruptionTarget before any member is evicted, and
loses it before any is bound again. So a new leader that finds it can evict whoever is left.
"""

import math

from moorage.api.actions import Delete, Notice, Preempt
from moorage.api.core.pod import Pod
from moorage.ledger.gangs import Gang
from moorage.ledger.workqueue import WorkQueue
from moorage.scheduler.gangs import status

_PREEMPT_AGAIN_SECONDS = 10
# The evictions wait this long for the group's condition, which may be impossible to write.
_CONDITION_SECONDS = 5


class GangVictims:
    """Follows one gang's victims. They are in `Gang.leaving` until the watch shows them going."""

    def __init__(self, gang: Gang, queue: WorkQueue[Gang], *, is_live: bool) -> None:
        self._gang, self._queue, self._writes, self._is_live = gang, queue, queue.writes, is_live
        self._preemptors: dict[str, Pod | None] = {}  # By victim. An earlier leader's is unknown.
        self._unsent: dict[str, Pod] = {}  # These wait for the group's condition.
        self._due = math.inf

    def __bool__(self) -> bool:
        return bool(self._preemptors)

    @property
    def marks_the_group(self) -> bool:
        """Whether a preemption of this gang is recorded on its group before it is carried out."""
        gang = self._gang
        return self._is_live and gang.rules.is_disrupted_whole and status.has_status(gang.group)

    @property
    def holds_bindings(self) -> bool:
        """Whether the group is, or may be about to be, marked as a target."""
        group = self._gang.group
        if not (group and self.marks_the_group):
            return False
        is_marked = status.disrupted_since(group) is not None
        return bool(self or is_marked or self._writes.in_flight(group.uid))

    def evict(self, victim: Pod, by: Pod, now: float) -> None:
        """Stop counting a member at once, so that no replacement starts alone."""
        self._gang.leaving.add(victim.uid)
        self._preemptors[victim.uid] = by
        if self.marks_the_group:
            self._due = min(self._due, now + _CONDITION_SECONDS)
            self._unsent[victim.uid] = by
        else:
            self._due = now + _PREEMPT_AGAIN_SECONDS
            self._writes.send_untracked(Preempt(victim, by))
        self._queue.add(self._gang)

    def resume(self) -> None:
        """Take up the members that an earlier leader has left running in a preempted gang."""
        gang = self._gang
        if self.marks_the_group and (since := status.disrupted_since(gang.group)) is not None:
            note = f"Deleted with the rest of gang {gang.key}, which has been preempted as a whole."
            for pod in gang.bound():
                # A later pod has come with its node. Deleting those might never end.
                if pod.uid not in gang.leaving and int(pod.created) <= since:
                    gang.leaving.add(pod.uid)
                    self._preemptors[pod.uid] = None
                    self._writes.notify(Notice(pod, "Preempted", note))

    def follow(self, now: float) -> None:
        """Send the evictions that are due, and act on those that have not happened in time."""
        gang = self._gang
        self._preemptors = {uid: by for uid, by in self._preemptors.items() if uid in gang.leaving}
        self._unsent = {uid: by for uid, by in self._unsent.items() if uid in gang.leaving}
        if not self._preemptors:
            self._due = math.inf
            return
        for uid, by in self._preemptors.items():
            if by is None:
                self._queue.send(gang, Delete(gang.members[uid]))
        is_due = self._queue.has_come(gang, self._due, now)
        if self._unsent and (is_due or status.disrupted_since(gang.group) is not None):
            self._send(self._unsent, now)
            self._unsent = {}
        elif is_due and gang.rules.is_disrupted_whole:
            self._send({uid: by for uid, by in self._preemptors.items() if by}, now)
        elif is_due:  # The preemptor chooses again, and may spare them.
            gang.leaving.difference_update(self._preemptors)
            self._preemptors, self._due = {}, math.inf

    def _send(self, preemptors: dict[str, Pod], now: float) -> None:
        for uid, by in preemptors.items():
            self._writes.send_untracked(Preempt(self._gang.members[uid], by))
        self._due = now + _PREEMPT_AGAIN_SECONDS
        self._queue.add_at(self._gang, self._due)
