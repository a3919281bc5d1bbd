"""Kueue's quota arithmetic, one resource at a time, with each loan attributed to a lender."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from moorage.api.meta.quantity import Resources
from moorage.api.moorage.cohort import CohortMember


@dataclass(eq=False)
class Account:
    """One pool's quota. A resource that `nominal` does not name is unlimited, and never lent."""

    member: CohortMember
    nominal: Resources
    replicas: int | None = None  # How many nodes a static pool is to have.
    usage: Counter[str] = field(default_factory=Counter)
    borrowed: Counter[str] = field(default_factory=Counter)  # This is part of `usage`.
    lent: Counter[str] = field(default_factory=Counter)
    # This part of `lent` is in PrepaidFirst loans, which no other lender can take over.
    pinned: Counter[str] = field(default_factory=Counter)
    # A static pool needs this much for nodes that it lacks, so no new loan may take it.
    set_aside: Counter[str] = field(default_factory=Counter)
    withheld: bool = False  # Its own pods are waiting for quota, so it lends no more.

    def copy(self) -> "Account":
        counters = {name: own.copy() for name, own in vars(self).items() if type(own) is Counter}
        return replace(self, **counters)  # type: ignore[arg-type]

    def unused(self, resource: str) -> int:
        """Return the quota that the pool's own nodes do not use, whether it is lent or not."""
        return max(0, self.nominal[resource] - self.usage[resource] + self.borrowed[resource])

    def idle(self, resource: str) -> int:
        return max(0, self.unused(resource) - self.lent[resource] - self.set_aside[resource])

    def lendable(self, resource: str) -> int:
        if self.withheld or resource not in self.nominal:
            return 0
        limit = self.member.lending_limit.get(resource, self.nominal[resource])
        return max(0, min(self.idle(resource), limit - self.lent[resource]))

    def may_borrow(self, resource: str) -> float:
        return max(0, self.member.borrowing_limit.get(resource, math.inf) - self.borrowed[resource])


def lendable(lenders: Iterable[Account], resource: str) -> int:
    return sum(lender.lendable(resource) for lender in lenders)


def within_reach(
    account: Account, lenders: Iterable[Account], cohort: Sequence[Account], resource: str
) -> int:
    """Return the pool's idle quota plus what its lenders can lend.

    After a quota is cut, some loans may have no lender. Those are served first.
    """
    unbacked = sum(member.borrowed[resource] - member.lent[resource] for member in cohort)
    return account.idle(resource) + lendable(lenders, resource) - unbacked


def entitlement(account: Account, resource: str, *, borrowing: bool) -> float:
    """Return how much the pool's limits let it add, provided that much is `within_reach`.

    What it has lent counts as its own, since other lenders can take those loans over.
    """
    own = max(0, account.unused(resource) - account.pinned[resource])
    return own + account.may_borrow(resource) if borrowing else own


def draw(lenders: Iterable[Account], resource: str, amount: int) -> dict[Account, int]:
    """Take up to `amount` from the lenders in turn, and return what each lent."""
    loans = {}
    for lender in lenders:
        if part := min(amount, lender.lendable(resource)):
            lender.lent[resource] += part
            loans[lender] = part
            amount -= part
    return loans


def borrow_first(
    account: Account, lenders: Iterable[Account], resource: str, amount: int
) -> dict[Account, int]:
    """Make a `PrepaidFirst` loan, even if the borrower has quota of its own left."""
    loans = draw(lenders, resource, int(min(amount, account.may_borrow(resource))))
    for lender, part in loans.items():
        lender.pinned[resource] += part
        account.borrowed[resource] += part
    return loans


def spend(
    account: Account, lenders: Sequence[Account], resource: str, amount: int
) -> dict[Account, int]:
    """Add usage on the pool's own quota, borrow the rest, and return what each lender lent."""
    own = int(min(amount, entitlement(account, resource, borrowing=False)))
    taken_over = draw(lenders, resource, max(0, own - account.idle(resource)))
    account.lent[resource] -= sum(taken_over.values())
    account.usage[resource] += amount
    account.borrowed[resource] += amount - own
    return draw(lenders, resource, amount - own)
