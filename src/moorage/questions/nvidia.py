"""Read what NVIDIA's device plugin offers on a node: whole GPUs, MIG partitions or time slices."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from moorage.api.core.node import Node
from moorage.api.wording import some

GPU, MIG, SHARED = "nvidia.com/gpu", "nvidia.com/mig-", ".shared"
# GPU feature discovery sets these labels, except for `MIG_CONFIG`, which the MIG manager obeys.
PRODUCT, MEMORY = "nvidia.com/gpu.product", "nvidia.com/gpu.memory"
SHARING = "nvidia.com/gpu.sharing-strategy"
MIG_STRATEGY, MIG_CONFIG = "nvidia.com/mig.strategy", "nvidia.com/mig.config"
PROFILE = re.compile(r"([0-9])g\.([0-9]{1,4})gb")  # Its compute slices, and its gigabytes.


class GpuOffer(NamedTuple):
    """One resource that a node lists, and what a pod gets for it."""

    resource: str
    profile: str = ""
    is_shared: bool = False
    product: str = ""  # It is set if only this value of the label tells a partition from a GPU.

    @property
    def meaning(self) -> str:
        whole = f"a MIG partition {self.profile}" if self.profile else "a GPU"
        if self.is_shared:
            return f"a share of {whole}"
        return whole if self.profile else "a whole GPU"


def is_gpu(resource: str) -> bool:
    return resource in (GPU, GPU + SHARED) or resource.startswith(MIG)


def number(node: Node, label: str) -> int:
    value = node.labels.get(label, "")
    return int(value) if re.fullmatch("[0-9]{1,9}", value) else 0


def replicas_label(resource: str) -> str:
    return f"{resource.removesuffix(SHARED)}.replicas"


def replicas_of(node: Node, resource: str) -> int:
    """Return how many times over a node lists each GPU or partition."""
    return max(1, number(node, replicas_label(resource)))


def offers_of(node: Node) -> list[GpuOffer]:
    offers = []
    for resource in sorted(name for name, amount in node.allocatable.items() if amount):
        if is_gpu(resource):
            # Under the strategy `single`, partitions are listed as if they were GPUs.
            is_single = node.labels.get(MIG_STRATEGY) == "single" and resource.startswith(GPU)
            product = node.labels.get(PRODUCT, "") if is_single else ""
            found = PROFILE.search(product or resource)
            is_shared = resource.endswith(SHARED) or replicas_of(node, resource) > 1
            profile = found[0] if found else ""
            offers.append(GpuOffer(resource, profile, is_shared, product if found else ""))
    return offers


def describe_others(resource: str, nodes: Iterable[Node]) -> str:
    """Say under which other names nodes list their GPUs, or return "" if they have none."""
    others = Counter(
        (offer, node.labels.get(MIG_STRATEGY, "") if offer.profile else "")
        for node in nodes
        for offer in offers_of(node)
        if offer.resource != resource
    )
    words = [
        f"{offer.resource} ({offer.meaning}{f', under mig.strategy {strategy}' * bool(strategy)})"
        for (offer, strategy), _ in others.most_common()
    ]
    return f"The device plugin also lists {some(words)}." if words else ""
