"""The stand-ins beside the controllers that they stand in for."""

import json
from collections import Counter

import pytest

from moorage.sandbox.control_plane import ControlPlane
from tests.support.builders import (
    claim,
    daemon_set,
    deployment,
    job,
    manifest,
    node,
    patched,
    priority_class,
    stateful_set,
)
from tests.support.live import eventually
from tests.support.stories import Story

pytestmark = pytest.mark.live

# As many fields as possible for the API server to fill in or respell.
DEFAULTED = {
    "containers": [
        {
            "name": "app",
            "image": "app:1",
            "ports": [{"containerPort": 80}],
            "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "readinessProbe": {"httpGet": {"port": 80}},
            "livenessProbe": {"grpc": {"port": 81}},
            "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}},
        }
    ],
    "serviceAccountName": "default",
    "volumes": [
        {"name": "a", "configMap": {"name": "a"}},
        {"name": "b", "hostPath": {"path": "/b"}},
    ],
}
DATA = [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}]
LIMITS = {"limits": [{"type": "Container", "max": {"cpu": "2"}, "min": {"memory": "64Mi"}}]}
SETTING = [
    node("n1"),
    node("n2", taints=["gpu"]),
    priority_class("usual", 10, default=True),
    manifest("v1", "LimitRange", "limits", spec=LIMITS),
]
WORKLOADS = [
    deployment("web", 2, spec=DEFAULTED),
    patched(stateful_set("db", 2, claim_templates=DATA), spec={"podManagementPolicy": "Parallel"}),
    daemon_set("logs", spec=DEFAULTED | {"hostNetwork": True}),
    patched(
        job("train", parallelism=2, completions=3, spec={"restartPolicy": "Never"}),
        spec={"completionMode": "Indexed"},
    ),
]


def story_of(*objects):
    story = Story()
    story.add(*objects)
    return story


def essentials(story):
    """What scheduling sees of each pod."""
    return Counter(
        (
            str(story.state.workload_of(pod)),
            frozenset(pod.shape.labels),
            frozenset(pod.shape.needs.requests.items()),
            frozenset(pod.shape.needs.tolerations),
            pod.shape.needs.nodes,
            pod.shape.claims,
            pod.priority,
        )
        for pod in story.pods()
    )


@pytest.fixture(scope="module")
def dump():
    """The real controllers' work, by kind."""
    with ControlPlane(controllers=True) as real:

        def fetch(kinds):
            return json.loads(real.kubectl("get", kinds, "-o", "json"))["items"]

        for objects in (SETTING, WORKLOADS):
            listed = {"apiVersion": "v1", "kind": "List", "items": objects}
            real.kubectl("create", "-f", "-", stdin=json.dumps(listed))
        eventually(lambda: len(fetch("pods")) == 7)
        return fetch("nodes,pc,limits,deploy,rs,sts,ds,jobs,pvc,pods")


def test_the_stand_ins_make_the_pods_that_the_controllers_do(dump):
    planned = story_of(*SETTING, *WORKLOADS)
    planned.settle()

    assert essentials(planned) == essentials(story_of(*dump))


@pytest.mark.parametrize(
    "left_out", [(), ("ReplicaSet",), ("ReplicaSet", "Deployment", "DaemonSet")]
)
def test_manifests_laid_over_their_own_dump_make_and_remove_no_pod(dump, left_out):
    story = story_of(
        *(document for document in dump if document["kind"] not in left_out), *WORKLOADS
    )
    before = story.names()

    story.settle()

    assert story.names() == before
