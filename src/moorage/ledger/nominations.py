"""The table of nominations: every pod or reservation that is meant for a node, but not bound.

Pools and the scheduler also talk through the types here, so that neither calls the other.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count
from typing import NamedTuple

from moorage.api.core.pod import Pod, Shape
from moorage.api.gangs.membership import GangKey
from moorage.ledger.holds import Hold

# How long a node is kept in mind for a pod that has not turned up.
_EXPECTED_SECONDS = 30 * 60


class Cause(Enum):
    """Why something is nominated, which also says what room it takes meanwhile."""

    # It waits for its victims to go, and holds its room against pods of no higher priority.
    PREEMPTION = auto()
    # A pod waits for a node in flight, and takes its room there.
    LAUNCH = auto()
    # A reservation waits for a node in flight, and has a hold there until the node is ready.
    RESERVATION = auto()
    # Another scheduler is expected to bind the pod there. It takes no room.
    OTHER_SCHEDULER = auto()
    # The next pod of a workload is to go there, such as an evicted pod's replacement. It takes
    # no room.
    EXPECTED = auto()


@dataclass(slots=True)
class Nomination:
    node: str  # Empty once its node in flight has failed.
    cause: Cause
    deadline: float = math.inf
    workload: str = ""  # Whose pod is expected, as a `workload_key`.
    hold: Hold | None = None


class Nominations:
    """Holds each nomination under the uid of its pod or reservation."""

    def __init__(self) -> None:
        self.by_cause: dict[Cause, dict[str, Nomination]] = {cause: {} for cause in Cause}
        self._by_node: dict[str, dict[str, Nomination]] = {}
        self._serials = count()
        self.arrivals: dict[str, list[str]] = {}  # By node, what `move` has sent there of late.
        # Nodes were launched for these, so their members keep their room even while they are short.
        self.gangs_awaiting_nodes: set[GangKey] = set()

    def on(self, node: str) -> dict[str, Nomination]:
        return self._by_node.get(node, {})

    def add(self, uid: str, nomination: Nomination) -> None:
        self.remove(uid, nomination.cause)
        self.by_cause[nomination.cause][uid] = nomination
        self._by_node.setdefault(nomination.node, {})[uid] = nomination

    def remove(self, uid: str, cause: Cause) -> Nomination | None:
        nomination = self.by_cause[cause].pop(uid, None)
        if nomination:
            on_node = self._by_node[nomination.node]
            del on_node[uid]
            if not on_node:
                del self._by_node[nomination.node]
        return nomination

    def move(self, in_flight: str, real_node: str) -> None:
        """Point what waited for a node in flight at the real node, or at "" if it failed."""
        moved = self.arrivals.setdefault(real_node, [])
        for uid, nomination in list(self.on(in_flight).items()):
            if nomination.cause is not Cause.PREEMPTION:
                self.add(uid, replace(nomination, node=real_node))
                moved.append(uid)

    def expect(self, workloads_and_nodes: Iterable[tuple[str, str]], now: float) -> None:
        """Send the next pod of each workload to that node, if it turns up in time."""
        for workload, node in workloads_and_nodes:
            nomination = Nomination(node, Cause.EXPECTED, now + _EXPECTED_SECONDS, workload)
            self.add(f"expected/{next(self._serials)}", nomination)

    def clear(self, cause: Cause) -> None:
        for uid in list(self.by_cause[cause]):
            self.remove(uid, cause)


class PendingWork(NamedTuple):
    """What fits no node, as the scheduler hands it to the pools."""

    pods: list[Pod]  # In the order in which they are to be served.
    # Each reservation as a pod. They are grouped, since two allocate policies cannot share a node.
    reservations: list[list[Pod]]
    owners: set[str]  # The uids of the pods that own a reservation, if any reservation waits.
    shapes: list[Shape]  # Of all that waits, also of pods that no node is ever launched for.
    # These might fit a present node by now, and wait for their turn to be tried again.
    untried: Collection[Shape] = ()


class Proposal(NamedTuple):
    """The pools' answer to pending work."""

    placements: list[tuple[Pod, str]]  # Each pod's node, in an order that the pods' rules allow.
    # Why each shape gets no node. It is None until the pools have placed all that they can.
    reasons: dict[Shape, str] | None = None
    backing_off: Collection[Shape] = ()  # The shapes that Karpenter must not launch for either.
    to_retry: Collection[Shape] = ()  # The untried shapes that the pools would plan for next.


def workload_key(pod: Pod) -> str:
    """Return what a pod has in common with its replacement: its namespace and its controller."""
    controller = pod.shape.controller
    return f"{pod.namespace}/{controller.name if controller else pod.name}"
