"""What the pools would launch for more pods of one shape, tried out in the ledger."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np
from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.meta.quantity import PODS
from moorage.ledger.arrays import Mask
from moorage.pools.cohort.admission import QuotaSnapshot
from moorage.pools.offerings.offerings import Offerings
from moorage.pools.provisioning.solver import Results, Solver
from moorage.pools.state import PoolState


class LaunchEstimate:
    """Use one within one trial of the ledger. What it launches is paid for only here."""

    def __init__(self, state: PoolState, offerings: Offerings) -> None:
        self._state, self._ledger, self._offerings = state, state.ledger, offerings
        self._paid: list[int] = []
        self._names = map("prospect/{}".format, count())

    def bound(self, pod: Pod, *, limited: bool | None) -> float:
        """Roughly the most such pods that are worth shopping for at once; 0 if none is."""
        offerings, quotas = self._offerings, self._quotas(limited)
        possible = offerings.compatible(pod.shape) & quotas.within_quota(borrowing=True)
        demand = {**pod.shape.needs.requests, PODS: 1}
        copies = np.min([offerings.free(name) // each for name, each in demand.items()], axis=0)
        total = 0.0
        for source in quotas.sources:
            rows = source.rows[possible[source.rows]]
            nodes = np.full(len(rows), np.inf)
            for resource in source.account.nominal:
                sizes, left = (
                    offerings.size(resource)[rows],
                    quotas.remaining(source, resource, borrowing=True),
                )
                nodes = np.where(sizes > 0, np.minimum(nodes, left / np.maximum(sizes, 1)), nodes)
            total += float(np.max(np.maximum(np.floor(nodes), 1) * copies[rows], initial=0))
        return total

    def launch(self, pods: Sequence[Pod], *, limited: bool | None) -> Iterator[tuple[Pod, int]]:
        """Add nodes for some of the pods, and give those their rows in the order to seat them.

        Only offers that can run out are used if `limited`, only the others if not, and any if None.
        """
        order = self._order(pods, limited)
        ledger, offerings, rows = self._ledger, self._offerings, dict(order.on_existing_nodes)
        for purchase in order.new_claims:
            node = offerings.items[purchase.offering_row].as_node(next(self._names))
            ledger.set_node(
                node.name, replace(node, allocatable=offerings.free_on(purchase.offering_row))
            )
            rows.update((pod.uid, ledger.row_of(node.name)) for pod in purchase.pods)
            self._paid.append(purchase.offering_row)
        return ((pod, rows[pod.uid]) for pod in order.pods)

    def _order(self, pods: Sequence[Pod], limited: bool | None) -> Results:
        new_quotas, usable = partial(self._quotas, limited), self._ledger.nodes.rows
        order = Solver(self._ledger, new_quotas, usable, borrowing=False).solve(pods)
        if order.new_claims or not self._state.loans.cohort_of:
            return order
        return Solver(self._ledger, new_quotas, usable, borrowing=True).solve(pods)

    def _quotas(self, limited: bool | None) -> QuotaSnapshot:
        quotas = self._state.quotas(self._offerings)
        for offer in self._paid:
            quotas.debit(offer)
        if limited is not None:
            quotas.in_stock &= _can_run_out(quotas) == limited
        return quotas


def _can_run_out(quotas: QuotaSnapshot) -> Mask:
    """A limit on GPUs is none on the nodes that have no GPU."""
    offerings = quotas.offerings
    limited = np.array([each.instance.offering.count is not None for each in offerings.items])
    for account, _, rows in quotas.sources:
        for resource in account.nominal:
            limited[rows] |= offerings.size(resource)[rows] > 0
    return limited
