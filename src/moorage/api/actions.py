"""The writes that the engine asks its caller to make, and how they end.

Each action is one write to `target`, and must be made conditional on the uid and resourceVersion of
`target`. That gives the engine its one rule for writes in flight: once the watch shows any other
version of the object, the write has either landed or never can.
"""

from enum import Enum, auto

from msgspec import Struct

from moorage.api.core.pod import Pod, PodScheduledCondition
from moorage.api.gangs.membership import BOUND_WITH, BoundWith
from moorage.api.koordinator.annotations import ADOPTED, ALLOCATED, Allocation
from moorage.api.meta.objects import Json, Object


class Bind(Struct, frozen=True, gc=False):
    """Bind a pod to a node and, in the same write, record the reservation that it uses."""

    target: Pod
    node: str
    allocation: Allocation | None = None
    bound_with: BoundWith | None = None

    def annotations(self) -> dict[str, str]:
        # A binding cannot remove an annotation, so those left by an earlier attempt are blanked.
        stale = {ALLOCATED: "", ADOPTED: ""} if self.target.allocation else {}
        if self.bound_with or self.target.bound_with:
            stale[BOUND_WITH] = str(self.bound_with or "")
        return stale | self.allocation.annotations() if self.allocation else stale


class MarkUnschedulable(Struct, frozen=True, gc=False):
    """Say in a pod's status why it waits, and set or clear its nominated node."""

    target: Pod
    condition: PodScheduledCondition
    nominated_node: str = ""


class Preempt(Struct, frozen=True, gc=False):
    """Mark a pod as a disruption target and delete it. Only its uid is a precondition."""

    target: Pod
    by: Pod


class Patch(Struct, frozen=True, gc=False):
    """Apply a JSON merge patch to an object, or to its status subresource."""

    target: Object
    patch: Json
    status: bool = False
    # This is the patched target, if known, so that a plan need not parse it again.
    result: Object | None = None


class Delete(Struct, frozen=True, gc=False):
    target: Object


class Create(Struct, frozen=True, gc=False):
    """Create an object. The write ends in a conflict if the name is already taken.

    The uid of `target` only tells this write from others, and is not sent.
    """

    target: Object
    document: Json


class Evict(Struct, frozen=True, gc=False):
    """Ask for a pod's eviction, which a PDB may refuse. Only its uid is a precondition."""

    target: Pod


Action = Bind | MarkUnschedulable | Preempt | Patch | Delete | Create | Evict


class Notice(Struct, frozen=True, gc=False):
    """Something to log and to record as an Event about `target`. A repeated one is dropped.

    It is not a write: nothing waits for it, and it may be lost.
    """

    target: Object
    reason: str  # In UpperCamelCase, as an Event's reason is.
    note: str
    is_warning: bool = True
    occurrence: int = 0  # If it is set, the notice is never taken for a repeat of an earlier one.


class Result(Enum):
    DONE = auto()  # It landed, and the watch will show it.
    UNCHANGED = auto()  # It was accepted but changed nothing, so the watch will show nothing.
    CONFLICT = auto()  # The object has changed or gone, and the watch will show how.
    REJECTED = auto()  # It certainly did not land.
    UNKNOWN = auto()  # It may have landed, or may yet.


class Outcome(Struct, frozen=True, gc=False):
    action: Action
    result: Result
    error: str = ""  # What the API server answered, if it refused the write.
