"""Stands in for Karmada's enforcement of FederatedResourceQuotas."""

from collections import Counter, defaultdict

from moorage.api.actions import Action, Outcome, Patch, Result
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.quotas import FederatedResourceQuota, QuotaExcess
from moorage.api.meta.objects import Note
from moorage.api.meta.quantity import PODS, format_resources
from moorage.simulation.apiserver.store import Cluster

_ENFORCED = Note(
    "assumed",
    "A FederatedResourceQuota's overall limits are enforced, which in Karmada takes the gate "
    "FederatedQuotaEnforcement. Its staticAssignments are not applied.",
)


class QuotaWebhook:
    """Refuses assignments that exceed a quota. Only its writes may change bindings meanwhile."""

    def __init__(self, hub: Cluster) -> None:
        self._hub = hub
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._quotas: dict[str, list[FederatedResourceQuota]] = {}  # By namespace.
        for quota in sorted(hub.objects(FederatedResourceQuota), key=lambda quota: quota.key):
            if quota.overall:
                self._quotas.setdefault(quota.namespace, []).append(quota)
                hub.note(_ENFORCED)
        for binding in hub.objects(ResourceBinding) if self._quotas else ():
            self._used[binding.namespace].update(_usage(binding))
        for namespace in self._quotas:
            self._report(namespace)

    @property
    def has_quotas(self) -> bool:
        return bool(self._quotas)

    def apply(self, action: Action) -> Outcome:
        """Carry out a write of the fleet's scheduler, unless a quota forbids it."""
        assert isinstance(action, Patch)
        before, after, namespace = action.target, action.result, action.target.namespace
        if namespace not in self._quotas:
            return self._hub.apply([action])[0]
        assert isinstance(before, ResourceBinding)
        assert isinstance(after, ResourceBinding)
        change = _usage(after)
        change.subtract(_usage(before))
        if excess := self._excess(namespace, change):
            return Outcome(action, Result.REJECTED, excess.text())
        (outcome,) = self._hub.apply([action])
        if outcome.result is Result.DONE and any(change.values()):
            self._used[namespace].update(change)
            self._report(namespace)
        return outcome

    def _excess(self, namespace: str, change: Counter[str]) -> QuotaExcess | None:
        """Like Karmada, this refuses even a decrease that leaves the usage above a limit."""
        used = self._used[namespace]
        for quota in self._quotas[namespace]:
            if any(change[name] for name in quota.overall):
                for name, limit in sorted(quota.overall.items()):
                    if (requested := used[name] + change[name]) > limit:
                        return QuotaExcess("/".join(quota.key), name, requested, limit)
        return None

    def _report(self, namespace: str) -> None:
        for quota in self._quotas[namespace]:
            stored = self._hub.table(FederatedResourceQuota)[quota.key]
            used = format_resources({name: self._used[namespace][name] for name in quota.overall})
            self._hub.patch(stored, {"status": {"overallUsed": used}})


def _usage(binding: ResourceBinding) -> Counter[str]:
    replicas = sum(binding.clusters.values())
    requests = binding.requests.items()
    return Counter({name: amount * replicas for name, amount in requests if name != PODS})
