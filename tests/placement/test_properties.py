"""On random clusters, the fast path agrees with the plain rules."""

import pytest

from moorage.api.actions import Bind
from moorage.placement import select
from tests.support.plain_rules import PlainCluster
from tests.support.random_clusters import RandomCluster
from tests.support.stories import Story


def watch_bindings(story, check):
    """Call `check` with the plain cluster as it is just before each binding."""
    state, apply = story.state, story.state.apply

    def apply_one_by_one(actions):
        outcomes = []
        for action in actions:
            if isinstance(action, Bind):
                plain = PlainCluster(list(state.documents()))
                check(plain, state.document(action.target), action.node)
            outcomes += apply([action])
        return outcomes

    state.apply = apply_one_by_one


def assert_feasible(plain, pod, node):
    assert plain.refusals(pod, plain.nodes[node]) == []


def assert_pending_pods_fit_nowhere(story):
    plain = PlainCluster(list(story.state.documents()))
    for pod in story.all("Pod"):
        if "nodeName" not in pod["spec"]:
            assert plain.feasible(pod) == []
            assert pod["status"]["conditions"][0]["message"].startswith(plain.message(pod))


@pytest.mark.parametrize("seed", range(150))
def test_each_pod_gets_a_node_with_the_highest_score_or_is_told_why_not(seed):
    def assert_best(plain, pod, node):
        totals = plain.totals(pod)
        assert totals.get(node) == max(totals.values()), totals

    story = Story()
    story.add(*RandomCluster(seed).objects(nodes=7, running=8, pending=14, templates=8))
    watch_bindings(story, assert_best)
    story.settle()

    assert_pending_pods_fit_nowhere(story)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("strategy", ["spread", "pack"])
def test_a_shortlist_breaks_no_rule_and_leaves_no_pod_that_fits(seed, strategy, monkeypatch):
    monkeypatch.setattr(select, "SHORTLIST", 3)
    story = Story(strategy=strategy)
    story.add(*RandomCluster(seed).objects(nodes=14, running=6, pending=36, templates=4))
    watch_bindings(story, assert_feasible)
    story.settle()

    assert_pending_pods_fit_nowhere(story)


@pytest.mark.parametrize("seed", range(60))
def test_preemption_breaks_no_rule_and_ends_in_a_fixed_point(seed):
    story = Story()
    draw = RandomCluster(seed)
    objects = draw.objects(nodes=4, running=12, pending=12, templates=10, priorities=(0, 5, 9))
    # A terminating victim never leaves a plan, and the plain rules know nothing of nominees.
    story.add(*(each for each in objects if "deletionTimestamp" not in each["metadata"]))
    watch_bindings(story, assert_feasible)
    story.settle()

    assert_pending_pods_fit_nowhere(story)
    for removal in story.state.removed:
        assert removal.stored.record.priority < removal.by.priority


@pytest.mark.parametrize("seed", range(40))
def test_every_change_wakes_the_pods_that_it_lets_in(seed):
    draw = RandomCluster(seed)
    objects = draw.objects(nodes=6, running=14, pending=14, templates=8)
    story = Story(reason_refresh_seconds=10**9)  # So that only wake-ups bring another try.
    story.add(*objects[2:])
    for _ in range(8):
        story.simulation.settle()
        plain = PlainCluster(list(story.state.documents()))
        waiting = [each for each in story.all("Pod") if "nodeName" not in each["spec"]]
        assert not any(map(plain.feasible, waiting))

        victim, node = draw.choice(story.pods()), draw.choice(story.names("Node"))
        match draw.randrange(4):
            case 0:
                story.delete(str(victim))
            case 1:
                story.patch(str(victim), metadata={"labels": {"app": "db"}})
            case 2:
                story.patch(
                    f"Node/{node}", spec={"taints": None}, metadata={"labels": {"size": "2"}}
                )
            case 3:
                story.add(draw.choice(objects[:2]))
