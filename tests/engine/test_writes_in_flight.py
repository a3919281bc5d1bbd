"""The engine is driven by hand here, so that replies and events can be late or missing."""

import pytest
from msgspec.structs import replace

from moorage.api.actions import Bind, Outcome, Result
from moorage.api.meta.objects import Deleted
from moorage.engine import Engine, Settings
from tests.support.builders import node, pod


@pytest.fixture
def engine(cluster):
    """Room for one pod, and two that want it."""
    cluster.add(node("n1", cpu=1), pod("first", cpu=1), pod("second", cpu=1))
    engine = Engine(Settings())
    engine.observe(each.record for each in cluster.state)
    return engine


def bindings(engine, now=0):
    return [action for action in engine.decide(now) if isinstance(action, Bind)]


def names(actions):
    return [action.target.name for action in actions]


def test_a_decision_takes_its_room_before_any_reply(engine):
    assert names(bindings(engine)) == ["first"]
    assert bindings(engine, now=3600) == []


def test_a_refused_binding_gives_its_room_back(engine):
    (bind,) = bindings(engine)
    engine.learn([Outcome(bind, Result.REJECTED)], 0)

    assert names(bindings(engine)) == ["second"]


def test_a_binding_that_may_have_landed_keeps_its_room_and_is_sent_again(engine):
    (bind,) = bindings(engine)
    engine.learn([Outcome(bind, Result.UNKNOWN)], 0)
    assert bindings(engine) == []
    assert bindings(engine, engine.next_wake) == [bind]

    engine.learn([Outcome(bind, Result.REJECTED)], 1)
    assert bindings(engine, now=1) == []


def test_seeing_the_same_version_again_does_not_undo_a_decision(engine):
    (bind,) = bindings(engine)
    engine.observe([bind.target])

    assert bindings(engine) == []


def test_a_pod_edited_in_mid_bind_is_decided_again_and_keeps_its_turn(engine):
    (bind,) = bindings(engine)
    edited = replace(bind.target, version="edited")
    engine.observe([edited])

    assert bindings(engine) == [Bind(edited, "n1")]


def test_a_pod_deleted_in_mid_bind_leaks_nothing(engine):
    (bind,) = bindings(engine)
    engine.observe([Deleted(bind.target)])
    engine.learn([Outcome(bind, Result.CONFLICT)], 0)

    assert names(bindings(engine)) == ["second"]


def test_pods_of_other_schedulers_are_counted_but_not_placed(cluster):
    ours = {"schedulerName": "moorage"}
    cluster.add(node("n1", cpu=2), pod("running", cpu=1, on="n1"), pod("theirs", cpu=1))
    cluster.add(pod("fits", cpu=1, spec=ours), pod("does-not", cpu=1, spec=ours))
    engine = Engine(Settings(scheduler_names=frozenset({"moorage"})))
    engine.observe(each.record for each in cluster.state)

    assert names(bindings(engine)) == ["fits"]
