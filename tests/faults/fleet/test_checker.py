"""Each invariant of the fleet is broken on purpose, to prove that its checker can fail."""

import pytest

from moorage.engine.fleet import FleetScheduler
from moorage.engine.member_estimator import AccurateEstimator
from moorage.fleet import scheduler
from moorage.fleet.cache import FleetCache
from moorage.fleet.denials import Denials
from moorage.fleet.estimator import GeneralEstimator
from moorage.fleet.scheduler import add_what_fits
from moorage.fleet.webster import webster
from moorage.fleet.workload_affinity import WorkloadGroups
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
        scheduler,
        "add_what_fits",
        lambda request, most: add_what_fits(request, most) - request.held,
    )

    assert catches("no_placed_replica_is_lost")


def test_it_catches_a_hub_that_sleeps_through_new_room(monkeypatch):
    monkeypatch.setattr(FleetScheduler, "room_changed", lambda *_, **__: None)

    assert catches("everything_that_fits_is_delivered")


def test_it_catches_a_hub_that_ignores_anti_affinity(monkeypatch):
    monkeypatch.setattr(WorkloadGroups, "barred", lambda *_: ())

    assert catches("rivals_stay_apart")


def test_it_catches_a_hub_that_sleeps_through_a_raised_quota(monkeypatch):
    monkeypatch.setattr(Denials, "_is_borne_out", lambda _, denial, __: bool(denial.excess))

    assert catches(("everything_that_fits_is_delivered", "only_a_spent_quota_is_blamed"))
