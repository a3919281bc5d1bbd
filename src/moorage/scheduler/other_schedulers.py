"""Pods that another scheduler has given up on. Pools launch nodes for them, and it binds them."""

from collections.abc import Callable

from moorage.api.core.pod import Pod
from moorage.ledger.holds import PodInfo
from moorage.ledger.nominations import Cause, Nomination
from moorage.placement.select import NodeSelections


class OtherSchedulersPods:
    """Tracks other schedulers' unschedulable pods. They take no room, as Moorage binds none."""

    def __init__(self, selections: NodeSelections, serves: Callable[[str], bool]) -> None:
        self._selections, self._ledger, self._serves = selections, selections.ledger, serves
        self._nominations = self._ledger.nominations
        self.pods: dict[str, Pod] = {}
        self.revision = 0

    def observe(self, pod: Pod, exists: bool) -> None:
        is_theirs = exists and not self._serves(pod.shape.needs.scheduler)
        if is_theirs and pod.is_unschedulable and not pod.shape.is_daemon_or_static:
            before, self.pods[pod.uid] = self.pods.get(pod.uid), pod
            self.revision += before is None or before.shape is not pod.shape
        elif self.pods.pop(pod.uid, None):
            self._nominations.remove(pod.uid, Cause.OTHER_SCHEDULER)
            self.revision += 1

    def unnominated(self) -> list[Pod]:
        nominated = self._nominations.by_cause[Cause.OTHER_SCHEDULER]
        return [pod for uid, pod in self.pods.items() if uid not in nominated]

    def nominate(self, pod: Pod, row: int) -> bool:
        fits = self._selections.ordinary(pod.shape).fit.admits(row)
        if fits:
            self._record(pod, row)
            self.revision += 1
        return fits

    def without_a_node(self) -> list[Pod]:
        """Return the pods that fit no node, present or in flight, and nominate all the others."""
        with self._ledger.trial():
            pods = sorted(self.pods.values(), key=service_order)
            displaced = [pod for pod in pods if not self._keep_node(pod)]
            return [pod for pod in displaced if not self._find_node(pod)]

    def _keep_node(self, pod: Pod) -> bool:
        ledger, before = self._ledger, self._nominations.remove(pod.uid, Cause.OTHER_SCHEDULER)
        if before is None or ledger.nodes.get(before.node) is None:
            return False
        row = ledger.row_of(before.node)
        return self._selections.ordinary(pod.shape).fit.admits(row) and self._take(pod, row)

    def _find_node(self, pod: Pod) -> bool:
        fit = self._selections.ordinary(pod.shape).fit
        rows = fit.feasible(fit.allowed.rows)
        return bool(len(rows)) and self._take(pod, int(rows[0]))

    def _take(self, pod: Pod, row: int) -> bool:
        self._record(pod, row)
        self._ledger.add(PodInfo(pod, pod.shape, row))
        return True

    def _record(self, pod: Pod, row: int) -> None:
        node = self._ledger.nodes.names[row]
        self._nominations.add(pod.uid, Nomination(node, Cause.OTHER_SCHEDULER))


def service_order(pod: Pod) -> tuple[int, float]:
    return -pod.priority, pod.created
