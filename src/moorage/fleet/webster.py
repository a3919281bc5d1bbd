"""The Webster method of sharing whole things in proportion."""

from collections.abc import Callable

import numpy as np

from moorage.ledger.arrays import Amounts


def webster(count: int, weights: Amounts, prefers_last: Callable[[], bool]) -> Amounts:
    """Hand out `count` one at a time, each to the highest `weight / (2 * received + 1)`.

    A tie goes to whoever has received fewer, and then to the first or last in the array.
    """
    if not count:
        return np.zeros(len(weights), dtype=np.int64)
    # Rounding errs by at most a half each, so a share lies between the rounded shares of a
    # slightly smaller and a slightly larger count. Only the turns between those are ranked.
    slack = len(weights) / 2 + 1
    votes = weights.astype(np.float64)
    total = float(np.add.reduce(votes))
    sure = (votes * (max(count - slack, 0) / total) + 0.5).astype(np.int64)
    most = (votes * ((count + slack) / total) + 0.5).astype(np.int64)
    doubtful = most - sure
    takers = np.arange(len(weights)).repeat(doubtful)
    received = np.arange(len(takers)) + (most - doubtful.cumsum())[takers]
    claims = votes[takers] / (-0.5 - received)
    left = count - sum(sure.tolist())
    if not left:
        return sure
    winners = takers[claims <= np.partition(claims, left - 1)[left - 1]]
    if len(winners) > left:
        order = np.lexsort((-takers if prefers_last() else takers, received, claims))
        winners = takers[order[:left]]
    shares: Amounts = sure + np.bincount(winners, minlength=len(weights))
    return shares


def has_odd_hash(uid: str) -> bool:
    """Whether the 32-bit FNV-1a hash is odd, which is how Karmada spreads ties over clusters."""
    # Its offset and its prime are odd, so each odd byte flips the lowest bit.
    return bool(uid) and sum(uid.encode()) % 2 == 0
