"""Try out in the ledger what the pools would launch for more pods of one shape."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np

from moorage.api.core.pod import Pod
from moorage.ledger.arrays import Mask
from moorage.pools.cohort.admission import QuotaSnapshot
from moorage.pools.offerings import Offerings
from moorage.pools.provisioning.headroom import copies_per_node, count_headroom
from moorage.pools.provisioning.solver import Solver
from moorage.pools.state import PoolState


class LaunchEstimate:
    """Launches imaginary nodes within one trial of the ledger, and debits no real quota."""

    def __init__(self, state: PoolState, offerings: Offerings) -> None:
        self._state, self._ledger, self._offerings = state, state.ledger, offerings
        self._launched: list[int] = []  # The offering of each node so far.
        self._names = map("prospect/{}".format, count())

    def bound(self, pod: Pod, *, limited: bool | None) -> float:
        """Return roughly the most such pods that quota lets one launch serve, which may be 0."""
        offerings, quotas = self._offerings, self._quotas(limited)
        possible = offerings.compatible(pod.shape) & quotas.within_quota(borrowing=True)
        copies, total = copies_per_node(offerings, pod.shape), 0.0
        for source in quotas.sources:
            rows = source.rows[possible[source.rows]]
            nodes = np.full(len(rows), np.inf)
            for resource in source.account.nominal:
                sizes = offerings.size(resource)[rows]
                left = quotas.remaining(source, resource, borrowing=True)
                nodes = np.where(sizes > 0, np.minimum(nodes, left / np.maximum(sizes, 1)), nodes)
            total += float(np.max(np.maximum(np.floor(nodes), 1) * copies[rows], initial=0))
        return total

    def headroom(self, pod: Pod, wanted: int) -> list[int]:
        """Return what `count_headroom` finds, if the pools' limits are all that can run out."""
        offerings, quotas = self._offerings, self._quotas(None)
        is_limited = _can_run_out(quotas) & np.isinf(offerings.stock)
        if not is_limited[offerings.compatible(pod.shape)].all():
            return []
        return count_headroom(self._ledger, quotas, pod.shape, wanted)

    def launch(self, pods: Sequence[Pod], *, limited: bool | None) -> Iterator[tuple[Pod, int]]:
        """Add nodes for some of the pods, and return those pods with their rows, in order.

        `limited` picks the offerings that can run out if True, the others if False, or all if None.
        """
        ledger, offerings = self._ledger, self._offerings
        solver = partial(Solver, ledger, partial(self._quotas, limited), ledger.nodes.rows)
        results = solver(borrowing=False).solve(pods)
        if not results.new_claims and self._state.loans.cohort_of:
            results = solver(borrowing=True).solve(pods)
        rows = dict(results.on_existing_nodes)
        for claim in results.new_claims:
            node = offerings.as_node(claim.offering_row, next(self._names))
            ledger.set_node(node.name, node)
            rows.update((pod.uid, ledger.row_of(node.name)) for pod in claim.pods)
            self._launched.append(claim.offering_row)
        return ((pod, rows[pod.uid]) for pod in results.pods)

    def _quotas(self, limited: bool | None) -> QuotaSnapshot:
        quotas = self._state.quotas(self._offerings)
        for row in self._launched:
            quotas.debit(row)
        if limited is not None:
            quotas.in_stock &= _can_run_out(quotas) == limited
        return quotas


def _can_run_out(quotas: QuotaSnapshot) -> Mask:
    """Return the offerings with a stock or a quota. A GPU quota does not limit CPU-only nodes."""
    offerings = quotas.offerings
    limited: Mask = np.isfinite(offerings.stock)
    for account, _, rows in quotas.sources:
        for resource in account.nominal:
            limited[rows] |= offerings.size(resource)[rows] > 0
    return limited
