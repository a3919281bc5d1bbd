"""What the engine asks to have done.

Each action is one write to `target`, and must be made conditional on the uid and resourceVersion
of `target`. That gives the engine its one rule for writes in flight: once the watch shows any
other version of the object, the write has either landed or never can.
"""

from msgspec import Struct

from moorage.api.core.pod import Pod, PodScheduledCondition
from moorage.api.koordinator.annotations import ADOPTED, ALLOCATED, Allocation
from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Object


class Bind(Struct, frozen=True, gc=False):
    """Give a pod its node and, in the same write, its reservation."""

    target: Pod
    node: str
    allocation: Allocation | None = None

    def annotations(self) -> dict[str, str]:
        # A binding cannot remove an annotation, so those left by an earlier attempt are blanked.
        stale = {ALLOCATED: "", ADOPTED: ""} if self.target.allocation else {}
        return stale | self.allocation.annotations() if self.allocation else stale


class MarkUnschedulable(Struct, frozen=True, gc=False):
    """Say in a pod's status why it waits, and set or clear its nominated node."""

    target: Pod
    condition: PodScheduledCondition
    nominated_node: str = ""


class Preempt(Struct, frozen=True, gc=False):
    """Mark a pod as a disruption target and delete it. This one is guarded by uid alone."""

    target: Pod
    by: Pod


class Patch(Struct, frozen=True, gc=False):
    """A JSON merge patch of an object, or of its status subresource."""

    target: Object
    patch: Json
    status: bool = False
    result: Object | None = None  # The target once patched, if known. It spares a plan a parse.


class Delete(Struct, frozen=True, gc=False):
    target: Object


class Create(Struct, frozen=True, gc=False):
    """Make an object. Its name is the guard: if that is taken, the write is overtaken.

    The uid of `target` only tells this write from others, and is not sent.
    """

    target: Object
    document: Json


class Evict(Struct, frozen=True, gc=False):
    """Ask for a pod's eviction, which a disruption budget may refuse. Guarded by uid alone."""

    target: Pod


Action = Bind | MarkUnschedulable | Preempt | Patch | Delete | Create | Evict
