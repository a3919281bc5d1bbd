"""From JSON to typed objects, for every kind that the engine reads."""

from collections.abc import Callable
from functools import partial

from msgspec import Raw

from moorage.api.core import selecting, storage
from moorage.api.core.node import Node, parse_node
from moorage.api.core.pod import Pod
from moorage.api.core.pod_parser import PodParser
from moorage.api.core.workloads import DaemonSet, parse_daemon_set
from moorage.api.karpenter.nodepool import NodeClaim, NodePool, parse_node_claim, parse_pool
from moorage.api.koordinator.reservation import Reservation, parse_reservation
from moorage.api.meta.objects import Kind, Object
from moorage.api.moorage.cohort import Cohort, parse_cohort
from moorage.api.moorage.instance_catalog import InstanceCatalog, parse_catalog

Parse = Callable[[Raw, str], Object]

_PARSERS: dict[Kind, Parse] = {
    Node.kind: parse_node,
    selecting.Namespace.kind: selecting.parse_namespace,
    selecting.PodDisruptionBudget.kind: selecting.parse_budget,
    **{
        group.kind: partial(selecting.parse_map_group, group)
        for group in (selecting.Service, selecting.ReplicationController)
    },
    **{
        group.kind: partial(selecting.parse_selector_group, group)
        for group in (selecting.ReplicaSet, selecting.StatefulSet)
    },
    storage.PersistentVolumeClaim.kind: storage.parse_claim,
    storage.PersistentVolume.kind: storage.parse_volume,
    storage.StorageClass.kind: storage.parse_class,
    storage.CSINode.kind: storage.parse_node_drivers,
    storage.CSIDriver.kind: storage.parse_driver,
    storage.CSIStorageCapacity.kind: storage.parse_capacity,
}

_POOL_PARSERS: dict[Kind, Parse] = {
    NodePool.kind: parse_pool,
    NodeClaim.kind: parse_node_claim,
    InstanceCatalog.kind: parse_catalog,
    Cohort.kind: parse_cohort,
    DaemonSet.kind: parse_daemon_set,
}

KINDS: tuple[Kind, ...] = (*_PARSERS, Pod.kind, Reservation.kind)
POOL_KINDS: tuple[Kind, ...] = (*_POOL_PARSERS,)  # Read only by an engine that provisions.


class ObjectParser:
    """Use one for a whole cluster, so that its equal pods share a shape."""

    def __init__(self, pods: PodParser | None = None) -> None:
        self.pods = pods or PodParser()
        self._parsers: dict[Kind, Parse] = {
            **_PARSERS,
            **_POOL_PARSERS,
            Pod.kind: self.pods.parse,
            Reservation.kind: partial(parse_reservation, self.pods),
        }

    def parse(self, kind: Kind, raw: Raw, default_namespace: str = "default") -> Object:
        """Raises `FieldError` if the object breaks its schema."""
        return self._parsers[kind](raw, default_namespace)
