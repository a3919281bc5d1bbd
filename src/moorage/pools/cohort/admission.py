"""Decide which offerings quota and stock allow, and in what order they are tried."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from moorage.api.karpenter.labels import CAPACITY_TYPE, POOL
from moorage.api.meta.selectors import Selector
from moorage.ledger.arrays import Mask, Rows
from moorage.pools.cohort import quota
from moorage.pools.cohort.loans import Loans, measure_of
from moorage.pools.cohort.quota import Account
from moorage.pools.offerings import OfferingKey, Offerings


class Tier(NamedTuple):
    """A set of offerings that are equally preferred, so that only the price decides among them."""

    mask: Mask
    borrowing: bool
    prepaid: Literal["", "wholly", "partly"] = ""  # How much of a node prepaid lenders must cover.


class QuotaSource(NamedTuple):
    """The offerings of one pool that can borrow from the same lenders."""

    account: Account
    lenders: list[Account]
    rows: Rows


class QuotaSnapshot:
    """Tracks the quota and stock that are left as nodes are planned.

    It debits the accounts of `loans`, so the caller must pass a copy that may be changed.
    """

    def __init__(
        self, offerings: Offerings, loans: Loans, barred: Collection[OfferingKey] = ()
    ) -> None:
        self.offerings, self.loans = offerings, loans
        loans.set_replicas_aside()
        self.sources = list(self._find_sources())
        self.in_stock: Mask = np.ones(len(offerings.items), dtype=np.bool_)
        self._within_quota: dict[tuple[bool, str], Mask] = {}
        # For each of those masks, the pools whose cohorts have been debited since it was found.
        self._debited: dict[tuple[bool, str], set[Account]] = {}
        self._stock = Counter(offerings.cached("counts", partial(_counts, offerings)))
        for key in barred:
            self._stock[key] = 0
        if self._stock:
            for machine in loans.machines:
                self._take_stock(machine.offering, 1)
            for key in self._stock:
                self._take_stock(key, 0)

    def copy(self) -> "QuotaSnapshot":
        """Return a snapshot that is debited apart. That is quicker than counting every machine."""
        other = copy.copy(self)
        other.loans, other.in_stock = self.loans.copy(), self.in_stock.copy()
        other.sources = list(other._find_sources())
        other._within_quota, other._debited, other._stock = {}, {}, self._stock.copy()
        return other

    def tiers(self, *, borrowing: bool) -> Iterator[Tier]:
        """Yield the tiers in the order in which they are tried.

        Prepaid quota comes first for pools that prefer it or are borrowing. Then pools go by
        weight, and within a weight prepaid pools and reserved capacity come first.
        """
        offerings, loans, pools = self.offerings, self.loans, self.offerings.pools
        prepaid = {name for name in pools if loans.accounts[name].member.prepaid}
        members = [name for name in pools if name in loans.cohort_of]
        eager = [name for name in members if borrowing or loans.cohort_of[name].prepaid_first]
        if eager and prepaid:
            if not borrowing:
                yield Tier(offerings.having(POOL, *sorted(prepaid.intersection(eager))), borrowing)
            for part in ("wholly", "partly"):
                yield Tier(offerings.having(POOL, *eager), borrowing, part)
        reserved = offerings.having(CAPACITY_TYPE, "reserved")
        ranks = {name: (-pool.weight, name not in prepaid) for name, pool in pools.items()}
        for rank in sorted(set(ranks.values())):
            names = [name for name in (members if borrowing else pools) if ranks[name] == rank]
            of_rank = offerings.having(POOL, *names)
            for chosen in (of_rank & reserved, of_rank & ~reserved):
                if chosen.any():
                    yield Tier(chosen, borrowing)

    def available(self, tier: Tier) -> Mask:
        """Return the tier's offerings that are in stock and within quota."""
        key = tier.borrowing, tier.prepaid
        if key not in self._within_quota:
            self._within_quota[key] = np.ones_like(self.in_stock)
            self._debited[key] = set(self.loans.accounts.values())
        within, debited = self._within_quota[key], self._debited[key]
        for source in self.sources if debited else ():
            if source.account in debited and (source.account.nominal or tier.prepaid):
                within[source.rows] = self._is_within_quota(source, tier)
        debited.clear()
        return tier.mask & self.in_stock & within

    def within_quota(self, *, borrowing: bool) -> Mask:
        return self.available(Tier(np.ones_like(self.in_stock), borrowing))

    def remaining(self, source: QuotaSource, resource: str, *, borrowing: bool) -> float:
        """Return how much more of the resource the source's offerings may take."""
        account = source.account
        cohort_members = self.loans.cohort_members[account.member.pool]
        return min(
            quota.entitlement(account, resource, borrowing=borrowing),
            quota.within_reach(account, source.lenders, cohort_members, resource),
            self.loans.growth_allowed(account, resource),
        )

    def unlimited(self) -> Mask:
        """Return the offerings that neither a quota nor a stock limits."""
        unlimited = np.ones_like(self.in_stock)
        for key in self._stock:
            unlimited[self.offerings.rows_of(key)] = False
        for source in self.sources:
            unlimited[source.rows] &= not source.account.nominal
        return unlimited

    def debit(self, row: int) -> list[str]:
        """Charge one node of this offering to quota and stock, and return its lenders' names."""
        offering, loans = self.offerings.items[row], self.loans
        pool, size = offering.pool.name, offering.size
        account, lenders = loans.accounts[pool], loans.lenders_for(pool, offering.labels)
        is_prepaid_first = loans.is_prepaid_first(pool)
        first = [lender for lender in lenders if is_prepaid_first and lender.member.prepaid]
        used: set[Account] = set()
        for debited in self._debited.values():
            debited.update(loans.cohort_members[pool])
        for resource in account.nominal:
            amount = size.get(resource, 0)
            prepaid = quota.borrow_first(account, first, resource, amount)
            account.usage[resource] += sum(prepaid.values())
            rest = quota.spend(account, lenders, resource, amount - sum(prepaid.values()))
            loans.note_hardware(offering.labels, resource, rest)
            used.update(prepaid, rest)
        self._take_stock(offering.instance.key, 1)
        return sorted(lender.member.pool for lender in used)

    def _is_within_quota(self, source: QuotaSource, tier: Tier) -> Mask:
        within = np.ones(len(source.rows), dtype=np.bool_)
        for resource in source.account.nominal:
            most = self.remaining(source, resource, borrowing=tier.borrowing)
            within &= self.offerings.size(resource)[source.rows] <= max(0, most)
        if tier.prepaid:
            within &= self._is_prepaid(source, wholly=tier.prepaid == "wholly")
        return within

    def _is_prepaid(self, source: QuotaSource, *, wholly: bool) -> Mask | bool:
        """Return which of the source's offerings prepaid lenders would cover, wholly or in part."""
        account = source.account
        resource = measure_of(account)
        if resource not in account.nominal:
            return False
        prepaid = (lender for lender in source.lenders if lender.member.prepaid)
        lendable = quota.lendable(prepaid, resource)
        free = min(lendable, account.may_borrow(resource))
        if not (free and wholly):
            return free > 0
        if not self.loans.is_prepaid_first(account.member.pool):
            free += account.idle(resource)
        return self.offerings.size(resource)[source.rows] <= free

    def _take_stock(self, key: OfferingKey, count: int) -> None:
        if key in self._stock:
            self._stock[key] -= count
            self.in_stock[self.offerings.rows_of(key)] = self._stock[key] > 0

    def _find_sources(self) -> Iterator[QuotaSource]:
        offerings, loans = self.offerings, self.loans
        for pool, account in loans.accounts.items():
            others = (member for member in loans.cohort_members[pool] if member is not account)
            paid_for = {other: loans.hardware[other] for other in others if other in loans.hardware}
            hardware = tuple(dict.fromkeys(paid_for.values()))
            split = partial(_split, offerings, pool, hardware)
            for rows in offerings.cached(("sources", pool, hardware), split):
                lenders = loans.lenders_for(pool, offerings.items[rows[0]].labels)
                yield QuotaSource(account, lenders, rows)


def _split(offerings: Offerings, pool: str, hardware: Sequence[Selector]) -> list[Rows]:
    """Divide a pool's rows, so that each selector matches all of a part or none of it."""
    parts = [np.flatnonzero(offerings.having(POOL, pool))]
    for matches in map(offerings.selected_by, hardware):
        parts = [half for rows in parts for half in (rows[matches[rows]], rows[~matches[rows]])]
        parts = list(filter(len, parts))
    return list(filter(len, parts))


def _counts(offerings: Offerings) -> dict[OfferingKey, int]:
    counts = ((instance.key, instance.offering.count) for instance in offerings.items.instances)
    return {key: count for key, count in counts if count is not None}
