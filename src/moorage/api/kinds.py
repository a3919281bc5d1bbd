"""The registry of every kind that Moorage reads.

To add a kind, write its record type and parser, and add one entry here. A plan's input, the live
watches and snapshots all follow from that entry. A watched kind also needs a rule in the chart.
"""

from collections.abc import Callable, Mapping
from enum import Flag, auto
from functools import cache, partial
from typing import NamedTuple

from msgspec import Raw

from moorage.api.core import admission, selecting, storage, workloads
from moorage.api.core.node import Node, parse_node
from moorage.api.core.pod import Pod
from moorage.api.core.pod_parser import PodParser
from moorage.api.karpenter.nodepool import NodeClaim, NodePool, parse_node_claim, parse_pool
from moorage.api.koordinator.reservation import Reservation, parse_reservation
from moorage.api.meta.objects import Kind, Object
from moorage.api.moorage.cohort import Cohort, parse_cohort
from moorage.api.moorage.instance_catalog import InstanceCatalog, parse_catalog
from moorage.api.snapshot_fields import (
    CLAIM_SPEC,
    CONTAINER_STATUS,
    DISKS,
    POD_SPEC,
    WORKLOAD,
    Filter,
    object_fields,
    only,
    snapshot_template,
    status_fields,
)

Parse = Callable[[Raw, str], Object]  # It takes an object's JSON and the default namespace.

KARMADA_SUFFIX = ".karmada.io"  # Every API group of Karmada ends with this.


class Watched(Flag):
    """When a live scheduler watches a kind. The chart's roles must allow each of these watches."""

    NEVER = 0  # Only a plan reads it.
    ALWAYS = auto()  # Every scheduler of a single cluster watches it.
    WITH_POOLS = auto()  # A scheduler watches it if it provisions nodes.
    ON_HUB = auto()  # A fleet's scheduler watches it on the hub.
    FOR_TEMPLATES = auto()  # A fleet's scheduler reads pod templates from it, if it has members.


class KindInfo(NamedTuple):
    """One entry of the registry. A kind that has no parser is read for its metadata alone."""

    record_type: type[Object]
    watched: Watched
    snapshot_fields: Filter  # It drops every field that a snapshot must not hold.
    parse: Parse | None = None
    # A kind that holds a pod spec uses this instead, so that equal specs share one `Shape`.
    parse_with_pods: Callable[[PodParser, Raw, str], Object] | None = None

    @property
    def kind(self) -> Kind:
        return self.record_type.kind


REGISTRY = (
    KindInfo(
        Node,
        Watched.ALWAYS,
        object_fields(
            spec=only("providerID taints unschedulable"),
            status=status_fields("allocatable capacity images"),
        ),
        parse=parse_node,
    ),
    KindInfo(
        Pod,
        Watched.ALWAYS,
        object_fields(
            spec=POD_SPEC,
            status=status_fields(
                "nominatedNodeName phase startTime",
                containerStatuses=CONTAINER_STATUS,
                initContainerStatuses=CONTAINER_STATUS,
            ),
        ),
        parse_with_pods=PodParser.parse,
    ),
    KindInfo(
        Reservation,
        Watched.ALWAYS,
        object_fields(
            spec=only(
                "allocateOnce allocatePolicy expires owners preAllocation preAllocationPolicy "
                "taints ttl unschedulable",
                template=snapshot_template,
            ),
            status=status_fields("allocatable allocated currentOwners nodeName phase"),
        ),
        parse_with_pods=parse_reservation,
    ),
    KindInfo(workloads.Deployment, Watched.FOR_TEMPLATES, WORKLOAD),
    KindInfo(workloads.Rollout, Watched.NEVER, WORKLOAD),
    KindInfo(
        selecting.ReplicaSet,
        Watched.ALWAYS | Watched.FOR_TEMPLATES,
        WORKLOAD,
        parse=partial(selecting.parse_selector_group, selecting.ReplicaSet),
    ),
    KindInfo(
        selecting.ReplicationController,
        Watched.ALWAYS,
        WORKLOAD,
        parse=partial(selecting.parse_map_group, selecting.ReplicationController),
    ),
    KindInfo(
        selecting.StatefulSet,
        Watched.ALWAYS | Watched.FOR_TEMPLATES,
        WORKLOAD,
        parse=partial(selecting.parse_selector_group, selecting.StatefulSet),
    ),
    KindInfo(workloads.DaemonSet, Watched.WITH_POOLS, WORKLOAD, parse=workloads.parse_daemon_set),
    KindInfo(workloads.Job, Watched.FOR_TEMPLATES, WORKLOAD),
    KindInfo(
        NodePool,
        Watched.WITH_POOLS,
        object_fields(
            spec=only("disruption limits replicas template weight"),
            status=status_fields("resources"),
        ),
        parse=parse_pool,
    ),
    KindInfo(
        NodeClaim,
        Watched.WITH_POOLS,
        object_fields(
            spec=only(
                "expireAfter nodeClassRef requirements resources startupTaints taints "
                "terminationGracePeriod"
            ),
            status=status_fields("allocatable capacity lastPodEventTime nodeName providerID"),
        ),
        parse=parse_node_claim,
    ),
    KindInfo(InstanceCatalog, Watched.WITH_POOLS, object_fields("spec"), parse=parse_catalog),
    KindInfo(Cohort, Watched.WITH_POOLS, object_fields("spec status"), parse=parse_cohort),
    KindInfo(selecting.Namespace, Watched.ALWAYS, object_fields(), parse=selecting.parse_namespace),
    KindInfo(
        selecting.Service,
        Watched.ALWAYS,
        object_fields(spec=only("selector")),
        parse=partial(selecting.parse_map_group, selecting.Service),
    ),
    KindInfo(
        selecting.PodDisruptionBudget,
        Watched.ALWAYS,
        object_fields(
            spec=only("maxUnavailable minAvailable selector unhealthyPodEvictionPolicy"),
            status=only(
                "currentHealthy desiredHealthy disruptedPods disruptionsAllowed expectedPods"
            ),
        ),
        parse=selecting.parse_budget,
    ),
    KindInfo(
        storage.PersistentVolumeClaim,
        Watched.ALWAYS,
        object_fields(spec=CLAIM_SPEC, status=only("phase")),
        parse=storage.parse_claim,
    ),
    KindInfo(
        storage.PersistentVolume,
        Watched.ALWAYS,
        object_fields(
            spec=only(
                "accessModes capacity claimRef nodeAffinity persistentVolumeReclaimPolicy "
                "storageClassName volumeAttributesClassName volumeMode",
                csi=only("driver volumeHandle"),
                **DISKS,
            ),
            status=only("phase"),
        ),
        parse=storage.parse_volume,
    ),
    KindInfo(
        storage.StorageClass,
        Watched.ALWAYS,
        object_fields("allowedTopologies provisioner reclaimPolicy volumeBindingMode"),
        parse=storage.parse_class,
    ),
    KindInfo(
        storage.CSINode,
        Watched.ALWAYS,
        object_fields(spec=only(drivers=only("allocatable name topologyKeys"))),
        parse=storage.parse_node_drivers,
    ),
    KindInfo(
        storage.CSIDriver,
        Watched.ALWAYS,
        object_fields(spec=only("storageCapacity")),
        parse=storage.parse_driver,
    ),
    KindInfo(
        storage.CSIStorageCapacity,
        Watched.ALWAYS,
        object_fields("capacity maximumVolumeSize nodeTopology storageClassName"),
        parse=storage.parse_capacity,
    ),
    KindInfo(
        admission.PriorityClass,
        Watched.NEVER,
        object_fields("globalDefault preemptionPolicy value"),
        parse=admission.parse_priority_class,
    ),
    KindInfo(
        admission.RuntimeClass,
        Watched.NEVER,
        object_fields("handler overhead scheduling"),
        parse=admission.parse_runtime_class,
    ),
    KindInfo(
        admission.LimitRange,
        Watched.NEVER,
        object_fields(spec=only("limits")),
        parse=admission.parse_limit_range,
    ),
)


@cache
def karmada_registry() -> Mapping[type[Object], KindInfo]:
    """Return the entries of Karmada's kinds, by record type."""
    from moorage.api.karmada import bindings, clusters, policies  # Most plans have no fleet.

    policy_fields = object_fields(
        spec=only(
            "placement priority propagateDeps resourceSelectors schedulePriority schedulerName "
            "suspension"
        )
    )
    entries = (
        KindInfo(
            clusters.MemberCluster,
            Watched.ON_HUB,
            object_fields(
                spec=only("provider region resourceModels syncMode taints zone zones"),
                status=status_fields("apiEnablements resourceSummary"),
            ),
            parse=clusters.parse_cluster,
        ),
        KindInfo(
            policies.PropagationPolicy,
            Watched.ON_HUB,
            policy_fields,
            parse=partial(policies.parse_policy, policies.PropagationPolicy),
        ),
        KindInfo(
            policies.ClusterPropagationPolicy,
            Watched.ON_HUB,
            policy_fields,
            parse=partial(policies.parse_policy, policies.ClusterPropagationPolicy),
        ),
        KindInfo(
            bindings.ResourceBinding,
            Watched.ON_HUB,
            object_fields(
                spec=only(
                    "clusters gracefulEvictionTasks placement replicaRequirements replicas "
                    "rescheduleTriggeredAt resource schedulePriority schedulerName suspension"
                ),
                status=status_fields(
                    "lastScheduledTime schedulerObservedGeneration schedulerObservingAffinityName",
                    aggregatedStatus=only(
                        "applied clusterName health", status=only("active replicas succeeded")
                    ),
                ),
            ),
            parse=bindings.parse_binding,
        ),
    )
    return {info.record_type: info for info in entries}


def all_kinds() -> dict[Kind, KindInfo]:
    """Return the whole registry. This imports Karmada's types."""
    return {info.kind: info for info in (*REGISTRY, *karmada_registry().values())}


def _watched(when: Watched) -> tuple[Kind, ...]:
    return tuple(info.kind for info in REGISTRY if when in info.watched)


KINDS = _watched(Watched.ALWAYS)
POOL_KINDS = _watched(Watched.WITH_POOLS)
TEMPLATE_KINDS = _watched(Watched.FOR_TEMPLATES)
ENGINE_KINDS = frozenset(KINDS + POOL_KINDS)


class ObjectParser:
    """Parses objects of any kind. Use one for a whole cluster, so that equal pods share a shape."""

    def __init__(self, pods: PodParser | None = None) -> None:
        self.pods = pods or PodParser()
        self._parsers = {info.kind: info.parse for info in REGISTRY}
        for info in REGISTRY:
            if info.parse_with_pods:
                self._parsers[info.kind] = partial(info.parse_with_pods, self.pods)

    def parser_of(self, kind: Kind) -> Parse | None:
        """Return the kind's parser, or None if only its metadata is read."""
        if kind not in self._parsers and kind.group.endswith(KARMADA_SUFFIX):
            self._parsers[kind] = info.parse if (info := all_kinds().get(kind)) else None
        return self._parsers.get(kind)

    def parse(self, kind: Kind, raw: Raw, default_namespace: str = "default") -> Object:
        """Parse an object of a kind that has a parser. Raise `FieldError` if it is invalid."""
        parse = self.parser_of(kind)
        assert parse, kind
        return parse(raw, default_namespace)
