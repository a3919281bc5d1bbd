"""Find room for a gang's members on present nodes and on new ones, within one domain."""

import math
from collections.abc import Collection, Container, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.api.core.pod import Pod, Shape
from moorage.api.meta.quantity import CPU, MEMORY
from moorage.api.meta.selectors import HOSTNAME, Selector
from moorage.ledger.arrays import Mask, Rows
from moorage.placement.select import PodPlacement
from moorage.placement.trial import assume_in_trial
from moorage.pools.cohort.admission import QuotaSnapshot
from moorage.pools.gangs.pending import PendingGang
from moorage.pools.machine import Machine, Phase, planned_machine
from moorage.pools.offerings import OfferingKey, Offerings
from moorage.pools.provisioning.solver import PlannedClaim, Results, Solver
from moorage.pools.state import PoolState


class Terms(NamedTuple):
    """The quota and stock that a gang's new nodes may draw on."""

    borrowing: bool = False
    withheld: Collection[str] = ()  # These pools lend nothing.
    barred: Collection[OfferingKey] = ()
    without: Sequence[Machine] = ()  # These machines are taken to have gone.


class GangPlan(NamedTuple):
    """Where the members would go. It may fall short of the gang's minimum."""

    domain: str | None
    claims: list[PlannedClaim]  # `placed` may add pods to those that these were packed for.
    placed: list[tuple[Pod, PodPlacement]]  # In an order that their rules allow.
    left: list[Pod]

    @property
    def pods(self) -> list[Pod]:
        return [pod for pod, _ in self.placed]


class GangPacker:
    """Plans for one gang after another.

    `best` changes nothing. `take` keeps a plan's room and quota from the gangs that follow, and
    needs a trial of the ledger around them all.
    """

    def __init__(self, state: PoolState, offerings: Offerings) -> None:
        self._state, self._ledger, self._selection_for = state, state.ledger, state.selection_for
        self.offerings = offerings
        self.claims: list[PlannedClaim] = []
        self._claim_on: dict[int, PlannedClaim] = {}  # By the row of the node that stands for it.
        self._on_existing_nodes: dict[str, int] = {}
        self._pods: list[Pod] = []
        self._quotas: dict[Hashable, QuotaSnapshot] = {}  # On each of the terms, after `claims`.

    def results(self) -> Results:
        return Results(self.claims, self._on_existing_nodes, self._pods)

    def domains(self, gang: PendingGang) -> list[str | None]:
        """Return the domains in which a node could be launched. None stands for anywhere."""
        key, offerings = gang.gang.topology_key, self.offerings
        if gang.domain is not None or not key or key == HOSTNAME:
            return [gang.domain]
        rows = np.flatnonzero(self.suiting(gang))
        firsts = rows[np.unique(offerings.label(key)[rows], return_index=True)[1]]
        labels = (offerings.items[row].labels for row in firsts.tolist())
        return [*sorted(own[key] for own in labels if key in own)]

    def suiting(self, gang: PendingGang) -> Mask:
        """Return the offerings that would take any of the members."""
        masks = {id(mask): mask for mask in map(self.offerings.compatible, gang.shapes)}
        suiting: Mask = np.any(list(masks.values()), axis=0)
        return suiting

    def best(self, gang: PendingGang, terms: Terms) -> GangPlan:
        """Return the plan that places the most members, and of those the cheapest."""
        plans = [self._in_domain(gang, domain, terms) for domain in self.domains(gang)]
        if len(plans) > 1:
            return min(plans, key=self._rank)
        return plans[0] if plans else GangPlan(None, [], [], gang.pods)

    def take(self, gang: PendingGang, plan: GangPlan) -> None:
        awaited_by = gang.gang.key.text
        for claim in plan.claims:
            self.claims.append(claim._replace(pods=[], gang=awaited_by))
            self._claim_on[self._add_node(claim, len(self.claims))] = self.claims[-1]
            for quotas in self._quotas.values():
                quotas.debit(claim.offering_row)
        for pod, placement in plan.placed:
            assume_in_trial(self._ledger, pod, placement)
            self._pods.append(pod)
            if on_claim := self._claim_on.get(placement.row):
                on_claim.pods.append(pod)
            else:
                self._on_existing_nodes[pod.uid] = placement.row

    def quotas(self, terms: Terms, claims: Sequence[PlannedClaim] = ()) -> QuotaSnapshot:
        """Return what is left after the plans that were taken, and after these claims."""
        gone = tuple(old.name for old in terms.without)
        key = frozenset(terms.withheld), frozenset(terms.barred), gone
        if key not in self._quotas:
            left = self._state.quotas(self.offerings, terms.without, terms.withheld, terms.barred)
            self._quotas[key] = left
            for claim in self.claims:
                left.debit(claim.offering_row)
        quotas = self._quotas[key].copy()
        for claim in claims:
            quotas.debit(claim.offering_row)
        return quotas

    def offerings_in(self, key: str, domain: str | None) -> Mask:
        if domain is None:
            return np.ones(len(self.offerings.items), dtype=np.bool_)
        return self.offerings.having(key, domain)

    def _in_domain(self, gang: PendingGang, domain: str | None, terms: Terms) -> GangPlan:
        plans, rows = [], self._ledger.nodes.rows
        gone = [self._ledger.row_of(old.node.name) for old in terms.without if old.node]
        for pods, present in _approaches(gang, np.setdiff1d(rows, gone) if gone else rows):
            with self._ledger.trial():
                plans.append(self._attempt(gang, pods, domain, present, terms))
            if plans[-1].placed and not gang.shortfall(plans[-1].pods):
                return plans[-1]
        return max(plans, key=lambda plan: len(plan.placed))

    def _attempt(
        self, gang: PendingGang, pods: list[Pod], domain: str | None, rows: Rows, terms: Terms
    ) -> GangPlan:
        """Place the members that must keep to the domain, and then the others."""
        plan, key, nodes = GangPlan(domain, [], [], []), gang.gang.topology_key, self._ledger.nodes
        confined = [pod for pod in pods if gang.gang.confines(pod.shape)]
        place = partial(self._place, plan, gang.launchable, terms)
        within = rows[:0]
        if domain is not None:
            within = rows[nodes.selected_by(Selector.of({key: domain}), rows)]
        if key != HOSTNAME:
            place(confined, within, self.offerings_in(key, domain))
        elif domain is not None:
            self._fill(plan, confined, within)
        elif all(pod.uid in gang.launchable for pod in confined):
            self._launch(plan, self._solve(plan, confined, within, True, terms, on_one_node=True))
        place([pod for pod in pods if not gang.gang.confines(pod.shape)], rows, True)
        return plan._replace(left=_unplaced(gang.pods, plan))

    def _place(
        self,
        plan: GangPlan,
        launchable: Container[str],
        terms: Terms,
        pods: list[Pod],
        rows: Rows,
        among: Mask | bool,
    ) -> None:
        """Fill the present nodes in `rows`, and then launch for as long as that places a member."""
        while pods := self._fill(plan, pods, rows):
            wanted = [pod for pod in pods if pod.uid in launchable]
            if not (new_rows := self._launch(plan, self._solve(plan, wanted, rows, among, terms))):
                break
            pods, rows = _unplaced(pods, plan), np.union1d(rows, new_rows)

    def _fill(self, plan: GangPlan, pods: list[Pod], rows: Rows) -> list[Pod]:
        """Put the pods on these nodes, and return those that fit none."""
        left, refused = [], set[Shape]()
        for pod in pods:
            selection = None if pod.shape in refused else self._selection_for(pod)
            if selection and (placement := selection.choose_among(rows)):
                assume_in_trial(self._ledger, pod, placement)
                plan.placed.append((pod, placement))
            else:
                refused.add(pod.shape)
                left.append(pod)
        return left

    def _solve(
        self,
        plan: GangPlan,
        pods: list[Pod],
        rows: Rows,
        among: Mask | bool,
        terms: Terms,
        *,
        on_one_node: bool = False,
    ) -> Results:
        """Plan claims on nominal quota, or on loan if there is none and the terms allow that."""
        new_quotas = partial(self.quotas, terms, plan.claims)
        pods = [pod for pod in pods if not pod.shape.reservation_options.affinity]
        for borrowing in (False, True) if terms.borrowing else (False,):
            solver = Solver(self._ledger, new_quotas, rows, borrowing=borrowing)
            results = (solver.solve_on_one_node if on_one_node else solver.solve)(pods, among)
            if results.new_claims:
                break
        return results

    def _launch(self, plan: GangPlan, results: Results) -> list[int]:
        """Add the claims' nodes and their pods. Return the nodes' rows, if each takes a pod."""
        row_of, new_rows = dict(results.on_existing_nodes), list[int]()
        for claim in results.new_claims:
            number = len(self.claims) + len(plan.claims) + len(new_rows) + 1
            new_rows.append(self._add_node(claim, number))
            row_of.update((pod.uid, new_rows[-1]) for pod in claim.pods)
        placed = []
        for pod in results.pods:
            if placement := self._selection_for(pod).placement_on(row_of[pod.uid]):
                assume_in_trial(self._ledger, pod, placement)
                placed.append((pod, placement))
        if not {placement.row for _, placement in placed}.issuperset(new_rows):
            return []
        plan.placed.extend(placed)
        plan.claims.extend(results.new_claims)
        return new_rows

    def _add_node(self, claim: PlannedClaim, number: int) -> int:
        node = self.offerings.as_node(claim.offering_row, f"gang/{number}")
        self._ledger.set_node(node.name, replace(node, in_flight=True))
        return self._ledger.row_of(node.name)

    def _rank(self, plan: GangPlan) -> tuple[int, float, float]:
        """Weight outranks price here, as it does for a single pod."""
        items = [self.offerings.items[claim.offering_row] for claim in plan.claims]
        weight = min((item.pool.weight for item in items), default=math.inf)
        price = sum(item.instance.offering.price for item in items)
        if self._state.loans.hardware:  # Prepaid quota may cover some of them.
            new = [
                planned_machine(f"new/{index}", Phase.PLANNED, item, claim.lenders, math.inf)
                for index, (item, claim) in enumerate(zip(items, plan.claims, strict=True))
            ]
            price = self._state.loans_if(plus=new).bill()
        return len(plan.left), -weight, round(price, 9)


def _approaches(gang: PendingGang, rows: Rows) -> Iterator[tuple[list[Pod], Rows]]:
    """Yield the members to place and the present nodes to use, until one way is enough."""
    # The members that no node can be launched for have the first pick of the present ones.
    pods = sorted(
        gang.pods, key=lambda pod: (pod.uid not in gang.launchable, _size(pod)), reverse=True
    )
    yield pods, rows
    # A member on a present node may draw the others to where no node can be launched.
    if len(rows) and any(shape.terms or shape.spreads for shape in gang.shapes):
        yield pods, rows[:0]
    smallest = gang.needed_of(pods[::-1])
    if len(smallest) < len(pods) and (len(gang.shapes) > 1 or gang.gang.topology_key == HOSTNAME):
        yield smallest[::-1], rows


def _unplaced(pods: list[Pod], plan: GangPlan) -> list[Pod]:
    placed = {pod.uid for pod, _ in plan.placed}
    return [pod for pod in pods if pod.uid not in placed]


def _size(pod: Pod) -> tuple[int, int, int]:
    requests = pod.shape.needs.requests
    devices = sum(amount for name, amount in requests.items() if "/" in name)
    return devices, requests.get(CPU, 0), requests.get(MEMORY, 0)
