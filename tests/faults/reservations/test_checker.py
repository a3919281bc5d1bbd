"""The engine is broken on purpose, to prove that the reservations' checker can fail."""

from moorage.ledger.writes import Writes
from moorage.scheduler.binder import Binder
from tests.faults.runs import play


def failures():
    return (play("reservations", seed).failure or "" for seed in range(100))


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
