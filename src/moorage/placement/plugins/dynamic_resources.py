"""Hold a pod that needs a device which only dynamic resource allocation could give it."""

from collections.abc import Iterable
from functools import partial

from moorage.api.resource.claims import NO_DEVICES
from moorage.ledger.nodes import NodeTable
from moorage.placement.framework import Check, IncomingPod, UnplaceableError


def checks(incoming: IncomingPod) -> Iterable[Check]:
    if incoming.ledger.device_classes and (why := why_held(incoming)):
        raise UnplaceableError(why)
    return ()


def why_held(incoming: IncomingPod) -> str:
    """Name a requested resource that a class backs and no device plugin does, or return ""."""
    nodes, requests = incoming.ledger.cluster_nodes, incoming.shape.needs.requests
    for _, device_class in sorted(incoming.ledger.device_classes.items()):
        resource = device_class.extended_resource
        is_advertised = partial(_is_advertised, nodes, resource)
        if resource in requests and not nodes.cached(("advertised", resource), is_advertised):
            return f"{NO_DEVICES} (only {device_class} backs {resource})"
    return ""


def _is_advertised(nodes: NodeTable, resource: str) -> bool:
    return any(node.allocatable.get(resource) for node in nodes.real())
