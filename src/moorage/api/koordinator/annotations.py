"""What a pod's labels and annotations say about reservations."""

import msgspec
from msgspec import Struct, field

from moorage.api.core.node import Toleration
from moorage.api.core.pod_spec import REQUIRED
from moorage.api.errors import FieldError
from moorage.api.meta.objects import is_true
from moorage.api.meta.selectors import Labels, NodeTerm
from moorage.api.meta.wire import Wire, decode

KOORDINATOR = "scheduling.koordinator.sh"
ALLOCATED = f"{KOORDINATOR}/reservation-allocated"
AFFINITY = f"{KOORDINATOR}/reservation-affinity"
EXACT_MATCH = f"{KOORDINATOR}/exact-match-reservation"
IGNORED = f"{KOORDINATOR}/reservation-ignored"
PRE_ALLOCATABLE = "pod.koordinator.sh/is-pre-allocatable"
PRE_ALLOCATION_RANK = "pod.koordinator.sh/pre-allocatable-priority"
ADOPTED = "moorage.dev/adopted"

OPTION_ANNOTATIONS = (AFFINITY, EXACT_MATCH, PRE_ALLOCATION_RANK)


class Allocation(Struct, frozen=True, gc=False):
    """Names the reservation in a pod's annotation. It counts only while they share a node."""

    name: str = ""
    uid: str = ""
    adopted: bool = False

    def annotations(self) -> dict[str, str]:
        allocated = msgspec.json.encode({"name": self.name, "uid": self.uid}).decode()
        return {ALLOCATED: allocated, ADOPTED: "true"} if self.adopted else {ALLOCATED: allocated}


class _Terms(Wire, frozen=True):
    reservation_selector_terms: tuple[NodeTerm, ...] = ()


class ReservationAffinity(Wire, frozen=True):
    name: str = ""
    reservation_selector: dict[str, str] = {}
    required: _Terms | None = field(default=None, name=REQUIRED)
    tolerations: tuple[Toleration, ...] = ()


class _ExactMatch(Wire, frozen=True):
    resource_names: tuple[str, ...] = ()


class ReservationOptions(Struct, frozen=True, gc=False):
    """Holds what a pod's labels and annotations ask of reservations."""

    # If this is set, the pod may run only in a reservation that matches it.
    affinity: ReservationAffinity | None = None
    exact_resources: tuple[str, ...] = ()
    ignores: bool = False
    pre_allocation_rank: int = 0


def parse_allocation(annotations: Labels) -> Allocation | None:
    text, adopted = annotations.get(ALLOCATED), is_true(annotations, ADOPTED)
    if not (text or adopted):
        return None
    try:
        named = decode(text or "{}", Allocation)
    except FieldError:
        named = Allocation()  # It names no reservation, so the pod is in none.
    return Allocation(named.name, named.uid, adopted)


def parse_reservation_options(labels: Labels, annotations: Labels) -> ReservationOptions:
    affinity = None
    if AFFINITY in annotations:
        where = f"metadata.annotations.{AFFINITY}"
        affinity = decode(annotations[AFFINITY] or "{}", ReservationAffinity, where)
        terms = affinity.required.reservation_selector_terms if affinity.required else ()
        for index, term in enumerate(terms):
            term.validate(f"{where}.{REQUIRED}.reservationSelectorTerms[{index}]")
    where = f"metadata.annotations.{EXACT_MATCH}"
    exact = decode(annotations.get(EXACT_MATCH) or "{}", _ExactMatch, where)
    rank = parse_integer(annotations.get(PRE_ALLOCATION_RANK, ""))
    return ReservationOptions(affinity, exact.resource_names, is_true(labels, IGNORED), rank or 0)


def parse_integer(text: str) -> int | None:
    """Return the integer in a label or annotation, or None, as Koordinator ignores other text."""
    try:
        return int(text)
    except ValueError:
        return None
