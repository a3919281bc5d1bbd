"""Turns the engine's actions into API requests, sends them, and reports each result."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from itertools import count
from typing import NamedTuple, assert_never

from moorage.api.actions import (
    Action,
    Bind,
    Create,
    Delete,
    Evict,
    MarkUnschedulable,
    Outcome,
    Patch,
    Preempt,
    Result,
)
from moorage.api.core.pod import Pod
from moorage.api.meta.objects import Json
from moorage.api.meta.times import format_time
from moorage.kube import finalizers, logs
from moorage.kube.client import rest
from moorage.kube.client.rest import JSON, METADATA_ONLY, ApiError, Client, identity_of, path_of
from moorage.kube.client.throttle import retry_delay

# Users' dashboards match these words in metrics and logs, so they do not follow the code's names.
ACTION_LABELS: dict[type[Action], str] = {
    Bind: "bind",
    MarkUnschedulable: "refuse",
    Preempt: "preempt",
    Patch: "patch",
    Delete: "delete",
    Create: "create",
    Evict: "evict",
}
RESULT_LABELS = {
    Result.DONE: "done",
    Result.UNCHANGED: "unchanged",
    Result.CONFLICT: "overtaken",
    Result.REJECTED: "rejected",
    Result.UNKNOWN: "unknown",
}

_OUTAGE_PAUSE_SECONDS = 1
_CHECK_SECONDS = 5
_ATTEMPTS_IF_THROTTLED = 3
# A failed precondition gives one of these, but so do a missing subresource and a bad patch.
_PERHAPS_CONFLICT = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


class WriteRequest(NamedTuple):
    method: str
    subresource: str
    body: Json | bytes
    content_type: str = JSON


class _WithheldError(Exception):
    """A write was not sent, since the Lease is lost or its decision has grown too old."""


class Writer:
    """Carries out actions. `write_seconds` gives a write's time limit, or 0 to forbid writes.

    `on_denial` hears of each binding that the API server or one of its webhooks has refused.
    """

    def __init__(
        self,
        client: Client,
        write_seconds: Callable[[], float],
        on_denial: Callable[[Bind, ApiError], None] = lambda *_: None,
    ) -> None:
        self._client = client
        self._write_seconds = write_seconds
        self._on_denial = on_denial
        self._unanswered = 0
        self._outcome_unknown_until = -math.inf

    @property
    def settled(self) -> bool:
        """Whether every write so far has either been applied or can no longer be."""
        return not self._unanswered and time.monotonic() >= self._outcome_unknown_until

    async def carry_out(self, action: Action, send_by: float = math.inf) -> Outcome:
        """Send the action's requests, but none after `send_by`, which is a monotonic time."""
        try:
            reply = await self._send_all(action, send_by)
            is_unchanged = identity_of(reply).resource_version == action.target.version
        except _WithheldError:
            return Outcome(action, Result.REJECTED)
        except ApiError as error:
            return Outcome(action, await self._classify(action, error), str(error))
        return Outcome(action, Result.UNCHANGED if is_unchanged else Result.DONE)

    async def _send_all(self, action: Action, send_by: float) -> bytes:
        target = action.target
        try:
            for request in requests_for(action, time.time()):
                reply = await self._send_in_turn(action, request, send_by)
        except ApiError as error:
            if not finalizers.is_refused_for_spacing(action, error):
                raise
            path = path_of(target.kind, target.namespace, target.name)
            get = partial(
                self._client.request,
                "GET",
                path,
                accept=finalizers.PROTOBUF,
                seconds=_CHECK_SECONDS,
            )
            stored = await self._client.in_turn(get)
            body = finalizers.with_finalizer(stored, target.uid, target.version)
            request = WriteRequest("PUT", "", body, finalizers.PROTOBUF)
            reply = await self._send_in_turn(action, request, send_by)
        return reply

    async def _send_in_turn(self, action: Action, request: WriteRequest, send_by: float) -> bytes:
        attempts = count(1)
        while True:
            try:
                return await self._client.in_turn(partial(self._send, action, request, send_by))
            except ApiError as error:
                if not error.is_throttled or next(attempts) == _ATTEMPTS_IF_THROTTLED:
                    raise
                await asyncio.sleep(retry_delay(error.retry_after))

    async def _send(self, action: Action, request: WriteRequest, send_by: float) -> bytes:
        seconds, started = self._write_seconds(), time.monotonic()
        if not seconds or started > send_by:
            raise _WithheldError
        target = action.target
        name = "" if isinstance(action, Create) else target.name
        self._unanswered += 1  # A cancelled request stays counted, as it may still be applied.
        try:
            reply = await self._client.request(
                request.method,
                path_of(target.kind, target.namespace, name, request.subresource),
                request.body,
                content_type=request.content_type,
                accept=JSON if isinstance(action, Bind | Evict) else METADATA_ONLY,
                seconds=seconds,
                # Even after a slow step, no request leaves past its time limit or the Lease.
                may_send=lambda: time.monotonic() < started + seconds and self._write_seconds(),
            )
        except ApiError as error:
            self._unanswered -= 1
            if error.may_have_landed:
                self._outcome_unknown_until = max(self._outcome_unknown_until, started + seconds)
            raise
        self._unanswered -= 1
        return reply

    async def _classify(self, action: Action, error: ApiError) -> Result:
        if isinstance(action, Create):
            if error.status == HTTPStatus.CONFLICT:
                return Result.CONFLICT
        elif error.status in _PERHAPS_CONFLICT and await self._preconditions_failed(action):
            return Result.CONFLICT
        if not error.is_throttled:
            if isinstance(action, Evict) and error.status == HTTPStatus.TOO_MANY_REQUESTS:
                # A PodDisruptionBudget refuses with 429. That is no overload, so writes go on.
                logs.info("eviction refused", **describe(action), error=str(error))
                return Result.REJECTED
            if pause := error.retry_after or (0 if error.status else _OUTAGE_PAUSE_SECONDS):
                self._client.throttle.pause(pause)
            # A webhook that fails gives 500. Higher codes are about the server, not the pod.
            elif isinstance(action, Bind) and error.status <= HTTPStatus.INTERNAL_SERVER_ERROR:
                self._on_denial(action, error)
        logs.warning("write failed", **describe(action), error=str(error))
        return Result.UNKNOWN if error.may_have_landed else Result.REJECTED

    async def _preconditions_failed(self, action: Action) -> bool:
        target = action.target
        path = path_of(target.kind, target.namespace, target.name)
        get = partial(
            self._client.request, "GET", path, accept=METADATA_ONLY, seconds=_CHECK_SECONDS
        )
        try:
            stored = identity_of(await self._client.in_turn(get))
        except ApiError:
            return True  # The object is gone or cannot be read. A conflict is the likeliest cause.
        now = {"uid": stored.uid, "resourceVersion": stored.resource_version}
        return not preconditions_of(action).items() <= now.items()


def preconditions_of(action: Action) -> Json:
    """Return the metadata that the target must still have for the action to be applied."""
    if isinstance(action, Preempt | Evict):
        return {"uid": action.target.uid}
    return {"uid": action.target.uid, "resourceVersion": action.target.version}


def requests_for(action: Action, now: float) -> list[WriteRequest]:
    preconditions, name = preconditions_of(action), action.target.name
    options = {"preconditions": preconditions}
    match action:
        case Bind():
            metadata = {"name": name, "annotations": action.annotations(), **preconditions}
            body: Json = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata}
            body["target"] = {"kind": "Node", "name": action.node}
            return [WriteRequest("POST", "binding", body)]
        case MarkUnschedulable():
            return [_pod_status(_unschedulable_status(action, now), preconditions)]
        case Preempt():
            marking = _pod_status(_preempted_status(action, now), preconditions)
            return [marking, WriteRequest("DELETE", "", options)]
        case Patch(patch=patch):
            body = patch | {"metadata": patch.get("metadata", {}) | preconditions}
            subresource = "status" if action.status else ""
            return [WriteRequest("PATCH", subresource, body, rest.MERGE_PATCH)]
        case Delete():
            return [WriteRequest("DELETE", "", options)]
        case Create(document=document):
            return [WriteRequest("POST", "", document)]
        case Evict():
            metadata = {"name": name, "namespace": action.target.namespace}
            body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
            return [WriteRequest("POST", "eviction", body | {"deleteOptions": options})]
        case _:
            assert_never(action)


def describe(action: Action) -> Json:
    """Return the log fields that describe an action."""
    fields: Json = {"action": ACTION_LABELS[type(action)], "object": str(action.target)}
    match action:
        case Bind(node=node, allocation=allocation):
            fields |= {"node": node, "reservation": allocation and allocation.name}
        case MarkUnschedulable(condition=condition):
            fields |= {"why": condition.message, "nominated_node": action.nominated_node}
        case Preempt():
            fields |= {"node": action.target.node, "by": str(action.by)}
        case Evict():
            fields |= {"node": action.target.node}
        case Patch():
            fields |= {"patch": action.patch}
        case Create(document=document):
            fields |= {"spec": document.get("spec")}
    return {name: value for name, value in fields.items() if value}


def _unschedulable_status(action: MarkUnschedulable, now: float) -> Json:
    pod, why = action.target, action.condition
    condition = _condition(pod, "PodScheduled", "False", why.reason, why.message)
    if pod.condition is None:
        condition["lastTransitionTime"] = format_time(now)
    return {"conditions": [condition], "nominatedNodeName": action.nominated_node or None}


def _preempted_status(action: Preempt, now: float) -> Json:
    why = f"{action.by.shape.needs.scheduler}: making room for a pod of higher priority"
    condition = _condition(action.target, "DisruptionTarget", "True", "PreemptionByScheduler", why)
    return {"conditions": [condition | {"lastTransitionTime": format_time(now)}]}


def _condition(pod: Pod, name: str, status: str, reason: str, message: str) -> Json:
    condition = {"type": name, "status": status, "reason": reason, "message": message}
    return {**condition, "observedGeneration": pod.generation or None}


def _pod_status(status: Json, preconditions: Json) -> WriteRequest:
    # A strategic patch merges conditions by their type, and so leaves the others alone.
    body = {"metadata": preconditions, "status": status}
    return WriteRequest("PATCH", "status", body, rest.STRATEGIC_PATCH)
