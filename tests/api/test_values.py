import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.api.errors import FieldError
from moorage.api.meta.quantity import format_amount, parse_resources
from moorage.api.meta.times import parse_duration, parse_time


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "1.5", 1500),
        ("cpu", 0.1, 100),
        ("cpu", ".5", 500),
        ("cpu", "100u", 1),
        ("cpu", "1e-3", 1),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "100m", 1),
        ("memory", "+1k", 1000),
    ],
)
def test_quantities_round_up_to_the_unit_that_is_counted(resource, quantity, amount):
    assert parse_resources({resource: quantity}, "") == {resource: amount}


@pytest.mark.parametrize("quantity", ["", "1K", "1gi", "1 Gi", "1e999999", "0x10", "1,5", "NaN"])
def test_other_spellings_are_refused(quantity):
    with pytest.raises(FieldError, match="is not a quantity"):
        parse_resources({"memory": quantity}, "")


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["cpu", "memory", "example.com/gpu"]), st.integers(0, 2**50))
def test_a_formatted_amount_reads_back_exactly(resource, amount):
    assert parse_resources({resource: format_amount(resource, amount)}, "") == {resource: amount}


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("1h30m", 5400), ("1.5s", 1.5)])
def test_durations_are_those_of_go(text, seconds):
    assert parse_duration(text, "") == seconds


def test_days_are_not_a_duration():
    with pytest.raises(
        FieldError, match=r'spec.ttl: "2d" is not a duration; write it like 90m or 48h'
    ):
        parse_duration("2d", "spec.ttl")


def test_a_time_needs_its_zone():
    assert parse_time("1970-01-01T01:00:01+01:00", "") == 1
    with pytest.raises(FieldError, match="is not a time"):
        parse_time("2026-01-01T00:00:00", "")
