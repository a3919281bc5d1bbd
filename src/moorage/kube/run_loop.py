"""The leader's main loop: informers feed a decider, and workers write what it decides."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol, TypeGuard

from moorage.api.actions import Action, Bind, MarkUnschedulable, Notice, Outcome, Result
from moorage.api.core.pod import Pod, PodScheduledCondition
from moorage.api.kinds import KINDS, POOL_KINDS, SET_KINDS
from moorage.api.koordinator.reservation import AVAILABLE, FAILED, PENDING, SUCCEEDED
from moorage.api.meta.objects import Event, Kind, Object
from moorage.api.moorage.reservation_set import ReservationSet
from moorage.engine import Engine, Settings
from moorage.kube import logs, metrics, pending_metrics, reservation_metrics
from moorage.kube.client.rest import ApiError, Client, ObjectIdentity
from moorage.kube.dry_run import DryRun
from moorage.kube.events import (
    MALFORMED,
    SCHEDULER_ERROR,
    EventDeduplicator,
    EventRecorder,
    KubeEvent,
    event_for,
    event_for_denial,
    event_for_notice,
    reminders,
    usage_event_for,
)
from moorage.kube.gang_informers import GangInformers
from moorage.kube.informer import EventHandler, Informer, LenientParser, MalformedHandler
from moorage.kube.tasks import all_of
from moorage.kube.write_queue import WRITERS, QueuedWrite, Urgency, WriteQueue
from moorage.kube.writer import ACTION_LABELS, RESULT_LABELS, Writer, describe

_TICK_SECONDS = 0.01  # The shortest sleep. It batches timers that are close, and stops busy loops.
_LONGEST_SLEEP_SECONDS = 10  # The engine keeps time by the wall clock, which can jump.
_LONGEST_REST_SECONDS = 0.25
# The engine counts on a write's landing soon or never, as when it gives up on a NodeClaim.
_SEND_WITHIN_SECONDS = 30
_REMIND_EVERY_SECONDS = 60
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
    """Runs an engine.

    What a set's `for` reads is watched only once some set has one, and each kind of PodGroup only
    once some pod names one.
    """

    def __init__(self, settings: Settings) -> None:
        self.decider = Engine(settings)
        self._has_pools = bool(settings.provisioner)
        self._deferred: list[Informer] = []
        self._needs_deferred = asyncio.Event()
        self._of_gangs = GangInformers()

    @property
    def waiting_for(self) -> list[str]:
        needed = self._deferred if self._needs_deferred.is_set() else ()
        unsynced = [informer.kind.name for informer in needed if not informer.is_synced]
        return unsynced + self._of_gangs.waiting_for

    def informers(
        self, client: Client, report: MalformedHandler, handler: EventHandler
    ) -> list[Informer]:
        parser = LenientParser(report)

        def observe(events: list[Event]) -> None:
            self._of_gangs.need(parser.pods.gang_forms)
            if any(isinstance(event, ReservationSet) and event.spec.target for event in events):
                self._needs_deferred.set()
            handler(events)

        at_once = (ReservationSet.kind, *(POOL_KINDS if self._has_pools else ()))
        later = [kind for kind in SET_KINDS if kind not in at_once]
        informers = cluster_informers(client, parser, observe, (*at_once, *later))
        self._of_gangs.connect(client, parser, handler)
        self._deferred = [informer for informer in informers if informer.kind in later]
        return [informer for informer in informers if informer.kind not in later]

    async def run(self, wake: Callable[[], None]) -> None:
        await all_of(self._run_deferred(), self._of_gangs.run())

    async def _run_deferred(self) -> None:
        await self._needs_deferred.wait()
        await all_of(*(informer.run() for informer in self._deferred))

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
        scheduler_names: Sequence[str],
        identity: str,
        write_seconds: Callable[[], float],
        *,
        dry_run: DryRun | None = None,
    ) -> None:
        self._controller, self._decider = controller, controller.decider
        self._name, self._names = scheduler_names[0], scheduler_names
        self._lease_seconds = write_seconds
        self._has_ended = False
        self._queue = WriteQueue()
        self._writer = Writer(client, self._write_seconds, self._report_denial)
        self._dry_run = dry_run
        self._recorder = EventRecorder(
            client, identity, self._write_seconds, lambda: bool(self._queue)
        )
        self._deduplicator = EventDeduplicator()
        self._informers = controller.informers(client, self._report_malformed, self._observe)
        of_pods = (informer.objects for informer in self._informers if informer.kind == Pod.kind)
        self._pods = next(of_pods, {})
        self._outcomes: list[Outcome] = []
        self._changed = asyncio.Event()
        self._finishing = False

    @property
    def unsynced(self) -> list[str]:
        """The kinds and members that are not synced. Nothing is decided while there are any."""
        stale = [informer.kind.name for informer in self._informers if not informer.is_synced]
        return stale + self._controller.waiting_for

    async def run(self, beat: Callable[[], None]) -> None:
        """Watch, decide and write until cancelled. Call `beat` on every turn of the loop."""
        try:
            await all_of(
                *(informer.run() for informer in self._informers),
                *(self._write() for _ in range(WRITERS)),
                self._recorder.run(),
                self._remind(),
                self._controller.run(self._changed.set),
                self._decide(beat),
            )
        finally:
            self._has_ended = True

    async def finish(self) -> bool:
        """Stop deciding, wait briefly for writes, and return whether none can still be applied."""
        self._finishing = True
        await _until(lambda: not self._queue, _FINISH_WRITES_SECONDS)
        await _until(lambda: self._recorder.idle, _FINISH_EVENTS_SECONDS)
        self._has_ended = True
        return self._writer.settled

    def _write_seconds(self) -> float:
        """As the Lease allows, but a task that outlives this period may not write in the next."""
        return 0 if self._has_ended else self._lease_seconds()

    async def _decide(self, beat: Callable[[], None]) -> None:
        decider, loop, was_synced = self._decider, asyncio.get_running_loop(), False
        rests_until = -math.inf
        while True:
            beat()
            self._changed.clear()
            if self._outcomes:
                outcomes, self._outcomes = self._outcomes, []
                decider.learn(outcomes, time.time())
            is_synced = not self.unsynced
            if is_synced and not was_synced:
                count = sum(len(informer.objects) for informer in self._informers)
                logs.info("synced", objects=count)
            was_synced, wait = is_synced, math.inf
            if (rest := rests_until - loop.time()) > 0:
                wait = rest
            # Decide only when no urgent write waits, so that decisions are batched and fresh.
            elif is_synced and not (self._queue.has_urgent_waiting or self._finishing):
                rest = self._rest_after(self._decide_batch())
                rests_until = loop.time() + rest
                wait = 0 if decider.busy else max(_TICK_SECONDS, decider.next_wake - time.time())
                if self._dry_run and not (decider.busy or self._queue):
                    self._dry_run.has_caught_up.set()
            timer = loop.call_later(min(wait, _LONGEST_SLEEP_SECONDS), self._changed.set)
            await self._changed.wait()
            timer.cancel()

    def _decide_batch(self) -> float:
        """Take one step and queue its writes. Return how long that took."""
        started = time.perf_counter()
        actions = self._decider.decide(time.time(), limit=2 * WRITERS - self._queue.urgent_count)
        seconds = time.perf_counter() - started
        if actions:
            metrics.DECIDE_SECONDS.observe(seconds)
        for action in actions:
            self._queue.put(action)
        for notice in self._decider.take_notices():
            self._report(notice)
        return seconds

    def _rest_after(self, step_seconds: float) -> float:
        """Return how long to leave the event loop to watches and writes after a step.

        A request takes several turns of the loop, so it would crawl if each turn had a slow step.
        """
        if step_seconds < _TICK_SECONDS:
            return 0
        is_only_bookkeeping = self._queue and not (self._queue.urgent_count or self._decider.busy)
        return min(step_seconds * (2 if is_only_bookkeeping else 0.25), _LONGEST_REST_SECONDS)

    async def _remind(self) -> None:
        """Record Events for the pods that have waited so long that their last one would expire."""
        since = -math.inf
        while not self._dry_run:
            await asyncio.sleep(_REMIND_EVERY_SECONDS)
            if not self.unsynced:
                now = time.time()
                for kube_event in reminders(
                    filter(self._is_waiting, self._pods.values()), since, now
                ):
                    self._recorder.record(kube_event)
                since = now

    def _is_waiting(self, pod: Object) -> TypeGuard[Pod]:
        return isinstance(pod, Pod) and not pod.node and pod.shape.needs.scheduler in self._names

    def _report_denial(self, bind: Bind, error: ApiError) -> None:
        """Tell a pod that its binding was denied, with an Event and its condition."""
        pod, note = bind.target, f"Binding rejected: {error}"
        kube_event = event_for_denial(pod, note)
        if is_new := self._deduplicator.is_new(kube_event):
            self._recorder.record(kube_event)
        # A message that differs each time must not cause a write each time.
        is_told = not is_new and pod.condition and pod.condition.reason == SCHEDULER_ERROR
        condition = PodScheduledCondition(SCHEDULER_ERROR, note)
        seen = self._pods.get(pod.key)
        is_current = seen and seen.version == pod.version and self._is_waiting(seen)
        if is_current and not is_told and pod.condition != condition:
            self._queue.put(MarkUnschedulable(pod, condition))

    def _report(self, notice: Notice) -> None:
        kube_event = event_for_notice(notice, self._name)
        if self._deduplicator.is_new(kube_event):
            log = logs.warning if notice.is_warning else logs.info
            log(notice.reason, object=kube_event.subject, note=notice.note)
            if not self._dry_run:
                self._recorder.record(kube_event)

    async def _write(self) -> None:
        while True:
            write = await self._queue.get()
            action = write.action
            if write.urgency is Urgency.URGENT and not self._queue.has_urgent_waiting:
                self._changed.set()
            if self._finishing:
                outcome = Outcome(action, Result.REJECTED)
            elif self._dry_run:
                outcome = Outcome(action, self._dry_run.log(action))
            else:
                outcome = await self._carry_out(write)
            self._outcomes.append(outcome)
            self._queue.done(write)
            self._changed.set()

    async def _carry_out(self, write: QueuedWrite) -> Outcome:
        action, started = write.action, time.perf_counter()
        patience = _SEND_WITHIN_SECONDS if write.urgency is Urgency.URGENT else math.inf
        outcome = await self._writer.carry_out(action, write.queued_at + patience)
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
        self._queue.drop_overtaken(events)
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
