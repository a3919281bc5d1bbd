"""Watch a member cluster, read-only, and measure its room for as long as it answers."""

import asyncio
import math
import time
from collections.abc import Callable

from moorage.api.errors import MoorageError
from moorage.api.meta.objects import Kind
from moorage.engine.hub import FleetScheduler
from moorage.kube import logs
from moorage.kube.client import Client
from moorage.kube.connection import Connection
from moorage.kube.fleet.mirror import Mirror
from moorage.kube.fleet.templates import Templates
from moorage.kube.notices import MALFORMED, Notice
from moorage.kube.recorder import Repeats, report_malformed
from moorage.kube.streams import Identity
from moorage.placement.select import Strategy

# A watch that dies in silence takes over a minute to show it, so the member is asked meanwhile.
_PROBE_EVERY_SECONDS = 2
_PROBE_SECONDS = 5
# A view that is only moments old, as while a kind is listed again, is better than a summary.
_STALE_SECONDS = 5
# Each piece of news has the bindings that wait measured again, so a burst is passed on in few.
_NEWS_EVERY_SECONDS = 0.1


class MemberLink:
    def __init__(
        self,
        name: str,
        connection: Connection,
        strategy: Strategy,
        hub: FleetScheduler,
        templates: Templates,
    ) -> None:
        self.name = name
        self.is_starting = True  # It has neither been read nor failed yet.
        self.is_exact = False
        self._connection, self._hub, self._templates = connection, hub, templates
        self._strategy: Strategy = strategy
        self._news = asyncio.Event()
        self._repeats = Repeats()

    async def run(self, wake: Callable[[], None]) -> None:
        """Runs until it is cancelled. After an outage the member is read afresh."""
        while True:
            try:
                async with Client(self._connection) as client:
                    await _probe(client)
                    await self._mirror(client, wake)
            except* MoorageError as errors:
                self._fall_back(str(errors.exceptions[0]))
                wake()
            await asyncio.sleep(_PROBE_EVERY_SECONDS)

    async def _mirror(self, client: Client, wake: Callable[[], None]) -> None:
        mirror = Mirror(client, self._strategy, self._templates, self._report, self._news.set)
        async with asyncio.TaskGroup() as tasks:
            for watch in mirror.watches:
                tasks.create_task(watch.run())
            tasks.create_task(self._pass_on(mirror, wake))
            while True:
                await asyncio.sleep(_PROBE_EVERY_SECONDS)
                await _probe(client)
                self._review(mirror)
                wake()

    async def _pass_on(self, mirror: Mirror, wake: Callable[[], None]) -> None:
        while True:
            await self._news.wait()
            self._news.clear()
            self._review(mirror)
            if self.is_exact:
                self._hub.room_changed(may_have_grown=mirror.take_growth())
            wake()
            await asyncio.sleep(_NEWS_EVERY_SECONDS)

    def _review(self, mirror: Mirror) -> None:
        mirror.keep_up()
        if mirror.stale_since == math.inf:
            if not self.is_exact:
                self.is_exact, self.is_starting = True, False
                self._hub.set_gauge(self.name, mirror)
                logs.info("member is read; its room is exact", member=self.name)
        elif self.is_exact:
            if time.monotonic() > mirror.stale_since + _STALE_SECONDS:
                self._fall_back(mirror.failure or "It is being listed again")
        elif mirror.failure:
            self._fall_back(mirror.failure)

    def _fall_back(self, why: str) -> None:
        if self.is_exact or self.is_starting:
            self.is_exact = self.is_starting = False
            self._hub.set_gauge(self.name, None)
            logs.warning("cannot read member; using its summary", member=self.name, error=why)

    def _report(self, kind: Kind, about: Identity, problem: str) -> None:
        report_malformed(
            self._repeats, Notice(MALFORMED, kind, about, problem, ""), member=self.name
        )


async def _probe(client: Client) -> None:
    await client.request("GET", "/version", seconds=_PROBE_SECONDS)
