"""Give a gang to one member that holds it whole, since no part of it could run alone."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from moorage.api.gangs.groups import GangRules, PodGroup
from moorage.api.gangs.membership import GangKey, GroupKey, Membership
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.policies import Strategy
from moorage.api.karmada.replicas import Component, ReplicaRequirements
from moorage.api.meta.quantity import PODS
from moorage.api.wording import counted, some
from moorage.fleet.candidates import (
    SCHEDULER_ERROR,
    UNSCHEDULABLE,
    CandidateClusters,
    ScheduleError,
    static_weights,
)
from moorage.fleet.estimator import MAX_REPLICAS
from moorage.ledger.arrays import Amounts, Mask

WorkloadKey = tuple[str, str, str]  # Kind, namespace and name.


def workload_of_binding(binding: ResourceBinding) -> WorkloadKey:
    return binding.resource.kind, binding.namespace, binding.resource.name


class GangWorkloads:
    """The hub's workloads whose pod templates name a gang. Their bindings do not show that."""

    def __init__(self) -> None:
        self._memberships: dict[WorkloadKey, Membership] = {}
        self._workloads: dict[GroupKey, set[WorkloadKey]] = {}  # Those that name each group.
        self._groups: dict[GroupKey, PodGroup] = {}
        self._changed: set[WorkloadKey] = set()

    def set_membership(self, workload: WorkloadKey, membership: Membership | None) -> None:
        if (before := self._memberships.get(workload)) == membership:
            return
        self._changed.add(workload)
        if before:
            del self._memberships[workload]
            self._workloads[before.key.group].remove(workload)
            if not self._workloads[before.key.group]:
                del self._workloads[before.key.group]
        if membership:
            self._memberships[workload] = membership
            self._workloads.setdefault(membership.key.group, set()).add(workload)

    def set_group(self, group: PodGroup, exists: bool) -> None:
        key = group.kind.full_name, group.namespace, group.name
        self._changed.update(self._workloads.get(key, ()))
        self._groups.pop(key, None)
        if exists:
            self._groups[key] = group

    def take_changed(self, bindings: Iterable[ResourceBinding]) -> list[ResourceBinding]:
        """Return those of the bindings whose gangs have changed since the last call."""
        if not (changed := self._changed):
            return []
        self._changed = set()
        return [binding for binding in bindings if workload_of_binding(binding) in changed]

    def is_whole(self, binding: ResourceBinding) -> bool:
        """Say whether the binding must go to one member. Each copy of a duplicated one is whole."""
        return self.rules(binding) is not None and not binding.is_duplicated

    def key(self, binding: ResourceBinding) -> GangKey:
        return self._memberships[workload_of_binding(binding)].key

    def with_topology(self, binding: ResourceBinding) -> ResourceBinding:
        """Return the binding with its gang's topology key, if it has one."""
        rules = self.rules(binding)
        return replace(binding, topology_key=rules.topology_key) if rules else binding

    def mates(
        self, binding: ResourceBinding, bindings: Iterable[ResourceBinding]
    ) -> list[ResourceBinding]:
        """Return the other bindings whose pods are in the same gang, such as its launcher's."""
        own = self._memberships[workload := workload_of_binding(binding)]
        sharing = self._workloads[own.key.group] - {workload}
        others = {other for other in sharing if self._memberships[other].key == own.key}
        mates = (other for other in (bindings if others else ()) if other.replicas)
        return [other for other in mates if workload_of_binding(other) in others]

    def rules(self, binding: ResourceBinding) -> GangRules | None:
        """Return the rules of a binding's gang, or None if nothing ties its pods together."""
        own = self._memberships.get(workload_of_binding(binding)) if self._memberships else None
        if own is None or not binding.replicas:
            return None
        group = self._groups.get(own.key.group)
        # A group that the hub lacks may be in the members, so it is taken to ask for all its pods.
        rules = (group and group.rules.get(own.key.entry)) or GangRules(own.minimum or MAX_REPLICAS)
        key = rules.topology_key or own.topology_key
        return replace(rules, topology_key=key) if key or rules.minimum > 1 else None


def assign_whole(candidates: CandidateClusters, mates: Sequence[ResourceBinding]) -> Amounts:
    """Return the replicas of each cluster, which are all in one, or raise `ScheduleError`."""
    binding, table = candidates.binding, candidates.filters.table
    allowed, preference = _allowed(candidates)
    with_mates = allowed & table.among({name for mate in mates for name in mate.clusters})
    holding = allowed & (candidates.capacity >= binding.replicas)
    if with_mates.any():
        allowed, holding = with_mates, holding & with_mates
    elif mates and not candidates.held[allowed].any():
        holding &= candidates.available.measure(_as_one([binding, *mates]), holding) > 0
    if not holding.any():
        raise ScheduleError(UNSCHEDULABLE, _why_it_waits(candidates, allowed, mates))
    rows = candidates.ranked[holding[candidates.ranked]]
    order = np.lexsort((-preference[rows], -candidates.locality[rows], candidates.tiers[rows]))
    replicas = np.zeros_like(candidates.held)
    replicas[rows[order[0]]] = binding.replicas
    return replicas


def _allowed(candidates: CandidateClusters) -> tuple[Mask, Amounts]:
    """Return the clusters that the policy would give replicas to, and their static weights."""
    placement = candidates.placement
    if placement.strategy is Strategy.STATIC:
        weights = static_weights(candidates, candidates.mask)
        return weights > 0, weights
    for field in ("cluster", "region"):
        if field in placement.spread and (least := placement.spread[field].least) > 1:
            why = f"a gang goes whole to one cluster, but minGroups asks for {least} by {field}"
            raise ScheduleError(SCHEDULER_ERROR, f"failed to select clusters: {why}")
    return candidates.mask, np.zeros_like(candidates.held)


def _as_one(bindings: Sequence[ResourceBinding]) -> ResourceBinding:
    """Return a binding whose one replica is all of these bindings' pods, as its components."""
    components, total = [], Counter[str]()
    for binding in bindings:
        needs = ReplicaRequirements(binding.requests, binding.pod_spec, "")
        components.append(Component(binding.name, binding.replicas, needs))
        for name, amount in {**binding.requests, PODS: 1}.items():
            total[name] += amount * binding.replicas
    return replace(bindings[0], replicas=1, components=tuple(components), requests=dict(total))


def _why_it_waits(
    candidates: CandidateClusters, allowed: Mask, mates: Sequence[ResourceBinding]
) -> str:
    best = int(np.where(allowed, candidates.capacity, -1).argmax())
    name, room = candidates.filters.table.clusters[best].name, int(candidates.capacity[best])
    others = some([f"{mate.resource.kind}/{mate.resource.name}" for mate in mates])
    wanted = counted(candidates.binding.replicas, "replica") + f" beside {others}" * bool(mates)
    why = f"its pods are a gang, which goes whole to one cluster, and none holds {wanted}."
    nearest = f" The nearest, {name}, holds {room:,}." * (room < candidates.binding.replicas)
    return f"failed to assign replicas: {why}{nearest}"
