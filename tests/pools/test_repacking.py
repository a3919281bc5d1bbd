"""Replacing several nodes by several, which savings are worth it, and what is said of them."""

import re

import pytest

from moorage.api.actions import Create, Evict
from moorage.api.pool_policy import PoolPolicy
from moorage.pools.disruption.consolidation import DisruptionCommand, Rescheduler
from moorage.questions.diff.result import Pair
from moorage.questions.plan.plan import make_plan
from moorage.questions.request import PlanRequest
from moorage.report.html import render_page
from moorage.report.screen import Screen
from moorage.report.terminal import draw_plan
from tests.support.asking import NOW
from tests.support.beside_karpenter import KarpenterStory, our_pod
from tests.support.builders import HOSTNAME, deployment, node
from tests.support.clouds import CloudStory, catalog, machine, neighbours, pool
from tests.support.cohorts import small_catalog, team_pool
from tests.support.diffs import diff, dump

OLD = machine("old", 4, 0.2)


def outdated(cluster, *types, replicas=6, cpu=2, **keywords):
    """Fill nodes of the type `old`, and then offer other types as well."""
    cluster.add(catalog(OLD), pool(), deployment("web", replicas, cpu=cpu, **keywords))
    cluster.settle()
    cluster.add(catalog(OLD, *types))
    cluster.settle()


def test_three_full_nodes_are_replaced_by_two_though_no_merger_would_save(cluster):
    outdated(cluster, machine("new", 6, 0.25))

    assert cluster.nodes() == {"new": 2}
    assert len(cluster.removed("evicted")) == 6


def test_one_node_is_replaced_by_two(cluster):
    outdated(cluster, machine("new", 2, 0.08), replicas=2)

    assert cluster.nodes() == {"new": 2}


def test_pods_that_repel_each_other_keep_their_nodes(cluster):
    apart = neighbours("web", HOSTNAME, kind="podAntiAffinity")
    outdated(cluster, machine("new", 6, 0.25), replicas=3, cpu=4, spec=apart)

    assert cluster.nodes() == {"old": 3}
    assert not cluster.removed()


def test_a_node_is_not_replaced_by_its_equal(cluster):
    outdated(cluster, machine("new", 16, 0.6), replicas=5, cpu=4)

    assert cluster.nodes() == {"new": 1, "old": 1}
    assert len(cluster.removed("evicted")) == 4


def test_two_nodes_are_merged_though_they_have_more_pods_than_a_group_may():
    cluster = CloudStory(pods_per_repack=6)
    outdated(cluster, machine("new", 8, 0.25), replicas=8, cpu=1)

    assert cluster.nodes() == {"new": 1}


def test_only_some_of_a_large_purchase_is_tried_until_it_is_no_longer_fresh(monkeypatch):
    tried, delete = set(), Rescheduler.delete

    def recording(self, machines, closed):
        tried.update(old.name for old in machines)
        return delete(self, machines, closed)

    monkeypatch.setattr(Rescheduler, "delete", recording)
    cluster = CloudStory(pods_per_repack=1)
    apart = neighbours("web", HOSTNAME, kind="podAntiAffinity")
    cluster.add(catalog(OLD), pool(), deployment("web", 30, cpu=1, spec=apart))
    cluster.settle()
    assert len(tried) == 20

    cluster.wait("6m")
    cluster.settle()
    assert len(tried) == 30


def test_many_nodes_are_repacked_in_groups():
    cluster = CloudStory(pods_per_repack=6)
    outdated(cluster, machine("new", 6, 0.25), replicas=24)

    notes = [notice.note for notice in cluster.simulation.engine.take_notices()]
    assert cluster.nodes() == {"new": 8}
    assert sum("by 2 x new moves 6 pods, and saves $0.10 an hour" in note for note in notes) == 4


@pytest.mark.parametrize(
    ("price", "replicas", "stays"),
    [(0.191, 1, True), (0.19, 1, False), (0.18, 30, True), (0.179, 30, False)],
    ids=["under 5%", "5%", "49 cents a pod", "51 cents a pod"],
)
def test_no_pod_is_moved_for_pennies(cluster, price, replicas, stays):
    outdated(cluster, machine("new", 4, price), replicas=replicas, cpu="100m")

    assert cluster.nodes() == {"old" if stays else "new": 1}


@pytest.mark.parametrize(("pods", "nodes"), [(5, {"new": 1}), (8, {"old": 2})])
def test_its_own_packing_is_undone_only_for_a_percent_a_pod(cluster, pods, nodes):
    """Merging the two nodes saves 15%."""
    cluster.add(catalog(OLD, machine("new", 8, 0.34)), pool())
    for name in ("web", "api"):
        cluster.add(deployment(name, pods, cpu=f"{4000 // pods}m"))
        cluster.settle()
    cluster.wait("1h")
    cluster.settle()

    assert cluster.nodes() == nodes


def test_answers_say_how_many_pods_are_moved_for_the_saving():
    given = dump(catalog(OLD), pool(), deployment("web", 6, cpu=2))
    change = catalog(OLD, machine("new", 6, 0.25))
    summary = make_plan(PlanRequest([*given, change], now=NOW)).summary

    text, sentence = draw_plan(summary, Screen(), []), "moves 6 pods, and saves $12.17 a month for"
    assert re.search(r"PODS MOVED\n +3 x old .* \$0.60 +6 +consolidated", text)
    assert sentence in text
    page = render_page(summary, [], 0)
    assert sentence in page
    assert "Pods moved" in page
    assert diff(given, [change], consolidate=True).pods_moved == Pair(0, 6)


def three_nodes(mode, **settings):
    """Return a story of three full nodes of the type m4, which a c8 and a c4 are to replace."""
    story = KarpenterStory(mode, **settings)
    story.add(small_catalog(), team_pool("general", 12, consolidate_after="0s"))
    for side in "abc":
        home = story.bring_up(story.karpenter_claims("general", "m4"))
        for cpu in (3, 1):
            name = f"{side}{cpu}"
            story.add(our_pod(name, "general", cpu, on=home, phase="Running", owner=f"Job/{name}"))
    return story


def evictions(story):
    return [action for action in story.sent if isinstance(action, Evict)]


@pytest.mark.parametrize("mode", ["full", "lead"])
def test_no_pod_is_evicted_before_every_replacement_is_ready_even_after_a_restart(mode):
    story = three_nodes(mode)
    story.run(30)
    *first, last = story.our_claims()
    assert (len(first), len(story.draining())) == (1, 3)

    story.bring_up(first[0])
    story.run(10)
    story.restart()
    story.run(10)
    assert not evictions(story)
    assert not story.deleted_claims()

    story.bring_up(last)
    story.run(10)
    assert len(evictions(story)) == 6
    assert sum(isinstance(action, Create) for action in story.sent) == 2


def test_if_one_replacement_fails_no_pod_is_evicted():
    story = three_nodes("full")
    story.run(5)
    ready, failed = story.our_claims()
    old = story.draining()
    story.bring_up(ready)
    story.terminate(failed)
    story.run(1)

    assert story.steps().count("call off drain") == len(old) == 3
    assert not evictions(story)


def test_after_a_restart_pods_still_go_to_the_nodes_that_were_packed_for_them():
    story = three_nodes("full")
    story.run(5)
    packed = {}
    for claim in story.our_claims():
        packed[claim] = story.annotations(f"NodeClaim/{story.bring_up(claim)}")
    story.restart()
    story.run(1)
    names = ("a1", "b1", "c1", "a3", "b3", "c3")
    story.add(*(our_pod(f"{n}-again", "general", int(n[1]), owner=f"Job/{n}") for n in names))
    story.run(1)

    for name in names:
        assert name in packed[story.node_of(f"{name}-again")]["moorage.dev/packed-for"]


def test_a_node_budget_bounds_the_group():
    story = three_nodes("full")
    story.patch("NodePool/general", spec={"disruption": {"budgets": [{"nodes": "1"}]}})
    story.run(5)

    assert len(story.draining()) == 1


def test_what_failed_is_tried_again_only_some_time_after_other_pods_change(monkeypatch):
    tried = []

    def fail(self, machines, _closed, *, by_one):
        tried.append(sorted(old.name for old in machines))
        self.work += 10

    monkeypatch.setattr(Rescheduler, "replace_for_less", fail)
    monkeypatch.setattr(Rescheduler, "delete", lambda *_: None)
    story = three_nodes("full", pools=PoolPolicy(rest_seconds_per_pod=1), resync_seconds=300)
    story.run(100)
    groups = {tuple(names) for names in tried}
    tried.clear()
    story.add(node("elsewhere", cpu=1))
    story.run(200)
    assert groups
    assert not tried

    story.run(3600)
    assert {tuple(names) for names in tried} == groups

    tried.clear()
    story.run(3600)
    assert not tried


def test_consolidations_that_save_nothing_get_rarer(cluster, monkeypatch):
    monkeypatch.setattr(Rescheduler, "delete", lambda _, old, _closed: DisruptionCommand(old, []))
    cluster.add(catalog(OLD), pool(), deployment("web", 1, cpu=1))
    for _ in range(24 * 6):
        cluster.simulation.settle()
        cluster.wait("10m")

    assert len(cluster.removed()) <= 12


def stuck_drift(monkeypatch):
    """Return a story of 12 drifted nodes that cannot be replaced, and the tries of each step."""
    story, steps = KarpenterStory("full", pools=PoolPolicy(pods_per_repack=40)), [[]]
    story.add(small_catalog(), team_pool("general", 48, consolidate_after="Never"))
    for number in range(12):
        story.add(our_pod(f"web-{number}", "general", 4, owner=f"Job/web-{number}"))
        story.run_with_cloud(15)
    replace, decide = Rescheduler.replace_at_any_price, story.engine.decide

    def noting_replace(rescheduler, machines):
        steps[-1].append(machines[0].name)
        return replace(rescheduler, machines)

    monkeypatch.setattr(Rescheduler, "replace_at_any_price", noting_replace)
    monkeypatch.setattr(story.engine, "decide", lambda *now: steps.append([]) or decide(*now))
    story.patch("NodePool/general", spec={"template": {"metadata": {"labels": {"team": "other"}}}})
    return story, steps


def test_drifted_nodes_without_a_replacement_are_tried_a_few_at_a_time_and_once(monkeypatch):
    story, steps = stuck_drift(monkeypatch)
    story.run(60)

    assert max(map(len, steps)) <= 3
    assert sorted(name for step in steps for name in step) == sorted(story.our_claims())


def test_a_drifted_node_is_tried_again_if_it_changes_while_others_are_tried(monkeypatch):
    story, steps = stuck_drift(monkeypatch)
    story.wait(60)
    story.watch()
    for _ in range(3):
        story.engine.decide(story.state.now)
    assert 0 < sum(map(len, steps)) < 12

    first = next(name for step in steps for name in step)
    story.delete(*(pod.name for pod in story.pods() if pod.node == first))
    story.add(our_pod("web", "other", 4, on=first, phase="Running", owner="Job/web"))
    story.run(60)

    assert story.draining() == [first]
