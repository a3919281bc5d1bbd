import json

import pytest

from tests.live.test_snapshot import refusals, snapshot
from tests.support.asking import explain
from tests.support.builders import node, pod, reservation
from tests.support.live import eventually

pytestmark = pytest.mark.live


def test_a_snapshot_is_explained_as_the_live_scheduler_sees_it(working_cluster):
    ours = {"schedulerName": "moorage"}
    working_cluster.create(
        node("small", cpu=4),
        node("apart", cpu=16, taints=["team=data"]),
        reservation("web", cpu=3, owners={"app": "web"}, spec={"template": {"spec": ours}}),
    )
    scheduler = working_cluster.start_scheduler()
    eventually(lambda: working_cluster.get("reservation/web").get("status", {}).get("nodeName"))
    working_cluster.create(pod("big", cpu=2, spec=ours))
    live = eventually(lambda: refusals(working_cluster.get("pods")).get("Pod/default/big"))
    scheduler.stop()
    taken = json.loads(snapshot(working_cluster.kubeconfig).stdout)["items"]
    # Remove the conditions, so that the answer cannot be copied from the snapshot.
    for obj in taken:
        if obj["kind"] == "Pod":
            obj["status"].pop("conditions", None)

    (refusal,) = explain("Pod/big", *taken)["refusals"]

    assert refusal["message"] == live
    assert all(f"{rule['nodes']} {rule['reason']}" in live for rule in refusal["rules"])
    assert any("3 more is reserved for Reservation/web" in r["detail"] for r in refusal["rules"])
