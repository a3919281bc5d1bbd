"""The showroom and the loans as they now stand, each worked out again only when it must be."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from moorage.api.core.pod import Shape
from moorage.api.karpenter.labels import BORROWED_FROM
from moorage.ledger.arrays import Rows
from moorage.ledger.ledger import Ledger
from moorage.pools.cohort.admission import QuotaSnapshot
from moorage.pools.cohort.loans import Loans
from moorage.pools.offerings.catalog import OfferingKey
from moorage.pools.offerings.offerings import (
    Offerings,
    PoolOffering,
    daemon_shapes,
    find_mentions,
    is_lost,
    offerings_of,
    open_keys,
)
from moorage.pools.provisioning.solver import Solver
from moorage.pools.state import Inventory, Machine


class Store:
    def __init__(self, ledger: Ledger, inventory: Inventory) -> None:
        self.ledger, self.inventory = ledger, inventory
        self.avoided: dict[OfferingKey, float] = {}  # Offerings that failed, and until when.
        # Machines that are wanted and have no claim yet. Their quota is set aside.
        self.intents: list[Machine] = []
        self._offerings: tuple[object, Offerings] | None = None
        self._loans: tuple[int, Loans] | None = None

    @property
    def loans(self) -> Loans:
        """Of the machines that exist, and for reading only."""
        if self._loans is None or self._loans[0] != self.inventory.revision:
            self._loans = self.inventory.revision, Loans(self.inventory)
        return self._loans[1]

    def offerings(self, shapes: Iterable[Shape]) -> Offerings:
        """With every value of the pools' own labels that these pods could tell apart."""
        inventory, catalog = self.inventory, self.inventory.catalog
        pools = [pool for _, pool in sorted(inventory.pools.items(), reverse=True) if pool.launches]
        mentions = find_mentions(shapes, {k for pool in pools for k in open_keys(pool, catalog)})
        daemons = [each for _, each in sorted(inventory.daemon_sets.items())]
        key = (
            inventory.digest,
            mentions,
            [(pool.uid, pool.annotations) for pool in pools],
            [each.template for each in daemons],
        )
        if self._offerings is None or self._offerings[0] != key:
            offers = [
                offer
                for pool in pools
                for offer in offerings_of(pool, catalog, mentions)
                if not is_lost(offer)
            ]
            self._offerings = key, Offerings(self.ledger, offers, daemon_shapes(daemons))
        return self._offerings[1]

    def quotas(
        self, offerings: Offerings, without: Sequence[Machine] = (), withheld: Collection[str] = ()
    ) -> QuotaSnapshot:
        """The quotas as they would be without some machines, and with some pools not lending."""
        loans = self.commitments(without)
        for pool in withheld:
            loans.accounts[pool].withheld = True
        return QuotaSnapshot(offerings, loans, self.avoided)

    def commitments(self, without: Sequence[Machine] = (), more: Sequence[Machine] = ()) -> Loans:
        """These still count a machine whose drain could be called off."""
        lingering = (each for each in self.inventory.machines if each.may_yet_stay)
        staying = (each._replace(claim=None, node=None) for each in lingering)
        return self.loans_without(without, [*staying, *more])

    def loans_without(self, machines: Sequence[Machine], more: Sequence[Machine] = ()) -> Loans:
        gone = {each.name for each in machines}
        kept = [each for each in self.inventory.machines if each.name not in gone]
        return Loans(self.inventory, [*kept, *self.intents, *more])

    def shopping(
        self,
        offerings: Offerings,
        usable: Rows,
        *,
        borrowing: bool,
        without: Sequence[Machine] = (),
        withheld: Collection[str] = (),
    ) -> Solver:
        new_quotas = partial(self.quotas, offerings, without, withheld)
        return Solver(self.ledger, new_quotas, usable, borrowing=borrowing)


def intent_to_buy(offer: PoolOffering, lenders: Sequence[str], number: int) -> Machine:
    annotations = {BORROWED_FROM: ",".join(lenders)} if lenders else {}
    return Machine(f"intent/{number}", offer.labels, offer.size, {}, math.inf, annotations)
