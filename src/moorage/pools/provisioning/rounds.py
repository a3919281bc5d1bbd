"""Divide provisioning into steps of bounded work, and keep what each step has found."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from moorage.api.core.pod import Pod, Shape
from moorage.api.pool_policy import PoolPolicy
from moorage.pools.provisioning.solver import Solver
from moorage.pools.state import PoolState

T = TypeVar("T")

# Packing costs pods times offerings. With more offerings than this, each cohort is packed apart.
_MANY_OFFERINGS = 20_000


class StepFullError(Exception):
    """Says that a step has done all that it may. The next one carries on."""

    def __init__(self, to_retry: Collection[Shape] = ()) -> None:
        self.to_retry = to_retry  # The scheduler is to try these on the present nodes meanwhile.


class Round:
    """One look at all that waits. It ends when no more claims can be planned.

    Each step starts from the top. As long as no step has been cut short, it also starts afresh.
    After that it skips what earlier steps have tried, even if the cluster has changed since.
    """

    def __init__(self, state: PoolState) -> None:
        self._state, self._policy = state, state.policy
        self.is_long = False  # Whether a step has been cut short.
        self._found: dict[Hashable, Any] = {}
        self._fruitless: dict[Hashable, set[str]] = {}  # By terms, the pods that got no claim.
        self._spent = 0.0  # The share of this step's work that is done.
        self._untried: Collection[Shape] = ()
        self._has_asked = False  # Whether the last step asked for a batch to be retried.

    def begin_step(self, untried: Collection[Shape]) -> None:
        """Start a step. Pods of the shapes `untried` might fit a present node by now."""
        self._spent, self._untried = 0, untried
        if not self.is_long:
            self._found.clear()
            self._fruitless.clear()

    def once(self, key: Hashable, shapes: float, compute: Callable[[], T]) -> T:
        """Compute a value once in this round. It costs about as much as packing so many shapes."""
        if key not in self._found:
            self._spend(shapes / self._policy.shapes_per_step)
            self._found[key] = compute()
        found: T = self._found[key]
        return found

    def forget(self, key: Hashable) -> None:
        del self._found[key]

    def unless_in_vain(self, key: Hashable, shapes: float, compute: Callable[[], T]) -> T | None:
        """Like `once`, but keep only a finding of nothing. Any other is made anew, at no cost."""
        if key not in self._found:
            self._spend(shapes / self._policy.shapes_per_step)
        found = compute() if self._found.get(key, True) else None
        self._found[key] = found is not None
        return found

    def require_tried(self, *shapes: Shape) -> None:
        """End the step unless the scheduler has just found no node for one of these pods."""
        if all(shape in self._untried for shape in shapes):
            raise StepFullError(shapes)

    def batches(self, pods: Sequence[Pod], solver: Solver, terms: Hashable) -> Iterator[list[Pod]]:
        """Yield the batches to pack. Asking for the next says that the last one got no claim."""
        fruitless = self._fruitless.setdefault(terms, set())
        servable = solver.servable(pod.shape for pod in pods if pod.uid not in fruitless)
        while pods := [pod for pod in pods if pod.shape in servable and pod.uid not in fruitless]:
            batch = first_batch(self._with_the_first(pods, solver), self._policy)
            shapes = dict.fromkeys(pod.shape for pod in batch)
            tried = [pod for pod in batch if pod.shape not in self._untried]
            if len(tried) < len(batch) and not (tried and self._has_asked):
                self._has_asked = True
                raise StepFullError(shapes)
            policy, self._has_asked = self._policy, False
            self._spend(
                max(len(batch) / policy.pods_per_step, len(shapes) / policy.shapes_per_step)
            )
            yield tried
            fruitless.update(pod.uid for pod in tried)

    def _spend(self, share: float) -> None:
        if self._spent >= 1:
            raise StepFullError
        self._spent += share

    def _with_the_first(self, pods: list[Pod], solver: Solver) -> list[Pod]:
        """Return the pods that compete with the first for some quota, even indirectly."""
        offerings, members = solver.offerings, self._state.loans.cohort_members
        if len(offerings.items) <= _MANY_OFFERINGS:
            return pods
        masks = {shape: offerings.compatible(shape) for shape in {pod.shape for pod in pods}}
        cohorts = {
            key: {id(members[pool]) for pool in offerings.pools_of(mask)}
            for key, mask in {id(mask): mask for mask in masks.values()}.items()
        }
        reached = set(cohorts[id(masks[pods[0].shape])])
        while more := [own for own in cohorts.values() if own & reached and not own <= reached]:
            reached.update(*more)
        return [pod for pod in pods if cohorts[id(masks[pod.shape])] <= reached]


def first_batch(pods: Sequence[Pod], policy: PoolPolicy) -> list[Pod]:
    """Return as many of the first pods as one step may pack."""
    batch, shapes = [], set[Shape]()
    for pod in pods[: policy.pods_per_step]:
        shapes.add(pod.shape)
        if len(shapes) > policy.shapes_per_step:
            break
        batch.append(pod)
    return batch
