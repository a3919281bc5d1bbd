"""Pods that fit nowhere: when they are worth another try, and what they are told meanwhile."""

import math
from collections.abc import Callable

from moorage.api.actions import MarkUnschedulable
from moorage.api.core.pod import UNSCHEDULABLE, Pod, PodScheduledCondition
from moorage.ledger.ledger import Ledger, LedgerChanges
from moorage.ledger.writes import Writes
from moorage.placement.preemption import Preemptor
from moorage.placement.select import NodeSelection
from moorage.scheduler.preemptors import Nominations
from moorage.scheduler.queue import EquivalenceClass, SchedulingQueue

# Past this many nodes with new room, one attempt is cheaper than a look at each.
_FEW_ROWS = 32
_AWAITS_VICTIMS = "preemption: not eligible due to a terminating pod on the nominated node."


class UnschedulablePods:
    def __init__(
        self,
        ledger: Ledger,
        writes: Writes,
        queue: SchedulingQueue,
        nominations: Nominations,
        preemptor: Preemptor,
        selection_for: Callable[[Pod], NodeSelection],
        refresh_seconds: float,
    ) -> None:
        self._ledger, self._writes, self._queue = ledger, writes, queue
        self._nominations, self._preemptor = nominations, preemptor
        self._selection_for = selection_for
        self._refresh_seconds = refresh_seconds
        self.next_refresh = math.inf

    def follow(self, changes: LedgerChanges) -> None:
        if changes.everything or changes.freed_rows:
            for line in self._queue.lines.values():
                if not line.awake and (changes.everything or self._helps(line, changes.freed_rows)):
                    self._queue.wake(line)

    def wake_stale(self, now: float) -> None:
        """Wake lines that a new pod may have helped, or whose message is due for a refresh."""
        self.next_refresh = math.inf
        for line in self._queue.lines.values():
            if self._is_due(line, now) or not line.needs_only_room:
                if line.tried_generation != self._ledger.generation:
                    self._queue.wake(line)
            elif line.explained_generation != self._ledger.generation:
                self.next_refresh = min(self.next_refresh, self._refresh_time(line))

    def report(self, now: float) -> None:
        for line in self._queue.lines.values():
            if self._is_due(line, now):
                line.explained_generation, line.explained_at = self._ledger.generation, now
                message = self._explain(self._queue.first_of(line), now)
                if line.remark:
                    message = f"{message.removesuffix('.')}. {line.remark}"
                if message != line.message:
                    line.message, line.unreported = message, dict(line.uids)
            elif line.explained_generation != self._ledger.generation:
                self.next_refresh = min(self.next_refresh, self._refresh_time(line))
            if line.unreported and not line.awaits_claim:
                condition = PodScheduledCondition(UNSCHEDULABLE, line.message)
                unreported, line.unreported = line.unreported, {}
                for uid in unreported:
                    self.tell(self._queue.pods[uid], condition)

    def tell(self, pod: Pod, condition: PodScheduledCondition) -> None:
        """A pod that cannot be written to now is seen again when it can."""
        node = self._nominations.node_of(pod.uid)
        if (pod.condition, pod.nominated_node) != (condition, node) and self._writes.can_write(
            pod.uid
        ):
            self._writes.send(MarkUnschedulable(pod, condition, node))

    def _refresh_time(self, line: EquivalenceClass) -> float:
        return line.explained_at + self._refresh_seconds if line.message else -math.inf

    def _is_due(self, line: EquivalenceClass, now: float) -> bool:
        return (
            line.explained_generation != self._ledger.generation and self._refresh_time(line) <= now
        )

    def _helps(self, line: EquivalenceClass, freed_rows: set[int]) -> bool:
        if not line.needs_only_room or len(freed_rows) > _FEW_ROWS or self._nominations.nominees:
            return True
        pod = self._queue.first_of(line)
        selection = self._selection_for(pod)
        if not selection.fit.needs_only_room:
            return True
        may_preempt = self._preemptor.could_help(selection)
        return any(
            selection.placement_on(row) or (may_preempt and row in selection.fit.allowed)
            for row in freed_rows
        )

    def _explain(self, pod: Pod, now: float) -> str:
        selection, node_count = self._selection_for(pod), self._ledger.nodes.count
        with self._nominations.as_seen_by(pod):
            diagnosis = selection.diagnose()
            message = diagnosis.message(node_count)
            if not node_count or selection.fit.blocker:
                return message
            if pod.uid in self._nominations.nominees:
                return f"{message} {_AWAITS_VICTIMS}"
            return f"{message} {self._preemptor.explain(selection, diagnosis, now)}"
