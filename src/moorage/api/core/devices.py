"""DeviceClasses, of which only the extended resource that each one backs is read."""

from msgspec import Raw

from moorage.api.meta.objects import Kind, Object, WireObject
from moorage.api.meta.wire import Wire, decode

# Every class backs the resource that is named by this prefix and the class's own name.
IMPLICIT_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
NO_DEVICES = "cannot allocate all claims: Moorage does not allocate devices"


class DeviceClass(Object, frozen=True, kw_only=True):
    kind = Kind("resource.k8s.io", "v1", "DeviceClass", "deviceclasses")

    extended_resource: str


class _Spec(Wire, frozen=True):
    extended_resource_name: str = ""


class _DeviceClass(WireObject, frozen=True):
    spec: _Spec = _Spec()


def parse_device_class(raw: Raw, _namespace: str) -> DeviceClass:
    wire = decode(raw, _DeviceClass)
    resource = wire.spec.extended_resource_name
    return DeviceClass(**wire.metadata.identity(), extended_resource=resource)
