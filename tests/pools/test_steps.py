"""How much the pools do in one step, and what they do when nothing has happened."""

from itertools import pairwise

import pytest

from moorage.api.actions import Bind, Create, MarkUnschedulable
from moorage.api.karpenter.labels import INSTANCE_TYPE
from moorage.api.meta.times import format_time
from moorage.api.pool_policy import PoolPolicy
from moorage.placement.filter import Fit
from moorage.pools.offerings import Catalog
from moorage.pools.provisioning.reasons import why_no_node
from moorage.pools.provisioning.solver import Solver
from moorage.pools.state import PoolState
from tests.support.beside_karpenter import PREPAID, UNSCHEDULABLE, KarpenterStory, our_pod
from tests.support.builders import node, pod, priority_class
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


LIVE = {"reason_refresh_seconds": 10, "pools": PoolPolicy(batch_seconds=1, shapes_per_step=20)}


def backlog(mode, shapes=150, cpu=1, **pool_fields):
    """Return a cluster in which pods of many shapes wait for their first nodes."""
    cluster = SlowMotion(provisioner=mode, **LIVE)
    cluster.add(catalog(machine("m.8", 8, 0.4)), pool(disruption=KEPT, **pool_fields))
    cluster.add(*(pod(f"web-{number}", cpu=cpu, app=f"web-{number}") for number in range(shapes)))
    cluster.watch()
    return cluster


def take_steps(cluster, between=lambda number: None, most=200):
    """Decide until the engine rests, and return each step's writes. None of them lands."""
    steps = []
    while len(steps) < most and (cluster.engine.busy or not steps):
        between(len(steps))
        steps.append(cluster.engine.decide(cluster.state.now, limit=64))
    return steps


def count(steps, of):
    return [sum(isinstance(action, of) for action in step) for step in steps]


@pytest.fixture
def packed(monkeypatch):
    """The number of pods in each batch that has been packed."""
    sizes, solve = [], Solver.solve

    def counting(solver, pods, *others):
        sizes.append(len(pods))
        return solve(solver, pods, *others)

    monkeypatch.setattr(Solver, "solve", counting)
    return sizes


@pytest.mark.parametrize("mode", ["full", "lead"])
def test_a_backlog_is_packed_in_small_batches_and_no_pod_twice(mode, packed):
    steps = take_steps(backlog(mode))

    assert max(packed) <= 20
    assert sum(packed) <= 150
    assert max(count(steps, Create)) == 3
    assert sum(count(steps, Create)) == 19
    assert not any(count(steps, MarkUnschedulable))


def test_what_is_left_to_karpenter_is_packed_only_in_part_and_marked_in_steps(packed):
    cluster = backlog("karpenter", shapes=450, limits={"cpu": 200})
    steps = take_steps(cluster)

    assert max(packed) <= 20
    assert sum(count(steps, MarkUnschedulable)) == 450
    assert max(count(steps, MarkUnschedulable)) <= 100
    assert not any(count(steps, Create))


def test_a_step_plans_only_so_many_claims():
    cluster = SlowMotion(provisioner="full", pools=PoolPolicy(claims_per_step=4))
    cluster.add(catalog(machine("m.2", 2, 0.1)), pool(disruption=KEPT))
    cluster.add(*(pod(f"web-{number}", cpu=2) for number in range(10)))
    cluster.watch()

    assert [number for number in count(take_steps(cluster), Create) if number] == [4, 4, 2]


def test_reasons_are_found_in_steps_and_each_only_once(monkeypatch):
    asked = []
    monkeypatch.setattr(
        "moorage.pools.provisioning.provisioner.why_no_node",
        lambda shape, *others: asked.append(shape) or why_no_node(shape, *others),
    )
    totals = []
    steps = take_steps(backlog("full", shapes=200, cpu=64), lambda _: totals.append(len(asked)))

    assert len(asked) == len(set(asked)) == 200
    assert max(after - before for before, after in pairwise(totals)) <= 81
    assert sum(count(steps, MarkUnschedulable)) == 200


def test_pods_are_bound_and_nodes_bought_though_the_cluster_changes_at_every_step():
    cluster = backlog("full", cpu=2)

    def add_a_small_node_and_pod(number):
        cluster.add(node(f"small-{number}", cpu=1), pod(f"small-{number}", cpu=1))
        cluster.watch()

    steps = take_steps(cluster, add_a_small_node_and_pod, most=25)

    assert sum(count(steps, Create)) >= 35  # The last few pods no longer take turns.
    assert sum(count(steps, Bind)) == len(steps)


def test_a_node_is_bought_for_a_lone_parked_pod_though_every_step_binds_another():
    cluster = SlowMotion(provisioner="full", reason_refresh_seconds=10)
    cluster.add(catalog(machine("m.8", 8, 0.4)), pool(disruption=KEPT))
    cluster.add(node("small", cpu=1), pod("web", cpu=4, host_port=80))

    steps = []
    for number in range(10):
        cluster.add(pod(f"tiny-{number}", cpu="10m"))
        cluster.watch()
        steps.append(cluster.engine.decide(cluster.state.now, limit=64))

    assert count(steps, Bind) == [1] * 10
    assert sum(count(steps, Create)) == 1


def test_a_restart_takes_up_the_claims_in_flight_in_steps_and_buys_nothing_twice(monkeypatch):
    policy = PoolPolicy(claims_per_step=4, pods_per_step=6)
    cluster = SlowMotion(provisioner="full", pools=policy)
    cluster.add(catalog(machine("m.2", 2, 0.1)), pool(disruption=KEPT))
    cluster.add(*(pod(f"web-{number}", cpu=1) for number in range(20)))
    cluster.watch()
    cluster.land(*cluster.decide())
    cluster.restart()
    adopted, totals, expected_node = [], [], PoolState.expected_node
    monkeypatch.setattr(
        PoolState, "expected_node", lambda *given: adopted.append(given) or expected_node(*given)
    )

    steps = take_steps(cluster, lambda _: totals.append(len(adopted)))

    assert totals[:4] == [0, 4, 8, 10]
    assert not any(count(steps, Create) + count(steps, MarkUnschedulable))


def test_another_schedulers_pods_are_tried_in_turns_and_get_only_the_nodes_they_lack(monkeypatch):
    cluster = SlowMotion(provisioner="full", scheduler_names=frozenset({"moorage"}), **LIVE)
    cluster.add(catalog(machine("m.8", 8, 0.4)), pool(disruption=KEPT), node("large", cpu=70))
    cluster.add(*(pod(f"web-{n}", cpu=1, app=f"web-{n}", status=UNSCHEDULABLE) for n in range(150)))
    cluster.watch()
    tried, totals, feasible = [], [], Fit.feasible
    monkeypatch.setattr(Fit, "feasible", lambda *given: tried.append(given) or feasible(*given))

    steps = take_steps(cluster, lambda _: totals.append(len(tried)))

    assert not cluster.engine.busy
    assert max(after - before for before, after in pairwise(totals)) <= 21
    assert sum(count(steps, Create)) == 10


def test_no_node_is_bought_for_a_pod_that_waits_its_turn_to_try_a_present_one():
    cluster = backlog("full", shapes=400)

    def add_room_after_the_first_batch(number):
        if number == 7:
            cluster.add(*(node(f"large-{index}", cpu=100) for index in range(4)))
            cluster.watch()

    steps = take_steps(cluster, add_room_after_the_first_batch)

    assert count(steps, Create)[6] == sum(count(steps, Create)) == 3
    assert sum(count(steps, Bind)) == 400


def test_many_pools_are_matched_with_the_catalog_a_few_at_a_time(monkeypatch):
    cluster = SlowMotion(provisioner="full")
    cluster.add(catalog(*(machine(f"m.{size}", size, size / 10) for size in range(2, 12))))
    for size in range(2, 12):
        cluster.add(pool(f"only-{size}", only={INSTANCE_TYPE: [f"m.{size}"]}))
    cluster.add(pod("web", cpu=1))
    cluster.watch()
    matched, totals, matching = set(), [], Catalog.matching

    def counting(catalog, node_class, labels, hardware):
        matched.add(hardware)
        return matching(catalog, node_class, labels, hardware)

    monkeypatch.setattr(Catalog, "matching", counting)
    steps = take_steps(cluster, lambda _: totals.append(len(matched)))

    assert totals[:4] == [0, 4, 8, 10]
    assert sum(count(steps, Create)) == 1


@pytest.mark.parametrize(("own_pods", "is_lent"), [(2, True), (3, False)])
def test_quota_that_karpenter_needs_beyond_the_first_batch_is_not_lent(own_pods, is_lent):
    story = KarpenterStory("karpenter", pools=PoolPolicy(shapes_per_step=1, pods_per_step=1))
    story.add(small_catalog(), team_pool("committed", 12, family="m"), team_pool("general", 0))
    story.add(cohort_of(PREPAID, "general"), our_pod("borrower", "general"))
    story.add(*(our_pod(f"own-{number}", "committed") for number in range(own_pods)))
    story.run()

    assert any(step.startswith("claim in general") for step in story.steps()) == is_lent


def test_a_class_that_emptied_while_it_waited_its_turn_does_not_hold_up_its_successor():
    cluster = backlog("full", shapes=400, cpu=64)
    cluster.add(pod("last", cpu=32, app="last"))
    cluster.watch()
    take_steps(cluster, most=8)
    cluster.add(node("tiny", cpu=1))
    cluster.watch()
    take_steps(cluster, most=1)
    cluster.delete("last")
    cluster.add(catalog(machine("m.32", 32, 1.6)), pod("again", cpu=32, app="last"))
    cluster.watch()

    assert sum(count(take_steps(cluster), Create)) == 1
    assert not cluster.engine.busy
