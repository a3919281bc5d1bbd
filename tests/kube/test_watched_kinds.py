"""The kinds that a cluster's controller can do without. No request is sent."""

import asyncio

import msgspec
import pytest

from moorage.api.kinds import ObjectParser
from moorage.api.moorage.reservation_set import ReservationSet
from moorage.engine import Settings
from moorage.kube.client import listing, rest
from moorage.kube.informer import Informer
from moorage.kube.run_loop import ClusterController
from tests.support.builders import deployment, reservation_set


def parsed(built):
    return ObjectParser().parse(ReservationSet.kind, msgspec.Raw(msgspec.json.encode(built)))


@pytest.mark.parametrize(
    ("provisioner", "deferred"),
    [(None, ["Deployment", "Job", "RuntimeClass", "LimitRange"]), ("full", ["Deployment", "Job"])],
)
def test_workloads_are_watched_only_once_a_set_is_for_one(monkeypatch, provisioner, deferred):
    started = []

    async def start(informer):
        started.append(informer.kind.name)
        informer.is_synced = True

    async def story():
        controller = ClusterController(Settings(provisioner=provisioner))
        informers = {found.kind.name: found for found in controller.informers(None, None, len)}
        assert informers.keys().isdisjoint(deferred)
        running = asyncio.create_task(controller.run(None))
        show = informers["ReservationSet"]._handler

        show([parsed(reservation_set("plain", cpu=1, owners={"app": "web"}))])
        await asyncio.sleep(0)
        assert controller.waiting_for == started == []

        show([parsed(reservation_set("web", target=deployment("web")))])
        assert controller.waiting_for == deferred
        while controller.waiting_for:
            await asyncio.sleep(0)
        assert started == deferred
        running.cancel()

    monkeypatch.setattr(Informer, "run", start)
    asyncio.run(story())


def test_a_refused_list_does_not_pass_for_the_deletion_of_what_is_known(monkeypatch):
    def refuse(*_):
        raise rest.ApiError(403, "forbidden")

    async def is_absent(*_):
        return False

    monkeypatch.setattr(listing, "list_pages", refuse)
    monkeypatch.setattr(listing, "is_absent", is_absent)
    known, events = parsed(reservation_set("web")), []
    informer = Informer(None, ReservationSet.kind, None, events.extend)
    informer.objects[known.key] = known
    asyncio.run(informer._list())

    assert (informer.is_synced, list(informer.objects.values()), events) == (True, [known], [])
