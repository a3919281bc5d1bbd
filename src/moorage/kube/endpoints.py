"""Serve /healthz, /readyz and /metrics."""

import errno
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from moorage.api.errors import MoorageError
from moorage.kube import logs, metrics

Address = tuple[str, int]

DEFAULT_ADDRESS: Address = ("127.0.0.1", 10270)


@asynccontextmanager
async def serving(
    address: Address | None, why_unready: Callable[[], str], refresh_metrics: Callable[[], None]
) -> AsyncIterator[None]:
    """Without an address it uses the default or, if that is taken, any free port on loopback."""

    async def answer(request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/healthz":  # That it answers shows that the one event loop still turns.
                return web.Response(text="ok\n")
            case "/readyz":
                if problem := why_unready():
                    return web.Response(text=f"{problem}\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
                return web.Response(text="ok\n")
            case "/metrics":
                refresh_metrics()
                body = generate_latest(metrics.REGISTRY)
                return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
        return web.Response(text="Try /healthz, /readyz or /metrics\n", status=HTTPStatus.NOT_FOUND)

    with open_listener(address) as listener:
        runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
        await runner.setup()
        try:
            site = web.SockSite(runner, listener)
            await site.start()
            logs.info("serving health and metrics", url=site.name)
            yield
        finally:
            await runner.cleanup()


def open_listener(address: Address | None) -> socket.socket:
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
