"""Which offers the quotas and stocks allow, and in what order they are tried."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import numpy as np

from moorage.api.karpenter.labels import CAPACITY_TYPE, POOL
from moorage.ledger.arrays import Mask, Rows
from moorage.pools.cohort import quota
from moorage.pools.cohort.loans import Loans, measure_of
from moorage.pools.cohort.quota import Account
from moorage.pools.offerings.catalog import OfferingKey, offering_key
from moorage.pools.offerings.offerings import Offerings


class Tier(NamedTuple):
    """Offers among which only the price decides."""

    offers: Mask
    borrowing: bool
    prepaid: Literal["", "wholly", "partly"] = ""  # How much of a node prepaid lenders must cover.


class QuotaSource(NamedTuple):
    """Offers that draw on the same quotas."""

    account: Account
    lenders: list[Account]
    rows: Rows

    @property
    def prepaid_lenders(self) -> list[Account]:
        return [each for each in self.lenders if each.member.prepaid]


class QuotaSnapshot:
    """It spends from the accounts of `loans`, so give it one of its own."""

    def __init__(
        self, offerings: Offerings, loans: Loans, barred: Collection[OfferingKey] = ()
    ) -> None:
        self.offerings, self.loans = offerings, loans
        self.sources = list(self._find_sources())
        self.in_stock: Mask = np.ones(len(offerings.items), dtype=np.bool_)
        self._within_quota: dict[tuple[bool, str], Mask] = {}  # Until the next payment.
        self._stock = Counter[OfferingKey]()
        self._rows_of: dict[OfferingKey, list[int]] = {}
        for row, offer in enumerate(offerings.items):
            count = offer.instance.offering.count
            if count is not None or (barred and offer.instance.key in barred):
                key = offer.instance.key
                self._stock[key] = 0 if key in barred else count or 0
                self._rows_of.setdefault(key, []).append(row)
        if self._rows_of:
            for machine in loans.machines:
                self._take_stock(offering_key(machine.labels), 1)
            for key in self._rows_of:
                self._take_stock(key, 0)

    def tiers(self, *, borrowing: bool) -> Iterator[Tier]:
        offerings, loans = self.offerings, self.loans
        pools = {each.pool.name: each.pool for each in offerings.items}
        prepaid = {name for name in pools if loans.accounts[name].member.prepaid}
        members = [name for name in pools if name in loans.cohort_of]
        eager = [name for name in members if borrowing or loans.cohort_of[name].prepaid_first]
        if eager and prepaid:
            if not borrowing:
                yield Tier(offerings.having(POOL, *prepaid.intersection(eager)), borrowing)
            for part in ("wholly", "partly"):
                yield Tier(offerings.having(POOL, *eager), borrowing, part)
        reserved = offerings.having(CAPACITY_TYPE, "reserved")
        ranks = {name: (-pool.weight, name not in prepaid) for name, pool in pools.items()}
        for rank in sorted(set(ranks.values())):
            names = [name for name in (members if borrowing else pools) if ranks[name] == rank]
            offers = offerings.having(POOL, *names)
            for chosen in (offers & reserved, offers & ~reserved):
                if chosen.any():
                    yield Tier(chosen, borrowing)

    def available(self, tier: Tier) -> Mask:
        key = tier.borrowing, tier.prepaid
        if key not in self._within_quota:
            self._within_quota[key] = self._find_within_quota(tier)
        return tier.offers & self.in_stock & self._within_quota[key]

    def within_quota(self, *, borrowing: bool) -> Mask:
        return self.available(Tier(np.ones_like(self.in_stock), borrowing))

    def remaining(self, source: QuotaSource, resource: str, *, borrowing: bool) -> float:
        account = source.account
        cohort_members = self.loans.cohort_members[account.member.pool]
        return min(
            quota.entitlement(account, resource, borrowing=borrowing),
            quota.within_reach(account, source.lenders, cohort_members, resource),
            self.loans.growth_allowed(account, resource),
        )

    def unlimited(self) -> Mask:
        """Offers that cannot run out."""
        unlimited = np.ones_like(self.in_stock)
        unlimited[[row for rows in self._rows_of.values() for row in rows]] = False
        for source in self.sources:
            unlimited[source.rows] &= not source.account.nominal
        return unlimited

    def debit(self, row: int) -> list[str]:
        """Returns the lenders."""
        offer, loans = self.offerings.items[row], self.loans
        pool, size = offer.pool.name, offer.size
        account, lenders = loans.accounts[pool], loans.lenders_for(pool, offer.labels)
        first = [each for each in lenders if each.member.prepaid and loans.is_prepaid_first(pool)]
        used: set[Account] = set()
        self._within_quota.clear()
        for resource in account.nominal:
            amount = size.get(resource, 0)
            prepaid = quota.borrow_first(account, first, resource, amount)
            account.usage[resource] += sum(prepaid.values())
            rest = quota.spend(account, lenders, resource, amount - sum(prepaid.values()))
            loans.note_hardware(offer.labels, resource, rest)
            used.update(prepaid, rest)
        self._take_stock(offer.instance.key, 1)
        return sorted(each.member.pool for each in used)

    def _find_within_quota(self, tier: Tier) -> Mask:
        within = np.ones_like(self.in_stock)
        for source in self.sources:
            account, rows = source.account, source.rows
            for resource in account.nominal:
                most = self.remaining(source, resource, borrowing=tier.borrowing)
                within[rows] &= self.offerings.size(resource)[rows] <= max(0, most)
            if tier.prepaid:
                within[rows] &= self._is_prepaid(source, wholly=tier.prepaid == "wholly")
        return within

    def _is_prepaid(self, source: QuotaSource, *, wholly: bool) -> Mask | bool:
        account = source.account
        resource = measure_of(account)
        if resource not in account.nominal:
            return False
        lendable = quota.lendable(source.prepaid_lenders, resource)
        free = min(lendable, account.may_borrow(resource))
        if not (free and wholly):
            return free > 0
        if not self.loans.is_prepaid_first(account.member.pool):
            free += account.idle(resource)
        return self.offerings.size(resource)[source.rows] <= free

    def _take_stock(self, key: OfferingKey, count: int) -> None:
        if key in self._rows_of:
            self._stock[key] -= count
            self.in_stock[self._rows_of[key]] = self._stock[key] > 0

    def _find_sources(self) -> Iterator[QuotaSource]:
        offerings = self.offerings
        for pool, account in self.loans.accounts.items():
            parts = [offerings.having(POOL, pool)]
            for fellow in self.loans.cohort_members[pool]:
                if fellow is not account and fellow in self.loans.hardware:
                    paid_for = offerings.selected_by(self.loans.hardware[fellow])
                    halves = (part & half for part in parts for half in (paid_for, ~paid_for))
                    parts = [each for each in halves if each.any()]
            for rows in filter(len, map(np.flatnonzero, parts)):
                lenders = self.loans.lenders_for(pool, offerings.items[rows[0]].labels)
                yield QuotaSource(account, lenders, rows)
