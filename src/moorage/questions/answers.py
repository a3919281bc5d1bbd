"""What `explain` and `fit` find, as plain data. `-o json` prints it as it is.

Subjects are written as a user would give them, and amounts as a manifest would.
"""

from typing import Literal

from msgspec import Struct

from moorage.api.meta.documents import Json
from moorage.questions.plan.result import Cost


class _Data(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class AddedCost(_Data, frozen=True, kw_only=True):
    """Of nodes that would be bought."""

    nodes: int = 0
    hourly: float = 0  # Of those whose price is known.
    unpriced: int = 0

    @staticmethod
    def of(cost: Cost) -> "AddedCost":
        return AddedCost(nodes=cost.nodes, hourly=cost.hourly, unpriced=cost.unpriced)

    @property
    def cost(self) -> Cost:
        return Cost(self.nodes, self.hourly, self.unpriced)


class Shortfall(_Data, frozen=True, kw_only=True):
    """Of the nodes that have too little of a resource, the one that has most."""

    resource: str
    needed: str
    node: str
    free: str
    reserved: dict[str, str]  # What stands idle there for others, by reservation.


class RefusingRule(_Data, frozen=True, kw_only=True):
    reason: str  # In the scheduler's words.
    nodes: int  # How many it refuses.
    detail: str = ""
    shortfall: Shortfall | None = None


class Refusal(_Data, frozen=True, kw_only=True):
    """Why a reservation, or pods that ask the same, find no node."""

    cluster: str
    count: int
    requests: dict[str, str]
    message: str  # Of its condition.
    nodes: int  # In the cluster.
    rules: list[RefusingRule] = []
    reservations: list[str] = []  # The state of each that it is an owner of.
    pools: list[str] = []  # Why each launches nothing for it.


class ClusterRoom(_Data, frozen=True, kw_only=True):
    name: str
    assigned: int
    room: int | None  # For more replicas. None if it is unlimited, or the cluster is refused.
    is_estimated: bool
    refused: str = ""
    free: dict[str, str] = {}  # What its summary leaves of what a replica asks, if estimated.


class NodeScore(_Data, frozen=True, kw_only=True):
    name: str
    weight: int
    points: float  # Weighted.
    runner_up: float


class PlacementReason(_Data, frozen=True, kw_only=True):
    """Why a pod or a reservation is on its node."""

    subject: str
    node: str
    cause: Literal["scores", "input", "reservation", "adoption", "launch", "preemption"]
    story: str
    candidates: int = 0  # Nodes that would have taken it.
    runner_up: str = ""
    scores: list[NodeScore] = []


class Fix(_Data, frozen=True, kw_only=True):
    steps: list[str]
    objects: list[Json]  # To lay over the input, in this order.
    price: AddedCost = AddedCost()
    displaces: int = 0  # Others that then wait, or are preempted.


class Explanation(_Data, frozen=True, kw_only=True):
    subject: str
    unit: Literal["pod", "reservation", "replica"]
    placed: int
    pending: int
    is_placed: bool
    message: str = ""  # A binding's condition, or why there is nothing to place.
    nodes: dict[str, int] = {}
    clusters: list[ClusterRoom] = []
    refusals: list[Refusal] = []
    landing: PlacementReason | None = None  # Of the pod that was placed last.
    fixes: list[Fix] = []
    # A large input is not planned from scratch for each fix. It is laid over the plan's result.
    fixes_tried_on: Literal["input", "plan"] = "input"


class ClusterShare(_Data, frozen=True, kw_only=True):
    """Where in one cluster the further replicas would go."""

    cluster: str
    on_present_nodes: int = 0
    in_reservations: int = 0
    on_new_nodes: int = 0
    price: AddedCost = AddedCost()
    is_estimated: bool = False

    @property
    def replicas(self) -> int:
        return self.on_present_nodes + self.in_reservations + self.on_new_nodes


class FitLimit(_Data, frozen=True, kw_only=True):
    """What keeps out the next replica."""

    message: str = ""
    clusters: list[ClusterRoom] = []
    refusals: list[Refusal] = []


class FitResult(_Data, frozen=True, kw_only=True):
    subject: str
    replicas: int | None  # None if there is no limit.
    unlimited: bool = False
    at_least: bool = False  # Counting stopped at `replicas`.
    shares: list[ClusterShare]  # With no limit, of the replicas that were tried.
    stop: FitLimit | None = None
