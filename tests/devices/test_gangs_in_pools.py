"""Pools launch whole for a gang whose members claim their GPUs."""

import pytest

from tests.support.asking import explain, fit
from tests.support.builders import ZONE, node
from tests.support.clouds import CloudStory, catalog, machine, pool
from tests.support.devices import (
    DRIVER,
    claim_template,
    device,
    device_class,
    devices_of,
    request,
    resource_slice,
    using,
)
from tests.support.gang_jobs import training


def cloud(nodes):
    """Build a pool of so many nodes with 4 GPUs each, and a template that claims 2."""
    slices = [{"driver": DRIVER, "devices": [device(f"gpu-{n}") for n in range(4)]}]
    four = machine("four", 8, 2, zones="ab", resourceSlices=slices)
    limited = pool(limits={"nodes": str(nodes)})
    return catalog(four), limited, device_class(), claim_template("gpu", request(count=2))


def train(size, **rest):
    return training("train", size, gpus=0, spec=using(template="gpu"), **rest)


@pytest.mark.parametrize(("limit", "claims", "given"), [(1, 0, 0), (2, 2, 10)])
def test_it_gets_all_of_its_nodes_and_devices_or_none(limit, claims, given):
    cluster = CloudStory()
    present = node("own", zone="b"), resource_slice("own", 2)
    cluster.add(*cloud(limit), *present, *train(5, within=ZONE))
    cluster.settle()

    devices = [name for claim in cluster.all("ResourceClaim") for name in devices_of(claim)]
    assert (len(cluster.names("NodeClaim")), len(devices)) == (claims, given)
    assert cluster.places() == ({"b": 5} if claims else {})


def test_fit_counts_whole_gangs():
    assert fit("Job/train", *cloud(7), *train(4))["replicas"] == 2


def test_explain_says_that_the_limit_is_short():
    (refusal,) = explain("Job/train", *cloud(1), *train(4))["refusals"]

    assert "with 1 new node it would still lack 2 members" in refusal["pools"][0]
