"""Sends requests, lists and watches to one API server, and leaves their objects undecoded.

Only a 401 is retried here, with a renewed credential.
"""

import asyncio
import math
import random
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Self, TypeVar, TypeVarTuple
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from msgspec import Raw, field
from yarl import URL

from moorage.api.errors import FieldError, MoorageError
from moorage.api.meta.objects import Key, Kind
from moorage.api.meta.wire import EMPTY_OBJECT, Wire, decode
from moorage.kube.client.connection import Connection, Credential, CredentialError
from moorage.kube.client.fast_post import KEEP_ALIVE_SECONDS, ConnectError, FastPostClient, Reply

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
METADATA_ONLY = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"

_FIRST_FAILURE = 300  # Redirects are not followed.
_NOT_SENT = (aiohttp.ClientConnectorError, ConnectError, CredentialError)
_LONGEST_RETRY_AFTER_SECONDS = 60
_encode = msgspec.json.Encoder().encode

_PAGE_SIZE = 500
# Watches are kept short, because a quiet one looks just like a dead connection until it ends.
_WATCH_SECONDS = (45, 75)
_OVERDUE_SECONDS = 10


class ApiError(MoorageError):
    """A request failed. If `status` is 0 no answer came, so it may still have been applied."""

    def __init__(
        self, status: int, message: str, *, sent: bool = True, retry_after: float = 0
    ) -> None:
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status = status
        self.retry_after = retry_after
        self.may_have_landed = sent and not _FIRST_FAILURE <= status < 500


class ApiStatus(Wire, frozen=True):
    code: int = 0
    message: str = ""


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
        self._proxy = connection.find_proxy()
        self._credential = Credential()
        self._stale_at = -math.inf
        self._renewal: asyncio.Task[None] | None = None
        self._tls: ssl.SSLContext | None = None
        self._fast_post = FastPostClient(connection)

    async def __aenter__(self) -> Self:
        await self._renew()
        self._session = aiohttp.ClientSession(
            # Callers limit their own concurrency, so no request waits for a connection.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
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
    ) -> bytes:
        """Return the reply's body or raise `ApiError`. The server also gets the time limit."""
        target = f"{path}?timeout={math.ceil(seconds * 1000)}ms"
        if query:
            target += f"&{urlencode(query)}"
        message = target, b"" if body is None else _encode(body), content_type, accept
        try:
            async with asyncio.timeout(seconds):
                if method == "POST" and not self._proxy:
                    return await self._authorized(self._post, *message)
                async with await self._authorized(self._send, method, *message) as reply:
                    return await reply.read()
        except (aiohttp.ClientError, OSError, CredentialError) as error:
            raise self._unanswered(error) from None

    async def stream(
        self, path: str, query: Mapping[str, str], *, seconds: float
    ) -> AsyncGenerator[bytes]:
        """Yield an empty chunk once the server accepts the GET, then the body as it arrives."""
        target = f"{path}?{urlencode(query)}"
        deadline = asyncio.get_running_loop().time() + seconds
        try:
            async with asyncio.timeout_at(deadline):
                reply = await self._authorized(self._send, "GET", target, b"", JSON, JSON)
            async with reply:
                yield b""
                while True:
                    async with asyncio.timeout_at(deadline):
                        chunk = await reply.content.readany()
                    if not chunk:
                        return
                    yield chunk
        except (aiohttp.ClientError, OSError, CredentialError) as error:
            raise self._unanswered(error) from None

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

    async def _post(self, target: str, data: bytes, content_type: str, accept: str) -> bytes:
        reply = await self._fast_post.post(target, data, content_type, accept)
        if reply.status >= _FIRST_FAILURE:
            raise _api_error(reply)
        return reply.body

    async def _send(
        self, method: str, target: str, data: bytes, content_type: str, accept: str
    ) -> aiohttp.ClientResponse:
        reply = await self._session.request(
            method,
            URL(self._base + target, encoded=True),
            data=data or None,
            headers=[*self._headers, ("Accept", accept), ("Content-Type", content_type)],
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

    def _unanswered(self, error: Exception) -> ApiError:
        sent = not isinstance(error, _NOT_SENT)
        return ApiError(0, f"No answer from {self._base}: {str(error) or 'timed out'}", sent=sent)


def _api_error(reply: Reply) -> ApiError:
    try:
        message = decode(reply.body, ApiStatus).message
    except FieldError:
        message = reply.body[:200].decode(errors="replace").strip()
    wait = 1.0 if reply.status == HTTPStatus.TOO_MANY_REQUESTS else 0.0
    if reply.retry_after.isdecimal():
        wait = min(float(reply.retry_after), _LONGEST_RETRY_AFTER_SECONDS)
    return ApiError(reply.status, message or "Refused", retry_after=wait)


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


class _ListMetadata(Wire, frozen=True):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class ListPage(Wire, frozen=True):
    metadata: _ListMetadata
    items: tuple[Raw, ...] = ()


class WatchEvent(Wire, frozen=True):
    type: str
    object: Raw = EMPTY_OBJECT


class _Resource(Wire, frozen=True):
    name: str


class _Discovery(Wire, frozen=True):
    resources: tuple[_Resource, ...] = ()


def identity_of(raw: Raw | bytes) -> ObjectIdentity:
    return decode_reply(raw, _Identified).metadata


async def list_pages(client: Client, kind: Kind, selector: str = "") -> AsyncGenerator[ListPage]:
    """Yield the pages of a consistent list, which shows every write confirmed before it began."""
    query = {"limit": str(_PAGE_SIZE), "fieldSelector": selector}
    while True:
        page = decode_reply(await client.request("GET", path_of(kind), query=query), ListPage)
        yield page
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page


async def is_absent(client: Client, kind: Kind, error: ApiError) -> bool:
    """Return whether `error`, from listing `kind`, means that the server lacks that API."""
    if not kind.group or error.status != HTTPStatus.FORBIDDEN:
        return bool(kind.group) and error.status == HTTPStatus.NOT_FOUND
    # The server checks permission first, so a missing API can give 403. Discovery can tell.
    try:
        reply = await client.request("GET", f"/apis/{kind.api_version}")
    except ApiError as discovery_error:
        return discovery_error.status == HTTPStatus.NOT_FOUND
    return _Resource(kind.plural) not in decode_reply(reply, _Discovery).resources


async def watch_events(
    client: Client, kind: Kind, version: str, field_selector: str = ""
) -> AsyncGenerator[list[WatchEvent]]:
    """Yield an empty batch once connected, then the changes after `version` in batches."""
    seconds = random.randint(*_WATCH_SECONDS)
    query = {
        "watch": "true",
        "resourceVersion": version,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": str(seconds),
        "fieldSelector": field_selector,
    }
    unfinished = b""
    chunks = client.stream(path_of(kind), query, seconds=seconds + _OVERDUE_SECONDS)
    async with aclosing(chunks):
        async for chunk in chunks:
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            yield [decode_reply(line, WatchEvent) for line in lines if line]
