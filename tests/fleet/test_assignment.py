import random
from fractions import Fraction

import numpy as np

from moorage.fleet.webster import has_odd_hash, webster


def one_at_a_time(count, weights, prefers_last):
    shares = [0] * len(weights)
    for _ in range(count):
        best = max(
            range(len(weights)),
            key=lambda i: (
                Fraction(weights[i], 2 * shares[i] + 1),
                -shares[i],
                i if prefers_last else -i,
            ),
        )
        shares[best] += 1
    return shares


def test_shares_are_those_of_handing_out_one_replica_at_a_time():
    rng = random.Random(1)
    for _ in range(400):
        top = rng.choice([1, 3, 9, 1000, 2**31])
        weights = [rng.randint(0, top) for _ in range(rng.randint(0, 11))] + [rng.randint(1, top)]
        count, last = rng.randint(0, rng.choice([12, 60])), rng.random() < 0.5
        shares = webster(count, np.array(weights), last.__bool__)
        assert shares.tolist() == one_at_a_time(count, weights, last), (count, weights)


def test_huge_counts_and_weights_are_shared_whole():
    shares = webster(2**31 - 1, np.array([2**63 - 1, 2**63 - 1, 1]), lambda: False)
    assert shares.tolist() == [2**30, 2**30 - 1, 0]


def test_ties_follow_the_parity_of_the_fnv_hash():
    for uid in ("a", "b", "6f1c2a9e-0000-4000-8000-00000000000a", "é"):
        value = 0x811C9DC5
        for byte in uid.encode():
            value = (value ^ byte) * 0x01000193 % 2**32
        assert has_odd_hash(uid) == bool(value % 2)
