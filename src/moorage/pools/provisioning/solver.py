"""Turn batches of pods into nodes to buy, one tier of offers after another."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.core.pod import Pod, Shape
from moorage.api.meta.quantity import PODS
from moorage.api.meta.selectors import ZONE
from moorage.ledger.arrays import Mask, Points, Rows
from moorage.ledger.holds import share
from moorage.ledger.ledger import Ledger
from moorage.pools.cohort.admission import QuotaSnapshot, Tier
from moorage.pools.provisioning.binpack import UNCAPPED, NodeFill, Packer, PodBatch
from moorage.pools.provisioning.preferences import require_preferences
from moorage.pools.provisioning.topology import (
    Batch,
    DomainTopology,
    HostnameTopology,
    NodeRequirements,
)


class PlannedClaim(NamedTuple):
    offering_row: int  # Its row in the showroom.
    pods: list[Pod]
    lenders: list[str]


class ClaimBuilder:
    def __init__(self, ledger: Ledger, quotas: QuotaSnapshot, batches: Sequence[Batch]) -> None:
        self.purchases: list[PlannedClaim] = []
        self._quotas, self._batches = quotas, batches
        self._offerings = offerings = quotas.offerings
        self._shapes = shapes = [batch.want.shape for batch in batches]
        self._bench = HostnameTopology(ledger, list(dict.fromkeys(shapes)))
        self._attracted = [lot for lot, each in enumerate(shapes) if self._bench.is_attracted(each)]
        self._zones = Counter(machine.labels.get(ZONE) for machine in quotas.loans.machines)
        self._bought = [0] * len(batches)
        resources = sorted({PODS, *(name for each in shapes for name in each.needs.requests)})
        self._packer = Packer(
            offerings.free_matrix(resources), offerings.prices, self._lots(resources)
        )

    def unserved(self) -> list[Batch]:
        return [b for b, n in zip(self._batches, self._bought, strict=True) if n < len(b.pods)]

    def fill(self, tier: Tier) -> None:
        packer = self._packer
        while wanted := packer.next_load(affordable := self._quotas.available(tier)):
            load = self._allowed_part(wanted, affordable)
            if not load:
                packer.left[next(iter(wanted))] = 0
                continue
            holders = self._holders(load)
            for _ in range(1 if self._bench.has_attractions else packer.copies_of(load)):
                if (among := holders & self._quotas.available(tier)).any():
                    self._buy(load, among)

    def fill_one_node(self, tier: Tier) -> bool:
        """Buy one node for all the pods, or nothing."""
        load = dict(enumerate(self._packer.left.tolist()))
        among = self._holders(load) & self._quotas.available(tier)
        if among.any() and self._allowed_part(load, among) == load:
            self._buy(load, among)
        return bool(self.purchases)

    def _lots(self, resources: list[str]) -> list[PodBatch]:
        bench, lots = self._bench, []
        caps = {shape: bench.cap_of(shape) for shape in dict.fromkeys(self._shapes)}
        families: dict[Hashable, int] = {None: 0}
        for (shape, offers), pods in self._batches:
            key = (bench.family_of(shape), caps[shape]) if caps[shape] < UNCAPPED else None
            demand = [share(shape.needs.requests, name) for name in resources]
            family = families.setdefault(key, len(families))
            lots.append(PodBatch(demand, len(pods), offers, caps[shape], family))
        return lots

    def _holders(self, load: NodeFill) -> Mask:
        holders = self._packer.holders(load)
        # A pod alone has had its choice checked, before quota and zones narrowed it.
        return holders if sum(load.values()) == 1 else self._offerings.meeting_min_values(holders)

    def _allowed_part(self, wanted: NodeFill, affordable: Mask) -> NodeFill:
        """Less the pods that refuse each other, and with those that must be beside them."""
        bench, shapes = self._bench, self._shapes
        wanted = dict(wanted)
        while wanted and not (self._holders(wanted) & affordable).any():
            lot, count = wanted.popitem()
            if count > 1:
                wanted[lot] = count * 3 // 4
        with bench.cleared():
            load = {lot: n for lot, count in wanted.items() if (n := bench.add(shapes[lot], count))}
            for lot in self._attracted if load else ():
                while (count := load.get(lot, 0)) < self._packer.left[lot]:
                    has_room = (self._holders(load | {lot: count + 1}) & affordable).any()
                    if not (has_room and bench.add(shapes[lot], 1)):
                        break
                    load[lot] = count + 1
        return load

    def _buy(self, load: NodeFill, among: Mask) -> None:
        """Of equal offers, the one in the zone with the fewest nodes."""
        offers, zones = self._offerings.items, self._zones
        row = min(
            self._packer.cheapest(among).tolist(), key=lambda r: zones[offers[r].labels[ZONE]]
        )
        zones[offers[row].labels[ZONE]] += 1
        pods: list[Pod] = []
        for lot, count in load.items():
            pods += self._batches[lot].pods[self._bought[lot] : self._bought[lot] + count]
            self._bought[lot] += count
            self._packer.left[lot] -= count
        if self._bench.has_attractions:
            self._bench.note_placed(self._shapes[lot] for lot in load)
        self.purchases.append(PlannedClaim(row, pods, self._quotas.debit(row)))


class Results(NamedTuple):
    new_claims: list[PlannedClaim]
    on_existing_nodes: dict[str, int]  # By uid, the pods that go to nodes which are already there.
    pods: list[Pod]  # All that it places, in an order that their rules allow.
    ran_out: bool = False  # Some pod went without, for want of quota or stock.


NO_RESULTS = Results([], {}, [])


class Solver:
    """`new_quotas` gives the quotas as they stand, afresh for each attempt."""

    def __init__(
        self,
        ledger: Ledger,
        new_quotas: Callable[[], QuotaSnapshot],
        usable: Rows,
        *,
        borrowing: bool,
    ) -> None:
        self._ledger, self._new_quotas, self._usable = ledger, new_quotas, usable
        self._borrowing = borrowing
        quotas = new_quotas()
        self._offerings, self._unlimited = quotas.offerings, quotas.unlimited()
        self._tiers = list(quotas.tiers(borrowing=borrowing))
        self._affordable: Mask = np.zeros_like(self._unlimited)
        self._ranks: Points = self._offerings.prices / (1 + self._offerings.prices)
        for rank, tier in enumerate(self._tiers):
            more = quotas.available(tier) & ~self._affordable
            self._ranks[more] += rank
            self._affordable |= more

    def solve(self, pods: Sequence[Pod]) -> Results:
        """When there is not enough for all, the first pods are served."""
        for wants in self._wants(pods, self._affordable):
            hopeful = [pod for pod in pods if pod.shape in wants]
            order = self._attempt(hopeful, wants)
            if order.ran_out:
                order = self._ration(hopeful, wants, order.pods)
            if order.new_claims:
                return order
        return NO_RESULTS

    def solve_on_one_node(self, pods: Sequence[Pod], among: Mask) -> Results:
        """A single node that takes all the pods, if there is one."""
        for wants in self._wants(pods, self._affordable & among):
            if all(pod.shape in wants for pod in pods):
                order = self._attempt(pods, wants, single=True)
                if len(order.pods) == len(pods):
                    return order
        return NO_RESULTS

    def _wants(self, pods: Sequence[Pod], among: Mask) -> list[dict[Shape, NodeRequirements]]:
        """Preferences start out as requirements, and are dropped if that gets nothing."""
        strict, relaxed = {}, {}
        for shape in dict.fromkeys(pod.shape for pod in pods):
            if (offers := self._offerings.compatible(shape) & among).any():
                relaxed[shape] = NodeRequirements(shape, offers)
                strict[shape] = NodeRequirements(
                    require_preferences(shape), self._offerings.preferred(shape, offers)
                )
        differ = any(
            want.shape is not shape or (want.offers != relaxed[shape].offers).any()
            for shape, want in strict.items()
        )
        return [strict, relaxed] if differ else [strict] if strict else []

    def _ration(
        self, pods: list[Pod], wants: dict[Shape, NodeRequirements], served: list[Pod]
    ) -> Results:
        """Find about the longest run of pods, from the first, that all get a node.

        The search starts from the number that were `served` with no thought for order.
        """
        safe = {shape for shape, want in wants.items() if (want.offers & self._unlimited).any()}
        certain = [pod for pod in pods if pod.shape in safe]
        rivals = [pod for pod in pods if pod.shape not in safe]
        enough, too_many, best = 0, len(rivals), NO_RESULTS
        count = sum(pod.shape not in safe for pod in served)
        step = 1 + count // 16
        while too_many - enough > 1 + enough // 15:
            count = count if enough < count < too_many else (enough + too_many) // 2
            order = self._attempt(rivals[:count], wants)
            if order.ran_out:
                too_many, count = count, count - step
            else:
                enough, best, count = count, order, count + step
            step *= 2
        if best.new_claims:
            return best
        return self._attempt(rivals[:too_many] + certain, wants)

    def _attempt(
        self, pods: Sequence[Pod], wants: dict[Shape, NodeRequirements], *, single: bool = False
    ) -> Results:
        zoning = DomainTopology(self._ledger, self._offerings, self._ranks, self._usable)
        zoning.settle(pods, {pod.shape: wants[pod.shape] for pod in pods})
        if not zoning.batches:
            return NO_RESULTS
        quotas = self._new_quotas()
        cart = ClaimBuilder(self._ledger, quotas, list(zoning.batches.values()))
        for tier in self._tiers:
            if not single:
                cart.fill(tier)
            elif cart.fill_one_node(tier):
                break
        means = quotas.within_quota(borrowing=self._borrowing)
        ran_out = any(not (batch.want.offers & means).any() for batch in cart.unserved())
        packed = {pod.uid: pod for each in cart.purchases for pod in each.pods}
        zoned = [
            pod for pod in zoning.order if packed.pop(pod.uid, None) or pod.uid in zoning.seats
        ]
        return Results(cart.purchases, zoning.seats, zoned + list(packed.values()), ran_out)
