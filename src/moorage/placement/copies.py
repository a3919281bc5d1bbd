"""Count how many copies of a pod fit, without placing them, where their order cannot matter."""

import numpy as np

from moorage.api.reasons import FilterRule
from moorage.ledger.arrays import Amounts, Rows
from moorage.placement.filter import Fit
from moorage.placement.plugins import pod_topology_spread


def count_copies(fit: Fit, *, within_skew: bool = True) -> int | None:
    """Return how many copies the nodes take, or None if only placing them one by one can tell.

    The copies may repel each other from their nodes, and may have one hard spread constraint.
    """
    ledger, shape = fit.incoming.ledger, fit.incoming.shape
    spreads = [spread for spread in shape.spreads if spread.required]
    if fit.counted_pods() is None or fit.devices or len(spreads) > 1:
        return None
    spreads_itself = any(pod_topology_spread.counts_itself(shape, spread) for spread in spreads)
    rows = fit.feasible_given_room(
        fit.allowed.rows, but_for=FilterRule.SPREAD if spreads_itself else None
    )
    copies = np.array(fit.demand.copies_on(rows), dtype=np.int64)
    for term in shape.terms:
        if term.required and ledger.selectors.selects(term.pods, shape):
            is_per_node = ledger.nodes.domains(term.topology_key).are_single_nodes
            if not (term.is_required_anti_affinity and is_per_node):
                return None
            copies = np.minimum(copies, 1)
    return _within_skew(fit, rows, copies) if spreads_itself and within_skew else int(copies.sum())


def _within_skew(fit: Fit, rows: Rows, copies: Amounts) -> int:
    """Fill each domain until it is full, or is `maxSkew` above the domain that ends up lowest."""
    [spread] = (spread for spread in fit.incoming.shape.spreads if spread.required)
    domains, counts = pod_topology_spread.hard_counts(fit.incoming, spread)
    room = np.bincount(domains.of_row[rows], copies, domains.size + 1)[:-1]
    fewest = (counts + room).min() if domains.size >= spread.min_domains else 0
    return int(np.minimum(np.maximum(fewest + spread.max_skew - counts, 0), room).sum())
