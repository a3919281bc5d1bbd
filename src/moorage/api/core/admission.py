"""What changes a pod as it is admitted: its classes, LimitRanges and sidecar injectors."""

from typing import NamedTuple

from msgspec import Raw, field

from moorage.api.core.node import Toleration
from moorage.api.core.pod_spec import Int32
from moorage.api.meta.objects import Kind, Object, WireObject
from moorage.api.meta.quantity import Quantities, parse_resources
from moorage.api.meta.wire import OpenWire, Wire, decode


class PriorityClass(Object, frozen=True, kw_only=True):
    kind = Kind("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses")

    value: int
    preemption_policy: str = "PreemptLowerPriority"
    is_default: bool = False


class RuntimeClass(Object, frozen=True, kw_only=True):
    kind = Kind("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses")

    overhead: Quantities
    node_selector: dict[str, str]
    tolerations: tuple[Toleration, ...]
    unknown_values: tuple[str, ...] = ()  # These describe the tolerations that are left out.


class LimitRange(Object, frozen=True, kw_only=True):
    """Holds a LimitRange's defaults and bounds for containers. Its other limits are not read."""

    kind = Kind("", "v1", "LimitRange", "limitranges", namespaced=True)

    default_requests: Quantities
    default_limits: Quantities
    least: Quantities
    most: Quantities


class _PriorityClass(WireObject, frozen=True):
    value: Int32 = 0
    preemption_policy: str = ""  # An unknown one is passed on to its pods, and holds them.
    global_default: bool = False


def parse_priority_class(raw: Raw, _namespace: str) -> PriorityClass:
    wire = decode(raw, _PriorityClass)
    return PriorityClass(
        **wire.metadata.identity(),
        value=wire.value,
        preemption_policy=wire.preemption_policy or "PreemptLowerPriority",
        is_default=wire.global_default,
    )


class _Overhead(Wire, frozen=True):
    pod_fixed: Quantities = {}


class _Scheduling(OpenWire, frozen=True):
    OPEN_FIELDS = ("tolerations",)

    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class _RuntimeClass(WireObject, frozen=True):
    overhead: _Overhead = _Overhead()
    scheduling: _Scheduling = _Scheduling()


def parse_runtime_class(raw: Raw, _namespace: str) -> RuntimeClass:
    wire = decode(raw, _RuntimeClass)
    parse_resources(wire.overhead.pod_fixed, "overhead.podFixed")
    for index, toleration in enumerate(wire.scheduling.tolerations):
        toleration.validate(f"scheduling.tolerations[{index}]")
    return RuntimeClass(
        **wire.metadata.identity(),
        overhead=wire.overhead.pod_fixed,
        node_selector=wire.scheduling.node_selector,
        tolerations=wire.scheduling.tolerations,
        unknown_values=tuple(f"scheduling.{text}" for text in wire.scheduling.unknown_values),
    )


class _Limit(Wire, frozen=True):
    type: str
    default: Quantities = {}
    default_request: Quantities = {}
    least: Quantities = field(default={}, name="min")
    most: Quantities = field(default={}, name="max")


class _Limits(Wire, frozen=True):
    limits: tuple[_Limit, ...] = ()


class _LimitRange(WireObject, frozen=True):
    spec: _Limits = _Limits()


def parse_limit_range(raw: Raw, namespace: str) -> LimitRange:
    wire = decode(raw, _LimitRange)
    rule = _Limit("Container")
    for index, limit in enumerate(wire.spec.limits):
        where = f"spec.limits[{index}]"
        parse_resources(limit.default, f"{where}.default")
        parse_resources(limit.default_request, f"{where}.defaultRequest")
        parse_resources(limit.least, f"{where}.min")
        parse_resources(limit.most, f"{where}.max")
        if limit.type == "Container":
            rule = limit
    limits = rule.most | rule.default
    return LimitRange(
        **wire.metadata.identity(namespace),
        default_requests=rule.least | limits | rule.default_request,
        default_limits=limits,
        least=rule.least,
        most=rule.most,
    )


class Injector(NamedTuple):
    """Describes how to recognise one project's sidecar, and how a pod asks for it."""

    name: str
    containers: tuple[str, ...]  # The first is the sidecar, and the rest are its init containers.
    # These labels or annotations of a pod or namespace turn it on or off.
    switches: tuple[str, ...]
    needs_pod_network: bool = True


INJECTORS = (
    Injector("Istio", ("istio-proxy", "istio-init", "istio-validation"),
              ("sidecar.istio.io/inject", "istio-injection", "istio.io/rev")),
    Injector("Linkerd", ("linkerd-proxy", "linkerd-init", "linkerd-network-validator"),
              ("linkerd.io/inject",)),
    Injector("Kuma", ("kuma-sidecar", "kuma-init", "kuma-validation"),
              ("kuma.io/sidecar-injection",)),
    Injector("Consul", ("consul-dataplane", "consul-connect-inject-init"),
              ("consul.hashicorp.com/connect-inject",), False),
    Injector("Dapr", ("daprd",), ("dapr.io/enabled",), False),
    Injector("Vault", ("vault-agent", "vault-agent-init"),
              ("vault.hashicorp.com/agent-inject",), False),
)  # fmt: skip
SWITCHES = tuple(switch for injector in INJECTORS for switch in injector.switches)
