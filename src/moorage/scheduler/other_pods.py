"""Find out which of other schedulers' unschedulable pods need a new node."""

from collections.abc import Callable, Collection
from itertools import islice

from moorage.api.core.pod import Pod, Shape
from moorage.ledger.holds import PodInfo
from moorage.ledger.nominations import Cause, Nomination
from moorage.placement.select import NodeSelections
from moorage.scheduler.queue import service_order


class OtherSchedulersPods:
    """Tracks other schedulers' unschedulable pods. They take no room until they are bound.

    If they have more than `shapes_per_turn` shapes, those take turns to be tried on the nodes.
    """

    def __init__(
        self, selections: NodeSelections, serves: Callable[[str], bool], shapes_per_turn: int
    ) -> None:
        self._selections, self._ledger, self._serves = selections, selections.ledger, serves
        self._nominations, self._shapes_per_turn = self._ledger.nominations, shapes_per_turn
        self._nominated = self._nominations.by_cause[Cause.OTHER_SCHEDULER]
        self.pods: dict[str, Pod] = {}
        self.revision = 0
        self.untried: dict[Shape, None] = {}  # Since the last change, and longest waiting first.
        self.wanted: Collection[Shape] = ()  # The shapes that get the next turn, out of order.
        self.turns_cut_short = 0  # How many turns have left shapes for another.
        self._seen: object = None

    def observe(self, pod: Pod, exists: bool) -> None:
        is_theirs = exists and not self._serves(pod.shape.needs.scheduler)
        if is_theirs and pod.is_unschedulable and not pod.shape.is_daemon_or_static:
            before, self.pods[pod.uid] = self.pods.get(pod.uid), pod
            self.revision += before is None or before.shape is not pod.shape
        elif self.pods.pop(pod.uid, None):
            self._nominations.remove(pod.uid, Cause.OTHER_SCHEDULER)
            self.revision += 1

    def unnominated(self) -> list[Pod]:
        return [pod for uid, pod in self.pods.items() if uid not in self._nominated]

    def nominate(self, pod: Pod, row: int) -> bool:
        fits = self._selections.ordinary(pod.shape).fit.admits(row)
        if fits:
            self._record(pod, row)
            self.revision += 1
        return fits

    def without_a_node(self) -> list[Pod]:
        """Nominate the pods of this turn that fit a node, present or in flight.

        Return all the pods that have no node then. Those of `untried` shapes might fit one.
        """
        # A pod that is in the ledger is being bound into its reservation.
        unplaced = (pod for uid, pod in self.pods.items() if uid not in self._ledger.pods)
        pods = sorted(unplaced, key=service_order)
        if turn := self._take_turn(dict.fromkeys(pod.shape for pod in pods)):
            with self._ledger.trial():
                for pod in pods:
                    if pod.shape not in turn and (row := self._row_of(pod)) is not None:
                        self._ledger.add(PodInfo(pod, pod.shape, row))
                due = [pod for pod in pods if pod.shape in turn]
                self._place_unmarked_members(due)
                self._find_nodes([pod for pod in due if not self._keep_node(pod)])
        return [pod for pod in pods if self._row_of(pod) is None]

    def _place_unmarked_members(self, pods: list[Pod]) -> None:
        """Give room to these pods' gang mates. Volcano marks only the members that do not fit."""
        ledger = self._ledger
        gangs = dict.fromkeys(ledger.gangs.of(pod.shape) for pod in pods if pod.shape.gang)
        for pod in (pod for gang in filter(None, gangs) for pod in gang.pending()):
            if pod.uid not in self.pods and pod.uid not in ledger.pods:
                fit = self._selections.ordinary(pod.shape).fit
                if len(rows := fit.feasible(fit.allowed.rows)):
                    ledger.add(PodInfo(pod, pod.shape, int(rows[0])))

    def _take_turn(self, shapes: dict[Shape, None]) -> set[Shape]:
        """Return the shapes to try now, and leave in `untried` those that have to wait."""
        if len(shapes) <= self._shapes_per_turn:
            self.untried, self._seen = {}, None
            return set(shapes)
        if self._seen != (seen := (self._ledger.generation, self.revision)):
            self._seen = seen
            self.untried = {shape: None for shape in self.untried if shape in shapes} | shapes
        wanted, self.wanted = self.untried.keys() & self.wanted, ()
        turn = wanted or set(islice(self.untried, self._shapes_per_turn))
        for shape in turn:
            del self.untried[shape]
        self.turns_cut_short += bool(self.untried)
        return turn

    def _row_of(self, pod: Pod) -> int | None:
        """Return the row of the node that the pod is nominated to, if that is still there."""
        nomination = self._nominated.get(pod.uid)
        is_there = nomination and self._ledger.nodes.get(nomination.node)
        return self._ledger.row_of(nomination.node) if nomination and is_there else None

    def _keep_node(self, pod: Pod) -> bool:
        row = self._row_of(pod)
        self._nominations.remove(pod.uid, Cause.OTHER_SCHEDULER)
        if row is None or not self._selections.ordinary(pod.shape).fit.admits(row):
            return False
        self._take(pod, row)
        return True

    def _find_nodes(self, pods: list[Pod]) -> None:
        refused: set[Shape] = set()  # One attempt answers for equal pods, until a pod is placed.
        for pod in (pod for pod in pods if pod.shape not in refused):
            fit = self._selections.ordinary(pod.shape).fit
            if len(rows := fit.feasible(fit.allowed.rows)):
                self._take(pod, int(rows[0]))
                refused.clear()
            else:
                refused.add(pod.shape)

    def _take(self, pod: Pod, row: int) -> None:
        self._record(pod, row)
        self._ledger.add(PodInfo(pod, pod.shape, row))

    def _record(self, pod: Pod, row: int) -> None:
        node = self._ledger.nodes.names[row]
        self._nominations.add(pod.uid, Nomination(node, Cause.OTHER_SCHEDULER))
