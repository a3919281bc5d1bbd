"""Search all nodes for consolidations, a few at a time, and remember what was tried in vain."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from moorage.api.core.pod import Shape
from moorage.api.karpenter.labels import CAPACITY_TYPE, INSTANCE_TYPE, POOL
from moorage.api.meta.selectors import ZONE
from moorage.api.reasons import UNDERUTILIZED
from moorage.ledger.holds import PodInfo
from moorage.pools.disruption.budgets import NodeBudgets
from moorage.pools.disruption.candidates import DisruptionCandidate
from moorage.pools.disruption.consolidation import DisruptionCommand, Rescheduler
from moorage.pools.disruption.savings import NodeWaste, ResourcePrices, least_saving, rank_by_waste
from moorage.pools.machine import Machine
from moorage.pools.state import PoolState

_MOST_AT_ONCE = 100
_FRESH_REPACKS = 20  # A sweep tries this many repacks' worth of fresh nodes that look wasteful.
_RESTS_REMEMBERED = 5  # A failure is remembered for this many of the rests that its work earns.
_WORK_TO_LOOK = 0.1  # At whether one node may be consolidated.

# This returns the node of the machine with that name, if it may be consolidated now. Its
# pool's budgets must allow at least one drain.
FindCandidate = Callable[[str], DisruptionCandidate | None]


class Method(Enum):
    DELETE = auto()  # Each node's pods go to the nodes that remain.
    REPACK = auto()  # The pods of several nodes go to any number of new ones.
    MERGE = auto()  # The pods of several nodes go to one new one.
    REPLACE = auto()  # The pods of one node go to any number of new ones.


class _Pass(NamedTuple):
    """One method, and the machines that it has yet to be tried on."""

    method: Method
    names: deque[str]
    # These nodes take no pods, since they are likely to go themselves.
    closed: frozenset[str] = frozenset()


class FailedAttempts:
    """Remembers the groups of nodes for which a method found no saving.

    The next sweep tries a group again if its own pods or the terms of launching have changed. Other
    changes are less likely to help, so after them all groups are forgotten together, and later.
    """

    def __init__(self, state: PoolState) -> None:
        self._state = state
        self._attempts: set[Hashable] = set()
        self._terms: object = None
        self._version: object = None  # The cluster's, at the oldest attempt.
        self._kept_until = -math.inf

    def follow(self, waiting: Sequence[Shape], version: object, now: float) -> None:
        """Forget all attempts if what may be launched has changed."""
        terms = self._state.digest, set(self._state.unavailable), set(waiting)
        if terms != self._terms:
            self._terms, self._attempts = terms, set()
        if not self._attempts:
            self._version, self._kept_until = version, now

    def __contains__(self, key: Hashable) -> bool:
        return key in self._attempts

    def add(self, key: Hashable, work: float) -> None:
        self._attempts.add(key)
        self._kept_until += _RESTS_REMEMBERED * work * self._state.policy.rest_seconds_per_pod

    def outdated_at(self, version: object) -> float:
        """Return when to try everything again. The more work that is, the later it is done."""
        return self._kept_until if self._attempts and version != self._version else math.inf

    def clear(self) -> None:
        self._attempts.clear()


class _Step(NamedTuple):
    """What is valid for one step of a sweep."""

    find: FindCandidate
    budgets: NodeBudgets
    rescheduler: Rescheduler
    most_work: float  # No further simulation is begun after this much. See `Rescheduler.work`.

    @property
    def may_go_on(self) -> bool:
        return self.rescheduler.work < self.most_work

    def look_at(self, name: str) -> DisruptionCandidate | None:
        self.rescheduler.work += _WORK_TO_LOOK
        return self.find(name)

    def has_room_for(self, node: DisruptionCandidate, taken: Sequence[Machine]) -> bool:
        """Say whether the pools' budgets let the node be drained together with those taken."""
        machines = [*taken, node.machine]
        return len(self.budgets.within(machines, UNDERUTILIZED)) == len(machines) <= _MOST_AT_ONCE


class Sweep:
    """Tries each method on each node once. It keeps its place from one step to the next.

    A sweep holds only names, so each node is looked at as it is when its turn comes.
    """

    def __init__(
        self,
        state: PoolState,
        failed: FailedAttempts,
        candidates: Sequence[DisruptionCandidate],
        fresh: frozenset[str],
    ) -> None:
        """The machines in `fresh` were packed just now, so they are only deleted or merged."""
        self._state, self._ledger, self._failed = state, state.ledger, failed
        self._prices = ResourcePrices()
        movable = sum(len(node.reschedulable) for node in candidates)
        self._most_pods = state.policy.repack_size(movable)
        self.work = _WORK_TO_LOOK * len(candidates)  # What the sweep has cost so far.
        ranked = rank_by_waste(state, candidates, self._prices)
        dear = (node.candidate.machine.node for node in ranked if node.is_overpriced)
        closed = frozenset(node.name for node in dear if node)
        ranked = list(_with_few_fresh(ranked, fresh, state.policy.pods_per_repack))
        settled = [node for node in ranked if node.candidate.machine.name not in fresh]
        wasteful = [node for node in settled if node.is_wasteful]
        # Volumes and spread keep many pods in their zones, so nodes of one zone pack best together.
        keys = POOL, CAPACITY_TYPE
        groups = (*_alike(wasteful, *keys, ZONE), *_alike(wasteful, *keys))
        self._passes = deque(
            [
                _Pass(Method.DELETE, _names(ranked), closed),
                *(_Pass(Method.REPACK, _names(nodes), closed) for nodes in groups),
                _Pass(Method.DELETE, _names(ranked if closed else [])),
                _Pass(Method.MERGE, _names(ranked)),
                _Pass(Method.REPLACE, _names(settled)),
            ]
        )

    @property
    def is_over(self) -> bool:
        return not self._passes

    def step(
        self, find: FindCandidate, budgets: NodeBudgets, waiting: Sequence[Shape]
    ) -> DisruptionCommand | None:
        """Do a bounded amount of work, and return the first command that it finds."""
        rescheduler, command = Rescheduler(self._state, waiting, self._prices), None
        # The last simulation of a step may be of a whole group, so half as much comes before it.
        step = _Step(find, budgets, rescheduler, most_work=self._most_pods / 2)
        while self._passes and step.may_go_on and not command:
            current = self._passes[0]
            if not current.names:
                self._passes.popleft()
            elif current.method is Method.DELETE:
                command = self._delete(current, step)
            else:
                command = self._replace(current, step)
        self.work += rescheduler.work
        return command

    def _delete(self, current: _Pass, step: _Step) -> DisruptionCommand | None:
        """Gather the next nodes whose pods fit on the others, each given those before it."""
        ledger, closed, filled = self._ledger, current.closed, set[str]()
        whole = DisruptionCommand([], [])
        with ledger.trial():
            while current.names and step.may_go_on:
                name = current.names.popleft()
                machine = self._state.by_name.get(name)
                if machine and machine.node and machine.node.name in filled:
                    continue
                if not (node := step.look_at(name)) or not self._is_worth_deleting(node):
                    continue
                if not step.has_room_for(node, whole.machines):
                    current.names.appendleft(name)
                    break
                if not (command := self._attempt(current, [node], step, closed)):
                    continue
                for pod, target in command.placements:
                    ledger.put(PodInfo(pod, ledger.pods[pod.uid].shape, ledger.row_of(target)))
                    filled.add(target)
                closed |= {ledger.nodes.names[node.row]}
                placements = whole.placements + command.placements
                whole = DisruptionCommand([*whole.machines, node.machine], placements)
        return whole if whole.machines else None

    def _is_worth_deleting(self, node: DisruptionCandidate) -> bool:
        """Judge by the list price, since prepaid quota that comes free is worth that to others."""
        price = self._state.catalog.price_of(node.machine.labels)
        return not price or price >= least_saving(self._state, [node], price)

    def _replace(self, current: _Pass, step: _Step) -> DisruptionCommand | None:
        """Try the next group of nodes. If that fails, its two parts are tried next."""
        group = self._next_group(current, step)
        if len(group) < (1 if current.method is Method.REPLACE else 2):
            return None
        if command := self._attempt(current, group, step, current.closed):
            return self._sparing_equal_nodes(command, current, group, step)
        if len(group) > 2:
            names = [node.machine.name for node in group]
            # The first part is the largest power of two, since node sizes go by those.
            middle = 2 ** math.floor(math.log2(len(group) - 1))
            parts = names[middle:], names[:middle]
            self._passes.extendleft(current._replace(names=deque(part)) for part in parts)
        return None

    def _next_group(self, current: _Pass, step: _Step) -> list[DisruptionCandidate]:
        """Take the next nodes that may be drained together, or a single one to be replaced."""
        group, pods = list[DisruptionCandidate](), 0
        while current.names and not (group and current.method is Method.REPLACE):
            if node := step.look_at(current.names[0]):
                pods += len(node.reschedulable)
                has_room = step.has_room_for(node, [other.machine for other in group])
                # Two nodes always make a group, or those with many pods would never be merged.
                if (len(group) > 1 and pods > self._most_pods) or (group and not has_room):
                    break
                group.append(node)
            current.names.popleft()
        return group

    def _sparing_equal_nodes(
        self,
        command: DisruptionCommand,
        current: _Pass,
        group: list[DisruptionCandidate],
        step: _Step,
    ) -> DisruptionCommand:
        """Keep and fill an old node in place of a new one of its type, if that saves as much."""
        bought = Counter(_product(new) for new in command.new_machines())
        going, closed = [], set(current.closed)
        for node in reversed(group):
            bought[_product(node.machine)] -= 1
            if bought[_product(node.machine)] < 0:
                going.append(node)
            else:
                closed.discard(self._ledger.nodes.names[node.row])
        if 0 < len(going) < len(group):
            smaller = self._attempt(current, going[::-1], step, frozenset(closed))
            if smaller and smaller.saving(self._state) >= command.saving(self._state) - 1e-9:
                return smaller
        return command

    def _attempt(
        self, current: _Pass, group: list[DisruptionCandidate], step: _Step, closed: frozenset[str]
    ) -> DisruptionCommand | None:
        """Try the pass's method on the group, unless that has failed with the same pods."""
        method, rescheduler = current.method, step.rescheduler
        generations = self._ledger.row_generations
        nodes = ((node.machine.name, generations[node.row]) for node in group)
        if (key := (method, bool(current.closed), *nodes)) in self._failed:
            return None
        machines, work = [node.machine for node in group], rescheduler.work
        if method is Method.DELETE:
            command = rescheduler.delete(machines, closed)
        else:
            command = rescheduler.replace_for_less(machines, closed, by_one=method is Method.MERGE)
        if not command:
            self._failed.add(key, rescheduler.work - work)
        return command


def _with_few_fresh(
    ranked: Iterable[NodeWaste], fresh: Collection[str], pods_per_repack: int
) -> Iterator[NodeWaste]:
    """Yield the nodes, but of the fresh ones only the first, and very few that waste little.

    After a large purchase, trying them all costs more than buying did. If one of the first can go,
    another sweep follows and tries the next.
    """
    pods_left = {True: _FRESH_REPACKS * pods_per_repack, False: pods_per_repack}  # By is_wasteful.
    for node in ranked:
        if node.candidate.machine.name not in fresh:
            yield node
        elif pods_left[node.is_wasteful] > 0:
            pods_left[node.is_wasteful] -= len(node.candidate.reschedulable)
            yield node


def _product(machine: Machine) -> tuple[str | None, ...]:
    return tuple(map(machine.labels.get, (POOL, INSTANCE_TYPE, CAPACITY_TYPE)))


def _names(nodes: Iterable[NodeWaste]) -> deque[str]:
    return deque(node.candidate.machine.name for node in nodes)


def _alike(nodes: Iterable[NodeWaste], *keys: str) -> Iterable[list[NodeWaste]]:
    """Group the nodes that agree in these labels, keeping their order."""
    groups = defaultdict[tuple[str | None, ...], list[NodeWaste]](list)
    for node in nodes:
        groups[tuple(map(node.candidate.machine.labels.get, keys))].append(node)
    return groups.values()
