"""Wait a stated time for the rest of a gang's nodes, and then give back those that came.

A claim names the gang that waits for it, and a pool records the gangs that waited in vain. That is
all of the state, so a restart neither lengthens a wait nor shortens the back-off after one.
"""

import json
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from moorage.api.actions import Notice, Patch
from moorage.api.core.pod import Pod
from moorage.api.errors import FieldError
from moorage.api.gangs.membership import GangKey
from moorage.api.karpenter.labels import AWAITED_BY, GANG_BACKOFF
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.times import format_time, parse_time
from moorage.api.meta.wire import decode
from moorage.api.reasons import GANG_TIMED_OUT, LaunchReason, LaunchRule
from moorage.api.wording import counted
from moorage.pools.disruption.candidates import DisruptionCandidate, protected_until
from moorage.pools.disruption.drain import Drains
from moorage.pools.machine import Machine, Phase
from moorage.pools.nodeclaim.deletion import delete_claim
from moorage.pools.nodeclaim.failures import ready_time
from moorage.pools.pacing import FIRST_BACKOFF_SECONDS, backoff_seconds
from moorage.pools.state import PoolState, Task, TaskQueue

_FIRST_BACKOFF_SECONDS = 10 * 60
_LONGEST_BACKOFF_SECONDS = 6 * 60 * 60
_BOOT_SECONDS = 30 * 60  # A claim has this long to register, and then to get ready.
_MEMORY_SECONDS = 24 * 60 * 60
_MOST_RECORDS = 200  # Of one pool, since an object's annotations are limited in size.


class _Timeout(NamedTuple):
    """The last time that a gang's nodes were given back."""

    attempt: int
    time: float
    digest: str  # The terms on which they had been planned.

    def __str__(self) -> str:
        return f"{self.attempt} {format_time(self.time)} {self.digest}"


class GangWaits:
    """Says which gangs keep their room while they are short of their minimum, and ends that."""

    def __init__(self, state: PoolState, tasks: TaskQueue, drains: Drains) -> None:
        self._state, self._ledger, self._tasks, self._drains = state, state.ledger, tasks, drains
        self._seen_revision = -1
        self._machines: dict[GangKey, list[Machine]] = {}
        self._records: dict[str, dict[GangKey, _Timeout]] = {}  # By pool.
        self._backing_off: dict[GangKey, LaunchReason] = {}

    def why_backing_off(self, key: GangKey) -> LaunchReason | None:
        return self._backing_off.get(key)

    def holds_back(self, pod: Pod) -> bool:
        return pod.shape.gang is not None and pod.shape.gang.key in self._backing_off

    def run(self, now: float) -> None:
        self._read_objects()
        last: dict[GangKey, _Timeout] = {}
        for pool, records in self._records.items():
            self._forget_old(self._state.pools[pool], records, now)
            for key, record in records.items():
                last[key] = max(record, last.get(key, record))
        self._backing_off = {
            key: _reason(key, record, ends)
            for key, record in last.items()
            if not self._tasks.has_come(Task.PROVISIONING, ends := self._backoff_ends(record), now)
        }
        waiting = set()
        for key, machines in self._machines.items():
            if self._runs(key):
                for machine in machines:
                    self._release(machine)
            elif key in self._backing_off:
                for machine in machines:
                    self._give_back(key, machine, now)
            else:
                waiting.add(key)
                self._time_out_if_due(key, machines, last.get(key), now)
        self._ledger.nominations.gangs_awaiting_nodes = waiting

    def _read_objects(self) -> None:
        state = self._state
        if self._seen_revision != state.revision:
            self._seen_revision, self._machines = state.revision, defaultdict(list)
            for machine in state.machines:
                if machine.awaited_by and not machine.is_deleted:
                    self._machines[GangKey.parse(machine.awaited_by)].append(machine)
            recording = (pool for pool in state.pools.values() if GANG_BACKOFF in pool.annotations)
            self._records = {pool.name: _records_of(pool) for pool in recording}

    def _runs(self, key: GangKey) -> bool:
        gang = self._ledger.gangs.by_key.get(key)
        return gang is not None and gang.has_started

    def _backoff_ends(self, record: _Timeout) -> float:
        # Whoever has changed the pools or the catalog since may have mended the cause.
        is_current = record.digest == self._state.digest
        longest = _LONGEST_BACKOFF_SECONDS if is_current else FIRST_BACKOFF_SECONDS
        return record.time + backoff_seconds(record.attempt, _FIRST_BACKOFF_SECONDS, longest)

    def _time_out_if_due(
        self, key: GangKey, machines: list[Machine], last: _Timeout | None, now: float
    ) -> None:
        """Record that the gang has waited in vain. Its nodes go once that record is stored."""
        state = self._state
        ends = [
            (_waits_from(machine) + state.pools[machine.pool].gang_timeout, machine.pool)
            for machine in machines
            if machine.pool in state.pools
        ]
        if not (ends and self._tasks.has_come(Task.CLAIMS, min(ends)[0], now)):
            return
        gang, launching = self._ledger.gangs.by_key.get(key), self._ledger.in_flight
        if gang and gang.is_placed and not any(one.row in launching for one in gang.staying()):
            return  # It has its nodes, and is being bound.
        pool = state.pools[min(ends)[1]]
        record = _Timeout(last.attempt + 1 if last else 1, int(now), state.digest)
        if self._write(pool, self._records.get(pool.name, {}) | {key: record}):
            note = (
                f"Gang {key} is still short of its minimum, {pool.gang_timeout:g} seconds after "
                f"its first node came. Moorage gives back {counted(len(machines), 'node')}, and "
                f"launches none for it until {format_time(self._backoff_ends(record))}"
            )
            for target in (pool, *(list(gang.members.values())[:1] if gang else ())):
                self._tasks.writes.notify(Notice(target, GANG_TIMED_OUT, note))

    def _give_back(self, key: GangKey, machine: Machine, now: float) -> None:
        """Delete or drain a machine, unless something else has come to depend on it."""
        # The claim names the gang until the drain is stored, since that write may fail.
        if not machine.claim or (
            machine.node and not self._tasks.can_write(Task.CLAIMS, machine.node.uid)
        ):
            return
        if machine.drain or machine.is_kept_by_user or not self._may_drain(machine, key, now):
            self._release(machine)
        elif machine.node:
            self._drains.start([machine], GANG_TIMED_OUT, now)
        else:
            why = f"gang {key} has not got all of its nodes in time"
            delete_claim(self._tasks, Task.CLAIMS, machine.claim, why)

    def _may_drain(self, machine: Machine, key: GangKey, now: float) -> bool:
        """Say whether the node is unused, or has only pods that came along and can be moved."""
        if not machine.node:
            return True
        candidate, gang = (
            DisruptionCandidate(self._ledger, machine),
            self._ledger.gangs.by_key.get(key),
        )
        others = [
            pod for pod in candidate.pods if pod.node or not (gang and pod.uid in gang.members)
        ]
        # A gang that has gone leaves nodes like any others, which other work may well need.
        return not candidate.holds_a_reservation and all(
            gang
            and pod.shape.controller
            and not pod.shape.gang
            and protected_until(pod, now) <= now
            for pod in others
        )

    def _release(self, machine: Machine) -> None:
        if machine.claim:
            patch = {"metadata": {"annotations": {AWAITED_BY: None}}}
            self._tasks.send(Task.CLAIMS, Patch(machine.claim, patch))

    def _forget_old(self, pool: NodePool, records: dict[GangKey, _Timeout], now: float) -> None:
        kept = {
            key: record
            for key, record in records.items()
            if not self._tasks.has_come(Task.CLAIMS, record.time + _MEMORY_SECONDS, now)
            if not self._runs(key)
        }
        if len(kept) < len(records) or not kept:
            self._write(pool, kept)

    def _write(self, pool: NodePool, records: dict[GangKey, _Timeout]) -> bool:
        newest = sorted(records.items(), key=lambda entry: entry[1].time)[-_MOST_RECORDS:]
        entries = {key.text: str(record) for key, record in newest}
        text = json.dumps(entries, separators=(",", ":"), sort_keys=True) if entries else None
        patch = {"metadata": {"annotations": {GANG_BACKOFF: text}}}
        return self._tasks.send(Task.CLAIMS, Patch(pool, patch))


def _waits_from(machine: Machine) -> float:
    """Return when a node came. One that never does must not keep its gang's room for ever."""
    return ready_time(machine) if machine.phase is Phase.READY else machine.created + _BOOT_SECONDS


def _records_of(pool: NodePool) -> dict[GangKey, _Timeout]:
    """Read a pool's records. Those that Moorage cannot have written are left out."""
    records = {}
    with suppress(FieldError):
        for gang, text in decode(pool.annotations[GANG_BACKOFF], dict[str, str]).items():
            with suppress(FieldError, ValueError):
                attempt, time, digest = text.split()
                record = _Timeout(max(1, int(attempt)), parse_time(time, ""), digest)
                records[GangKey.parse(gang)] = record
    return records


def _reason(key: GangKey, record: _Timeout, ends: float) -> LaunchReason:
    story = f"gang {key} got only some of its nodes (attempt {record.attempt})"
    return LaunchReason(LaunchRule.BACKING_OFF, f"{format_time(ends)}, since {story}")
