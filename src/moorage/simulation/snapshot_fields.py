"""The allow-list of a snapshot: for each kind, the fields that a plan reads."""

from collections.abc import Callable
from typing import Any

from moorage.api.core import storage
from moorage.api.koordinator import annotations, reservation
from moorage.api.meta.documents import Json
from moorage.simulation.controllers.pod_maker import TEMPLATE_HASH
from moorage.simulation.controllers.sidecars import SWITCHES

Filter = Callable[[Any], Any]

SNAPSHOT = "moorage.dev/snapshot"  # On a workload whose template has only its essentials.

_ANNOTATIONS = {
    annotations.ALLOCATED, *annotations.OPTION_ANNOTATIONS, *SWITCHES,
    reservation.RESTRICTED_OPTIONS, reservation.WITHHELD,
    storage.BIND_COMPLETED, storage.BOUND_BY_CONTROLLER, storage.SELECTED_NODE,
    storage.DEFAULT_CLASS, "volume.beta.kubernetes.io/storage-class",
    "batch.kubernetes.io/job-completion-index", "controller.kubernetes.io/pod-deletion-cost",
    "kubectl.kubernetes.io/restartedAt", "kubernetes.io/config.mirror",
}  # fmt: skip
_ANNOTATION_DOMAINS = {
    "moorage.dev", "karpenter.sh", "policy.karmada.io", "propagationpolicy.karmada.io",
    "clusterpropagationpolicy.karmada.io", "resourcebinding.karmada.io",
}  # fmt: skip


def _only(whole: str = "", **parts: Filter) -> Filter:
    """Of a mapping, or of each in a list: the fields named in `whole`, and some of `parts`."""
    kept = {*whole.split(), *parts}

    def keep(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(keep, value))
        if not isinstance(value, dict):
            return value
        return {
            name: part
            for name, item in value.items()
            if name in kept and (part := parts[name](item) if name in parts else item) is not None
        }

    return keep


def _annotations(given: Json | None) -> Json | None:
    return {
        key: value
        for key, value in (given or {}).items()
        if key in _ANNOTATIONS or key.partition("/")[0] in _ANNOTATION_DOMAINS
        if key != TEMPLATE_HASH  # It is a digest of all that is left out.
    } or None


def _storage(volumes: list[Json] | None) -> list[Json] | None:
    return [each for each in _VOLUME(volumes or []) if each.keys() - {"name"}] or None


def _conditions(conditions: list[Json] | None) -> list[Json]:
    """Only a scheduler's messages are kept. Others may quote a command or a log."""
    return [
        _CONDITION(each) if each.get("type") in ("PodScheduled", "Scheduled") else _STATE(each)
        for each in conditions or ()
    ]


_STATE = _only("type status reason lastTransitionTime observedGeneration")
_CONDITION = _only("type status reason message lastProbeTime lastTransitionTime observedGeneration")
_METADATA = _only(
    "name generateName namespace uid resourceVersion generation creationTimestamp "
    "deletionTimestamp finalizers labels ownerReferences",
    annotations=_annotations,
)
_DISKS = dict.fromkeys(
    ("awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "iscsi", "portworxVolume",
     "rbd", "vsphereVolume"),
    _only("volumeID pdName diskURI volumePath iqn pool image readOnly"),
)  # fmt: skip
_CLAIM_SPEC = _only(
    "accessModes resources selector storageClassName volumeAttributesClassName volumeMode "
    "volumeName"
)
_CLAIM_TEMPLATE = _only(metadata=_METADATA, spec=_CLAIM_SPEC)
_VOLUME = _only(
    "name persistentVolumeClaim", ephemeral=_only(volumeClaimTemplate=_CLAIM_TEMPLATE), **_DISKS
)
_CONTAINER = _only(
    "name image resources restartPolicy", ports=_only("containerPort hostPort hostIP protocol")
)
_POD_SPEC = _only(
    "affinity hostNetwork nodeName nodeSelector overhead preemptionPolicy priority "
    "priorityClassName resourceClaims resources runtimeClassName schedulerName schedulingGates "
    "tolerations topologySpreadConstraints",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    volumes=_storage,
)
_CONTAINER_STATUS = _only("name resources allocatedResources")
snapshot_template = _only(metadata=_METADATA, spec=_POD_SPEC)


def _object(whole: str = "", **parts: Filter) -> Filter:
    return _only(f"apiVersion kind {whole}", metadata=_METADATA, **parts)


def _status(whole: str = "", **parts: Filter) -> Filter:
    return _only(whole, conditions=_conditions, **parts)


_WORKLOAD = _object(
    spec=_only(
        "backoffLimit backoffLimitPerIndex completionMode completions manualSelector ordinals "
        "parallelism paused persistentVolumeClaimRetentionPolicy replicas selector serviceName "
        "suspend updateStrategy workloadRef",
        strategy=_only(
            "type rollingUpdate", canary=_only("maxSurge maxUnavailable"), blueGreen=_only()
        ),
        template=snapshot_template,
        volumeClaimTemplates=_CLAIM_TEMPLATE,
    ),
    status=_status("completedIndexes currentPodHash failed failedIndexes succeeded"),
)
_POLICY = _object(
    spec=_only(
        "placement priority propagateDeps resourceSelectors schedulePriority schedulerName "
        "suspension"
    )
)

ESSENTIALS: dict[str, Filter] = {
    **dict.fromkeys(
        ("DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "Rollout",
         "StatefulSet"),
        _WORKLOAD,
    ),
    "Pod": _object(
        spec=_POD_SPEC,
        status=_status(
            "nominatedNodeName phase startTime",
            containerStatuses=_CONTAINER_STATUS,
            initContainerStatuses=_CONTAINER_STATUS,
        ),
    ),
    "Node": _object(
        spec=_only("providerID taints unschedulable"),
        status=_status("allocatable capacity images"),
    ),
    "Namespace": _object(),
    "Service": _object(spec=_only("selector")),
    "PodDisruptionBudget": _object(
        spec=_only("maxUnavailable minAvailable selector unhealthyPodEvictionPolicy"),
        status=_only("currentHealthy desiredHealthy disruptedPods disruptionsAllowed expectedPods"),
    ),
    "PriorityClass": _object("globalDefault preemptionPolicy value"),
    "RuntimeClass": _object("handler overhead scheduling"),
    "LimitRange": _object(spec=_only("limits")),
    "PersistentVolumeClaim": _object(spec=_CLAIM_SPEC, status=_only("phase")),
    "PersistentVolume": _object(
        spec=_only(
            "accessModes capacity claimRef nodeAffinity persistentVolumeReclaimPolicy "
            "storageClassName volumeAttributesClassName volumeMode",
            csi=_only("driver volumeHandle"),
            **_DISKS,
        ),
        status=_only("phase"),
    ),
    "StorageClass": _object("allowedTopologies provisioner reclaimPolicy volumeBindingMode"),
    "CSINode": _object(spec=_only(drivers=_only("allocatable name topologyKeys"))),
    "CSIDriver": _object(spec=_only("storageCapacity")),
    "CSIStorageCapacity": _object("capacity maximumVolumeSize nodeTopology storageClassName"),
    "Reservation": _object(
        spec=_only(
            "allocateOnce allocatePolicy expires owners preAllocation preAllocationPolicy taints "
            "ttl unschedulable",
            template=snapshot_template,
        ),
        status=_status("allocatable allocated currentOwners nodeName phase"),
    ),
    "NodePool": _object(
        spec=_only("disruption limits replicas template weight"), status=_status("resources")
    ),
    "NodeClaim": _object(
        spec=_only(
            "expireAfter nodeClassRef requirements resources startupTaints taints "
            "terminationGracePeriod"
        ),
        status=_status("allocatable capacity lastPodEventTime nodeName providerID"),
    ),
    "InstanceCatalog": _object("spec"),
    "Cohort": _object("spec status"),
    "Cluster": _object(
        spec=_only("provider region resourceModels syncMode taints zone zones"),
        status=_status("apiEnablements resourceSummary"),
    ),
    "PropagationPolicy": _POLICY,
    "ClusterPropagationPolicy": _POLICY,
    "ResourceBinding": _object(
        spec=_only(
            "clusters gracefulEvictionTasks placement replicaRequirements replicas "
            "rescheduleTriggeredAt resource schedulePriority schedulerName suspension"
        ),
        status=_status(
            "lastScheduledTime schedulerObservedGeneration schedulerObservingAffinityName",
            aggregatedStatus=_only(
                "applied clusterName health", status=_only("active replicas succeeded")
            ),
        ),
    ),
}  # fmt: skip
