"""Carry out an action once, and say truthfully how it went."""

import asyncio
import math
import time
from collections.abc import Callable
from http import HTTPStatus

from moorage.api.actions import Action, Bind, Create, Evict
from moorage.api.events import Result
from moorage.kube import logs
from moorage.kube.client import JSON, METADATA_ONLY, ApiError, Client, path_of
from moorage.kube.requests import describe, guard_of, requests_for
from moorage.kube.streams import identity_of

_OUTAGE_PAUSE_SECONDS = 1
_CHECK_SECONDS = 5
# A failed guard gives one of these, but so do a missing subresource and an invalid patch.
_PERHAPS_CONFLICT = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


class Writer:
    """`write_seconds` tells how long a write that starts now may take, or 0 to forbid it."""

    def __init__(self, client: Client, write_seconds: Callable[[], float]) -> None:
        self._client = client
        self._write_seconds = write_seconds
        self._paused_until = -math.inf
        self._unanswered = 0
        self._doubt_until = -math.inf

    @property
    def settled(self) -> bool:
        """Whether every write so far has either landed or never will."""
        return not self._unanswered and time.monotonic() >= self._doubt_until

    async def carry_out(self, action: Action) -> Result:
        while (pause := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        target, reply = action.target, b""
        for method, subresource, body, content_type in requests_for(action, time.time()):
            if not (seconds := self._write_seconds()):
                return Result.REJECTED
            name = "" if isinstance(action, Create) else target.name
            path = path_of(target.kind, target.namespace, name, subresource)
            accept = JSON if isinstance(action, Bind | Evict) else METADATA_ONLY
            deadline = time.monotonic() + seconds
            self._unanswered += 1  # If the request is cancelled, it stays so.
            try:
                reply = await self._client.request(
                    method, path, body, content_type=content_type, accept=accept, seconds=seconds
                )
                is_unchanged = identity_of(reply).resource_version == target.version
            except ApiError as error:
                self._unanswered -= 1
                return await self._classify(action, error, deadline)
            self._unanswered -= 1
        return Result.UNCHANGED if is_unchanged else Result.DONE

    async def _classify(self, action: Action, error: ApiError, deadline: float) -> Result:
        if isinstance(action, Create):
            if error.status == HTTPStatus.CONFLICT:
                return Result.CONFLICT
        elif error.status in _PERHAPS_CONFLICT and await self._has_moved_on(action):
            return Result.CONFLICT
        if isinstance(action, Evict) and error.status == HTTPStatus.TOO_MANY_REQUESTS:
            # This is how a disruption budget says no, and no reason to hold other writes back.
            logs.info("eviction refused", **describe(action), error=str(error))
            return Result.REJECTED
        if pause := error.retry_after or (0 if error.status else _OUTAGE_PAUSE_SECONDS):
            self._paused_until = max(self._paused_until, time.monotonic() + pause)
        logs.warning("write failed", **describe(action), error=str(error))
        if not error.may_have_landed:
            return Result.REJECTED
        self._doubt_until = max(self._doubt_until, deadline)
        return Result.UNKNOWN

    async def _has_moved_on(self, action: Action) -> bool:
        target = action.target
        path = path_of(target.kind, target.namespace, target.name)
        try:
            stored = identity_of(
                await self._client.request(
                    "GET", path, accept=METADATA_ONLY, seconds=_CHECK_SECONDS
                )
            )
        except ApiError:
            return True  # It is gone or, if there is no telling, the usual meaning holds.
        now = {"uid": stored.uid, "resourceVersion": stored.resource_version}
        return not guard_of(action).items() <= now.items()
