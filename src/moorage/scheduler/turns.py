"""Retry parked pods in turns when they are of many kinds, so that new pods and pools get a look in.

One change may help every parked pod. If all were queued again at once, the next change would come
before the last had been tried, and nothing behind them would ever be served.
"""

from collections.abc import Collection
from itertools import islice
from typing import TYPE_CHECKING

from moorage.api.core.pod import Shape

if TYPE_CHECKING:
    from moorage.scheduler.queue import EquivalenceClass, SchedulingQueue

CLASSES_PER_TURN = 100
_FEW_CLASSES = 20
_FEW_STEPS = 3


class RetryTurns:
    """Wakes classes at once while they are few and seldom stale, and else some in each step."""

    def __init__(self, queue: "SchedulingQueue", *, is_enabled: bool) -> None:
        self._queue, self._is_enabled = queue, is_enabled
        self.postponed: dict[EquivalenceClass, None] = {}  # Longest waiting first.
        self.wanted: Collection[Shape] = ()  # The shapes that get the next turn, out of order.
        self._current: set[EquivalenceClass] = set()
        self._stale_steps = 0  # How many steps in a row have left some class to be tried again.

    @property
    def is_crowded(self) -> bool:
        is_hectic = self._stale_steps > _FEW_STEPS
        return self._is_enabled and (is_hectic or len(self._queue.classes) > _FEW_CLASSES)

    def wake(self, pod_class: "EquivalenceClass") -> None:
        if not self.is_crowded:
            self._queue.wake(pod_class)
        elif not pod_class.awake:
            self.postponed[pod_class] = None

    def wake_after_step(self, stale: Collection["EquivalenceClass"]) -> None:
        """Wake the classes that this step's bindings may have helped.

        The pools wait for a class that is awake, and would wait for ever if every step bound a pod.
        """
        self._stale_steps = self._stale_steps + 1 if stale else 0
        for pod_class in stale:
            self.wake(pod_class)

    def take_turn(self) -> int:
        """Wake the classes whose turn it is, and return their number."""
        wanted, self.wanted = filter(None, map(self._queue.classes.get, self.wanted)), ()
        turn = list(wanted) or list(islice(self.postponed, CLASSES_PER_TURN))
        self._current = set(turn)
        for pod_class in turn:
            self.postponed.pop(pod_class, None)
            if pod_class.uids:
                self._queue.wake(pod_class)
        return len(turn)

    def is_untried(self, pod_class: "EquivalenceClass") -> bool:
        """Say whether the class might fit by now, and has not had its turn in this step."""
        return pod_class in self.postponed and pod_class not in self._current

    def untried_shapes(self) -> set[Shape]:
        # A class that has emptied must not speak for a new one of its shape, or the pools would
        # ask for that one's turn for ever.
        untried = (waiting for waiting in self.postponed if waiting not in self._current)
        keys = (waiting.key for waiting in untried if waiting.uids)
        return {key for key in keys if isinstance(key, Shape)}
