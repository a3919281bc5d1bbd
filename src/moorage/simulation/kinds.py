"""The kinds of one cluster: those in the registry, and any others that the input holds."""

from typing import NamedTuple, cast

from msgspec import Raw, defstruct

from moorage.api.kinds import KARMADA_SUFFIX, LOAD_KINDS, REGISTRY, karmada_registry, load_registry
from moorage.api.meta.objects import Json, Kind, Object, OwnerReference
from moorage.api.meta.wire import Wire, decode

GroupKind = tuple[str, str]

WORKLOAD_KIND = "moorage.dev", "WorkloadKind"
# `operators/registry.py` says how each of these is expanded.
BUILT_IN_OPERATORS = frozenset(
    (group, name)
    for group, names in {
        "apps.kruise.io": "CloneSet",
        "autoscaling.x-k8s.io": "CapacityBuffer",
        "batch.volcano.sh": "Job",
        "elasticsearch.k8s.elastic.co": "Elasticsearch",
        "flink.apache.org": "FlinkDeployment FlinkSessionJob",
        "jobset.x-k8s.io": "JobSet",
        "kafka.strimzi.io": "Kafka KafkaNodePool",
        "kubeflow.org": "MPIJob PyTorchJob TFJob",
        "leaderworkerset.x-k8s.io": "LeaderWorkerSet",
        "monitoring.coreos.com": "Alertmanager Prometheus",
        "postgresql.cnpg.io": "Cluster",
        "ray.io": "RayCluster RayJob RayService",
        "serving.knative.dev": "Service",
        "serving.kserve.io": "InferenceService",
        "sparkoperator.k8s.io": "SparkApplication",
        "trainer.kubeflow.org": "TrainJob",
    }.items()
    for name in names.split()
)

_GROUP_OF = {info.kind.name: info.kind.group for info in REGISTRY}

# These kinds are not in the registry, but are known to be cluster-wide even without their CRD.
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
    "snapshot.storage.k8s.io": {"VolumeSnapshotClass", "VolumeSnapshotContent"},
}


class Unmodelled(Object, frozen=True):
    """A kind that a plan only passes through gets a subclass of this when it is first met."""


class Reference(NamedTuple):
    """Names an object, which may be missing from the input."""

    group: str
    kind: str
    namespace: str
    name: str

    @staticmethod
    def to(record: Object) -> "Reference":
        return Reference(record.kind.group, record.kind.name, record.namespace, record.name)

    def is_a(self, *types: type[Object]) -> bool:
        return any((known.kind.group, known.kind.name) == self[:2] for known in types)

    def __str__(self) -> str:
        return "/".join(filter(None, self[1:]))


def type_meta(object_type: type[Object]) -> Json:
    return {"apiVersion": object_type.kind.api_version, "kind": object_type.kind.name}


class _Names(Wire, frozen=True):
    kind: str = ""


class _DefinitionSpec(Wire, frozen=True):
    group: str = ""
    names: _Names = _Names()
    scope: str = ""


class _Definition(Wire, frozen=True):
    spec: _DefinitionSpec = _DefinitionSpec()


class Kinds:
    """Finds the record type of a kind, and makes one for a kind that is not in the registry."""

    def __init__(self) -> None:
        self._types = {(info.kind.group, info.kind.name): info.record_type for info in REGISTRY}
        self._declared_namespaced: dict[tuple[str, str], bool] = {}

    def declare(self, definition: Raw) -> None:
        """Learn a kind's scope from its CustomResourceDefinition."""
        spec = decode(definition, _Definition).spec
        self._declared_namespaced[spec.group, spec.names.kind] = spec.scope != "Cluster"

    def record_type(self, api_version: str, name: str) -> type[Object]:
        group, _, version = api_version.rpartition("/")
        if group.endswith(KARMADA_SUFFIX):
            for known in karmada_registry():
                self._types[known.kind.group, known.kind.name] = known
        if (group, name) in LOAD_KINDS:
            self._types[group, name] = load_registry()[group, name].record_type
        if (group, name) not in self._types:
            kind = Kind(group, version, name, "", self._is_namespaced(group, name))
            made = defstruct("Unmodelled", (), bases=(Unmodelled,), namespace={"kind": kind})
            self._types[group, name] = cast("type[Object]", made)
        return self._types[group, name]

    def known(self) -> list[type[Object]]:
        return list(self._types.values())

    def has_met(self, *kinds: tuple[str, str]) -> bool:
        """Whether any of these kinds, each named by group and kind, has been looked up."""
        return any(kind in self._types for kind in kinds)

    def find(self, reference: Reference) -> type[Object] | None:
        return self._types.get(reference[:2])

    def resolve(self, owner: OwnerReference, namespace: str) -> Reference:
        """Return a reference to an owner by name, since manifests and some dumps have no uids."""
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
