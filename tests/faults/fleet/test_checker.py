"""Each invariant of the fleet is broken on purpose, to prove that its checker can fail."""

import pytest

from moorage.engine.fleet import FleetScheduler
from moorage.engine.member_estimator import AccurateEstimator
from moorage.fleet import scheduler
from moorage.fleet.cache import FleetCache
from moorage.fleet.estimator import GeneralEstimator
from moorage.fleet.scheduler import add_what_fits, webster
from tests.faults.runs import play


def catches(rule):
    return any((play("fleet", seed).failure or "").startswith(rule) for seed in range(60))


@pytest.mark.parametrize(
    ("owner", "method"),
    [(GeneralEstimator, "take"), (AccurateEstimator, "_recount"), (FleetCache, "decide")],
    ids=["not yet in a summary", "with no pod yet", "in a write in flight"],
)
def test_it_catches_a_hub_that_overlooks_replicas(monkeypatch, owner, method):
    monkeypatch.setattr(owner, method, lambda *_: None)

    assert catches("never_the_same_room_twice")


def test_it_catches_one_replica_too_many(monkeypatch):
    monkeypatch.setattr(scheduler, "webster", lambda count, *rest: webster(count + 1, *rest))

    assert catches("never_more_than_wanted")


def test_it_catches_a_partial_delivery_that_forgets_what_is_placed(monkeypatch):
    monkeypatch.setattr(
        scheduler, "add_what_fits", lambda request: add_what_fits(request) - request.held
    )

    assert catches("no_placed_replica_is_lost")


def test_it_catches_a_hub_that_sleeps_through_new_room(monkeypatch):
    monkeypatch.setattr(FleetScheduler, "room_changed", lambda *_, **__: None)

    assert catches("everything_that_fits_is_delivered")
