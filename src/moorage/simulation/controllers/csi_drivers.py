"""A stand-in for what CSI drivers report of a node that has just been launched."""

from collections.abc import Iterator, Mapping
from typing import Protocol, TypeVar

from moorage.api.core.storage import (
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolumeClaim,
    StorageClass,
)
from moorage.api.meta.objects import Json, Object
from moorage.api.meta.quantity import format_amount
from moorage.api.meta.selectors import HOSTNAME
from moorage.simulation.kinds import type_meta

R = TypeVar("R", bound=Object)


class ObjectLister(Protocol):
    def __call__(self, object_type: type[R], /) -> list[R]: ...


def registration(
    metadata: Json, attach_limits: Mapping[str, int], objects: ObjectLister
) -> Iterator[Json]:
    """Yield a new node's CSINode, if a driver has an attach limit or is required on the node."""
    required = (driver.name for driver in objects(CSIDriver) if driver.is_required_on_node)
    drivers = [
        {"name": driver, "nodeID": metadata["name"]}
        | ({"allocatable": {"count": attach_limits[driver]}} if driver in attach_limits else {})
        for driver in sorted({*attach_limits, *required})
    ]
    if drivers:
        yield type_meta(CSINode) | {"metadata": metadata, "spec": {"drivers": drivers}}


def driver_reports(
    node: Json, attach_limits: Mapping[str, int], objects: ObjectLister
) -> Iterator[Json]:
    """Yield the node's CSINode, and its capacity in each class that is reported node by node.

    Nothing says how large its local disks are, so they are taken to hold any one claim.
    """
    name, labels = node["metadata"]["name"], node["metadata"]["labels"]
    owned = {"ownerReferences": node["metadata"]["ownerReferences"]}
    yield from registration({"name": name} | owned, attach_limits, objects)
    tracking = {driver.name for driver in objects(CSIDriver) if driver.reports_capacity}
    classes = objects(StorageClass) if tracking else ()
    for class_name in (found.name for found in classes if found.driver in tracking):
        reports = [other for other in objects(CSIStorageCapacity) if other.class_name == class_name]
        if not any(report.nodes.matches(labels) for report in reports):
            claims = (one for one in objects(PersistentVolumeClaim) if one.class_name == class_name)
            sizes = [*(claim.size for claim in claims), *(one.largest_volume for one in reports)]
            yield type_meta(CSIStorageCapacity) | {
                "metadata": {"generateName": f"{name}-", "namespace": "kube-system"} | owned,
                "storageClassName": class_name,
                "nodeTopology": {"matchLabels": {HOSTNAME: name}},
                "capacity": format_amount("storage", max(sizes, default=0)),
            }
