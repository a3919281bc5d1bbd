"""Keep each ReservationSet at its number of members, and replace those of an older template.

A set takes no step while one of its creates or deletes is in flight. A create that may have been
lost is repeated under the same name, so neither a stale view nor a restart makes a set too long.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count, islice

import msgspec
from msgspec.structs import asdict, replace

from moorage.api.actions import Create, Delete, Notice, Outcome, Patch, Result
from moorage.api.core.pod import Pod
from moorage.api.errors import FieldError
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Condition, Json, Key, Object, find_condition
from moorage.api.meta.wire import Wire
from moorage.api.moorage import reservation_set as api
from moorage.api.moorage.reservation_set import REVISION, SET_LABEL, ReservationSet
from moorage.ledger.workqueue import WorkQueue
from moorage.ledger.writes import Writes
from moorage.reservations import status
from moorage.reservations.cache import ReservationCache
from moorage.reservations.owners import fullness

_USUAL_SCHEDULER = "moorage"
_MOST_CREATES = 500
# A member that the watch has not shown by then may have been deleted while it was cut off.
_CREATE_TIMEOUT_SECONDS = 15
# How long pods wait for a member that is on its way, so that they do not take its room.
_HOLD_BACK_SECONDS = 2


class _PodSpec(Wire, frozen=True):
    scheduler_name: str = ""


class _Pod(Wire, frozen=True):
    spec: _PodSpec | None = None


@dataclass
class _State:
    """What the controller knows of one set."""

    owner: ReservationSet
    # The names of members that were asked for and not yet seen, each with the time to ask again.
    unseen: dict[str, float] = field(default_factory=dict)
    create_error: str = ""
    template: tuple[Json, Reservation] | FieldError | None = None  # None until it is worked out.


class SetController:
    def __init__(
        self, cache: ReservationCache, writes: Writes, scheduler_names: frozenset[str] | None
    ) -> None:
        self._cache, self._writes, self._served = cache, writes, scheduler_names
        self.queue: WorkQueue[str] = WorkQueue(writes)  # It holds the names of sets.
        self._states: dict[str, _State] = {}
        self._workloads: dict[tuple[type[Object], Key], Object] = {}
        self._defaults: dict[tuple[type[Object], Key], api.PodDefaults] = {}
        self._by_name: dict[str, Reservation] = {}
        self._members: dict[str, dict[str, Reservation]] = {}  # By set, those that have not ended.
        self._asked_by: dict[str, _State] = {}  # By the name of a member that is not yet seen.
        # Until when pods are held back: by the name of a new member, and the uid of an ending one.
        self._coming: dict[str, float] = {}
        self._ending: dict[str, float] = {}

    @property
    def held_back_until(self) -> float:
        return max((-math.inf, *self._coming.values(), *self._ending.values()))

    def observe_set(self, owner: ReservationSet, exists: bool) -> None:
        if exists:
            state = self._states.setdefault(owner.name, _State(owner))
            if state.owner.spec != owner.spec:
                state.template = None
            state.owner = owner
            self.queue.add(owner.name)
        elif gone := self._states.pop(owner.name, None):
            for name in list(gone.unseen):
                self._stop_expecting(name)
            self.queue.forget(owner.name)

    def observe_workload(self, workload: Object, exists: bool) -> None:
        identity = type(workload), workload.key
        self._workloads[identity] = workload
        if not exists:
            del self._workloads[identity]
        for name, state in self._states.items():
            if (target := state.owner.spec.target) and target.identity == identity:
                state.template = None
                self.queue.add(name)

    def observe_defaults(self, defaults: api.PodDefaults, exists: bool) -> None:
        identity = type(defaults), defaults.key
        self._defaults[identity] = defaults
        if not exists:
            del self._defaults[identity]
        for name, state in self._states.items():
            if (target := state.owner.spec.target) and defaults.namespace in ("", target.namespace):
                state.template = None
                self.queue.add(name)

    def observe_reservation(self, reservation: Reservation, exists: bool) -> None:
        name = reservation.name
        if (before := self._by_name.pop(name, None)) and (old := before.labels.get(SET_LABEL)):
            self._members.get(old, {}).pop(name, None)
            if not self._members.get(old):
                self._members.pop(old, None)
            self.queue.add(old)
        if exists:
            self._by_name[name] = reservation
            if state := self._asked_by.get(name):
                state.create_error = ""
                self._stop_expecting(name)
                self.queue.add(state.owner.name)
        if not exists or reservation.ended or reservation.terminating:
            self._ending.pop(reservation.uid, None)
        elif set_name := reservation.labels.get(SET_LABEL):
            self._members.setdefault(set_name, {})[name] = reservation
            self.queue.add(set_name)

    def enqueue_set_of(self, reservation: Reservation) -> None:
        if name := reservation.labels.get(SET_LABEL):
            self.queue.add(name)

    def learn(self, outcome: Outcome) -> None:
        """Take note of how the create of a member ended."""
        name = outcome.action.target.name
        if outcome.result is not Result.DONE and (state := self._asked_by.get(name)):
            self._coming.pop(name, None)
            if outcome.result is Result.REJECTED:
                state.create_error = outcome.error or "the API server did not accept it"
                self.queue.add(state.owner.name)

    def expect_end(self, reservation: Reservation, now: float) -> None:
        """Take note that a reservation is about to end, so that its set will replace it."""
        if reservation.labels.get(SET_LABEL) in self._states:
            self._ending.setdefault(reservation.uid, now + _HOLD_BACK_SECONDS)

    def holds_back(self, pod: Pod) -> bool:
        """Say whether the pod must wait, because reservations are placed before pods.

        Owners do not wait for a replacement, or a burst of them would start one at a time.
        """
        if not ((self._coming or self._ending) and len(self._writes)):
            return False
        return bool(self._coming) or not any(self._cache.owners.rules_for(pod))

    def resync(self) -> None:
        for name in self._states:
            self.queue.add(name)

    def run(self, now: float) -> list[str]:
        """Reconcile the queued sets, and return the uids of the members that are being deleted."""
        self._coming = {name: until for name, until in self._coming.items() if until > now}
        self._ending = {uid: until for uid, until in self._ending.items() if until > now}
        self.queue.advance(now)
        deleted: list[str] = []
        for state in filter(None, map(self._states.get, self.queue.pop_all())):
            if self._is_ours(state.owner) and not state.owner.terminating:
                deleted += self._review(state, now)
        return deleted

    def _review(self, state: _State, now: float) -> list[str]:
        owner, template = state.owner, self._template_of(state, now)
        members = [held for _, held in sorted(self._members.get(owner.name, {}).items())]
        revision = None if isinstance(template, Condition) else template[1].labels[REVISION]
        # Without a template to compare them with, all members count as current.
        outdated = [held for held in members if revision and held.labels.get(REVISION) != revision]
        old_uids = {held.uid for held in outdated}
        waiting = [held for held in members if not held.node and held.uid not in old_uids]
        can_replace = any(not self._use(held)[0] for held in outdated)
        # The one extra member is made only when no new one waits, and stays while it is Pending.
        extra = waiting[:1] if can_replace else []
        surplus = len(members) - len(extra) - owner.spec.replicas
        missing = owner.spec.replicas - len(members) + (can_replace and not waiting)
        deleted: list[str] = []
        if not self._is_busy(state, members, now):
            if surplus > 0:
                others = [held for held in members if held not in extra]
                others.sort(key=lambda held: self._keep_rank(held, held.uid not in old_uids))
                deleted = self._delete(owner, others[:surplus])
            elif missing > 0 and not isinstance(template, Condition):
                self._create(state, *template, missing, now)
        conditions = [template] if isinstance(template, Condition) else []
        if state.create_error and missing > 0 and not conditions:
            conditions.append(_failure("FailedCreate", state.create_error))
        if outdated:
            conditions.append(_not_updated(len(outdated), extra, can_replace=can_replace))
        self._report(owner, members, len(outdated), conditions, now)
        return deleted

    def _template_of(self, state: _State, now: float) -> tuple[Json, Reservation] | Condition:
        """Return what a new member is made from, or the condition that says why none can be."""
        owner, target = state.owner, state.owner.spec.target
        workload = self._workloads.get(target.identity) if target else None
        if state.template is None:
            try:
                state.template = api.member_template(owner, workload, self._defaults.values())
            except FieldError as error:
                state.template = error
        if isinstance(state.template, FieldError):
            reason = api.WORKLOAD_NOT_FOUND if target and not workload else "InvalidTemplate"
            return _failure(reason, str(state.template))
        member = state.template[1]
        if member.ttl and self.queue.has_come(owner.name, member.expires, now):
            return _failure("Expired", "spec.template.spec.expires has passed")
        return state.template

    def _is_busy(self, state: _State, members: list[Reservation], now: float) -> bool:
        """Say whether a create or a delete may still change the set. If so, look again later."""
        name, writes, is_busy = state.owner.name, self._writes, False
        for member_name, deadline in state.unseen.items():
            uid = _create_id(member_name)
            if writes.in_flight(uid) and self.queue.has_come(name, deadline, now):
                writes.forget(uid)
            is_busy |= not self.queue.can_write(name, uid)
        for member in members:
            if isinstance(writes.in_flight(member.uid), Delete):
                self.queue.add_when_written(name, member.uid)
                is_busy = True
        return is_busy

    def _create(
        self, state: _State, document: Json, member: Reservation, missing: int, now: float
    ) -> None:
        owner, pod = state.owner, document["spec"]["template"]
        scheduler = _named_scheduler(owner) or self._own_scheduler()
        pod = pod | {"spec": pod.get("spec", {}) | {"schedulerName": scheduler}}
        spec = document["spec"] | {"template": pod}
        names = chain(list(state.unseen), self._free_names(owner))
        for name in list(islice(names, 1 if state.create_error else min(missing, _MOST_CREATES))):
            if name not in state.unseen:
                self._coming[name] = now + _HOLD_BACK_SECONDS
            state.unseen[name], self._asked_by[name] = now + _CREATE_TIMEOUT_SECONDS, state
            named = document | {"metadata": {"name": name, **document["metadata"]}, "spec": spec}
            target = replace(member, name=name, uid=_create_id(name))
            self.queue.send(owner.name, Create(target, named))
            self.queue.add_at(owner.name, state.unseen[name])

    def _free_names(self, owner: ReservationSet) -> Iterator[str]:
        stem = f"{owner.name}-{hashlib.sha256(owner.uid.encode()).hexdigest()[:5]}"
        names = (f"{stem}-{number}" for number in count())
        return (name for name in names if name not in self._by_name and name not in self._asked_by)

    def _stop_expecting(self, name: str) -> None:
        del self._asked_by.pop(name).unseen[name]
        self._coming.pop(name, None)
        self._writes.forget(_create_id(name))

    def _delete(self, owner: ReservationSet, members: list[Reservation]) -> list[str]:
        return [held.uid for held in members if self.queue.send(owner.name, Delete(held))]

    def _keep_rank(self, member: Reservation, is_current: bool) -> tuple[object, ...]:
        """Return a sort key: Pending members first, then the emptiest, the outdated, the newest."""
        # A Pending member may have room that is decided on, but its placement can still fail.
        room = any(self._cache.holds_of(member.uid)), bool(member.node)
        return room, self._use(member), is_current, -member.created, member.name

    def _use(self, member: Reservation) -> tuple[bool, int]:
        """Return whether a member has owners, even ones on their way, and how full it is."""
        for hold in self._cache.holds_of(member.uid):
            if hold.members or hold.promised:
                return True, fullness(hold.usable, hold.allocated, {})
        return False, 0

    def _report(
        self,
        owner: ReservationSet,
        members: list[Reservation],
        outdated: int,
        conditions: list[Condition],
        now: float,
    ) -> None:
        wanted = api.ReservationSetStatus(
            replicas=len(members),
            available_replicas=sum(bool(member.node) for member in members),
            updated_replicas=len(members) - outdated,
            selector=f"{SET_LABEL}={owner.name}",
            conditions=status.stamped(owner.status.conditions, conditions, now),
        )
        if wanted == owner.status:
            return
        # Zeros are spelt out, for kubectl's columns and to overwrite the old counts.
        names = (entry.encode_name for entry in msgspec.structs.fields(wanted))
        fields = dict(zip(names, msgspec.to_builtins(list(asdict(wanted).values())), strict=True))
        fields["conditions"] = list(fields["conditions"]) or None
        self.queue.send(owner.name, Patch(owner, {"status": fields}, status=True))
        if failure := find_condition(wanted.conditions, api.REPLICA_FAILURE):
            self._writes.notify(Notice(owner, failure.reason, failure.message))

    def _is_ours(self, owner: ReservationSet) -> bool:
        named = _named_scheduler(owner)
        return not named or self._served is None or named in self._served

    def _own_scheduler(self) -> str:
        served = self._served or {_USUAL_SCHEDULER}
        return _USUAL_SCHEDULER if _USUAL_SCHEDULER in served else min(served)


def _named_scheduler(owner: ReservationSet) -> str:
    try:
        spec = msgspec.json.decode(owner.spec.template.spec.template, type=_Pod).spec
    except msgspec.ValidationError:  # The set's status reports it.
        return ""
    return spec.scheduler_name if spec else ""


def _failure(reason: str, message: str) -> Condition:
    return Condition(api.REPLICA_FAILURE, "True", reason, message)


def _not_updated(outdated: int, extra: list[Reservation], *, can_replace: bool) -> Condition:
    opening = f"Members of an older template stay ({outdated:,})"
    if extra:
        message = f"{opening} while the new member {extra[0].name} is Pending"
        return Condition("Updated", "False", "ReplacementPending", message)
    if can_replace:
        return Condition("Updated", "False", "Replacing", f"{opening} until they are replaced")
    return Condition("Updated", "False", "MembersInUse", f"{opening} while they have owners")


def _create_id(name: str) -> str:
    """Return what stands for a uid in the create of a member."""
    return f"member/{name}"
