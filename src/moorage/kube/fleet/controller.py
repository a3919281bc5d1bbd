"""Connects the fleet scheduler to a Karmada hub, and to the members that it can watch."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Raw

from moorage.api.errors import FieldError
from moorage.api.karmada.clusters import MemberCluster, parse_cluster
from moorage.api.kinds import ObjectParser, karmada_registry
from moorage.api.meta.objects import Event, Json, Object
from moorage.api.meta.wire import decode
from moorage.engine import Settings
from moorage.engine.fleet import FleetScheduler
from moorage.kube import logs, metrics
from moorage.kube.client.connection import Connection
from moorage.kube.client.list_watch import identity_of
from moorage.kube.client.rest import Client
from moorage.kube.decoding import MalformedHandler
from moorage.kube.fleet.members import MemberWatcher
from moorage.kube.fleet.templates import PodTemplates
from moorage.kube.informer import EventHandler, Informer

_PARSER = ObjectParser()
_CLUSTERS = metrics.gauge("clusters", "Clusters that the hub lists.")
_BINDINGS = metrics.gauge("bindings", "ResourceBindings, of any scheduler.")
_UNSCHEDULED = metrics.gauge("unscheduled_bindings", "Its bindings that are not wholly assigned.")
_PENDING = metrics.gauge("pending_replicas", "Replicas that those bindings still want.")
_EXACT = metrics.gauge("member_exact", "1 while a member's room is measured exactly.", ["member"])

_MEMBER_SYNC_TIMEOUT_SECONDS = 60
_LOCATION_FIELDS = ("provider", "region", "zone", "zones")


class FleetController:
    def __init__(self, settings: Settings, members: Mapping[str, Connection]) -> None:
        self.decider = FleetScheduler(settings)
        self._templates = PodTemplates()
        self._watchers = [
            MemberWatcher(name, connection, settings.strategy, self.decider, self._templates)
            for name, connection in members.items()
        ]
        self._waits_for_members = True
        self._clusters: Informer | None = None

    @property
    def waiting_for(self) -> list[str]:
        """The members still being read. Replicas placed by a rough summary would never move."""
        watchers = self._watchers if self._waits_for_members else ()
        return [f"member {watcher.name}" for watcher in watchers if watcher.is_starting]

    def informers(
        self, client: Client, report: MalformedHandler, handler: EventHandler
    ) -> list[Informer]:
        def handle_templates(events: list[Event]) -> None:
            if self._templates.observe(events):
                self.decider.room_changed(may_have_grown=True)
            handler([])

        informers = {}
        for object_type in karmada_registry():
            parse = partial(_parse, object_type, report)
            # If a missing API counted as empty, every cluster would lose its replicas.
            informer = Informer(client, object_type.kind, parse, handler, required=True)
            informers[object_type] = informer
        self._clusters = informers[MemberCluster]
        templates = self._templates.informers(client, handle_templates) if self._watchers else ()
        return [*informers.values(), *templates]

    async def run(self, wake: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watcher in self._watchers:
                tasks.create_task(watcher.run(wake))
            tasks.create_task(self._warn_of_unknown_members())
            await asyncio.sleep(_MEMBER_SYNC_TIMEOUT_SECONDS)
            self._waits_for_members = False
            wake()

    def refresh_metrics(self) -> None:
        counts = self.decider.counts()
        _CLUSTERS.set(counts.clusters)
        _BINDINGS.set(counts.bindings)
        _UNSCHEDULED.set(counts.unscheduled_bindings)
        _PENDING.set(counts.pending_replicas)
        metrics.WRITES_IN_FLIGHT.set(counts.writes_in_flight)
        for watcher in self._watchers:
            _EXACT.labels(watcher.name).set(watcher.is_exact)

    async def _warn_of_unknown_members(self) -> None:
        while not (self._clusters and self._clusters.is_synced):
            await asyncio.sleep(1)
        for watcher in self._watchers:
            if ("", watcher.name) not in self._clusters.objects:
                logs.warning("no Cluster has this member's name", member=watcher.name)


def _parse(object_type: type[Object], report: MalformedHandler, raw: Raw) -> Object | None:
    try:
        return _PARSER.parse(object_type.kind, raw)
    except FieldError as error:
        report(object_type.kind, identity_of(raw), str(error))
    return _unready_cluster(decode(raw, Json)) if object_type is MemberCluster else None


def _unready_cluster(cluster: Json) -> MemberCluster:
    """Return a not-ready placeholder for a malformed Cluster, so that it gets no new replicas."""
    spec = cluster.get("spec") or {}
    bare = {"metadata": cluster["metadata"]}
    with suppress(FieldError):
        placed = bare | {"spec": {name: spec.get(name) for name in _LOCATION_FIELDS}}
        return parse_cluster(Raw(msgspec.json.encode(placed)), "")
    return parse_cluster(Raw(msgspec.json.encode(bare)), "")
