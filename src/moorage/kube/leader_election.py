"""Elects one leader among the replicas, with a Lease.

Clocks are never compared between machines. A standby takes over once it has seen the Lease
unchanged for its whole duration. The leader counts that duration from when it sent its last
renewal, so its count ends first, and it starts no write in the last third.
"""

import asyncio
import math
import secrets
import socket
import time
from collections.abc import Callable
from http import HTTPStatus

from msgspec.structs import replace

from moorage.api.meta.objects import Json, Kind
from moorage.api.meta.wire import Wire
from moorage.kube import logs
from moorage.kube.client.rest import ApiError, Client, decode_reply, path_of, precise_time
from moorage.kube.client.throttle import retry_delay

LEASE_SECONDS = 15
RETRY_SECONDS = 0.5  # After a renewal has failed.
_MARGIN_SECONDS = 5
_RENEW_SECONDS = 2
_POLL_SECONDS = 1
_REQUEST_SECONDS = 4
_KIND = Kind("coordination.k8s.io", "v1", "Lease", "leases", namespaced=True)
_FOREIGN_LEASE_PREFIXES = ("kube-", "koord-", "cloud-controller-manager")


class _Spec(Wire, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str = ""
    renew_time: str = ""
    lease_transitions: int = 0


class _Record(Wire, frozen=True):
    metadata: Json
    spec: _Spec = _Spec()


def lease_name(scheduler_name: str) -> str:
    """Return the Lease's name, with a prefix if it could be another program's Lease."""
    is_taken = scheduler_name.startswith(_FOREIGN_LEASE_PREFIXES)
    return f"moorage-{scheduler_name}" if is_taken else scheduler_name


def new_identity() -> str:
    return f"{socket.gethostname()[:100]}_{secrets.token_hex(4)}"


def _clock() -> float:
    """Return a monotonic time that, unlike Linux's usual one, advances during a suspend."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def _now() -> str:
    return precise_time(time.time())


class LeaderElector:
    def __init__(self, client: Client, namespace: str, name: str, identity: str) -> None:
        self.reachable = False  # Whether the last attempt to read or take the Lease was answered.
        self._client = client
        self._namespace = namespace
        self._name = name
        self._identity = identity
        self._record: _Record | None = None
        self._free_at = -math.inf  # From this time on, the last known holder cannot be writing.
        self._held_until = -math.inf

    def __str__(self) -> str:
        return f"{self._namespace}/{self._name}"

    def write_seconds(self) -> float:
        """Return how long a write that starts now may take, or 0 if none may start."""
        left = self._held_until - _clock()
        return left if left > _MARGIN_SECONDS else 0

    async def acquire(self) -> None:
        while True:
            wait: float = _POLL_SECONDS
            try:
                if await self._try_to_acquire():
                    return
                wait = min(wait, self._free_at - _clock())
            except ApiError as error:
                # A conflict only means that another replica took the Lease first.
                self.reachable = error.status == HTTPStatus.CONFLICT
                if not self.reachable:
                    logs.warning("cannot reach the lease", lease=str(self), error=str(error))
                wait = max(wait, retry_delay(error.retry_after))
            await asyncio.sleep(wait)

    async def renew_until_lost(self, on_failure: Callable[[ApiError], object]) -> None:
        wait: float = _RENEW_SECONDS
        while True:
            await asyncio.sleep(min(wait, self._seconds_to_renew()))
            if not self.write_seconds():
                return
            try:
                async with asyncio.timeout(self._seconds_to_renew()):
                    await self._renew()
                wait = _RENEW_SECONDS
            except (ApiError, TimeoutError) as error:
                why = str(error) or "No answer in time"
                logs.warning("cannot renew the lease", lease=str(self), error=why)
                wait = RETRY_SECONDS
                if isinstance(error, ApiError):
                    on_failure(error)

    async def release(self) -> None:
        """Give up the Lease so that a standby can lead at once. No write may be in flight."""
        self._held_until = -math.inf
        try:
            # Read it again, because a cancelled renewal may have changed its version.
            if (record := await self._read()) and record.spec.holder_identity == self._identity:
                await self._write(_Spec("", 1, "", _now(), record.spec.lease_transitions))
                logs.info("released the lease", lease=str(self))
        except ApiError as error:
            logs.warning("cannot release the lease", lease=str(self), error=str(error))

    def _seconds_to_renew(self) -> float:
        return max(0, self.write_seconds() - _MARGIN_SECONDS)

    async def _try_to_acquire(self) -> bool:
        before = self._record
        record = await self._read()
        self.reachable = True
        holder = record.spec.holder_identity if record else ""
        if holder and holder != (before and before.spec.holder_identity):
            logs.info("standing by", lease=str(self), leader=holder)
        if _clock() < self._free_at:
            return False
        now, transitions = _now(), record.spec.lease_transitions + 1 if record else 0
        await self._hold(_Spec(self._identity, LEASE_SECONDS, now, now, transitions))
        return True

    async def _renew(self) -> None:
        assert self._record
        spec = self._record.spec
        try:
            await self._hold(replace(spec, renew_time=_now()))
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            record = await self._read()
            if not record or record.spec.holder_identity != self._identity:
                self._free_at, self._held_until = max(self._free_at, self._held_until), -math.inf
            raise

    async def _hold(self, spec: _Spec) -> None:
        sent = _clock()
        await self._write(spec)
        self._held_until = self._free_at = sent + LEASE_SECONDS

    async def _read(self) -> _Record | None:
        path = path_of(_KIND, self._namespace, self._name)
        try:
            reply = await self._client.request("GET", path, seconds=_REQUEST_SECONDS)
            record = decode_reply(reply, _Record)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            record = None
        # A change restarts the wait. So does a deletion, since the holder writes until it notices.
        if record != self._record and (last := record or self._record):
            is_held = bool(last.spec.holder_identity)
            self._free_at = _clock() + last.spec.lease_duration_seconds * is_held
        self._record = record
        return record

    async def _write(self, spec: _Spec) -> None:
        """Create or update the Lease. This fails if anyone has written it since the last read."""
        metadata = self._record.metadata if self._record else {"name": self._name}
        header = {"apiVersion": _KIND.api_version, "kind": _KIND.name}
        body = header | {"metadata": metadata, "spec": spec}
        method, name = ("PUT", self._name) if self._record else ("POST", "")
        path = path_of(_KIND, self._namespace, name)
        reply = await self._client.request(method, path, body, seconds=_REQUEST_SECONDS)
        self._record = decode_reply(reply, _Record)
