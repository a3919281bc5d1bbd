"""Follow pods from the queue to a node."""

from collections.abc import Callable, Hashable

import numpy as np

from moorage.api.actions import Preempt
from moorage.api.core.pod import UNSCHEDULABLE, Pod, PodScheduledCondition, Shape
from moorage.ledger.holds import PodInfo
from moorage.ledger.writes import Writes
from moorage.placement.plugins.node_affinity import named_nodes
from moorage.placement.preemption import Preemptor
from moorage.placement.select import NodeSelection, NodeSelections, PodPlacement
from moorage.reservations.allocation import OwnerSelections
from moorage.reservations.controller import ReservationController
from moorage.scheduler.binder import Binder
from moorage.scheduler.preemptors import Nominations
from moorage.scheduler.queue import SchedulingQueue
from moorage.scheduler.unschedulable import UnschedulablePods


class Scheduler:
    def __init__(
        self,
        selections: NodeSelections,
        writes: Writes,
        reservations: ReservationController,
        serves: Callable[[str], bool],
        refresh_seconds: float,
    ) -> None:
        self._ledger = ledger = selections.ledger
        self._writes, self._reservations, self._serves = writes, reservations, serves
        self.selection_for = OwnerSelections(reservations.cache, selections).selection_for
        self._preemptor = Preemptor(ledger)
        self.now = 0.0
        self.is_stalled = False  # The first pod in the queue waits for room about to come free.
        self.may_launch_for: Callable[[Shape], bool] = lambda _: False
        self.queue = SchedulingQueue()
        self.binder = Binder(ledger, writes)
        self.nominations = Nominations(ledger)
        self.unschedulable = UnschedulablePods(
            ledger,
            writes,
            self.queue,
            self.nominations,
            self._preemptor,
            self.selection_for,
            refresh_seconds,
        )

    def see_bound(self, pod: Pod) -> None:
        self._stop_deciding(pod)
        ledger = self._ledger
        ledger.put(PodInfo(pod, pod.shape, ledger.row_of(pod.node), pod.allocation))
        if pod.shape.presence == "terminating":
            self.nominations.see_leaving(pod.uid)

    def see_unbound(self, pod: Pod) -> None:
        """Any binding decided from an earlier version of it can no longer land."""
        needs, queue, nominations = pod.shape.needs, self.queue, self.nominations
        if pod_info := self._ledger.pods.get(pod.uid):
            if pod.uid in self.binder.early and pod_info.shape is pod.shape:
                self._ledger.put(PodInfo(pod, pod.shape, pod_info.row))  # None has been sent.
                queue.pods[pod.uid] = pod
                return
            self.undo(pod)
        is_ready = pod.shape.presence == "present" and not needs.spec.scheduling_gates
        if not (is_ready and self._serves(needs.scheduler)):
            queue.forget(pod.uid)
            nominations.nominate(pod, pod.nominated_node if is_ready else "")
            return
        if pod.uid not in queue.pods:
            if pod.nominated_node:
                nominations.nominate(pod, pod.nominated_node)
        elif pod.uid in nominations.nominees:
            nominations.nominate(pod, nominations.node_of(pod.uid))  # Ours is the newer.
        queue.see(pod)

    def forget(self, pod: Pod) -> None:
        self._stop_deciding(pod)
        self.nominations.see_leaving(pod.uid)
        if pod_info := self._ledger.pods.get(pod.uid):
            self._ledger.remove(pod_info)

    def undo(self, pod: Pod) -> None:
        """Give back the room taken for a pod that has not been bound."""
        self.binder.drop(pod.uid)
        pod_info = self._ledger.pods.get(pod.uid)
        if pod_info and pod.uid not in self.nominations.nominees:
            self._ledger.remove(pod_info)

    def retry(self, uid: str) -> None:
        """A write to this pod may now be tried again."""
        pod = self.queue.pods.get(uid)
        if pod and (uid not in self._ledger.pods or uid in self.nominations.nominees):
            self.queue.see(pod)

    def review_held(self, now: float) -> None:
        for pod in self.binder.review(now, self._reservations.cache.revision):
            self.undo(pod)
            self.queue.push(pod)

    def place(self, now: float, limit: int) -> bool:
        """Try pods in turn. False if the next must first see what writes in flight will free."""
        queue, writes = self.queue, self._writes
        self.is_stalled = False
        for _ in range(limit):
            pod = queue.pop()
            if pod is None:
                break
            if queue.lines and self._joins_a_line(pod):
                continue
            selection = self.selection_for(pod)
            placement = (
                self._choose(pod, selection) if self.nominations.nominees else self._best(selection)
            )
            if placement is None:
                if not self._give_up(pod, selection, now):
                    return False
            elif writes.is_backing_off(pod.uid):
                queue.withdraw(pod.uid)  # It is queued again when its rest is over.
            else:
                self._bind(pod, placement, now)
        return True

    def seat(self, pod: Pod, row: int) -> bool:
        """Give a pod the node that was chosen for it elsewhere, if it fits there."""
        # A seat on a node that is yet to come needs no write.
        is_put_off = self._writes.is_backing_off(pod.uid) and row not in self._ledger.expected
        if is_put_off or pod.uid in self._ledger.pods:
            return False
        placement = self.selection_for(pod).placement_on(row)
        if placement:
            self.queue.withdraw(pod.uid)
            self._bind(pod, placement, self.now)
        return placement is not None

    def move_in(self, moves: dict[int, int | None]) -> None:
        """Bind the pods of expected nodes to the real ones, after the daemons of those."""
        ledger, arrived = self._ledger, set(moves.values())
        early = [ledger.pods[uid] for uid in self.binder.early]
        early = [each for each in early if each.row in moves]
        for pod_info in early:
            self.undo(pod_info.pod)
        daemons = {shape for shape in self.queue.shapes if shape.is_daemon_or_static}
        for pod in [pod for pod in self.queue.pods.values() if pod.shape in daemons]:
            for name in named_nodes(pod.shape.needs.nodes) or ():
                if ledger.nodes.row_of.get(name, -1) in arrived:
                    self.seat(pod, ledger.row_of(name))
        for pod, row in ((each.pod, moves[each.row]) for each in early):
            # Its rules about other pods were met when it was packed, and it has counted since.
            if row is not None and self.selection_for(pod).fit.still_admits(row):
                self._bind(pod, PodPlacement(row), self.now)
            else:
                self.queue.push(pod)

    def _bind(self, pod: Pod, placement: PodPlacement, now: float) -> None:
        if self.queue.lines:
            self.queue.withdraw(pod.uid)
        if self.nominations.nominees:
            self.nominations.nominate(pod, "")
        self.binder.bind(pod, placement, now)
        if placement.hold:
            self._reservations.note_joining(placement.hold, now)

    def _stop_deciding(self, pod: Pod) -> None:
        self.queue.forget(pod.uid)
        self.binder.drop(pod.uid)
        if self.nominations.nominees:
            self.nominations.nominate(pod, "")

    def _line_key(self, pod: Pod) -> Hashable:
        is_special = pod.uid in self.nominations.nominees or self._reservations.cache.owners.names(
            pod
        )
        return pod.uid if is_special else pod.shape

    def _joins_a_line(self, pod: Pod) -> bool:
        line = self.queue.lines.get(self._line_key(pod))
        if line is None or line.awake:
            return False
        self.queue.park(pod, line.key)
        return True

    def _choose(self, pod: Pod, selection: NodeSelection) -> PodPlacement | None:
        nominee = self.nominations.nominees.get(pod.uid)
        with self.nominations.as_seen_by(pod):
            return (nominee and selection.placement_on(nominee.row)) or self._best(selection)

    def _best(self, selection: NodeSelection) -> PodPlacement | None:
        """Choose the best node. One that is still launching is taken only if no other fits."""
        placement, in_flight = selection.choose(), self._ledger.expected
        if placement and placement.row in in_flight:
            rows = selection.fit.feasible(selection.fit.allowed.rows)
            if len(ready := rows[~np.isin(rows, list(in_flight))]):
                return selection.placement_on(selection.best(ready)) or placement
        return placement

    def _give_up(self, pod: Pod, selection: NodeSelection, now: float) -> bool:
        may_preempt = self._preemptor.could_help(selection) and not self.nominations.awaits_victims(
            pod
        )
        if may_preempt:
            self._reservations.adopt(now, self.queue.shapes)  # That may free room for nothing.
        if now < self._reservations.releasing_until():
            if pod.uid not in self.queue.line_of:
                self.queue.push(pod)
            self.is_stalled = True
            return False
        if (
            may_preempt
            and not pod.shape.reservation_options.affinity
            and self.may_launch_for(pod.shape)
        ):
            self.nominations.nominate(pod, "")
            self._park(pod, selection)
            self.queue.line_of[pod.uid].put_off_preempting = True
            return True
        if may_preempt and self._preempt(pod, selection, now):
            self._park(pod, selection)
            return False
        if not self.nominations.awaits_victims(pod):
            self.nominations.nominate(pod, "")
        self._park(pod, selection)
        return True

    def _park(self, pod: Pod, selection: NodeSelection) -> None:
        line = self.queue.park(pod, self._line_key(pod))
        line.tried_generation = self._ledger.generation
        line.needs_only_room = selection.fit.needs_only_room and not pod.shape.claims

    def _preempt(self, pod: Pod, selection: NodeSelection, now: float) -> bool:
        with self.nominations.as_seen_by(pod):
            diagnosis = selection.diagnose()
            candidate = self._preemptor.choose(selection, diagnosis, now)
        if candidate is None:
            return False
        self.nominations.nominate(pod, candidate.node, candidate.hold)
        self.unschedulable.tell(
            pod, PodScheduledCondition(UNSCHEDULABLE, diagnosis.message(self._ledger.nodes.count))
        )
        for victim in candidate.victims:
            if self.binder.drop(victim.pod.uid):  # Not bound yet, so it need only step back.
                self.undo(victim.pod)
                self.queue.push(victim.pod)
            elif self.nominations.doom(victim.pod, now):
                self._writes.send_untracked(Preempt(victim.pod, by=pod))
        return True
