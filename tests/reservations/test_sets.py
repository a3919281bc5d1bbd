import pytest

from moorage.api.actions import Create, Outcome, Result
from moorage.api.errors import InputError
from moorage.api.kinds import all_kinds
from moorage.api.koordinator.reservation import Reservation
from moorage.questions.snapshot import Trimmer
from tests.support.builders import (
    deployment,
    job,
    manifest,
    node,
    patched,
    pod,
    reservation_set,
    stateful_set,
)
from tests.support.slow_motion import SlowMotion
from tests.support.stories import Story

WEB = {"app": "web"}


def members(cluster):
    """Return the phase and CPUs of each member that has not ended."""
    active = (held for held in cluster.state.objects(Reservation) if not held.ended)
    return sorted((held.phase, held.allocatable["cpu"] // 1000) for held in active)


def reasons(cluster):
    return [c["reason"] for c in cluster.get("ReservationSet/web")["status"].get("conditions", ())]


def test_a_used_member_is_replaced_before_outsiders_get_its_room(cluster):
    cluster.add(node("n1", cpu=8), reservation_set("web", replicas=2, cpu=2, owners=WEB, once=True))
    cluster.add(pod("web-1", cpu=2, **WEB), pod("b1", cpu=2), pod("b2", cpu=2))
    cluster.settle()

    assert members(cluster) == [("Available", 2)] * 2
    assert cluster.pending() == ["b2"]


def test_scaling_down_takes_pending_members_and_then_the_emptiest(cluster):
    cluster.add(node("n1", cpu=6), reservation_set("web", replicas=4, cpu=2, owners=WEB))
    cluster.add(pod("full", cpu=2, **WEB), pod("half", cpu=1, **WEB))
    cluster.settle()
    cluster.patch("ReservationSet/web", spec={"replicas": 3})
    cluster.settle()
    assert members(cluster) == [("Available", 2)] * 3

    cluster.patch("ReservationSet/web", spec={"replicas": 1})
    cluster.settle()
    assert cluster.names("Reservation") == [cluster.reservation_of("full")]

    cluster.delete("ReservationSet/web")
    cluster.settle()
    assert members(cluster) == []


@pytest.mark.parametrize("first", [0, 1])
def test_scaling_down_takes_a_member_that_is_still_being_placed_before_an_available_one(first):
    cluster = SlowMotion()
    cluster.add(node("n1", cpu=4), reservation_set("web", replicas=2, cpu=2, owners=WEB))
    cluster.watch()
    cluster.land(*cluster.decide())
    cluster.watch()
    placements = [write for write in cluster.decide() if isinstance(write.target, Reservation)]
    available = placements.pop(first)
    cluster.land(available)

    cluster.patch("ReservationSet/web", spec={"replicas": 1})
    cluster.settle()
    assert available.target.name in cluster.names("Reservation")

    cluster.land(*placements)
    cluster.settle()
    assert members(cluster) == [("Available", 2)]


def test_a_new_template_replaces_empty_members_one_at_a_time(cluster):
    cluster.add(node("n1", cpu=7), reservation_set("web", replicas=3, cpu=2, owners=WEB))
    cluster.add(pod("web-1", cpu=2, **WEB))
    cluster.settle()
    cluster.add(reservation_set("web", replicas=3, cpu=3, owners=WEB))
    cluster.settle()
    assert members(cluster) == [*[("Available", 2)] * 3, ("Pending", 3)]
    assert reasons(cluster) == ["ReplacementPending"]

    cluster.add(node("n2", cpu=3))
    cluster.settle()
    assert members(cluster) == [("Available", 2), ("Available", 3), ("Available", 3)]
    assert reasons(cluster) == ["MembersInUse"]

    cluster.delete("web-1")
    cluster.add(node("n3", cpu=3))
    cluster.settle()
    assert members(cluster) == [("Available", 3)] * 3
    assert reasons(cluster) == []


@pytest.mark.parametrize("build", [deployment, stateful_set, job])
def test_the_pods_of_its_workload_are_its_owners_and_no_others(cluster, build):
    workload = build("web", cpu=2, **WEB)
    lasting = {"template": {"spec": {"allocateOnce": False}}}
    cluster.add(node("n1", cpu=4), pod("stranger", cpu=2, namespace="other", **WEB), workload)
    cluster.add(patched(reservation_set("web", replicas=2, target=workload), spec=lasting))
    cluster.settle()

    assert members(cluster) == [("Available", 2)] * 2
    assert cluster.pending() == ["stranger"]


def test_a_member_has_the_defaults_of_its_workloads_limit_range(cluster):
    def limit_range(namespace, cpu):
        spec = {"limits": [{"type": "Container", "defaultRequest": {"cpu": cpu}}]}
        return manifest("v1", "LimitRange", "usual", namespace=namespace, spec=spec)

    workload = deployment("web", replicas=0, memory="1Gi", **WEB)
    cluster.add(node("n1", cpu=8), limit_range("another", 5), limit_range("default", 2))
    cluster.add(workload, reservation_set("web", target=workload))
    cluster.settle()
    assert members(cluster) == [("Available", 2)]

    cluster.add(limit_range("default", 3))
    cluster.settle()
    assert members(cluster) == [("Available", 3)]


def test_a_member_has_the_overhead_and_the_nodes_of_its_workloads_runtime_class(cluster):
    runtime = manifest("node.k8s.io/v1", "RuntimeClass", "kata", overhead={"podFixed": {"cpu": 1}})
    runtime["scheduling"] = {"nodeSelector": {"kata": "on"}, "tolerations": [{"key": "kata"}]}
    taints = [{"key": "kata", "effect": "NoSchedule"}]
    sandboxed = patched(node("n2"), metadata={"labels": {"kata": "on"}}, spec={"taints": taints})
    workload = deployment("web", replicas=0, cpu=2, **WEB)
    workload["spec"]["template"]["spec"]["runtimeClassName"] = "kata"
    cluster.add(node("n1", cpu=64), sandboxed, runtime, workload)
    cluster.add(reservation_set("web", target=workload))
    cluster.settle()

    assert members(cluster) == [("Available", 3)]
    assert [held.node for held in cluster.state.objects(Reservation)] == ["n2"]


def test_only_what_scheduling_reads_is_copied_and_a_snapshot_replaces_nothing(cluster):
    workload = deployment("web", replicas=0, cpu="0.5", **WEB)
    workload["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "SECRET"}]
    cluster.add(node("n1"), workload, reservation_set("web", target=workload))
    cluster.settle()
    (member,) = cluster.all("Reservation")
    assert "SECRET" not in str(member)

    kinds, trimmer, again = {kind.name: kind for kind in all_kinds()}, Trimmer(), Story()
    again.add(*(trimmer.trim(kinds[item["kind"]], item) for item in cluster.state.documents()))
    again.settle()
    assert again.names("Reservation") == cluster.names("Reservation")


def test_nonsense_in_a_part_of_the_template_that_is_not_read_does_no_harm(cluster):
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"metadata": {}}}}
    scratch["ephemeral"]["volumeClaimTemplate"]["metadata"]["annotations"] = "none"
    built = reservation_set("web", cpu=1, owners=WEB)
    built["spec"]["template"]["spec"]["template"]["spec"]["volumes"] = [scratch]
    cluster.add(node("n1"), built)
    cluster.settle()

    assert members(cluster) == [("Available", 1)]


def test_it_keeps_its_members_and_says_why_when_its_workload_goes(cluster):
    workload = deployment("web", replicas=0, cpu=2, **WEB)
    cluster.add(node("n1"), workload, reservation_set("web", target=workload))
    cluster.settle()
    cluster.delete("Deployment/web")
    cluster.settle()

    assert members(cluster) == [("Available", 2)]
    assert reasons(cluster) == ["WorkloadNotFound"]


def test_it_stops_replacing_members_once_its_template_has_expired(cluster):
    soon = {"expires": "2026-01-01T01:00:00Z"}
    cluster.add(node("n1"), reservation_set("web", cpu=1, owners=WEB, ttl="24h", spec=soon))
    cluster.settle()
    cluster.wait("2h")
    cluster.settle()

    assert (members(cluster), reasons(cluster)) == ([], ["Expired"])


def test_a_create_that_the_watch_has_not_shown_is_repeated_under_its_name(cluster):
    cluster.add(node("n1"), reservation_set("web", replicas=2, cpu=1, owners=WEB))
    engine, now = cluster.simulation.engine, cluster.state.now
    engine.observe(stored.record for stored in cluster.state)

    def created(at):
        creates = [action for action in engine.decide(at) if isinstance(action, Create)]
        engine.learn([Outcome(action, Result.DONE) for action in creates], at)
        return [action.target.name for action in creates]

    first = created(now)
    assert len(first) == 2
    assert created(now + 5) == []
    assert created(now + 60) == first


@pytest.mark.parametrize(
    ("built", "complaint"),
    [
        (reservation_set("web"), "spec.template.spec.template: is required"),
        (reservation_set("web", target=deployment("wbe")), "Deployment/default/wbe does not"),
        (reservation_set("web", replicas=5001, cpu=1, owners=WEB), "spec.replicas: must be"),
        (reservation_set("web", cpu="lots", owners=WEB), "spec.template.spec.template.spec"),
        (reservation_set("web", cpu=1, owners=WEB, ttl="1ms"), "spec.template.spec.ttl"),
        (reservation_set("w" * 64, cpu=1, owners=WEB), "metadata.name"),
    ],
)
def test_a_set_that_can_make_no_member_is_bad_input(cluster, built, complaint):
    with pytest.raises(InputError, match=f"ReservationSet/w.*{complaint}"):
        cluster.add(built)
