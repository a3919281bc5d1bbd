"""Answers about the member clusters of a fleet."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.api.gangs.groups import GangRules
from moorage.api.gangs.membership import GangKey
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.reasons import FilterReason
from moorage.engine.inspect import ENDLESS
from moorage.engine.member_estimator import model_pod
from moorage.fleet.cache import FleetCache
from moorage.fleet.gangs import workload_of_binding

__all__ = ["FleetInspector", "MemberRoom", "model_pod", "workload_of_binding"]


class MemberRoom(NamedTuple):
    """Whether a binding may use a member cluster, and how many more replicas fit there."""

    name: str
    is_allowed: bool
    refusal: FilterReason | None
    replicas: int | None  # It is None if there is no limit, or if the cluster is not allowed.
    free: Resources  # This is what the cluster's summary leaves of what a replica asks for.


class FleetInspector:
    """Answers questions about a fleet as its scheduler now sees it."""

    def __init__(self, cache: FleetCache) -> None:
        self._cache = cache

    def gang_of(
        self, binding: ResourceBinding
    ) -> tuple[GangKey, GangRules, list[ResourceBinding]] | None:
        """Return the gang of a binding's pods, with its rules and all of its bindings."""
        gangs = self._cache.gangs
        if (rules := gangs.rules(binding)) is None:
            return None
        return (
            gangs.key(binding),
            rules,
            [binding, *gangs.mates(binding, self._cache.bindings.values())],
        )

    def members(self, binding: ResourceBinding, now: float) -> list[MemberRoom]:
        filters, available = self._cache.filters, self._cache.available
        table, placement = filters.table, binding.placement
        binding = self._cache.gangs.with_topology(binding)
        allowed = np.zeros(len(table), dtype=np.bool_)
        refusals: dict[str, FilterReason] = {}
        for group in placement.groups if placement else ():
            assert placement
            allowed |= filters.candidates(binding, placement, group, now)
            for reason, refused in filters.refusals(binding, placement, group, now):
                refusals = dict.fromkeys(table.names(np.flatnonzero(refused)), reason) | refusals
        for_one = available.measure(replace(binding, replicas=1), allowed, shown=True)
        for_many = available.measure(replace(binding, replicas=ENDLESS), allowed, shown=True)
        is_limited = allowed & (for_many - for_one < ENDLESS - 1) & binding.has_replicas
        members = []
        for row, cluster in enumerate(table.clusters):
            free = Counter(cluster.free)
            for entry in available.entries.values():  # The summary does not show these yet.
                for resource, amount in {PODS: 1, **entry.requests}.items():
                    free[resource] -= amount * entry.unreported.get(cluster.name, 0)
            refusal = None if allowed[row] else refusals.get(cluster.name)
            replicas = int(for_many[row]) if is_limited[row] else None
            left = {name: max(0, free[name]) for name in (*binding.requests, PODS)}
            members.append(MemberRoom(cluster.name, bool(allowed[row]), refusal, replicas, left))
        return members
