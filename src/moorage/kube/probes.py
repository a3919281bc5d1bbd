"""Serves /healthz, /readyz and /metrics from a thread that no decision keeps waiting."""

import asyncio
import errno
import socket
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from moorage.api.errors import MoorageError
from moorage.kube import logs, metrics

Address = tuple[str, int]

DEFAULT_ADDRESS: Address = ("127.0.0.1", 10270)

_STALLED_SECONDS = 45
_REFRESH_SECONDS = 0.5


class Heartbeat:
    """Shows other threads whether the loop that should be working, in this thread, still turns."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self.beat()

    def beat(self) -> None:
        self._last = time.monotonic()

    def why_stalled(self) -> str:
        seconds = time.monotonic() - self._last
        return f"the main loop has not turned for {seconds:.0f} s" * (seconds > _STALLED_SECONDS)

    async def report_stall(self) -> None:
        """Wait until the loop has stalled, and log where."""
        while not (problem := self.why_stalled()):
            await asyncio.sleep(0.5)
        stack = "".join(traceback.format_stack(sys._current_frames()[self._thread]))
        logs.warning("stalled", problem=problem, stack=stack)


class Probes:
    """Answers the endpoints. Make it on the main loop, which alone may call `refresh_gauges`."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        why_unready: Callable[[], str],
        refresh_gauges: Callable[[], None],
    ) -> None:
        self._heartbeat = heartbeat
        self._why_unready = why_unready
        self._refresh_gauges = refresh_gauges
        self._main_loop = asyncio.get_running_loop()
        self._refreshing: Future[None] | None = None
        self._gauges_lock = threading.Lock()  # No scrape may see them half refreshed.

    @asynccontextmanager
    async def serving(self, address: Address | None) -> AsyncIterator[None]:
        with open_listener(address) as listener:
            runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=1)
            await runner.setup()
            try:
                site = web.SockSite(runner, listener)
                await site.start()
                logs.info("serving health and metrics", url=site.name)
                yield
            finally:
                await runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/healthz":
                return _verdict(self._heartbeat.why_stalled())
            case "/readyz":
                return _verdict(self._heartbeat.why_stalled() or self._why_unready())
            case "/metrics":
                body = await self._scrape()
                return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
        return web.Response(text="Try /healthz, /readyz or /metrics\n", status=HTTPStatus.NOT_FOUND)

    async def _scrape(self) -> bytes:
        """Return the metrics. While the main loop is busy, its gauges are as last refreshed."""
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.run_coroutine_threadsafe(self._refresh(), self._main_loop)
        with suppress(TimeoutError):
            async with asyncio.timeout(_REFRESH_SECONDS):
                await asyncio.shield(asyncio.wrap_future(self._refreshing))
        return await asyncio.to_thread(self._render)  # A long page must not hold up the Lease.

    async def _refresh(self) -> None:
        with self._gauges_lock:
            self._refresh_gauges()

    def _render(self) -> bytes:
        with self._gauges_lock:
            return generate_latest(metrics.REGISTRY)


def _verdict(problem: str) -> web.Response:
    status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
    return web.Response(text=f"{problem or 'ok'}\n", status=status)


def open_listener(address: Address | None) -> socket.socket:
    """Listen on `address`. Without one, use the default, or a free port if that is taken."""
    host, port = address or DEFAULT_ADDRESS
    is_ipv6 = ":" in host or (not host and socket.has_dualstack_ipv6())
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=is_ipv6)
    except (OSError, TypeError) as error:
        if address is None and getattr(error, "errno", 0) == errno.EADDRINUSE:
            logs.warning("the default port is taken; using a free one", port=port)
            return open_listener((host, 0))
        raise MoorageError(f"Cannot listen on {host}:{port}: {error}; change --listen") from None
