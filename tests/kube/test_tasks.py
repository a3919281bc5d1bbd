"""A cancelled task ends, and no garbage collection is long."""

import asyncio
import gc
import weakref
from contextlib import suppress
from functools import partial

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from moorage.api.errors import MoorageError
from moorage.engine import Settings
from moorage.engine.fleet import FleetScheduler
from moorage.kube import fleet, garbage, tasks
from moorage.kube.client.connection import Connection, from_files
from moorage.kube.client.rest import Client


@pytest.mark.parametrize("turns", range(7))
def test_a_members_watcher_ends_if_it_is_cancelled_just_as_a_probe_fails(monkeypatch, turns):
    probes, has_failed = [], asyncio.Event()

    async def member(request):
        if "watch" in request.query:
            await web.StreamResponse().prepare(request)
            await asyncio.sleep(60)
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})

    async def probe(client):
        probes.append(client)
        if len(probes) == 2:
            has_failed.set()
            raise MoorageError("timed out")

    async def story():
        async with RawTestServer(member) as server:
            connection = Connection(server=server.make_url(""), credentials=partial(from_files, ""))
            hub, templates = FleetScheduler(Settings()), fleet.PodTemplates()
            watcher = fleet.MemberWatcher("east", connection, "spread", hub, templates)
            running = asyncio.create_task(watcher.run(lambda: None))
            await has_failed.wait()
            for _ in range(turns):
                await asyncio.sleep(0)
            running.cancel()
            await asyncio.wait([running], timeout=10)
            return running.cancelled()

    monkeypatch.setattr(fleet, "_probe", probe)
    monkeypatch.setattr(fleet, "_PROBE_EVERY_SECONDS", 0.05)
    assert asyncio.run(story())


@pytest.mark.parametrize(("status", "answers"), [(429, True), (503, False)])
def test_a_member_that_throttles_a_probe_has_answered(status, answers):
    async def member(_):
        return web.json_response({}, status=status)

    async def story():
        async with RawTestServer(member) as server:
            connection = Connection(server=server.make_url(""), credentials=partial(from_files, ""))
            async with Client(connection) as client:
                with suppress(MoorageError):
                    await fleet._probe(client)
                    return True
        return False

    assert asyncio.run(story()) == answers


@pytest.mark.parametrize(("swallowed", "has_ended"), [(2, True), (10_000, False)])
def test_a_task_is_cancelled_until_it_ends_but_not_awaited_for_ever(
    monkeypatch, caplog, swallowed, has_ended
):
    left = [None] * swallowed

    async def deaf():
        while left:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(60)
            del left[-1:]

    async def story():
        result = await tasks.first_of(deaf(), asyncio.sleep(0, "first"))
        outcome = result, not left
        left.clear()
        return outcome

    monkeypatch.setattr(tasks, "_CANCEL_AGAIN_SECONDS", 0.01)
    monkeypatch.setattr(tasks, "_ENDING_SECONDS", 30 if has_ended else 0.1)
    assert asyncio.run(story()) == ("first", has_ended)
    assert ("has not ended" in caplog.text) != has_ended


def test_a_task_that_ends_by_a_stray_cancellation_does_not_leave_the_others_running():
    async def stray():
        raise asyncio.CancelledError

    async def story():
        running = asyncio.create_task(tasks.all_of(asyncio.sleep(60), stray()))
        await asyncio.wait([running], timeout=10)
        return running.cancelled()

    assert asyncio.run(story())


def test_collections_skip_a_large_heap_until_they_are_asked_not_to(monkeypatch):
    class Cycle:
        def __init__(self):
            self.itself = self

    monkeypatch.setattr(garbage, "_MOST_SURVIVORS", 1000)
    garbage.keep_collections_short()
    try:
        heap = [Cycle() for _ in range(5000)]
        first = weakref.ref(heap[0])
        gc.collect()
        assert len(gc.get_objects()) < 1000

        del heap
        garbage.collect_frozen()
        assert first() is None
    finally:
        gc.callbacks.pop()
        gc.unfreeze()
