"""Build a reservation's status. Its owners and totals come from the pods, not from the old one."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from moorage.api.actions import Patch
from moorage.api.core.pod import UNSCHEDULABLE, Pod
from moorage.api.koordinator.reservation import (
    AVAILABLE,
    FAILED,
    PENDING,
    SUCCEEDED,
    ObjectReference,
    Reservation,
    ReservationStatus,
)
from moorage.api.meta.objects import Condition, find_condition
from moorage.api.meta.quantity import format_resources
from moorage.api.meta.times import format_time
from moorage.ledger.holds import Hold, share

_SCHEDULED = Condition("Scheduled", "True", "Scheduled")


def pending(reservation: Reservation, message: str, now: float) -> ReservationStatus:
    unschedulable = Condition("Scheduled", "False", UNSCHEDULABLE, message)
    return ReservationStatus(PENDING, _conditions(reservation, [unschedulable], now))


def available(
    reservation: Reservation, node: str, owners: Iterable[Pod], now: float
) -> ReservationStatus:
    ready = Condition("Ready", "True", AVAILABLE, reservation.owner_problem)
    conditions = _conditions(reservation, [_SCHEDULED, ready], now)
    return _placed(reservation, AVAILABLE, conditions, node, owners)


def succeeded(reservation: Reservation, owners: Iterable[Pod], now: float) -> ReservationStatus:
    conditions = _conditions(reservation, [_SCHEDULED, Condition("Ready", "False", SUCCEEDED)], now)
    return _placed(reservation, SUCCEEDED, conditions, reservation.node, owners)


def failed(reservation: Reservation, now: float) -> ReservationStatus:
    kept = [old for old in reservation.status.conditions if old.type != "Ready"]
    expired = _conditions(reservation, [Condition("Ready", "False", "Expired")], now)
    return replace(reservation.status, phase=FAILED, conditions=(*kept, *expired))


def stored_members(hold: Hold) -> list[Pod]:
    """Return the members that the API server is known to have bound and annotated."""
    members = hold.members.values()
    return [
        info.pod for info in members if info.pod.node and info.pod.allocation == info.allocation
    ]


def patch(reservation: Reservation, status: ReservationStatus) -> Patch:
    """Return a merge patch to this status, with nulls for the keys that must go."""
    before, after = msgspec.to_builtins(reservation.status), msgspec.to_builtins(status)
    changed = dict.fromkeys(before) | after
    for field in ("allocatable", "allocated"):
        if field in after:
            changed[field] = dict.fromkeys(before.get(field, ())) | after[field]
    return Patch(reservation, {"status": changed}, status=True)


def _placed(
    reservation: Reservation,
    phase: str,
    conditions: tuple[Condition, ...],
    node: str,
    owners: Iterable[Pod],
) -> ReservationStatus:
    owners = sorted(owners, key=lambda pod: pod.uid)
    totals = {
        name: total
        for name in reservation.allocatable
        if (total := sum(share(pod.shape.needs.requests, name) for pod in owners))
    }
    stored = reservation.status
    is_sized = reservation.node and stored.allocatable
    return ReservationStatus(
        phase,
        conditions,
        node,
        allocatable=stored.allocatable
        if is_sized
        else {**format_resources(reservation.allocatable)},
        allocated=stored.allocated
        if totals == reservation.allocated
        else {**format_resources(totals)},
        current_owners=tuple(
            ObjectReference(namespace=pod.namespace, name=pod.name, uid=pod.uid) for pod in owners
        ),
    )


def _conditions(
    reservation: Reservation, wanted: list[Condition], now: float
) -> tuple[Condition, ...]:
    """Add timestamps to the conditions, keeping the stored ones where nothing has changed."""

    def stamped(condition: Condition) -> Condition:
        stored = find_condition(reservation.status.conditions, condition.type) or Condition()
        if replace(stored, last_probe_time="", last_transition_time="") == condition:
            return stored
        time = format_time(now)
        since = stored.last_transition_time if stored.status == condition.status else ""
        return replace(condition, last_probe_time=time, last_transition_time=since or time)

    return tuple(map(stamped, wanted))
