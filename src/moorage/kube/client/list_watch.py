"""Speaks the list and watch protocols, and leaves the objects in the replies undecoded."""

import random
from collections.abc import AsyncGenerator
from contextlib import aclosing
from http import HTTPStatus

from msgspec import Raw, field

from moorage.api.meta.objects import Key, Kind
from moorage.api.meta.wire import EMPTY_OBJECT, Wire
from moorage.kube.client.rest import ApiError, Client, decode_reply, path_of

_PAGE_SIZE = 500
# Watches are kept short, because a quiet one looks just like a dead connection until it ends.
_WATCH_SECONDS = (45, 75)
_OVERDUE_SECONDS = 10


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


async def list_pages(
    client: Client, kind: Kind, field_selector: str = ""
) -> AsyncGenerator[ListPage]:
    """Yield the pages of a consistent list, which shows every write confirmed before it began."""
    query = {"limit": str(_PAGE_SIZE), "fieldSelector": field_selector}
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
