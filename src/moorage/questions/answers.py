"""Define the answers of `explain` and `fit`, and make refusals from the engine's diagnosis.

`-o json` prints an answer as it is. Subjects are written as a user would give them, and amounts as
a manifest would.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Json, Note
from moorage.api.meta.quantity import format_amount, format_resources
from moorage.api.reasons import FilterRule, LaunchReason
from moorage.api.uncounted import UncountedLoad, Verdict, verdict_of
from moorage.api.wording import counted, listed
from moorage.engine.inspect import Inspector, Rejection, ReservationRoom
from moorage.questions import nvidia
from moorage.questions.plan.bill import Cost
from moorage.questions.plan.plan import Answer
from moorage.questions.plan.usage import why_pod_waits, why_reservation_waits

if TYPE_CHECKING:
    from moorage.simulation.apiserver.quotas import QuotaRefusal

Q = TypeVar("Q", bound="Qualified")

_MOST_KINDS = 3
_MOST_RESERVATIONS = 5


class _Data(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Qualified(_Data, frozen=True, kw_only=True):
    """An answer's verdict, and the caveats of the plan that it was taken from."""

    verdict: Verdict = "fits"
    not_counted: list[UncountedLoad] = []
    notes: list[Note] = []


class Shortfall(_Data, frozen=True, kw_only=True):
    """Describes the node that comes nearest, among those that lack a resource."""

    resource: str
    needed: str
    node: str
    free: str
    reserved: dict[str, str]  # These reservations keep so much idle there for other pods.


class RefusingRule(_Data, frozen=True, kw_only=True):
    """One reason for which some nodes refuse the subject."""

    reason: str  # This is in the scheduler's words.
    nodes: int  # It refuses so many.
    detail: str = ""
    shortfall: Shortfall | None = None


class Refusal(_Data, frozen=True, kw_only=True):
    """Says why a reservation, or pods that ask the same, find no node."""

    cluster: str
    count: int
    requests: dict[str, str]
    message: str  # This is the message of its condition.
    nodes: int  # The cluster has so many.
    gang: str = ""  # Why their gang waits. The other fields are then about `member`.
    member: str = ""  # The first pod of that gang to find no room, once others have taken theirs.
    rules: list[RefusingRule] = []
    reservations: list[str] = []  # Each line gives the state of one that it is an owner of.
    pools: list[str] = []  # Each line says why one launches nothing for it.


class ClusterRoom(_Data, frozen=True, kw_only=True):
    """One member cluster's replicas of a binding, and its room for more."""

    name: str
    assigned: int
    room: int | None  # It is None if there is no limit, or if the cluster is refused.
    is_estimated: bool
    refused: str = ""
    free: dict[str, str] = {}  # An estimate rests on these free amounts in the summary.


class NodeScore(_Data, frozen=True, kw_only=True):
    """The weighted points that one score gave the chosen node and the runner-up."""

    name: str
    weight: int
    points: float
    runner_up: float


class PlacementReason(_Data, frozen=True, kw_only=True):
    """Says why a pod or a reservation is on its node."""

    subject: str
    node: str
    cause: Literal["scores", "input", "reservation", "adoption", "launch", "preemption"]
    story: str
    candidates: int = 0  # So many nodes would have taken it.
    runner_up: str = ""
    scores: list[NodeScore] = []


class Fix(_Data, frozen=True, kw_only=True):
    """A change to the input that was tried, and placed the subject."""

    steps: list[str]
    objects: list[Json]  # Lay these over the input, in this order.
    price: Cost = Cost()  # This is the cost of the nodes that would be launched.
    displaces: int = 0  # So many others then wait, or are preempted.


class Explanation(Qualified, frozen=True, kw_only=True):
    """The answer of `explain`."""

    subject: str
    unit: Literal["pod", "reservation", "replica"]
    placed: int
    pending: int
    is_placed: bool
    message: str = ""  # This is a binding's condition, or says why there is nothing to place.
    nodes: dict[str, int] = {}
    clusters: list[ClusterRoom] = []
    refusals: list[Refusal] = []
    landing: PlacementReason | None = None  # This is about the pod that was placed last.
    fixes: list[Fix] = []
    # A large input is not planned from scratch: each fix is laid over the plan's result instead.
    fixes_tried_on: Literal["input", "plan"] = "input"


class ClusterShare(_Data, frozen=True, kw_only=True):
    """Says where in one cluster the further replicas would go."""

    cluster: str
    on_present_nodes: int = 0
    in_reservations: int = 0
    on_new_nodes: int = 0
    price: Cost = Cost()  # This is the cost of the nodes that would be launched.
    is_estimated: bool = False

    @property
    def replicas(self) -> int:
        return self.on_present_nodes + self.in_reservations + self.on_new_nodes


class FitLimit(_Data, frozen=True, kw_only=True):
    """Says what keeps out the next replica."""

    message: str = ""
    clusters: list[ClusterRoom] = []
    refusals: list[Refusal] = []


class FitResult(Qualified, frozen=True, kw_only=True):
    """The answer of `fit`."""

    subject: str
    replicas: int | None  # It is None if there is no limit.
    gang_size: int = 0  # If whole gangs were counted, each has so many pods.
    unlimited: bool = False
    at_least: bool = False  # Counting stopped at `replicas`.
    shares: list[ClusterShare]  # If there is no limit, these show a sample of the replicas.
    stop: FitLimit | None = None


def qualified(found: Q, plan: Answer, *, good: bool) -> Q:
    """Give an answer its verdict. Load that is not counted might take the room that it found."""
    uncounted = plan.summary.all_uncounted
    verdict = verdict_of(good, uncounted)
    return replace(found, verdict=verdict, not_counted=uncounted, notes=plan.notes)


def refuse_pods(inspector: Inspector, pods: Sequence[Pod], cluster: str) -> list[Refusal]:
    """Return a refusal for each of the commonest messages that these pods wait with."""
    samples = {why_pod_waits(pod): pod for pod in reversed(pods)}
    counts = Counter(map(why_pod_waits, pods)).most_common(_MOST_KINDS)
    return [_refuse_pod(inspector, samples[why], count, cluster) for why, count in counts]


def refuse_by_quota(
    inspector: Inspector, refused: "Sequence[QuotaRefusal]", cluster: str
) -> list[Refusal]:
    """Return a refusal for each of the first few groups of pods that a ResourceQuota keeps out."""
    return [
        Refusal(
            cluster=cluster,
            count=refusal.pods,
            requests=format_resources(refusal.pod.shape.needs.requests),
            message=refusal.message,
            nodes=len(inspector.nodes()),
        )
        for refusal in refused[:_MOST_KINDS]
    ]


def refuse_reservation(inspector: Inspector, reservation: Reservation, cluster: str) -> Refusal:
    diagnosis = inspector.diagnose(reservation)
    return Refusal(
        cluster=cluster,
        count=1,
        requests=format_resources(reservation.allocatable),
        message=why_reservation_waits(reservation),
        nodes=diagnosis.nodes,
        rules=list(map(_rule, diagnosis.rejections)),
        pools=list(map(str, diagnosis.launch_reasons)),
    )


def _refuse_pod(inspector: Inspector, pod: Pod, count: int, cluster: str) -> Refusal:
    diagnosis, is_tried = inspector.diagnose(pod), not pod.shape.needs.spec.scheduling_gates
    message, gang = why_pod_waits(pod), diagnosis.gang if is_tried else None
    if gang:
        pod, is_tried = gang.left[0] if gang.left else pod, bool(gang.left)
    rules = map(_rule, diagnosis.rejections if is_tried else ())
    return Refusal(
        cluster=cluster,
        count=count,
        requests=format_resources(pod.shape.needs.requests),
        message=message,
        nodes=diagnosis.nodes,
        gang=str(gang.reason) if gang else "",
        member=pod.name if gang and gang.left else "",
        rules=[_with_other_gpus(inspector, pod, rule) for rule in rules],
        reservations=list(_reservations(inspector, pod)) if is_tried else [],
        pools=list(_why_no_launch(inspector, pod, diagnosis.launch_reasons)) if is_tried else [],
    )


def _rule(rejection: Rejection) -> RefusingRule:
    reason, shortfall = rejection.reason, None
    if found := rejection.shortfall:
        amount = partial(format_amount, reason.key)
        shortfall = Shortfall(
            resource=reason.key,
            needed=amount(found.needed),
            node=found.node,
            free=amount(found.free),
            reserved={name: amount(idle) for name, idle in found.reserved.items()},
        )
    return RefusingRule(
        reason=str(reason), nodes=rejection.nodes, detail=rejection.detail, shortfall=shortfall
    )


def _why_no_launch(inspector: Inspector, pod: Pod, reasons: list[LaunchReason]) -> Iterator[str]:
    yield from map(str, reasons)
    rules = {reason.mismatch.rule for reason in reasons if reason.mismatch}
    devices = inspector.devices if FilterRule.DEVICES in rules else None
    if devices and (nearest := devices.why_no_type(pod.shape)):
        yield nearest


def _with_other_gpus(inspector: Inspector, pod: Pod, rule: RefusingRule) -> RefusingRule:
    """To a lack of GPUs, add the partitions or time slices that the pod's nodes have instead."""
    if not (rule.shortfall and nvidia.is_gpu(rule.shortfall.resource)):
        return rule
    others = nvidia.describe_others(rule.shortfall.resource, inspector.allowed_nodes(pod))
    return replace(rule, detail=f"{rule.detail} {others}".rstrip())


def _reservations(inspector: Inspector, pod: Pod) -> Iterator[str]:
    """Yield a line for each of the first few reservations that the pod is an owner of."""
    owned = inspector.reservations_for(pod)
    yield from (f"{room.reservation} {_state(room)}" for room in owned[:_MOST_RESERVATIONS])
    if others := owned[_MOST_RESERVATIONS:]:
        yield f"and {counted(len(others), 'more reservation')}"
    if pod.shape.reservation_options.affinity and not owned:
        yield "It must go into a reservation, and is an owner of none"


def _state(room: ReservationRoom) -> str:
    if not room.node:
        return "is itself pending"
    if room.objection:
        return str(room.objection)
    return f"on {room.node} has {listed(room.left)} left, of {listed(room.reservation.usable)}"
