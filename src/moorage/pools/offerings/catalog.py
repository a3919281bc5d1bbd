"""All the catalogs as one: what a machine is like, and what it costs."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import is_
from typing import NamedTuple

from moorage.api.karpenter.labels import CAPACITY_TYPE, INSTANCE_TYPE
from moorage.api.karpenter.nodepool import ALIASES, NodeClaim
from moorage.api.meta.selectors import REGION, ZONE, Labels, Selector
from moorage.api.moorage.instance_catalog import InstanceCatalog, InstanceType, Offering

OfferingKey = tuple[str, str, str]  # Type, zone and capacity type.

_AWS_LABEL = "karpenter.k8s.aws/instance-family"
_AWS_VOLUME_ZONE = "topology.ebs.csi.aws.com/zone"
_AWS_REGION = re.compile(r"[a-z]+(?:-[a-z]+)+-\d+")


class InstanceOffering(NamedTuple):
    """One instance type, in one zone, on one kind of terms."""

    type: InstanceType
    offering: Offering
    labels: Labels

    @property
    def key(self) -> OfferingKey:
        return self.type.name, self.offering.zone, self.offering.capacity_type


class Catalog:
    def __init__(self, catalogs: Iterable[InstanceCatalog]) -> None:
        """Of two entries for the same thing, the catalog with the later name wins."""
        self.offerings: dict[OfferingKey, InstanceOffering] = {}
        self._by_type: dict[str, dict[OfferingKey, InstanceOffering]] = {}
        for catalog in sorted(catalogs, key=lambda each: each.name):
            for kind in catalog.types:
                for offering in kind.offerings:
                    product = InstanceOffering(kind, offering, _labels(kind, offering))
                    self.offerings[product.key] = product
                    self._by_type.setdefault(kind.name, {})[product.key] = product

    @cached_property
    def known_labels(self) -> frozenset[str]:
        """Those that describe hardware and place, which a pool need not mention."""
        keys = {key for product in self.offerings.values() for key in product.labels}
        return frozenset(keys | {INSTANCE_TYPE, ZONE, REGION, CAPACITY_TYPE, *ALIASES.values()})

    def hardware(self, requirements: Selector) -> Selector:
        known = self.known_labels
        return Selector(tuple(each for each in requirements.requirements if each.key in known))

    def price_of(self, labels: Labels) -> float | None:
        """None if it is not known. A node that does not give its terms is on demand."""
        name, zone, terms = offering_key(labels)
        if product := self.offerings.get((name, zone, terms)):
            return product.offering.price
        # One zone's price is good for another only where all of them agree.
        alike = self._by_type.get(name, {}).values()
        prices = {each.offering.price for each in alike if each.offering.capacity_type == terms}
        return prices.pop() if len(prices) == 1 else None

    def offering_for(self, claim: NodeClaim) -> InstanceOffering | None:
        """What a cloud would launch for a claim."""
        wanted = self.hardware(claim.requirements.narrowed(Selector.of(claim.labels).requirements))
        suitable = (
            each
            for each in self._candidates(wanted)
            if wanted.matches({**claim.labels, **each.labels})
            if all(each.type.allocatable.get(name, 0) >= n for name, n in claim.requests.items())
        )
        return min(suitable, key=lambda each: each.offering.price, default=None)

    def _candidates(self, wanted: Selector) -> Iterator[InstanceOffering]:
        for each in wanted.requirements:
            if (each.key, each.operator) == (INSTANCE_TYPE, "In"):
                return (p for name in each.values for p in self._by_type.get(name, {}).values())
        return iter(self.offerings.values())


def catalog_of(catalogs: Iterable[InstanceCatalog]) -> Catalog:
    """The same as the last time, if they are the same objects."""
    catalogs = sorted(catalogs, key=lambda each: each.name)
    if _LAST and len(_LAST[0][0]) == len(catalogs) and all(map(is_, _LAST[0][0], catalogs)):
        return _LAST[0][1]
    _LAST[:] = [(catalogs, Catalog(catalogs))]
    return _LAST[0][1]


_LAST: list[tuple[list[InstanceCatalog], Catalog]] = []


def offering_key(labels: Labels) -> OfferingKey:
    get = labels.get
    return get(INSTANCE_TYPE, ""), get(ZONE, ""), get(CAPACITY_TYPE, "on-demand")


def _labels(kind: InstanceType, offering: Offering) -> Labels:
    labels = {**kind.labels, **kind.zone_labels.get(offering.zone, {})}
    labels |= {ZONE: offering.zone, CAPACITY_TYPE: offering.capacity_type}
    if _AWS_LABEL in labels and (region := _AWS_REGION.match(offering.zone)):
        labels = {REGION: region[0], _AWS_VOLUME_ZONE: offering.zone} | labels
    return {old: labels[new] for old, new in ALIASES.items() if new in labels} | labels
