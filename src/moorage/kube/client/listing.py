"""Lists and watches a kind, and leaves its objects undecoded."""

import asyncio
import random
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from functools import partial
from http import HTTPStatus
from itertools import count
from typing import NamedTuple, TypeVar

from msgspec import Raw, field

from moorage.api.meta.objects import Kind
from moorage.api.meta.wire import EMPTY_OBJECT, Wire
from moorage.kube.client.rest import ApiError, Client, decode_reply, path_of
from moorage.kube.client.throttle import retry_delay

T = TypeVar("T")

_PAGE_SIZE = 500
_ATTEMPTS = 10  # For each page, as in client-go.
_RETRY_SECONDS = 0.5
# Watches are kept short, because a quiet one looks just like a dead connection until it ends.
_WATCH_SECONDS = (30, 45)
_OVERDUE_SECONDS = 10
_CHECK_SECONDS = 10
_POLL_SECONDS = 5


class _ListMetadata(Wire, frozen=True):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class _List(Wire, frozen=True):
    metadata: _ListMetadata
    items: tuple[Raw, ...] = ()


class ListPage(NamedTuple):
    items: tuple[Raw, ...]
    version: str
    is_first: bool  # If the list has had to start again, the earlier pages no longer count.


class WatchEvent(Wire, frozen=True):
    type: str
    object: Raw = EMPTY_OBJECT


class _Resource(Wire, frozen=True):
    name: str


class _Discovery(Wire, frozen=True):
    resources: tuple[_Resource, ...] = ()


async def list_pages(client: Client, kind: Kind, selector: str = "") -> AsyncGenerator[ListPage]:
    """Yield the pages of a consistent list, which shows every write confirmed before it began."""
    query = {"limit": str(_PAGE_SIZE), "fieldSelector": selector}
    while True:
        try:
            listed = decode_reply(await _get(client, path_of(kind), query), _List)
        except ApiError as error:
            if error.status != HTTPStatus.GONE or "continue" not in query:
                raise
            # Another paged list could expire as this one did, so client-go asks for all at once.
            query = {"fieldSelector": selector}
            continue
        for start in range(0, len(listed.items) or 1, _PAGE_SIZE):
            items, is_first = listed.items[start : start + _PAGE_SIZE], "continue" not in query
            yield ListPage(items, listed.metadata.resource_version, is_first and not start)
            await asyncio.sleep(0)
        if not listed.metadata.next_page:
            return
        query["continue"] = listed.metadata.next_page


async def list_all(
    client: Client, kind: Kind, convert: Callable[[Iterable[Raw]], Iterable[T]], selector: str = ""
) -> list[T]:
    """Return all that `convert` makes of the items of each page."""
    converted: list[T] = []
    async for page in list_pages(client, kind, selector):
        if page.is_first:
            converted.clear()
        converted.extend(convert(page.items))
    return converted


async def _get(client: Client, path: str, query: Mapping[str, str], seconds: float = 60) -> bytes:
    """Send a GET, and again if the server asks for that or if earlier pages would be lost."""
    attempts, get = count(1), partial(client.request, "GET", path, query=query, seconds=seconds)
    while True:
        try:
            return await client.in_turn(get)
        except ApiError as error:
            may_pass = not error.status or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR
            is_retried = error.is_throttled or error.retry_after
            if not (is_retried or (may_pass and "continue" in query)):
                raise
            if next(attempts) == _ATTEMPTS:
                raise
            await asyncio.sleep(retry_delay(error.retry_after or _RETRY_SECONDS))


async def is_absent(client: Client, kind: Kind, error: ApiError) -> bool:
    """Return whether `error`, from listing `kind`, means that the server lacks that API."""
    if not kind.group or error.status != HTTPStatus.FORBIDDEN:
        return bool(kind.group) and error.status == HTTPStatus.NOT_FOUND
    # The server checks permission first, so a missing API can give 403. Discovery can tell.
    try:
        reply = await _get(client, f"/apis/{kind.api_version}", {}, _CHECK_SECONDS)
    except ApiError as discovery_error:
        return discovery_error.status == HTTPStatus.NOT_FOUND
    return _Resource(kind.plural) not in decode_reply(reply, _Discovery).resources


async def served_version(client: Client, kind: Kind) -> Kind:
    """Return the kind in the first of its versions that the server has, or else as it is."""
    for one in kind.in_each_version() if kind.other_versions else ():
        try:
            reply = await _get(client, f"/apis/{one.api_version}", {}, _CHECK_SECONDS)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        else:
            if _Resource(kind.plural) in decode_reply(reply, _Discovery).resources:
                return one
    return kind


async def poll(client: Client, kind: Kind) -> None:
    """List one object, or raise `ApiError`.

    Polls are frequent, so they are often the first to meet a dead connection. Their time limit is
    short, because the watches that died with it are closed only once a request has timed out.
    """
    await _get(client, path_of(kind), {"limit": "1"}, _POLL_SECONDS)


async def try_reading(client: Client, kind: Kind) -> None:
    """List one object and open a watch. Raise `ApiError` if either fails."""
    reply = await client.request("GET", path_of(kind), query={"limit": "1"}, seconds=_CHECK_SECONDS)
    version = decode_reply(reply, _List).metadata.resource_version
    async with aclosing(watch_events(client, kind, version)) as batches:
        await anext(batches)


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
