"""The nodes that each pool could launch from the catalogs, and which pods they would take."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, product
from operator import is_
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
from moorage.api.karpenter.labels import CAPACITY_TYPE, INSTANCE_TYPE, LOST_PLACES, NODES, POOL
from moorage.api.karpenter.nodepool import ALIASES, NodeClaim, NodePool
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.meta.selectors import HOSTNAME, REGION, ZONE, Labels, Requirement, Selector
from moorage.api.meta.wire import decode
from moorage.api.moorage.instance_catalog import InstanceCatalog, InstanceType, Offering
from moorage.api.reasons import FilterReason, FilterRule
from moorage.ledger.arrays import Amounts, Mask, Points
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit
from moorage.placement.framework import IncomingPod
from moorage.placement.plugins import taint_toleration

OfferingKey = tuple[str, str, str]  # Type, zone and capacity type.

_AWS_LABEL = "karpenter.k8s.aws/instance-family"
_AWS_VOLUME_ZONE = "topology.ebs.csi.aws.com/zone"
_AWS_REGION = re.compile(r"[a-z]+(?:-[a-z]+)+-\d+")
# The label keys that pods care about, and the values that they name.
Mentions = Mapping[str, frozenset[str]]
_MOST_VARIANTS = 64


class InstanceOffering(NamedTuple):
    """One instance type in one zone with one capacity type, and the labels that its node gets."""

    type: InstanceType
    offering: Offering
    labels: Labels

    @property
    def key(self) -> OfferingKey:
        return self.type.name, self.offering.zone, self.offering.capacity_type


class Catalog:
    """Holds all offerings. If two catalogs list the same one, that with the later name wins."""

    def __init__(self, catalogs: Iterable[InstanceCatalog]) -> None:
        self.offerings: dict[OfferingKey, InstanceOffering] = {}
        self._by_type: dict[str, dict[OfferingKey, InstanceOffering]] = {}
        for catalog in sorted(catalogs, key=lambda catalog: catalog.name):
            for instance_type in catalog.types:
                for offering in instance_type.offerings:
                    labels = _labels(instance_type, offering)
                    instance = InstanceOffering(instance_type, offering, labels)
                    self.offerings[instance.key] = instance
                    self._by_type.setdefault(instance_type.name, {})[instance.key] = instance

    @cached_property
    def known_labels(self) -> frozenset[str]:
        """The keys of the labels that the cloud sets, which a pool need not mention."""
        keys = {key for instance in self.offerings.values() for key in instance.labels}
        return frozenset(keys | {INSTANCE_TYPE, ZONE, REGION, CAPACITY_TYPE, *ALIASES.values()})

    def hardware(self, requirements: Selector) -> Selector:
        """Keep only the requirements on labels that the cloud sets."""
        known = self.known_labels
        return Selector(tuple(rule for rule in requirements.requirements if rule.key in known))

    def price_of(self, labels: Labels) -> float | None:
        """Return a node's hourly price if it is known. With no capacity type, it is on-demand."""
        name, zone, capacity_type = offering_key(labels)
        if instance := self.offerings.get((name, zone, capacity_type)):
            return instance.offering.price
        # A zone that is not listed gets the other zones' price, if they all have the same.
        others = (other.offering for other in self._by_type.get(name, {}).values())
        prices = {other.price for other in others if other.capacity_type == capacity_type}
        return prices.pop() if len(prices) == 1 else None

    def offering_for(self, claim: NodeClaim) -> InstanceOffering | None:
        """Return the cheapest offering that meets the claim, as a cloud would launch it."""
        wanted = self.hardware(claim.requirements.narrowed(Selector.of(claim.labels).requirements))
        requests = claim.requests.items()
        suitable = (
            instance
            for instance in self._candidates(wanted)
            if wanted.matches({**claim.labels, **instance.labels})
            if all(instance.type.allocatable.get(name, 0) >= size for name, size in requests)
        )
        return min(suitable, key=lambda instance: instance.offering.price, default=None)

    def _candidates(self, wanted: Selector) -> Iterator[InstanceOffering]:
        for rule in wanted.requirements:
            if (rule.key, rule.operator) == (INSTANCE_TYPE, "In"):
                types = (self._by_type.get(name, {}) for name in rule.values)
                return (instance for of_type in types for instance in of_type.values())
        return iter(self.offerings.values())


def catalog_of(catalogs: Iterable[InstanceCatalog]) -> Catalog:
    """Merge the catalogs, reusing the last result if they are the very same objects."""
    catalogs = sorted(catalogs, key=lambda catalog: catalog.name)
    if _LAST and len(_LAST[0][0]) == len(catalogs) and all(map(is_, _LAST[0][0], catalogs)):
        return _LAST[0][1]
    _LAST[:] = [(catalogs, Catalog(catalogs))]
    return _LAST[0][1]


_LAST: list[tuple[list[InstanceCatalog], Catalog]] = []


def offering_key(labels: Labels) -> OfferingKey:
    get = labels.get
    return get(INSTANCE_TYPE, ""), get(ZONE, ""), get(CAPACITY_TYPE, "on-demand")


def _labels(instance_type: InstanceType, offering: Offering) -> Labels:
    labels = {**instance_type.labels, **instance_type.zone_labels.get(offering.zone, {})}
    labels |= {ZONE: offering.zone, CAPACITY_TYPE: offering.capacity_type}
    if _AWS_LABEL in labels and (region := _AWS_REGION.match(offering.zone)):
        labels = {REGION: region[0], _AWS_VOLUME_ZONE: offering.zone} | labels
    return {old: labels[new] for old, new in ALIASES.items() if new in labels} | labels


class PoolOffering(NamedTuple):
    """An instance offering as one pool would launch it."""

    pool: NodePool
    instance: InstanceOffering
    own_labels: Labels  # The labels that come from the pool, not from the cloud.
    labels: Labels

    @property
    def size(self) -> Resources:
        return {**self.instance.type.capacity, NODES: 1}

    def as_node(self, name: str) -> Node:
        labels, taints = {**self.labels, HOSTNAME: name}, self.pool.spec.template.spec.taints
        return Node(name, labels=labels, allocatable=self.instance.type.allocatable, taints=taints)


def offerings_of(pool: NodePool, catalog: Catalog, mentions: Mentions) -> Iterator[PoolOffering]:
    """Yield what the pool could launch, once for each combination of its custom labels' values."""
    template = pool.spec.template
    reference = template.spec.node_class_ref
    given = template.metadata.labels | {
        POOL: pool.name,
        f"{reference.group}/{reference.kind.lower()}": reference.name,
    }
    keys = [key for key in open_keys(pool, catalog) if key not in given]
    choices = {key: _values(key, pool, mentions) for key in keys}
    for values in islice(product(*choices.values()), _MOST_VARIANTS):
        chosen = zip(choices, values, strict=True)
        own = given | {key: value for key, value in chosen if value is not None}
        for instance in catalog.offerings.values():
            if pool.requirements.matches(labels := {**own, **instance.labels}):
                yield PoolOffering(pool, instance, own, labels)


def is_lost(offering: PoolOffering) -> bool:
    """Say whether the offering is in a place, such as a zone, that an outage has taken away."""
    if not (record := offering.pool.annotations.get(LOST_PLACES)):
        return False
    places = (entry.partition("=") for entry in record.split(","))
    return any(offering.labels.get(key) == value for key, _, value in places)


def open_keys(pool: NodePool, catalog: Catalog) -> list[str]:
    """Return the keys of the pool's custom labels: those it requires and the cloud does not set."""
    keys = {rule.key for rule in pool.requirements.requirements}
    return sorted(keys - catalog.known_labels - {HOSTNAME})


def find_mentions(shapes: Iterable[Shape], keys: set[str]) -> Mentions:
    """Return which of these label keys the pods refer to, with the values that they name."""
    found: dict[str, frozenset[str]] = {}
    for shape in shapes if keys else ():
        needs = shape.needs
        terms = (*needs.nodes.terms, *(term.preference for term in needs.preferences))
        requirements = [
            *needs.nodes.selector.requirements,
            *(rule for term in terms for rule in term.match_expressions),
            *(Requirement(rule.topology_key, "Exists") for rule in shape.terms + shape.spreads),
        ]
        for rule in requirements:
            if rule.key in keys:
                found[rule.key] = found.get(rule.key, frozenset()).union(rule.values)
    return found


def _values(key: str, pool: NodePool, mentions: Mentions) -> list[str | None]:
    """Return the values that a custom label may take, or only one if no pod refers to it."""
    rules = [rule for rule in pool.requirements.requirements if rule.key == key]
    values: list[str | None] = [None]
    for rule in rules:
        if rule.operator == "In":
            values += rule.values
        elif rule.operator in ("Gt", "Lt"):
            values.append(str(int(rule.values[0]) + (1 if rule.operator == "Gt" else -1)))
    values += [*sorted(mentions.get(key, ())), "0"]
    distinct = dict.fromkeys(values)
    allowed = [value for value in distinct if all(rule.allows(value) for rule in rules)]
    return allowed if key in mentions else allowed[:1]


class Offerings:
    """Models every offering as a node that runs its daemons, so that the usual filters apply.

    An offering is known by its row, which is its index in `items`. Masks and arrays are by row.
    """

    def __init__(
        self, cluster: Ledger, items: Sequence[PoolOffering], daemons: Iterable[Shape]
    ) -> None:
        self.items = items
        self.prices: Points = np.array([offering.instance.offering.price for offering in items])
        self._rows = np.arange(len(items))
        self._compatible: WeakKeyDictionary[Shape, Mask] = WeakKeyDictionary()
        self._sizes: dict[str, Amounts] = {}
        nodes = (offering.as_node(f"offer/{row}") for row, offering in enumerate(items))
        self._ledger = _with_daemons(cluster, nodes, daemons)

    def free(self, resource: str) -> Amounts:
        """Return how much of the resource each offering has left beside its daemons."""
        return self._ledger.resources[resource].free[: len(self.items)]

    def free_matrix(self, resources: Sequence[str]) -> Points:
        """Return `free` as a matrix, with a column for each resource."""
        return np.array([self.free(name) for name in resources], dtype=np.float64).T

    def free_on(self, row: int) -> Resources:
        allocatable = self.items[row].instance.type.allocatable
        return {name: int(self.free(name)[row]) for name in allocatable}

    def size(self, resource: str) -> Amounts:
        """Return how much quota each offering takes, which is its whole capacity."""
        if resource not in self._sizes:
            sizes = (offering.instance.type.capacity.get(resource, 0) for offering in self.items)
            amounts = [1 if resource == NODES else min(n, 4 * MAX_REQUEST) for n in sizes]
            self._sizes[resource] = np.array(amounts, dtype=np.int64)
        return self._sizes[resource]

    def label(self, key: str) -> Amounts:
        """Return each offering's value of the label, as an integer code."""
        return self._ledger.nodes.label(key).codes[: len(self.items)]

    def having(self, key: str, *values: str) -> Mask:
        return self.selected_by(Selector((Requirement(key, "In", values),)))

    def selected_by(self, selector: Selector) -> Mask:
        return self._ledger.nodes.selected_by(selector, self._rows)

    def compatible(self, shape: Shape) -> Mask:
        """Return the offerings that would take the pod, ignoring all other pods but daemons."""
        mask = self._compatible.get(shape)
        if mask is None:
            fit = self._fit(shape)
            mask = np.zeros(len(self.items), dtype=np.bool_)
            mask[fit.feasible(fit.allowed.rows)] = True
            mask = self.meeting_min_values(mask)
            if not shape.claims:  # With claims, the answer changes as volumes do.
                self._compatible[shape] = mask
        return mask

    def rejections(self, shape: Shape, among: Mask) -> Counter[FilterReason]:
        """Count the reasons why these offerings refuse the pod. It is empty if one takes it."""
        fit, rows = self._fit(shape), np.flatnonzero(among)
        if fit.blocker:
            return Counter([FilterReason(FilterRule.UNPLACEABLE, fit.blocker)])
        diagnosis = fit.diagnose(rows)
        would_fit = len(np.intersect1d(fit.feasible(fit.allowed.rows), rows))
        return Counter() if would_fit else diagnosis.reasons

    def holding(self, pods: Sequence[Pod]) -> Mask:
        """Return the offerings that have room for all these pods together."""
        total = Counter({PODS: len(pods)})
        for pod in pods:
            total.update(pod.shape.needs.requests)
        holding: Mask = np.all([self.free(name) >= n for name, n in total.items()], axis=0)
        return holding

    def preferred(self, shape: Shape, among: Mask) -> Mask:
        """Narrow `among` by each node preference that can still be met, the heaviest first."""
        nodes, rows = self._ledger.nodes, self._rows
        preferences = sorted(shape.needs.preferences, key=lambda term: -term.weight)
        preferred = [nodes.matching_any((term.preference,), rows) for term in preferences]
        tolerated = taint_toleration.softly_tolerated(IncomingPod(self._ledger, shape), rows)
        for matching in (tolerated, *preferred):
            if (narrowed := among & matching).any():
                among = narrowed
        return among

    def meeting_min_values(self, possible: Mask) -> Mask:
        """Drop the offerings of every pool whose `minValues` the possible offerings do not meet."""
        for of_pool, key, least in self._min_values:
            codes = self.label(key)[possible & of_pool]
            if len(np.unique(codes[codes >= 0])) < least:
                possible = possible & ~of_pool
        return possible

    def _fit(self, shape: Shape) -> Fit:
        repelling = (term for term in shape.terms if term.is_required_anti_affinity)
        terms = tuple(term for term in repelling if term.topology_key == HOSTNAME)
        return Fit(IncomingPod(self._ledger, replace(shape, terms=terms, spreads=())))

    @cached_property
    def _min_values(self) -> list[tuple[Mask, str, int]]:
        pools = {item.pool.name: item.pool for item in self.items}
        return [
            (self.having(POOL, name), rule.key, rule.min_values)
            for name, pool in pools.items()
            for rule in pool.spec.template.spec.requirements
            if rule.min_values and any(rule.key in item.instance.labels for item in self.items)
        ]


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
    for daemon_set in daemon_sets:
        try:
            template = decode(daemon_set.template, PodTemplate)
            shape = parser.parse_template(template, daemon_set.namespace)
        except FieldError:  # Its controller can make no pods either.
            continue
        yield replace(shape, claims=(), ephemeral_claims=(), problem="", spreads=())
