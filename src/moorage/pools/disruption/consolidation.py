"""Where the pods of some nodes would go without them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.api.core.pod import Pod, Shape
from moorage.api.karpenter.labels import BORROWED_FROM, CAPACITY_TYPE, POOL
from moorage.api.meta.quantity import CPU, MEMORY
from moorage.ledger.arrays import Mask, Rows, as_rows
from moorage.ledger.holds import PodInfo
from moorage.placement.framework import IncomingPod
from moorage.placement.plugins import taint_toleration
from moorage.placement.plugins.node_resources import Demand
from moorage.placement.select import NodeSelections
from moorage.pools.disruption.candidates import DisruptionCandidate
from moorage.pools.offerings.offerings import Offerings
from moorage.pools.provisioning.preferences import MetPreferences
from moorage.pools.provisioning.solver import NO_RESULTS, Results
from moorage.pools.state import Machine
from moorage.pools.store import Store

ReschedulablePod = tuple[PodInfo, Pod]  # A pod where it is, and with what it asks of its next node.
Price = Literal["less", "any"]


class Relocation(NamedTuple):
    machines: Sequence[Machine]
    seats: list[tuple[Pod, str]]  # On nodes that are there.
    order: Results = NO_RESULTS
    offerings: Offerings | None = None


class Relocator:
    def __init__(
        self, store: Store, selections: NodeSelections, waiting: Callable[[], Iterable[Shape]]
    ) -> None:
        self._waiting = waiting
        self._store, self._selections, self._ledger = store, selections, store.ledger

    def for_nothing(self, machines: Sequence[Machine]) -> Relocation | None:
        """With no new node."""
        return self._relocate(machines, self._evacuees(machines), None)

    def for_less(self, machines: Sequence[Machine]) -> Relocation | None:
        """With no new node, or with one that makes the bill strictly smaller."""
        return self._relocate(machines, self._evacuees(machines), "less")

    def at_any_price(self, machines: Sequence[Machine]) -> Relocation | None:
        """The pods keep their wishes if they can."""
        evacuees = self._evacuees(machines)
        plain = [(pod_info, pod_info.pod) for pod_info, _ in evacuees]
        return self._relocate(machines, evacuees, "any") or self._relocate(machines, plain, "any")

    def _evacuees(self, machines: Sequence[Machine]) -> list[ReschedulablePod]:
        granted, evacuees = MetPreferences(self._ledger), []
        for machine in machines:
            for pod_info in DisruptionCandidate(self._ledger, machine).movable:
                pod, shape = pod_info.pod, granted.shape_of(pod_info)
                wishful = pod if shape is pod.shape else replace(pod, shape=shape)
                evacuees.append((pod_info, wishful))
        return sorted(evacuees, key=lambda each: _largest_first(each[1]))

    def _relocate(
        self, machines: Sequence[Machine], evacuees: list[ReschedulablePod], price: Price | None
    ) -> Relocation | None:
        ledger = self._ledger
        is_staying = np.ones(len(ledger.nodes.nodes), dtype=np.bool_)
        is_staying[[ledger.row_of(each.node.name) for each in machines if each.node]] = False
        if price is None and evacuees and not self._has_room(evacuees[0][0], is_staying):
            return None  # As for most nodes of a well packed cluster.
        seats, homeless = [], []
        with ledger.trial():
            for pod_info, _ in evacuees:
                ledger.remove(pod_info)
            for pod_info, pod in (each for each in evacuees if each[1].shape.controller):
                if len(rows := self._homes(pod.shape, pod_info.row, is_staying)):
                    row = self._fullest(rows)
                    ledger.add(PodInfo(pod_info.pod, pod_info.shape, row))
                    seats.append((pod, ledger.nodes.names[row]))
                elif price is None:
                    return None
                else:
                    homeless.append(pod)
            if not homeless:
                return Relocation(machines, seats)
            offerings = self._store.offerings(pod.shape for pod in homeless)
            order = self._shop(machines, homeless, offerings, must_save=price == "less")
        return Relocation(machines, seats, order, offerings) if order.new_claims else None

    def _has_room(self, pod_info: PodInfo, is_staying: Mask) -> bool:
        rows = self._ledger.nodes.rows
        demand = Demand(IncomingPod(self._ledger, pod_info.shape))
        return bool(is_staying[rows[demand.fits(rows)]].any())

    def _homes(self, shape: Shape, old_row: int, is_staying: Mask) -> Rows:
        """A pod is not moved to a node that prefers to keep it off, unless its own does too."""
        fit = self._selections.ordinary(shape).fit
        rows = fit.feasible(fit.allowed.rows)
        rows = rows[is_staying[rows]]
        if len(rows) and taint_toleration.softly_tolerated(fit.incoming, as_rows([old_row])).all():
            return rows[taint_toleration.softly_tolerated(fit.incoming, rows)]
        return rows

    def _fullest(self, rows: Rows) -> int:
        return int(rows[self._ledger.resources.cpu.free[rows].argmin()])

    def _shop(
        self, machines: Sequence[Machine], pods: list[Pod], offerings: Offerings, *, must_save: bool
    ) -> Results:
        store, no_nodes = self._store, self._ledger.nodes.rows[:0]
        among = offerings.holding(pods)
        if must_save and not (among := self._worth_a_look(machines, offerings, among)).any():
            return NO_RESULTS
        may_borrow = any(map(store.loans.lenders_of, machines))
        for borrowing in (False, True) if may_borrow else (False,):
            shopping = store.shopping(offerings, no_nodes, borrowing=borrowing, without=machines)
            order = shopping.solve_on_one_node(pods, among) if must_save else shopping.solve(pods)
            if len(order.pods) == len(pods) and (
                not must_save or self._saves(machines, order, offerings)
            ):
                return order
        return NO_RESULTS

    def _worth_a_look(self, machines: Sequence[Machine], offerings: Offerings, among: Mask) -> Mask:
        loans, pools = self._store.loans, self._store.inventory.pools
        prices = [loans.price_of(each) for each in machines]
        if None in prices or not any(prices):
            return np.zeros_like(among)
        if not any(account.member.prepaid for account in loans.accounts.values()):
            among = among & (offerings.prices < sum(filter(None, prices)) - 1e-9)
        if not among.any():
            return among
        # Chasing the cheapest spot price leads to the machines most often taken back.
        if all(each.labels.get(CAPACITY_TYPE) == "spot" for each in machines):
            among = among & ~offerings.having(CAPACITY_TYPE, "spot")
        # A pod that waits for such a node would take it from those that it was bought for.
        for shape in self._waiting():
            if not (shape.claims or any(each.required for each in shape.terms + shape.spreads)):
                among = among & ~offerings.compatible(shape)
        # Weight outranks price here as it did when the nodes were launched.
        weight = max(pools[each.pool].weight * pools[each.pool].launches for each in machines)
        heavy = (name for name, pool in pools.items() if pool.weight >= weight)
        return offerings.meeting_min_values(among & offerings.having(POOL, *heavy))

    def _saves(self, machines: Sequence[Machine], order: Results, offerings: Offerings) -> bool:
        (purchase,) = order.new_claims
        offer, annotations = (
            offerings.items[purchase.offering_row],
            {BORROWED_FROM: ",".join(purchase.lenders)},
        )
        new = Machine("", offer.labels, offer.size, {}, np.inf, annotations)
        return self._store.loans_without(machines, [new]).bill() < self._store.loans.bill() - 1e-9


def _largest_first(pod: Pod) -> tuple[int, int, str, str]:
    requests = pod.shape.needs.requests
    return -requests.get(CPU, 0), -requests.get(MEMORY, 0), *pod.key
