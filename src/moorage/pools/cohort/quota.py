"""Kueue's quota arithmetic, one resource at a time, with each loan put down to a lender."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from moorage.api.meta.quantity import Resources
from moorage.api.moorage.cohort import CohortMember


@dataclass(eq=False)
class Account:
    """One pool's quota. A resource that `nominal` does not name is unlimited, and never lent."""

    member: CohortMember
    nominal: Resources
    usage: Counter[str] = field(default_factory=Counter)
    borrowed: Counter[str] = field(default_factory=Counter)  # Part of `usage`.
    lent: Counter[str] = field(default_factory=Counter)
    pinned: Counter[str] = field(default_factory=Counter)  # Lent, and no other lender will do.
    withheld: bool = False  # Its own pods wait for it, so it lends no more.

    def unused(self, resource: str) -> int:
        """The part of its quota that is not behind its own nodes, lent or not."""
        return max(0, self.nominal[resource] - self.usage[resource] + self.borrowed[resource])

    def idle(self, resource: str) -> int:
        return max(0, self.unused(resource) - self.lent[resource])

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
    """What is there to be had. After a quota is cut, loans that nobody backs come first."""
    unbacked = sum(each.borrowed[resource] - each.lent[resource] for each in cohort)
    return account.idle(resource) + lendable(lenders, resource) - unbacked


def entitlement(account: Account, resource: str, *, borrowing: bool) -> float:
    """What it may add, if that is within reach. Other lenders can take over what it has lent."""
    own = max(0, account.unused(resource) - account.pinned[resource])
    return own + account.may_borrow(resource) if borrowing else own


def draw(lenders: Iterable[Account], resource: str, amount: int) -> dict[Account, int]:
    """Take up to `amount` from the lenders in turn."""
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
    """A `PrepaidFirst` loan, which is made even while the borrower has quota of its own."""
    loans = draw(lenders, resource, int(min(amount, account.may_borrow(resource))))
    for lender, part in loans.items():
        lender.pinned[resource] += part
        account.borrowed[resource] += part
    return loans


def spend(
    account: Account, lenders: Sequence[Account], resource: str, amount: int
) -> dict[Account, int]:
    """Add usage: on its own quota as far as that goes, and then on loans."""
    own = int(min(amount, entitlement(account, resource, borrowing=False)))
    taken_over = draw(lenders, resource, max(0, own - account.idle(resource)))
    account.lent[resource] -= sum(taken_over.values())
    account.usage[resource] += amount
    account.borrowed[resource] += amount - own
    return draw(lenders, resource, amount - own)
