"""The metrics of how much waits, and for how long. They are worked out only for a scrape."""

from collections import Counter

from moorage.api.meta.quantity import CPU, MEMORY
from moorage.engine.inspect import Inspector
from moorage.kube.metrics import base_units, gauge

# Any pod can make up a resource's name, and each name is a time series.
_MOST_OTHER_RESOURCES = 10

_REQUESTS = gauge("pending_requests", "What the pending pods request.", ["resource"])
_OLDEST = gauge("oldest_pending_pod_seconds", "The age of the oldest pending pod.")


def refresh(inspector: Inspector, now: float) -> None:
    pods = inspector.pending_pods()
    _OLDEST.set(max(0, now - min((pod.created for pod in pods), default=now)))
    amounts, askers = Counter[str](), Counter[str]()
    for shape, count in Counter(pod.shape for pod in pods).items():
        for resource, amount in shape.needs.requests.items():
            amounts[resource] += amount * count
            askers[resource] += count
    del askers[CPU], askers[MEMORY]
    _REQUESTS.clear()
    for resource in (CPU, MEMORY, *dict(askers.most_common(_MOST_OTHER_RESOURCES))):
        _REQUESTS.labels(resource).set(base_units(resource, amounts[resource]))
