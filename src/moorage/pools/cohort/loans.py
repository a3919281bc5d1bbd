"""Who has borrowed from whom, and so what each machine costs. It all follows from usage."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from moorage.api.karpenter.labels import BORROWED_FROM, PRICE
from moorage.api.meta.quantity import CPU
from moorage.api.meta.selectors import Labels, Selector
from moorage.api.moorage.cohort import Cohort, CohortMember
from moorage.pools.cohort import quota
from moorage.pools.cohort.quota import Account
from moorage.pools.state import Inventory, Machine


class Loans:
    """A pool in no cohort is a cohort of its own."""

    def __init__(self, inventory: Inventory, machines: Iterable[Machine] | None = None) -> None:
        self.accounts: dict[str, Account] = {}
        self.cohort_of: dict[str, Cohort] = {}
        self.cohort_members: dict[str, list[Account]] = {}  # Each pool's cohort, itself included.
        self._catalog = inventory.catalog
        self.hardware: dict[Account, Selector] = {}  # What each prepaid quota has paid for.
        self._loans: defaultdict[str, Counter[tuple[Account, str]]] = defaultdict(Counter)
        self._excess: Counter[tuple[str, str]] = Counter()  # By machine and resource.
        self.backed: defaultdict[str, Counter[str]] = defaultdict(Counter)  # Lent to each pool.
        # By lender, prepaid fellow and resource: loans for hardware that is not the fellow's.
        self._unsuited: Counter[tuple[Account, Account, str]] = Counter()
        self._open_accounts(inventory)
        self.machines = [
            each
            for each in (inventory.machines if machines is None else machines)
            if each.takes_quota and each.pool in self.accounts
        ]
        for machine in self.machines:
            self.accounts[machine.pool].usage.update(machine.size)
        in_cohorts = [each for each in self.machines if each.pool in self.cohort_of]
        self._renew_prepaid_loans(in_cohorts)
        self._cover_excess(in_cohorts)

    def lenders_for(self, pool: str, labels: Labels) -> list[Account]:
        """Who could lend for such a machine, prepaid pools first."""
        lenders = [
            each
            for each in self.cohort_members[pool]
            if each.member.pool != pool
            if each not in self.hardware or self.hardware[each].matches(labels)
        ]
        return sorted(lenders, key=lambda each: not each.member.prepaid)

    def note_hardware(self, labels: Labels, resource: str, loans: dict[Account, int]) -> None:
        for fellow, hardware in self.hardware.items() if loans else ():
            if not hardware.matches(labels):
                self._unsuited.update({(by, fellow, resource): n for by, n in loans.items()})

    def growth_allowed(self, account: Account, resource: str) -> float:
        """A lender grows only as far as others can take its loans over, for their hardware."""
        lent = account.lent[resource]
        movable = sum(
            min(each.lendable(resource), lent - self._unsuited[account, each, resource])
            for each in self.cohort_members[account.member.pool]
            if each is not account
        )
        if movable >= lent - account.pinned[resource]:
            return math.inf
        return account.idle(resource) + movable

    def unbacked(self, pool: str) -> Counter[str]:
        """What it has borrowed, and nobody has lent."""
        return self.accounts[pool].borrowed - self.backed[pool]

    def members_of(self, cohort: str) -> list[str]:
        return [pool for pool, each in self.cohort_of.items() if each.name == cohort]

    def is_prepaid_first(self, pool: str) -> bool:
        cohort = self.cohort_of.get(pool)
        return bool(cohort and cohort.prepaid_first) and not self.accounts[pool].member.prepaid

    def lenders_of(self, machine: Machine) -> list[str]:
        return sorted({lender.member.pool for lender, _ in self._loans.get(machine.name, ())})

    def price_of(self, machine: Machine) -> float | None:
        """What it adds to the bill each hour, or None if that is not known."""
        share = self._prepaid_share(machine)
        if share >= 1:
            return 0
        price = self._catalog.price_of(machine.labels)
        if price is None:
            # Only an undiscounted price that it already bears can stand in for the catalog's.
            return None if share else _recorded_price(machine)
        return round(price * (1 - share), 9)

    def bill(self) -> float:
        return sum(self.price_of(machine) or 0 for machine in self.machines)

    def _open_accounts(self, inventory: Inventory) -> None:
        for _, cohort in sorted(inventory.cohorts.items()):
            cohort_members: list[Account] = []
            for member in cohort.members:
                pool = inventory.pools.get(member.pool)
                if pool and pool.name not in self.accounts:
                    account = self.accounts[pool.name] = Account(member, member.nominal(pool))
                    self.cohort_of[pool.name], self.cohort_members[pool.name] = (
                        cohort,
                        cohort_members,
                    )
                    cohort_members.append(account)
                    if member.prepaid:
                        self.hardware[account] = self._catalog.hardware(pool.requirements)
        for name, pool in inventory.pools.items():
            if name not in self.accounts:
                self.accounts[name] = Account(CohortMember(name), pool.nominal)
                self.cohort_members[name] = [self.accounts[name]]

    def _renew_prepaid_loans(self, machines: Sequence[Machine]) -> None:
        """Usage cannot tell that these were made, so they stand as recorded while they can."""
        for machine in machines:
            if self.is_prepaid_first(machine.pool) and (
                record := machine.annotations.get(BORROWED_FROM)
            ):
                account, lenders = self.accounts[machine.pool], self._prepaid_lenders(machine)
                if any(each.member.pool in record.split(",") for each in lenders):
                    for resource in account.nominal:
                        amount = machine.size.get(resource, 0)
                        loans = quota.borrow_first(account, lenders, resource, amount)
                        self._record(machine, resource, loans)

    def _cover_excess(self, machines: Sequence[Machine]) -> None:
        """Usage above a quota falls on machines that prepaid quota can cover, and the newest."""
        above = {
            (account, resource): max(0, account.usage[resource] - account.borrowed[resource] - n)
            for account in self.accounts.values()
            for resource, n in account.nominal.items()
        }
        if not any(above.values()):
            return
        in_order = sorted(machines, key=lambda each: BORROWED_FROM in each.annotations)
        for find_lenders in (self._prepaid_lenders, self._lenders, None):
            for machine in reversed(in_order):
                account = self.accounts[machine.pool]
                for resource in (each for each in account.nominal if above[account, each]):
                    amount = min(above[account, resource], self._own_part(machine, resource))
                    if find_lenders:
                        loans = quota.draw(find_lenders(machine), resource, amount)
                        self._record(machine, resource, loans)
                        amount = sum(loans.values())
                    else:
                        self._excess[machine.name, resource] += amount
                    above[account, resource] -= amount
                    account.borrowed[resource] += amount

    def _lenders(self, machine: Machine) -> list[Account]:
        return self.lenders_for(machine.pool, machine.labels)

    def _prepaid_lenders(self, machine: Machine) -> list[Account]:
        return [each for each in self._lenders(machine) if each.member.prepaid]

    def _record(self, machine: Machine, resource: str, loans: dict[Account, int]) -> None:
        self.note_hardware(machine.labels, resource, loans)
        for lender, amount in loans.items():
            self._loans[machine.name][lender, resource] += amount
            self.backed[machine.pool][resource] += amount
            self._excess[machine.name, resource] += amount

    def _own_part(self, machine: Machine, resource: str) -> int:
        return machine.size.get(resource, 0) - self._excess[machine.name, resource]

    def _prepaid_share(self, machine: Machine) -> float:
        account = self.accounts.get(machine.pool)
        if account is None or not machine.takes_quota:
            return 0
        resource = measure_of(account)
        loans = self._loans.get(machine.name, Counter())
        prepaid = sum(
            n for (by, name), n in loans.items() if name == resource and by.member.prepaid
        )
        if account.member.prepaid:
            prepaid += self._own_part(machine, resource)
        return prepaid / max(1, machine.size.get(resource, 0))


def measure_of(account: Account) -> str:
    """The resource by which the prepaid part of a machine is measured."""
    return CPU if CPU in account.nominal else min(account.nominal, default=CPU)


def _recorded_price(machine: Machine) -> float | None:
    try:
        price = float(machine.annotations.get(PRICE, ""))
    except ValueError:
        return None
    return price if 0 < price < math.inf else None
