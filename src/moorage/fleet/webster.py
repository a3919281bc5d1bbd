"""Webster's method of sharing replicas in proportion, with ties broken as Karmada breaks them."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from moorage.ledger.arrays import Amounts, Points


def webster(count: int, weights: Amounts, prefers_last: Callable[[], bool]) -> Amounts:
    """Hand out `count` one at a time, each to the highest `weight / (2 * received + 1)`.

    This is Webster's method. A tie goes to whoever has fewer, then to the array's first or last.
    """
    if not count:
        return np.zeros(len(weights), dtype=np.int64)
    # Rounding changes each share by at most a half. So a share lies between the rounded shares of
    # a slightly smaller and a slightly larger count, and only the turns in between are ranked.
    slack = np.count_nonzero(weights) / 2 + 1
    votes = weights.astype(np.float64)
    total, most = float(np.add.reduce(votes)), float(votes[votes.argmax()])
    if count <= 2 * slack:
        return _rank_turns(count, votes, _turns(int(most * (count + slack) / total)), prefers_last)
    sure = (votes * ((count - slack) / total) + 0.5).astype(np.int64)
    turns = _turns(int(most * 2 * slack / total) + 1) - sure
    return sure + _rank_turns(count - int(sure.sum()), votes, turns, prefers_last)


@lru_cache(maxsize=256)
def _turns(last: int) -> Points:
    """Return the divisors as a column. They are negative, so that the best claim sorts first."""
    return -0.5 - np.arange(last + 1.0)[:, np.newaxis]


def _rank_turns(
    count: int, votes: Points, turns: Points, prefers_last: Callable[[], bool]
) -> Amounts:
    """Give `count` replicas to the highest quotients of votes and divisors, and count by taker."""
    claims = votes / turns
    ranked = claims.flatten()
    ranked.partition(count - 1)
    won = claims <= ranked[count - 1]
    if excess := np.count_nonzero(won) - count:
        turn, taker = (claims == ranked[count - 1]).nonzero()
        divisors = np.broadcast_to(turns, claims.shape)[turn, taker]
        losers = np.lexsort((taker if prefers_last() else -taker, divisors))[:excess]
        won[turn[losers], taker[losers]] = False
    shares: Amounts = np.add.reduce(won, 0, np.int64)
    return shares


def has_odd_hash(uid: str) -> bool:
    """Say whether the 32-bit FNV-1a hash is odd, which is how Karmada breaks ties."""
    # Its offset and its prime are odd, so each odd byte flips the lowest bit.
    return bool(uid) and sum(uid.encode()) % 2 == 0
