"""Turn batches of pods into nodes to buy, one tier of offers after another."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from moorage.api.pods import Pod
from moorage.api.quantity import PODS
from moorage.api.selectors import ZONE
from moorage.ledger.arrays import Mask
from moorage.ledger.holds import share
from moorage.ledger.ledger import Ledger
from moorage.pools.bench import Bench
from moorage.pools.packing import UNCAPPED, Load, Lot, Packer
from moorage.pools.purse import Purse, Tier
from moorage.pools.zoning import Batch


class Purchase(NamedTuple):
    offer: int  # Its row in the showroom.
    pods: list[Pod]
    lenders: list[str]


class Cart:
    def __init__(self, ledger: Ledger, purse: Purse, batches: Sequence[Batch]) -> None:
        self.purchases: list[Purchase] = []
        self._purse, self._batches = purse, batches
        self._showroom = showroom = purse.showroom
        self._shapes = shapes = [batch.want.shape for batch in batches]
        self._bench = Bench(ledger, list(dict.fromkeys(shapes)))
        self._attracted = [lot for lot, each in enumerate(shapes) if self._bench.is_attracted(each)]
        self._zones = Counter(machine.labels.get(ZONE) for machine in purse.loans.machines)
        self._bought = [0] * len(batches)
        resources = sorted({PODS, *(name for each in shapes for name in each.needs.requests)})
        self._packer = Packer(showroom.rooms(resources), showroom.prices, self._lots(resources))

    def unserved(self) -> list[Batch]:
        return [b for b, n in zip(self._batches, self._bought, strict=True) if n < len(b.pods)]

    def fill(self, tier: Tier) -> None:
        packer = self._packer
        while wanted := packer.next_load(affordable := self._purse.affordable(tier)):
            load = self._allowed_part(wanted, affordable)
            if not load:
                packer.left[next(iter(wanted))] = 0
                continue
            holders = self._holders(load)
            for _ in range(1 if self._bench.has_attractions else packer.copies_of(load)):
                if (among := holders & self._purse.affordable(tier)).any():
                    self._buy(load, among)

    def fill_one_node(self, tier: Tier) -> bool:
        """Buy one node for all the pods, or nothing."""
        load = dict(enumerate(self._packer.left.tolist()))
        among = self._holders(load) & self._purse.affordable(tier)
        if among.any() and self._allowed_part(load, among) == load:
            self._buy(load, among)
        return bool(self.purchases)

    def _lots(self, resources: list[str]) -> list[Lot]:
        bench, lots = self._bench, []
        caps = {shape: bench.cap_of(shape) for shape in dict.fromkeys(self._shapes)}
        families: dict[Hashable, int] = {None: 0}
        for (shape, offers), pods in self._batches:
            key = (bench.family_of(shape), caps[shape]) if caps[shape] < UNCAPPED else None
            demand = [share(shape.needs.requests, name) for name in resources]
            family = families.setdefault(key, len(families))
            lots.append(Lot(demand, len(pods), offers, caps[shape], family))
        return lots

    def _holders(self, load: Load) -> Mask:
        holders = self._packer.holders(load)
        # A pod alone has had its choice checked, before quota and zones narrowed it.
        return holders if sum(load.values()) == 1 else self._showroom.with_enough_choice(holders)

    def _allowed_part(self, wanted: Load, affordable: Mask) -> Load:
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

    def _buy(self, load: Load, among: Mask) -> None:
        """Of equal offers, the one in the zone with the fewest nodes."""
        offers, zones = self._showroom.offers, self._zones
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
        self.purchases.append(Purchase(row, pods, self._purse.pay(row)))
