import math

from moorage.api.actions import Delete, Outcome, Result
from moorage.api.core.node import Node
from moorage.ledger.workqueue import WorkQueue
from moorage.ledger.writes import Writes


def node(version):
    return Node("n1", uid="u1", version=version, labels={}, allocatable={})


def test_a_key_is_queued_once_and_served_by_rank_then_arrival():
    queue = WorkQueue(Writes(), rank=lambda key: (len(key),))
    for key in ("ccc", "b", "a", "b", "dd"):
        queue.add(key)
    assert queue.take("dd")
    assert queue.pop_all() == ["b", "a", "ccc"]
    assert not queue


def test_only_the_earliest_time_of_a_key_is_kept():
    queue = WorkQueue(Writes())
    for time in (30, 10, 20):
        assert not queue.has_come("a", time, now=0)
    queue.advance(9)
    assert (len(queue), queue.next_wake) == (0, 10)
    queue.advance(10)
    assert (queue.pop_all(), queue.next_wake) == (["a"], math.inf)


def test_a_key_is_added_when_the_watch_shows_the_write():
    queue = WorkQueue(writes := Writes())
    writes.send(Delete(node("1")))
    assert not queue.can_write("a", "u1")
    writes.settle(node("1"))
    assert not queue
    writes.settle(node("2"))
    assert queue.pop_all() == ["a"]


def test_after_a_refusal_a_key_is_added_when_the_back_off_ends():
    queue = WorkQueue(writes := Writes())
    writes.send(action := Delete(node("1")))
    queue.add_when_written("a", "u1")
    writes.learn(Outcome(action, Result.REJECTED), now=0)
    assert not queue
    writes.advance(writes.next_due)
    assert queue.pop_all() == ["a"]
