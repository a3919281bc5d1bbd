"""Recognize the pods that need a part of koord-scheduler which Moorage does not have."""

from collections.abc import Iterator

from moorage.api.meta.quantity import CPU, Resources
from moorage.api.meta.selectors import Labels

_QOS_CLASS = "koordinator.sh/qosClass"
_NUMA_POLICY = "scheduling.koordinator.sh/numa-topology-spec"
_QUOTA = "quota.scheduling.koordinator.sh/name"
FEATURE_ANNOTATIONS = (_NUMA_POLICY,)
_NEEDS_KOORDINATOR = "needs Koordinator's own scheduler: Moorage does not"
RESERVATION_IN_A_GANG = f"{_NEEDS_KOORDINATOR} place reservations as a gang"

# Koordinator makes these quotas itself, and by default they limit nothing.
_BUILT_IN_QUOTAS = ("koordinator-default-quota", "koordinator-system-quota")
_DEVICES = frozenset(
    f"{domain}/{name}"
    for domain in ("koordinator.sh", "kubernetes.io")  # The second is the deprecated spelling.
    for name in ("gpu", "gpu.shared", "gpu-core", "gpu-memory", "gpu-memory-ratio", "rdma", "fpga")
)


def unsupported_features(labels: Labels, annotations: Labels, requests: Resources) -> str:
    """Return why only Koordinator's own scheduler can place the pod, or "" if Moorage can."""
    needed = " or ".join(_features(labels, annotations, requests))
    return needed and f"{_NEEDS_KOORDINATOR} {needed}"


def _features(labels: Labels, annotations: Labels, requests: Resources) -> Iterator[str]:
    if devices := _DEVICES.intersection(requests):
        yield f"allocate GPU shares and other devices (resource {min(devices)})"
    if labels.get(_QOS_CLASS) in ("LSE", "LSR") and requests.get(CPU):
        yield f"pin CPUs (label {_QOS_CLASS})"
    if annotations.get(_NUMA_POLICY):
        yield f"align NUMA nodes (annotation {_NUMA_POLICY})"
    if labels.get(_QUOTA, "") not in ("", *_BUILT_IN_QUOTAS):
        yield f"enforce an ElasticQuota (label {_QUOTA})"
