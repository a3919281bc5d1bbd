"""A plan shows its devices, and gives no tick where it cannot know which are free."""

import re

import pytest

from moorage.questions.plan.plan import make_plan
from moorage.report.html import render_page
from moorage.report.screen import Screen
from moorage.report.terminal import draw_plan
from tests.support import asking
from tests.support.builders import deployment, node, pod
from tests.support.devices import (
    ATTRIBUTES,
    DRIVER,
    claim_template,
    device,
    device_class,
    request,
    resource_slice,
    taint_rule,
    using,
)
from tests.support.fleets import member, policy

GPU = "example.com/gpu"
OWN = using(template="gpu")
BACKING = device_class(extendedResourceName=GPU)


def shown(*objects, **options):
    """Return the terminal's rows of devices without their bars, the page's text, and the JSON."""
    answer = make_plan(asking.request(*objects, **options))
    table = draw_plan(answer.summary, Screen(), []).partition("\nDevices\n")[2].partition("\n\n")[0]
    rows = [" ".join(re.sub("[█·#.]{5,}", "", line).split()) for line in table.splitlines()[1:]]
    page = " ".join(re.sub("<[^>]*>", " ", render_page(answer.summary, [], 0)).split())
    return rows, page, answer.list_metadata().get("devices")


def test_the_terminal_the_page_and_json_have_the_same_figures():
    nodes = (
        node("a", pool="a"),
        resource_slice("a", 4),
        node("b"),
        resource_slice("b", taints=["x"]),
    )
    pods = pod("claims", spec=OWN), pod("asks", resources={GPU: 2})

    rows, page, listed = shown(BACKING, claim_template(), *nodes, *pods)

    assert rows == [
        f"a gpu 3/4 1 2 as {GPU}",
        "b gpu 0/1 - 1 tainted",
        f"in all gpu 3/5 1 2 as {GPU}, 1 tainted",
    ]
    assert f"a gpu 3 4 1 2 as {GPU} b gpu \N{EN DASH} 1 \N{EN DASH} 1 tainted" in page
    assert "gpu allocated 60% 3 of 5" in page
    figures = [(use["node"], use["allocated"], use["total"], use["free"]) for use in listed]
    assert figures == [("a", 3, 4, 1), ("b", 0, 1, 0)]


def test_a_partition_that_overlaps_one_in_use_is_not_free():
    sizes = {"half-0": 1, "half-1": 1, "whole": 2}
    parts = [device(name, size=n, counters={"gpu-0": {"memory": n}}) for name, n in sizes.items()]
    published = resource_slice("a", parts, counters={"gpu-0": {"memory": 2}})
    halves = device_class("gpu", f"{ATTRIBUTES}.size == 1")

    rows, _, _ = shown(node("a"), published, halves, claim_template(), pod("p", spec=OWN))

    assert rows == ["a gpu 1/2 1", f"a {DRIVER} (driver) 0/1 - 1 overlapping"]


def test_many_nodes_are_grouped_and_lost_or_absent_ones_left_out():
    nodes = [node(f"n{number}") for number in range(22)]
    slices = [resource_slice(f"n{number}", 2) for number in range(23)]
    shared = resource_slice(None, 3, pool="fabric")

    rows, _, _ = shown(BACKING, *nodes, *slices, shared, lose=["Node/n0"])

    assert rows == ["21 x 4 cpu, 16Gi gpu 0/42 42", "several nodes gpu 0/3 3", "in all gpu 0/45 45"]


def test_a_plan_without_devices_says_nothing_of_them():
    rows, page, listed = shown(node("a"), pod("p"))
    assert (rows, "Devices" in page, listed) == ([], False, None)


@pytest.mark.parametrize("asks", [{"spec": OWN}, {"resources": {GPU: 1}}])
def test_a_pod_that_came_without_its_allocation_takes_the_tick(asks):
    objects = node("a"), resource_slice("a"), BACKING, claim_template()

    result = asking.plan(*objects, pod("old", on="a", **asks), pod("new", **asks))

    assert list(result.not_counted) == ["the devices of Pod/default/old"]
    assert (result.verdict, asking.plan(*result.objects()).verdict) == ("notCounted",) * 2
    assert asking.plan(*asking.plan(*objects, pod("new", **asks)).objects()).fits


def test_a_members_summary_says_nothing_of_devices():
    result = asking.plan(member("a", cpu=8), policy(), deployment("ml", 2, cpu=1, spec=OWN))
    assert list(result.not_counted) == ["the devices of Deployment/default/ml"]


CONTAINER = {"name": "app", "image": "app", "resources": {"claims": [{"name": "gpu"}]}}


@pytest.mark.parametrize(
    ("mistaken", "words"),
    [
        (pod("p", spec={"containers": [CONTAINER]}), "add that to the pod's resourceClaims"),
        (resource_slice("a", fields={"consumesCounter": []}), "consumesCounters"),
        (taint_rule("r", deviceClassName="gpu"), "deviceSelector.deviceClassName"),
    ],
)
def test_a_field_that_has_no_effect_is_worth_a_warning(mistaken, words):
    [note] = asking.plan(node("a"), mistaken).notes
    assert words in note


def test_a_device_that_names_a_counter_twice_consumes_both_amounts():
    twice = {"consumesCounters": [{"counterSet": "g", "counters": {"m": {"value": "2"}}}] * 2}
    published = resource_slice("a", counters={"g": {"m": 3}}, fields=twice)
    wanted = claim_template("gpu", request()), pod("p", spec=OWN)
    assert list(asking.plan(node("a"), published, BACKING, *wanted).pending) == ["Pod/default/p"]


def test_gpus_that_a_plugin_and_a_driver_both_give_out_are_worth_a_warning():
    both = node("a", resources={GPU: 1}), resource_slice("a"), device_class(DRIVER)
    claims = claim_template("gpu", request(of_class=DRIVER)), pod("claims", spec=OWN)

    [note] = asking.plan(*both, *claims, pod("asks", resources={GPU: 1})).notes

    assert "some count twice" in note
    assert asking.plan(*both, *claims).notes == []
