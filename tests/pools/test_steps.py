"""How much the pools do in one step, and what they do when nothing has happened."""

from moorage.api.actions import Create
from moorage.api.meta.times import format_time
from moorage.api.pool_policy import PoolPolicy
from tests.support.beside_karpenter import PREPAID, KarpenterStory, our_pod
from tests.support.builders import pod, priority_class
from tests.support.clouds import KEPT, catalog, machine, pool
from tests.support.cohorts import cohort_of, small_catalog, team_pool
from tests.support.slow_motion import SlowMotion


def test_each_step_creates_the_claims_for_one_batch_of_pods():
    cluster = SlowMotion(provisioner="full", pools=PoolPolicy(pods_per_step=4))
    cluster.add(catalog(machine("m.2", 2, 0.1)), pool(disruption=KEPT))
    cluster.add(*(pod(f"web-{number}", cpu=1) for number in range(10)))
    cluster.watch()

    steps = [cluster.engine.decide(cluster.state.now)]
    while cluster.engine.busy:
        steps.append(cluster.engine.decide(cluster.state.now))

    created = [sum(isinstance(action, Create) for action in step) for step in steps]
    assert created[:3] == [2, 2, 1]
    assert sum(created) == 5


def test_a_resync_is_asked_for_on_time_and_writes_nothing_at_rest():
    story = KarpenterStory("full", resync_seconds=300)
    start = story.state.now
    story.add(small_catalog(), team_pool("committed", 4, family="m"), team_pool("general", 0))
    story.add(cohort_of(PREPAID, "general"), our_pod("too-large", "general", 64))
    story.borrow("web")
    story.run(60)
    story.sent.clear()

    for number in (1, 2, 3):
        story.run(start + 300 * number - 1 - story.state.now)
        assert story.engine.next_wake == start + 300 * number

    assert story.sent == []


def test_a_resync_makes_up_for_a_missed_wake_up(monkeypatch):
    story = KarpenterStory("full", resync_seconds=300)
    story.add(small_catalog(), team_pool("general", 4))
    story.run()
    with monkeypatch.context() as patch:
        patch.setattr("moorage.ledger.workqueue.WorkQueue.add", lambda queue, key: None)
        story.add(our_pod("web", "general"))
        story.run()
    story.run(280)
    assert story.steps() == []

    story.run(20)
    assert story.steps() == ["claim in general"]


def test_the_heartbeats_of_a_node_do_not_keep_a_pod_from_preempting():
    story = KarpenterStory("full")
    story.add(small_catalog(), team_pool("general", 4), priority_class("high", 100))
    name = story.fill("general", "low")
    story.run()
    story.add(our_pod("web", "general", priority_class="high"))
    for beat in range(30):
        story.wait(0.1)
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": format_time(beat)}
        story.patch(f"Node/{name}", status={"conditions": [ready]})
        story.watch()
        for action in story.engine.decide(story.state.now):
            story.serve(action)

    assert "preempt low" in story.steps()
