import pytest

from moorage.engine.nominator import Nominator
from moorage.ledger.writes import Writes
from moorage.pools.cohort.limits import Limits
from moorage.scheduler.binder import Binder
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


def failures(scenario="reservations"):
    return (play(scenario, seed).failure or "" for seed in range(100))


def test_the_checker_catches_a_double_grant_when_the_ledger_omits_decisions_in_flight(monkeypatch):
    send = Binder._send

    def send_and_forget(binder, pod_info):
        send(binder, pod_info)
        binder._ledger.remove(pod_info)

    monkeypatch.setattr(Binder, "_send", send_and_forget)

    assert any(
        "single_use_means_once" in failure and "was given to" in failure for failure in failures()
    )


def test_the_checker_catches_an_engine_that_never_tries_a_failed_write_again(monkeypatch):
    advance = Writes.advance
    monkeypatch.setattr(Writes, "advance", lambda writes, now: advance(writes, now)[:0])

    assert any("is pending, but fits" in failure for failure in failures())


def test_the_checker_catches_a_loan_that_is_not_debited_first(monkeypatch):
    monkeypatch.setattr(Limits, "make_room_for", lambda *_: True)

    assert any("no_quota_is_lent_twice" in failure for failure in failures("pools"))


def test_the_checker_catches_a_second_node_for_a_pod_whose_seat_is_forgotten(monkeypatch):
    def forget_seats(usher, now):
        usher._saved.clear()
        for uid in list(usher._scheduler.binder.early):
            pod = usher._ledger.pods[uid].pod
            usher._scheduler.undo(pod)
            usher._scheduler.queue.park(pod, pod.shape)

    monkeypatch.setattr(Nominator, "fill_saved_seats", forget_seats)

    assert any("no_second_node_for_one_pod" in failure for failure in failures("pools"))
