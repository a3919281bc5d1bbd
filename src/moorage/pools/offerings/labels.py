"""Give each offering its pool's own labels, in the combinations that pods ask for."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from moorage.api.core.node import ExpectedNode, Node
from moorage.api.core.pod import RequiredNodeAffinity, Shape
from moorage.api.karpenter.labels import LOST_PLACES, NODES, POOL, READY_LABELS
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.quantity import Resources
from moorage.api.meta.selectors import HOSTNAME, Labels, Requirement
from moorage.ledger.ledger import Ledger
from moorage.pools.offerings.catalog import Catalog
from moorage.pools.offerings.daemons import follows_any
from moorage.pools.offerings.instance import TENANCY, InstanceOffering

# Up to this many combinations are all offered, which leaves the packer the most freedom.
_FEW_COMBINATIONS = 64
_TENANCIES: tuple[str | None, ...] = ("default", "dedicated")
_BARE = ExpectedNode()
_Choices = dict[str, list[str | None]]  # The values that each label may take. None is no label.


class PoolOffering(NamedTuple):
    """An instance offering as one pool would launch it."""

    pool: NodePool
    instance: InstanceOffering
    own_labels: Labels  # The labels that come from the pool, not from the cloud.

    @property
    def labels(self) -> dict[str, str]:
        """The labels that its node has once it is ready, but for the hostname."""
        return {**self.own_labels, **self.instance.labels, **READY_LABELS}

    @property
    def size(self) -> Resources:
        return {**self.instance.type.capacity, NODES: 1}

    def as_node(self, name: str) -> Node:
        """Return its node without daemons. `Offerings.as_node` has them."""
        labels, taints = self.labels, self.pool.spec.template.spec.taints
        labels[HOSTNAME] = name
        allocatable = self.instance.type.allocatable
        return Node(name, labels=labels, allocatable=allocatable, taints=taints, expected=_BARE)


class OfferingGroup(NamedTuple):
    """The instance offerings that a pool would launch with one set of its own labels."""

    pool: NodePool
    own_labels: Labels
    instances: Sequence[InstanceOffering]  # Pools with the same hardware share this list.


class LabelDemand(NamedTuple):
    """One way in which a pod could be content with the labels that pools leave open."""

    requirements: tuple[Requirement, ...]
    topology_keys: tuple[str, ...] = ()  # Its rules about other pods may need any value of these.


def offerings_of(
    pool: NodePool, catalog: Catalog, demands: Collection[LabelDemand] = ()
) -> Iterator[PoolOffering]:
    """Yield what the pool could launch, once for each combination of its custom labels' values."""
    for _, own_labels, instances in offering_groups(pool, catalog, demands):
        yield from (PoolOffering(pool, instance, own_labels) for instance in instances)


def offering_groups(
    pool: NodePool, catalog: Catalog, demands: Collection[LabelDemand] = ()
) -> Iterator[OfferingGroup]:
    """Yield a group for each combination of the values of the pool's custom labels."""
    given, hardware = given_labels(pool), catalog.hardware(pool.requirements)
    node_class = pool.spec.template.spec.node_class_ref
    others = [rule for rule in pool.requirements.requirements if not catalog.is_hardware(rule.key)]
    for chosen in _combinations(pool, open_keys(pool, catalog), demands):
        own = given | chosen
        if all(rule.allows(own.get(rule.key, READY_LABELS.get(rule.key))) for rule in others):
            yield OfferingGroup(pool, own, catalog.matching(node_class, own, hardware))


def given_labels(pool: NodePool) -> dict[str, str]:
    """Return the labels that every node of the pool gets from it."""
    template = pool.spec.template
    reference = template.spec.node_class_ref
    class_label = f"{reference.group}/{reference.kind.lower()}"
    return template.metadata.labels | {POOL: pool.name, class_label: reference.name}


def in_service(group: OfferingGroup) -> OfferingGroup:
    """Drop the offerings in a place, such as a zone, that an outage has taken away."""
    if not (record := group.pool.annotations.get(LOST_PLACES)):
        return group
    places = [entry.partition("=") for entry in record.split(",")]

    def is_lost(instance: InstanceOffering) -> bool:
        labels = PoolOffering(group.pool, instance, group.own_labels).labels
        return any(labels.get(key) == value for key, _, value in places)

    return group._replace(instances=[item for item in group.instances if not is_lost(item)])


def open_keys(pool: NodePool, catalog: Catalog) -> list[str]:
    """Return the keys of the labels whose values the pool leaves to be chosen for each node."""
    keys = {rule.key for rule in pool.requirements.requirements}
    keys -= {HOSTNAME, *READY_LABELS, *given_labels(pool)}
    return sorted(key for key in keys if not catalog.is_hardware(key))


def find_demands(
    ledger: Ledger, shapes: Iterable[Shape], daemons: Collection[Shape], keys: Collection[str]
) -> list[LabelDemand]:
    """Return what the pods ask of these labels, with their preferences and without."""
    found: set[LabelDemand] = set()
    for shape in shapes if keys else ():
        needs = shape.needs
        spread_over = {rule.topology_key for rule in shape.terms + shape.spreads}
        if gang := ledger.gangs.of(shape):
            spread_over.add(gang.topology_key)
        topology_keys = tuple(sorted(key for key in spread_over if key in keys))
        wishes = [term.preference.match_expressions for term in needs.preferences]
        wishes += _asked_indirectly(ledger, shape, daemons)
        for term, wish in product(_alternatives(needs.nodes), [(), *wishes, sum(wishes, ())]):
            asked = tuple(sorted(rule for rule in {*term, *wish} if rule.key in keys))
            found.add(LabelDemand(asked, topology_keys))
    return sorted(found - {LabelDemand(())})


def _alternatives(nodes: RequiredNodeAffinity) -> list[tuple[Requirement, ...]]:
    terms = [term.match_expressions for term in nodes.terms] or [()]
    return [nodes.selector.requirements + term for term in terms]


def _asked_indirectly(
    ledger: Ledger, shape: Shape, daemons: Iterable[Shape]
) -> Iterator[tuple[Requirement, ...]]:
    """Yield what a pod's volumes, and the daemons that it must be near, ask of its node."""
    for daemon in daemons if shape.terms else ():
        if follows_any(ledger, shape, [daemon]):
            yield from _alternatives(daemon.needs.nodes)
    storage = ledger.storage
    for claim in filter(None, (storage.claims.get((shape.namespace, key)) for key in shape.claims)):
        volume = storage.volumes.get(claim.volume_name)
        source = volume or storage.classes.get(claim.class_name or "")
        yield from (term.match_expressions for term in (source.node_terms if source else ()))


def _combinations(
    pool: NodePool, keys: list[str], demands: Collection[LabelDemand]
) -> Iterator[dict[str, str]]:
    choices = {key: _values(key, pool, demands) for key in keys}
    combinations: Iterable[tuple[str | None, ...]] = product(*choices.values())
    if math.prod(map(len, choices.values())) > _FEW_COMBINATIONS:
        merged = _merged(choices, demands)
        combinations = dict.fromkeys(tuple(left[key][0] for key in keys) for left in merged)
    for values in combinations:
        yield {key: value for key, value in zip(keys, values, strict=True) if value is not None}


def _merged(choices: _Choices, demands: Collection[LabelDemand]) -> list[_Choices]:
    """Meet every demand with few combinations, by joining each to the first that can take it."""
    merged = [choices]
    for requirements, topology_keys in demands:
        spread_over = [key for key in topology_keys if key in choices]
        for domain in product(*(filter(None, choices[key]) for key in spread_over)):
            pinned = (
                Requirement(key, "In", (value,))
                for key, value in zip(spread_over, domain, strict=True)
            )
            rules = [*requirements, *pinned]
            for index, before in enumerate([*merged, choices]):
                if narrowed := _narrowed(before, rules):
                    merged[index : index + 1] = [narrowed]
                    break
    return merged


def _narrowed(choices: _Choices, rules: Iterable[Requirement]) -> _Choices | None:
    narrowed = dict(choices)
    for rule in (rule for rule in rules if rule.key in choices):
        narrowed[rule.key] = list(filter(rule.allows, narrowed[rule.key]))
        if not narrowed[rule.key]:
            return None
    return narrowed


def _values(key: str, pool: NodePool, demands: Collection[LabelDemand]) -> list[str | None]:
    """Return the values that a custom label may take, or only one if no pod refers to it."""
    rules = [rule for rule in pool.requirements.requirements if rule.key == key]
    if key == TENANCY:  # AWS gives a claim the first of these that its requirements allow.
        return [*filter(lambda value: all(rule.allows(value) for rule in rules), _TENANCIES)][:1]
    asked = [rule for demand in demands for rule in demand.requirements if rule.key == key]
    named = sorted({value for rule in asked for value in _examples(rule)})
    own = (value for rule in rules for value in _examples(rule))
    values: dict[str | None, None] = dict.fromkeys((None, *own, *named, "0"))
    allowed = [value for value in values if all(rule.allows(value) for rule in rules)]
    is_mentioned = asked or any(key in demand.topology_keys for demand in demands)
    return allowed if is_mentioned else allowed[:1]


def _examples(rule: Requirement) -> tuple[str, ...]:
    """Return the values that a requirement names, and the numbers next to those it excludes."""
    if rule.operator not in ("Gt", "Lt", "NotIn"):
        return rule.values
    numbers = (int(value) for value in rule.values if value.isdecimal() and len(value) < 19)
    step = -1 if rule.operator == "Lt" else 1
    nearest = (str(number + step) for number in numbers if number + step >= 0)
    return (*nearest, *(rule.values if rule.operator == "NotIn" else ()))
