"""Remember the assignments that the hub refused, and work out what it would accept instead.

Only Karmada's webhook knows whether quotas are enforced. So a quota limits a binding once the
webhook has refused it, and for as long as the quota's status bears that refusal out.
"""

import math
from operator import attrgetter
from typing import NamedTuple

from moorage.api.actions import Outcome, Result
from moorage.api.karmada.bindings import Assignment, ResourceBinding
from moorage.api.karmada.quotas import FederatedResourceQuota, QuotaExcess, parse_excess
from moorage.fleet.candidates import QUOTA_EXCEEDED, SCHEDULER_ERROR

_LONGEST_BACKOFF_SECONDS = 30
_LONGEST_ERROR = 1000

# A denial holds only while these fields of its binding are unchanged.
_terms = attrgetter("replicas", "requests", "placement", "triggered")


def is_denial(outcome: Outcome) -> bool:
    """Whether the hub said no. A webhook that fails gives HTTP 500, which has an unknown result."""
    if outcome.result is Result.UNKNOWN:
        return "webhook" in outcome.error
    return outcome.result is Result.REJECTED and bool(outcome.error)


def denial_message(error: str) -> str:
    return f"The hub refused the assignment: {error[:_LONGEST_ERROR]}"


class Denial(NamedTuple):
    """Holds the hub's refusal of an assignment to `binding`."""

    binding: ResourceBinding
    error: str
    excess: QuotaExcess | None  # It is None unless a quota refused it.
    allowed: int  # That quota allows the binding so many replicas in all, which may be negative.
    failures: int = 0
    retry_at: float = 0

    @property
    def reason(self) -> str:
        return QUOTA_EXCEEDED if self.excess else SCHEDULER_ERROR

    @property
    def message(self) -> str:
        if excess := self.excess:
            limit = excess.quantity(excess.limit)
            return f"FederatedResourceQuota/{excess.quota} limits {excess.resource} to {limit}."
        return denial_message(self.error)

    def permits(self, binding: ResourceBinding, assignment: Assignment) -> bool:
        """Whether the hub should accept this assignment. No quota refuses one of the same size."""
        total = sum(assignment.values())
        is_same = total == sum(binding.clusters.values())
        return self.excess is not None and (total <= self.allowed or is_same)


class Denials:
    def __init__(self) -> None:
        self._denials: dict[str, Denial] = {}  # By the binding's uid.
        self._quotas: dict[str, FederatedResourceQuota] = {}

    def set_quota(self, quota: FederatedResourceQuota, exists: bool) -> list[str]:
        """Take in a quota, and return the uids of the bindings that it has refused."""
        name = "/".join(quota.key)
        if exists:
            self._quotas[name] = quota
        else:
            self._quotas.pop(name, None)
        denials = self._denials.items()
        return [uid for uid, denial in denials if denial.excess and denial.excess.quota == name]

    def add(self, binding: ResourceBinding, tried: Assignment, error: str, now: float) -> None:
        total, allowed = sum(tried.values()), -1
        excess = parse_excess(error) if total != sum(binding.clusters.values()) else None
        if excess and (request := binding.requests.get(excess.resource)):
            allowed = total + min(-1, (excess.limit - excess.requested) // request)
        denial, before = Denial(binding, error, excess, allowed), self._denials.get(binding.uid)
        if not self._is_borne_out(denial, binding):
            failures = before.failures if before else 0
            delay = min(2 ** min(failures, 10), _LONGEST_BACKOFF_SECONDS)
            denial = denial._replace(failures=failures + 1, retry_at=now + delay)
        self._denials[binding.uid] = denial

    def standing(self, binding: ResourceBinding, now: float) -> Denial | None:
        """Return the binding's denial, unless it is time to ask the hub again."""
        denial = self._denials.get(binding.uid)
        if denial is None or _terms(denial.binding) != _terms(binding):
            return None
        if self._is_borne_out(denial, binding):
            return denial._replace(retry_at=math.inf)
        return denial if now < denial.retry_at else None

    def forget(self, uid: str) -> None:
        self._denials.pop(uid, None)

    def forget_all(self) -> None:
        self._denials.clear()

    def _is_borne_out(self, denial: Denial, binding: ResourceBinding) -> bool:
        excess = denial.excess
        quota = self._quotas.get(excess.quota) if excess else None
        if not (excess and quota and quota.overall.get(excess.resource) == excess.limit):
            return False
        free, request = quota.free[excess.resource], binding.requests.get(excess.resource)
        if not request:
            return free < 0
        return sum(binding.clusters.values()) + free // request <= denial.allowed
