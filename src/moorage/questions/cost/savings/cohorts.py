"""Propose to lend prepaid quota that stands idle while other pools pay for their nodes."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from moorage.api.core.node import Node
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import CPU, format_resources
from moorage.api.meta.selectors import ZONE, Selector
from moorage.api.moorage.cohort import Cohort
from moorage.api.wording import listed, some
from moorage.engine.inspect.pools import PoolQuota
from moorage.questions.cost.savings.changes import Change, Edit, Today, hourly
from moorage.questions.cost.savings.hardware import ARCH, Markets, Mask, PoolHardware, steps_of
from moorage.questions.cost.savings.requirements import best_widening, widened_pool
from moorage.questions.plan.bill import PricedNode
from moorage.questions.plan.plan import Answer

# Only a pool with a quota can borrow. One that has none gets this many times what it uses.
_ROOM_TO_GROW = 10


class _Borrower(NamedTuple):
    quota: PoolQuota
    nodes: list[PricedNode]  # These paid nodes could give way to prepaid ones.
    steps: Sequence[str] = ()  # With `edits`, what lets it launch the hardware that is paid for.
    edits: Sequence[Edit] = ()


def propose(today: Today, markets: Markets) -> Iterator[Change]:
    for cohort in today.inspector.cohorts():
        members = (quota for quota in today.quotas if quota.cohort == cohort.name)
        lenders = [
            quota
            for quota in members
            # A node needs a part of every resource that the quota names.
            if quota.idle_prepaid and quota.idle_prepaid.keys() == quota.nominal.keys()
            if today.pools[quota.pool].spec.replicas is None
        ]
        if lenders and (change := _Proposal(today, markets, cohort, lenders).change()):
            yield change


class _Proposal:
    """Finds all that keeps one cohort's idle prepaid quota from the pools that pay."""

    def __init__(
        self, today: Today, markets: Markets, cohort: Cohort, lenders: Sequence[PoolQuota]
    ) -> None:
        self._today, self._markets, self._cohort, self._lenders = today, markets, cohort, lenders
        self._paid_for: list[Selector] = [
            today.catalog.hardware(today.pools[lender.pool].requirements) for lender in lenders
        ]
        first = lenders[0].nominal
        self._measure = CPU if CPU in first else min(first)  # Prepaid nodes are measured by this.
        self._idle = sum(lender.idle_prepaid.get(self._measure, 0) for lender in lenders)
        self._spec: Json = today.cluster.document(cohort)["spec"]
        self._steps: list[str] = []

    def change(self) -> Change | None:
        today, cohort = self._today, self._cohort
        if not (borrowers := self._borrowers()):
            return None
        if not cohort.prepaid_first:
            self._spec["order"] = "PrepaidFirst"
            self._steps.append(f"Set order: PrepaidFirst in {cohort}.")
        for lender in self._lenders:
            self._lift_lending_limit(lender)
        for borrower in borrowers:
            self._let_borrow(borrower.quota)
        if not self._steps:
            return None  # At most a requirement is in the way, and that is a change of its own.
        nodes = [node for borrower in borrowers for node in borrower.nodes]
        usage = sum(borrower.quota.usage[self._measure] for borrower in borrowers)
        idle = listed({self._measure: self._idle})
        lenders, takers = _names(self._lenders), _names([one.quota for one in borrowers])
        return Change(
            name=f"cohort-{cohort.name}",
            kind="cohort",
            title=f"Lend the idle prepaid quota of {lenders}, {idle}, to {takers}",
            steps=self._steps + [step for borrower in borrowers for step in borrower.steps],
            edits=[
                today.edit(
                    cohort, {"spec": {key: self._spec[key] for key in ("order", "members")}}
                ),
                *(edit for borrower in borrowers for edit in borrower.edits),
            ],
            estimate=hourly(nodes) * min(1, self._idle / max(1, usage)),
            is_used=self._is_used,
            risks=list(self._risks(borrowers, nodes)),
        )

    def _borrowers(self) -> list[_Borrower]:
        """Return the members that could use the quota, and as many other pools as it takes."""
        today = self._today
        payers = [
            _Borrower(quota, nodes)
            for quota in today.quotas
            if quota.cohort in ("", self._cohort.name) and not quota.is_prepaid
            if quota.usage[self._measure] and (nodes := today.replaceable(today.pools[quota.pool]))
        ]
        payers.sort(key=lambda payer: (not payer.quota.cohort, -hourly(payer.nodes)))
        able = [payer for payer in payers if self._can_launch(self._hardware(payer))]
        chosen, left = [], self._idle
        for payer in able or filter(None, map(self._widened, payers)):
            if left > 0 or (able and payer.quota.cohort):
                chosen.append(payer)
                left -= payer.quota.usage[self._measure]
        return chosen

    def _hardware(self, payer: _Borrower) -> PoolHardware:
        return self._markets.of(self._today.pools[payer.quota.pool])

    def _is_paid_for(self, hardware: PoolHardware) -> Mask:
        masks = [hardware.market.meeting(selector.requirements) for selector in self._paid_for]
        return reduce(np.logical_or, masks)

    def _can_launch(self, hardware: PoolHardware) -> bool:
        return bool((hardware.allowed & self._is_paid_for(hardware)).any())

    def _widened(self, payer: _Borrower) -> _Borrower | None:
        """Let the pool launch the hardware that is paid for, if one harmless change does that."""
        hardware = self._hardware(payer)
        for key in (key for key in hardware.keys if key not in (ARCH, ZONE)):
            wanted = hardware.kept_out_by([key]) & self._is_paid_for(hardware)
            widening = best_widening(self._today, hardware, [key], wanted.astype(np.float64))
            if widening and "spot" not in widening.values[key]:
                edit = widened_pool(self._today, hardware, widening)
                return payer._replace(steps=[*steps_of(hardware, widening)], edits=[edit])
        return None

    def _lift_lending_limit(self, lender: PoolQuota) -> None:
        limit = next(one.lending_limit for one in self._cohort.members if one.pool == lender.pool)
        idle = lender.idle_prepaid
        if any(most - lender.lent[name] < idle.get(name, 0) for name, most in limit.items()):
            del self._entry(lender.pool)["lendingLimit"]
            self._steps.append(f"Remove the lendingLimit of {_names([lender])}.")

    def _let_borrow(self, borrower: PoolQuota) -> None:
        pool = self._today.pools[borrower.pool]
        if not borrower.cohort:
            self._spec["members"].append({"nodePool": pool.name})
            self._steps.append(f"Add {pool} to the members of {self._cohort}.")
        entry, measure = self._entry(pool.name), self._measure
        limits = (one.borrowing_limit for one in self._cohort.members if one.pool == pool.name)
        most = next(limits, {}).get(measure)
        if most is not None and most - borrower.borrowed[measure] < self._idle:
            # The pool may take the prepaid quota on top, and no more of the others' than before.
            raised = {measure: most + self._idle}
            entry["borrowingLimit"] = entry["borrowingLimit"] | format_resources(raised)
            self._steps.append(f"Raise the borrowingLimit of {pool} to {listed(raised)}.")
        if measure not in borrower.nominal:
            quota = {measure: _ROOM_TO_GROW * borrower.usage[measure]}
            entry["quota"] = format_resources({**borrower.nominal, **quota})
            why = "since only a pool with a quota can borrow. It cannot grow past that"
            self._steps.append(f"Give {pool} a quota of {listed(quota)} there, {why}.")
            # Lending all of that would lift the limits of every other member.
            back = {measure: min(self._idle, quota[measure])}
            entry["lendingLimit"] = entry.get("lendingLimit", {}) | format_resources(back)
            self._steps.append(f"Give it a lendingLimit of {listed(back)} too.")

    def _entry(self, pool: str) -> Json:
        entry: Json = next(one for one in self._spec["members"] if one["nodePool"] == pool)
        return entry

    def _risks(self, borrowers: Sequence[_Borrower], nodes: Sequence[PricedNode]) -> Iterator[str]:
        if any(not borrower.quota.cohort for borrower in borrowers):
            yield "A member can grow past its own limits, by what the other members leave unused."
        if self._cohort.reclaim == "Never":
            yield "With reclaim: Never, a lender cannot take its quota back. With Any it can."
        today = self._today
        names = (node.name for node in nodes if not today.is_launched(node))
        given = filter(None, (today.cluster.get(Node, ("", name)) for name in names))
        if any(selector.matches(node.labels) for node in given for selector in self._paid_for):
            yield (
                "Some paid nodes are of the prepaid hardware. If the cloud already applies the "
                "commitment to them, that part is saved today."
            )

    def _is_used(self, answer: Answer) -> bool:
        before = {lender.pool: lender.lent[self._measure] for lender in self._lenders}
        uses = (use for use in answer.summary.pools if use.name in before)
        return any(use.lent.get(self._measure, 0) > before[use.name] for use in uses)


def _names(quotas: Sequence[PoolQuota]) -> str:
    return some([f"NodePool/{quota.pool}" for quota in quotas], 2)
