"""Placeholders and refused owners. The test itself plays the other scheduler."""

import pytest

from moorage.api.actions import Bind, Create, Delete, Outcome, Patch, Result
from moorage.api.core.pod import Pod
from moorage.api.moorage.placeholder import PlaceholderSettings, is_placeholder
from moorage.engine import Settings
from tests.support.builders import claim, node, pod, reservation, storage_class
from tests.support.clouds import catalog, machine, pool
from tests.support.devices import device_class, devices_of, resource_claim, resource_slice, using
from tests.support.slow_motion import SlowMotion
from tests.support.stories import Story

OURS = frozenset({"moorage"})
BESIDE = PlaceholderSettings(namespace="ops", scheduler="default-scheduler")
REFUSAL = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}


def reserved(name="web", **rest):
    ours = {"template": {"spec": {"schedulerName": "moorage"}}}
    return reservation(name, **{"owners": {"app": "web"}, "cpu": 4, "spec": ours} | rest)


def refused(name, **rest):
    return pod(name, status={"conditions": [REFUSAL]}, **rest)


def placeholders(story):
    """Return each placeholder's nominated node and CPUs."""
    pods = filter(is_placeholder, story.state.objects(Pod))
    return sorted((p.nominated_node, p.shape.needs.requests.get("cpu", 0) // 1000) for p in pods)


def protection(story):
    conditions = story.get("Reservation/web")["status"]["conditions"]
    return next((found["message"] for found in conditions if found["type"] == "Protected"), None)


def steps(story):
    """Settle one write at a time, and yield each as it lands."""
    story.watch()
    while actions := story.decide():
        for action in actions:
            story.land(action)
            yield action
        story.watch()


@pytest.fixture
def empty():
    story = SlowMotion(scheduler_names=OURS, placeholders=BESIDE)
    story.add(node("n1", cpu=10))
    return story


@pytest.fixture
def story(empty):
    """A node of 10 CPUs, of which 4 are reserved and idle."""
    empty.add(reserved())
    empty.settle()
    return empty


def test_a_reservation_becomes_available_only_behind_its_placeholder(empty):
    empty.add(reserved())

    states = [(placeholders(empty), empty.node_of("Reservation/web")) for _ in steps(empty)]

    assert states == [([("", 4)], None), ([("n1", 4)], None), ([("n1", 4)], "n1")]


def test_room_that_is_taken_before_the_placeholder_stands_is_not_promised(empty):
    empty.add(reserved())
    next(steps(empty))
    empty.add(pod("batch", cpu=8, on="n1"))
    empty.settle()

    assert empty.node_of("Reservation/web") is None
    assert placeholders(empty) == []


def test_a_refused_owner_is_bound_before_the_placeholder_shrinks(story):
    story.add(refused("web-1", cpu=1, app="web"))

    states = [(type(action), placeholders(story)) for action in steps(story)]

    assert [state for state in states if state[0] is not Patch] == [
        (Bind, [("n1", 4)]),
        (Create, [("", 3), ("n1", 4)]),
        (Delete, [("n1", 3)]),
    ]
    assert story.reservation_of("web-1") == "web"


def test_other_pods_are_left_to_their_scheduler(story):
    story.add(
        pod("untried", cpu=1, app="web"),
        refused("outsider", cpu=1),
        refused("too-big", cpu=11, app="web", priority=100),
        refused("volcanos", cpu=1, app="web", spec={"schedulerName": "volcano"}),
    )

    assert list(steps(story)) == []


def test_an_owner_that_would_preempt_is_bound_without_waiting_for_its_refusal(story):
    story.add(pod("batch", cpu=4, on="n1"))
    story.add(pod("small", cpu=1, app="web", priority=9), pod("big", cpu=3, app="web", priority=9))
    story.settle()

    assert story.reservation_of("big") == "web"
    assert story.node_of("small") is None  # Its scheduler has room for it.


def test_an_owner_whose_binding_is_refused_is_tried_again(story):
    story.add(refused("web-1", cpu=1, app="web"))
    story.watch()
    story.reply(*story.decide(), Result.REJECTED)
    assert story.decide() == []

    story.wait(1)
    story.settle()

    assert story.reservation_of("web-1") == "web"


def test_an_owner_that_waits_for_its_volume_is_let_go_with_the_reservation(story):
    story.add(storage_class("disks"), claim("data", of_class="disks"))
    story.add(refused("web-1", cpu=1, app="web", claims=["data"]))
    story.settle()
    story.delete("Reservation/web")
    story.settle()

    assert story.node_of("web-1") is None
    assert not story.engine.has_placed(*story.pods(app="web"))


def test_pools_launch_neither_for_a_placeholder_nor_for_an_owner_that_has_its_room():
    story = SlowMotion(scheduler_names=OURS, placeholders=BESIDE, provisioner="full")
    story.add(node("n1", cpu=4), pool(), catalog(machine("large", 16, 1)), reserved())
    story.settle()
    (placeholder,) = story.state.objects(Pod)
    unnominated = {"nominatedNodeName": None, "conditions": [REFUSAL]}
    story.patch(str(placeholder), status=unnominated)
    story.add(refused("web-1", cpu=4, app="web"))
    story.settle()
    assert (story.node_of("web-1"), story.names("NodeClaim")) == ("n1", [])

    story.add(refused("web-2", cpu=4, app="web"))
    story.settle()

    assert len(story.names("NodeClaim")) == 1


def test_the_placeholder_grows_as_soon_as_an_owner_starts_to_leave(story):
    story.add(refused("web-1", cpu=3, app="web"))
    story.settle()
    assert placeholders(story) == [("n1", 1)]

    story.patch("web-1", metadata={"deletionTimestamp": "2026-01-01T00:00:30Z"})
    story.settle()

    assert placeholders(story) == [("n1", 4)]


@pytest.mark.parametrize(
    ("waiting", "cpus"),
    [
        ([], 1),
        ([refused("tempted", cpu=3)], 10),
        ([refused("hopeless", cpu=6)], 1),
        ([refused("elsewhere", cpu=3, node_selector={"gpu": "yes"})], 1),
        ([refused("tempted", cpu=3), refused("fits", cpu=2)], 1),
        ([refused("preemptor", cpu=3, priority=9)], 1),
        ([refused("polite", cpu=3, priority=9, spec={"preemptionPolicy": "Never"})], 10),
    ],
)
def test_a_node_is_closed_to_pods_that_only_an_owners_end_would_let_in(story, waiting, cpus):
    story.add(pod("batch", cpu=4, on="n1"), refused("web-1", cpu=3, app="web"), *waiting)
    story.settle()

    assert placeholders(story) == [("n1", cpus)]


def test_a_full_node_is_closed_until_room_comes_free(story):
    story.add(pod("batch", cpu=6, on="n1"), refused("web-1", cpu=3, app="web"))
    story.settle()
    assert placeholders(story) == [("n1", 10)]

    story.delete("batch")
    story.settle()

    assert placeholders(story) == [("n1", 1)]


def test_a_placeholder_follows_its_reservation_to_another_node(empty):
    empty.add(reserved(adopts=True))
    empty.settle()
    empty.add(node("n2", cpu=10), pod("web-1", cpu=1, app="web", on="n2"))
    empty.settle()

    assert empty.reservation_of("web-1") == "web"
    assert placeholders(empty) == [("n2", 3)]


def test_a_nomination_that_is_cleared_is_written_again(story):
    (placeholder,) = story.state.objects(Pod)
    story.patch(str(placeholder), status={"nominatedNodeName": None})
    story.settle()

    assert placeholders(story) == [("n1", 4)]


def test_a_reservation_says_so_for_as_long_as_its_placeholder_is_refused(empty):
    empty.add(reserved())
    empty.watch()
    (create,) = empty.decide()
    empty.engine.learn([Outcome(create, Result.REJECTED, "exceeded quota")], empty.state.now)
    empty.settle()
    assert empty.node_of("Reservation/web") == "n1"
    assert protection(empty).endswith("its placeholder cannot be made: exceeded quota")

    empty.restart()
    (create,) = empty.decide()  # The condition is not touched.
    empty.land(create)
    empty.settle()

    assert protection(empty) is None


def test_a_placeholder_that_admission_shrinks_is_reported_and_not_made_again(empty):
    empty.add(reserved())
    empty.watch()
    (create,) = empty.decide()
    create.document["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1"
    empty.land(create)
    empty.settle()

    assert placeholders(empty) == [("n1", 1)]
    assert "admission changed its placeholder" in protection(empty)


def test_a_placeholder_that_comes_and_goes_unseen_is_made_again(empty):
    empty.add(reserved())
    empty.watch()
    (create,) = empty.decide()
    empty.land(create)
    empty.delete(str(create.target))
    empty.relist(Pod)
    empty.wait(60)
    empty.settle()

    assert placeholders(empty) == [("n1", 4)]


def test_placeholders_are_deleted_once_no_scheduler_is_to_be_kept_out(story):
    story.settings = Settings(scheduler_names=OURS, placeholders=PlaceholderSettings(namespace="x"))
    story.restart()
    story.settle()

    assert placeholders(story) == []


def test_the_placeholders_of_another_moorage_are_left_alone(story):
    story.settings = Settings(scheduler_names=frozenset({"second"}), placeholders=BESIDE)
    story.restart()

    assert story.decide() == []


def test_a_plan_does_not_count_placeholders(story):
    plan = Story()
    plan.add(*story.state.documents(), pod("batch", cpu=6))
    plan.settle()

    assert (plan.names(), plan.node_of("batch")) == (["batch"], "n1")


def test_a_refused_owner_with_a_device_claim_is_bound_once_that_is_allocated(story):
    story.add(pod("batch", cpu=6, on="n1"), device_class(), resource_slice("n1"))
    story.add(refused("web-1", cpu=4, app="web", spec=using("gpu")))
    story.settle()
    assert story.node_of("web-1") is None

    story.add(resource_claim("gpu"))
    story.settle()

    assert (story.node_of("web-1"), story.reservation_of("web-1")) == ("n1", "web")
    assert devices_of(story.get("ResourceClaim/gpu")) == ["n1/gpu-0"]
