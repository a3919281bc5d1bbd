"""Builds the instance catalog of an AWS region."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Final, NamedTuple

from moorage.api.errors import InputError, MoorageError
from moorage.api.meta.objects import Json
from moorage.api.meta.wire import shown
from moorage.api.moorage.instance_catalog import InstanceTypeSpec, Offering, ZoneSpec
from moorage.catalogs.aws_api import AwsRegion
from moorage.catalogs.descriptions import read_hardware
from moorage.catalogs.ec2 import NodeSetup, catalog_object, family_of, instance_type

_ZONE_ID = "topology.k8s.aws/zone-id"
_CAPACITY_TYPES: Final = ("on-demand", "spot")


class RegionCatalog(NamedTuple):
    """A region's catalog, and the names of the types that were left out of it.

    A whole region is too large for one object, so each instance family gets its own. A type thus
    stays in the same object when the catalog is rebuilt, and no stale price is left behind.
    """

    objects: list[Json]
    unpriced: list[str]
    undescribed: list[str]


def build_catalog(
    region: AwsRegion,
    zones: Sequence[str],
    setup: NodeSetup,
    now: datetime,
    progress: Callable[[str], None],
) -> RegionCatalog:
    """Build the catalog for `zones`, or for all of the region's zones if none is given."""
    progress("Listing instance types")
    zone_specs = _choose_zones(region, zones)
    described = sorted(region.instance_types(), key=lambda info: info["InstanceType"])
    offered = region.offerings()
    progress("Reading on-demand prices")
    on_demand = region.on_demand_prices()
    if not on_demand:
        raise MoorageError(f"AWS lists no on-demand prices for {region.name}.")
    progress("Reading spot prices")
    spot = region.spot_prices(now)

    built = RegionCatalog([], [], [])
    families: defaultdict[str, list[InstanceTypeSpec]] = defaultdict(list)
    for info in described:
        name = info["InstanceType"]
        if not (offered_in := [zone.name for zone in zone_specs if (name, zone.name) in offered]):
            continue
        priced = [
            Offering(zone, capacity_type, price)
            for zone in offered_in
            for capacity_type in _CAPACITY_TYPES
            if capacity_type in info.get("SupportedUsageClasses", ())
            if (price := spot.get((name, zone)) if capacity_type == "spot" else on_demand.get(name))
        ]
        if not priced:
            built.unpriced.append(name)
        elif hardware := read_hardware(info):
            families[family_of(name)].append(instance_type(hardware, setup, priced))
        else:
            built.undescribed.append(name)
    if not families:
        raise MoorageError(f"AWS offers no priced instance type in these zones of {region.name}.")
    catalog_name = f"aws-{region.name}"
    prices = f"AWS {region.name} on-demand and spot Linux prices of {now:%F}, in {region.currency}"
    built.objects.extend(
        catalog_object(
            f"{catalog_name}-{family}", types, prices=prices, zones=zone_specs, part_of=catalog_name
        )
        for family, types in families.items()
    )
    return built


def _choose_zones(region: AwsRegion, wanted: Sequence[str]) -> list[ZoneSpec]:
    ids = region.zone_ids()
    for name in wanted:
        if name not in ids:
            raise InputError(
                f"--zone: {shown(name)} is not an Availability Zone of {region.name}; "
                f"use one of {', '.join(sorted(ids))}."
            )
    return [ZoneSpec(name, {_ZONE_ID: ids[name]}) for name in sorted(set(wanted or ids))]
