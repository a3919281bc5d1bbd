"""Write what a pod's claims need before it can be bound, and take back what turns out useless.

Each claim first gets the finalizer, and then one update of its status with the allocation and the
pods that it is reserved for. Every write waits until the watch has shown the one before.
"""

from collections.abc import Callable

from msgspec.structs import replace

from moorage.api.actions import Create, Delete, Patch
from moorage.api.core.pod import EXTENDED_RESOURCES, Pod
from moorage.api.meta.objects import Json
from moorage.api.resource.claims import (
    DELETE_PROTECTION,
    MAX_CONSUMERS,
    ClaimConsumer,
    DeviceAllocation,
    ResourceClaim,
    tolerates,
)
from moorage.api.resource.documents import ExtendedClaim, allocation_document, as_json
from moorage.ledger.devices.account import ClaimUse
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.ledger.writes import Writes

# True if the pod can be bound, False if it must wait, and None if it must be placed again.
Progress = bool | None


def creation_id(pod_uid: str) -> str:
    """Return the uid that tracks the creation of a pod's claim for extended resources."""
    return f"{pod_uid}/extended-resources"


class ClaimBinder:
    def __init__(self, ledger: Ledger, writes: Writes, has_unsent: Callable[[str], bool]) -> None:
        """`has_unsent` says whether a pod's binding is decided and not yet sent."""
        self._ledger, self._account, self._writes = ledger, ledger.use_devices(), writes
        self._has_unsent = has_unsent

    def has_claims(self, uid: str) -> bool:
        return uid in self._account.uses

    def advance(self, pod_info: PodInfo, now: float, *, is_overdue: bool) -> Progress:
        """Send the next write for each of a pod's claims, and say how far they all are."""
        uses, are_ready = self._account.uses.get(pod_info.pod.uid, ()), True
        for use in uses or ():
            if (progress := self._advance(use, pod_info, now, is_overdue)) is None:
                return None
            are_ready &= progress
        return None if uses is None else are_ready

    def unreserve(self, pod: Pod) -> None:
        """Take a pod whose binding was refused out of the claims that other pods have too.

        A claim's last pod stays listed, since nobody would free an allocation that lists none.
        """
        for use in self._account.uses.get(pod.uid) or ():
            claim = self._account.claims.get(use.key)
            if claim and claim.is_reserved_for(pod.uid):
                others = tuple(one for one in claim.reserved_for if one.uid != pod.uid)
                if others and self._writes.can_write(claim.uid):
                    self._patch_status(claim, {"reservedFor": as_json(others)})

    def is_unused(self, claim: ResourceClaim) -> bool:
        """Say whether a claim is allocated, though no pod that it is reserved for has a node."""
        account, placed = self._account, self._ledger.pods
        consumers = (consumer.uid for consumer in claim.reserved_for)
        is_idle = all(uid in account.pending and uid not in placed for uid in consumers)
        return bool(claim.allocation) and is_idle and claim.key not in account.users

    def deallocate(self, claim: ResourceClaim) -> None:
        if self._writes.can_write(claim.uid):
            self._patch_status(claim, dict.fromkeys(("allocation", "reservedFor", "devices")))

    def delete(self, claim: ResourceClaim) -> None:
        """Take a claim one step towards its end. The controller then removes the finalizer."""
        if claim.reserved_for or claim.allocation:
            self.deallocate(claim)
        elif not claim.terminating and self._writes.can_write(claim.uid):
            self._writes.send(Delete(claim))

    def _advance(self, use: ClaimUse, pod_info: PodInfo, now: float, is_overdue: bool) -> Progress:
        pod, account = pod_info.pod, self._account
        claim, assumed = account.claims.get(use.key), account.assumed.get(use.key)
        if claim is None and use.extended and assumed and not is_overdue:
            return self._create(use, use.extended, pod)
        if claim is None or claim.terminating or (claim.spec != use.spec and not claim.allocation):
            return None
        # Only a write that reserves the claim for more pods is sure to take nothing from this one.
        write = self._writes.in_flight(claim.uid)
        if write and not (isinstance(write, Patch) and write.result):
            return False
        if not (self._writes.can_write(claim.uid) or claim.is_reserved_for(pod.uid)):
            return False
        allocation = claim.allocation or assumed
        if allocation is None or not self._reaches(allocation, pod_info.row):
            return None
        if claim.allocation:
            return self._use_allocated(use, claim, pod, is_overdue)
        if is_overdue or not self._is_sound(allocation, is_new=True):
            return None
        if DELETE_PROTECTION not in claim.finalizers:
            finalizers = (*claim.finalizers, DELETE_PROTECTION)
            patch = {"metadata": {"finalizers": list(finalizers)}}
            self._writes.send(Patch(claim, patch, result=replace(claim, finalizers=finalizers)))
        else:
            account.note_sent(use.key)
            self._reserve(claim, allocation, allocation_document(allocation, claim.uid, now))
        return False

    def _use_allocated(
        self, use: ClaimUse, claim: ResourceClaim, pod: Pod, is_overdue: bool
    ) -> Progress:
        assert claim.allocation
        is_ready = claim.are_devices_ready
        has_failed = (is_overdue and not is_ready) or claim.has_failed_device
        # Another scheduler may have given out the same device at the same time.
        if has_failed or not self._is_sound(claim.allocation, is_new=False):
            if all(self._is_unbound(consumer.uid) for consumer in claim.reserved_for):
                self.deallocate(claim)
                return None
            is_ready &= not has_failed
        if not claim.is_reserved_for(pod.uid):
            if len(claim.reserved_for) < MAX_CONSUMERS:
                self._reserve(claim, claim.allocation)
            return False
        if use.extended and pod.claim_name(EXTENDED_RESOURCES) != claim.name:
            if self._writes.can_write(pod.uid):
                status = {"resourceClaimName": claim.name, "requestMappings": use.extended.mappings}
                patch = {"status": {"extendedResourceClaimStatus": status}}
                self._writes.send(Patch(pod, patch, status=True))
            return False
        return is_ready

    def _is_unbound(self, uid: str) -> bool:
        return self._has_unsent(uid) or (
            uid in self._account.pending and uid not in self._ledger.pods
        )

    def _create(self, use: ClaimUse, extended: ExtendedClaim, pod: Pod) -> Progress:
        if self._writes.can_write(uid := creation_id(pod.uid)):
            target = ResourceClaim(use.key[1], pod.namespace, uid, spec=use.spec)
            self._writes.send(Create(target, extended.document(pod)))
        return False

    def _reserve(
        self, claim: ResourceClaim, allocation: DeviceAllocation, document: Json | None = None
    ) -> None:
        """Reserve a claim for all the pods that wait for it, and write its allocation if given."""
        known, pods = {consumer.uid for consumer in claim.reserved_for}, self._ledger.pods
        users = filter(self._has_unsent, self._account.users[claim.key])
        new = [ClaimConsumer("pods", pods[uid].pod.name, uid) for uid in users if uid not in known]
        consumers = (*claim.reserved_for, *new)[:MAX_CONSUMERS]
        status: Json = {"allocation": document} if document else {}
        status["reservedFor"] = as_json(consumers)
        self._patch_status(
            claim, status, replace(claim, allocation=allocation, reserved_for=consumers)
        )

    def _patch_status(
        self, claim: ResourceClaim, status: Json, result: ResourceClaim | None = None
    ) -> None:
        self._writes.send(Patch(claim, {"status": status}, status=True, result=result))

    def _reaches(self, allocation: DeviceAllocation, row: int) -> bool:
        node, terms = self._ledger.nodes[row], allocation.node_terms
        return not terms or any(term.matches(node.name, node.labels) for term in terms)

    def _is_sound(self, allocation: DeviceAllocation, *, is_new: bool) -> bool:
        """Say whether no device is given twice. A new allocation's must also still be usable."""
        inventory = self._account.inventory
        for result in allocation.devices:
            found = inventory.find(result.id)
            if is_new and not (found and tolerates(result.tolerations, found[0].taints)):
                return False
            if found and not result.admin_access and inventory.usage.is_overdrawn(*found):
                return False
        return True
