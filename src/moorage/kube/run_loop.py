"""The leader's main loop: informers feed a decider, and workers write what it decides."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from moorage.api.actions import Action, Bind, Notice, Outcome, Result
from moorage.api.core.pod import Pod
from moorage.api.kinds import KINDS, POOL_KINDS, SET_KINDS
from moorage.api.koordinator.reservation import AVAILABLE, FAILED, PENDING, SUCCEEDED
from moorage.api.meta.objects import Event, Kind
from moorage.api.moorage.reservation_set import ReservationSet
from moorage.engine import Engine, Settings
from moorage.kube import logs, metrics, pending_metrics, reservation_metrics
from moorage.kube.client.rest import Client, ObjectIdentity
from moorage.kube.dry_run import DryRun
from moorage.kube.events import (
    MALFORMED,
    EventDeduplicator,
    EventRecorder,
    KubeEvent,
    event_for,
    event_for_notice,
    usage_event_for,
)
from moorage.kube.informer import EventHandler, Informer, LenientParser, MalformedHandler
from moorage.kube.writer import ACTION_LABELS, RESULT_LABELS, Writer, describe

_WRITERS = 32
_TICK_SECONDS = 0.01  # The shortest sleep. It batches timers that are close, and stops busy loops.
_LONGEST_SLEEP_SECONDS = 10  # The engine keeps time by the wall clock, which can jump.
_FINISH_WRITES_SECONDS = 5
_FINISH_EVENTS_SECONDS = 3
_FIELD_SELECTORS = {Pod.kind: "status.phase!=Succeeded,status.phase!=Failed"}


class Decider(Protocol):
    """The part of a controller that does no I/O: an `Engine` or a `FleetScheduler`."""

    busy: bool

    @property
    def next_wake(self) -> float: ...

    def observe(self, events: Iterable[Event]) -> None: ...

    def learn(self, outcomes: Iterable[Outcome], now: float) -> None: ...

    def decide(self, now: float, limit: int) -> list[Action]: ...

    def take_notices(self) -> list[Notice]: ...


class Controller(Protocol):
    """Connects a decider to its informers and metrics, for one cluster or for a fleet.

    Each period of leadership gets a new one. It starts empty, so a standby's gauges are 0.
    """

    @property
    def decider(self) -> Decider: ...

    @property
    def waiting_for(self) -> list[str]:
        """What must be ready before the first decision, apart from the informers."""

    def informers(
        self, client: Client, report: MalformedHandler, handler: EventHandler
    ) -> list[Informer]: ...

    async def run(self, wake: Callable[[], None]) -> None:
        """Do any background work, and call `wake` when there may be something to decide."""

    def refresh_metrics(self) -> None: ...


class ClusterController:
    """Runs an engine. What a set's `for` reads is watched only once some set has one."""

    def __init__(self, settings: Settings) -> None:
        self.decider = Engine(settings)
        self._has_pools = bool(settings.provisioner)
        self._deferred: list[Informer] = []
        self._needs_deferred = asyncio.Event()

    @property
    def waiting_for(self) -> list[str]:
        needed = self._deferred if self._needs_deferred.is_set() else ()
        return [informer.kind.name for informer in needed if not informer.is_synced]

    def informers(
        self, client: Client, report: MalformedHandler, handler: EventHandler
    ) -> list[Informer]:
        def observe(events: list[Event]) -> None:
            if any(isinstance(event, ReservationSet) and event.spec.target for event in events):
                self._needs_deferred.set()
            handler(events)

        at_once = (ReservationSet.kind, *(POOL_KINDS if self._has_pools else ()))
        later = [kind for kind in SET_KINDS if kind not in at_once]
        informers = cluster_informers(client, LenientParser(report), observe, (*at_once, *later))
        self._deferred = [informer for informer in informers if informer.kind in later]
        return [informer for informer in informers if informer.kind not in later]

    async def run(self, wake: Callable[[], None]) -> None:
        await self._needs_deferred.wait()
        async with asyncio.TaskGroup() as tasks:
            for informer in self._deferred:
                tasks.create_task(informer.run())

    def refresh_metrics(self) -> None:
        counts = self.decider.counts()
        metrics.NODES.set(counts.nodes)
        metrics.PENDING_PODS.set(counts.pending_pods)
        metrics.UNSCHEDULABLE_PODS.set(counts.unschedulable_pods)
        metrics.WRITES_IN_FLIGHT.set(counts.writes_in_flight)
        for phase in (PENDING, AVAILABLE, SUCCEEDED, FAILED):
            metrics.RESERVATIONS.labels(phase).set(counts.reservations[phase])
        pending_metrics.refresh(self.decider.inspect, time.time())
        reservation_metrics.refresh(self.decider.inspect)
        if self._has_pools:
            from moorage.kube import pool_metrics

            pool_metrics.refresh(self.decider.inspect.pools)


def cluster_informers(
    client: Client, parser: LenientParser, handler: EventHandler, more: Iterable[Kind]
) -> list[Informer]:
    """Return an informer for each kind that every engine reads, and for `more`."""
    return [
        Informer(client, kind, partial(parser.parse, kind), handler, _FIELD_SELECTORS.get(kind, ""))
        for kind in (*KINDS, *more)
    ]


class RunLoop:
    """Runs a controller for one period of leadership. `write_seconds` is as for `Writer`."""

    def __init__(
        self,
        client: Client,
        controller: Controller,
        scheduler_name: str,
        identity: str,
        write_seconds: Callable[[], float],
        *,
        dry_run: DryRun | None = None,
    ) -> None:
        self._controller, self._decider = controller, controller.decider
        self._name = scheduler_name
        self._writer = Writer(client, write_seconds)
        self._dry_run = dry_run
        self._recorder = EventRecorder(client, identity, write_seconds, lambda: self._unwritten > 0)
        self._deduplicator = EventDeduplicator()
        self._informers = controller.informers(client, self._report_malformed, self._observe)
        self._queue: asyncio.Queue[Action] = asyncio.Queue()
        self._unwritten = 0  # Actions that are queued or being written.
        self._outcomes: list[Outcome] = []
        self._changed = asyncio.Event()
        self._finishing = False

    @property
    def unsynced(self) -> list[str]:
        """The kinds and members that are not synced. Nothing is decided while there are any."""
        stale = [informer.kind.name for informer in self._informers if not informer.is_synced]
        return stale + self._controller.waiting_for

    async def run(self) -> None:
        """Watch, decide and write until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())
            for _ in range(_WRITERS):
                tasks.create_task(self._write())
            tasks.create_task(self._recorder.run())
            tasks.create_task(self._controller.run(self._changed.set))
            await self._decide()

    async def finish(self) -> bool:
        """Stop deciding, wait briefly for writes, and return whether none can still be applied."""
        self._finishing = True
        await _until(lambda: not self._unwritten, _FINISH_WRITES_SECONDS)
        await _until(lambda: self._recorder.idle, _FINISH_EVENTS_SECONDS)
        return not self._unwritten and self._writer.settled

    async def _decide(self) -> None:
        decider, loop, was_synced = self._decider, asyncio.get_running_loop(), False
        while True:
            self._changed.clear()
            if self._outcomes:
                outcomes, self._outcomes = self._outcomes, []
                decider.learn(outcomes, time.time())
            is_synced = not self.unsynced
            if is_synced and not was_synced:
                count = sum(len(informer.objects) for informer in self._informers)
                logs.info("synced", objects=count)
            was_synced, wait = is_synced, math.inf
            # Decide only when the queue is empty, so that decisions are batched and fresh.
            if is_synced and self._queue.empty() and not self._finishing:
                self._decide_batch()
                wait = 0 if decider.busy else max(_TICK_SECONDS, decider.next_wake - time.time())
                if self._dry_run and not (decider.busy or self._unwritten):
                    self._dry_run.has_caught_up.set()
            timer = loop.call_later(min(wait, _LONGEST_SLEEP_SECONDS), self._changed.set)
            await self._changed.wait()
            timer.cancel()

    def _decide_batch(self) -> None:
        started = time.perf_counter()
        actions = self._decider.decide(time.time(), limit=2 * _WRITERS - self._unwritten)
        if actions:
            metrics.DECIDE_SECONDS.observe(time.perf_counter() - started)
        self._unwritten += len(actions)
        for action in actions:
            self._queue.put_nowait(action)
        for notice in self._decider.take_notices():
            self._report(notice)

    def _report(self, notice: Notice) -> None:
        kube_event = event_for_notice(notice, self._name)
        if self._deduplicator.is_new(kube_event):
            log = logs.warning if notice.is_warning else logs.info
            log(notice.reason, object=kube_event.subject, note=notice.note)
            if not self._dry_run:
                self._recorder.record(kube_event)

    async def _write(self) -> None:
        while True:
            action = await self._queue.get()
            if self._queue.empty():
                self._changed.set()
            if self._finishing:
                outcome = Outcome(action, Result.REJECTED)
            elif self._dry_run:
                outcome = Outcome(action, self._dry_run.log(action))
            else:
                outcome = await self._carry_out(action)
            self._outcomes.append(outcome)
            self._unwritten -= 1
            self._changed.set()

    async def _carry_out(self, action: Action) -> Outcome:
        started = time.perf_counter()
        outcome = await self._writer.carry_out(action)
        name, ending = ACTION_LABELS[type(action)], RESULT_LABELS[outcome.result]
        metrics.WRITE_SECONDS.labels(name).observe(time.perf_counter() - started)
        metrics.WRITES.labels(name, ending).inc()
        if logs.is_debugging():
            logs.debug("wrote", **describe(action), result=ending)
        if outcome.result is Result.DONE:
            if isinstance(action, Bind):
                metrics.WAIT_SECONDS.observe(max(0, time.time() - action.target.created))
            if (kube_event := event_for(action)) and self._deduplicator.is_new(kube_event):
                self._recorder.record(kube_event)
            if usage := usage_event_for(action):
                self._recorder.record_latest(usage)
        return outcome

    def _observe(self, events: list[Event]) -> None:
        self._decider.observe(events)
        if self._dry_run:
            self._dry_run.observe(events)
        self._changed.set()

    def _report_malformed(self, kind: Kind, regarding: ObjectIdentity, problem: str) -> None:
        kube_event = KubeEvent(MALFORMED, kind, regarding, problem, self._name)
        if self._deduplicator.log_malformed(kube_event) and not self._dry_run:
            self._recorder.record(kube_event)


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
