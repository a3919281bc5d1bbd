import json
import subprocess
from pathlib import Path

import pytest

from moorage.api.koordinator.annotations import ALLOCATED
from tests.support.live import MOORAGE, eventually

pytestmark = pytest.mark.live

MANIFESTS = Path(__file__).with_name("mixed.yaml")


def outcomes(objects):
    return {
        f"{obj['kind']}/{obj['metadata']['name']}": describe(obj)
        for obj in objects
        if (describe := {"Pod": pod_outcome, "Reservation": reservation_outcome}.get(obj["kind"]))
    }


def pod_outcome(pod):
    reservation = json.loads(pod["metadata"].get("annotations", {}).get(ALLOCATED) or "{}")
    conditions = pod["status"].get("conditions", [])
    reasons = [condition["reason"] for condition in conditions if condition["status"] == "False"]
    return pod["spec"].get("nodeName"), reservation.get("name"), reasons


def reservation_outcome(reservation):
    status = reservation.get("status", {})
    owners = sorted(owner["name"] for owner in status.get("currentOwners", []))
    return status.get("phase"), status.get("nodeName"), status.get("allocated"), owners


def test_manifests_end_up_as_the_plan_said(working_cluster):
    plan = subprocess.check_output([MOORAGE, "plan", MANIFESTS, "-o", "json"])
    planned = outcomes(json.loads(plan)["items"])
    assert "Pod/p0-notebook" not in planned
    assert planned["Pod/q1-local-db"] == ("a2", None, [])
    assert planned["Pod/q3-huge"] == (None, None, ["Unschedulable"])

    working_cluster.kubectl("create", "-f", MANIFESTS)
    eventually(lambda: working_cluster.get("pv/disk")["status"]["phase"] == "Available")
    working_cluster.start_scheduler("--scheduler-name=default-scheduler")

    def agrees():
        assert outcomes(working_cluster.get("pods,reservations")) == planned
        return True

    eventually(agrees)
