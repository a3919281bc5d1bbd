"""How an engine is told to behave."""

import math
from typing import Literal

from msgspec import Struct

from moorage.api.pool_policy import PoolPolicy
from moorage.placement.select import ScoringStrategy


class Settings(Struct, frozen=True, kw_only=True):
    strategy: ScoringStrategy = "spread"
    # How long assigned replicas count against a member's summary if it never reports them. With
    # None, as in a plan, they count until the summary changes.
    unreported_seconds: float | None = None
    # Whose pods, reservations and bindings to decide. Those of other schedulers are only counted.
    scheduler_names: frozenset[str] | None = None
    # The least time between two rewrites of why a pod waits. With 0, reasons are always current.
    reason_refresh_seconds: float = 0
    # How often every controller looks at everything again, in case a wake-up was missed. Plans and
    # fault runs never do, so that a missed wake-up shows in them.
    resync_seconds: float = math.inf
    # `karpenter` adds borrowing to a Karpenter that launches and disrupts; `full` does it all.
    provisioner: Literal["karpenter", "full"] | None = None
    pools: PoolPolicy = PoolPolicy()

    def serves(self, scheduler_name: str) -> bool:
        return self.scheduler_names is None or scheduler_name in self.scheduler_names
