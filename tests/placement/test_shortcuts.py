"""Where arithmetic replaces a trial in the ledger, both give the same answer."""

import pytest

from moorage.api.core.pod import Pod
from moorage.placement import preemption, select
from moorage.placement.filter import Fit
from moorage.scheduler import queue, scheduler
from tests.support.builders import node, pod
from tests.support.random_clusters import RandomCluster
from tests.support.stories import Story


def forbid_shortcuts(monkeypatch):
    monkeypatch.setattr(Fit, "counted_pods", lambda _: None)


@pytest.mark.parametrize("seed", range(40))
def test_victims_and_messages_are_those_of_a_trial_in_the_ledger(seed, monkeypatch):
    def planned():
        story = Story()
        sizes = {"nodes": 5, "running": 20, "pending": 12, "templates": 10}
        story.add(*RandomCluster(seed).objects(**sizes, priorities=(0, 5, 9)))
        story.simulation.settle()
        return [(found.name, found.node, found.condition) for found in story.state.objects(Pod)]

    by_arithmetic = planned()
    forbid_shortcuts(monkeypatch)

    assert by_arithmetic == planned()


@pytest.mark.parametrize("seed", range(60))
def test_as_many_copies_are_counted_as_can_be_placed(seed, monkeypatch):
    story = Story()
    story.add(*RandomCluster(seed).objects(nodes=7, running=6, pending=10, templates=10))
    story.simulation.settle()
    inspector = story.simulation.engine.inspect
    models = {model.shape: model for model in story.state.objects(Pod) if not model.terminating}

    counted = [inspector.spare_replicas(model, 0) for model in models.values()]
    forbid_shortcuts(monkeypatch)

    assert counted == [inspector.spare_replicas(model, 0) for model in models.values()]


def test_a_step_tries_a_bounded_number_of_nodes_and_every_pod_is_still_told_why(monkeypatch):
    for module in (queue, scheduler):
        monkeypatch.setattr(module, "WORK_PER_STEP", 20)
    story = Story()
    for index in range(10):
        story.add(node(f"n{index}", cpu=4))
        story.add(pod(f"low-{index}", cpu=1, on=f"n{index}"))
        story.add(pod(f"top-{index}", cpu=3, on=f"n{index}", priority=9))
    story.add(*(pod(f"new-{index}", cpu=2, app=f"new-{index}", priority=5) for index in range(30)))
    engine, tried = story.simulation.engine, []
    decide, outcome = engine.decide, preemption._VictimSearch.outcome

    def counted_step(now):
        tried.append(0)
        return decide(now)

    def counted_outcome(*arguments):
        tried[-1] += 1
        return outcome(*arguments)

    monkeypatch.setattr(engine, "decide", counted_step)
    monkeypatch.setattr(preemption._VictimSearch, "outcome", counted_outcome)
    story.simulation.settle()

    assert max(tried) <= 60 < 600 <= sum(tried)
    for index in range(30):
        message = story.why_pending(f"new-{index}")
        assert message.endswith("preemption: 0/10 nodes are available: 10 Insufficient cpu.")


def test_runners_up_serve_pods_of_about_one_size_only_where_they_fit(monkeypatch):
    monkeypatch.setattr(select, "SHORTLIST", 4)
    story = Story()
    story.add(*(node(f"n{index}", cpu="10005m") for index in range(6)))
    # Both sizes round to the same hundredth of a node, but only the smaller one fits.
    story.add(*(pod(f"used-{index}", cpu="9900m", on=f"n{index}") for index in range(6)))
    story.add(pod("a", cpu="101m"), pod("b", cpu="110m"), pod("c", cpu="102m"))
    story.settle()

    assert story.node_of("a") != story.node_of("c")
    assert "Insufficient cpu" in story.why_pending("b")
