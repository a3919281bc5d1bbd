"""The scheduler of a Karmada control plane. This is imported only with `--fleet`."""

from moorage.kube.fleet.duty import FleetDuty

__all__ = ["FleetDuty"]
