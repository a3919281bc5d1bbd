"""Decide a hub's bindings, with exact room for the members that can be watched."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Raw

from moorage.api.errors import FieldError
from moorage.api.events import Event
from moorage.api.karmada import PARSERS
from moorage.api.karmada.clusters import MemberCluster, parse_cluster
from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Object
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

_CLUSTERS = metrics.gauge("clusters", "Clusters that the hub lists.")
_BINDINGS = metrics.gauge("bindings", "ResourceBindings, of any scheduler.")
_UNSCHEDULED = metrics.gauge("unscheduled_bindings", "Its bindings that are not wholly assigned.")
_PENDING = metrics.gauge("pending_replicas", "Replicas that those bindings still want.")
_EXACT = metrics.gauge("member_exact", "1 while a member's room is measured exactly.", ["member"])

_FIRST_LOOK_SECONDS = 60
_PLACE_FIELDS = ("provider", "region", "zone", "zones")


class FleetController:
    def __init__(self, settings: Settings, members: Mapping[str, Connection]) -> None:
        self.decider = FleetScheduler(settings)
        self._templates = PodTemplates()
        self._links = [
            MemberWatcher(name, connection, settings.strategy, self.decider, self._templates)
            for name, connection in members.items()
        ]
        self._is_patient = True
        self._clusters: Informer | None = None

    @property
    def awaited(self) -> list[str]:
        """What a summary misjudged would never move, so members that answer are read first."""
        links = self._links if self._is_patient else ()
        return [f"member {link.name}" for link in links if link.is_starting]

    def watches(
        self, client: Client, report: MalformedHandler, deliver: EventHandler
    ) -> list[Informer]:
        def deliver_templates(events: list[Event]) -> None:
            if self._templates.observe(events):
                self.decider.room_changed(may_have_grown=True)
            deliver([])

        # Were an absent API taken for an empty one, every cluster would lose its replicas.
        watches = {
            of: Informer(client, of.kind, partial(_parse, of, report), deliver, required=True)
            for of in PARSERS
        }
        self._clusters = watches[MemberCluster]
        templates = self._templates.watches(client, deliver_templates) if self._links else ()
        return [*watches.values(), *templates]

    async def run(self, wake: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for link in self._links:
                tasks.create_task(link.run(wake))
            tasks.create_task(self._warn_of_strangers())
            await asyncio.sleep(_FIRST_LOOK_SECONDS)
            self._is_patient = False
            wake()

    def refresh_metrics(self) -> None:
        counts = self.decider.counts()
        _CLUSTERS.set(counts.clusters)
        _BINDINGS.set(counts.bindings)
        _UNSCHEDULED.set(counts.unscheduled_bindings)
        _PENDING.set(counts.pending_replicas)
        metrics.WRITES_IN_FLIGHT.set(counts.writes_in_flight)
        for link in self._links:
            _EXACT.labels(link.name).set(link.is_exact)

    async def _warn_of_strangers(self) -> None:
        while not (self._clusters and self._clusters.current):
            await asyncio.sleep(1)
        for link in self._links:
            if ("", link.name) not in self._clusters.objects:
                logs.warning("no Cluster has this member's name", member=link.name)


def _parse(of: type[Object], report: MalformedHandler, raw: Raw) -> Object | None:
    try:
        return PARSERS[of](raw, "default")
    except FieldError as error:
        report(of.kind, identity_of(raw), str(error))
    return _unready_cluster(decode(raw, Json)) if of is MemberCluster else None


def _unready_cluster(cluster: Json) -> MemberCluster:
    """One that cannot be read keeps its replicas, and gets no more."""
    spec = cluster.get("spec") or {}
    bare = {"metadata": cluster["metadata"]}
    with suppress(FieldError):
        placed = bare | {"spec": {name: spec.get(name) for name in _PLACE_FIELDS}}
        return parse_cluster(Raw(msgspec.json.encode(placed)), "")
    return parse_cluster(Raw(msgspec.json.encode(bare)), "")
