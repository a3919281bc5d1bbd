import pytest

from moorage.api.actions import Bind, Delete, MarkUnschedulable, Patch, Preempt, Result
from moorage.api.core.node import Node
from moorage.api.core.pod import PodScheduledCondition
from moorage.api.errors import MoorageError
from moorage.api.koordinator.annotations import ALLOCATED, Allocation
from moorage.api.meta.objects import Deleted
from tests.support.builders import deployment, node, patched, pod

FULL = PodScheduledCondition("Unschedulable", "0/1 nodes are available: 1 Insufficient cpu.")


def results(cluster, *actions):
    return [outcome.result for outcome in cluster.state.apply(actions)]


def test_a_binding_is_written_out_as_an_api_server_and_kubelet_would(cluster):
    cluster.add(patched(pod("web"), metadata={"resourceVersion": "41"}))
    results(cluster, MarkUnschedulable(*cluster.pods(), FULL, "n1"))

    assert results(cluster, Bind(*cluster.pods(), "n1", Allocation("r", "u"))) == [Result.DONE]

    result, now = cluster.get("web"), "2026-01-01T00:00:00Z"
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": now}
    assert result["spec"]["nodeName"] == "n1"
    assert result["status"] == {"phase": "Running", "conditions": [scheduled], "startTime": now}
    assert result["metadata"]["annotations"] == {ALLOCATED: '{"name":"r","uid":"u"}'}
    assert result["metadata"]["resourceVersion"] == "41"


def test_a_write_from_a_stale_copy_is_overtaken_but_a_preemption_is_not(cluster):
    cluster.add(pod("web"))
    (stale,) = cluster.pods()
    cluster.patch("web", metadata={"labels": {"new": "label"}})

    actions = (
        Bind(stale, "n1"),
        MarkUnschedulable(stale, FULL),
        Patch(stale, {"spec": {}}),
        Delete(stale),
    )
    assert results(cluster, *actions) == [Result.CONFLICT] * 4
    assert results(cluster, Preempt(stale, stale)) == [Result.DONE]
    assert isinstance(cluster.state.events[-1], Deleted)


def test_a_write_does_not_reach_a_new_object_of_the_same_name(cluster):
    cluster.add(pod("web"))
    (old,) = cluster.pods()
    cluster.delete("web")
    cluster.add(pod("web"))

    assert results(cluster, Bind(old, "n1"), Preempt(old, old)) == [Result.CONFLICT] * 2


def test_a_bound_or_gated_pod_cannot_be_bound(cluster):
    cluster.add(pod("bound", on="n1"), pod("gated", spec={"schedulingGates": [{"name": "g"}]}))

    assert results(cluster, *(Bind(made, "n2") for made in cluster.pods())) == [Result.REJECTED] * 2


def test_a_write_that_changes_nothing_makes_no_event(cluster):
    cluster.add(pod("web", app="web"))
    results(cluster, MarkUnschedulable(*cluster.pods(), FULL))
    (web,), events = cluster.pods(), len(cluster.state.events)

    same = MarkUnschedulable(web, FULL), Patch(web, {"metadata": {"labels": {"app": "web"}}})
    wrong_part = (
        Patch(web, {"status": {"phase": "Failed"}}),
        Patch(web, {"spec": None}, status=True),
    )
    assert results(cluster, *same, *wrong_part) == [Result.UNCHANGED] * 4
    assert len(cluster.state.events) == events


def test_a_patch_that_breaks_the_schema_is_rejected(cluster):
    cluster.add(pod("web"))

    assert results(cluster, Patch(*cluster.pods(), {"spec": {"containers": []}})) == [
        Result.REJECTED
    ]


def test_a_pods_workload_is_its_topmost_controller_even_if_that_is_absent(cluster):
    hashed = {"pod-template-hash": "abc"}
    cluster.add(pod("bare"), pod("dumped", owner="ReplicaSet/api-abc", labels=hashed))
    cluster.add(pod("plain", owner="ReplicaSet/my-set"), deployment("web"))
    cluster.settle()

    assert [str(cluster.state.workload_of(made)) for made in cluster.pods()] == [
        "None",
        "Deployment/default/api",
        "ReplicaSet/default/my-set",
        "Deployment/default/web",
    ]


def test_a_workloads_pods_are_served_at_its_place_in_the_input(cluster):
    cluster.add(
        node("n1", cpu=2), pod("first", cpu=1), deployment("web", cpu=1), pod("last", cpu=1)
    )
    cluster.settle()

    assert cluster.pending() == ["last"]


def test_progress_counts_the_pods_that_were_tried(cluster):
    reports = []
    cluster.add(node("n1"), deployment("web", 7, cpu=1))

    cluster.simulation.settle(lambda done, total: reports.append((done, total)))

    assert reports[-1] == (7, 7)


def test_an_engine_that_never_rests_is_stopped(cluster, monkeypatch):
    def flip(_now):
        (target,) = cluster.state.objects(Node)
        return [Patch(target, {"spec": {"unschedulable": not target.cordoned}})]

    cluster.add(node("n1"))
    monkeypatch.setattr(cluster.simulation.engine, "decide", flip)
    monkeypatch.setattr("moorage.simulation.run._SPARE_WRITES", 0)

    with pytest.raises(MoorageError, match=r"does not settle \(last: Patch Node/n1"):
        cluster.simulation.settle()
