"""The engine is broken on purpose, to prove that the checker of gangs and devices can fail."""

import pytest

from moorage.api.actions import Delete
from moorage.ledger.devices.inventory import DeviceInventory
from moorage.ledger.gangs import Gang, Gangs
from moorage.scheduler.claim_binder import ClaimBinder
from moorage.scheduler.devices import DeviceScheduling
from moorage.scheduler.gangs.bindings import GangBindings
from moorage.scheduler.gangs.controller import GangScheduler
from moorage.scheduler.gangs.victims import GangVictims
from tests.faults.runs import play


def is_ever_broken(rule):
    return any((play("gpus", seed).failure or "").startswith(rule) for seed in range(100))


def nothing(*_, **__):
    return None


def release_whatever_is_short(bindings, _now, **_):
    gang = bindings._gang
    if not gang.is_placed:
        for pod in gang.bound():
            bindings._queue.send(gang, Delete(pod))


BREAKS = {
    "no_gang_is_bound_below_its_minimum": (Gang, "has_started", True),
    "no_gang_is_bound_across_domains": (Gang, "confines", nothing),
    "no_device_is_given_twice": (DeviceInventory, "count", nothing),
    "bound_pods_have_their_devices": (ClaimBinder, "advance", lambda *_, **__: True),
    "only_half_bound_gangs_are_released": (
        GangBindings,
        "release_if_due",
        release_whatever_is_short,
    ),
    "no_gang_stays_partly_bound": (GangBindings, "_notes", lambda *_: {}),
    "every_gang_that_fits_is_bound": (GangScheduler, "commit", nothing),
    "every_claim_that_fits_is_bound": (DeviceScheduling, "_admit", nothing),
    "no_claim_leaks": (DeviceScheduling, "free_unused_claims", nothing),
}


@pytest.mark.parametrize("rule", BREAKS)
def test_a_rule_catches_the_engine_that_breaks_it(monkeypatch, rule):
    monkeypatch.setattr(*BREAKS[rule])

    assert is_ever_broken(rule)


def test_it_catches_an_engine_that_evicts_only_the_members_in_its_way(monkeypatch):
    monkeypatch.setattr(Gangs, "going_with", nothing)
    monkeypatch.setattr(GangVictims, "resume", nothing)

    assert is_ever_broken("whole_gangs_are_evicted_whole")
