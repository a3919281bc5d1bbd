"""Pods, and the shapes that they share."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.api.membership import Membership, Wish
from moorage.api.needs import Needs
from moorage.api.neighbours import Spread, Term
from moorage.api.objects import Kind, Object, OwnerReference, find_controller
from moorage.api.selectors import Labels

UNSCHEDULABLE = "Unschedulable"
GATED = "SchedulingGated"

# A terminating pod has no place in a spread, and nobody can rely on a nominated one being there.
Presence = Literal["present", "terminating", "nominated"]


class Shape(Struct, frozen=True, eq=False, weakref=True, kw_only=True):
    """Everything that decides where a pod may go. Equal pods share one, compared by identity."""

    namespace: str
    labels: Labels
    needs: Needs
    terms: tuple[Term, ...] = ()
    spreads: tuple[Spread, ...] = ()
    claims: tuple[str, ...] = ()  # Names of volume claims, those of ephemeral volumes included.
    ephemeral_claims: tuple[str, ...] = ()
    owners: tuple[OwnerReference, ...] = ()
    wish: Wish = Wish()
    presence: Presence = "present"
    problem: str = ""  # A rule that cannot be evaluated, for which the pod stays pending.
    protected_for: float = 0  # Seconds from its start in which pools must not disrupt it.

    @property
    def controller(self) -> OwnerReference | None:
        return find_controller(self.owners)

    @property
    def stays_with_node(self) -> bool:
        """Whether it is a daemon or static pod, which neither needs a node bought nor moves."""
        controller = self.controller
        return controller is not None and controller.kind in ("DaemonSet", "Node")

    def as_nominated(self) -> "Shape":
        return replace(self, presence="nominated")


class Refusal(Struct, frozen=True, gc=False):
    """The condition `PodScheduled=False`."""

    reason: str
    message: str


class Pod(Object, frozen=True, kw_only=True):
    kind = Kind("", "v1", "Pod", "pods", namespaced=True)

    shape: Shape
    node: str = ""
    phase: str = ""
    started: float = 0  # 0 if it has not.
    not_ready: bool = False  # Its Ready condition is there, and is not True.
    refusal: Refusal | None = None
    nominated_node: str = ""
    membership: Membership | None = None
    generation: int = 0

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.shape.presence == "terminating"

    @property
    def priority(self) -> int:
        return self.shape.needs.priority
