"""The engine is broken on purpose, to prove that the scenario leads it into the rules."""

from moorage.ledger.nominations import Cause
from moorage.pools.cohort import reconcile
from moorage.scheduler.nominator import Nominator
from tests.faults.runs import play


def catches(*rules):
    return any((play("pools", seed).failure or "").startswith(rules) for seed in range(100))


def test_it_catches_a_loan_that_is_not_debited_first(monkeypatch):
    monkeypatch.setattr(reconcile, "_is_debited", lambda *_: True)

    assert catches("no_quota_is_lent_twice")


def test_it_catches_a_second_node_for_a_pod_whose_nomination_is_forgotten(monkeypatch):
    def forget_nominations(nominator, now, most_pods):
        nominator._nominations.clear(Cause.EXPECTED)
        nominator._nominations.arrivals.clear()
        for uid in list(nominator._awaiting_launch):
            pod = nominator._ledger.pods[uid].pod
            nominator._scheduler.undo(pod)
            nominator._scheduler.queue.park(pod, pod.shape)
        return False

    monkeypatch.setattr(Nominator, "bind_arrivals", forget_nominations)

    assert catches("no_second_node_for_one_pod", "no_pod_is_marked_beside_its_claim")
