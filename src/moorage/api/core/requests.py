"""Add up a pod's resource requests as kube-scheduler does."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from moorage.api.core.pod_spec import (
    Container,
    ContainerStatus,
    PodSpec,
    PodStatus,
    ResourceRequirements,
)
from moorage.api.errors import FieldError
from moorage.api.meta import quantity
from moorage.api.meta.objects import find_condition
from moorage.api.meta.quantity import CPU, MEMORY, Quantity, in_units, parse_millis
from moorage.api.meta.wire import shown

Millis = dict[str, int]

# This limit keeps every sum on a node within 64 bits.
MAX_REQUEST = 2**50
# Scoring assumes these requests for a container that leaves them out.
_SCORING_DEFAULTS: Millis = {CPU: 100, MEMORY: 200 * 2**20 * 1000}
# Among this many pods of a DaemonSet, a size that only one of them has is taken for an accident.
OUTLIER_AMONG = 5

T = TypeVar("T")


class Requests(NamedTuple):
    amounts: dict[str, int]  # Amounts of zero are left out.
    scored_arriving: tuple[int, int]  # CPU and memory as counted when this pod is being placed.
    scored_running: tuple[int, int]  # CPU and memory as counted once it is on a node.


def add_up_requests(spec: PodSpec, status: PodStatus) -> Requests:
    reported = status.container_statuses + status.init_container_statuses
    statuses = {container.name: container for container in reported}
    pending = find_condition(status.conditions, "PodResizePending")
    infeasible = pending is not None and pending.reason == "Infeasible"

    def requests_of(containers: tuple[Container, ...], field: str) -> list[Millis]:
        return [
            _resized(_requested(container.resources, f"spec.{field}[{index}].resources"),
                     statuses.get(container.name), infeasible, "status.containerStatuses")
            for index, container in enumerate(containers)
        ]  # fmt: skip

    main = requests_of(spec.containers, "containers")
    init = requests_of(spec.init_containers, "initContainers")
    overhead = _parse(spec.overhead, "spec.overhead")

    def containers_with(defaults: Millis) -> Millis:
        return _at_once(spec, *([defaults | own for own in part] for part in (main, init)))

    containers = containers_with({})
    pod_level = _pod_level(spec.resources, containers)
    if pod_level and status.resources:
        held = _resized(pod_level, status, infeasible, "status")
        pod_level = {name: held.get(name, 0) for name in pod_level}
    total = _sum(containers | pod_level, overhead)
    arriving = running = _sum(containers_with(_SCORING_DEFAULTS), overhead)
    if pod_level:
        missing = {name: amount for name, amount in _SCORING_DEFAULTS.items() if name not in total}
        running = _sum(containers_with(missing) | pod_level, overhead)
    amounts = {name: in_units(name, millis) for name, millis in total.items() if millis}
    check_size(amounts, "spec.containers", "request")
    return Requests(amounts, _cpu_and_memory(arriving), _cpu_and_memory(running))


def add_up_limits(spec: PodSpec) -> dict[str, int]:
    """Return a pod's limits, as a ResourceQuota counts them."""
    main, init = (
        [_parse(container.resources.limits, "") for container in containers]
        for containers in (spec.containers, spec.init_containers)
    )
    limits = _at_once(spec, main, init) | _parse(spec.resources.limits, "")
    overhead = _parse(spec.overhead, "")
    return {
        name: in_units(name, millis + overhead.get(name, 0))
        for name, millis in limits.items()
        if millis
    }


def _at_once(spec: PodSpec, main: list[Millis], init: list[Millis]) -> Millis:
    """Return the most that the containers have at any one time, given the amounts of each."""
    sidecars: Millis = {}
    peak: Millis = {}
    for container, amounts in zip(spec.init_containers, init, strict=True):
        while_it_runs = _sum(sidecars, amounts)
        peak = _largest(peak, while_it_runs)
        if container.restarts:
            sidecars = while_it_runs
    return _largest(peak, _sum(sidecars, *main))


def check_size(amounts: dict[str, int], field: str, verb: str) -> None:
    for name, amount in amounts.items():
        if amount > MAX_REQUEST:
            raise FieldError(field, f"{verb} more {name} than the limit of 1Pi")


def check_requests(spec: PodSpec) -> None:
    """Raise `FieldError` if an API server would refuse a new pod for its requests."""
    lists = {"containers": spec.containers, "initContainers": spec.init_containers}
    for field, containers in lists.items():
        for index, container in enumerate(containers):
            check_within_limits(container.resources, f"spec.{field}[{index}].resources")
    if spec.resources.requests or spec.resources.limits:
        check_within_limits(spec.resources, "spec.resources")
        _check_pod_level(spec)


def check_within_limits(given: ResourceRequirements, field: str) -> None:
    requests = _requested(given, field)
    for name, limit in _parse(given.limits, f"{field}.limits").items():
        if requests[name] > limit:
            asked, most = shown(given.requests[name]), shown(given.limits[name])
            problem = f"{asked} is above the limit of {most}; lower the request or raise the limit"
            raise FieldError(f"{field}.requests.{name}", problem)


def _check_pod_level(spec: PodSpec) -> None:
    """Check pod-level resources, which replace the containers' sum and so could hide it."""
    bare = replace(spec, resources=ResourceRequirements(), overhead={})
    containers = add_up_requests(bare, PodStatus()).amounts
    for part, given in (("requests", spec.resources.requests), ("limits", spec.resources.limits)):
        for name, amount in quantity.parse_resources(given, f"spec.resources.{part}").items():
            field = f"spec.resources.{part}.{name}"
            if name not in (CPU, MEMORY) and not name.startswith("hugepages-"):
                raise FieldError(field, "cannot be set for a whole pod; move it to a container")
            if amount < containers.get(name, 0):
                needed = quantity.format_amount(name, containers[name])
                problem = f"is below the {needed} that its containers request; raise it or drop it"
                raise FieldError(field, f"{shown(given[name])} {problem}")


def _requested(resources: ResourceRequirements, field: str) -> Millis:
    """Return a container's requests. Where it has only a limit, that is the request."""
    requests = _parse(resources.requests, f"{field}.requests")
    return _parse(resources.limits, f"{field}.limits") | requests


def _resized(
    requests: Millis, status: ContainerStatus | PodStatus | None, infeasible: bool, field: str
) -> Millis:
    """Return the requests that count while a container or a whole pod is resized in place."""
    if status is None or status.resources is None:
        return requests
    held = _largest(
        _parse(status.resources.requests, f"{field}.resources.requests"),
        _parse(status.allocated_resources, f"{field}.allocatedResources"),
    )
    return held if infeasible else _largest(requests, held)


def _pod_level(resources: ResourceRequirements, containers: Millis) -> Millis:
    requests = _parse(resources.requests, "spec.resources.requests")
    limits = _parse(resources.limits, "spec.resources.limits")
    if not limits:
        return requests
    summed = {name: containers[name] for name in (CPU, MEMORY) if name in containers}
    return limits | summed | requests


def _parse(quantities: Mapping[str, Quantity], field: str) -> Millis:
    return {name: parse_millis(value, f"{field}.{name}") for name, value in quantities.items()}


def _sum(first: Millis, *others: Millis) -> Millis:
    total = dict(first)
    for other in others:
        for name, amount in other.items():
            total[name] = total.get(name, 0) + amount
    return total


def _largest(first: Millis, second: Millis) -> Millis:
    return first | {name: max(amount, first.get(name, 0)) for name, amount in second.items()}


def _cpu_and_memory(millis: Millis) -> tuple[int, int]:
    return millis.get(CPU, 0), in_units(MEMORY, millis.get(MEMORY, 0))


def next_daemon_size(ascending: Sequence[T]) -> T:
    """Return which of its pods' sizes a DaemonSet's next pod is taken to have.

    That is the largest, unless it is one pod's among many. If a new node does get such a pod, the
    size is then that of two, so the mistake is made only once.
    """
    return ascending[-2 if len(ascending) >= OUTLIER_AMONG else -1]
