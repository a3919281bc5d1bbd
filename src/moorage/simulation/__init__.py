"""An in-memory cluster, with stand-ins for the parts of Kubernetes that are not Moorage."""

from moorage.simulation.cluster import Cluster, Removal
from moorage.simulation.intake import add_documents, load
from moorage.simulation.kinds import Reference
from moorage.simulation.settling import Simulation
from moorage.simulation.stored import Stored
from moorage.simulation.subjects import find_subject

__all__ = [
    "Cluster",
    "Reference",
    "Removal",
    "Simulation",
    "Stored",
    "add_documents",
    "find_subject",
    "load",
]
