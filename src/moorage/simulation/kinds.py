"""Which record type stands for a kind, and whether the kind has a namespace."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, cast

from msgspec import Raw, defstruct

from moorage.api.core import classes, selecting, storage
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.workloads import WORKLOADS
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.kinds import Parse
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Kind, Object, OwnerReference
from moorage.api.meta.wire import Wire, decode
from moorage.api.moorage.cohort import Cohort
from moorage.api.moorage.instance_catalog import InstanceCatalog

_MODELLED: tuple[type[Object], ...] = (
    Node, Pod, Reservation, *WORKLOADS,
    NodePool, NodeClaim, InstanceCatalog, Cohort,
    selecting.Namespace, selecting.Service, selecting.PodDisruptionBudget,
    storage.PersistentVolumeClaim, storage.PersistentVolume, storage.StorageClass,
    storage.CSINode, storage.CSIDriver,
    storage.CSIStorageCapacity,
    classes.PriorityClass, classes.RuntimeClass, classes.LimitRange,
)  # fmt: skip
_GROUP_OF = {each.kind.name: each.kind.group for each in _MODELLED}

# Kinds that Moorage passes through, and that are known to be cluster-wide without their CRD.
_CLUSTER_WIDE_GROUPS = {
    "admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io",
    "cluster.karmada.io", "flowcontrol.apiserver.k8s.io", "karpenter.azure.com",
    "karpenter.k8s.aws", "karpenter.sh", "moorage.dev", "storage.k8s.io",
}  # fmt: skip
_CLUSTER_WIDE = {
    "": {"ComponentStatus"},
    "certificates.k8s.io": {"CertificateSigningRequest"},
    "gateway.networking.k8s.io": {"GatewayClass"},
    "kueue.x-k8s.io": {"AdmissionCheck", "Cohort", "ResourceFlavor", "WorkloadPriorityClass"},
    "networking.k8s.io": {"IngressClass", "IPAddress", "ServiceCIDR"},
    "policy": {"PodSecurityPolicy"},
    "resource.k8s.io": {"DeviceClass", "ResourceSlice"},
    "snapshot.storage.k8s.io": {"VolumeSnapshotClass", "VolumeSnapshotContent"},
}


KARMADA = ".karmada.io"


@cache
def karmada_parsers() -> Mapping[type[Object], Parse]:
    """Imported when first met, since most plans have no fleet."""
    from moorage.api.karmada import PARSERS

    return PARSERS


class Unmodelled(Object, frozen=True):
    """An object that is only passed through. Each such kind gets a subclass when it is met."""


def planned_kinds() -> list[Kind]:
    """Every kind that a plan does more with than pass it through."""
    return [each.kind for each in (*_MODELLED, *karmada_parsers())]


class Reference(NamedTuple):
    """Names an object, which need not be there."""

    group: str
    kind: str
    namespace: str
    name: str

    @staticmethod
    def to(record: Object) -> "Reference":
        return Reference(record.kind.group, record.kind.name, record.namespace, record.name)

    def is_a(self, *types: type[Object]) -> bool:
        return any((each.kind.group, each.kind.name) == self[:2] for each in types)

    def __str__(self) -> str:
        return "/".join(filter(None, self[1:]))


class _Names(Wire, frozen=True):
    kind: str = ""


class _DefinitionSpec(Wire, frozen=True):
    group: str = ""
    names: _Names = _Names()
    scope: str = ""


class _Definition(Wire, frozen=True):
    spec: _DefinitionSpec = _DefinitionSpec()


class Kinds:
    def __init__(self) -> None:
        self._types = {(each.kind.group, each.kind.name): each for each in _MODELLED}
        self._declared_namespaced: dict[tuple[str, str], bool] = {}

    def declare(self, definition: Raw) -> None:
        """Learn a kind's scope from its CustomResourceDefinition."""
        spec = decode(definition, _Definition).spec
        self._declared_namespaced[spec.group, spec.names.kind] = spec.scope != "Cluster"

    def record_type(self, api_version: str, name: str) -> type[Object]:
        group, _, version = api_version.rpartition("/")
        if group.endswith(KARMADA):
            self._types |= {(of.kind.group, of.kind.name): of for of in karmada_parsers()}
        if (group, name) not in self._types:
            kind = Kind(group, version, name, "", self._is_namespaced(group, name))
            made = defstruct("Unmodelled", (), bases=(Unmodelled,), namespace={"kind": kind})
            self._types[group, name] = cast("type[Object]", made)
        return self._types[group, name]

    def known(self) -> list[type[Object]]:
        return list(self._types.values())

    def find(self, reference: Reference) -> type[Object] | None:
        return self._types.get(reference[:2])

    def resolve(self, owner: OwnerReference, namespace: str) -> Reference:
        """Owners are known by name: manifests have no uids, and some dumps are stripped of them."""
        group = owner.api_version.rpartition("/")[0]
        if not owner.api_version:
            group = _GROUP_OF.get(owner.kind, "")
        known = self._types.get((group, owner.kind))
        namespaced = known.kind.namespaced if known else self._is_namespaced(group, owner.kind)
        return Reference(group, owner.kind, namespace if namespaced else "", owner.name)

    def _is_namespaced(self, group: str, name: str) -> bool:
        if (group, name) in self._declared_namespaced:
            return self._declared_namespaced[group, name]
        # By convention ClusterRole, ClusterIssuer and their like are cluster-wide.
        by_convention = name.startswith("Cluster") and name != "Cluster"
        listed = group in _CLUSTER_WIDE_GROUPS or name in _CLUSTER_WIDE.get(group, ())
        return not (by_convention or listed)
