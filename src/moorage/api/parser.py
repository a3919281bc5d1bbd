"""From JSON to typed objects, for every kind that the engine reads."""

from collections.abc import Callable
from functools import partial

from msgspec import Raw

from moorage.api import groups, storage
from moorage.api.catalogs import InstanceCatalog, parse_catalog
from moorage.api.cohorts import Cohort, parse_cohort
from moorage.api.nodes import Node, parse_node
from moorage.api.objects import Kind, Object
from moorage.api.pod_parser import PodParser
from moorage.api.pods import Pod
from moorage.api.pools import NodeClaim, NodePool, parse_node_claim, parse_pool
from moorage.api.reservations import Reservation, parse_reservation
from moorage.api.workloads import DaemonSet, parse_daemon_set

Parse = Callable[[Raw, str], Object]

_PARSERS: dict[Kind, Parse] = {
    Node.kind: parse_node,
    groups.Namespace.kind: groups.parse_namespace,
    groups.DisruptionBudget.kind: groups.parse_budget,
    **{
        group.kind: partial(groups.parse_map_group, group)
        for group in (groups.Service, groups.ReplicationController)
    },
    **{
        group.kind: partial(groups.parse_selector_group, group)
        for group in (groups.ReplicaSet, groups.StatefulSet)
    },
    storage.Claim.kind: storage.parse_claim,
    storage.Volume.kind: storage.parse_volume,
    storage.StorageClass.kind: storage.parse_class,
    storage.NodeDrivers.kind: storage.parse_node_drivers,
    storage.Driver.kind: storage.parse_driver,
    storage.StorageCapacity.kind: storage.parse_capacity,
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


class Parser:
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
