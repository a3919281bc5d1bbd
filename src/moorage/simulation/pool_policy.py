"""How pools behave in a plan, where no time passes and nothing can race with the engine."""

import math
import sys

from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.pool_policy import PoolPolicy


class PlanPolicy(PoolPolicy, frozen=True, kw_only=True):
    moves_limits: bool = False
    pods_per_step: int = sys.maxsize
    keep_nodes: bool = False
    # The pools that a later object changed. It is None until a simulation has looked.
    changed_pools: frozenset[str] | None = None
    drifted_claims: frozenset[str] | None = None  # By uid. If given, no others count as drifted.

    def retires_nodes(self) -> bool:
        return not self.keep_nodes

    def replaces(self, claim: NodeClaim, pool: NodePool, *, has_drifted: bool) -> bool:
        """A plan is about a change, so it leaves alone the drift that was there before."""
        if self.drifted_claims is not None:
            return claim.uid in self.drifted_claims
        return has_drifted and pool.name in (self.changed_pools or ())

    def nodes_at_once(self, allowed: float) -> float:
        """Drains take no time, so a budget that allows one node allows them all in turn."""
        return math.inf if allowed > 0 else allowed

    def drain_start(self, expired_at: float, now: float) -> float:
        """A plan leaps over the time in which the grace period would have run."""
        return expired_at
