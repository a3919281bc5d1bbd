"""Work out where the pods of some nodes would go without them, and whether that is cheaper."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.api.core.pod import Pod, Shape
from moorage.api.karpenter.labels import CAPACITY_TYPE, POOL
from moorage.api.meta.quantity import CPU, MEMORY
from moorage.ledger.arrays import Mask, Rows, as_rows
from moorage.ledger.holds import PodInfo
from moorage.placement.filter import allowed_nodes
from moorage.placement.framework import IncomingPod
from moorage.placement.plugins import taint_toleration
from moorage.placement.plugins.node_resources import Demand
from moorage.pools.devices import free_own_devices
from moorage.pools.disruption.candidates import DisruptionCandidate
from moorage.pools.disruption.savings import ResourcePrices, least_saving, total_requests, worth
from moorage.pools.machine import Machine, Phase, planned_machine
from moorage.pools.offerings import Offerings
from moorage.pools.provisioning.solver import NO_RESULTS, Results, Solver
from moorage.pools.provisioning.topology import MetPreferences
from moorage.pools.state import PoolState

# Work is counted in pods that are tried against every rule. These say what else costs as much.
_WORK_TO_ESTIMATE = 0.05  # For each pod.
_WORK_TO_SOLVE = 15


class DisruptionCommand(NamedTuple):
    """Some machines to drain, and where their pods are to go."""

    machines: Sequence[Machine]
    placements: list[tuple[Pod, str]]  # The pods that fit present nodes.
    results: Results = NO_RESULTS  # The claims for the others.
    offerings: Offerings | None = None

    @property
    def pods_moved(self) -> int:
        return len(self.placements) + len(self.results.pods)

    def new_machines(self) -> list[Machine]:
        items = self.offerings.items if self.offerings else ()
        return [
            planned_machine(f"new/{index}", Phase.PLANNED, items[row], lenders, math.inf)
            for index, (row, _, lenders, _) in enumerate(self.results.new_claims)
        ]

    def saving(self, state: PoolState) -> float:
        """Return by how much the hourly bill falls, given what prepaid quota would then cover."""
        after = state.loans_if(without=self.machines, plus=self.new_machines())
        return state.loans_if().bill() - after.bill()


class Rescheduler:
    """Simulates removing machines. A method returns None if some pod would then get no node.

    No pod is moved to a node whose name is in `closed`.
    """

    def __init__(
        self, state: PoolState, waiting: Sequence[Shape], prices: ResourcePrices | None = None
    ) -> None:
        self._state, self._ledger, self._waiting = state, state.ledger, waiting
        self._prices = prices or ResourcePrices()
        self._closed_rows: dict[frozenset[str], Rows] = {}  # Thousands of nodes may be closed.
        self.work = 0.0  # What the simulations so far have cost.

    def delete(
        self, machines: Sequence[Machine], closed: frozenset[str] = frozenset()
    ) -> DisruptionCommand | None:
        """Return a command that moves the machines' pods onto the nodes that remain."""
        pods, rows = self._pods_of(machines), self._open_rows(machines, closed)
        if next(self._without_room(pods, rows), None):
            return None  # This quick look settles it for most nodes of a well packed cluster.
        with self._ledger.trial():
            placements, unplaced = self._move(self._with_met_preferences(pods), rows)
        return None if unplaced else DisruptionCommand(machines, placements)

    def replace_for_less(
        self, machines: Sequence[Machine], closed: frozenset[str] = frozenset(), *, by_one: bool
    ) -> DisruptionCommand | None:
        """Return a command that saves enough by replacing the machines, if `by_one` with one."""
        pods, rows = self._pods_of(machines), self._open_rows(machines, closed)
        prices = [self._state.loans.price_of(old) for old in machines]
        price = 0 if None in prices else sum(filter(None, prices))
        nodes = [DisruptionCandidate(self._ledger, machine) for machine in machines]
        needed = least_saving(self._state, nodes, price)
        most = price - needed  # What the new nodes may cost.
        if most < 0:
            return None
        rest = list(self._without_room(pods, rows))
        # A named claim keeps its pod off every offering, until `_move` has freed it.
        rest = [pod for pod in rest if not pod.shape.named_claims]
        if rest and not self._choices(machines, rest, most, by_one=by_one)[1].any():
            return None
        with self._ledger.trial():
            placements, unplaced = self._move(self._with_met_preferences(pods), rows)
            if not unplaced:
                return DisruptionCommand(machines, placements)
            offerings, among = self._choices(machines, unplaced, most, by_one=by_one)
            # To save money, the new nodes borrow only if an old pool does.
            may_borrow = any(+self._state.loans.accounts[old.pool].borrowed for old in machines)
            for solver in self._solvers(machines, offerings, may_borrow) if among.any() else ():
                for results in self._packings(solver, unplaced, offerings, among, by_one=by_one):
                    command = DisruptionCommand(machines, placements, results, offerings)
                    if command.pods_moved == len(pods) and command.saving(self._state) >= needed:
                        return command
        return None

    def replace_at_any_price(
        self, machines: Sequence[Machine], in_pool: str = ""
    ) -> DisruptionCommand | None:
        """Return a command that replaces the machines, keeping pods' met preferences if it can."""
        relaxed, rows = self._pods_of(machines), self._open_rows(machines, frozenset())
        for pods in (self._with_met_preferences(relaxed), relaxed):
            with self._ledger.trial():
                placements, unplaced = self._move(pods, rows)
                if not unplaced:
                    return DisruptionCommand(machines, placements)
                offerings = self._state.offerings(pod.shape for pod in unplaced)
                among = offerings.having(POOL, in_pool) if in_pool else True
                for solver in self._solvers(machines, offerings, may_borrow=True):
                    if len((results := solver.solve(unplaced, among)).pods) == len(unplaced):
                        return DisruptionCommand(machines, placements, results, offerings)
        return None

    def _pods_of(self, machines: Sequence[Machine]) -> list[Pod]:
        nodes = (DisruptionCandidate(self._ledger, machine) for machine in machines)
        return sorted((pod for node in nodes for pod in node.pods), key=_largest_first)

    def _with_met_preferences(self, pods: list[Pod]) -> list[Pod]:
        """Return the pods with the preferences that they now meet made required."""
        met = MetPreferences(self._ledger)
        shapes = ((pod, met.shape_of(self._ledger.pods[pod.uid])) for pod in pods)
        return [pod if shape is pod.shape else replace(pod, shape=shape) for pod, shape in shapes]

    def _open_rows(self, machines: Sequence[Machine], closed: frozenset[str]) -> Rows:
        nodes = self._ledger.nodes
        if closed not in self._closed_rows:
            self._closed_rows[closed] = self._rows_of(closed)
        is_open = np.ones(len(nodes.nodes), dtype=np.bool_)
        is_open[self._closed_rows[closed]] = False
        is_open[self._rows_of(old.node.name for old in machines if old.node)] = False
        rows: Rows = nodes.rows[is_open[nodes.rows]]
        return rows

    def _rows_of(self, names: Iterable[str]) -> Rows:
        row_of = self._ledger.nodes.row_of
        return as_rows([row_of[name] for name in names if name in row_of])

    def _without_room(self, pods: list[Pod], rows: Rows) -> Iterator[Pod]:
        """Yield the pods that these nodes would not take, by labels, taints, CPU and memory."""
        resources = self._ledger.resources
        cpu, memory = resources.cpu.free[rows].clip(0), resources.memory.free[rows].clip(0)
        for pod in pods:
            if pod.shape.reservation_options.ignores or not pod.shape.controller:
                continue  # It may use room that is not counted here, or needs none.
            self.work += _WORK_TO_ESTIMATE
            requests = pod.shape.needs.requests
            wanted_cpu, wanted_memory = requests.get(CPU, 0), requests.get(MEMORY, 0)
            # In a well packed cluster, room rules out most nodes, and is the quickest to check.
            if len(fitting := ((cpu >= wanted_cpu) & (memory >= wanted_memory)).nonzero()[0]):
                is_allowed = allowed_nodes(IncomingPod(self._ledger, pod.shape)).mask
                fitting = fitting[is_allowed[rows[fitting]]]
            if len(fitting):
                fullest = fitting[cpu[fitting].argmin()]
                cpu[fullest] -= wanted_cpu
                memory[fullest] -= wanted_memory
            else:
                yield pod

    def _move(self, pods: list[Pod], rows: Rows) -> tuple[list[tuple[Pod, str]], list[Pod]]:
        """Move the pods in the ledger. Return where they went, and those that fit no such node."""
        ledger, placements, unplaced = self._ledger, [], []
        self.work += len(pods)
        before = [ledger.pods[pod.uid] for pod in pods]
        for pod_info in before:
            ledger.remove(pod_info)
            # A claim that pods share is never free while they are moved one by one.
            free_own_devices(ledger, [pod_info])
        for pod, pod_info in zip(pods, before, strict=True):
            if not pod.shape.controller:
                continue  # Nothing makes it again.
            if len(fitting := self._destinations(pod.shape, pod_info.row, rows)):
                fullest = int(fitting[ledger.resources.cpu.free[fitting].argmin()])
                ledger.add(PodInfo(pod_info.pod, pod_info.shape, fullest))
                placements.append((pod, ledger.nodes.names[fullest]))
            else:
                unplaced.append(pod)
        return placements, unplaced

    def _destinations(self, shape: Shape, old_row: int, rows: Rows) -> Rows:
        """Return those of the nodes that fit, avoiding PreferNoSchedule if the old node did."""
        if not len(rows := rows[Demand(IncomingPod(self._ledger, shape)).fits(rows)]):
            return rows
        fit = self._state.selections.ordinary(shape).fit
        rows = fit.feasible_given_room(rows[fit.allowed.mask[rows]])
        if len(rows) and taint_toleration.softly_tolerated(fit.incoming, as_rows([old_row])).all():
            return rows[taint_toleration.softly_tolerated(fit.incoming, rows)]
        return rows

    def _solvers(
        self, machines: Sequence[Machine], offerings: Offerings, may_borrow: bool
    ) -> Iterator[Solver]:
        no_nodes = self._ledger.nodes.rows[:0]
        for borrowing in (False, True) if may_borrow else (False,):
            self.work += _WORK_TO_SOLVE
            yield self._state.solver(offerings, no_nodes, borrowing=borrowing, without=machines)

    def _packings(
        self, solver: Solver, pods: list[Pod], offerings: Offerings, among: Mask, *, by_one: bool
    ) -> Iterator[Results]:
        """Yield the packer's nodes, and then one node, which may leave preferences unmet."""
        if not by_one:
            self.work += len(pods)
            yield solver.solve(pods, among)
        if (among := offerings.meeting_min_values(among & offerings.holding(pods))).any():
            self.work += len(pods)
            yield solver.solve_on_one_node(pods, among)

    def _choices(
        self, machines: Sequence[Machine], pods: list[Pod], most: float, *, by_one: bool
    ) -> tuple[Offerings, Mask]:
        """Return what may replace the machines. It is nothing if the pods must cost over `most`."""
        state, pools = self._state, self._state.pools
        offerings = state.offerings(pod.shape for pod in pods)
        self.work += 1
        # Weight outranks price here, as it did when the nodes were launched.
        weight = max(pools[old.pool].weight * pools[old.pool].launches for old in machines)
        heavy = (name for name, pool in pools.items() if pool.weight >= weight)
        among = offerings.having(POOL, *heavy)
        # Chasing the cheapest spot price leads to the machines that are most often taken back.
        if all(old.labels.get(CAPACITY_TYPE) == "spot" for old in machines):
            among = among & ~offerings.having(CAPACITY_TYPE, "spot")
        # Skip offerings that a pending pod fits, or it would take the room of the evicted pods.
        for shape in self._waiting:
            if not (shape.claims or any(rule.required for rule in shape.terms + shape.spreads)):
                among = among & ~offerings.compatible(shape)
        if by_one:
            among = among & offerings.holding(pods)
        # A node on prepaid quota costs less than its list price, so that rules nothing out.
        if not any(account.member.prepaid for account in state.loans.accounts.values()):
            is_too_dear = not by_one and self._cost_more(pods, offerings, among, most)
            among = among & (offerings.prices <= most) & (not is_too_dear)
        return offerings, offerings.meeting_min_values(among)

    def _cost_more(self, pods: list[Pod], offerings: Offerings, among: Mask, most: float) -> bool:
        """Say whether even the lower bound for the pods is over `most`."""
        demand = total_requests(offerings, pods)
        if worth(demand, self._prices.for_demand(offerings, among, demand)) > most:
            return True
        usable = np.any([offerings.compatible(shape) for shape in {pod.shape for pod in pods}], 0)
        return worth(demand, self._prices.for_demand(offerings, among & usable, demand)) > most


def _largest_first(pod: Pod) -> tuple[int, int, str, str]:
    requests = pod.shape.needs.requests
    return -requests.get(CPU, 0), -requests.get(MEMORY, 0), *pod.key
