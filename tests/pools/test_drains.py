"""What a drain does to a node, and which evictions it asks for."""

import pytest

from moorage.api.actions import Result
from tests.support import asking
from tests.support.beside_karpenter import our_pod, oversized_node
from tests.support.builders import budget, daemon_set, deployment, node, patched, pod
from tests.support.clouds import KEPT, CloudStory, catalog, machine, pool
from tests.support.slow_motion import SlowMotion

DRAIN_TAINT = {"key": "moorage.dev/draining", "effect": "NoSchedule"}
NOT_READY = {"conditions": [{"type": "Ready", "status": "False"}]}


def blocked_drain(**spec):
    """A node with this spec, whose consolidation has begun and is then held up by a budget."""
    bought = CloudStory()
    bought.add(catalog(machine("m.4", 4, 0.2)), pool(disruption=KEPT), deployment("web", 1, cpu=1))
    bought.add(daemon_set("agent", cpu="100m"))
    bought.settle()
    (name,) = bought.names("Node")
    cluster = SlowMotion(provisioner="full")
    cluster.state = bought.state
    cluster.patch(f"Node/{name}", spec=spec)
    cluster.add(node("spare", cpu=4))
    cluster.patch("NodePool/general", spec={"disruption": {"consolidateAfter": "0s"}})
    cluster.restart()
    cluster.land(*cluster.decide())
    cluster.add(patched(budget("web", max_unavailable=0, app="web"), status={}))
    cluster.settle()
    return cluster, f"Node/{name}"


def test_a_drain_that_is_called_off_leaves_an_administrators_cordon_and_taints():
    theirs = {"key": "repair", "effect": "NoSchedule", "timeAdded": "2026-01-01T00:00:00Z"}
    cluster, name = blocked_drain(unschedulable=True, taints=[theirs])
    assert cluster.get(name)["spec"]["taints"] == [theirs, DRAIN_TAINT]

    cluster.wait("31m")
    cluster.settle()

    spec = cluster.get(name)["spec"]
    assert (spec["unschedulable"], spec["taints"]) == (True, [theirs])
    assert "moorage.dev/draining" not in cluster.get(name)["metadata"]["annotations"]


def test_an_eviction_whose_reply_was_lost_is_not_repeated_once_a_budget_refuses_it():
    cluster, _ = blocked_drain()
    cluster.patch("PodDisruptionBudget/web", status={"disruptionsAllowed": 1})
    cluster.watch()
    (eviction,) = cluster.decide()
    cluster.reply(eviction, Result.UNKNOWN)
    cluster.patch("PodDisruptionBudget/web", status={"disruptionsAllowed": 0})
    cluster.watch()
    cluster.wait(1)
    assert cluster.decide() == [eviction]

    cluster.reply(eviction, Result.REJECTED)
    cluster.wait(60)
    assert cluster.decide() == []


def test_a_drain_does_not_cordon_and_keeps_off_a_pod_that_tolerates_everything():
    cluster, name = blocked_drain()
    cluster.add(pod("big", cpu=4, on="spare"))
    cluster.add(pod("late", cpu=1, spec={"tolerations": [{"operator": "Exists"}]}))
    cluster.settle()

    assert "unschedulable" not in cluster.get(name)["spec"]
    assert cluster.node_of("late") is None


def test_a_drain_gets_its_taint_back_if_somebody_removes_it():
    cluster, name = blocked_drain()
    cluster.patch(name, spec={"taints": None})
    cluster.settle()

    assert cluster.get(name)["spec"]["taints"] == [DRAIN_TAINT]


def test_a_taint_that_is_left_over_from_a_drain_is_removed():
    cluster, name = blocked_drain()
    cluster.patch(name, metadata={"annotations": {"moorage.dev/draining": None}})
    cluster.settle()

    assert not cluster.get(name)["spec"].get("taints")


def test_a_planned_replacement_is_not_created_after_a_cut_in_quota():
    cluster, _ = oversized_node()
    drain = cluster.run(until="drain")
    cluster.patch("NodePool/general", spec={"limits": {"cpu": "1"}})
    cluster.serve(drain)
    cluster.run(600)

    assert cluster.steps() == ["drain", "call off drain"]


@pytest.mark.parametrize(("workload", "is_drained"), [("web", False), ("other", True)])
def test_consolidation_leaves_alone_a_workload_that_a_node_is_launching_for(workload, is_drained):
    cluster, name = oversized_node()
    cluster.add(our_pod("big", "general", 8, owner=f"ReplicaSet/{workload}"))
    cluster.run(60)

    assert cluster.draining() == [name] * is_drained


@pytest.mark.parametrize(
    ("ready", "policy", "is_drained"),
    [(0, None, False), (1, None, False), (2, None, True), (0, "AlwaysAllow", True)],
)
def test_an_unready_pod_passes_a_budget_only_if_it_is_met_or_says_so(ready, policy, is_drained):
    running = {"phase": "Running", "owner": "ReplicaSet/db", "app": "db"}
    pods = [pod(f"ready-{n}", on="n2", **running) for n in range(ready)]
    pods.append(pod("sick", on="n1", status=NOT_READY, **running))
    guard = budget("db", min_available=2, app="db")
    guard = patched(guard, spec={"unhealthyPodEvictionPolicy": policy})

    plan = asking.plan(node("n1"), node("n2"), *pods, guard, drain=["Node/n1"])

    assert plan.fits is is_drained


@pytest.mark.parametrize("fails", ["in the cloud", "by timing out"])
def test_no_pod_is_evicted_for_a_replacement_that_has_failed(fails):
    story, _ = oversized_node()
    story.run()
    if fails == "in the cloud":
        story.karpenter_deletes(*story.our_claims())
    story.run(301 if fails == "by timing out" else 5)

    assert "call off drain" in story.steps()
    assert "evict web" not in story.steps()


def replacement_in_use(limit):
    """A budget holds up a consolidation, and another pod takes room on the replacement."""
    story, old = oversized_node()
    story.patch("NodePool/general", spec={"limits": {"cpu": str(limit)}})
    story.patch("Pod/web", metadata={"labels": {"app": "web"}})
    story.run()
    for name in ("web", "late"):
        story.add(patched(budget(name, max_unavailable=0, app=name), status={}))
    new = story.bring_up(*story.our_claims())
    story.add(our_pod("late", "general", 1, app="late", owner="ReplicaSet/late"))
    story.run(45 * 60)
    assert story.get("Pod/late")["spec"]["nodeName"] == new != old
    assert "call off drain" in story.steps()
    assert story.draining() == []
    return story, new


def test_the_replacement_of_a_called_off_drain_goes_once_it_may_if_the_limit_is_passed():
    story, new = replacement_in_use(limit=8)

    story.patch("PodDisruptionBudget/late", status={"disruptionsAllowed": 1})
    story.run(5)

    record = story.get(f"Node/{new}")["metadata"]["annotations"]["moorage.dev/draining"]
    assert record.startswith("Reclaimed")
    assert "evict late" in story.steps()
    assert "evict web" not in story.steps()


def test_a_later_cut_does_not_take_the_replacement_of_a_called_off_drain():
    story, _ = replacement_in_use(limit=16)
    story.patch("NodePool/general", spec={"disruption": {"consolidateAfter": "Never"}})

    story.patch("NodePool/general", spec={"limits": {"cpu": "8"}})
    story.patch("PodDisruptionBudget/late", status={"disruptionsAllowed": 1})
    story.run(60)

    assert story.draining() == []
    assert "evict late" not in story.steps()


def add_agent(story, name, allowed):
    """Run a DaemonSet's pod on the node, under a budget that allows so many evictions."""
    running = {"phase": "Running", "owner": "DaemonSet/agent", "app": "agent"}
    story.add(our_pod("agent", "general", "100m", on=name, **running))
    rule = budget("agent", min_available=1, app="agent")
    story.add(patched(rule, status={"disruptionsAllowed": allowed}))


def test_no_pod_is_evicted_from_a_replacement_that_a_daemons_budget_would_keep():
    story, new = replacement_in_use(limit=8)
    add_agent(story, new, allowed=0)

    story.patch("PodDisruptionBudget/late", status={"disruptionsAllowed": 1})
    story.run(2 * 60 * 60)
    assert story.steps() == []

    story.patch("PodDisruptionBudget/agent", status={"disruptionsAllowed": 1})
    story.run(5)
    assert "evict late" in story.steps()


def test_a_replacement_stays_if_the_node_that_it_replaced_is_kept_only_by_a_daemons_budget():
    story, old = oversized_node()
    story.patch("NodePool/general", spec={"limits": {"cpu": "8"}})
    add_agent(story, old, allowed=1)
    story.run()
    story.patch("NodePool/general", spec={"disruption": {"consolidationPolicy": "WhenEmpty"}})
    story.patch("PodDisruptionBudget/agent", status={"disruptionsAllowed": 0})
    new = story.bring_up(*story.our_claims())
    story.serve(story.run(until="evict web"))
    story.add(our_pod("web-2", "general", 1, owner="ReplicaSet/web"))
    story.run()
    assert "call off drain" in story.steps()
    assert story.node_of("web-2") == new

    story.run(60)
    assert story.steps() == []

    story.patch("PodDisruptionBudget/agent", status={"disruptionsAllowed": 1})
    story.run(60)
    assert story.deleted_claims() == [old]
    assert story.node_of("web-2") == new


def test_the_replacement_of_a_called_off_drain_still_goes_if_its_own_drain_is_refused_once():
    story, new = replacement_in_use(limit=8)
    story.patch("NodePool/general", spec={"disruption": {"consolidateAfter": "Never"}})
    story.patch("PodDisruptionBudget/late", status={"disruptionsAllowed": 1})
    drain = story.run(until="drain")
    story.run(0)
    story.reply(drain, Result.REJECTED)
    story.run(60)

    assert new in story.deleted_claims()


def test_the_replacement_of_a_called_off_drain_still_goes_after_a_second_drain_is_called_off():
    story, new = replacement_in_use(limit=8)
    story.patch("PodDisruptionBudget/web", status={"disruptionsAllowed": 1})
    drain = story.run(60, until="drain")
    story.patch("PodDisruptionBudget/web", status={"disruptionsAllowed": 0})
    story.patch("NodePool/general", spec={"disruption": {"consolidateAfter": "Never"}})
    story.serve(drain)
    story.run(45 * 60)
    assert story.steps() == ["drain", "call off drain"]

    story.patch("PodDisruptionBudget/late", status={"disruptionsAllowed": 1})
    story.run(60)
    assert new in story.deleted_claims()
