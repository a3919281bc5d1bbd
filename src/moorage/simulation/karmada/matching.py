"""Which policy propagates an object."""

from collections import defaultdict
from collections.abc import Iterable

from moorage.api.karmada.policies import Policy, claimed_by
from moorage.api.meta.objects import Metadata
from moorage.api.meta.selectors import Selector

_BY_NAME, _BY_LABELS, _BY_KIND = range(3)


class Policies:
    def __init__(self, policies: Iterable[Policy]) -> None:
        # By API version, kind, namespace and name, of which the last two may be empty.
        self._index: defaultdict[tuple[str, ...], list[tuple[Policy, int, Selector | None]]]
        self._index = defaultdict(list)
        for policy in policies:
            for each, labels in zip(policy.spec.resource_selectors, policy.selectors, strict=True):
                namespace = each.namespace or policy.namespace
                if policy.namespace in ("", namespace):
                    closeness = _BY_NAME if each.name else _BY_LABELS if labels else _BY_KIND
                    key = each.api_version, each.kind, namespace, each.name
                    self._index[key].append((policy, closeness, None if each.name else labels))
        self.kinds = {key[:2] for key in self._index}

    def choose(self, api_version: str, kind: str, metadata: Metadata) -> Policy | None:
        """An object keeps the policy that it names for as long as that selects it."""
        matches = [
            (policy, closeness)
            for namespace in (metadata.namespace, "")
            for name in (metadata.name, "")
            for policy, closeness, labels in self._index.get(
                (api_version, kind, namespace, name), ()
            )
            if labels is None or labels.matches(metadata.labels)
        ]
        if len(matches) < 2:
            return matches[0][0] if matches else None
        claimed = claimed_by(metadata.annotations)

        def rank(match: tuple[Policy, int]) -> tuple[bool, bool, int, int, str]:
            policy, closeness = match
            is_other, is_wide = policy.key != claimed, not policy.namespace
            return is_other, is_wide, -policy.spec.priority, closeness, policy.name

        return min(matches, key=rank)[0]
