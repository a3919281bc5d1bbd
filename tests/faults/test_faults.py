import pytest

from moorage.engine.binder import Binder
from moorage.ledger.writes import Writes
from tests.faults.runs import LEAST_EVENTS, LEAST_FAULTS, SCENARIOS, play


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_invariant_breaks_under_faults(scenario, seed):
    report = play(scenario, seed)

    replay = f"python -m tests.faults --scenario {scenario} --seed {seed} --trace"
    assert report.failure is None, replay
    assert report.events >= LEAST_EVENTS
    assert report.faults.total() >= LEAST_FAULTS


def test_one_number_replays_a_run(capsys):
    traces = []
    for seed in (1, 1, 2):
        play("reservations", seed, verbose=True)
        traces.append(capsys.readouterr().out)

    assert traces[0] == traces[1] != traces[2]


def failures(seeds=range(100)):
    return (play("reservations", seed).failure or "" for seed in seeds)


def test_the_checker_catches_a_double_grant_when_the_ledger_omits_decisions_in_flight(monkeypatch):
    send = Binder._send

    def send_and_forget(binder, occupant):
        send(binder, occupant)
        binder._ledger.remove(occupant)

    monkeypatch.setattr(Binder, "_send", send_and_forget)

    assert any("single_use_means_once" in each and "was given to" in each for each in failures())


def test_the_checker_catches_an_engine_that_never_tries_a_failed_write_again(monkeypatch):
    advance = Writes.advance
    monkeypatch.setattr(Writes, "advance", lambda writes, now: advance(writes, now)[:0])

    assert any("is pending, but fits" in each for each in failures())
