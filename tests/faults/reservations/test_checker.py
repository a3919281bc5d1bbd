"""The engine is broken on purpose, to prove that the reservations' checker can fail."""

import pytest

from moorage.api.moorage import placeholder
from moorage.ledger.writes import Writes
from moorage.reservations import placeholder_size, placeholders, sets
from moorage.scheduler.binder import Binder
from tests.faults.runs import play


def failures(scenario="reservations"):
    return (play(scenario, seed).failure or "" for seed in range(100))


def test_it_catches_a_double_grant_when_the_ledger_omits_decisions_in_flight(monkeypatch):
    send = Binder._send

    def send_and_forget(binder, pod_info):
        send(binder, pod_info)
        binder._ledger.remove(pod_info)

    monkeypatch.setattr(Binder, "_send", send_and_forget)

    assert any(
        "single_use_means_once" in failure and "was given to" in failure for failure in failures()
    )


def test_it_catches_an_engine_that_never_tries_a_failed_write_again(monkeypatch):
    advance = Writes.advance
    monkeypatch.setattr(Writes, "advance", lambda writes, now: advance(writes, now)[:0])

    assert any("is pending, but fits" in failure for failure in failures())


def test_it_catches_a_set_that_waits_for_ever_for_a_member(monkeypatch):
    monkeypatch.setattr(sets.SetController, "_is_busy", lambda _, state, *__: state.create_error)

    assert any(failure.startswith("no_set_is_short_or_long") for failure in failures())


def test_it_catches_a_set_that_deletes_available_members_before_pending_ones(monkeypatch):
    monkeypatch.setattr(sets.SetController, "_keep_rank", lambda _, member, __: not member.node)

    assert any(failure.endswith("and is left short") for failure in failures())


@pytest.mark.parametrize(
    ("owner", "name", "broken", "rule"),
    [
        (placeholders, "_largest", lambda *_: [], "idle_room_is_never_left_open"),
        (placeholders.Placeholders, "_may_arrive", lambda *_: True, "idle_room_is_never_left_open"),
        (placeholder_size, "_resources_to_close", lambda *_: (), "owners_can_end_without_warning"),
        (placeholder_size, "_resources_to_close", lambda *_: ["cpu"], "every_pod_that_fits"),
    ],
)
def test_it_catches_placeholders_that_are_late_or_of_a_wrong_size(
    monkeypatch, owner, name, broken, rule
):
    monkeypatch.setattr(owner, name, broken)

    assert any(failure.startswith(rule) for failure in failures("beside"))


def test_it_catches_an_outsider_that_outranks_the_placeholders(monkeypatch):
    monkeypatch.setattr(placeholder, "PRIORITY", -1)
    monkeypatch.setattr(placeholders, "PRIORITY", -1)

    assert any("no_outsider_gets_reserved_room" in failure for failure in failures("beside"))


def test_it_catches_a_placeholder_that_outlives_its_reservation(monkeypatch):
    review = placeholders.Placeholders._review

    def review_unless_ended(self, uid, *rest):
        if any(self._cache.holds_of(uid)):
            review(self, uid, *rest)

    monkeypatch.setattr(placeholders.Placeholders, "_review", review_unless_ended)

    assert any("no_placeholder_leaks" in failure for failure in failures("beside"))
