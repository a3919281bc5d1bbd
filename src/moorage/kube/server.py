"""Runs one replica of `moorage run`: it stands by or leads, and serves probes and metrics."""

import asyncio
import errno
import socket
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from aiohttp import web
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from moorage.api.core.admission import PriorityClass
from moorage.api.errors import MoorageError
from moorage.api.moorage.placeholder import NO_IMAGE, PRIORITY_CLASS, PlaceholderSettings
from moorage.api.pool_policy import PoolPolicy, ProvisionerMode
from moorage.engine import Settings
from moorage.kube import logs, metrics
from moorage.kube.client.connection import Connection
from moorage.kube.client.rest import ApiError, Client, path_of
from moorage.kube.dry_run import DryRun
from moorage.kube.leader_election import LEASE_SECONDS, LeaderElector, lease_name, new_identity
from moorage.kube.run_loop import ClusterController, Controller, RunLoop

if TYPE_CHECKING:
    from moorage.kube.dry_run_summary import DryRunSummary

T = TypeVar("T")

Address = tuple[str, int]

DEFAULT_ADDRESS: Address = ("127.0.0.1", 10270)

_REASON_REFRESH_SECONDS = 10
# These are Karpenter's periods for batching pending pods and for looking for nodes to disrupt.
_POOL_POLICY = PoolPolicy(batch_seconds=1, pause_seconds=10, rest_seconds_per_pod=0.03)
_UNREPORTED_SECONDS = 5 * 60
_RESYNC_SECONDS = 5 * 60


class RunOptions(Struct, frozen=True, kw_only=True):
    scheduler_names: tuple[str, ...] = ("moorage",)
    strategy: Literal["spread", "pack"] = "spread"
    provisioner: ProvisionerMode | None = None
    beside: str = ""  # The scheduler to keep out of reserved room.
    placeholder_image: str = NO_IMAGE
    fleet: bool = False
    members: Mapping[str, Connection] = {}  # The member clusters to watch, with `fleet`.
    dry_run: bool = False
    once: bool = False  # A dry run ends as soon as it has read the cluster and decided.
    leader_elect: bool = True
    lease_namespace: str = ""  # Also for placeholders. By default the pod's own, or kube-system.
    listen: Address | None = None


async def run_scheduler(
    connection: Connection, options: RunOptions, stop: asyncio.Event
) -> "DryRunSummary | None":
    """Schedule until `stop` is set, and then shut down cleanly. A dry run returns its summary."""
    async with Client(connection) as client:
        replica = _Replica(client, options, stop)
        async with serving(options.listen, replica.why_unready, replica.refresh_metrics):
            await replica.run()
    return replica.summary


class _Replica:
    def __init__(self, client: Client, options: RunOptions, stop: asyncio.Event) -> None:
        self._client = client
        self._options = options
        self._stop = stop
        self._identity = new_identity()
        namespace = options.lease_namespace or client.connection.own_namespace or "kube-system"
        self._namespace = namespace
        self._controller = _new_controller(options, namespace)
        self._run_loop: RunLoop | None = None
        self.summary: DryRunSummary | None = None
        self._elector: LeaderElector | None = None
        if options.leader_elect and not options.dry_run:
            name = lease_name(options.scheduler_names[0]) + ("-fleet" if options.fleet else "")
            self._elector = LeaderElector(client, namespace, name, self._identity)

    async def run(self) -> None:
        logs.info(
            "starting",
            server=str(self._client.connection.server),
            scheduler_names=self._options.scheduler_names,
            provisioner=self._options.provisioner,
            beside=self._options.beside,
            fleet=self._options.fleet,
            identity=self._identity,
            dry_run=self._options.dry_run,
        )
        while not self._stop.is_set():
            if self._elector:
                await _first_of(self._elector.acquire(), self._stop.wait())
                if not self._elector.write_seconds():
                    continue
            is_settled = await self._lead()
            if self._elector and is_settled:
                await self._elector.release()
        logs.info("stopped")

    def why_unready(self) -> str:
        if self._run_loop:
            stale = self._run_loop.unsynced
            return f"not synced: {', '.join(stale)}" if stale else ""
        return "" if self._elector and self._elector.reachable else "cannot reach the lease"

    def refresh_metrics(self) -> None:
        metrics.LEADER.set(bool(self._run_loop))
        metrics.SYNCED.set(bool(self._run_loop and not self._run_loop.unsynced))
        self._controller.refresh_metrics()

    async def _lead(self) -> bool:
        """Lead until stopped or the Lease is lost. Return whether it is safe to release it."""
        elector, options = self._elector, self._options
        write_seconds = elector.write_seconds if elector else lambda: LEASE_SECONDS
        name, settings = options.scheduler_names[0], _settings(options, self._namespace)
        dry_run = DryRun(settings, is_fleet=options.fleet) if options.dry_run else None
        run_loop = RunLoop(
            self._client, self._controller, name, self._identity, write_seconds, dry_run=dry_run
        )

        async def finish_on_request() -> bool:
            if dry_run and options.once:
                await _first_of(dry_run.has_caught_up.wait(), self._stop.wait())
                self._stop.set()
            await self._stop.wait()
            if dry_run:
                self.summary = dry_run.summary(run_loop.unsynced, time.time())
            return await run_loop.finish()

        async def run() -> None:
            if options.beside and not dry_run:
                await _create_priority_class(self._client)
            await run_loop.run()

        logs.info("leading", lease=elector and str(elector))
        self._run_loop = run_loop
        try:
            renewing = (elector.renew_until_lost(),) if elector else ()
            is_settled = await _first_of(finish_on_request(), run(), *renewing)
        finally:
            self._run_loop, self._controller = None, _new_controller(options, self._namespace)
        if is_settled is None:
            logs.warning("lost the lease; standing by", lease=str(elector))
        return bool(is_settled)


async def _create_priority_class(client: Client) -> None:
    """Create the placeholders' class if that is allowed. Without it, their reservations say so."""
    name = PRIORITY_CLASS["metadata"]["name"]
    try:
        await client.request("POST", path_of(PriorityClass.kind), PRIORITY_CLASS, seconds=5)
        logs.info("created the priority class", name=name)
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            logs.info("leaving the priority class to the chart or an administrator", name=name)
        elif error.status != HTTPStatus.CONFLICT:
            logs.warning("cannot create the priority class", name=name, error=str(error))


def _settings(options: RunOptions, namespace: str) -> Settings:
    placeholders = PlaceholderSettings(
        namespace=namespace, scheduler=options.beside, image=options.placeholder_image
    )
    return Settings(
        strategy=options.strategy,
        scheduler_names=frozenset(options.scheduler_names),
        reason_refresh_seconds=_REASON_REFRESH_SECONDS,
        resync_seconds=_RESYNC_SECONDS,
        unreported_seconds=_UNREPORTED_SECONDS,
        provisioner=options.provisioner,
        pools=_POOL_POLICY,
        placeholders=None if options.fleet else placeholders,
    )


def _new_controller(options: RunOptions, namespace: str) -> Controller:
    settings = _settings(options, namespace)
    if options.fleet:
        from moorage.kube.fleet import FleetController

        return FleetController(settings, options.members)
    return ClusterController(settings)


async def _first_of(*coroutines: Coroutine[Any, Any, T]) -> T:
    """Run the coroutines until one ends, cancel the others, and return that one's result."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    return done.pop().result()


@asynccontextmanager
async def serving(
    address: Address | None, why_unready: Callable[[], str], refresh_metrics: Callable[[], None]
) -> AsyncIterator[None]:
    """Serve /healthz, /readyz and /metrics for as long as the block lasts."""

    async def answer(request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/readyz" if problem := why_unready():
                return web.Response(text=f"{problem}\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
            case "/healthz" | "/readyz":  # Any answer shows that the event loop is not blocked.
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
