"""Keep the workloads of an affinity group together, and those of an anti-affinity group apart."""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.reasons import FilterReason, FilterRule

_TOGETHER = FilterRule.CLUSTER_WORKLOAD_AFFINITY
_APART = FilterRule.CLUSTER_WORKLOAD_ANTI_AFFINITY


class _Group(NamedTuple):
    rule: FilterRule
    namespace: str
    name: str


class WorkloadGroups:
    """Knows the clusters of each workload that is in a group, whichever scheduler chose them."""

    def __init__(self) -> None:
        self._members: dict[_Group, dict[str, tuple[frozenset[str], ...]]] = {}
        self._groups_of: dict[str, list[_Group]] = {}  # By the binding's uid.

    def count(self, binding: ResourceBinding, decided: ResourceBinding | None) -> list[str]:
        """Note where a binding is, and will be, and return the uids of those that this concerns."""
        uid, groups = binding.uid, _groups(binding)
        if not (groups or uid in self._groups_of):
            return []
        versions = (binding, decided) if decided else (binding,)
        places = tuple({frozenset(item.clusters): None for item in versions if item.clusters})
        if groups == self._groups_of.get(uid) and self._members[groups[0]][uid] == places:
            return []
        concerned = self.forget(uid)
        for group in groups:
            members = self._members.setdefault(group, {})
            concerned += members
            members[uid], self._groups_of[uid] = places, groups
        return concerned

    def forget(self, uid: str) -> list[str]:
        """Take a binding out of its groups, and return the uids of their other members."""
        concerned: list[str] = []
        for group in self._groups_of.pop(uid, ()):
            del self._members[group][uid]
            concerned += self._members[group]
            if not self._members[group]:
                del self._members[group]
        return concerned

    def barred(
        self, binding: ResourceBinding, clusters: frozenset[str]
    ) -> Iterator[tuple[FilterReason, frozenset[str]]]:
        """Yield each reason with the clusters that it bars. No cluster in use is barred."""
        for group in _groups(binding):
            members = self._members.get(group, {}).items()
            places = [place for uid, own in members if uid != binding.uid for place in own]
            if group.rule is _TOGETHER:
                barred = clusters - clusters.intersection(*places)
            else:
                barred = frozenset[str]().union(*places)
            yield FilterReason(group.rule, group.name), barred.difference(binding.clusters)


def _groups(binding: ResourceBinding) -> list[_Group]:
    groups = binding.groups
    names = (_TOGETHER, groups.affinity_group), (_APART, groups.anti_affinity_group)
    return [_Group(rule, binding.namespace, name) for rule, name in names if name]
