"""PersistentVolumeClaims, PersistentVolumes, StorageClasses and what CSI drivers report."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Raw

from moorage.api.core.pod import Disk, find_disk
from moorage.api.core.pod_spec import DiskSources, ResourceRequirements
from moorage.api.meta import selectors
from moorage.api.meta.objects import Kind, Object, WireObject, find_controller, is_true
from moorage.api.meta.quantity import Quantity, parse_amount
from moorage.api.meta.selectors import Labels, LabelSelector, NodeTerm, Selector, parse_selector
from moorage.api.meta.wire import OpenWire, Wire, decode

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_STORAGE = "storage.k8s.io"
_MIGRATED = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/vsphere-volume": "csi.vsphere.vmware.com",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
}

AccessMode = Literal["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"]


class ClaimReference(Wire, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class PersistentVolumeClaim(Object, frozen=True, kw_only=True):
    kind = Kind("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced=True)

    class_name: str | None  # None asks for the default class, and "" asks for no class.
    size: int
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str
    selector: Selector
    volume_name: str
    bound: bool
    selected_node: str
    controller_name: str
    terminating: bool
    lost: bool


class PersistentVolume(Object, frozen=True, kw_only=True):
    kind = Kind("", "v1", "PersistentVolume", "persistentvolumes")

    labels: Labels
    class_name: str
    size: int
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str
    node_terms: tuple[NodeTerm, ...]
    unknown_values: tuple[str, ...] = ()  # These describe the terms that are left out.
    disk: Disk | None
    claim: ClaimReference | None
    available: bool

    def is_for(self, claim: PersistentVolumeClaim) -> bool:
        """Whether the volume's `claimRef` names this claim."""
        if self.claim is None or self.claim.uid not in ("", claim.uid):
            return False
        return (self.claim.namespace, self.claim.name) == claim.key

    def suits(self, claim: PersistentVolumeClaim) -> bool:
        """Whether the claim could be bound to this volume, leaving nodes aside."""
        if self.size < claim.size or self.volume_mode != claim.volume_mode:
            return False
        if self.claim:
            return self.is_for(claim)
        return (
            self.available
            and self.class_name == (claim.class_name or "")
            and self.attributes_class == claim.attributes_class
            and claim.access_modes <= self.access_modes
            and claim.selector.matches(self.labels)
        )


class StorageClass(Object, frozen=True, kw_only=True):
    kind = Kind(_STORAGE, "v1", "StorageClass", "storageclasses")

    driver: str  # Empty if nothing provisions volumes of this class.
    waits_for_consumer: bool
    node_terms: tuple[NodeTerm, ...]
    is_default: bool


class CSINode(Object, frozen=True, kw_only=True):
    kind = Kind(_STORAGE, "v1", "CSINode", "csinodes")

    drivers: frozenset[str]
    attach_limits: Mapping[str, int]


class CSIDriver(Object, frozen=True, kw_only=True):
    kind = Kind(_STORAGE, "v1", "CSIDriver", "csidrivers")

    reports_capacity: bool
    is_required_on_node: bool  # Its volumes' pods may go only to nodes where it has registered.


class CSIStorageCapacity(Object, frozen=True, kw_only=True):
    kind = Kind(_STORAGE, "v1", "CSIStorageCapacity", "csistoragecapacities", namespaced=True)

    class_name: str
    nodes: Selector
    largest_volume: int


class _Phase(Wire, frozen=True):
    phase: str = ""


class _ClaimSpec(Wire, frozen=True):
    storage_class_name: str | None = None
    resources: ResourceRequirements = ResourceRequirements()
    access_modes: tuple[AccessMode, ...] = ()
    volume_mode: Literal["Filesystem", "Block"] = "Filesystem"
    volume_attributes_class_name: str = ""
    selector: LabelSelector = LabelSelector()
    volume_name: str = ""


class _Claim(WireObject, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _Phase = _Phase()


def parse_claim(raw: Raw, namespace: str) -> PersistentVolumeClaim:
    claim = decode(raw, _Claim)
    metadata, spec = claim.metadata, claim.spec
    controller = find_controller(metadata.owner_references)
    size = spec.resources.requests.get("storage", 0)
    return PersistentVolumeClaim(
        **metadata.identity(namespace),
        class_name=metadata.annotations.get(_OLD_CLASS, spec.storage_class_name),
        size=parse_amount(size, "spec.resources.requests.storage"),
        access_modes=frozenset(spec.access_modes),
        volume_mode=spec.volume_mode,
        attributes_class=spec.volume_attributes_class_name,
        selector=parse_selector(spec.selector, "spec.selector"),
        volume_name=spec.volume_name,
        bound=bool(spec.volume_name) and BIND_COMPLETED in metadata.annotations,
        selected_node=metadata.annotations.get(SELECTED_NODE, ""),
        controller_name=controller.name if controller else "",
        terminating=bool(metadata.deletion_timestamp),
        lost=claim.status.phase == "Lost",
    )


class _CsiSource(Wire, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class _VolumeAffinity(OpenWire, frozen=True):
    OPEN_FIELDS = ("required",)

    required: selectors.NodeSelector | None = None

    def terms(self) -> tuple[NodeTerm, ...]:
        """Return the terms. As in kube-scheduler, one with an unknown operator matches no node."""
        if self.unknown_values and self.required and not self.required.node_selector_terms:
            return (NodeTerm(),)
        return selectors.parse_node_terms(self.required, "spec.nodeAffinity.required")


class _VolumeSpec(DiskSources, frozen=True):
    storage_class_name: str = ""
    capacity: dict[str, Quantity] = {}
    access_modes: tuple[AccessMode, ...] = ()
    volume_mode: Literal["Filesystem", "Block"] = "Filesystem"
    volume_attributes_class_name: str = ""
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    csi: _CsiSource | None = None
    claim_ref: ClaimReference | None = None


class _Volume(WireObject, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()
    status: _Phase = _Phase()


def parse_volume(raw: Raw, _namespace: str) -> PersistentVolume:
    volume = decode(raw, _Volume)
    metadata, spec, affinity = volume.metadata, volume.spec, volume.spec.node_affinity
    return PersistentVolume(
        **metadata.identity(),
        labels=metadata.labels,
        class_name=metadata.annotations.get(_OLD_CLASS, spec.storage_class_name),
        size=parse_amount(spec.capacity.get("storage", 0), "spec.capacity.storage"),
        access_modes=frozenset(spec.access_modes),
        volume_mode=spec.volume_mode,
        attributes_class=spec.volume_attributes_class_name,
        node_terms=affinity.terms(),
        unknown_values=tuple(f"spec.nodeAffinity.{text}" for text in affinity.unknown_values),
        disk=Disk(spec.csi.driver, spec.csi.volume_handle) if spec.csi else find_disk(spec),
        claim=spec.claim_ref,
        available=volume.status.phase in ("", "Available") and not metadata.deletion_timestamp,
    )


class _AllowedValues(Wire, frozen=True):
    key: str
    values: tuple[str, ...]


class _Topology(Wire, frozen=True):
    match_label_expressions: tuple[_AllowedValues, ...] = ()

    def as_term(self) -> NodeTerm:
        rules = self.match_label_expressions
        return NodeTerm(tuple(selectors.Requirement(rule.key, "In", rule.values) for rule in rules))


class _Class(WireObject, frozen=True):
    provisioner: str
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()


def parse_class(raw: Raw, _namespace: str) -> StorageClass:
    wire = decode(raw, _Class)
    provisioner = _MIGRATED.get(wire.provisioner, wire.provisioner)
    return StorageClass(
        **wire.metadata.identity(),
        driver="" if provisioner == NO_PROVISIONER else provisioner,
        waits_for_consumer=wire.volume_binding_mode == "WaitForFirstConsumer",
        node_terms=tuple(topology.as_term() for topology in wire.allowed_topologies),
        is_default=is_true(wire.metadata.annotations, DEFAULT_CLASS),
    )


class _Count(Wire, frozen=True):
    count: int | None = None


class _NodeDriver(Wire, frozen=True):
    name: str
    allocatable: _Count = _Count()


class _DriverSpec(Wire, frozen=True):
    """Holds the field that is read of a CSINode's spec, and those of a CSIDriver's."""

    drivers: tuple[_NodeDriver, ...] = ()
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class _Drivers(WireObject, frozen=True):
    spec: _DriverSpec = _DriverSpec()


def parse_node_drivers(raw: Raw, _namespace: str) -> CSINode:
    wire = decode(raw, _Drivers)
    counts = {driver.name: driver.allocatable.count for driver in wire.spec.drivers}
    limits = {name: count for name, count in counts.items() if count is not None}
    return CSINode(**wire.metadata.identity(), drivers=frozenset(counts), attach_limits=limits)


def parse_driver(raw: Raw, _namespace: str) -> CSIDriver:
    wire = decode(raw, _Drivers)
    return CSIDriver(
        **wire.metadata.identity(),
        reports_capacity=wire.spec.storage_capacity,
        is_required_on_node=wire.spec.prevent_pod_scheduling_if_missing,
    )


class _Capacity(WireObject, frozen=True):
    storage_class_name: str
    node_topology: LabelSelector | None = None
    capacity: Quantity = 0
    maximum_volume_size: Quantity | None = None


def parse_capacity(raw: Raw, namespace: str) -> CSIStorageCapacity:
    wire = decode(raw, _Capacity)
    largest = parse_amount(wire.capacity, "capacity")
    if wire.maximum_volume_size is not None:
        largest = parse_amount(wire.maximum_volume_size, "maximumVolumeSize")
    return CSIStorageCapacity(
        **wire.metadata.identity(namespace),
        class_name=wire.storage_class_name,
        nodes=parse_selector(wire.node_topology, "nodeTopology"),
        largest_volume=largest,
    )
