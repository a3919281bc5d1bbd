import pytest

from moorage.api.errors import InputError
from tests.support.builders import deployment, manifest, node, pod, priority_class

SANDBOXED = {"runtimeClassName": "vm"}
VM = manifest(
    "node.k8s.io/v1",
    "RuntimeClass",
    "vm",
    handler="vm",
    overhead={"podFixed": {"cpu": "500m"}},
    scheduling={
        "nodeSelector": {"vm": "yes"},
        "tolerations": [{"key": "vm", "operator": "Exists"}],
    },
)


def limit_range(**rule):
    return manifest("v1", "LimitRange", "limits", spec={"limits": [{"type": "Container", **rule}]})


def test_priority_comes_from_the_named_class_or_else_the_default(cluster):
    cluster.add(
        pod("named", priority_class="patient"),
        pod("plain"),
        pod("system", priority_class="system-node-critical"),
        pod("stored", priority=7, priority_class="patient"),
        priority_class("patient", 100, preempts=False),
        priority_class("usual", 10, default=True),
    )
    cluster.settle()

    assert [made.priority for made in cluster.pods()] == [100, 10, 2_000_001_000, 7]
    assert cluster.get("named")["spec"]["preemptionPolicy"] == "Never"


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"priorityClassName": "absent"}, "spec.priorityClassName"),
        ({"priorityClassName": "high", "priority": 1}, "spec.priority"),
        ({"priorityClassName": "high", "preemptionPolicy": "Never"}, "spec.preemptionPolicy"),
        ({"runtimeClassName": "absent"}, "spec.runtimeClassName"),
        (SANDBOXED | {"overhead": {"cpu": "1"}}, "spec.overhead"),
        (SANDBOXED | {"nodeSelector": {"vm": "no"}}, "spec.nodeSelector.vm"),
    ],
)
def test_a_new_pod_that_disagrees_with_its_class_is_bad_input(cluster, spec, field):
    new = pod("web")
    new["spec"] |= spec

    with pytest.raises(InputError, match=f"test.yaml:1: Pod/default/web: {field}: "):
        cluster.add(new, priority_class("high", 100), VM)


def test_a_template_with_an_unknown_class_takes_a_stored_pods_priority(cluster):
    cluster.add(pod("old", priority=50, priority_class="gold"))
    cluster.add(deployment("a", priority_class="gold"), deployment("b", priority_class="tin"))
    cluster.settle()

    assert [cluster.pods(app=name)[0].priority for name in "ab"] == [50, 0]
    assert "PriorityClass/gold is not in the input, so its pods get priority 50" in cluster.notes()
    assert "PriorityClass/tin is not in the input" in cluster.notes()


def test_a_runtime_class_adds_overhead_and_steers_its_pods(cluster):
    cluster.add(node("plain"), node("vms", cpu=2, taints=["vm"], vm="yes"), VM)
    cluster.add(pod("bare", cpu=1, spec=SANDBOXED), deployment("web", cpu="250m", spec=SANDBOXED))
    cluster.settle()

    assert cluster.node_of("bare") == "vms"
    assert "1 Insufficient cpu" in cluster.why_pending(*cluster.pending())


def test_a_limit_range_fills_only_what_new_pods_leave_out(cluster):
    own_limit = {"containers": [{"name": "a", "image": "a", "resources": {"limits": {"cpu": "3"}}}]}
    cluster.add(
        limit_range(default={"cpu": "2"}, defaultRequest={"cpu": "1"}),
        pod("new"),
        pod("limited", spec=own_limit),
        pod("stored", on="n1"),
        pod("elsewhere", namespace="other"),
        deployment("web"),
    )
    cluster.settle()

    requests = [made.shape.needs.requests.get("cpu") for made in cluster.pods()]
    assert requests == [1000, 3000, None, None, 1000]


def test_a_pod_that_a_limit_range_would_refuse_is_worth_a_warning(cluster):
    cluster.add(limit_range(max={"cpu": "1"}), deployment("web", cpu=2))
    cluster.settle()

    assert "container app has more cpu than LimitRange/default/limits allows" in cluster.notes()
