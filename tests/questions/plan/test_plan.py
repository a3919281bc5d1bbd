from moorage.questions.plan.plan import make_plan
from moorage.questions.plan.result import Subject, Usage
from moorage.questions.request import PlanRequest
from tests.support.builders import daemon_set, deployment, node, pod, reservation

WEB = {"app": "web"}


def summary(*objects):
    return make_plan(PlanRequest(objects, now="2026-01-01T00:00:00Z")).summary


def test_pods_are_counted_under_their_topmost_controller():
    found = summary(node("n1", cpu=2), node("n2", cpu=1), deployment("web", 5, cpu=1))
    [web], [waiting] = found.workloads, found.waiting
    assert str(web.subject) == "Deployment/default/web"
    assert (web.placed, web.pending, web.requests) == (3, 2, {"cpu": 5000})
    assert web.nodes == {"n1": 2, "n2": 1}
    assert (waiting.subject, waiting.count, waiting.requests) == (web.subject, 2, {"cpu": 1000})
    assert "Insufficient cpu" in waiting.message


def test_the_pending_pods_of_a_daemon_set_are_one_entry():
    [waiting] = summary(node("n1"), node("n2"), daemon_set("logs", cpu=64)).waiting
    assert waiting.count == 2


def test_finished_pods_count_for_nothing_and_running_ones_are_not_news():
    found = summary(
        node("n1"),
        pod("done", cpu=1, on="n1", phase="Succeeded"),
        pod("old", cpu=1, on="n1"),
        pod("new", cpu=2),
    )
    assert {workload.subject.name: workload.is_changed for workload in found.workloads} == {
        "old": False,
        "new": True,
    }
    assert found.newly_placed == 1
    assert found.total.requested == {"cpu": 3000, "pods": 2}


def test_a_gated_pod_waits_and_names_its_gates():
    [waiting] = summary(node("n1"), pod("a", spec={"schedulingGates": [{"name": "quota"}]})).waiting
    assert waiting.message == "Held by schedulingGates: quota."


def test_victims_are_named_with_whom_they_made_way_for():
    low = [pod(name, cpu=2, on="n1", owner="ReplicaSet/batch") for name in "ab"]
    [lost] = summary(node("n1"), *low, pod("urgent", cpu=4, priority=10)).preempted
    assert (str(lost.subject), str(lost.by)) == ("ReplicaSet/default/batch", "Pod/default/urgent")
    assert (lost.count, lost.nodes) == (2, ("n1",))


def test_reserved_room_is_counted_once_as_used_or_as_idle():
    found = summary(
        node("n1", cpu=8, memory="0"),
        pod("running", cpu=1, on="n1", **WEB),
        reservation("r", cpu=5, owners=WEB, adopts=True),
        pod("new", cpu=2, **WEB),
    )
    [held] = found.reservations
    assert (held.held, held.used, held.idle) == ({"cpu": 5000}, {"cpu": 3000}, {"cpu": 2000})
    assert {owner.name for owner in held.owners} == {"running", "new"}
    assert held.adopted == (Subject("Pod", "default", "running"),)
    allocatable = {"cpu": 8000, "memory": 0, "pods": 110}
    assert found.total == Usage(allocatable, {"cpu": 3000, "pods": 2}, {"cpu": 2000})


def test_adoption_is_advised_only_where_the_annotation_would_work():
    def outcome(owner_cpu, *, adopts):
        owner = pod("a", cpu=owner_cpu, on="n1", **WEB)
        held = reservation("r", cpu=2, owners=WEB, adopts=adopts)
        return summary(node("n1", cpu=8), owner, held).reservations[0]

    assert outcome(2, adopts=False).could_adopt == outcome(2, adopts=True).adopted[0]
    assert outcome(3, adopts=False).could_adopt is None
    assert outcome(3, adopts=True).adopted == ()


def test_a_reservation_that_fits_nowhere_waits_and_holds_nothing():
    found = summary(node("n1"), reservation("r", cpu=64, owners=WEB))
    assert [str(waiting.subject) for waiting in found.waiting] == ["Reservation/r"]
    assert found.reservations[0].held == found.total.idle == {}
