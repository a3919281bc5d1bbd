"""The keys of the pools' work queue."""

from enum import Enum, auto

from moorage.ledger.workqueue import WorkQueue


class Task(Enum):
    """A part of the pools' work. One step runs those that are queued, in this order."""

    CLAIMS = auto()  # Follow claims in flight, and time them out.
    DO_NOT_DISRUPT = auto()  # Keep Karpenter off new and reserved nodes.
    DRAINS = auto()  # Evict pods from draining nodes, and delete the claims of empty ones.
    PROVISIONING = auto()  # Plan claims for what fits nowhere, or reclaim quota for it.
    COHORTS = auto()  # Move limits, and create the planned claims that they allow.
    DISRUPTION = auto()  # Choose nodes to drain.
    STATUS = auto()  # Write prices, lenders and usage.


TaskQueue = WorkQueue[Task]
