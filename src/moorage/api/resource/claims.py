"""ResourceClaims, their templates, and the DeviceClasses that their requests name."""

from msgspec import Struct

from moorage.api.meta.objects import Kind, Object, OwnerReference
from moorage.api.meta.selectors import NodeTerm
from moorage.api.meta.wire import Wire
from moorage.api.resource.slices import GROUP, DeviceId, DeviceTaint

# Every class backs the resource that is named by this prefix and the class's own name.
IMPLICIT_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
DELETE_PROTECTION = "resource.kubernetes.io/delete-protection"
POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
MAX_DEVICES = 32  # In one claim.
MAX_CONSUMERS = 256  # Of one claim.


class DeviceToleration(Wire, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def covers(self, taint: DeviceTaint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        is_equal = self.operator in ("", "Equal") and self.value == taint.value
        return is_equal or self.operator == "Exists"


def tolerates(tolerations: tuple[DeviceToleration, ...], taints: tuple[DeviceTaint, ...]) -> bool:
    return all(any(one.covers(taint) for one in tolerations) for taint in taints if taint.is_hard)


class DeviceCriteria(Struct, frozen=True, cache_hash=True, gc=False):
    """What a request asks of each device. Requests that differ in name or count share this."""

    class_name: str
    selectors: tuple[str, ...] = ()  # Expressions in CEL.
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: tuple[tuple[str, int], ...] = ()  # Amounts are in thousandths.


class DeviceRequest(Struct, frozen=True, gc=False):
    """An `exactly` request, or one alternative, which is named `REQUEST/ALTERNATIVE`."""

    name: str
    criteria: DeviceCriteria
    count: int | None = 1  # None asks for all matching devices.
    admin_access: bool = False

    def is_among(self, names: tuple[str, ...]) -> bool:
        """Whether a constraint's or a configuration's `requests` cover it. None covers all."""
        return not names or self.name in names or self.name.partition("/")[0] in names


class DeviceConstraint(Struct, frozen=True, gc=False):
    attribute: str
    is_distinct: bool = False  # The values must all differ, and not all be equal.
    requests: tuple[str, ...] = ()


class DeviceConfig(Struct, frozen=True, gc=False):
    opaque: bytes  # As JSON. Only the driver reads it.
    requests: tuple[str, ...] = ()
    source: str = "FromClaim"


class DeviceClaim(Struct, frozen=True, cache_hash=True, gc=False):
    """A claim's `spec.devices`. It compares by value, so equal claims share the work on them."""

    requests: tuple[tuple[DeviceRequest, ...], ...] = ()  # Each request, as its alternatives.
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[DeviceConfig, ...] = ()
    problem: str = ""  # If set, a stored claim asks for something that is not understood.


class AllocatedDevice(Struct, frozen=True, gc=False):
    request: str
    id: DeviceId
    admin_access: bool = False
    # What it consumes of a shareable device, in thousandths. None means the whole device.
    share: tuple[tuple[str, int], ...] | None = None
    binding_conditions: tuple[str, ...] = ()
    failure_conditions: tuple[str, ...] = ()
    tolerations: tuple[DeviceToleration, ...] = ()


class DeviceAllocation(Struct, frozen=True, gc=False):
    devices: tuple[AllocatedDevice, ...] = ()
    node_terms: tuple[NodeTerm, ...] = ()  # With none, every node reaches the devices.
    config: tuple[DeviceConfig, ...] = ()  # It is not read back from a stored claim.


class ClaimConsumer(Wire, frozen=True):
    """An entry of `reservedFor`."""

    resource: str
    name: str
    uid: str = ""
    api_group: str = ""


class ResourceClaim(Object, frozen=True, kw_only=True):
    kind = Kind(GROUP, "v1", "ResourceClaim", "resourceclaims", namespaced=True)

    spec: DeviceClaim
    allocation: DeviceAllocation | None = None
    reserved_for: tuple[ClaimConsumer, ...] = ()
    finalizers: tuple[str, ...] = ()
    owner: OwnerReference | None = None  # The pod that it was made for.
    entry: str = ""  # The entry of that pod's `resourceClaims` that it was made for.
    is_for_extended_resources: bool = False
    terminating: bool = False
    # The conditions that the drivers report as true, each with its device.
    true_conditions: frozenset[tuple[DeviceId, str]] = frozenset()

    @property
    def are_devices_ready(self) -> bool:
        """Whether the drivers report every binding condition of its devices as true."""
        devices, reported = self.allocation.devices if self.allocation else (), self.true_conditions
        return all((one.id, name) in reported for one in devices for name in one.binding_conditions)

    @property
    def has_failed_device(self) -> bool:
        """Whether a driver reports a failure condition of one of its devices as true."""
        devices, reported = self.allocation.devices if self.allocation else (), self.true_conditions
        return any((one.id, name) in reported for one in devices for name in one.failure_conditions)

    def is_reserved_for(self, uid: str) -> bool:
        return any(consumer.uid == uid for consumer in self.reserved_for)

    def is_owned_by(self, pod: Object) -> bool:
        """Whether it was made for this pod. A manifest may name its owner without a uid."""
        owner = self.owner
        return owner is not None and owner.name == pod.name and owner.uid in ("", pod.uid)


class ResourceClaimTemplate(Object, frozen=True, kw_only=True):
    kind = Kind(GROUP, "v1", "ResourceClaimTemplate", "resourceclaimtemplates", namespaced=True)

    spec: DeviceClaim


class DeviceClass(Object, frozen=True, kw_only=True):
    kind = Kind(GROUP, "v1", "DeviceClass", "deviceclasses")

    selectors: tuple[str, ...] = ()
    config: tuple[bytes, ...] = ()  # Each `opaque`, as JSON.
    extended_resource: str = ""

    @property
    def backed_resources(self) -> list[str]:
        return list(filter(None, (IMPLICIT_RESOURCE_PREFIX + self.name, self.extended_resource)))
