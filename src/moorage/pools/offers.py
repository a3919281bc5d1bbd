"""The nodes that each pool could launch."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product
from typing import NamedTuple

from moorage.api.nodes import Node
from moorage.api.pods import Shape
from moorage.api.pool_marks import LOST_PLACES, NODES, POOL
from moorage.api.pools import NodePool
from moorage.api.quantity import Resources
from moorage.api.selectors import HOSTNAME, Labels, Requirement
from moorage.pools.catalog import Catalog, Product

# The label keys that pods care about, and the values that they name.
Mentions = Mapping[str, frozenset[str]]

_MOST_VARIANTS = 64


class Offer(NamedTuple):
    pool: NodePool
    product: Product
    own_labels: Labels  # Those that the pool gives it, rather than the cloud.
    labels: Labels

    @property
    def size(self) -> Resources:
        return {**self.product.type.capacity, NODES: 1}

    def as_node(self, name: str) -> Node:
        labels, taints = {**self.labels, HOSTNAME: name}, self.pool.spec.template.spec.taints
        return Node(name, labels=labels, allocatable=self.product.type.allocatable, taints=taints)


def offers_of(pool: NodePool, catalog: Catalog, mentions: Mentions) -> Iterator[Offer]:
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
        for each in catalog.products.values():
            if pool.requirements.matches(labels := {**own, **each.labels}):
                yield Offer(pool, each, own, labels)


def is_lost(offer: Offer) -> bool:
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
