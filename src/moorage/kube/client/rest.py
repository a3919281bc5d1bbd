"""Sends requests to one API server. Only a 401 is retried here, with a renewed credential."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import Self, TypeVar, TypeVarTuple
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from msgspec import Raw
from yarl import URL

from moorage.api.errors import FieldError, MoorageError
from moorage.api.meta.objects import Key, Kind
from moorage.api.meta.wire import Wire, decode
from moorage.kube.client.connection import Connection, Credential, CredentialError
from moorage.kube.client.fast_post import (
    KEEP_ALIVE_SECONDS,
    ConnectError,
    FastPostClient,
    MaySend,
    Reply,
    check_may_send,
)
from moorage.kube.client.proxy import proxy_from_environment, without_passwords
from moorage.kube.client.throttle import Throttle

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
METADATA_ONLY = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"

_FIRST_FAILURE = 300  # Redirects are not followed.
_NOT_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    ConnectError,
    CredentialError,
)
_LONGEST_RETRY_AFTER_SECONDS = 60
_encode = msgspec.json.Encoder().encode
_OPEN_STREAM_SECONDS = 20
_SILENT_SECONDS = 4


class ApiError(MoorageError):
    """A request failed. If `status` is 0 no answer came, so it may still have been applied."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        sent: bool = True,
        retry_after: float = 0,
        is_throttled: bool = False,
        timed_out: bool = False,
    ) -> None:
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status = status
        self.retry_after = retry_after
        self.is_throttled = is_throttled  # It is a 429, and not a disruption budget's.
        self.timed_out = timed_out
        self.may_have_landed = sent and not _FIRST_FAILURE <= status < 500


class _Cause(Wire, frozen=True):
    reason: str = ""


class _Details(Wire, frozen=True):
    causes: tuple[_Cause, ...] = ()


class ApiStatus(Wire, frozen=True):
    code: int = 0
    message: str = ""
    details: _Details = _Details()


def path_of(kind: Kind, namespace: str = "", name: str = "", subresource: str = "") -> str:
    """Return the URL path of one object, or of a kind's collection if `name` is empty."""
    path = f"/apis/{kind.api_version}" if kind.group else f"/api/{kind.version}"
    if namespace:
        path += f"/namespaces/{quote(namespace, safe='')}"
    return "/".join(filter(None, (path, kind.plural, quote(name, safe=""), subresource)))


def decode_reply(reply: Raw | bytes, into: type[T]) -> T:
    try:
        return decode(reply, into)
    except FieldError as error:
        raise ApiError(0, f"The answer is not a Kubernetes API server's: {error}") from None


def precise_time(seconds: float) -> str:
    """Format a time as a Kubernetes MicroTime, which Leases and Events use."""
    return datetime.fromtimestamp(seconds, UTC).isoformat("T", "microseconds")[:-6] + "Z"


class Client:
    """A client for one API server. Entering its `async with` block loads the credentials."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._base = str(connection.server).rstrip("/")
        self.throttle = Throttle()
        self._proxy = connection.proxy or proxy_from_environment(connection.server)
        self._streams: dict[aiohttp.ClientResponse, float] = {}  # When each was last heard from.
        self._dropped_at = -math.inf  # When silent connections were last closed.
        self._credential = Credential()
        self._stale_at = -math.inf
        self._renewal: asyncio.Task[None] | None = None
        self._tls: ssl.SSLContext | None = None
        self._fast_post = FastPostClient(connection)

    async def __aenter__(self) -> Self:
        await self._renew()
        # Callers limit their own concurrency, so no request waits for a connection.
        self._connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS)
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        # aiohttp would send a DELETE or PUT again after a reset, and hide that the first may have
        # landed. It has no public switch for that.
        self._session._retry_connection = False
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._renewal:
            self._renewal.cancel()
        self._fast_post.close()
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        seconds: float = 60,
        may_send: MaySend | None = None,
    ) -> bytes:
        """Return the reply's body or raise `ApiError`. The server also gets the time limit.

        `may_send` is asked at the last moment, once there is a credential and a connection.
        """
        target = f"{path}?timeout={math.ceil(seconds * 1000)}ms"
        if query:
            target += f"&{urlencode(query)}"
        data = body if isinstance(body, bytes) else b"" if body is None else _encode(body)
        message = target, data, content_type, accept, may_send
        started = time.monotonic()
        try:
            async with asyncio.timeout(seconds):
                if method == "POST" and not self._proxy:
                    return await self._authorized(self._post, *message)
                async with await self._authorized(self._send, method, *message) as reply:
                    return await reply.read()
        except (aiohttp.ClientError, OSError, CredentialError) as error:
            raise self._unanswered(error, started) from None

    async def in_turn(self, send: Callable[[], Awaitable[T]]) -> T:
        """Call `send` once the throttle admits another request, and tell it how that ended."""
        others = await self.throttle.acquire()
        try:
            reply = await send()
        except ApiError as error:
            if error.is_throttled:
                self.throttle.note_refused(others, error.retry_after)
            raise
        else:
            self.throttle.note_accepted()
        finally:
            self.throttle.release()
        return reply

    async def stream(
        self, path: str, query: Mapping[str, str], *, seconds: float
    ) -> AsyncGenerator[bytes]:
        """Yield an empty chunk once the server accepts the GET, then the body as it arrives."""
        loop, heard_at = asyncio.get_running_loop(), time.monotonic()
        try:
            reply = await self.in_turn(partial(self._open_stream, f"{path}?{urlencode(query)}"))
            deadline, chunk = loop.time() + seconds, b""
            try:
                async with reply:
                    while True:
                        self._streams[reply] = heard_at = time.monotonic()
                        yield chunk
                        async with asyncio.timeout_at(deadline):
                            chunk = await reply.content.readany()
                        if not chunk:
                            return
            finally:
                self._streams.pop(reply, None)
        except (aiohttp.ClientError, OSError, CredentialError) as error:
            raise self._unanswered(error, heard_at) from None

    def drop_silent_connections(self) -> None:
        """Close the idle connections and quiet watches, since whatever killed one may kill all."""
        self._fast_post.close()
        # aiohttp has no public way to close only the connections that are idle.
        for idle in list(self._connector._conns.values()):
            for protocol, _ in idle:
                if protocol.transport:
                    protocol.transport.abort()
        self._dropped_at = time.monotonic()
        for reply, heard_at in self._streams.items():
            if heard_at < self._dropped_at - _SILENT_SECONDS:
                reply.close()

    async def _open_stream(self, target: str) -> aiohttp.ClientResponse:
        async with asyncio.timeout(_OPEN_STREAM_SECONDS):
            return await self._authorized(self._send, "GET", target, b"", JSON, JSON, None)

    async def _authorized(self, attempt: Callable[[*Ts], Awaitable[T]], *arguments: *Ts) -> T:
        if time.time() >= self._stale_at:
            await self._renew_shared()
        used = self._credential
        try:
            return await attempt(*arguments)
        except ApiError as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
        if used is self._credential:
            await self._renew_shared()
        return await attempt(*arguments)

    async def _post(
        self, target: str, data: bytes, content_type: str, accept: str, may_send: MaySend | None
    ) -> bytes:
        reply = await self._fast_post.post(target, data, content_type, accept, may_send)
        if reply.status >= _FIRST_FAILURE:
            raise _api_error(reply)
        return reply.body

    async def _send(
        self,
        method: str,
        target: str,
        data: bytes,
        content_type: str,
        accept: str,
        may_send: MaySend | None,
    ) -> aiohttp.ClientResponse:
        headers = [*self._headers, ("Accept", accept), ("Content-Type", content_type)]
        if may_send:
            headers.append(("Content-Length", str(len(data))))
        reply = await self._session.request(
            method,
            URL(self._base + target, encoded=True),
            data=_checked_body(data, may_send) if may_send else data or None,
            headers=headers,
            allow_redirects=False,
            proxy=self._proxy,
            server_hostname=self.connection.server_name or None,
            ssl=self._tls or True,
        )
        if reply.status < _FIRST_FAILURE:
            return reply
        async with reply:
            retry_after = reply.headers.get("Retry-After", "")
            raise _api_error(Reply(reply.status, retry_after, await reply.read()))

    async def _renew_shared(self) -> None:
        # The shield lets a slow plugin finish even if all the waiting requests time out.
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._renewal)

    async def _renew(self) -> None:
        credential = await self.connection.credentials()
        if self._tls is None or credential.certificate != self._credential.certificate:
            self._tls = self.connection.tls(credential.certificate)
        self._credential = credential
        self._stale_at = max(credential.stale_at, time.time() + 1)
        # Compression costs the server more than it saves, so kube-scheduler turns it off too.
        self._headers = [("User-Agent", "moorage"), ("Accept-Encoding", "identity")]
        self._headers += self.connection.impersonation
        if credential.token:
            self._headers.append(("Authorization", f"Bearer {credential.token}"))
        self._fast_post.set_credentials(self._tls, self._headers)

    def _unanswered(self, error: Exception, silent_since: float) -> ApiError:
        timed_out = isinstance(error, TimeoutError)
        # A silence that began before the last drop says nothing about the connections made since.
        if timed_out and silent_since > self._dropped_at:
            self.drop_silent_connections()
        message = f"No answer from {self._base}: {without_passwords(str(error)) or 'timed out'}"
        return ApiError(0, message, sent=not isinstance(error, _NOT_SENT), timed_out=timed_out)


async def _checked_body(data: bytes, may_send: MaySend) -> AsyncGenerator[bytes]:
    """Yield a request's body, which aiohttp asks for only when it is about to send it."""
    check_may_send(may_send)
    yield data


def _api_error(reply: Reply) -> ApiError:
    try:
        status = decode(reply.body, ApiStatus)
    except FieldError:
        status = ApiStatus(message=reply.body[:200].decode(errors="replace").strip())
    is_budget = _Cause("DisruptionBudget") in status.details.causes
    is_throttled = reply.status == HTTPStatus.TOO_MANY_REQUESTS and not is_budget
    wait = 1.0 if is_throttled else 0.0
    if reply.retry_after.isdecimal():
        wait = min(float(reply.retry_after), _LONGEST_RETRY_AFTER_SECONDS)
    message = status.message or "Refused"
    return ApiError(reply.status, message, retry_after=wait, is_throttled=is_throttled)


class ObjectIdentity(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""

    @property
    def key(self) -> Key:
        return self.namespace, self.name


class _Identified(Wire, frozen=True):
    metadata: ObjectIdentity = ObjectIdentity()


def identity_of(raw: Raw | bytes) -> ObjectIdentity:
    return decode_reply(raw, _Identified).metadata
