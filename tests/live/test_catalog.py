"""A region's catalog is too large for one object, and must still be usable on a cluster."""

import json

import pytest

from moorage.catalogs import example
from tests.support.aws import aws, described, no_account, spot_price  # noqa: F401
from tests.support.builders import pod
from tests.support.live import eventually

pytestmark = pytest.mark.live

ZONES = {f"eu-west-1{letter}": f"euw1-az{number}" for number, letter in enumerate("abcdef")}
ZONE_ID = "topology.k8s.aws/zone-id"


def test_kubectl_applies_a_large_catalog_and_pools_launch_from_it(working_cluster, aws):  # noqa: F811
    names = [f"m{family}.{size}xlarge" for family in range(8) for size in range(25)]
    spot = [spot_price(name, zone, 0.5) for name in names for zone in ZONES]
    prices = dict.fromkeys(names, 1) | {"m7.3xlarge": 0.9}
    aws.offers([described(name) for name in names], prices, spot=spot, zones=ZONES, page=1000)
    objects = aws.build().objects
    catalog = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    assert len(catalog) > 256 * 1024

    cluster = working_cluster
    cluster.kubectl("apply", "-f", "-", stdin=catalog)
    web = pod("web", cpu=1, node_selector={ZONE_ID: "euw1-az4"}, spec={"schedulerName": "moorage"})
    cluster.create(example.pool(), web)
    cluster.start_provisioner("full")

    name = eventually(lambda: cluster.get("pod", "web")["spec"].get("nodeName"))
    labels = cluster.get("node", name)["metadata"]["labels"]
    assert labels["node.kubernetes.io/instance-type"] == "m7.3xlarge"
    assert labels["topology.ebs.csi.aws.com/zone"] == "eu-west-1e"

    prune = ("--prune", "-l", "moorage.dev/catalog=aws-eu-west-1")
    kind = "--prune-allowlist=moorage.dev/v1alpha1/InstanceCatalog"
    cluster.kubectl("apply", "-f", "-", *prune, kind, stdin=json.dumps(objects[-1]))
    assert [catalog["metadata"]["name"] for catalog in cluster.get("instancecatalogs")] == [
        "aws-eu-west-1-m7"
    ]
