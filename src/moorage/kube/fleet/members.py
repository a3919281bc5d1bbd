"""Watch a member cluster, read-only, and measure its room for as long as it answers."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.core.storage import PersistentVolumeClaim
from moorage.api.errors import FieldError, MoorageError
from moorage.api.events import Event
from moorage.api.karmada.bindings import Binding
from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Kind
from moorage.engine import Engine, Settings
from moorage.engine.fleet import FleetScheduler
from moorage.engine.member_estimator import AccurateEstimator
from moorage.fleet.replicas import model_pod
from moorage.kube import logs
from moorage.kube.client.connection import Connection
from moorage.kube.client.list_watch import ObjectIdentity
from moorage.kube.client.rest import Client
from moorage.kube.decoding import LenientParser, MalformedHandler
from moorage.kube.events import MALFORMED, EventDeduplicator, KubeEvent, report_malformed
from moorage.kube.fleet.templates import PodTemplates
from moorage.kube.run_loop import cluster_informers
from moorage.placement.select import Strategy

# A watch that dies in silence takes over a minute to show it, so the member is asked meanwhile.
_PROBE_EVERY_SECONDS = 2
_PROBE_SECONDS = 5
# A view that is only moments old, as while a kind is listed again, is better than a summary.
_STALE_SECONDS = 5
# Each piece of news has the bindings that wait measured again, so a burst is passed on in few.
_NEWS_EVERY_SECONDS = 0.1


class MemberCache:
    """It calls `notify` whenever anything changes."""

    def __init__(
        self,
        client: Client,
        strategy: Strategy,
        templates: PodTemplates,
        report: MalformedHandler,
        notify: Callable[[], None],
    ) -> None:
        settings = Settings(strategy=strategy, scheduler_names=frozenset(), provisioner="full")
        self._engine = Engine(settings)
        self._member = AccurateEstimator(self._engine, self._model_of)
        self._parser = LenientParser(report)
        self._templates, self._notify = templates, notify
        self.watches = cluster_informers(client, self._parser, self._observe, of_pools=True)
        for watch in self.watches:
            watch.is_quiet = True  # One outage is worth one record, not one for each kind.
        self._claims = next(
            each.objects for each in self.watches if each.kind == PersistentVolumeClaim.kind
        )
        self.stale_since = time.monotonic()  # Infinite while every watch is current.
        self._has_grown = False

    @property
    def failure(self) -> str:
        failures = (f"{each.kind.name}: {each.failure}" for each in self.watches if each.failure)
        return next(failures, "")

    def take_growth(self) -> bool:
        """Whether room may have grown since the last call."""
        has_grown, self._has_grown = self._has_grown, False
        return has_grown

    def keep_up(self) -> None:
        self._engine.keep_up(time.time())

    def expect(self, binding: Binding, replicas: int, *, awaited: bool = True) -> bool:
        return self._member.expect(binding, replicas, awaited=awaited)

    def max_available_replicas(self, binding: Binding) -> int:
        self.keep_up()
        try:
            return self._member.max_available_replicas(binding)
        except FieldError:  # Not even its binding describes a pod that a member would accept.
            return 0

    def _observe(self, events: list[Event]) -> None:
        self._engine.observe(events)
        self._has_grown |= self._member.observe(events)
        if all(watch.current for watch in self.watches):
            self.stale_since = math.inf
        else:
            self.stale_since = min(self.stale_since, time.monotonic())
        self._notify()

    def _model_of(self, binding: Binding) -> Pod:
        model = self._as_written(binding)
        running = self._member.sample_of(binding)
        if running is None:
            return model
        # Overrides, limit ranges and sidecars show only in the pods that the member has admitted.
        needs, admitted = model.shape.needs, running.shape.needs.requests
        larger = {name: n for name, n in admitted.items() if n > needs.requests.get(name, 0)}
        if not larger:
            return model
        needs = replace(needs, requests={**needs.requests, **larger})
        return replace(model, shape=replace(model.shape, needs=needs))

    def _as_written(self, binding: Binding) -> Pod:
        if template := self._templates.of(binding):
            spec = template["spec"]
            volumes = spec.get("volumes") or ()
            spec["volumes"] = [each for each in volumes if self._is_there(each, binding.namespace)]
            with suppress(FieldError):
                return model_pod(self._parser.pods, binding, template)
        return model_pod(self._parser.pods, binding, None)

    def _is_there(self, volume: Json, namespace: str) -> bool:
        """A claim that the member lacks may come with the workload, so it is passed over."""
        claim = volume.get("persistentVolumeClaim")
        return (
            (namespace, claim["claimName"]) in self._claims if claim else "ephemeral" not in volume
        )


class MemberWatcher:
    def __init__(
        self,
        name: str,
        connection: Connection,
        strategy: Strategy,
        hub: FleetScheduler,
        templates: PodTemplates,
    ) -> None:
        self.name = name
        self.is_starting = True  # It has neither been read nor failed yet.
        self.is_exact = False
        self._connection, self._hub, self._templates = connection, hub, templates
        self._strategy: Strategy = strategy
        self._news = asyncio.Event()
        self._repeats = EventDeduplicator()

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
        mirror = MemberCache(client, self._strategy, self._templates, self._report, self._news.set)
        async with asyncio.TaskGroup() as tasks:
            for watch in mirror.watches:
                tasks.create_task(watch.run())
            tasks.create_task(self._pass_on(mirror, wake))
            while True:
                await asyncio.sleep(_PROBE_EVERY_SECONDS)
                await _probe(client)
                self._review(mirror)
                wake()

    async def _pass_on(self, mirror: MemberCache, wake: Callable[[], None]) -> None:
        while True:
            await self._news.wait()
            self._news.clear()
            self._review(mirror)
            if self.is_exact:
                self._hub.room_changed(may_have_grown=mirror.take_growth())
            wake()
            await asyncio.sleep(_NEWS_EVERY_SECONDS)

    def _review(self, mirror: MemberCache) -> None:
        mirror.keep_up()
        if mirror.stale_since == math.inf:
            if not self.is_exact:
                self.is_exact, self.is_starting = True, False
                self._hub.set_estimator(self.name, mirror)
                logs.info("member is read; its room is exact", member=self.name)
        elif self.is_exact:
            if time.monotonic() > mirror.stale_since + _STALE_SECONDS:
                self._fall_back(mirror.failure or "It is being listed again")
        elif mirror.failure:
            self._fall_back(mirror.failure)

    def _fall_back(self, why: str) -> None:
        if self.is_exact or self.is_starting:
            self.is_exact = self.is_starting = False
            self._hub.set_estimator(self.name, None)
            logs.warning("cannot read member; using its summary", member=self.name, error=why)

    def _report(self, kind: Kind, about: ObjectIdentity, problem: str) -> None:
        report_malformed(
            self._repeats, KubeEvent(MALFORMED, kind, about, problem, ""), member=self.name
        )


async def _probe(client: Client) -> None:
    await client.request("GET", "/version", seconds=_PROBE_SECONDS)
