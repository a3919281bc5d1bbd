import json
from datetime import timedelta

import pytest
import yaml
from typer.testing import CliRunner

import moorage
from moorage.cli.app import app
from tests.support.aws import NOW, ZONES, described, spot_price
from tests.support.builders import claim, manifest, pod, volume

AWS = "karpenter.k8s.aws/"
M5 = described("m5.large")


def types_in(objects):
    return {kind["name"]: kind for catalog in objects for kind in catalog["spec"]["instanceTypes"]}


def only_type(aws, description, **setup):
    aws.offers([description], {description["InstanceType"]: 1})
    [kind] = types_in(aws.build(**setup).objects).values()
    return kind


def pool(*requirements):
    node_class = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    listed = [{"key": key, "operator": "In", "values": [value]} for key, value in requirements]
    template = {"spec": {"nodeClassRef": node_class, "requirements": listed}}
    return manifest("karpenter.sh/v1", "NodePool", "general", spec={"template": template})


def launched(*objects):
    result = moorage.plan(*objects)
    assert result.fits, result.pending
    [node] = [obj for obj in result.objects() if obj["kind"] == "Node"]
    return node["metadata"]


def test_an_m5_large_is_what_karpenter_takes_it_for(aws):
    kind = only_type(aws, M5)

    disk = "ephemeral-storage"
    assert kind["capacity"] == {"cpu": "2", "memory": "7577Mi", "pods": "29", disk: "20Gi"}
    assert kind["overhead"] == {"cpu": "70m", "memory": "674Mi", disk: "3Gi"}
    assert {key.removeprefix(AWS): value for key, value in kind["labels"].items()} == {
        "kubernetes.io/arch": "amd64",
        "instance-capability-flex": "false",
        "instance-category": "m",
        "instance-cpu": "2",
        "instance-cpu-manufacturer": "intel",
        "instance-cpu-sustained-clock-speed-mhz": "3100",
        "instance-ebs-bandwidth": "4750",
        "instance-encryption-in-transit-supported": "false",
        "instance-family": "m5",
        "instance-generation": "5",
        "instance-hypervisor": "nitro",
        "instance-memory": "8192",
        "instance-network-bandwidth": "750",
        "instance-size": "large",
        "instance-tenancy": "default",
        "nitro-sandbox": "false",
    }


@pytest.mark.parametrize(("cpus", "reserved"), [(1, "60m"), (4, "80m"), (6, "85m"), (96, "310m")])
def test_the_kubelet_reserves_less_of_each_further_core(aws, cpus, reserved):
    assert only_type(aws, described("m5.large", cpus=cpus))["overhead"]["cpu"] == reserved


@pytest.mark.parametrize(
    ("name", "category", "generation", "flex"),
    [
        ("m7i-flex.large", "m", "7", "true"),
        ("u-6tb1.metal", "u", "1", "false"),
        ("inf2.xlarge", "inf", "2", "false"),
    ],
)
def test_a_name_gives_the_category_and_generation(aws, name, category, generation, flex):
    labels = only_type(aws, described(name))["labels"]
    traits = ("category", "generation", "capability-flex")
    assert [labels[f"{AWS}instance-{trait}"] for trait in traits] == [category, generation, flex]


def test_a_graviton_has_less_memory_to_give(aws):
    kind = only_type(aws, described("m7g.large", arch="arm64"))
    assert (kind["labels"]["kubernetes.io/arch"], kind["capacity"]["memory"]) == ("arm64", "7518Mi")


def test_gpus_and_local_disks_are_listed(aws):
    gpu = {
        "Name": "Radeon Pro V520",
        "Manufacturer": "AMD",
        "Count": 4,
        "MemoryInfo": {"SizeInMiB": 8192},
    }
    disks = {"NvmeSupport": "required", "TotalSizeInGB": 2400}
    kind = only_type(
        aws, described("g4ad.16xlarge", GpuInfo={"Gpus": [gpu]}, InstanceStorageInfo=disks)
    )

    assert kind["capacity"]["amd.com/gpu"] == "4"
    traits = ("gpu-name", "gpu-manufacturer", "gpu-count", "gpu-memory", "local-nvme")
    values = [kind["labels"][f"{AWS}instance-{trait}"] for trait in traits]
    assert values == ["radeon-pro-v520", "amd", "4", "8192", "2400"]


def test_neuron_chips_are_counted_whole_and_by_the_core(aws):
    chips = {"NeuronDevices": [{"Name": "Trainium", "Count": 16, "CoreInfo": {"Count": 2}}]}
    kind = only_type(aws, described("trn1.32xlarge", NeuronInfo=chips))

    assert kind["capacity"]["aws.amazon.com/neuron"] == "16"
    assert kind["capacity"]["aws.amazon.com/neuroncore"] == "32"
    assert kind["labels"][f"{AWS}instance-accelerator-name"] == "trainium"


def test_only_the_default_network_card_gives_pods_addresses(aws):
    network = {
        "NetworkCards": [{"MaximumNetworkInterfaces": 15}] * 4,
        "DefaultNetworkCardIndex": 0,
        "Ipv4AddressesPerInterface": 50,
        "EfaInfo": {"MaximumEfaInterfaces": 4},
    }
    capacity = only_type(aws, described("p4d.24xlarge", gib=1152, NetworkInfo=network))["capacity"]
    assert (capacity["pods"], capacity["vpc.amazonaws.com/efa"]) == ("737", "4")


def test_max_pods_changes_the_pods_but_not_the_memory_that_is_reserved(aws):
    kind = only_type(aws, M5, max_pods=110)
    assert (kind["capacity"]["pods"], kind["overhead"]["memory"]) == ("110", "674Mi")


def test_every_page_of_every_list_is_read(aws):
    names = [f"m5.{size}xlarge" for size in range(2, 9)] + ["m5.metal"]
    spot = [spot_price(name, zone, 0.5) for name in names for zone in ZONES]
    aws.offers([described(name) for name in names], dict.fromkeys(names, 1), spot=spot, page=2)

    types = types_in(aws.build().objects)

    assert {name: len(spec["offerings"]) for name, spec in types.items()} == dict.fromkeys(names, 6)
    aws.ec2.assert_no_pending_responses()
    aws.pricing.assert_no_pending_responses()
    assert aws.asked_in == {"ec2": "eu-west-1", "pricing": "eu-central-1"}


def test_a_type_is_offered_only_where_it_is_sold_at_its_newest_spot_price(aws):
    spot = [
        spot_price("m5.large", "eu-west-1a", 0.04),
        spot_price("m5.large", "eu-west-1a", 0.03, at=NOW - timedelta(hours=5)),
        spot_price("m5.large", "eu-west-1c", 0.02),
    ]
    places = [("m5.large", zone) for zone in ("eu-west-1a", "eu-west-1b", "eu-west-1-waw-1a")]
    aws.offers([M5], {"m5.large": 0.107}, spot=spot, places=places)

    assert [
        tuple(offering.values())
        for offering in types_in(aws.build().objects)["m5.large"]["offerings"]
    ] == [
        ("eu-west-1a", "on-demand", 0.107),
        ("eu-west-1a", "spot", 0.04),
        ("eu-west-1b", "on-demand", 0.107),
    ]


def test_a_type_with_no_price_is_left_out_and_never_free(aws):
    others = [
        described("p5e.48xlarge"),
        described("x9.large"),
        described("y9.large", NetworkInfo=None),
    ]
    aws.offers([M5, *others], {"m5.large": 0.107, "p5e.48xlarge": 0, "y9.large": 1})

    built = aws.build()

    assert list(types_in(built.objects)) == ["m5.large"]
    assert (built.unpriced, built.undescribed) == (["p5e.48xlarge", "x9.large"], ["y9.large"])


def test_china_is_priced_in_yuan(aws):
    aws.region = "cn-north-1"
    aws.offers([M5], {"m5.large": 0.7}, zones={"cn-north-1a": "cnn1-az1"}, currency="CNY")

    [built] = aws.build().objects

    assert built["metadata"]["annotations"]["moorage.dev/prices"].endswith("of 2026-03-01, in CNY")
    assert aws.asked_in["pricing"] == "cn-northwest-1"


def test_each_family_is_an_object_small_enough_for_kubectl_apply(aws):
    zones = {f"eu-west-1{letter}": f"euw1-az{n}" for n, letter in enumerate("abcdef")}
    names = [f"{family}.{size}xlarge" for family in ("c7i", "m7i-flex") for size in range(30)]
    spot = [spot_price(name, zone, 0.123456) for name in names for zone in zones]
    aws.offers(
        [described(n) for n in names], dict.fromkeys(names, 1), spot=spot, zones=zones, page=100
    )

    objects = aws.build().objects

    assert [catalog["metadata"]["name"] for catalog in objects] == [
        "aws-eu-west-1-c7i",
        "aws-eu-west-1-m7i-flex",
    ]
    assert all(len(json.dumps(catalog)) < 256 * 1024 / 3 for catalog in objects)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("topology.ebs.csi.aws.com/zone", "eu-west-1b"),
        ("topology.kubernetes.io/zone", "eu-west-1b"),
        ("failure-domain.beta.kubernetes.io/zone", "eu-west-1b"),
        ("topology.k8s.aws/zone-id", "euw1-az1"),
    ],
)
def test_a_node_is_launched_where_a_volume_is_with_the_labels_that_it_selects(aws, key, value):
    aws.offers([M5], {"m5.large": 0.107})
    wanted = {key: value, "topology.kubernetes.io/region": "eu-west-1"}
    term = {
        "matchExpressions": [{"key": k, "operator": "In", "values": [v]} for k, v in wanted.items()]
    }
    disk = volume("disk", spec={"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
    data = claim("data", spec={"volumeName": "disk"})

    labels = launched(aws.build().objects, pool(), disk, data, pod("db", claims=["data"]))["labels"]

    assert labels["topology.kubernetes.io/zone"] == "eu-west-1b"
    assert wanted.items() <= labels.items()


def test_a_spot_pool_buys_in_the_cheapest_zone(aws):
    spot = [
        spot_price("m5.large", zone, p) for zone, p in zip(ZONES, (0.05, 0.03, 0.04), strict=True)
    ]
    aws.offers([M5], {"m5.large": 0.107}, spot=spot)

    node = launched(
        aws.build().objects, pool(("karpenter.sh/capacity-type", "spot")), pod("web", cpu=1)
    )

    assert node["labels"]["topology.kubernetes.io/zone"] == "eu-west-1b"
    assert node["annotations"]["moorage.dev/price"] == "0.03"


def test_the_command_takes_the_node_classes_settings_and_says_what_it_left_out(aws):
    aws.offers([M5, described("x9.large")], {"m5.large": 0.107})
    flags = "--region eu-west-1 --zone eu-west-1a,eu-west-1c --disk 100Gi --max-pods 110"

    done = CliRunner().invoke(app, ["catalog", "aws", *flags.split()], catch_exceptions=False)

    kind = types_in(yaml.safe_load_all(done.stdout))["m5.large"]
    assert [offering["zone"] for offering in kind["offerings"]] == ["eu-west-1a", "eu-west-1c"]
    assert (kind["capacity"]["pods"], kind["overhead"]["ephemeral-storage"]) == ("110", "11Gi")
    assert done.stderr == "skipped: AWS has no price for 1 type: x9.large.\n"
