"""An in-memory cluster, with stand-ins: small simulations of the controllers around Moorage."""

from moorage.simulation.apiserver.apply import add_documents, load
from moorage.simulation.apiserver.store import Cluster, Removal
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.kinds import Reference
from moorage.simulation.run import Simulation
from moorage.simulation.subjects import find_subject

__all__ = [
    "Cluster",
    "Reference",
    "Removal",
    "Simulation",
    "StoredObject",
    "add_documents",
    "find_subject",
    "load",
]
