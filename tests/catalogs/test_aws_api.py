import importlib
import io
import json
import sys

import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import EndpointConnectionError
from urllib3 import HTTPResponse

from moorage.api.errors import MoorageError
from moorage.catalogs.aws import AwsRegion
from tests.support.aws import described, product

THROTTLED = 400, {"__type": "ThrottlingException", "message": "Rate exceeded"}


@pytest.fixture
def wire(no_account, monkeypatch):
    """Fake AWS at the HTTP level, so that botocore's retries run, and record their pauses."""
    replies, pauses = [], []

    def send(_session, request):
        if not replies:
            raise EndpointConnectionError(endpoint_url=request.url)
        status, body = replies.pop(0)
        raw = HTTPResponse(io.BytesIO(json.dumps(body).encode()), preload_content=False)
        return AWSResponse(request.url, status, {}, raw)

    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", send)
    monkeypatch.setattr("botocore.endpoint.time.sleep", pauses.append)
    return replies, pauses


def test_a_throttled_page_is_asked_for_again_after_a_pause(wire):
    replies, pauses = wire
    replies += [
        (200, {"PriceList": [product("m5.large", 0.1)], "NextToken": "more"}),
        *[THROTTLED] * 6,
        (200, {"PriceList": [product("c5.large", 0.09)]}),
        (200, {"PriceList": []}),
    ]
    assert AwsRegion("eu-west-1").on_demand_prices() == {"m5.large": 0.1, "c5.large": 0.09}
    assert len(pauses) == 6


def test_throttling_that_never_ends_gives_no_partial_catalog(wire):
    replies, _ = wire
    replies += [THROTTLED] * 11
    with pytest.raises(MoorageError, match="throttled pricing:GetProducts 10 times in a row"):
        AwsRegion("eu-west-1").on_demand_prices()
    assert len(replies) == 1


def test_an_endpoint_that_cannot_be_reached_is_named(wire):
    with pytest.raises(MoorageError, match=r"Cannot reach AWS.*ec2\.eu-west-1"):
        AwsRegion("eu-west-1").zone_ids()


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("UnauthorizedOperation", "may not call ec2:DescribeInstanceTypes. Allow it"),
        ("AuthFailure", "not expired, and that eu-west-1 is enabled"),
        ("InternalError", "ec2:DescribeInstanceTypes failed"),
    ],
)
def test_a_refusal_says_what_to_do_and_what_aws_said(aws, code, advice):
    aws.lists_zones()
    aws.ec2.add_client_error("describe_instance_types", code, "No.")
    with pytest.raises(MoorageError, match=f"(?s){advice}.*AWS said: {code}: No."):
        aws.build()


def test_the_price_list_needs_a_permission_of_its_own(aws):
    aws.pricing.add_client_error("get_products", "AccessDeniedException")
    with pytest.raises(MoorageError, match="may not call pricing:GetProducts"):
        AwsRegion("eu-west-1").on_demand_prices()


def test_a_region_without_prices_is_an_error(aws):
    aws.offers([described("m5.large")], {})
    with pytest.raises(MoorageError, match="no on-demand prices for eu-west-1"):
        aws.build()


def test_a_zone_of_another_region_is_refused(aws):
    aws.lists_zones()
    with pytest.raises(MoorageError, match=r'--zone: "us-east-1a" is not .* one of eu-west-1a, '):
        aws.build(["us-east-1a"])


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ("us-esat-1", "is not an AWS region. Did you mean us-east-1?"),
        ("eu-west-1a", "Did you mean eu-west-1?"),
        ("", "Write it like eu-west-1"),
        ("us-gov-west-1", "no Price List API for us-gov-west-1"),
    ],
)
def test_an_unknown_region_is_refused_before_any_request(no_account, region, message):
    with pytest.raises(MoorageError) as refused:
        AwsRegion(region)
    assert message in str(refused.value)


def test_missing_credentials_say_how_to_give_some(no_account, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(MoorageError, match=r"no AWS credentials\. Give --profile"):
        AwsRegion("eu-west-1")


def test_an_unknown_profile_is_named(no_account):
    with pytest.raises(MoorageError, match=r"configuration cannot be used.*\(billing\)"):
        AwsRegion("eu-west-1", "billing")


def test_without_boto3_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    monkeypatch.delitem(sys.modules, AwsRegion.__module__)
    with pytest.raises(MoorageError, match=r"pip install '\.\[aws\]'"):
        importlib.import_module(AwsRegion.__module__)
