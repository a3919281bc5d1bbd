import json
from collections import Counter

import pytest

from moorage.api.koordinator.annotations import ALLOCATED
from tests.support.live import eventually

pytestmark = pytest.mark.live

NODES, RESERVATIONS, OWNERS = 10, 50, 200
LABELS = {"app": "web"}
ONE_CPU = {
    "metadata": {"labels": LABELS},
    "spec": {
        "schedulerName": "moorage",
        "containers": [{"name": "main", "image": "web", "resources": {"requests": {"cpu": "1"}}}],
    },
}


def numbered(api_version, kind, count, **fields):
    head = {"apiVersion": api_version, "kind": kind}
    return [{**head, "metadata": {"name": f"web-{index}"}, **fields} for index in range(count)]


def test_each_single_use_reservation_is_granted_once_in_a_burst_of_owners(working_cluster):
    cluster = working_cluster

    def all_in_phase(plural, phase, count):
        found = cluster.get(plural)
        return [obj.get("status", {}).get("phase") for obj in found] == [phase] * count and found

    # There is room for every owner only if every reservation is used, and nothing is held twice.
    room = {"capacity": {"cpu": OWNERS // NODES, "pods": 110}}
    reserved = {"template": ONE_CPU, "owners": [{"labelSelector": {"matchLabels": LABELS}}]}
    cluster.create(
        *numbered("v1", "Node", NODES, status=room),
        *numbered("scheduling.koordinator.sh/v1alpha1", "Reservation", RESERVATIONS, spec=reserved),
    )
    cluster.start_scheduler()
    eventually(lambda: all_in_phase("reservations", "Available", RESERVATIONS))

    burst = {"replicas": OWNERS, "selector": {"matchLabels": LABELS}, "template": ONE_CPU}
    cluster.create(*numbered("apps/v1", "ReplicaSet", 1, spec=burst))
    pods = eventually(lambda: all_in_phase("pods", "Running", OWNERS))
    reservations = eventually(lambda: all_in_phase("reservations", "Succeeded", RESERVATIONS))

    by_pods = [
        (json.loads(marked)["uid"], pod["metadata"]["uid"], pod["spec"]["nodeName"])
        for pod in pods
        if (marked := pod["metadata"].get("annotations", {}).get(ALLOCATED))
    ]
    by_reservations = [
        (reservation["metadata"]["uid"], owner["uid"], reservation["status"]["nodeName"])
        for reservation in reservations
        for owner in reservation["status"]["currentOwners"]
    ]
    assert sorted(by_pods) == sorted(by_reservations)
    assert len({reservation for reservation, _, _ in by_pods}) == len(by_pods) == RESERVATIONS
    assert set(Counter(pod["spec"]["nodeName"] for pod in pods).values()) == {OWNERS // NODES}

    def reasons():
        events = cluster.get("events", "--field-selector=involvedObject.kind=Pod")
        return Counter(event["reason"] for event in events)

    eventually(lambda: reasons()["Scheduled"] == OWNERS)
    assert "FailedScheduling" not in reasons()
