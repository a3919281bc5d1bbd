"""A few common EC2 instance types, so that a plan can have a price without a cloud account.

The figures are AWS's public list prices and sizes, as Karpenter's AWS provider records them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage.api.karpenter.labels import CAPACITY_TYPE
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.objects import Json
from moorage.api.moorage.instance_catalog import InstanceTypeSpec, Offering
from moorage.catalogs import ec2

NAME = "example"
PRICES = "AWS us-east-1 on-demand Linux prices of 2026-07-20, in USD"
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")


class _InstanceType(NamedTuple):
    name: str
    manufacturer: str
    cpus: int
    gib: int
    pods: int
    price: float
    gpus: int = 0


# Each size has this many CPUs, and addresses for this many pods.
_SIZES = {
    "large": (2, 29),
    "xlarge": (4, 58),
    "2xlarge": (8, 58),
    "4xlarge": (16, 234),
    "8xlarge": (32, 234),
    "12xlarge": (48, 234),
    "16xlarge": (64, 737),
}
_NOT_MADE = ("c5.8xlarge", "c5.16xlarge")
# Each of these families has a CPU manufacturer, and GiB and a price for each CPU.
_FAMILIES = {
    "c5": ("intel", 2, 0.0425),
    "c6a": ("amd", 2, 0.03825),
    "c6i": ("intel", 2, 0.0425),
    "c7g": ("aws", 2, 0.03625),
    "c7i": ("intel", 2, 0.044625),
    "m5": ("intel", 4, 0.048),
    "m6a": ("amd", 4, 0.0432),
    "m6i": ("intel", 4, 0.048),
    "m7g": ("aws", 4, 0.0408),
    "m7i": ("intel", 4, 0.0504),
    "r5": ("intel", 8, 0.063),
    "r6a": ("amd", 8, 0.0567),
    "r6i": ("intel", 8, 0.063),
    "r7g": ("aws", 8, 0.05355),
}
_OTHER_TYPES = (
    _InstanceType("t3.small", "intel", 2, 2, 11, 0.0208),
    _InstanceType("t3.medium", "intel", 2, 4, 17, 0.0416),
    _InstanceType("t3.large", "intel", 2, 8, 35, 0.0832),
    _InstanceType("t3.xlarge", "intel", 4, 16, 58, 0.1664),
    _InstanceType("t3.2xlarge", "intel", 8, 32, 58, 0.3328),
    _InstanceType("g4dn.xlarge", "intel", 4, 16, 29, 0.526, gpus=1),
    _InstanceType("g4dn.2xlarge", "intel", 8, 32, 29, 0.752, gpus=1),
    _InstanceType("g4dn.4xlarge", "intel", 16, 64, 29, 1.204, gpus=1),
    _InstanceType("g4dn.12xlarge", "intel", 48, 192, 234, 3.912, gpus=4),
    _InstanceType("g5.xlarge", "amd", 4, 16, 58, 1.006, gpus=1),
    _InstanceType("g5.2xlarge", "amd", 8, 32, 58, 1.212, gpus=1),
    _InstanceType("g5.4xlarge", "amd", 16, 64, 234, 1.624, gpus=1),
    _InstanceType("g5.8xlarge", "amd", 32, 128, 234, 2.448, gpus=1),
    _InstanceType("g5.12xlarge", "amd", 48, 192, 737, 5.672, gpus=4),
    _InstanceType("g5.48xlarge", "amd", 192, 768, 345, 16.288, gpus=8),
)
_GPU_MODELS = {"g4dn": ("t4", 16384), "g5": ("a10g", 22888)}  # Each model's name and MiB.


def catalog(zones: Sequence[str] = ZONES) -> Json:
    return ec2.catalog_object(
        NAME, (_with_offerings(row, zones) for row in _types()), prices=PRICES
    )


def price_only_catalog(name: str, zones: Sequence[str]) -> Json:
    """Return a catalog that prices the nodes of one type, but lets no pool launch it."""
    types = (_with_offerings(row, zones, count=0) for row in _types() if row.name == name)
    # A catalog with a later name wins, so this one gives way to nearly any other.
    return ec2.catalog_object(f"0-{NAME}-{name}", types, prices=PRICES)


def type_names() -> list[str]:
    return [row.name for row in _types()]


def pool() -> Json:
    """Return the example NodePool.

    It takes only amd64, which nearly every image supports, and no burstable types, whose price buys
    only part of a CPU.
    """
    requirements = [
        {"key": ec2.ARCH, "operator": "In", "values": ["amd64"]},
        {"key": CAPACITY_TYPE, "operator": "In", "values": ["on-demand"]},
        {"key": ec2.aws_label("instance-category"), "operator": "NotIn", "values": ["t"]},
    ]
    node_class = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    return {
        "apiVersion": NodePool.kind.api_version,
        "kind": NodePool.kind.name,
        "metadata": {"name": NAME},
        "spec": {"template": {"spec": {"nodeClassRef": node_class, "requirements": requirements}}},
    }


def _with_offerings(
    row: _InstanceType, zones: Sequence[str], count: int | None = None
) -> InstanceTypeSpec:
    offerings = (Offering(zone, "on-demand", row.price, count) for zone in zones)
    return ec2.instance_type(_hardware(row), ec2.NodeSetup(), offerings)


def _types() -> Iterator[_InstanceType]:
    for family, (manufacturer, gib_per_cpu, price_per_cpu) in _FAMILIES.items():
        for size, (cpus, pods) in _SIZES.items():
            if (name := f"{family}.{size}") not in _NOT_MADE:
                gib, price = cpus * gib_per_cpu, round(cpus * price_per_cpu, 6)
                yield _InstanceType(name, manufacturer, cpus, gib, pods, price)
    yield from _OTHER_TYPES


def _hardware(row: _InstanceType) -> ec2.Hardware:
    aws_labels: dict[str, object] = {
        "instance-cpu-manufacturer": row.manufacturer,
        "instance-hypervisor": "nitro",
    }
    if row.gpus:
        model, memory_mib = _GPU_MODELS[ec2.family_of(row.name)]
        aws_labels |= ec2.gpu_labels("nvidia", model, row.gpus, memory_mib)
    arch = "arm64" if row.manufacturer == "aws" else "amd64"
    devices = {ec2.GPU_RESOURCES["NVIDIA"]: row.gpus}
    return ec2.Hardware(row.name, arch, row.cpus, row.gib * 1024, row.pods, aws_labels, devices)
