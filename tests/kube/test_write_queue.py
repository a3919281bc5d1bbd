"""Which write goes next."""

import asyncio

import pytest
from msgspec.structs import replace

from moorage.api.actions import Bind, Evict, MarkUnschedulable, Patch
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, PodScheduledCondition
from moorage.api.karpenter.labels import GUARD, PRICE
from moorage.api.meta.objects import Deleted
from moorage.kube.write_queue import Urgency, WriteQueue, urgency_of

NO_ROOM = PodScheduledCondition("Unschedulable", "no room")


def node(name="n1"):
    return Node(name, uid=name, version="1", labels={}, allocatable={})


def pod(name="p"):
    return Pod(name, "default", name, "1", shape=None)


def price(name):
    return Patch(node(name), {"metadata": {"annotations": {PRICE: "1"}}})


def queue_of(*actions):
    queue = WriteQueue()
    for action in actions:
        queue.put(action)
    return queue


async def drain(queue):
    taken = []
    while queue:
        queue.done(write := await queue.get())
        taken.append(write.action)
    return taken


@pytest.mark.parametrize(
    ("action", "urgency"),
    [
        (Evict(pod()), Urgency.URGENT),
        (MarkUnschedulable(pod(), NO_ROOM, "n1"), Urgency.URGENT),
        (Patch(node(), {"metadata": {"annotations": {}}, "spec": {"taints": []}}), Urgency.URGENT),
        (MarkUnschedulable(pod(), NO_ROOM), Urgency.SIGNAL),
        (Patch(node(), {"metadata": {"annotations": GUARD}}), Urgency.SIGNAL),
        (price("n1"), Urgency.BOOKKEEPING),
    ],
)
def test_only_what_gives_or_takes_room_is_urgent(action, urgency):
    assert urgency_of(action) is urgency


def test_bindings_go_first_and_yet_nothing_starves():
    prices = [price(f"n{index}") for index in range(100)]
    marks = [MarkUnschedulable(pod(f"big{index}"), NO_ROOM) for index in range(100)]
    bindings = [Bind(pod(f"p{index}"), "n1") for index in range(100)]

    taken = asyncio.run(drain(queue_of(*prices, *marks, *bindings)))

    assert taken[:10] == [*bindings[:8], marks[0], prices[0]]
    assert len(taken) == 300


def test_bookkeeping_that_hangs_leaves_writers_for_bindings():
    async def story():
        queue = queue_of(*(price(f"n{index}") for index in range(100)))
        writers = [asyncio.create_task(queue.get()) for _ in range(32)]
        await asyncio.sleep(0)
        queue.put(binding := Bind(pod(), "n1"))
        await asyncio.sleep(0)
        assert binding in [writer.result().action for writer in writers if writer.done()]

    asyncio.run(story())


def test_a_write_that_could_only_conflict_or_get_in_the_way_is_dropped():
    binding = Bind(pod(), "n1")
    queue = queue_of(*map(price, ("changed", "gone", "same")), MarkUnschedulable(pod(), NO_ROOM))
    queue.put(binding)
    changed = replace(node("changed"), version="2")
    queue.drop_overtaken([changed, Deleted(node("gone")), node("same")])
    assert asyncio.run(drain(queue)) == [binding, price("same")]
