"""The pods on a node, and what stops them from being moved."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from moorage.api.core.pod import Pod
from moorage.api.errors import FieldError
from moorage.api.karpenter.labels import (
    DO_NOT_DISRUPT,
    LAST_POD_EVENT,
    PACKED_FROM,
    TEMPLATE_HASH,
    TEMPLATE_HASH_VERSION,
)
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.meta.objects import Key
from moorage.api.meta.selectors import Labels
from moorage.api.meta.times import format_time, parse_time
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.pools.nodeclaim.template import packed_for
from moorage.pools.state import Machine


class DisruptionCandidate:
    """Use one before the ledger changes."""

    def __init__(self, ledger: Ledger, machine: Machine) -> None:
        assert machine.node
        self.machine, self._ledger = machine, ledger
        self.row = ledger.row_of(machine.node.name)
        self._pod_infos = ledger.pods_on[self.row].values()

    @property
    def count(self) -> int:
        return len(self._pod_infos)

    @cached_property
    def movable(self) -> list[PodInfo]:
        return list(filter(_is_movable, self._pod_infos))

    @property
    def are_all_fixed(self) -> bool:
        """Whether the node is empty, but for pods that go with it."""
        return not any(map(_is_movable, self._pod_infos))

    @property
    def rank(self) -> float:
        return max((each.pod.priority for each in self.movable), default=-math.inf)

    @property
    def hold_a_reservation(self) -> bool:
        return self.row in self._ledger.holds_on

    def protected_until(self, now: float) -> float:
        """Until when do-not-disrupt, or a promise that Moorage has made, keeps the node."""
        is_marked = self.machine.annotations.get(DO_NOT_DISRUPT) == "true"
        if is_marked or self.hold_a_reservation or not all(each.pod.node for each in self.movable):
            return math.inf
        staying = (each.pod for each in self._pod_infos if not each.pod.terminating)
        return max((protected_until(pod, now) for pod in staying), default=0)

    def may_all_go(self, now: float) -> bool:
        """One at a time, if need be."""
        guarded = (each.pod for each in self.movable if self._ledger.selectors.budgets(each.shape))
        return self.protected_until(now) <= now and all(
            PdbLimits(self._ledger).take([pod]) for pod in guarded
        )


class PdbLimits:
    """What the pods' disruption budgets have left."""

    def __init__(self, ledger: Ledger) -> None:
        self._groups = ledger.selectors
        self._taken: Counter[Key] = Counter()

    def take(self, pods: Iterable[Pod]) -> bool:
        """For all the pods, or for none."""
        taken = self._taken.copy()
        for pod in pods:
            # The eviction API does not look at the budgets of a pod that has not started.
            budgets = () if pod.phase == "Pending" else self._groups.budgets(pod.shape)
            if len(budgets) > 1:  # The eviction API refuses such a pod.
                return False
            for budget in budgets:
                if pod.name not in budget.disrupted and not (
                    pod.not_ready and budget.allows_unready
                ):
                    taken[budget.key] += 1
                    if taken[budget.key] > budget.allowed:
                        return False
        self._taken = taken
        return True


def _is_movable(pod_info: PodInfo) -> bool:
    return not (pod_info.pod.terminating or pod_info.shape.is_daemon_or_static)


def protected_until(pod: Pod, now: float) -> float:
    seconds = pod.shape.protected_for
    return (pod.started or now) + seconds if seconds else 0


def in_service(machine: Machine) -> bool:
    """Whether it is a pool's to give up, and is not already going."""
    claim = machine.claim
    is_up = claim is not None and claim.initialized is not None and machine.node is not None
    return is_up and not (machine.draining or machine.terminating)


_TRUSTED_SECONDS = 5 * 60


def has_drifted(claim: NodeClaim, labels: Labels, pool: NodePool) -> bool:
    made, wanted = claim.spec, pool.spec.template.spec
    (old, old_version), (new, new_version) = (
        (annotations.get(TEMPLATE_HASH), annotations.get(TEMPLATE_HASH_VERSION))
        for annotations in (claim.annotations, pool.annotations)
    )
    return (
        bool(old and new and old_version == new_version and old != new)
        or not pool.requirements.matches(labels)
        or not pool.spec.template.metadata.annotations.items() <= claim.annotations.items()
        or (made.node_class_ref, set(made.taints), set(made.startup_taints))
        != (wanted.node_class_ref, set(wanted.taints), set(wanted.startup_taints))
        or (claim.lifetime, claim.grace_period) != (pool.lifetime, pool.grace_period)
    )


def quiet_since(claim: NodeClaim, candidate: DisruptionCandidate, now: float) -> tuple[float, str]:
    """When a pod last came or went, and the annotation that lets a later pass tell."""
    count = str(len(candidate.movable))
    time, _, recorded = claim.annotations.get(LAST_POD_EVENT, "").partition(" ")
    try:
        noted = parse_time(time, "") if recorded == count else now if recorded else 0
    except FieldError:
        noted = now
    starts = (each.pod.started for each in candidate.movable)
    since = max(noted, claim.last_pod_event, claim.initialized or claim.created, *starts)
    # While the count stands, the pods that came show their own times.
    return since, f"{time if recorded == count and noted < now else format_time(since)} {count}"


def trusted_until(claim: NodeClaim, candidate: DisruptionCandidate, digest: str) -> float:
    """A node that was just packed, from the same offers, is not worth packing again alone."""
    is_as_packed = len(candidate.movable) >= sum(packed_for(claim).values())
    if is_as_packed and claim.annotations.get(PACKED_FROM) == digest:
        return claim.created + _TRUSTED_SECONDS
    return -math.inf
