"""Karmada's PropagationPolicy and ClusterPropagationPolicy."""

from msgspec import Raw

from moorage.api.karmada.placements import Placement, parse_placement
from moorage.api.karmada.policy_spec import PolicyObject, PolicySpec
from moorage.api.meta.objects import Key, Kind, Object, is_true
from moorage.api.meta.selectors import Labels, Selector, parse_selector
from moorage.api.meta.wire import decode

INCREMENTAL = "moorage.dev/incremental"

_NAME = "propagationpolicy.karmada.io/name"
_NAMESPACE = "propagationpolicy.karmada.io/namespace"
_CLUSTER_WIDE_NAME = "clusterpropagationpolicy.karmada.io/name"
CLAIM_ANNOTATIONS = (_NAME, _NAMESPACE, _CLUSTER_WIDE_NAME)


class PropagationPolicy(Object, frozen=True, kw_only=True):
    kind = Kind(
        "policy.karmada.io", "v1alpha1", "PropagationPolicy", "propagationpolicies", namespaced=True
    )

    spec: PolicySpec
    selectors: tuple[Selector | None, ...]  # The labels that each resource selector asks for.
    placement: Placement
    incremental: bool

    def claim(self) -> dict[str, str]:
        """Return the annotations by which a workload and its binding name this policy."""
        if self.namespace:
            return {_NAME: self.name, _NAMESPACE: self.namespace}
        return {_CLUSTER_WIDE_NAME: self.name}


class ClusterPropagationPolicy(PropagationPolicy, frozen=True):
    kind = Kind(
        "policy.karmada.io", "v1alpha1", "ClusterPropagationPolicy", "clusterpropagationpolicies"
    )


def claimed_by(annotations: Labels) -> Key | None:
    """Return the key of the policy that these annotations name, if they name one."""
    if _NAME in annotations:
        return annotations.get(_NAMESPACE, ""), annotations[_NAME]
    return ("", annotations[_CLUSTER_WIDE_NAME]) if _CLUSTER_WIDE_NAME in annotations else None


def parse_policy(
    object_type: type[PropagationPolicy], raw: Raw, namespace: str
) -> PropagationPolicy:
    wire = decode(raw, PolicyObject)
    spec = wire.spec
    return object_type(
        **wire.metadata.identity(namespace if object_type.kind.namespaced else ""),
        spec=spec,
        selectors=tuple(
            parse_selector(
                selector.label_selector, f"spec.resourceSelectors[{index}].labelSelector"
            )
            if selector.label_selector
            else None
            for index, selector in enumerate(spec.resource_selectors)
        ),
        placement=parse_placement(bytes(spec.placement)),
        incremental=is_true(wire.metadata.annotations, INCREMENTAL),
    )
