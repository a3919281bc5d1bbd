"""All that questions and metrics may ask of an engine.

Answers are plain data, and asking changes nothing that the engine knows. `Engine.inspect` answers
for one cluster. The modules `pools` and `fleet` do the same for their parts, and are imported only
where there are any. Each module also passes on the pure helpers of the packages below it.
"""

from moorage.engine.inspect.cluster import (
    GangState,
    Inspector,
    NodeRanking,
    PendingDiagnosis,
    ReservationRoom,
    failure_patch,
    room_in,
)
from moorage.ledger.holds import share
from moorage.placement.framework import Rejection
from moorage.placement.plugins.node_affinity import named_nodes
from moorage.reservations.owners import OwnerIndex, is_adoptable, names_a_pod
from moorage.reservations.status import INTACT

# A count of replicas that no one node holds. If wanting this many more gives this many more room,
# the room has no limit.
ENDLESS = 1000

__all__ = [
    "ENDLESS",
    "INTACT",
    "GangState",
    "Inspector",
    "NodeRanking",
    "OwnerIndex",
    "PendingDiagnosis",
    "Rejection",
    "ReservationRoom",
    "failure_patch",
    "is_adoptable",
    "named_nodes",
    "names_a_pod",
    "room_in",
    "share",
]
