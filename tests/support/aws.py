"""A fake AWS made of botocore's stubs, which check requests and replies against its API models."""

import json
import os
from datetime import UTC, datetime

import boto3
import pytest
from botocore.stub import ANY, Stubber

from moorage.catalogs.aws import AwsRegion, build_catalog
from moorage.catalogs.ec2 import NodeSetup

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
ZONES = {"eu-west-1a": "euw1-az3", "eu-west-1b": "euw1-az1", "eu-west-1c": "euw1-az2"}


def described(name, *, cpus=2, gib=8, interfaces=3, addresses=10, arch="x86_64", **parts):
    """Describe an instance type, by default like m5.large. A part that is None is left out."""
    card = {"MaximumNetworkInterfaces": interfaces, "BaselineBandwidthInGbps": 0.75}
    whole = {
        "InstanceType": name,
        "SupportedUsageClasses": ["on-demand", "spot"],
        "Hypervisor": "nitro",
        "ProcessorInfo": {
            "SupportedArchitectures": [arch],
            "Manufacturer": "Intel",
            "SustainedClockSpeedInGhz": 3.1,
        },
        "VCpuInfo": {"DefaultVCpus": cpus},
        "MemoryInfo": {"SizeInMiB": gib * 1024},
        "EbsInfo": {
            "EbsOptimizedSupport": "default",
            "EbsOptimizedInfo": {"MaximumBandwidthInMbps": 4750},
        },
        "NetworkInfo": {
            "NetworkCards": [card],
            "DefaultNetworkCardIndex": 0,
            "Ipv4AddressesPerInterface": addresses,
        },
    }
    return {key: part for key, part in (whole | parts).items() if part is not None}


def product(name, price, currency="USD"):
    dimensions = {"a.b.c": {"unit": "Hrs", "pricePerUnit": {currency: f"{price:.10f}"}}}
    terms = {"OnDemand": {"a.b": {"priceDimensions": dimensions}}}
    return json.dumps({"product": {"attributes": {"instanceType": name}}, "terms": terms})


def spot_price(name, zone, price, at=NOW):
    return {
        "InstanceType": name,
        "AvailabilityZone": zone,
        "SpotPrice": str(price),
        "Timestamp": at,
    }


class StubbedAws:
    def __init__(self, region):
        session = boto3.Session()
        self.region = region
        self.ec2, self.pricing = (
            Stubber(session.client(name, region_name=region)) for name in ("ec2", "pricing")
        )

    def lists_zones(self, zones=ZONES):
        listed = [{"ZoneName": name, "ZoneId": zone_id} for name, zone_id in zones.items()]
        self.ec2.add_response("describe_availability_zones", {"AvailabilityZones": listed})

    def offers(self, types, prices, *, spot=(), zones=ZONES, places=None, page=2, currency="USD"):
        """Queue the replies to one whole run, with at most `page` entries in each."""
        names = [info["InstanceType"] for info in types]
        places = [(n, zone) for n in names for zone in zones] if places is None else places
        offerings = [{"InstanceType": name, "Location": zone} for name, zone in places]
        self.lists_zones(zones)
        ec2 = (
            ("describe_instance_types", "InstanceTypes", types, ["Filters"]),
            (
                "describe_instance_type_offerings",
                "InstanceTypeOfferings",
                offerings,
                ["LocationType"],
            ),
            (
                "describe_spot_price_history",
                "SpotPriceHistory",
                spot,
                ["ProductDescriptions", "StartTime"],
            ),
        )
        for call, key, entries, arguments in ec2:
            _queue(self.ec2, call, key, list(entries), arguments, page)
        for is_metal in (False, True):
            listed = [
                product(name, price, currency)
                for name, price in prices.items()
                if ("metal" in name) == is_metal
            ]
            _queue(
                self.pricing, "get_products", "PriceList", listed, ["ServiceCode", "Filters"], page
            )

    def build(self, zones=(), **setup):
        return build_catalog(AwsRegion(self.region), zones, NodeSetup(**setup), NOW, lambda _: None)


def _queue(stubber, call, key, entries, arguments, page):
    """Queue the entries in pages. Each request must carry the token of the reply before it."""
    for start in range(0, len(entries) or 1, page):
        reply = {key: entries[start : start + page]}
        if start + page < len(entries):
            reply["NextToken"] = f"from-{start + page}"
        expected = dict.fromkeys([*arguments, "MaxResults"], ANY)
        stubber.add_response(
            call, reply, expected | ({"NextToken": f"from-{start}"} if start else {})
        )


@pytest.fixture
def no_account(monkeypatch, tmp_path):
    """Set dummy credentials and hide real ones, so that no request can leave the process."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")

    def send(_session, request):
        pytest.fail(f"a request to {request.url} was not stubbed")

    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", send)


@pytest.fixture
def aws(no_account, monkeypatch):
    stubbed = StubbedAws("eu-west-1")
    stubbed.asked_in = {}

    def client(_session, name, region_name, config):
        stubbed.asked_in[name] = region_name
        return getattr(stubbed, name).client

    monkeypatch.setattr(boto3.Session, "client", client)
    with stubbed.ec2, stubbed.pricing:
        yield stubbed
