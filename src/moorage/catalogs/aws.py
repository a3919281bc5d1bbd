"""Build a region's instance catalog from what AWS offers there. Every call to AWS only reads."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from operator import itemgetter
from typing import Any, Final, NamedTuple

from moorage.api.errors import InputError, MoorageError
from moorage.api.meta.objects import Json
from moorage.api.meta.wire import shown
from moorage.api.moorage.instance_catalog import InstanceTypeSpec, Offering, ZoneSpec
from moorage.catalogs.descriptions import ARCHITECTURES, read_hardware
from moorage.catalogs.ec2 import NodeSetup, catalog_object, family_of, hint, instance_type

try:
    import boto3
    from botocore import exceptions, xform_name
    from botocore.config import Config
except ModuleNotFoundError:
    raise MoorageError(
        "`catalog aws` needs boto3, which is not installed. Install Moorage with its `aws` "
        "extra: in its source folder, run `pip install '.[aws]'`."
    ) from None

TypeAndZone = tuple[str, str]

# botocore waits longer after each throttled or failed attempt, up to 20 seconds.
_ATTEMPTS = 10
_CONFIG = Config(retries={"mode": "standard", "total_max_attempts": _ATTEMPTS}, connect_timeout=10)

# Only a few regions serve the Price List API. Each knows the prices of its whole partition.
_PRICE_LISTS = {"ap": "ap-south-1", "cn": "cn-northwest-1", "eu": "eu-central-1"}
_CURRENCIES = {"aws": "USD", "aws-cn": "CNY"}
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
_PRODUCT_LINES = (
    {"productFamily": "Compute Instance", "tenancy": "Shared"},
    {"productFamily": "Compute Instance (bare metal)", "tenancy": "Dedicated"},
)

_DENIED = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")
_THROTTLED = ("RequestLimitExceeded", "Throttling", "ThrottlingException")
_NOT_ACCEPTED = (
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "OptInRequired",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
)


class AwsRegion:
    def __init__(self, name: str, profile: str | None = None) -> None:
        self.name = name
        # A profile may assume a role for credentials.
        with self._translating_errors("sts:AssumeRole"):
            session = boto3.Session(profile_name=profile)
            self.currency = _currency(session, name)
            if session.get_credentials() is None:
                raise MoorageError(
                    "There are no AWS credentials. Give --profile, run `aws configure`, or set "
                    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                )
            price_list = _PRICE_LISTS.get(name.partition("-")[0], "us-east-1")
            self._ec2 = session.client("ec2", region_name=name, config=_CONFIG)
            self._pricing = session.client("pricing", region_name=price_list, config=_CONFIG)

    def zone_ids(self) -> dict[str, str]:
        """Return zone ids by name, without Local and Wavelength Zones, whose prices differ."""
        with self._translating_errors("ec2:DescribeAvailabilityZones"):
            reply = self._ec2.describe_availability_zones(
                Filters=[{"Name": "zone-type", "Values": ["availability-zone"]}]
            )
        return {zone["ZoneName"]: zone["ZoneId"] for zone in reply["AvailabilityZones"]}

    def instance_types(self) -> list[Json]:
        filters = [
            {"Name": "supported-virtualization-type", "Values": ["hvm"]},
            {"Name": "processor-info.supported-architecture", "Values": list(ARCHITECTURES)},
        ]
        return self._list("ec2:DescribeInstanceTypes", "InstanceTypes", 100, Filters=filters)

    def offerings(self) -> set[TypeAndZone]:
        action = "ec2:DescribeInstanceTypeOfferings"
        found = self._list(action, "InstanceTypeOfferings", 1000, LocationType="availability-zone")
        return {(offering["InstanceType"], offering["Location"]) for offering in found}

    def spot_prices(self, now: datetime) -> dict[TypeAndZone, float]:
        # A history that starts now holds the price in force, and any change since.
        query = {"ProductDescriptions": ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"], "StartTime": now}
        history = self._list("ec2:DescribeSpotPriceHistory", "SpotPriceHistory", 1000, **query)
        return {
            (price["InstanceType"], price["AvailabilityZone"]): float(price["SpotPrice"])
            for price in sorted(history, key=itemgetter("Timestamp"))
        }

    def on_demand_prices(self) -> dict[str, float]:
        prices: dict[str, float] = {}
        for line in _PRODUCT_LINES:
            terms = {"regionCode": self.name, **_PLAIN_LINUX, **line}
            filters = [{"Type": "TERM_MATCH", "Field": key, "Value": terms[key]} for key in terms]
            query = {"ServiceCode": "AmazonEC2", "Filters": filters}
            for product in self._list("pricing:GetProducts", "PriceList", 100, **query):
                prices.update(_hourly_prices(json.loads(product), self.currency))
        return prices

    def _list(self, action: str, field: str, page_size: int, **query: object) -> list[Any]:
        """Make the call that an IAM action names, and return the items in `field` of every page."""
        service, _, call = action.partition(":")
        client = self._ec2 if service == "ec2" else self._pricing
        with self._translating_errors(action):
            paginator = client.get_paginator(xform_name(call))
            pages = paginator.paginate(**query, PaginationConfig={"PageSize": page_size})
            return [item for page in pages for item in page[field]]

    @contextmanager
    def _translating_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            raise MoorageError(self._why_refused(action, error)) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise MoorageError(f"Cannot reach AWS. {error}") from None
        except exceptions.BotoCoreError as error:
            raise MoorageError(f"The AWS configuration cannot be used. {error}") from None

    def _why_refused(self, action: str, error: Any) -> str:
        details = error.response.get("Error", {})
        code = details.get("Code", "")
        # Credentials are fetched on first use, so the failed call may be the one for them.
        if not action.endswith(error.operation_name):
            advice = "AWS gave no credentials for this profile. Log in again, or check its role."
        elif code in _DENIED:
            advice = f"These AWS credentials may not call {action}. Allow it in their IAM policy."
        elif code in _THROTTLED:
            advice = f"AWS throttled {action} {_ATTEMPTS} times in a row. Try again later."
        elif code in _NOT_ACCEPTED:
            advice = (
                "AWS does not accept these credentials. Check that they have not expired, and "
                f"that {self.name} is enabled for their account."
            )
        else:
            advice = f"{action} failed."
        return f"{advice}\nAWS said: {code}: {details.get('Message', ''):.300}"


def _currency(session: Any, region: str) -> str:
    partitions = {
        name: partition
        for partition in session.get_available_partitions()
        for name in session.get_available_regions("ec2", partition)
    }
    if region not in partitions:
        fix = hint(region, partitions, "eu-west-1")
        raise InputError(
            f"--region: {shown(region)} is not an AWS region. {fix} If it is new, upgrade boto3."
        )
    if partitions[region] not in _CURRENCIES:
        raise InputError(
            f"--region: Moorage knows no Price List API for {region}, which is in the partition "
            f"{partitions[region]}. Write its catalog yourself, starting from "
            "`moorage catalog example`."
        )
    return _CURRENCIES[partitions[region]]


def _hourly_prices(product: Json, currency: str) -> Iterator[tuple[str, float]]:
    name = product["product"].get("attributes", {}).get("instanceType")
    for term in product.get("terms", {}).get("OnDemand", {}).values():
        for dimension in term["priceDimensions"].values():
            # A type that is not sold by the hour is listed at 0.
            if name and (price := float(dimension["pricePerUnit"].get(currency, 0))):
                yield name, price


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
