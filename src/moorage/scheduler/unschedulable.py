"""Pods that fit nowhere: when they are worth another try, and what they are told meanwhile."""

import math
from collections.abc import Callable, Collection, Mapping

from moorage.api.actions import MarkUnschedulable
from moorage.api.core.pod import UNSCHEDULABLE, Pod, PodScheduledCondition, Shape
from moorage.ledger.ledger import Ledger, LedgerChanges
from moorage.ledger.writes import Writes
from moorage.placement.preemption import Preemptor
from moorage.placement.select import NodeSelection
from moorage.scheduler.preemptors import NominatedPreemptors
from moorage.scheduler.queue import EquivalenceClass, SchedulingQueue

# If more nodes than this gain room, retrying a pod is cheaper than checking each of them first.
_FEW_ROWS = 32
_AWAITS_VICTIMS = "preemption: not eligible due to a terminating pod on the nominated node."


class UnschedulablePods:
    def __init__(
        self,
        ledger: Ledger,
        writes: Writes,
        queue: SchedulingQueue,
        preemptors: NominatedPreemptors,
        preemptor: Preemptor,
        selection_for: Callable[[Pod], NodeSelection],
        refresh_seconds: float,
    ) -> None:
        self._ledger, self._writes, self._queue = ledger, writes, queue
        self._preemptors, self._preemptor = preemptors, preemptor
        self._selection_for = selection_for
        self._refresh_seconds = refresh_seconds
        self.next_refresh = math.inf
        # The shapes that no pool launches a node for. It is None while there are no pools.
        self.unlaunchable: Collection[Shape] | None = None

    def may_get_a_node(self, shape: Shape) -> bool:
        """Say whether a pool may yet launch a node for such a pod, which beats preempting."""
        if self.unlaunchable is None or shape.is_daemon_or_static:
            return False
        return shape not in self.unlaunchable

    def set_launch_reasons(self, reasons: Mapping[Shape, str]) -> None:
        """Note why the pools launch nothing, and let the pods that expect no node preempt."""
        for pod_class in self._queue.classes.values():
            shape = self._queue.first_of(pod_class).shape
            if pod_class.launch_reason != (reason := reasons.get(shape, "")):
                pod_class.launch_reason, pod_class.explained_generation = reason, -1
            if pod_class.defers_preemption and not self.may_get_a_node(shape):
                pod_class.defers_preemption = False
                self._queue.wake(pod_class)

    def follow(self, changes: LedgerChanges) -> None:
        if changes.everything or changes.freed_rows:
            for pod_class in self._queue.classes.values():
                if not pod_class.awake and (
                    changes.everything or self._helps(pod_class, changes.freed_rows)
                ):
                    self._queue.wake(pod_class)

    def wake_stale(self, now: float) -> None:
        """Wake the classes that a new pod may have helped, or whose message is stale."""
        self.next_refresh = math.inf
        for pod_class in self._queue.classes.values():
            if self._is_due(pod_class, now) or not pod_class.needs_only_room:
                if pod_class.tried_generation != self._ledger.generation:
                    self._queue.wake(pod_class)
            elif pod_class.explained_generation != self._ledger.generation:
                self.next_refresh = min(self.next_refresh, self._refresh_time(pod_class))

    def report(self, now: float) -> None:
        for pod_class in self._queue.classes.values():
            if self._is_due(pod_class, now):
                pod_class.explained_generation, pod_class.explained_at = (
                    self._ledger.generation,
                    now,
                )
                message = self._explain(self._queue.first_of(pod_class), now)
                if pod_class.launch_reason:
                    message = f"{message.removesuffix('.')}. {pod_class.launch_reason}"
                if message != pod_class.message:
                    pod_class.message, pod_class.unreported = message, dict(pod_class.uids)
            elif pod_class.explained_generation != self._ledger.generation:
                self.next_refresh = min(self.next_refresh, self._refresh_time(pod_class))
            if pod_class.unreported:
                condition = PodScheduledCondition(UNSCHEDULABLE, pod_class.message)
                unreported, pod_class.unreported = pod_class.unreported, {}
                for uid in unreported:
                    self.set_condition(self._queue.pods[uid], condition)

    def set_condition(self, pod: Pod, condition: PodScheduledCondition) -> None:
        """Write why a pod waits. If a write to it is in flight, this is retried afterwards."""
        node = self._preemptors.node_of(pod.uid)
        if (pod.condition, pod.nominated_node) != (condition, node) and self._writes.can_write(
            pod.uid
        ):
            self._writes.send(MarkUnschedulable(pod, condition, node))

    def _refresh_time(self, pod_class: EquivalenceClass) -> float:
        return pod_class.explained_at + self._refresh_seconds if pod_class.message else -math.inf

    def _is_due(self, pod_class: EquivalenceClass, now: float) -> bool:
        return (
            pod_class.explained_generation != self._ledger.generation
            and self._refresh_time(pod_class) <= now
        )

    def _helps(self, pod_class: EquivalenceClass, freed_rows: set[int]) -> bool:
        if (
            not pod_class.needs_only_room
            or len(freed_rows) > _FEW_ROWS
            or self._preemptors.nominated
        ):
            return True
        pod = self._queue.first_of(pod_class)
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
        with self._preemptors.as_seen_by(pod):
            diagnosis = selection.diagnose()
            message = diagnosis.message(node_count)
            if not node_count or selection.fit.blocker:
                return message
            if pod.uid in self._preemptors.nominated:
                return f"{message} {_AWAITS_VICTIMS}"
            return f"{message} {self._preemptor.explain(selection, diagnosis, now)}"
