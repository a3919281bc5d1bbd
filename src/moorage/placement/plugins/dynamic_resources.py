"""Decide whether a pod needs devices. Their filter is imported only for a pod that does."""

from typing import TYPE_CHECKING

from moorage.placement.framework import IncomingPod

if TYPE_CHECKING:
    from moorage.placement.plugins.device_filter import DeviceFilter


def filter_for(incoming: IncomingPod) -> "DeviceFilter | None":
    ledger, shape = incoming.ledger, incoming.shape
    # A ledger of offerings has no devices. `pools/offerings/devices.py` answers for those.
    if (
        not (shape.device_claims or ledger.device_classes)
        or ledger.nodes is not ledger.cluster_nodes
    ):
        return None
    account = ledger.use_devices()
    if not (shape.device_claims or account.backed_resources(shape)):
        return None
    from moorage.placement.plugins.device_filter import DeviceFilter

    return DeviceFilter(account, ledger.nodes, shape)
