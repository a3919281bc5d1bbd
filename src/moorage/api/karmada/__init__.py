"""Karmada's kinds. Only what deals with a fleet imports them."""

from collections.abc import Callable
from functools import partial

from msgspec import Raw

from moorage.api.karmada.bindings import Binding, parse_binding
from moorage.api.karmada.clusters import MemberCluster, parse_cluster
from moorage.api.karmada.policies import ClusterPropagationPolicy, PropagationPolicy, parse_policy
from moorage.api.meta.objects import Object

PARSERS: dict[type[Object], Callable[[Raw, str], Object]] = {
    MemberCluster: parse_cluster,
    PropagationPolicy: partial(parse_policy, PropagationPolicy),
    ClusterPropagationPolicy: partial(parse_policy, ClusterPropagationPolicy),
    Binding: parse_binding,
}
