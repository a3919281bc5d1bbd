"""The nodes that each pool could launch."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, Shape
from moorage.api.core.pod_parser import PodParser
from moorage.api.core.pod_spec import PodTemplate
from moorage.api.core.requests import MAX_REQUEST
from moorage.api.core.workloads import DaemonSet
from moorage.api.errors import FieldError
from moorage.api.karpenter.labels import LOST_PLACES, NODES, POOL
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.meta.selectors import HOSTNAME, Labels, Requirement, Selector
from moorage.api.meta.wire import decode
from moorage.api.reasons import FilterReason, FilterRule
from moorage.ledger.arrays import Amounts, Mask, Points
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit
from moorage.placement.framework import IncomingPod
from moorage.placement.plugins import taint_toleration
from moorage.pools.offerings.catalog import Catalog, InstanceOffering

# The label keys that pods care about, and the values that they name.
Mentions = Mapping[str, frozenset[str]]

_MOST_VARIANTS = 64


class PoolOffering(NamedTuple):
    pool: NodePool
    instance: InstanceOffering
    own_labels: Labels  # Those that the pool gives it, rather than the cloud.
    labels: Labels

    @property
    def size(self) -> Resources:
        return {**self.instance.type.capacity, NODES: 1}

    def as_node(self, name: str) -> Node:
        labels, taints = {**self.labels, HOSTNAME: name}, self.pool.spec.template.spec.taints
        return Node(name, labels=labels, allocatable=self.instance.type.allocatable, taints=taints)


def offerings_of(pool: NodePool, catalog: Catalog, mentions: Mentions) -> Iterator[PoolOffering]:
    template = pool.spec.template
    reference = template.spec.node_class_ref
    given = template.metadata.labels | {
        POOL: pool.name,
        f"{reference.group}/{reference.kind.lower()}": reference.name,
    }
    choices = {
        key: _values(key, pool, mentions) for key in open_keys(pool, catalog) if key not in given
    }
    for values in islice(product(*choices.values()), _MOST_VARIANTS):
        own = given | {k: v for k, v in zip(choices, values, strict=True) if v is not None}
        for each in catalog.offerings.values():
            if pool.requirements.matches(labels := {**own, **each.labels}):
                yield PoolOffering(pool, each, own, labels)


def is_lost(offer: PoolOffering) -> bool:
    if not (record := offer.pool.annotations.get(LOST_PLACES)):
        return False
    places = (each.partition("=") for each in record.split(","))
    return any(offer.labels.get(key) == value for key, _, value in places)


def open_keys(pool: NodePool, catalog: Catalog) -> list[str]:
    """The labels of the pool's own invention."""
    keys = {each.key for each in pool.requirements.requirements}
    return sorted(keys - catalog.known_labels - {HOSTNAME})


def find_mentions(shapes: Iterable[Shape], keys: set[str]) -> Mentions:
    found: dict[str, frozenset[str]] = {}
    for shape in shapes if keys else ():
        needs = shape.needs
        terms = (*needs.nodes.terms, *(each.preference for each in needs.preferences))
        requirements = [
            *needs.nodes.selector.requirements,
            *(each for term in terms for each in term.match_expressions),
            *(Requirement(each.topology_key, "Exists") for each in shape.terms + shape.spreads),
        ]
        for each in requirements:
            if each.key in keys:
                found[each.key] = found.get(each.key, frozenset()).union(each.values)
    return found


def _values(key: str, pool: NodePool, mentions: Mentions) -> list[str | None]:
    """What the label may be. One value will do, unless some pod cares."""
    requirements = [each for each in pool.requirements.requirements if each.key == key]
    candidates: list[str | None] = [None]
    for each in requirements:
        if each.operator == "In":
            candidates += each.values
        elif each.operator in ("Gt", "Lt"):
            candidates.append(str(int(each.values[0]) + (1 if each.operator == "Gt" else -1)))
    candidates += [*sorted(mentions.get(key, ())), "0"]
    allowed = [v for v in dict.fromkeys(candidates) if all(r.allows(v) for r in requirements)]
    return allowed if key in mentions else allowed[:1]


class Offerings:
    """Each node has its daemons, and the row of its offer. Masks are over the offers."""

    def __init__(
        self, cluster: Ledger, offers: Sequence[PoolOffering], daemons: Iterable[Shape]
    ) -> None:
        self.items = offers
        self.prices: Points = np.array([each.instance.offering.price for each in offers])
        self._rows = np.arange(len(offers))
        self._suits: WeakKeyDictionary[Shape, Mask] = WeakKeyDictionary()
        self._sizes: dict[str, Amounts] = {}
        nodes = (offer.as_node(f"offer/{row}") for row, offer in enumerate(offers))
        self._ledger = _with_daemons(cluster, nodes, daemons)

    def free(self, resource: str) -> Amounts:
        """What each has left for pods."""
        return self._ledger.resources[resource].free[: len(self.items)]

    def free_matrix(self, resources: Sequence[str]) -> Points:
        """The same, with a column for each resource."""
        return np.array([self.free(name) for name in resources], dtype=np.float64).T

    def free_on(self, row: int) -> Resources:
        allocatable = self.items[row].instance.type.allocatable
        return {name: int(self.free(name)[row]) for name in allocatable}

    def size(self, resource: str) -> Amounts:
        """What each takes of a quota."""
        if resource not in self._sizes:
            sizes = (each.instance.type.capacity.get(resource, 0) for each in self.items)
            amounts = [1 if resource == NODES else min(n, 4 * MAX_REQUEST) for n in sizes]
            self._sizes[resource] = np.array(amounts, dtype=np.int64)
        return self._sizes[resource]

    def label(self, key: str) -> Amounts:
        """A number for each value of a label."""
        return self._ledger.nodes.label(key).codes[: len(self.items)]

    def having(self, key: str, *values: str) -> Mask:
        return self.selected_by(Selector((Requirement(key, "In", values),)))

    def selected_by(self, selector: Selector) -> Mask:
        return self._ledger.nodes.selected_by(selector, self._rows)

    def compatible(self, shape: Shape) -> Mask:
        """Those that would take the pod, leaving other pods aside."""
        suits = self._suits.get(shape)
        if suits is None:
            fit = self._fit(shape)
            suits = np.zeros(len(self.items), dtype=np.bool_)
            suits[fit.feasible(fit.allowed.rows)] = True
            suits = self.meeting_min_values(suits)
            if not shape.claims:  # Their volumes come and go.
                self._suits[shape] = suits
        return suits

    def rejections(self, shape: Shape, among: Mask) -> Counter[FilterReason]:
        """Why these offers would not take the pod, in the order of the rules."""
        fit, rows = self._fit(shape), np.flatnonzero(among)
        if fit.blocker:
            return Counter([FilterReason(FilterRule.UNPLACEABLE, fit.blocker)])
        diagnosis = fit.diagnose(rows)
        return (
            Counter()
            if len(np.intersect1d(fit.feasible(fit.allowed.rows), rows))
            else diagnosis.reasons
        )

    def holding(self, pods: Sequence[Pod]) -> Mask:
        """Those with room for all these pods."""
        total = Counter({PODS: len(pods)})
        for pod in pods:
            total.update(pod.shape.needs.requests)
        holding: Mask = np.all([self.free(name) >= n for name, n in total.items()], axis=0)
        return holding

    def preferred(self, shape: Shape, among: Mask) -> Mask:
        """Keep to as many of the pod's wishes about nodes as can be met, the heaviest first."""
        nodes, rows = self._ledger.nodes, self._rows
        preferences = sorted(shape.needs.preferences, key=lambda each: -each.weight)
        wishes = [nodes.matching_any((each.preference,), rows) for each in preferences]
        for wish in (taint_toleration.welcoming(IncomingPod(self._ledger, shape), rows), *wishes):
            if (narrowed := among & wish).any():
                among = narrowed
        return among

    def meeting_min_values(self, possible: Mask) -> Mask:
        """Less the pools whose `minValues` these offers do not meet."""
        for of_pool, key, least in self._choice_rules:
            codes = self.label(key)[possible & of_pool]
            if len(np.unique(codes[codes >= 0])) < least:
                possible = possible & ~of_pool
        return possible

    def _fit(self, shape: Shape) -> Fit:
        terms = tuple(
            each
            for each in shape.terms
            if each.is_required_anti_affinity and each.topology_key == HOSTNAME
        )
        return Fit(IncomingPod(self._ledger, replace(shape, terms=terms, spreads=())))

    @cached_property
    def _choice_rules(self) -> list[tuple[Mask, str, int]]:
        pools = {each.pool.name: each.pool for each in self.items}
        return [
            (self.having(POOL, name), each.key, each.min_values)
            for name, pool in pools.items()
            for each in pool.spec.template.spec.requirements
            if each.min_values and each.key in self._known_keys
        ]

    @cached_property
    def _known_keys(self) -> set[str]:
        return {key for each in self.items for key in each.instance.labels}


def free_beside_daemons(cluster: Ledger, node: Node, daemons: Iterable[Shape]) -> Resources:
    room = _with_daemons(cluster, [node], daemons).resources
    return {name: int(room[name].free[0]) for name in node.allocatable}


def _with_daemons(cluster: Ledger, nodes: Iterable[Node], daemons: Iterable[Shape]) -> Ledger:
    ledger = Ledger(beside=cluster)
    for node in nodes:
        ledger.set_node(node.name, node)
    for number, shape in enumerate(daemons):
        for row in Fit(IncomingPod(ledger, shape)).allowed.rows.tolist():
            ledger.add(PodInfo(Pod("", uid=f"{number}/{row}", shape=shape), shape, row))
    return ledger


def daemon_shapes(daemon_sets: Iterable[DaemonSet]) -> Iterator[Shape]:
    parser = PodParser()
    for each in daemon_sets:
        try:
            shape = parser.parse_template(decode(each.template, PodTemplate), each.namespace)
        except FieldError:  # Its controller can make no pods either.
            continue
        yield replace(shape, claims=(), ephemeral_claims=(), problem="", spreads=())
