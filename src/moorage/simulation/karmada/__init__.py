"""A hub and its members in memory, with stand-ins for the parts of Karmada that do not schedule."""

from moorage.simulation.karmada.run import FleetSimulation, load_fleet

__all__ = ["FleetSimulation", "load_fleet"]
