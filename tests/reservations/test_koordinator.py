"""What Moorage does not do for Koordinator's users, and what it says beside koord-scheduler."""

import json

import pytest

from moorage.api.errors import InputError
from moorage.api.snapshot_fields import object_fields
from tests.support.builders import node, pod, reservation
from tests.support.slow_motion import SlowMotion
from tests.support.stories import Story

KOORD = {"schedulerName": "koord-scheduler"}
WITHHELD = "node.koordinator.sh/reservation"
QOS, QUOTA = "koordinator.sh/qosClass", "quota.scheduling.koordinator.sh/name"
GANG = {"gang.scheduling.koordinator.sh/name": "g"}
NUMA = {"scheduling.koordinator.sh/numa-topology-spec": '{"numaTopologyPolicy":"SingleNUMANode"}'}
SHARE = {"koordinator.sh/gpu-core": "50"}


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"resources": SHARE}, "GPU shares and other devices (resource koordinator.sh/gpu-core)"),
        ({"labels": {QOS: "LSR"}}, "pin CPUs"),
        ({"labels": {QOS: "LSE"}}, "pin CPUs"),
        ({"annotations": NUMA}, "align NUMA nodes"),
        ({"labels": {QUOTA: "team"}}, "enforce an ElasticQuota"),
    ],
)
def test_a_pod_that_needs_koord_scheduler_waits_with_the_reason(asked, reason):
    story = Story()
    story.add(node("n1", resources=SHARE), pod("plain", cpu=1, spec=KOORD))
    story.add(pod("special", cpu=1, spec=KOORD, **asked))
    story.settle()
    assert story.pending() == ["special"]
    assert reason in story.why_pending("special")


def test_labels_that_ask_nothing_of_the_scheduler_keep_no_pod_waiting():
    story = Story()
    story.add(
        node("n1"),
        pod("shared", cpu=1, spec=KOORD, labels={QOS: "LS", QUOTA: "koordinator-default-quota"}),
        pod("stock", cpu=1, labels={QOS: "LSR"}, annotations=NUMA),
    )
    story.settle()
    assert story.pending() == []


def test_a_reservation_in_a_gang_waits_too():
    story = Story()
    ours = {"template": {"spec": KOORD}}
    story.add(node("n1"), reservation("r", owners={"a": "b"}, cpu=1, annotations=GANG, spec=ours))
    story.settle()
    assert "a gang" in story.get("Reservation/r")["status"]["conditions"][0]["message"]


def withholding(annotation):
    built = node("n1", cpu=8)
    built["metadata"]["annotations"] = {WITHHELD: json.dumps(annotation)}
    return built


@pytest.mark.parametrize(
    ("annotation", "cpus"),
    [
        ({"resources": {"cpu": "3"}}, 5),
        ({"resources": {"cpu": "30"}, "applyPolicy": "Default"}, 0),
        ({"resources": {"cpu": "1"}, "reservedCPUs": "0-2,2,6"}, 4),
        ({"reservedCPUs": "0-3", "applyPolicy": "ReservedCPUsOnly"}, 8),
    ],
)
def test_a_nodes_own_reservation_is_kept_from_pods(annotation, cpus):
    story = Story()
    story.add(withholding(annotation), *(pod(f"p{index}", cpu=1) for index in range(9)))
    story.settle()
    assert story.placement()["n1"] == cpus


@pytest.mark.parametrize("cpus", ["3-1", "a", "0-99999999999", "1,"])
def test_a_bad_list_of_cpus_is_refused_by_name(cpus):
    with pytest.raises(InputError, match="reservedCPUs"):
        Story().add(withholding({"reservedCPUs": cpus}))


def test_a_snapshot_keeps_these_annotations():
    kept = {"metadata": {"annotations": GANG | NUMA | {WITHHELD: "{}"}}}
    assert object_fields()(kept) == kept


def notices(story):
    return {notice.reason for notice in story.engine.take_notices()}


def test_another_writer_of_the_status_is_reported_and_not_fought():
    story = SlowMotion()
    story.add(node("n1"), reservation("web", owners={"app": "web"}, cpu=4, resources={"pods": 3}))
    story.add(pod("web-1", cpu=1, app="web"))
    story.settle()
    assert not notices(story)

    def allocated():
        return story.get("Reservation/web")["status"]["allocated"]

    corrections = 0
    while "pods" in allocated():  # koord-scheduler never counts pods there.
        story.patch("Reservation/web", status={"allocated": {"pods": None}})
        story.settle()
        corrections += "pods" in allocated()
        assert corrections <= 2
    assert corrections == 2
    assert notices(story) == {"StatusOverwritten"}

    story.add(pod("web-2", cpu=1, app="web"))
    story.settle()
    assert allocated() == {"cpu": "2", "pods": "2"}
    assert not notices(story)


def test_a_single_use_reservation_that_another_writer_uses_up_is_reported():
    story = SlowMotion()
    story.add(node("n1"), pod("web-1", cpu=1, app="web", on="n1"))
    story.add(reservation("web", owners={"app": "web"}, cpu=4, adopts=True, once=True))
    story.settle()
    story.patch("Reservation/web", status={"phase": "Succeeded"})
    story.settle()
    assert notices(story) == {"UsedUpByAnotherWriter"}


def test_moorages_own_ending_of_a_reservation_is_not_reported():
    story = SlowMotion()
    story.add(node("n1"), reservation("web", owners={"app": "web"}, cpu=4, once=True))
    story.add(pod("web-1", cpu=1, app="web"))
    story.settle()
    assert story.get("Reservation/web")["status"]["phase"] == "Succeeded"
    assert not notices(story)
