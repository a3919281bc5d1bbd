"""The service meshes and agents that inject sidecar containers into pods."""

from typing import NamedTuple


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
