"""What becomes of a gang whose bindings do not all land. The test delivers each write."""

import pytest

from moorage.api.actions import Bind, Delete, Result
from moorage.api.core.pod import Pod
from moorage.api.moorage.placeholder import PlaceholderSettings
from tests.support.builders import claim, node, pod, reservation, storage_class, volume
from tests.support.devices import (
    DRIVER,
    claim_template,
    device_class,
    devices_of,
    resource_claim,
    resource_slice,
    using,
)
from tests.support.gang_members import RACK, group, member, members
from tests.support.slow_motion import SlowMotion
from tests.support.stories import Story

TIMEOUT = 120
OLDER = "2025-01-01T00:00:00Z"


def cluster(nodes=3, **settings):
    story = SlowMotion(gang_timeout_seconds=TIMEOUT, **settings)
    story.add(*(node(f"n{index}") for index in range(nodes)))
    return story


def next_bindings(story):
    """Carry out the other writes that are due, and return the bindings by their pods' names."""
    story.watch()
    actions = story.decide()
    story.land(*(action for action in actions if not isinstance(action, Bind)))
    return {action.target.name: action for action in actions if isinstance(action, Bind)}


def crashed_after(*landed):
    """Return a cluster whose scheduler stopped once these members of three were bound."""
    story = cluster()
    story.add(group("train", 3), *members("train", 3))
    bindings = next_bindings(story)
    story.land(*(bindings[f"train-{index}"] for index in landed))
    return story, [bind.node for name, bind in bindings.items() if int(name[-1]) not in landed]


def after(story, seconds):
    story.wait(seconds)
    story.settle()


def test_a_half_bound_gang_is_finished_before_an_older_pod_gets_its_room():
    story, _ = crashed_after(0)
    story.add(pod("older", cpu=4, created=OLDER))
    story.restart()
    story.settle()
    assert story.pending() == ["older"]


@pytest.mark.parametrize("landed", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2)])
def test_the_bound_part_is_released_in_time_if_the_rest_has_lost_its_room(landed):
    story, free = crashed_after(*landed)
    story.add(pod("intruder", cpu=4, on=free[0]))
    for seconds in (60, 59):  # A restart does not start the time again.
        story.restart()
        story.settle()
        after(story, seconds)
        assert story.removed() == []

    after(story, 1)
    assert sorted(story.removed()) == [f"train-{index}" for index in landed]
    notices = story.engine.take_notices()
    assert [notice.reason for notice in notices] == ["GangReleased"] * len(landed)


def test_the_bound_part_is_released_also_if_some_of_it_went_while_no_leader_ran():
    story, free = crashed_after(0, 2)
    story.add(pod("intruder", cpu=4, on=free[0]))
    story.delete("train-0")
    story.restart()
    story.settle()
    after(story, TIMEOUT)
    assert story.placement(job="train") == {}


@pytest.mark.parametrize("size", [3, 12])
def test_an_interrupted_release_is_completed(size):
    story = cluster(size)
    story.add(group("train", size), *members("train", size))
    lost, *landed = next_bindings(story).values()
    story.land(*landed)
    story.add(pod("intruder", cpu=4, on=lost.node))
    story.restart()
    story.settle()
    story.wait(TIMEOUT)
    deletions = [action for action in story.decide() if isinstance(action, Delete)]
    assert deletions
    story.land(*deletions[: size - 2])  # In the larger gang, only some pods prove the break.

    story.restart()
    story.settle()
    after(story, 30)
    assert sorted(story.removed()) == sorted(bind.target.name for bind in landed)


def test_no_member_is_bound_beside_a_released_pod_that_has_yet_to_go():
    story, free = crashed_after(0)
    story.add(pod("intruder", cpu=4, on=free[0]))
    story.restart()
    story.settle()
    story.wait(TIMEOUT)
    (deletion,) = (action for action in story.decide() if isinstance(action, Delete))
    story.add(node("n3"), node("n4"), member("train-3"))
    assert next_bindings(story) == {}

    story.land(deletion)
    story.settle()
    assert (story.removed(), story.pending()) == (["train-0"], [])


def test_the_bound_part_is_released_also_if_the_pending_members_are_deleted():
    story, free = crashed_after(0, 1)
    story.add(pod("intruder", cpu=4, on=free[0]))
    story.restart()
    story.settle()
    story.delete("train-2")
    after(story, TIMEOUT)
    assert story.placement(job="train") == {}


@pytest.mark.parametrize("goes_first", [False, True])
def test_the_bound_part_is_released_if_a_member_is_deleted_under_its_binding(goes_first):
    story = cluster()
    story.add(group("train", 3), *members("train", 3))
    bindings = next_bindings(story)
    story.delete("train-1")
    if goes_first:
        story.settle()
    story.land(*bindings.values())
    story.settle()
    assert story.removed() == ["train-1"]

    after(story, TIMEOUT)
    assert story.placement(job="train") == {}


def test_a_member_that_has_gone_is_not_counted_while_the_reply_to_its_binding_is_awaited():
    story = cluster()
    story.add(*(reservation(name, owners={"job": "train"}, cpu=4) for name in "abc"))
    story.settle()
    story.add(group("train", 3), *members("train", 3))
    story.land(next_bindings(story)["train-0"])
    story.delete("train-1", "train-2")
    story.add(node("n3"), member("train-3"))
    assert next_bindings(story) == {}


def test_a_gang_that_gets_its_last_member_is_unschedulable_at_once():
    story = cluster(1, reason_refresh_seconds=3600)
    story.add(group("train", 2), member("train-0"))
    story.settle()
    assert [one.condition.reason for one in story.pods()] == ["WaitingForGang"]

    story.add(member("train-1"))
    story.settle()
    assert [one.condition.reason for one in story.pods()] == ["Unschedulable"] * 2


def test_running_pods_whose_group_is_missing_stay_and_the_others_say_what_to_do():
    story = cluster()
    story.add(member("train-0", "volcano", on="n0"), member("train-1", "volcano"))
    story.settle()
    after(story, 10 * TIMEOUT)
    assert (story.removed(), story.pending()) == ([], ["train-1"])
    assert "Create that, or add it to the plan's input" in story.why_pending("train-1")


@pytest.mark.parametrize("within", [None, RACK])
def test_a_claim_that_members_share_goes_to_a_node_that_holds_them_all(within):
    story, rack = Story(), {RACK: "a"}
    story.add(node("small", labels=rack), node("large", cpu=16, labels=rack), device_class())
    story.add(pod("busy", cpu=10, on="large"), resource_slice("small"), resource_slice("large"))
    story.add(resource_claim("shared"), group("train", 3, within=within))
    story.add(*members("train", 3, cpu=2, spec=using("shared")))
    story.settle()
    assert story.placement(job="train") == {"large": 3}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("was_seen_whole", [False, True])
def test_a_gang_that_ran_whole_and_shrank_is_never_released(restarts, was_seen_whole):
    story = cluster()
    story.add(group("train", 3), *members("train", 4))
    story.land(*next_bindings(story).values())
    if was_seen_whole:
        story.settle()
    story.delete("Node/n0", *(one.name for one in story.pods() if one.node == "n0"))
    story.restart() if restarts else story.relist(Pod)
    story.settle()
    after(story, 10 * TIMEOUT)
    assert (len(story.placement()), story.pending()) == (2, ["train-3"])


def test_a_gang_that_started_without_a_refused_member_is_not_taken_for_half_bound_later():
    story = cluster(4)
    story.add(group("train", 3), *members("train", 4))
    *landed, lost = next_bindings(story).values()
    story.land(*landed)
    story.delete(f"Node/{lost.node}")
    story.restart()
    story.settle()

    story.delete("train-0", f"Node/{landed[0].node}")
    story.restart()
    story.settle()
    after(story, 10 * TIMEOUT)
    assert story.removed() == ["train-0"]


def test_members_that_have_run_are_spared_when_their_replacements_are_left_half_bound():
    story = cluster()
    story.add(group("train", 3), *members("train", 3))
    story.settle()
    story.delete("train-1", "train-2")
    story.add(member("train-3"), member("train-4"))
    landed, lost = next_bindings(story).values()
    story.land(landed)
    story.add(pod("intruder", cpu=4, on=lost.node))
    story.restart()
    story.settle()
    after(story, TIMEOUT + 1)
    assert story.removed() == ["train-1", "train-2", landed.target.name]


@pytest.mark.parametrize("result", [Result.REJECTED, Result.UNKNOWN])
def test_a_member_that_is_always_refused_does_not_get_the_rest_bound_again_and_again(result):
    story, bound = cluster(), []
    story.add(group("train", 3), *members("train", 3))
    for second in range(0, 3 * TIMEOUT, 5):
        if second == 2 * TIMEOUT:
            assert sorted(story.removed()) == ["train-0", "train-1"]
            story.add(member("train-3"), member("train-4"))
        for name, bind in next_bindings(story).items():
            story.reply(bind, result) if name == "train-2" else story.land(bind)
            bound += [name] * (name != "train-2")
        next_bindings(story)
        story.wait(5)
    assert bound == ["train-0", "train-1"]

    after(story, 20)
    assert story.pending() == []


def test_a_member_that_changes_under_its_binding_keeps_its_room():
    story = cluster()
    story.add(group("train", 3), *members("train", 3))
    bindings = next_bindings(story)
    story.patch("train-2", metadata={"annotations": {"a": "b"}})
    story.add(pod("older", cpu=4, created=OLDER))
    story.land(*bindings.values())
    story.settle()
    assert story.pending() == ["older"]


def waiting_for_a_volume():
    story = cluster(2)
    story.add(storage_class("fast"), claim("data", of_class="fast"), group("train", 2))
    story.add(member("train-0"), member("train-1", claims=["data"]))
    story.settle()
    return story


def provision(story):
    story.add(
        volume("v", of_class="fast", spec={"claimRef": {"namespace": "default", "name": "data"}})
    )
    completed = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    story.patch("PersistentVolumeClaim/data", metadata=completed, spec={"volumeName": "v"})


def test_no_member_is_bound_while_another_waits_for_its_volume():
    story = waiting_for_a_volume()
    story.add(pod("later", cpu=4))
    story.settle()
    assert story.placement() == {}

    story.delete("train-1")
    story.settle()
    assert story.pending() == ["train-0"]


def test_a_member_whose_node_was_cordoned_while_the_gang_waited_is_not_bound_there():
    story = waiting_for_a_volume()
    chosen = story.engine.inspect.intended_node(story.pods()[0]).name
    story.patch(f"Node/{chosen}", spec={"unschedulable": True})
    provision(story)
    story.settle()
    assert story.placement() == {}

    story.add(node("n2"))
    story.settle()
    assert story.pending() == []


def test_members_that_wait_for_devices_keep_their_room_beside_a_lesser_preemptor():
    story = Story()
    story.add(node("n0", cpu=8), resource_slice("n0", 2), device_class(), claim_template())
    story.add(pod("victim", cpu=4, on="n0", priority=-2, terminating=True))
    story.add(pod("preemptor", cpu=8, priority=-1))
    story.settle()

    story.add(group("train", 2), *members("train", 2, cpu=1, spec=using(template="gpu")))
    story.settle()
    assert story.placement(job="train") == {"n0": 2}


def test_a_gang_that_waits_gives_back_the_device_that_a_refused_binding_left_allocated():
    story = Story()
    story.add(node("n0"), resource_slice("n0"), device_class(), claim_template(), group("train", 2))
    story.add(member("train-0", spec=using(template="gpu")))
    story.settle()
    [name] = story.names("ResourceClaim")
    result = {"request": "gpu", "driver": DRIVER, "pool": "n0", "device": "gpu-0"}
    story.patch(f"ResourceClaim/{name}", status={"allocation": {"devices": {"results": [result]}}})

    story.settle()
    assert devices_of(story.get(f"ResourceClaim/{name}")) == []


def test_another_schedulers_gang_is_left_to_it():
    story = cluster(scheduler_names=frozenset({"moorage"}))
    story.add(group("train", 3), member("train-0", on="n0"), member("train-1"), member("train-2"))
    story.watch()
    story.wait(10 * TIMEOUT)
    assert story.decide() == []


def test_beside_another_scheduler_its_gang_goes_into_reservations_only_as_a_whole():
    beside = PlaceholderSettings(namespace="ops", scheduler="default-scheduler")
    story = cluster(2, scheduler_names=frozenset({"moorage"}), placeholders=beside)
    ours = {"template": {"spec": {"schedulerName": "moorage"}}}
    story.add(*(reservation(name, owners={"job": "train"}, cpu=4, spec=ours) for name in "ab"))
    story.settle()
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    story.add(group("train", 3), *members("train", 3, status={"conditions": [refusal]}))
    story.settle()
    assert len(story.pending(job="train")) == 3

    story.add(node("n2"))
    story.settle()
    assert story.pending(job="train") == []
    assert {story.reservation_of(f"train-{index}") for index in range(3)} == {"a", "b", None}
