"""Choose the borrowed nodes to drain, so that a lender's own pod gets its quota back."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from moorage.api.core.pod import Pod, Shape
from moorage.ledger.arrays import Mask
from moorage.pools.cohort import quota
from moorage.pools.cohort.admission import QuotaSnapshot
from moorage.pools.disruption.candidates import DisruptionCandidate, PdbLimits
from moorage.pools.disruption.drain import Drains
from moorage.pools.gangs.disruption import with_gang_mates
from moorage.pools.machine import Machine, Phase, in_phase
from moorage.pools.offerings import Offerings
from moorage.pools.state import PoolState, Task


def owed_to(shape: Shape, quotas: QuotaSnapshot) -> Iterator[tuple[str, Mask]]:
    """Yield each pool whose own quota would cover a node for the pod, had it not been lent.

    With the pool come the offerings that this quota would cover.
    """
    compatible = quotas.offerings.compatible(shape) & quotas.in_stock
    if not (compatible & quotas.within_quota(borrowing=False)).any():
        for source in quotas.sources:
            account, rows = source.account, source.rows[compatible[source.rows]]
            if not (len(rows) and account.member.pool in quotas.loans.cohort_of):
                continue
            for name in account.nominal:
                own = quota.entitlement(account, name, borrowing=False) + account.pinned[name]
                rows = rows[quotas.offerings.size(name)[rows] <= own]
            if len(rows):
                covered = np.zeros_like(compatible)
                covered[rows] = True
                yield account.member.pool, covered


class Reclaim:
    """Chooses the borrowed nodes to drain, so that one pod can have a node in one pool."""

    def __init__(
        self, state: PoolState, offerings: Offerings, pod: Pod, pool: str, among: Mask
    ) -> None:
        self._state, self._offerings, self.pod = state, offerings, pod
        self.pool, self._among = pool, among

    @cached_property
    def _leaving(self) -> list[Machine]:
        return in_phase(self._state.machines, Phase.RECLAIMING)

    def is_under_way(self) -> bool:
        """Say whether the nodes that are already being reclaimed will free enough quota."""
        return bool(self._leaving) and self._fits_without(self._leaving)

    def choose_victims(self, drains: Drains, now: float) -> list[Machine]:
        """Return the borrowed nodes to drain, or none if that would not free enough quota."""
        state, victims = self._state, list(self._leaving)
        budgets, rows, evicted = PdbLimits(state.ledger), set[int](), set[str]()
        for candidate in self._candidates():
            if not drains.is_unprotected(Task.PROVISIONING, candidate, now):
                continue
            account = state.loans_if(without=victims).accounts[candidate.machine.pool]
            # Its pods may find no other node, so their budgets must spare them all at once.
            pods = with_gang_mates(state.ledger, candidate.pods, rows | {candidate.row})
            pods = [pod for pod in pods + candidate.evicted_daemons if pod.uid not in evicted]
            may_go = any(account.borrowed.values()) and all(map(self._outranks, pods))
            if may_go and drains.may_evict(Task.PROVISIONING, pods, now) and budgets.take(pods):
                victims.append(candidate.machine)
                rows.add(candidate.row)
                evicted.update(pod.uid for pod in pods)
                if self._fits_without(victims):
                    return self._spare_needless(victims)
        return []

    def _outranks(self, pod: Pod) -> bool:
        """Say whether the policy lets the pod be evicted. Daemons do not count."""
        spares_equals = self._state.loans.cohort_of[self.pool].reclaim == "LowerPriority"
        return (
            not spares_equals or pod.shape.is_daemon_or_static or pod.priority < self.pod.priority
        )

    def _candidates(self) -> list[DisruptionCandidate]:
        """Return the other members' nodes that the policy allows, by priority and newest first.

        At equal priority, those that would cost a whole gang come last.
        """
        ledger, loans = self._state.ledger, self._state.loans
        others = set(loans.members_of(loans.cohort_of[self.pool].name)) - {self.pool}
        candidates = (
            candidate
            for machine in reversed(loans.machines)
            if machine.pool in others and machine.in_service
            if all(map(self._outranks, (candidate := DisruptionCandidate(ledger, machine)).pods))
        )
        return sorted(
            candidates, key=lambda candidate: (candidate.priority, candidate.holds_a_gang)
        )

    def _spare_needless(self, victims: list[Machine]) -> list[Machine]:
        """Keep only the victims that are needed, and none if the pod's other rules keep it out."""
        for spared in reversed(victims[len(self._leaving) : -1]):
            if self._fits_without(rest := [victim for victim in victims if victim is not spared]):
                victims = rest
        return victims[len(self._leaving) :] if self._is_served_without(victims) else []

    def _is_served_without(self, victims: Sequence[Machine]) -> bool:
        no_nodes = self._state.ledger.nodes.rows[:0]
        solver = self._state.solver(self._offerings, no_nodes, borrowing=False, without=victims)
        return bool(solver.solve_on_one_node([self.pod], self._among).new_claims)

    def _fits_without(self, victims: Sequence[Machine]) -> bool:
        quotas = self._state.quotas(self._offerings, victims)
        return bool((quotas.within_quota(borrowing=False) & self._among).any())
