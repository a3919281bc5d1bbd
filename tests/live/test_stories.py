"""The examples, step by step: on a real API server through kubectl, and again in `plan`."""

import json
import subprocess
from collections import Counter

import pytest

from moorage.api.koordinator.annotations import ADOPTED, ALLOCATED
from tests.support.live import MOORAGE, ROOT, eventually

EXAMPLES = ROOT / "examples" / "reservations"


class Live:
    def __init__(self, cluster):
        self._cluster = cluster
        cluster.start_scheduler()

    def apply(self, file):
        self._cluster.kubectl("apply", "-f", EXAMPLES / file)

    def delete(self, subject):
        self._cluster.kubectl("delete", subject)

    def expect(self, check):
        eventually(lambda: check(self._cluster.get("pods,reservations")) or True)


class Planned:
    """Each step plans the result of the last one, with the change laid over it."""

    def __init__(self):
        self._state = b""

    def apply(self, file):
        self._plan(EXAMPLES / file)

    def delete(self, subject):
        self._plan("--delete", subject)

    def expect(self, check):
        check(json.loads(self._state)["items"])

    def _plan(self, *change):
        command = [MOORAGE, "plan", *(["-"] if self._state else []), *change, "-o", "json"]
        self._state = subprocess.check_output(command, input=self._state)


def pods(objects):
    """Count the pods by app, node and reservation."""
    return Counter(
        (pod["metadata"]["labels"]["app"], pod["spec"].get("nodeName"), allocation(pod))
        for pod in objects
        if pod["kind"] == "Pod"
    )


def allocation(pod):
    annotations = pod["metadata"].get("annotations", {})
    if annotations.get(ADOPTED):
        return "adopted"
    return "reserved" if annotations.get(ALLOCATED) else None


def reservations(objects):
    """Count the reservations by phase, node and number of owners."""
    statuses = (obj.get("status", {}) for obj in objects if obj["kind"] == "Reservation")
    return Counter(
        (status.get("phase"), status.get("nodeName"), len(status.get("currentOwners") or ()))
        for status in statuses
    )


def state(*, reserved, running=None, waiting=None):
    """Return a check of every pod and reservation. A pending pod must be marked unschedulable."""

    def check(objects):
        unplaced = {(app, None, None): count for app, count in (waiting or {}).items()}
        assert reservations(objects) == Counter(reserved)
        assert pods(objects) == Counter(running) + Counter(unplaced)
        for pod in (obj for obj in objects if obj["kind"] == "Pod"):
            if "nodeName" in pod["spec"]:
                assert pod["status"]["phase"] == "Running"
            else:
                assert "Insufficient cpu" in json.dumps(pod["status"])

    return check


def rebinding(world):
    on_a, on_b = [("Available", "node-a", 1)], [("Available", "node-b", 1)]
    first = ("web", "node-a", "adopted")
    world.apply("rebinding/1-reserve.yaml")
    world.expect(state(reserved=on_a, running=[first]))

    world.apply("rebinding/2-crowd.yaml")
    world.expect(
        state(reserved=on_a, running=[first, ("web", "node-b", None)], waiting={"batch": 1})
    )

    world.delete("Pod/web-1")
    running = [("web", "node-b", "adopted"), ("batch", "node-a", None)]
    world.expect(state(reserved=on_b, running=running))


def launch(world):
    nodes = [f"node-{letter}" for letter in "abcd"]

    def held(owners):
        return [("Available", node, owners) for node in nodes]

    def everywhere(app, count, how):
        return {(app, node, how): count for node in nodes}

    world.apply("launch/1-full-cluster.yaml")
    world.expect(state(reserved=[], running=everywhere("rehearsal", 2, None)))

    world.apply("launch/2-reserve.yaml")
    world.expect(state(reserved=held(2), running=everywhere("rehearsal", 2, "adopted")))

    world.apply("launch/3-rehearsal-ends.yaml")
    world.expect(state(reserved=held(0), waiting={"batch": 4}))

    world.apply("launch/4-launch.yaml")
    launched = everywhere("shop", 50, "reserved")
    world.expect(state(reserved=held(50), running=launched, waiting={"batch": 4}))


def race(world):
    world.apply("race/1-reserve.yaml")
    world.expect(state(reserved=[("Available", "node-a", 0)]))

    world.apply("race/2-replicas.yaml")
    running = [("api", "node-a", "reserved"), ("api", "node-a", None)]
    world.expect(state(reserved=[("Succeeded", "node-a", 1)], running=running))


STORIES = [rebinding, launch, race]


@pytest.mark.parametrize("story", STORIES)
def test_the_story_holds_in_a_plan(story):
    story(Planned())


@pytest.mark.live
@pytest.mark.parametrize("story", STORIES)
def test_the_story_holds_through_kubectl(story, working_cluster):
    story(Live(working_cluster))
