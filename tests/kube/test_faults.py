"""Answers that a real API server cannot be made to give on demand."""

import asyncio
import json
from contextlib import asynccontextmanager
from functools import partial

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from moorage.api.actions import Bind, Delete, Evict, Result
from moorage.api.core.node import Node, parse_node
from moorage.api.core.pod import Pod
from moorage.api.meta.objects import Deleted
from moorage.kube import events
from moorage.kube.client import throttle
from moorage.kube.client.connection import Connection, from_files
from moorage.kube.client.rest import ApiError, Client, ObjectIdentity
from moorage.kube.events import FAILED_SCHEDULING, EventDeduplicator, EventRecorder, KubeEvent
from moorage.kube.informer import Informer
from moorage.kube.writer import Writer

BIND = Bind(Pod("p", "default", "u", "1", shape=None), "n1")
DELETE = Delete(Node("n1", uid="u", version="1", labels={}, allocatable={}))


@asynccontextmanager
async def client_of(answer):
    async with asyncio.timeout(30), RawTestServer(answer) as server:
        connection = Connection(server=server.make_url("/"), credentials=partial(from_files, ""))
        async with Client(connection) as client:
            yield client


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def kube_event(note, name="n1"):
    return KubeEvent(FAILED_SCHEDULING, Node.kind, ObjectIdentity(name, uid=name), note, "moorage")


@pytest.mark.parametrize("fault", ["500", "504", "reset", "silence"])
@pytest.mark.parametrize("action", [BIND, DELETE])
def test_a_write_without_a_clear_answer_is_sent_once_and_may_have_landed(action, fault):
    requests = []

    async def answer(request):
        requests.append(request)
        if fault == "reset":
            request.transport.abort()
        await asyncio.sleep(1 if fault == "silence" else 0)
        return web.Response(status=int(fault) if fault.isdigit() else 200)

    async def story():
        async with client_of(answer) as client:
            writer = Writer(client, lambda: 0.3)
            return (await writer.carry_out(action)).result, writer.settled

    result, is_settled = asyncio.run(story())
    assert (result, len(requests)) == (Result.UNKNOWN, 1)
    assert fault == "silence" or not is_settled


@pytest.mark.parametrize("action", [BIND, DELETE])
def test_after_a_429_a_write_is_sent_again_but_no_sooner_than_the_server_said(action):
    arrivals = []

    async def answer(_):
        arrivals.append(asyncio.get_running_loop().time())
        status = 429 if len(arrivals) == 1 else 200
        return web.json_response({}, status=status, headers={"Retry-After": "1"})

    async def story():
        async with client_of(answer) as client:
            return (await Writer(client, lambda: 10).carry_out(action)).result

    assert asyncio.run(story()) == Result.DONE
    assert arrivals[1] >= arrivals[0] + 1


def test_a_disruption_budgets_refusal_is_no_overload():
    requests = []

    async def answer(request):
        requests.append(request)
        status = {"details": {"causes": [{"reason": "DisruptionBudget"}]}}
        return web.json_response(status, status=429, headers={"Retry-After": "10"})

    async def story():
        async with client_of(answer) as client:
            outcome = await Writer(client, lambda: 10).carry_out(Evict(BIND.target))
            return outcome.result, [await client.throttle.acquire() for _ in range(3)]

    assert (*asyncio.run(story()), len(requests)) == (Result.REJECTED, [0, 1, 2], 1)


def test_concurrency_falls_to_the_seats_that_there_are_and_rises_again(monkeypatch):
    monkeypatch.setattr(throttle, "_LONGEST_WAIT_SECONDS", 0.2)
    seats, taken, refusals = [2], [], []
    most_taken = 0

    async def answer(request):
        nonlocal most_taken
        if len(taken) >= seats[0]:
            refusals.append(request)
            return web.Response(status=429, headers={"Retry-After": "32"})
        taken.append(request)
        most_taken = max(most_taken, len(taken))
        await asyncio.sleep(0.003)
        taken.remove(request)
        return web.json_response({})

    async def story():
        async with client_of(answer) as client:
            writer = Writer(client, lambda: 10)

            async def burst():
                outcomes = await asyncio.gather(*(writer.carry_out(BIND) for _ in range(32)))
                return [outcome.result for outcome in outcomes]

            await burst()
            refusals.clear()
            assert await burst() + await burst() == [Result.DONE] * 64
            assert len(refusals) < 16
            seats[0] = 100
            while most_taken < 8:
                await burst()

    asyncio.run(story())


def test_a_write_that_has_waited_too_long_is_not_sent():
    async def story():
        async with client_of(lambda _: pytest.fail("It was sent")) as client:
            return await Writer(client, lambda: 10).carry_out(BIND, send_by=0)

    assert asyncio.run(story()).result is Result.REJECTED


def test_a_proxy_that_refuses_does_not_get_its_password_printed():
    offered = []

    async def as_proxy(request):
        offered.append(request.headers["Proxy-Authorization"])
        return web.Response(status=407)

    async def story():
        async with client_of(as_proxy) as direct:
            address = direct.connection.server
            proxy = str(address.with_user("me").with_password("secret"))
            proxied = replace(direct.connection, server=address.with_scheme("https"), proxy=proxy)
            async with Client(proxied) as client:
                await client.request("POST", "/api", {})

    with pytest.raises(ApiError, match="407") as failure:
        asyncio.run(story())
    assert offered == ["Basic bWU6c2VjcmV0"]
    assert "secret" not in str(failure.value)
    assert not failure.value.may_have_landed


def test_posts_share_a_connection_however_replies_are_framed_until_it_is_closed():
    connections = []

    async def answer(request):
        connections.append(request.transport)
        reply = web.StreamResponse()
        match framing := await request.json():
            case "empty":
                return web.Response(status=204)
            case "sized":
                reply.content_length = 100_000
                request.transport.write(b"HTTP/1.1 103 Early Hints\r\n\r\n")
            case "last":
                reply.force_close()
        await reply.prepare(request)
        for _ in range(2):
            await reply.write(framing[0].encode() * 50_000)
        return reply

    async def story():
        async with client_of(answer) as client:
            framings = "chunked", "empty", "sized", "last", "chunked"
            return [await client.request("POST", "/", framing) for framing in framings]

    assert asyncio.run(story()) == [letter * 100_000 for letter in (b"c", b"", b"s", b"l", b"c")]
    assert [connection is connections[0] for connection in connections] == [True] * 4 + [False]


def test_with_a_proxy_even_posts_go_through_it():
    async def as_proxy(request):
        return web.Response(text=request.raw_path)

    async def story():
        async with client_of(as_proxy) as direct:
            proxied = replace(direct.connection, proxy=str(direct.connection.server))
            async with Client(proxied) as client:
                return await client.request("POST", "/api", {})

    assert asyncio.run(story()).startswith(b"http://127.0.0.1:")


def test_a_watch_resumes_from_bookmarks_and_lists_again_when_it_cannot():
    def item(name, uid, version):
        return {"metadata": {"name": name, "uid": uid, "resourceVersion": version}}

    def page(version, *items, next_page=""):
        metadata = {"resourceVersion": version, "continue": next_page}
        return web.json_response({"metadata": metadata, "items": items})

    def stream(kind, content, cut_off=""):
        return web.Response(text=json.dumps({"type": kind, "object": content}) + "\n" + cut_off)

    script = [
        page("3", item("same", "s", "1"), item("gone", "g", "2"), item("replaced", "old", "3")),
        stream("BOOKMARK", item("", "", "5"), cut_off='{"type": "ADD'),
        web.Response(status=429, headers={"Retry-After": "0"}),
        stream("ERROR", {"code": 410}),
        page("7", item("gone", "g", "2"), next_page="expires"),
        web.Response(status=429, headers={"Retry-After": "0"}),
        web.Response(status=410),
        page("9", item("same", "s", "1"), item("replaced", "new", "8")),
    ]
    asked, events = [], []

    async def answer(request):
        query = request.query
        asked.append(query.get("resourceVersion") or query.get("continue") or query.get("limit"))
        return script.pop(0) if script else web.Response()

    async def story():
        async with client_of(answer) as client:
            informer = Informer(client, Node.kind, lambda raw: parse_node(raw, ""), events.extend)
            running = asyncio.create_task(informer.run())
            await until(lambda: "9" in asked)
            running.cancel()

    asyncio.run(story())
    assert asked[:9] == ["500", "3", "5", "5", "500", "expires", "expires", None, "9"]
    told = [f"-{event.last.uid}" if isinstance(event, Deleted) else event.uid for event in events]
    assert told == ["s", "g", "old", "-old", "new", "-g"]


def test_events_wait_for_other_writes_but_not_without_bound(monkeypatch):
    monkeypatch.setattr(events, "_CAPACITY", 10)
    notes, busy = [], [True]

    async def answer(request):
        notes.append((await request.json())["note"])
        return web.json_response({})

    async def story():
        async with client_of(answer) as client:
            events = EventRecorder(client, "me", lambda: 10, lambda: bool(busy))
            running = asyncio.create_task(events.run())
            for number in range(20):
                events.record(kube_event(str(number) * 2000))
            await until(lambda: len(notes) == 5)
            await asyncio.sleep(0.2)
            assert len(notes) == 5
            busy.clear()
            await until(lambda: events.idle)
            running.cancel()

    asyncio.run(story())
    assert sorted(notes) == [str(number) * 1024 for number in range(10)]


def test_an_objects_events_neither_repeat_nor_go_on_without_end():
    deduplicator = EventDeduplicator()
    said = [note for note in "aabacdefgh" if deduplicator.is_new(kube_event(note))]
    assert said == list("abcde")
    assert deduplicator.is_new(kube_event("a", name="another"))
