"""Why claims cannot be allocated on a node, as values. Their words are made last."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from moorage.api.resource.claims import MAX_DEVICES, DeviceConstraint, DeviceRequest
from moorage.api.resource.slices import Device
from moorage.api.wording import counted


class RefusalCause(Enum):
    SHORTAGE = auto()  # A request lacks devices even if it has the node to itself.
    COMBINATION = auto()  # Each request has its devices, but not together or under a constraint.
    SEARCH_LIMIT = auto()
    NO_CLASS = auto()
    NOT_UNDERSTOOD = auto()
    # From here on, kube-scheduler reports an error.
    INVALID_POOL = auto()  # This one alone does not keep the pod from other nodes.
    SELECTOR_ERROR = auto()
    CLASS_ERROR = auto()
    INCOMPLETE_POOL = auto()
    TOO_MANY_DEVICES = auto()
    ALL_AGAINST_CONSTRAINT = auto()


_WORDS = {
    RefusalCause.NO_CLASS: "request {request}: device class {detail} does not exist",
    RefusalCause.NOT_UNDERSTOOD: "{claim}: {detail}",
    RefusalCause.INVALID_POOL: "pool {detail}",
    RefusalCause.SELECTOR_ERROR: "{claim}: {detail}",
    RefusalCause.CLASS_ERROR: "class {detail}",
    RefusalCause.INCOMPLETE_POOL: "{claim}, request {request}: asks for all devices, but resource "
    "pool {detail} is currently being updated",
    RefusalCause.TOO_MANY_DEVICES: "{claim}: number of requested devices {detail} exceeds the "
    f"claim limit of {MAX_DEVICES}",
    RefusalCause.ALL_AGAINST_CONSTRAINT: "{claim}, request {request}: cannot add device {detail} "
    "because a claim constraint would not be satisfied",
    RefusalCause.SEARCH_LIMIT: "{claim}: the search for devices reached its limit",
}


class RequestTally(NamedTuple):
    """What became of a node's devices for one request. Each count is within the one before."""

    request: DeviceRequest
    on_node: int
    in_class: int
    matched: int  # They pass the request's selectors, and are large enough.
    taken: int  # Of the matched, these are in use, or overlap with a device that is.
    tainted: int  # Of the matched, these are free but have a taint that is not tolerated.
    selector: str = ""  # The request's selector that refused the most devices, if any did.
    too_small: int = 0  # These pass the selectors, but can never give the capacity asked for.
    refused: Sequence[Device] = ()  # The devices that `selector` refused.

    @property
    def free(self) -> int:
        return self.matched - self.taken - self.tainted

    def _refused_by(self) -> str:
        if not self.refused:
            return ""
        from moorage.api.resource.selectors import describe_refusal  # It imports CEL.

        return f"refused by {describe_refusal(self.selector, self.refused)}"

    def __str__(self) -> str:
        request, class_name = self.request, self.request.criteria.class_name
        wanted = counted(request.count, "device") if request.count else "all matching devices"
        asks = f"request {request.name} needs {wanted} of class {class_name}"
        if not self.in_class:
            return f"{asks}, and the node has none"
        refused = self.in_class - self.matched - self.too_small
        parts = (
            (len(self.refused), self._refused_by()),
            (refused - len(self.refused), "refused by other selectors"),
            (self.too_small, "too small"),
            (self.taken, "taken"),
            (self.tainted, "tainted"),
        )
        counts = [f"{count} {words}" for count, words in parts if count] + [f"{self.free} free"]
        return f"{asks}, and the node has {self.in_class}: {', '.join(counts)}"


class DeviceRefusal(NamedTuple):
    cause: RefusalCause
    claim: int = 0  # Its position among the claims that were asked for.
    request: str = ""
    detail: str = ""  # The class, pool, device or error that the cause is about.
    tallies: tuple[RequestTally, ...] = ()  # One for each of the request's alternatives.
    constraint: DeviceConstraint | None = None  # One that the search ran into.

    @property
    def is_error(self) -> bool:
        return self.cause.value >= RefusalCause.INVALID_POOL.value

    @property
    def ends_attempt(self) -> bool:
        """Whether the pod may go to no other node either, as in kube-scheduler."""
        return self.is_error and self.cause is not RefusalCause.INVALID_POOL

    @property
    def nearness(self) -> tuple[bool, int, int, int]:
        """A rank that is higher for a node that comes nearer to serving the claims."""
        best = max((tally.free, tally.matched, tally.in_class) for tally in self.tallies)
        return self.cause is RefusalCause.COMBINATION, *best

    def detail_of(self, claim: str) -> str:
        """Describe a refusal that has tallies."""
        words = f"for {claim}, {'; '.join(map(str, self.tallies))}"
        if self.cause is not RefusalCause.COMBINATION:
            return words
        if not (rule := self.constraint):
            return f"{words}; but those overlap, or the pod's other requests need them"
        how = "differ" if rule.is_distinct else "agree"
        return f"{words}; but too few of those {how} in {rule.attribute}"

    def message(self, claim: str) -> str:
        """Return kube-scheduler's words. `claim` names the claim, as in `claim shop/gpu`."""
        words = _WORDS.get(self.cause, "cannot allocate all claims")
        return words.format(claim=claim, request=self.request, detail=self.detail)
