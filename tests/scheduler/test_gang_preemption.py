"""A gang preempts only if it then starts, and is preempted as its disruptionMode says."""

import pytest

from moorage.api.actions import Bind, Patch, Preempt, Result
from moorage.api.core.pod import Pod
from moorage.simulation.run import PlanPolicy
from tests.support.builders import budget, node, pod, priority_class
from tests.support.gang_jobs import GPU, gang_job, gpu_catalog, gpu_pool
from tests.support.gang_members import RACK, group, member, members
from tests.support.slow_motion import SlowMotion
from tests.support.stories import Story

HIGH = {"priority_class": "high"}
WHOLE = {"disruptionMode": {"all": {}}}


def cluster(count, of=Story):
    story = of()
    story.add(priority_class("high", 10), *(node(f"n{index}") for index in range(count)))
    return story


def urgent_gang(size, minimum=None, **rest):
    declared = group("urgent", minimum or size, priorityClassName="high", **rest)
    return declared, *members("urgent", size, **HIGH)


def running(gang, count, **rest):
    return [member(f"{gang}-{index}", on=f"n{index}", **rest) for index in range(count)]


def of_type(kind, actions):
    return [action for action in actions if isinstance(action, kind)]


def test_a_gang_takes_free_nodes_before_it_evicts():
    story = cluster(3)
    story.add(pod("a", cpu=4, on="n0"), pod("b", cpu=4, on="n1"), *urgent_gang(2))
    story.settle()
    assert (len(story.removed("preempted")), story.pending()) == (1, [])


def test_a_gang_that_would_still_lack_a_node_evicts_nobody():
    story = cluster(2)
    story.add(pod("a", cpu=4, on="n0"), pod("b", cpu=4, on="n1"), *urgent_gang(3))
    story.settle()
    assert story.removed() == []
    assert story.why_pending("urgent-0").endswith("preemption: would not make room for the gang.")


def test_a_group_may_forbid_its_members_to_preempt():
    story = cluster(1)
    story.add(pod("a", cpu=4, on="n0"), *urgent_gang(1, preemptionPolicy="Never"))
    story.settle()
    assert story.removed() == []


def test_members_do_not_evict_each_other():
    story = cluster(1)
    story.add(group("train", 2, "volcano"), pod("low", priority=-1, on="n0"))
    story.add(member("train-0", "volcano", on="n0"), member("train-1", "volcano", **HIGH))
    story.settle()
    assert story.removed() == []


def test_a_gang_clears_the_rack_where_it_does_least_harm():
    story = cluster(0)
    story.add(*(node(f"{name}{at}", labels={RACK: name}) for name in "abc" for at in range(2)))
    story.add(
        *(pod(f"on-{name}", cpu=4, on=name, app=name[0]) for name in ("a0", "b0", "b1", "c0"))
    )
    story.add(budget("a", min_available=1, app="a"), *urgent_gang(2, within=RACK))
    story.settle()
    assert story.removed("preempted") == ["on-c0"]
    assert story.placement(job="urgent") == {"c0": 1, "c1": 1}


@pytest.mark.parametrize(("form", "mode"), [("v1beta1", {"all": {}}), ("v1alpha2", "PodGroup")])
def test_a_lone_pod_takes_a_whole_gang_down_only_if_no_lone_pod_will_do(form, mode):
    story = cluster(3)
    story.add(group("train", 2, form, disruptionMode=mode), *running("train", 2))
    story.add(pod("lone", cpu=4, on="n2"), pod("first", cpu=4, **HIGH))
    story.settle()
    assert story.removed("preempted") == ["lone"]

    story.add(pod("second", cpu=4, **HIGH))
    story.settle()
    assert sorted(story.removed("preempted")) == ["lone", "train-0", "train-1"]


def test_a_pod_is_spared_where_the_gang_that_must_go_frees_enough():
    story = cluster(0)
    story.add(node("n0", cpu=8), group("train", 2, **WHOLE), pod("lone", cpu=2, on="n0"))
    story.add(
        member("train-0", cpu=2, on="n0"), member("train-1", on="n0"), pod("x", cpu=6, **HIGH)
    )
    story.settle()
    assert sorted(story.removed("preempted")) == ["train-0", "train-1"]
    assert story.get("PodGroup/train")["status"]["conditions"][-1]["type"] == "DisruptionTarget"


def test_an_earlier_victim_is_spared_once_a_whole_gang_has_to_go_anyway():
    story = cluster(3)
    story.add(group("train", 2, **WHOLE), *running("train", 2), pod("lone", cpu=4, on="n2"))
    story.add(*urgent_gang(2))
    story.settle()
    assert sorted(story.removed("preempted")) == ["train-0", "train-1"]
    assert story.pending() == []


def test_the_replacements_of_a_preempted_gang_return_together():
    story = cluster(3)
    story.add(group("train", 3, **WHOLE), gang_job("train", 3, gpus=0, cpu=4))
    story.settle()
    story.add(pod("x", cpu=4, **HIGH))
    story.settle()
    assert (len(story.removed("preempted")), len(story.pending(app="train"))) == (3, 3)

    story.finish("x")
    story.settle()
    assert story.pending() == []
    conditions = story.get("PodGroup/train")["status"]["conditions"]
    assert [entry["status"] for entry in conditions] == ["True", "False"]


def test_a_replacement_does_not_count_on_victims_that_are_yet_to_be_deleted():
    story = cluster(2, SlowMotion)
    story.add(group("train", 2, **WHOLE), *running("train", 2), pod("x", cpu=4, **HIGH))
    story.watch()
    first, lost = of_type(Preempt, story.decide())
    story.land(first)
    story.add(node("n2"), member("train-2"))
    story.settle()
    assert story.pending() == ["train-2"]

    story.wait(10)
    story.settle()
    assert lost.target.name in story.removed("preempted")


def test_a_gang_keeps_to_its_domain_until_its_victims_are_seen_to_go():
    story = cluster(0, SlowMotion)
    story.add(node("n0", labels={RACK: "a"}), node("n1", labels={RACK: "b"}))
    story.add(group("train", 1, within=RACK), member("train-0", on="n0"), member("train-1"))
    story.add(pod("x", cpu=4, spec={"nodeSelector": {RACK: "a"}}, **HIGH))
    story.watch()
    (eviction,) = of_type(Preempt, actions := story.decide())
    assert of_type(Bind, actions) == []

    story.land(*actions)
    story.settle()
    assert (eviction.target.name, story.node_of("train-1")) == ("train-0", "n1")


def live_gang_in_the_way():
    """Return a cluster in which a whole gang is to be preempted, and the writes that start that."""
    story = SlowMotion(gang_timeout_seconds=120)
    story.add(priority_class("high", 10), node("n0"), node("n1"))
    story.add(group("train", 2, **WHOLE), *running("train", 2))
    story.settle()
    story.add(pod("x", cpu=4, **HIGH))
    story.watch()
    actions = story.decide()
    assert of_type(Preempt, actions) == []
    return story, actions


def test_a_new_leader_evicts_the_rest_of_a_gang_that_goes_whole():
    story, actions = live_gang_in_the_way()
    story.land(*actions)
    story.watch()
    first, _ = of_type(Preempt, story.decide())
    story.land(first)
    story.restart()
    story.settle()
    assert (sorted(story.removed()), story.pending()) == (["train-0", "train-1"], [])


def test_a_new_leader_spares_the_members_that_have_come_back():
    story, actions = live_gang_in_the_way()
    story.add(member("train-2"), member("train-3"))
    story.land(*actions)
    story.settle()
    story.add(node("n2"))
    for _ in range(5):
        story.restart()
        story.land(*story.decide())
    assert (sorted(story.removed()), story.pending()) == (["train-0", "train-1"], [])


def test_a_group_whose_status_cannot_be_written_is_preempted_a_little_later():
    story, actions = live_gang_in_the_way()
    (marking,) = of_type(Patch, actions)
    story.reply(marking, Result.REJECTED)
    story.wait(5)
    assert len(of_type(Preempt, story.decide())) == 2


@pytest.mark.parametrize("restarts", [False, True])
def test_freed_room_is_kept_for_the_gang_until_the_last_victim_has_gone(restarts):
    story = cluster(3, SlowMotion)
    story.add(pod("a", cpu=4, on="n0"), pod("b", cpu=4, on="n1"), *urgent_gang(3))
    story.watch()
    actions = story.decide()
    assert {victim.target.name for victim in of_type(Preempt, actions)} == {"a", "b"}
    story.land(*(action for action in actions if not isinstance(action, Preempt)))
    story.delete("a")
    story.patch("b", metadata={"deletionTimestamp": "2026-01-01T00:00:30Z"})
    older = "2025-01-01T00:00:00Z"
    story.add(pod("a-again", cpu=4), pod("peer", cpu=4, created=older, **HIGH))
    story.patch("peer", spec={"preemptionPolicy": "Never"})
    if restarts:
        story.restart()
    story.settle()
    assert len(story.pending()) == 5

    story.delete("b")
    story.watch(Pod)
    actions = story.decide()
    assert sorted(bind.target.name for bind in of_type(Bind, actions)) == [
        f"urgent-{index}" for index in range(3)
    ]
    assert of_type(Preempt, actions) == []


def test_a_gang_that_loses_a_member_while_it_preempts_gives_its_room_back():
    story = cluster(2, SlowMotion)
    story.add(pod("a", cpu=4, on="n0", terminating=True), *urgent_gang(2), pod("small", cpu=4))
    story.settle()
    assert "small" in story.pending()

    story.delete("urgent-1")
    story.settle()
    assert story.node_of("small") == "n1"


@pytest.mark.parametrize(("gpus_on_sale", "victims"), [(16, 0), (0, 2)])
def test_a_gang_preempts_only_if_the_pools_cannot_launch_for_it(gpus_on_sale, victims):
    story = Story(provisioner="full", pools=PlanPolicy())
    story.add(priority_class("high", 10), gpu_catalog(), gpu_pool(gpus=gpus_on_sale))
    for name in ("n0", "n1"):
        story.add(node(name, resources={GPU: "8"}), pod(f"on-{name}", cpu=4, on=name))
    story.add(group("urgent", 2, priorityClassName="high"), gang_job("urgent", 2, **HIGH))
    story.settle()
    assert (len(story.removed("preempted")), story.pending()) == (victims, [])
