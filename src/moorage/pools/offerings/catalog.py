"""Merge the InstanceCatalogs, and look up what an instance is like and what it costs."""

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
