"""A fast path for small POSTs, over kept-alive HTTP/1.1 connections.

Nearly all requests are bindings and Events. Sent this way, each takes about half the CPU that it
takes through aiohttp. aiohttp carries all other requests, and these too if there is a proxy.
"""

import asyncio
import ssl
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from moorage.kube.client.connection import Connection

KEEP_ALIVE_SECONDS = 60  # The API server closes an idle connection after 90.
_END_OF_LINE = b"\r\n"

MaySend = Callable[[], object]


class ConnectError(OSError):
    """Nothing was sent, since the connection could not be opened or opened too late."""


def check_may_send(may_send: MaySend) -> None:
    if not may_send():
        raise ConnectError("the request may no longer be sent")


class Reply(NamedTuple):
    status: int
    retry_after: str
    body: bytes


class FastPostClient:
    def __init__(self, connection: Connection) -> None:
        self._server = connection.server
        self._server_name = connection.server_name or None
        self._prefix = connection.server.raw_path.rstrip("/")
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter, float]] = []
        self._tls: ssl.SSLContext | None = None
        self._headers = ""

    def set_credentials(self, tls: ssl.SSLContext, headers: Iterable[tuple[str, str]]) -> None:
        """Use this TLS context and these headers for all later requests."""
        if self._server.scheme == "https" and tls is not self._tls:
            self._tls = tls
            self.close()
        lines = (("Host", self._server.raw_authority), *headers)
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in lines)

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].transport.abort()

    async def post(
        self, target: str, body: bytes, content_type: str, accept: str, may_send: MaySend | None
    ) -> Reply:
        """Send the request and return the reply. Raise `OSError` unless all of it arrives."""
        tls, (reader, writer) = self._tls, await self._connect()
        head = (
            f"POST {self._prefix}{target} HTTP/1.1\r\n{self._headers}Accept: {accept}\r\n"
            f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        is_reusable = False
        try:
            if may_send:
                check_may_send(may_send)
            writer.write(head.encode() + body)
            reply, is_reusable = await _read_reply(reader)
        except (EOFError, asyncio.LimitOverrunError, ValueError):
            raise ConnectionError("the reply was cut short or is not HTTP") from None
        finally:
            if is_reusable and tls is self._tls:
                self._idle.append((reader, writer, time.monotonic() + KEEP_ALIVE_SECONDS))
            else:
                writer.transport.abort()
        return reply

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        while self._idle:
            reader, writer, usable_until = self._idle.pop()
            if time.monotonic() < usable_until and not (reader.at_eof() or writer.is_closing()):
                return reader, writer
            writer.transport.abort()
        try:
            return await asyncio.open_connection(
                self._server.raw_host,
                self._server.port,
                ssl=self._tls,
                server_hostname=self._tls and self._server_name,
                happy_eyeballs_delay=0.25,
            )
        except OSError as error:
            raise ConnectError(f"{type(error).__name__}: {error}") from None


async def _read_reply(reader: asyncio.StreamReader) -> tuple[Reply, bool]:
    """Return the reply, and whether the connection can be used for another request."""
    status = 0
    while status < 200:  # Any number of interim replies may come first.
        head = await reader.readuntil(2 * _END_OF_LINE)
        first, *lines = head[:-4].decode("latin-1").lower().split("\r\n")
        version, code, *_ = first.split(" ")
        status = int(code)
    headers = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    is_reusable = version == "http/1.1" and "close" not in headers.get("connection", "")
    if status in (204, 304):
        body = b""
    elif "transfer-encoding" in headers:
        body = await _read_chunks(reader)
    elif "content-length" in headers:
        body = await reader.readexactly(int(headers["content-length"]))
    else:
        body, is_reusable = await reader.read(), False
    return Reply(status, headers.get("retry-after", ""), body), is_reusable


async def _read_chunks(reader: asyncio.StreamReader) -> bytes:
    chunks = []
    while size := int((await reader.readuntil(_END_OF_LINE)).partition(b";")[0], 16):
        chunks.append((await reader.readexactly(size + len(_END_OF_LINE)))[:size])
    while await reader.readuntil(_END_OF_LINE) != _END_OF_LINE:
        pass  # Skip the trailer fields.
    return b"".join(chunks)
