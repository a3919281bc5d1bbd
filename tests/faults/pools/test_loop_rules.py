"""The rules against loops are broken on purpose, to prove that they can fail."""

from moorage.api.actions import Evict, Patch
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.pools.nodeclaim.failures import FailureLog
from tests.faults.pools.facts import DRAINING
from tests.faults.pools.loops import LoopRules
from tests.faults.pools.script import Script
from tests.faults.pools.test_broken_engines import catches
from tests.support.builders import pod


def under(rule):
    script = Script(rule)
    script.harness.decision_rules = [getattr(LoopRules(script.harness), rule)]
    return script


def test_it_catches_an_engine_that_learns_nothing_from_a_node_bought_in_vain(monkeypatch):
    monkeypatch.setattr(FailureLog, "of", lambda *_: {})

    assert catches("launching_never_loops")


def test_it_catches_the_repeated_launch_that_passes_the_ceiling():
    script = under("launches_keep_to_the_ceiling")

    def repeat(name):
        request = script.request(name, "borrower")
        request.document["metadata"]["annotations"]["moorage.dev/attempt"] = "2"
        script.decide(request)

    for number in range(30):
        repeat(f"n{number}")
    script.decide(script.request("first-attempt", "borrower"))
    with script.is_caught():
        repeat("one-more")


def test_it_catches_a_drain_that_begins_above_the_ceiling():
    script = under("disruptions_keep_to_the_ceiling")
    script.launch("n1", "borrower")
    script.bring_up()

    def drain():
        patch = {"metadata": {"annotations": {DRAINING: "Empty"}}}
        script.decide(Patch(script.get(Node, "n1"), patch))

    for _ in range(61):
        drain()
    script.cluster.now += 59
    with script.is_caught():
        drain()


def test_it_catches_an_eviction_before_the_last_replacement_is_ready():
    script = under("evictions_wait_for_all_replacements")
    script.launch("old", "borrower")
    script.launch("ready", "borrower")
    script.bring_up()
    script.launch("launching", "borrower")
    script.add(pod("web", cpu=1, on="old"))
    script.start_drain("old", "Underutilized 2026-01-01T00:00:00Z ready launching")
    script.show()

    with script.is_caught():
        script.decide(Evict(script.cluster.get(Pod, ("default", "web"))))
