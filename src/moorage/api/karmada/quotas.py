"""Karmada's FederatedResourceQuota, and the words in which its webhook refuses an assignment."""

import re
from typing import NamedTuple

from msgspec import Raw

from moorage.api.errors import FieldError
from moorage.api.meta.objects import Kind, Object, WireObject
from moorage.api.meta.quantity import Quantity, Resources, format_amount, parse_resources
from moorage.api.meta.wire import Wire, decode


class FederatedQuotaSpec(Wire, frozen=True):
    overall: dict[str, Quantity] = {}


class FederatedQuotaStatus(Wire, frozen=True):
    overall_used: dict[str, Quantity] = {}


class FederatedQuotaObject(WireObject, frozen=True):
    spec: FederatedQuotaSpec = FederatedQuotaSpec()
    status: FederatedQuotaStatus = FederatedQuotaStatus()


class FederatedResourceQuota(Object, frozen=True, kw_only=True):
    kind = Kind(
        "policy.karmada.io",
        "v1alpha1",
        "FederatedResourceQuota",
        "federatedresourcequotas",
        namespaced=True,
    )

    overall: Resources
    used: Resources

    @property
    def free(self) -> Resources:
        return {name: limit - self.used.get(name, 0) for name, limit in self.overall.items()}


def parse_federated_quota(raw: Raw, namespace: str) -> FederatedResourceQuota:
    wire = decode(raw, FederatedQuotaObject)
    return FederatedResourceQuota(
        **wire.metadata.identity(namespace),
        overall=parse_resources(wire.spec.overall, "spec.overall"),
        used=parse_resources(wire.status.overall_used, "status.overallUsed"),
    )


_EXCEEDED = re.compile(
    r"FederatedResourceQuota\((\S+)\) exceeded for resource (\S+): "
    r"requested sum (\S+), limit (\S+)\."
)


class QuotaExcess(NamedTuple):
    """Says by how much an assignment would take a namespace past a quota."""

    quota: str  # This is its namespace and name, with a slash between them.
    resource: str
    requested: int
    limit: int

    def text(self) -> str:
        """Return the refusal as Karmada's webhook words it."""
        return (
            f"FederatedResourceQuota({self.quota}) exceeded for resource {self.resource}: "
            f"requested sum {self.quantity(self.requested)}, limit {self.quantity(self.limit)}."
        )

    def quantity(self, amount: int) -> str:
        return format_amount(self.resource, amount)


def parse_excess(error: str) -> QuotaExcess | None:
    """Read the webhook's refusal in an API server's error, or return None if it is not there."""
    if not (found := _EXCEEDED.search(error)):
        return None
    quota, resource, *amounts = found.groups()
    try:
        requested, limit = (parse_resources({resource: text}, "")[resource] for text in amounts)
    except FieldError:
        return None
    return QuotaExcess(quota, resource, requested, limit)
