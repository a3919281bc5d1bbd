"""What pools are allowed to do."""

from msgspec import Struct


class PoolPolicy(Struct, frozen=True, kw_only=True):
    keep_nodes: bool = False  # No emptiness, consolidation or expiry.
    drifting_pools: frozenset[str] | None = None  # Whose drifted nodes are replaced. None is all.
    drifted_claims: frozenset[str] | None = None  # By uid. If given, no others count as drifted.
    reclaims: bool = True
    moves_limits: bool = False  # Beside Karpenter they always move, and in a plan never.
    instant: bool = False  # Drains take no time, as in a plan.
    pause_seconds: float = 0  # Between two searches for nodes to give up.
    batch_seconds: float = 0  # How long pods gather before nodes are bought for them.
