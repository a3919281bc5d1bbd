"""Decide whether a pod needs devices. Their filter is imported only for a pod that does."""

from functools import partial
from typing import TYPE_CHECKING

from moorage.ledger.nodes import NodeTable
from moorage.placement.framework import IncomingPod, UnplaceableError

if TYPE_CHECKING:
    from moorage.placement.plugins.device_filter import DeviceFilter

_NO_LAUNCH = "no node is launched for a device claim"


def filter_for(incoming: IncomingPod) -> "DeviceFilter | None":
    ledger, shape = incoming.ledger, incoming.shape
    if not (shape.device_claims or ledger.device_classes):
        return None
    if ledger.nodes is not ledger.cluster_nodes:
        if why := why_not_launched(incoming):
            raise UnplaceableError(why)
        return None
    account = ledger.use_devices()
    if not (shape.device_claims or account.backed_resources(shape)):
        return None
    from moorage.placement.plugins.device_filter import DeviceFilter

    return DeviceFilter(account, ledger.nodes, shape)


def why_not_launched(incoming: IncomingPod) -> str:
    """Say why no new node is known to have a pod's devices, or return ""."""
    if incoming.shape.device_claims:
        return _NO_LAUNCH
    nodes, requests = incoming.ledger.cluster_nodes, incoming.shape.needs.requests
    for _, device_class in sorted(incoming.ledger.device_classes.items()):
        resource = device_class.extended_resource
        is_advertised = partial(_is_advertised, nodes, resource)
        if resource in requests and not nodes.cached(("advertised", resource), is_advertised):
            return f"{_NO_LAUNCH}, and only {device_class} backs {resource}"
    return ""


def _is_advertised(nodes: NodeTable, resource: str) -> bool:
    return any(node.allocatable.get(resource) for node in nodes.real())
