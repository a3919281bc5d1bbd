"""How fast a workload goes from one template to the next."""

from typing import Literal, NamedTuple

from msgspec import Raw

from moorage.api.documents import Json
from moorage.api.objects import Object
from moorage.api.shares import scaled
from moorage.api.wire import Wire, decode
from moorage.api.workloads import DaemonSet, Deployment, Rollout


class Pace(NamedTuple):
    """How many pods there may be beyond those wanted, and how many of those may be missing."""

    surge: int
    unavailable: int
    keeps_old: bool = False  # No old pod goes until all the new ones run.


class _Bounds(Wire, frozen=True):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None


class _Canary(_Bounds, frozen=True):
    traffic_routing: Json | None = None
    dynamic_stable_scale: bool = False


class _Strategy(Wire, frozen=True):
    type: Literal["", "RollingUpdate", "Recreate", "OnDelete"] = ""
    rolling_update: _Bounds = _Bounds()
    canary: _Canary = _Canary()
    blue_green: Json | None = None


class _Spec(Wire, frozen=True):
    strategy: _Strategy = _Strategy()
    update_strategy: _Strategy = _Strategy()


class _Workload(Wire, frozen=True):
    spec: _Spec = _Spec()


def parse_pace(of: type[Object], raw: Raw, wanted: int) -> Pace | None:
    """None if old pods always go before new ones come."""
    spec = decode(raw, _Workload).spec
    strategy, canary = spec.strategy, spec.strategy.canary
    if of is Deployment and strategy.type != "Recreate":
        return _pace(strategy.rolling_update, wanted, "spec.strategy.rollingUpdate")
    if of is Rollout:
        is_routed = canary.traffic_routing is not None and not canary.dynamic_stable_scale
        if is_routed or strategy.blue_green is not None:
            return Pace(wanted, 0, keeps_old=True)
        return _pace(canary, wanted, "spec.strategy.canary")
    if of is DaemonSet:
        amount = spec.update_strategy.rolling_update.max_surge or 0
        if surge := scaled(amount, wanted, "spec.updateStrategy.rollingUpdate.maxSurge"):
            return Pace(surge, 0)
    return None


def _pace(bounds: _Bounds, wanted: int, field: str) -> Pace:
    over, under = (
        "25%" if each is None else each for each in (bounds.max_surge, bounds.max_unavailable)
    )
    surge = scaled(over, wanted, f"{field}.maxSurge", may_exceed=True)
    unavailable = scaled(under, wanted, f"{field}.maxUnavailable", round_up=False)
    # As in the controller, one pod may go where rounding would leave no way forward.
    return Pace(min(surge, wanted), min(unavailable or int(not surge), wanted))
