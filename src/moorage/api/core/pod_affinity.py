"""A pod's rules about other pods: affinity, anti-affinity and spread."""

from typing import NamedTuple

from msgspec import Struct

from moorage.api.core.pod_spec import (
    PREFERRED,
    REQUIRED,
    PodAffinity,
    PodAffinityTerm,
    PodSpec,
    TopologySpreadConstraint,
)
from moorage.api.meta.selectors import NOTHING, Labels, Requirement, Selector, parse_selector


class PodSelector(Struct, frozen=True, cache_hash=True, gc=False):
    """Selects pods by label, in the named namespaces or in those that `namespace_labels` picks."""

    labels: Selector
    namespaces: tuple[str, ...]
    namespace_labels: Selector | None = None


class AffinityTerm(Struct, frozen=True, cache_hash=True, gc=False):
    """Asks to be near some pods if the weight is positive, or away from them if it is negative.

    A required term has a weight of 1 or -1.
    """

    pods: PodSelector
    topology_key: str
    weight: int
    required: bool

    @property
    def is_required_anti_affinity(self) -> bool:
        return self.required and self.weight < 0


class SpreadConstraint(NamedTuple):
    pods: PodSelector
    topology_key: str
    max_skew: int
    required: bool = False
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


def parse_terms(spec: PodSpec, namespace: str, labels: Labels) -> tuple[AffinityTerm, ...]:
    def term(wire: PodAffinityTerm, field: str, weight: int, required: bool) -> AffinityTerm:
        selector = parse_selector(wire.label_selector, f"{field}.labelSelector").narrowed(
            _own_values(labels, wire.match_label_keys, wire.mismatch_label_keys)
        )
        if wire.namespace_selector is None:
            pods = PodSelector(selector, wire.namespaces or (namespace,))
        else:
            picked = parse_selector(wire.namespace_selector, f"{field}.namespaceSelector")
            pods = PodSelector(selector, wire.namespaces, picked)
        return AffinityTerm(pods, wire.topology_key, weight, required)

    def terms(affinity: PodAffinity, name: str, sign: int) -> list[AffinityTerm]:
        field = f"spec.affinity.{name}"
        return [
            term(wire, f"{field}.{REQUIRED}[{index}]", sign, True)
            for index, wire in enumerate(affinity.required)
        ] + [
            term(weighted.pod_affinity_term, f"{field}.{PREFERRED}[{index}].podAffinityTerm",
                 sign * weighted.weight, False)
            for index, weighted in enumerate(affinity.preferred)
        ]  # fmt: skip

    return (
        *terms(spec.affinity.pod_affinity, "podAffinity", 1),
        *terms(spec.affinity.pod_anti_affinity, "podAntiAffinity", -1),
    )


def parse_spreads(spec: PodSpec, namespace: str, labels: Labels) -> tuple[SpreadConstraint, ...]:
    def spread(index: int, wire: TopologySpreadConstraint) -> SpreadConstraint:
        field = f"spec.topologySpreadConstraints[{index}].labelSelector"
        selector = parse_selector(wire.label_selector, field)
        if selector is not NOTHING:
            selector = selector.narrowed(_own_values(labels, wire.match_label_keys))
        return SpreadConstraint(
            PodSelector(selector, (namespace,)),
            wire.topology_key,
            wire.max_skew,
            required=wire.when_unsatisfiable == "DoNotSchedule",
            min_domains=wire.min_domains,
            honours_affinity=wire.node_affinity_policy == "Honor",
            honours_taints=wire.node_taints_policy == "Honor",
        )

    return tuple(spread(*numbered) for numbered in enumerate(spec.topology_spread_constraints))


def _own_values(
    labels: Labels, same: tuple[str, ...], different: tuple[str, ...] = ()
) -> list[Requirement]:
    """Turn `matchLabelKeys` and `mismatchLabelKeys` into requirements on the pod's own values."""
    return [Requirement(key, "In", (labels[key],)) for key in same if key in labels] + [
        Requirement(key, "NotIn", (labels[key],)) for key in different if key in labels
    ]
