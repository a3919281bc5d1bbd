"""Pods that another scheduler has given up on. Pools buy nodes for them, and it binds them."""

from collections.abc import Callable

from moorage.api.core.pod import UNSCHEDULABLE, Pod
from moorage.ledger.holds import PodInfo
from moorage.placement.select import NodeSelections


def is_unschedulable(pod: Pod) -> bool:
    """Whether Karpenter would act on it."""
    is_marked = pod.condition is not None and pod.condition.reason == UNSCHEDULABLE
    return is_marked and not (pod.node or pod.nominated_node or pod.terminating)


class OtherSchedulersPods:
    """They take no room in the ledger, since where they go is not Moorage's to say."""

    def __init__(self, selections: NodeSelections, serves: Callable[[str], bool]) -> None:
        self._selections, self._ledger, self._serves = selections, selections.ledger, serves
        self.pods: dict[str, Pod] = {}
        self.seats: dict[str, str] = {}  # By uid, the node that each is expected to go to.
        self.revision = 0

    def see(self, pod: Pod, exists: bool) -> None:
        is_theirs = exists and not self._serves(pod.shape.needs.scheduler)
        if is_theirs and is_unschedulable(pod) and not pod.shape.is_daemon_or_static:
            before, self.pods[pod.uid] = self.pods.get(pod.uid), pod
            self.revision += before is None or before.shape is not pod.shape
        elif self.pods.pop(pod.uid, None):
            self.seats.pop(pod.uid, None)
            self.revision += 1

    def seat(self, pod: Pod, row: int) -> bool:
        fits = self._selections.ordinary(pod.shape).fit.admits(row)
        if fits:
            self.seats[pod.uid] = self._ledger.nodes.names[row]
            self.revision += 1
        return fits

    def homeless(self) -> list[Pod]:
        """Those that no node has room for, here or on its way. The others keep or get a seat."""
        with self._ledger.trial():
            pods = sorted(self.pods.values(), key=turn)
            unseated = [pod for pod in pods if not self._keep_seat(pod)]
            return [pod for pod in unseated if not self._find_seat(pod)]

    def _keep_seat(self, pod: Pod) -> bool:
        ledger, seat = self._ledger, self.seats.pop(pod.uid, "")
        fit = self._selections.ordinary(pod.shape).fit
        is_kept = ledger.nodes.get(seat) is not None and fit.admits(ledger.row_of(seat))
        if is_kept:
            self._take(pod, ledger.row_of(seat))
        return is_kept

    def _find_seat(self, pod: Pod) -> bool:
        fit = self._selections.ordinary(pod.shape).fit
        if len(rows := fit.feasible(fit.allowed.rows)):
            self._take(pod, int(rows[0]))
        return bool(len(rows))

    def _take(self, pod: Pod, row: int) -> None:
        self.seats[pod.uid] = self._ledger.nodes.names[row]
        self._ledger.add(PodInfo(pod, pod.shape, row))


def turn(pod: Pod) -> tuple[int, float]:
    return -pod.priority, pod.created
